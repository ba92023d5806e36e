//! Proved drift, and the report of a reconciliation.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo, Units,
    ids::SaleId,
    limits,
    stock::bucket::SaleBooks,
    text,
    text::language::{phrase, say, tr},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// More can be or has been sold than exists.
    Oversell,
    /// Units that no buyer can get.
    Undersell,
    Other,
}

impl Kind {
    pub fn name(self) -> &'static str {
        say(match self {
            Self::Oversell => phrase!("oversell"),
            Self::Undersell => phrase!("undersell"),
            Self::Other => phrase!("other"),
        })
    }
}

/// The action that puts a finding right.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cure {
    Repair,
    Replay,
    Restock,
    Rebalance,
    /// Only the sale's own system can put it right.
    ByHand,
}

/// Where a finding comes from. An earlier one can explain a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    RedisLostData,
    RedisEdited,
    LedgerLostData,
    LedgerEdited,
    LedgerRefused,
    LostMessages,
    Oversold,
    /// A difference that lasted, in a system without a journal.
    Estimate,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub bucket: Option<BucketNo>,
    pub units: Units,
    pub buyers: Vec<String>,
    pub cause: String,
    pub remedy: String,
    pub action: Cure,
    pub origin: Origin,
}

impl Finding {
    /// `excess` is how many more units can be sold than should be: its sign decides the kind.
    pub fn new(origin: Origin, bucket: BucketNo, excess: Units, cause: String) -> Self {
        let kind = match excess {
            1.. => Kind::Oversell,
            0 => Kind::Other,
            _ => Kind::Undersell,
        };
        let remedy = tr!("Run repair, which rebuilds bucket {bucket} from the ledger's rows.", bucket);
        let bucket = Some(bucket);
        let units = excess.abs();
        Self { kind, bucket, units, buyers: Vec::new(), cause, remedy, action: Cure::Repair, origin }
    }

    pub fn naming(mut self, buyers: impl IntoIterator<Item = impl ToString>) -> Self {
        self.buyers = buyers.into_iter().take(limits::NAMED_BUYERS).map(|buyer| buyer.to_string()).collect();
        self.buyers.sort();
        self.buyers.dedup();
        self
    }

    pub fn cured_by(self, action: Cure, remedy: String) -> Self {
        Self { action, remedy, ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Balanced,
    Drift,
    /// A source could not be read, and the others showed nothing wrong.
    Incomplete,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        say(match self {
            Self::Balanced => phrase!("balanced"),
            Self::Drift => phrase!("drift"),
            Self::Incomplete => phrase!("incomplete"),
        })
    }
}

/// A sale's stock as the ledger had it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub total: Units,
    pub sold: Units,
    pub paid: Option<Units>,
    pub unpaid: Option<Units>,
    pub unsold: Units,
    pub refused_orders: Option<i64>,
}

impl Statement {
    pub fn of(books: &SaleBooks) -> Self {
        let total = books.sum(|b| b.allotted);
        let sold = books.sum(|b| b.sold);
        let paid = books.sum(|b| b.paid);
        let refused_orders = Some(books.sum(|b| b.refused_orders));
        Self { total, sold, paid: Some(paid), unpaid: Some(sold - paid), unsold: total - sold, refused_orders }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    #[default]
    Manual,
    Scheduled,
    DayEnd,
    Closing,
}

impl Occasion {
    pub fn name(self) -> &'static str {
        say(match self {
            Self::Manual => phrase!("manual"),
            Self::Scheduled => phrase!("on schedule"),
            Self::DayEnd => phrase!("day end"),
            Self::Closing => phrase!("closing"),
        })
    }
}

pub const REPORT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub sale: SaleId,
    pub at: DateTime<Utc>,
    pub occasion: Occasion,
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    /// What could not be checked, and why.
    pub unread: Vec<String>,
    pub statement: Option<Statement>,
    /// Without a journal nothing is proved, and `evidence` lists the rounds that were judged.
    pub estimate: bool,
    pub evidence: Vec<String>,
}

impl Report {
    pub fn summary(&self) -> String {
        let over = text::units(self.units(Kind::Oversell));
        let under = text::units(self.units(Kind::Undersell));
        match (self.verdict, &self.statement) {
            (Verdict::Balanced, _) if self.estimate => {
                tr!("Balanced, by estimate: no difference lasted that the backlog could not explain.")
            }
            (Verdict::Balanced, Some(statement)) => {
                let [total, sold, unsold] = [statement.total, statement.sold, statement.unsold].map(text::count);
                tr!("Balanced: {total} total = {sold} sold + {unsold} unsold.", total, sold, unsold)
            }
            (Verdict::Drift, _) => {
                tr!("Drift. Findings: {n}. Oversell {over}, undersell {under}.", n = self.findings.len(), over, under)
            }
            _ => tr!("Incomplete: {why}", why = self.unread.first().cloned().unwrap_or_default()),
        }
    }

    pub fn units(&self, kind: Kind) -> Units {
        self.findings.iter().filter(|finding| finding.kind == kind).map(|finding| finding.units).sum()
    }
}
