//! Proved drift, and the report of a reconciliation.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo, Units,
    ids::SaleId,
    limits,
    sorting::MergeSort,
    stock::bucket::SaleBooks,
    text,
    text::{
        language::{phrase, say},
        sentence::{Sentence, Wording, sentence},
    },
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
    pub fn name(self) -> Sentence {
        match self {
            Self::Oversell => sentence!("oversell"),
            Self::Undersell => sentence!("undersell"),
            Self::Other => sentence!("other"),
        }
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
    Recover,
    Decide,
    /// Only the sale's own system can put it right.
    ByHand,
}

/// Where a finding comes from. A variant that is listed earlier can be the cause of a later one.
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
    /// A difference in an attached system that is not proved.
    Estimate,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub bucket: Option<BucketNo>,
    pub units: Units,
    pub buyers: Vec<String>,
    /// The ids of the orders that it is about, where they are known.
    #[serde(default)]
    pub orders: Vec<String>,
    cause: String,
    remedy: String,
    pub action: Cure,
    /// Its cure is `repair --free`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
    /// Its lost orders have no message to send again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unsent: bool,
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "Wording::is_empty")]
    wording: Wording,
}

const NAMES_ABRIDGED: usize = 20;

fn names(all: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut names: Vec<String> = all.into_iter().take(limits::NAMED_BUYERS).map(|name| name.to_string()).collect();
    names.merge_sort();
    names.dedup();
    names
}

impl Finding {
    /// `excess` is how many more units can be sold than should be: its sign decides the kind.
    pub fn new(origin: Origin, bucket: BucketNo, excess: Units, cause: Sentence) -> Self {
        let kind = match excess {
            1.. => Kind::Oversell,
            0 => Kind::Other,
            _ => Kind::Undersell,
        };
        let mut wording = Wording::default();
        Self {
            kind,
            bucket: Some(bucket),
            units: excess.abs(),
            buyers: Vec::new(),
            orders: Vec::new(),
            free: false,
            is_unsent: false,
            cause: wording.keep(cause),
            remedy: wording
                .keep(sentence!("Run repair, which rebuilds bucket {bucket} from the ledger's rows.", bucket)),
            action: Cure::Repair,
            origin,
            wording,
        }
    }

    pub fn cause(&self) -> Sentence {
        self.wording.of(&self.cause)
    }

    pub fn remedy(&self) -> Sentence {
        self.wording.of(&self.remedy)
    }

    /// Sets the bucket. `None` means the whole sale.
    pub fn in_bucket(self, bucket: Option<BucketNo>) -> Self {
        Self { bucket, ..self }
    }

    pub fn naming(self, buyers: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { buyers: names(buyers), ..self }
    }

    pub fn naming_orders(self, orders: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { orders: names(orders), ..self }
    }

    /// Keeps only the first few buyers and orders.
    pub fn abridged(mut self) -> Self {
        self.buyers.truncate(NAMES_ABRIDGED);
        self.orders.truncate(NAMES_ABRIDGED);
        self
    }

    pub fn freeing(self) -> Self {
        Self { free: true, ..self }
    }

    pub fn unsent(self) -> Self {
        Self { is_unsent: true, ..self }
    }

