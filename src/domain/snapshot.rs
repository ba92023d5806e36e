//! Everything known about the sales at one moment. Alerts, screens and JSON read nothing else.
//! A figure that could not be read is `None`.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    BucketNo, Millis, Units,
    finding::{Cure, Finding, Verdict},
    funnel::Funnel,
    ids::{Epoch, SaleId, Seq},
    lag::QueueView,
    language::{phrase, say},
    offer::{Offer, Offers},
    process::{Process, Role},
    sale::Phase,
    watcher::Watcher,
};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: u32,
    pub taken_at: DateTime<Utc>,
    pub offers: Offers,
    pub sources: Sources,
    pub sales: Vec<SaleView>,
    pub queues: Vec<QueueView>,
    /// Credits that the ledger has issued and not yet seen come back.
    pub outbox: Backlog,
    /// Journal entries that the relay has not yet published.
    pub deduction_outbox: Backlog,
    /// Messages that the writer could not book.
    pub set_aside: Option<i64>,
    /// Restocks that were cut off between the two stores.
    pub in_doubt: Option<i64>,
    /// The `serve` processes that are running.
    pub processes: Option<Vec<Process>>,
    /// The `watch` processes of the last day.
    pub watchers: Option<Vec<Watcher>>,
    pub alerts: Vec<Alert>,
    pub diagnosis: Diagnosis,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources {
    pub redis: Source,
    pub ledger: Source,
    pub queue: Source,
}

impl Sources {
    /// Whether both stores that hold stock answer.
    pub fn show_stock(&self) -> bool {
        self.redis.is_up() && self.ledger.is_up()
    }

    /// Those that are mapped.
    pub fn named(&self) -> Vec<(&'static str, &Source)> {
        let all = [("Redis", &self.redis), (phrase!("queue"), &self.queue), (phrase!("ledger"), &self.ledger)];
        all.into_iter().filter(|source| source.1.state != Health::Unmapped).collect()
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
    /// It is down because it does not answer, and not because it refuses.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub silent: bool,
}

impl Source {
    /// A source that is not mapped holds nothing up.
    pub fn is_up(&self) -> bool {
        matches!(self.state, Health::Up | Health::Unmapped)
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
    Unmapped,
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

/// `total = sold + in_flight + returning + in_redis + drifted`, unless it is an estimate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SaleView {
    pub id: SaleId,
    pub name: Option<String>,
    /// There is no journal, so nothing about the units between the stores is proved.
    #[serde(default)]
    pub estimate: bool,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertState {
    Ok,
    Unknown,
    /// Above a threshold, for less than the hold time.
    Pending,
    Firing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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
    /// The threshold of `level`.
    pub threshold: Option<i64>,
    /// What `value` and `threshold` count: `ms`, `units`, `buckets` and so on.
    pub unit: String,
    pub warning: Option<i64>,
    pub critical: Option<i64>,
    pub hold_ms: Millis,
    pub since: Option<DateTime<Utc>>,
    pub owner: Option<String>,
    pub acknowledged_by: Option<String>,
    pub silenced_until: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Ok,
    #[default]
    Unknown,
    Warning,
    Critical,
}

impl From<Verdict> for Tone {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Balanced => Self::Ok,
            Verdict::Drift => Self::Critical,
            Verdict::Incomplete => Self::Unknown,
        }
    }
}

impl From<Level> for Tone {
    fn from(level: Level) -> Self {
        if level == Level::Critical { Self::Critical } else { Self::Warning }
    }
}

impl Tone {
    pub fn of(alert: &Alert) -> Self {
        match alert.state {
            AlertState::Ok | AlertState::Pending => Self::Ok,
            AlertState::Unknown => Self::Unknown,
            AlertState::Firing => alert.level.into(),
        }
    }

    pub fn word(self) -> &'static str {
        say(match self {
            Self::Ok => phrase!("OK"),
            Self::Unknown => phrase!("WAIT"),
            Self::Warning => phrase!("WARN"),
            Self::Critical => phrase!("CRIT"),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Oversold,
    RedisEdited,
    RedisLostData,
    Drift,
    SourceDown,
    LostMessages,
    PrimaryChanged,
    RelayDown,
    WritersStopped,
    WritersSlow,
    SlowLedger,
    Redelivery,
    StuckPartition,
    HotPartition,
    StrandedStock,
    LowBucket,
    KeeperBehind,
    Unfinished,
    SetAside,
    OutboxBehind,
    InDoubt,
    WatchStopped,
    DeliveryFailed,
    Unclear,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub tone: Tone,
    /// None while nothing is known to be wrong.
    pub cause: Option<Cause>,
    pub sale: Option<SaleId>,
    pub text: String,
    pub action: Option<Cure>,
}

impl Diagnosis {
    pub fn warning(cause: Cause, text: String) -> Self {
        Self { tone: Tone::Warning, cause: Some(cause), text, ..Self::default() }
    }

    pub fn critical(cause: Cause, text: String) -> Self {
        Self { tone: Tone::Critical, ..Self::warning(cause, text) }
    }

    pub fn cured_by(self, cure: Cure) -> Self {
        Self { action: Some(cure), ..self }
    }

    pub fn about(self, sale: &SaleId) -> Self {
        Self { sale: Some(sale.clone()), text: format!("{sale}: {}", self.text), ..self }
    }
}

/// A rule, and its sale if it has one.
pub type AlertKey = (String, Option<SaleId>);

impl Alert {
    pub fn key(&self) -> AlertKey {
        (self.rule.clone(), self.sale.clone())
    }

    pub fn is_firing(&self) -> bool {
        self.state == AlertState::Firing
    }
}

impl Snapshot {
    pub fn offers(&self, offer: Offer) -> bool {
        self.offers.contains(&offer)
    }

    /// `is_fresh` says whether the database that they report to still answers.
    pub fn watched_by(&mut self, watchers: &[Watcher], is_fresh: bool) {
        self.offers.extend(watchers.first().map(|_| Offer::Watchers));
        self.watchers = is_fresh.then(|| watchers.to_vec());
    }

    pub fn sale(&self, id: &SaleId) -> Option<&SaleView> {
        self.sales.iter().find(|sale| sale.id == *id)
    }

    /// Tells which sales an attached system no longer lists, so that what is kept of them can go.
    pub fn delisted(&self) -> impl Fn(&SaleId) -> bool {
        let listed: HashSet<&SaleId> = self.sales.iter().map(|sale| &sale.id).collect();
        move |sale| self.sources.ledger.is_up() && !listed.contains(sale)
    }

    /// Those that are offered, by name, for one sale or for all.
    pub fn outboxes(&self, sale: Option<&SaleView>) -> Vec<(&'static str, Backlog)> {
        let (outbox, deductions) =
            sale.map_or((self.outbox, self.deduction_outbox), |sale| (sale.outbox, sale.deduction_outbox));
        match (self.offers(Offer::Journal), self.offers(Offer::Outbox)) {
            (true, _) => vec![(say(phrase!("credit outbox")), outbox), (say(phrase!("deduction outbox")), deductions)],
            (_, true) => vec![(say(phrase!("outbox")), outbox)],
            _ => Vec::new(),
        }
    }

    /// How many processes run a role.
    pub fn running(&self, role: Role) -> Option<usize> {
        Some(self.processes.as_ref()?.iter().filter(|process| process.roles.contains(&role)).count())
    }

    pub fn lag(&self) -> Option<i64> {
        self.queues.iter().map(|queue| queue.lag).reduce(|a, b| Some(a? + b?))?
    }
}
