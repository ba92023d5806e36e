//! A sale's figures, and its buckets'.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo, Millis, Units,
    drift::finding::{Finding, Verdict},
    ids::{Epoch, SaleId, Seq},
    sale::{Phase, funnel::Funnel},
    text::language::{phrase, say},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    pub pending: Option<i64>,
    pub oldest_ms: Option<Millis>,
}

impl Backlog {
    pub const EMPTY: Self = Self { pending: Some(0), oldest_ms: Some(0) };

    pub fn merge(self, other: Self) -> Self {
        Self {
            pending: self.pending.zip(other.pending).map(|(a, b)| a + b),
            oldest_ms: self.oldest_ms.zip(other.oldest_ms).map(|(a, b)| a.max(b)),
        }
    }
}

/// `total = sold + in_flight + returning + in_redis + drifted`, unless it is an estimate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SaleView {
    pub id: SaleId,
    pub name: Option<String>,
    /// Its verdict is not proved.
    #[serde(default)]
    pub estimate: bool,
    /// The one mapping that comes next on the way to a proved verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to_prove: Option<String>,
    /// Why figures are unknown.
    #[serde(default)]
    pub unread: Vec<String>,
    pub phase: Phase,
    pub opens_at: Option<DateTime<Utc>>,
    pub closes_at: Option<DateTime<Utc>>,
    pub total: Option<Units>,
    pub sold: Option<Units>,
    pub in_flight: Option<Units>,
    pub returning: Option<Units>,
    pub in_redis: Option<Units>,
    pub drifted: Option<Units>,
    /// Units that have left Redis, and those of them that the ledger has.
    pub deducted: Option<Units>,
    pub persisted: Option<Units>,
    pub paid: Option<Units>,
    pub redis_stock: Option<Units>,
    pub ledger_stock: Option<Units>,
    pub oversold: Option<Units>,
    pub refused_orders: Option<i64>,
    /// Units in other buckets while one turns buyers away.
    pub stranded: Option<Units>,
    /// Journal entries that Kafka never delivered, or in an attached system, accepted orders that got no row.
    pub lost: Option<i64>,
    /// Those of the lost orders that have no message to send again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unsent: Option<i64>,
    /// Stock that a pause has moved out of an attached system's reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parked: Option<Units>,
    pub unpersisted_age_ms: Option<Millis>,
    pub outbox: Backlog,
    pub deduction_outbox: Backlog,
    /// A Redis primary restarted or failed over, which can lose writes and leave no proof.
    pub primary_changed: Option<bool>,
    pub verdict: Verdict,
    pub drift: Vec<Finding>,
    pub funnel: Option<Funnel>,
    pub buckets: Vec<BucketView>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ok,
    /// Nearly dry while the sale still has plenty.
    Low,
    Warming,
    Repairing,
    Drifted,
    #[default]
    Unknown,
}

impl Condition {
    pub fn name(self) -> &'static str {
        say(match self {
            Self::Ok => phrase!("ok"),
            Self::Low => phrase!("low"),
            Self::Warming => phrase!("warming"),
            Self::Repairing => phrase!("repairing"),
            Self::Drifted => phrase!("drifted"),
            Self::Unknown => phrase!("unknown"),
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BucketView {
    pub bucket: BucketNo,
    pub state: Condition,
    pub epoch: Option<Epoch>,
    pub redis_stock: Option<Units>,
    pub ledger_stock: Option<Units>,
    pub in_flight: Option<Units>,
    pub deducted: Option<Seq>,
    pub published: Option<Seq>,
    pub persisted: Option<Seq>,
    pub lost: Option<i64>,
    /// Ranges of sequence numbers that the ledger lacks, below the highest that it has.
    pub holes: Vec<(Seq, Seq)>,
    /// How long it has been turning away buyers whom other buckets could serve.
    pub waiting_ms: Option<Millis>,
}

impl SaleView {
    pub fn unknown(id: SaleId) -> Self {
        Self {
            id,
            name: None,
            estimate: false,
            to_prove: None,
            unsent: None,
            parked: None,
            unread: Vec::new(),
            phase: Phase::Unknown,
            opens_at: None,
            closes_at: None,
            total: None,
            sold: None,
            in_flight: None,
            returning: None,
            in_redis: None,
            drifted: None,
            deducted: None,
            persisted: None,
            paid: None,
            redis_stock: None,
            ledger_stock: None,
            oversold: None,
            refused_orders: None,
            stranded: None,
            lost: None,
            unpersisted_age_ms: None,
            outbox: Backlog::default(),
            deduction_outbox: Backlog::default(),
            primary_changed: None,
            verdict: Verdict::Incomplete,
            drift: Vec::new(),
            funnel: None,
            buckets: Vec::new(),
        }
    }

    /// Entries between two watermarks, over all buckets.
    pub fn gap(&self, marks: impl Fn(&BucketView) -> (Option<Seq>, Option<Seq>)) -> Option<i64> {
        self.buckets.iter().map(marks).map(|(ahead, behind)| Some(ahead?.lead_over(behind?))).sum()
    }

    /// Those that sell nothing until a warm-up or a repair has finished.
    pub fn shut_buckets(&self) -> i64 {
        self.buckets_in(Condition::Warming) + self.buckets_in(Condition::Repairing)
    }

    pub fn buckets_in(&self, condition: Condition) -> i64 {
        self.buckets.iter().filter(|bucket| bucket.state == condition).count() as i64
    }
}
