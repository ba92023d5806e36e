//! Everything known about the sales at one moment. Alerts, screens and JSON read nothing else.
//! A figure that could not be read is `None`.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    BucketNo, Millis, Units,
    finding::{Finding, Verdict},
    funnel::Funnel,
    ids::{Epoch, SaleId, Seq},
    lag::QueueView,
    sale::Phase,
};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub taken_at: DateTime<Utc>,
    pub sources: Sources,
    pub sales: Vec<SaleView>,
    pub queues: Vec<QueueView>,
    /// Credits that the ledger has issued and not yet seen come back.
    pub outbox: Backlog,
    /// Journal entries that the relay has not yet published.
    pub deduction_outbox: Backlog,
    /// Messages that the writer could not book.
    pub set_aside: Option<i64>,
    pub alerts: Vec<Alert>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    pub redis: Source,
    pub ledger: Source,
    pub queue: Source,
}

impl Sources {
    pub fn named(&self) -> [(&'static str, &Source); 3] {
        [("Redis", &self.redis), ("Kafka", &self.queue), ("ledger", &self.ledger)]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub state: Health,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Since the figures from this source were read.
    pub age_ms: Option<Millis>,
    pub latency_ms: Option<f64>,
}

impl Source {
    pub fn is_up(&self) -> bool {
        self.state == Health::Up
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    #[default]
    Connecting,
    Up,
    Down,
}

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

/// `total = sold + in_flight + returning + in_redis + drifted`, always.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SaleView {
    pub id: SaleId,
    pub phase: Phase,
    pub opens_at: Option<DateTime<Utc>>,
    pub closes_at: Option<DateTime<Utc>>,
    pub total: Option<Units>,
    pub sold: Option<Units>,
    pub in_flight: Option<Units>,
    pub returning: Option<Units>,
    pub in_redis: Option<Units>,
    pub drifted: Option<Units>,
    pub paid: Option<Units>,
    pub redis_stock: Option<Units>,
    pub ledger_stock: Option<Units>,
    pub oversold: Option<Units>,
    pub refused_orders: Option<i64>,
    /// Journal entries that were published and that Kafka never delivered.
    pub lost: Option<i64>,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Condition {
    Ok,
    /// Nearly dry while the sale still has plenty.
    Low,
    Warming,
    Repairing,
    Drifted,
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
}

impl SaleView {
    /// Entries between two watermarks, over all buckets.
    pub fn gap(&self, marks: impl Fn(&BucketView) -> (Option<Seq>, Option<Seq>)) -> Option<i64> {
        self.buckets.iter().map(marks).map(|(ahead, behind)| Some(ahead?.lead_over(behind?))).sum()
    }

    pub fn buckets_in(&self, condition: Condition) -> i64 {
        self.buckets.iter().filter(|bucket| bucket.state == condition).count() as i64
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertState {
    Ok,
    Unknown,
    Firing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Warning,
    Critical,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub rule: String,
    pub sale: Option<SaleId>,
    pub state: AlertState,
    pub level: Level,
    pub value: Option<i64>,
    pub threshold: i64,
    /// What `value` and `threshold` count: `ms`, `units`, `buckets` and so on.
    pub unit: String,
}

impl Alert {
    pub fn is_firing(&self) -> bool {
        self.state == AlertState::Firing
    }
}

impl Snapshot {
    pub fn sale(&self, id: &SaleId) -> Option<&SaleView> {
        self.sales.iter().find(|sale| sale.id == *id)
    }

    pub fn lag(&self) -> Option<i64> {
        self.queues.iter().map(|queue| queue.lag).reduce(|a, b| Some(a? + b?))?
    }
}
