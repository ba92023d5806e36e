//! A sale's figures, and its buckets'.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo, Millis, Units,
    drift::finding::{Finding, Verdict},
    ids::{Epoch, SaleId, Seq},
    sale::{Phase, funnel::Funnel, labels::Labels},
    text::{
        self,
        language::{phrase, say},
        sentence::{Sentence, sentence},
    },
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
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SaleView {
    pub id: SaleId,
    #[serde(flatten)]
    pub labels: Labels,
    /// Its verdict is not proved.
    #[serde(default)]
    pub estimate: bool,
    /// The next setting to add to the config so that the verdict can be proved.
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
    pub refunded: Option<Units>,
    /// The part of `refunded` that is no longer in `total`.
    pub written_off: Option<Units>,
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
    /// Orders that an attached shop turned down or deleted, and whose units it put back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returned: Option<i64>,
    /// An attached sale's lost orders, with the advice for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub losses: Vec<Finding>,
    /// The units that the ledger has to sell, while their key in Redis is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stock_missing: Option<Units>,
    /// The sale is paused, but is still selling.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_broken: Option<bool>,
    /// How long it has taken no order since a resume or a restock, if it was selling before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_selling_ms: Option<Millis>,
    /// For how long every order has been returned, though the ledger has stock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_booking_ms: Option<Millis>,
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
    /// The bucket is nearly empty while the sale still has plenty of stock.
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

/// An order that waits this long is late. A healthy system stays well below this, even under load.
const LATE_AFTER: Millis = 4_000;

impl SaleView {
    pub fn is_late(&self) -> bool {
        self.unpersisted_age_ms >= Some(LATE_AFTER)
    }

    pub fn unknown(id: SaleId) -> Self {
        Self { id, ..Self::default() }
    }

    /// Drops the ledger's figures when they cannot be trusted. Comparing them with Redis would name the wrong cause.
    pub fn without_ledger(self) -> Self {
        let of_redis = |one: BucketView| BucketView {
            bucket: one.bucket,
            epoch: one.epoch,
            redis_stock: one.redis_stock,
            deducted: one.deducted,
            published: one.published,
            ..BucketView::default()
        };
        Self {
            labels: self.labels,
            phase: self.phase,
            opens_at: self.opens_at,
            closes_at: self.closes_at,
            redis_stock: self.redis_stock,
            deduction_outbox: self.deduction_outbox,
            funnel: self.funnel,
            buckets: self.buckets.into_iter().map(of_redis).collect(),
            ..Self::unknown(self.id)
        }
    }

    /// Whether the sale is balanced with nothing in flight, so that only new activity can change its figures.
    pub fn is_at_rest(&self) -> bool {
        let is_still = |bucket: &BucketView| bucket.deducted == bucket.persisted && bucket.waiting_ms.is_none();
        self.verdict == Verdict::Balanced
            && [self.in_flight, self.returning, self.outbox.pending, self.lost] == [Some(0); 4]
            && self.buckets.iter().all(is_still)
    }

    pub fn drifted_units(&self) -> Option<Units> {
        self.drifted.map(Units::abs).or(self.drift.iter().map(|finding| finding.units).max())
    }

    /// An upper bound on the lost units, because a lost journal entry still counts as in flight.
    pub fn lost_units(&self) -> Option<Units> {
        let named = self.losses.iter().map(|finding| finding.units).reduce(|a, b| a + b);
        named.or(if self.unsent.is_some() { self.lost } else { self.in_flight.filter(|_| self.lost > Some(0)) })
    }

    /// Many sales as one, with no buckets. A figure is unknown if that of any sale is.
    pub fn sum(sales: &[&Self]) -> Option<Self> {
        let sum = |figure: fn(&Self) -> Option<i64>| sales.iter().map(|sale| figure(sale)).sum();

        Some(Self {
            estimate: sales.iter().any(|sale| sale.estimate),
            total: sum(|sale| sale.total),
            sold: sum(|sale| sale.sold),
            in_flight: sum(|sale| sale.in_flight),
            returning: sum(|sale| sale.returning),
            in_redis: sum(|sale| sale.in_redis),
            drifted: sum(|sale| sale.drifted),
            deducted: sum(|sale| sale.deducted),
            persisted: sum(|sale| sale.persisted),
            paid: sum(|sale| sale.paid),
            refunded: sum(|sale| sale.refunded),
            written_off: sum(|sale| sale.written_off),
            redis_stock: sum(|sale| sale.redis_stock),
            ledger_stock: sum(|sale| sale.ledger_stock),
            oversold: sum(|sale| sale.oversold),
            refused_orders: sum(|sale| sale.refused_orders),
            lost: sum(|sale| sale.lost),
            unpersisted_age_ms: sales.iter().try_fold(0, |oldest, sale| Some(sale.unpersisted_age_ms?.max(oldest))),
            verdict: Verdict::worst(sales.iter().map(|sale| sale.verdict)),
            drift: sales.iter().flat_map(|sale| sale.drift.first()).take(1).cloned().collect(),
            ..Self::unknown(sales.first()?.id.clone())
        })
    }

    /// Entries between two watermarks, over all buckets.
    pub fn gap(&self, marks: impl Fn(&BucketView) -> (Option<Seq>, Option<Seq>)) -> Option<i64> {
        self.buckets.iter().map(marks).map(|(ahead, behind)| Some(ahead?.lead_over(behind?))).sum()
    }

    /// The number of buckets that cannot sell until a warm-up or a repair finishes.
    pub fn shut_buckets(&self) -> i64 {
        self.buckets_in(Condition::Warming) + self.buckets_in(Condition::Repairing)
    }

    pub fn buckets_in(&self, condition: Condition) -> i64 {
        self.buckets.iter().filter(|bucket| bucket.state == condition).count() as i64
    }
}

/// What a recovery could not find out about a sale.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub sale: SaleId,
    /// Unpaid orders that may have been paid. They do not expire.
    pub orders: i64,
    /// The units that were taken off sale and removed from the total.
    pub units: Units,
    /// The journal entries that were not found, or whose sale does not exist.
    pub entries: i64,
}

impl Doubt {
    pub fn sentence(all: &[Self]) -> Sentence {
        let sum = |figure: fn(&Self) -> i64| Some(all.iter().map(figure).sum()).filter(|sum| *sum > 0).map(text::count);
        let parts = [
            sum(|doubt| doubt.orders).map(|n| sentence!("Orders that may have been paid: {n}.", n)),
            sum(|doubt| doubt.units).map(|n| sentence!("Units kept off sale: {n}.", n)),
            sum(|doubt| doubt.entries).map(|n| sentence!("Journal entries not recovered: {n}.", n)),
        ];
        Sentence::list(parts.into_iter().flatten(), " ")
    }
}
