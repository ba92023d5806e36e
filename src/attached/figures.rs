//! What the mappings gave for one sale. A figure that is mapped and could not be read holds the cause.

use std::collections::BTreeMap;

use super::{
    estimate::{Sample, Scope},
    shard::Values,
};
use crate::domain::{
    Units,
    ids::SaleId,
    queue::lag::QueueView,
    sale::{Phase, labels::Labels},
    snapshot::Backlog,
    text::sentence::{Sentence, sentence},
};

pub type Figure<T> = Result<T, Sentence>;

#[derive(Debug, Clone, PartialEq)]
pub struct Listed {
    pub id: SaleId,
    pub labels: Labels,
    pub is_number: bool,
}

impl Listed {
    /// For when the list cannot be read.
    pub fn unlisted(id: &SaleId) -> Self {
        Self { id: id.clone(), labels: Labels::default(), is_number: false }
    }

    pub fn values(&self) -> Values<'_> {
        Values { sale: self.id.as_str(), sale_is_number: self.is_number, ..Values::default() }
    }
}

#[derive(Debug, Clone, Default)]
pub struct InRedis {
    /// Never empty: if their number is unknown, it holds that one failure.
    pub buckets: Vec<Figure<Units>>,
    /// Of count-up stock.
    pub total: Option<Units>,
    pub buyers: Option<Figure<i64>>,
    /// What a pause has parked, by bucket. `buckets` include it, as it is still the sale's stock.
    pub parked: Vec<Option<Units>>,
    /// By the application's own switch, if one is mapped.
    pub is_switched_off: Option<bool>,
}

impl InRedis {
    pub fn parked(&self) -> Option<Units> {
        self.parked.iter().flatten().copied().reduce(|a, b| a + b)
    }

    /// What buyers can get of a bucket.
    pub fn on_sale(&self, bucket: usize) -> Figure<Units> {
        Ok(self.buckets[bucket].clone()? - self.parked.get(bucket).copied().flatten().unwrap_or(0))
    }

    /// Stock that comes back while the rest is parked, as from a cancellation, is on sale.
    pub fn phase(&self) -> Phase {
        let has_none_on_sale = (0..self.buckets.len()).all(|bucket| self.on_sale(bucket).is_ok_and(|units| units <= 0));
        match (self.is_switched_off, self.parked()) {
            (Some(true), _) => Phase::Paused,
            (_, Some(_)) if has_none_on_sale => Phase::Paused,
            (Some(false), _) | (_, Some(_)) => Phase::Open,
            (None, None) => Phase::Unknown,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct InSql {
    /// By bucket, or under `None` for the whole sale.
    pub stock: Option<Figure<BTreeMap<Option<i64>, Units>>>,
    pub total: Option<Figure<Units>>,
    pub sold: Option<Figure<Units>>,
    pub outbox: Option<Figure<Backlog>>,
}

fn known<T: Clone>(figure: &Option<Figure<T>>) -> Option<T> {
    figure.clone()?.ok()
}

/// A backlog of unknown size could explain any difference.
fn uncounted(queue: &QueueView) -> Option<Sentence> {
    let is_capped_stream = queue.partial && queue.pending.is_some();
    (is_capped_stream || queue.backlog().is_none())
        .then(|| sentence!("the backlog of {name} cannot be counted in full", name = queue.name))
}

/// Whichever stores have answered.
#[derive(Clone, Copy)]
pub struct Figures<'a> {
    pub redis: Option<&'a InRedis>,
    pub sql: Option<&'a InSql>,
    pub queues: &'a [QueueView],
}

impl Figures<'_> {
    pub fn redis_stocks(&self) -> Option<Vec<Units>> {
        self.redis?.buckets.iter().map(|stock| stock.clone().ok()).collect()
    }

    /// By bucket if the ledger has the same buckets as Redis, and otherwise one figure.
    pub fn ledger_stocks(&self) -> Option<Vec<Units>> {
        let stock = known(&self.sql?.stock)?;
        let buckets = self.redis.map_or(stock.len(), |redis| redis.buckets.len());
        let same_buckets = stock.keys().copied().eq((0..buckets as i64).map(Some));
        Some(if same_buckets { stock.into_values().collect() } else { vec![stock.values().sum()] })
    }

    pub fn outbox(&self) -> Option<Backlog> {
        known(&self.sql?.outbox)
    }

    /// Why figures are unknown.
    pub fn failures(&self) -> Vec<Sentence> {
        let in_redis = self
            .redis
            .iter()
            .flat_map(|redis| redis.buckets.iter().chain(&redis.buyers).filter_map(|figure| figure.clone().err()));
        let in_sql = self.sql.iter().flat_map(|sql| {
            let stock = sql.stock.clone().and_then(Result::err);
            let outbox = sql.outbox.clone().and_then(Result::err);
            [stock, sql.total.clone().and_then(Result::err), sql.sold.clone().and_then(Result::err), outbox]
        });
        in_sql
            .flatten()
            .chain(
                self.queues.iter().filter_map(|queue| queue.error.clone().map(Into::into).or_else(|| uncounted(queue))),
            )
            .chain(in_redis)
            .take(20)
            .collect()
    }

    /// Whatever is known. Only one without `failures` is fit to be judged.
    pub fn sample(&self) -> Sample {
        let waiting = self
            .queues
            .iter()
            .map(|queue| queue.backlog().unwrap_or(0))
            .chain(self.outbox().and_then(|outbox| outbox.pending));
        let in_sql = self.sql.and_then(|sql| sql.total.clone());
        Sample {
            redis: self.redis_stocks().unwrap_or_default(),
            ledger_stock: self.ledger_stocks(),
            total: in_sql.map_or(self.redis.and_then(|redis| redis.total), Result::ok),
            sold: self.sql.and_then(|sql| known(&sql.sold)),
            buyers: self.redis.and_then(|redis| known(&redis.buyers)),
            backlog: waiting.reduce(|a, b| a + b),
            scope: Scope::Everything,
        }
    }
}
