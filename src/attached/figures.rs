//! What the mappings gave for one sale. A figure that is mapped and could not be read holds the cause.

use std::{collections::BTreeMap, sync::Arc};

use super::{cell::Columns, model::observation, shard::Values};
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
    pub columns: Arc<Columns>,
}

impl Listed {
    /// Builds a sale from its id alone, for when the list of sales cannot be read.
    pub fn unlisted(id: &SaleId) -> Self {
        Self { id: id.clone(), labels: Labels::default(), is_number: false, columns: Arc::default() }
    }

    pub fn values(&self) -> Values<'_> {
        Values {
            sale: self.id.as_str(),
            sale_is_number: self.is_number,
            columns: Some(&self.columns),
            ..Values::default()
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct InRedis {
    /// Each bucket's stock. It is never empty: if the number of buckets is unknown, it holds that one error.
    pub buckets: Vec<Figure<Units>>,
    /// The total, if stock is stored as a total and a count of units sold.
    pub total: Option<Units>,
    pub buyers: Option<Figure<i64>>,
    /// What a pause has parked, by bucket. `buckets` include it, as it is still the sale's stock.
    pub parked: Vec<Option<Units>>,
    /// For each bucket, whether its stock is unknown only because its key is missing.
    pub is_missing: Vec<bool>,
    pub buyers_are_in: Option<observation::Collection>,
    /// Whether the application's own sold-out flag is set.
    pub is_flagged: bool,
    /// Whether the application's own pause switch is set, if one is mapped.
    pub is_switched_off: Option<bool>,
}

impl InRedis {
    pub fn parked(&self) -> Option<Units> {
        self.parked.iter().flatten().copied().reduce(|a, b| a + b)
    }

    /// The bucket's stock without the parked units.
    pub fn on_sale(&self, bucket: usize) -> Figure<Units> {
        Ok(self.buckets[bucket].clone()? - self.parked.get(bucket).copied().flatten().unwrap_or(0))
    }

    /// The units on sale that the application's sold-out flag keeps from buyers.
    pub fn behind_flag(&self) -> Units {
        let on_sale = (0..self.buckets.len()).map(|bucket| self.on_sale(bucket).unwrap_or(0).max(0));
        if self.is_flagged && self.is_switched_off != Some(true) { on_sale.sum() } else { 0 }
    }

    pub fn stocks(&self) -> Option<Vec<Units>> {
        self.buckets.iter().map(|stock| stock.clone().ok()).collect()
    }

    pub fn observed(&self) -> observation::InRedis {
        let is_missing = |bucket: usize| self.is_missing.get(bucket) == Some(&true);
        let cause = |missing: bool| {
            let mut failures = self.buckets.iter().enumerate().filter(|(bucket, _)| is_missing(*bucket) == missing);
            failures.find_map(|(_, stock)| stock.clone().err())
        };
        let stock = |(bucket, stock): (usize, &Figure<Units>)| stock.clone().ok().or(*self.parked.get(bucket)?);
        observation::InRedis {
            buckets: self.buckets.iter().enumerate().map(stock).collect(),
            unread: cause(false),
            missing: cause(true),
            parked: self.parked(),
            buyers: known(&self.buyers),
            buyers_are_in: self.buyers_are_in,
            behind_flag: self.behind_flag(),
            buyers_meanwhile: 0,
        }
    }

    /// A parked sale counts as open if units have come back on sale, for example from a cancellation.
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
    /// The stock by bucket. The key `None` stands for the whole sale.
    pub stock: Option<Figure<BTreeMap<Option<i64>, Units>>>,
    pub total: Option<Figure<Units>>,
    pub sold: Option<Figure<Units>>,
    pub outbox: Option<Figure<Outbox>>,
}

#[derive(Debug, Clone, Default)]
pub struct Outbox {
    pub backlog: Backlog,
    /// Why the age is unknown, though the query gives one.
    pub unknown_age: Option<Sentence>,
}

fn known<T: Clone>(figure: &Option<Figure<T>>) -> Option<T> {
    figure.clone()?.ok()
}

/// Says why a queue's backlog cannot be counted. A backlog of unknown size could explain any difference.
pub fn uncounted(queue: &QueueView) -> Option<Sentence> {
    let is_capped_stream = queue.partial && queue.pending.is_some();
    let is_uncounted = is_capped_stream || queue.backlog().is_none();
    (queue.error.clone().map(Into::into)).or_else(|| {
        is_uncounted.then(|| sentence!("the backlog of {name} cannot be counted in full", name = queue.name))
    })
}

impl InSql {
    pub fn backlog(&self) -> Option<Backlog> {
        known(&self.outbox).map(|outbox| outbox.backlog)
    }

    fn failures(&self) -> impl Iterator<Item = Sentence> {
        let stock = self.stock.clone().and_then(Result::err);
        let outbox = self.outbox.clone().and_then(Result::err);
        [stock, self.total.clone().and_then(Result::err), self.sold.clone().and_then(Result::err), outbox]
            .into_iter()
            .flatten()
    }

    /// `redis` tells whether the two have the same buckets, and gives the total where the ledger does not.
    pub fn observed(&self, redis: Option<&InRedis>) -> observation::InLedger {
        let column = known(&self.stock).map(|stock| {
            let buckets = redis.map_or(stock.len(), |redis| redis.buckets.len());
            let same_buckets = stock.keys().copied().eq((0..buckets as i64).map(Some));
            if same_buckets { stock.into_values().collect() } else { vec![stock.values().sum()] }
        });
        let outbox =
            |backlog: Backlog| Some(observation::Outbox { pending: backlog.pending?, oldest: backlog.oldest_ms });
        observation::InLedger {
            column,
            total: self.total.clone().map_or(redis.and_then(|redis| redis.total), Result::ok),
            is_total_from_redis: self.total.is_none(),
            sold: known(&self.sold),
            outbox: self.backlog().and_then(outbox),
            unread: self.failures().next(),
            cost: 0,
        }
    }
}

pub fn failures(redis: Option<&InRedis>, sql: Option<&InSql>, queues: &[QueueView]) -> Vec<Sentence> {
    let in_redis = redis
        .iter()
        .flat_map(|redis| redis.buckets.iter().chain(&redis.buyers).filter_map(|figure| figure.clone().err()));
    let in_sql =
        sql.into_iter().flat_map(|sql| sql.failures().chain(known(&sql.outbox).and_then(|outbox| outbox.unknown_age)));
    in_sql.chain(queues.iter().filter_map(uncounted)).chain(in_redis).take(20).collect()
}