    pub fn cured_by(self, action: Cure, remedy: Sentence) -> Self {
        let mut wording = Wording::default();
        Self { action, cause: wording.keep(self.cause()), remedy: wording.keep(remedy), wording, ..self }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Balanced,
    Drift,
    /// A source could not be read, and the others showed nothing wrong.
    #[default]
    Incomplete,
}

impl Verdict {
    pub fn worst(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter()
            .max_by_key(|verdict| (*verdict == Self::Drift, *verdict == Self::Incomplete))
            .unwrap_or(Self::Balanced)
    }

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
    pub refunded: Option<Units>,
    /// The part of `refunded` that is no longer in `total`.
    pub written_off: Option<Units>,
}

impl Statement {
    pub fn of(books: &SaleBooks) -> Self {
        let total = books.sum(|b| b.allotted);
        let sold = books.sum(|b| b.sold);
        let paid = books.sum(|b| b.paid);
        let refused_orders = Some(books.sum(|b| b.refused_orders));
        Self {
            total,
            sold,
            paid: Some(paid),
            unpaid: Some(sold - paid),
            unsold: total - sold,
            refused_orders,
            refunded: Some(books.sum(|b| b.refunded)),
            written_off: Some(books.sum(|b| b.written_off)),
        }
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
    unread: Vec<String>,
    pub statement: Option<Statement>,
    /// The verdict is not proved, and `evidence` lists the rounds that were judged.
    pub estimate: bool,
    /// The next setting to add to the config so that the verdict can be proved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_prove: Option<String>,
    evidence: Vec<String>,
    #[serde(default, skip_serializing_if = "Wording::is_empty")]
    wording: Wording,
}

impl Report {
    /// Creates a report with no findings.
    pub fn new(sale: SaleId, at: DateTime<Utc>, occasion: Occasion) -> Self {
        Self {
            version: REPORT_VERSION,
            sale,
            at,
            occasion,
            verdict: Verdict::Balanced,
            findings: Vec::new(),
            unread: Vec::new(),
            statement: None,
            estimate: false,
            to_prove: None,
            evidence: Vec::new(),
            wording: Wording::default(),
        }
    }

    pub fn could_not_check(&mut self, why: Sentence) {
        self.unread.push(self.wording.keep(why));
        self.unread.dedup();
    }

    /// Notes a failure as something that could not be checked.
    pub fn checked<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        result.map_err(|error| self.could_not_check(Sentence::of_error(&error))).ok()
    }

    pub fn add_evidence(&mut self, round: Sentence) {
        self.evidence.push(self.wording.keep(round));
    }

    pub fn unread(&self) -> impl Iterator<Item = Sentence> {
        self.unread.iter().map(|why| self.wording.of(why))
    }

    pub fn evidence(&self) -> impl Iterator<Item = Sentence> {
        self.evidence.iter().map(|round| self.wording.of(round))
    }

    /// Puts the findings in order, and gives the verdict.
    pub fn concluded(mut self) -> Self {
        self.findings.merge_sort_by_key(|finding| (finding.bucket, finding.origin));
        self.verdict = match (self.findings.is_empty(), self.unread.is_empty()) {
            (false, _) => Verdict::Drift,
            (true, false) => Verdict::Incomplete,
            (true, true) => Verdict::Balanced,
        };
        self
    }

    pub fn summary(&self) -> Sentence {
        let over = text::units(self.units(Kind::Oversell));
        let under = text::units(self.units(Kind::Undersell));
        match (self.verdict, &self.statement) {
            (Verdict::Balanced, _) if self.estimate => {
                let advice = sentence!(
                    " To be certain, add {mapping} to the config.",
                    mapping = self.to_prove.clone().unwrap_or_default()
                );
                sentence!("Balanced, by estimate: Redis and the ledger agree, allowing for the orders in flight.")
                    .then_if(self.to_prove.is_some(), advice)
            }
            (Verdict::Balanced, Some(statement)) => {
                let [total, sold, unsold] = [statement.total, statement.sold, statement.unsold].map(text::count);
                sentence!("Balanced: {total} total = {sold} sold + {unsold} unsold.", total, sold, unsold)
            }
            (Verdict::Balanced, None) => sentence!("Balanced: every unit is in Redis, on its way, or sold."),
            (Verdict::Drift, _) => {
                sentence!(
                    "The stores disagree. Findings: {n}. Oversell {over}, undersell {under}.",
                    n = self.findings.len(),
                    over,
                    under
                )
            }
            _ => sentence!("Incomplete: {why}", why = self.unread().next().unwrap_or("".into())),
        }
    }

    pub fn units(&self, kind: Kind) -> Units {
        self.findings.iter().filter(|finding| finding.kind == kind).map(|finding| finding.units).sum()
    }
}
