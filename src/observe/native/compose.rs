//! Puts the latest readings together.

use std::{collections::BTreeMap, sync::Arc};

use chrono::Utc;

use super::{
    readings::{LedgerReading, QueueReading, RedisReading},
    sale::{self, Waits},
};
use crate::{
    arbiter,
    config::Config,
    domain::{
        alerts::{
            policy::{AlertSetting, Notes},
            tracker::Tracker,
        },
        diagnosis::diagnose,
        ids::SaleId,
        queue::lag::QueueView,
        sale::Sale,
        snapshot::{Backlog, FORMAT_VERSION, SaleView, Snapshot, Sources, offer},
    },
    polling::Polled,
};

#[derive(Default, Clone)]
pub struct Readings {
    pub redis: Polled<RedisReading>,
    pub ledger: Polled<LedgerReading>,
    pub queue: Polled<QueueReading>,
}

impl Readings {
    pub fn buckets(&self) -> Option<Arc<arbiter::Reading>> {
        self.redis.value.as_ref().map(|redis| redis.buckets.clone())
    }

    /// Redis, Kafka and the ledger.
    pub fn answering(&self) -> [bool; 3] {
        [self.redis.source().is_up(), self.queue.source().is_up(), self.ledger.source().is_up()]
    }
}

pub struct Composer {
    configured: Vec<AlertSetting>,
    unread_queue: QueueView,
    tracker: Tracker,
    waits: Waits,
}

impl Composer {
    pub fn new(config: &Config) -> Self {
        let unread_queue = QueueView::new(&config.kafka.topic, &config.kafka.group, Vec::new());
        Self { configured: config.alerts.clone(), unread_queue, tracker: Tracker::default(), waits: Waits::default() }
    }

    pub fn compose(&mut self, readings: &Readings, keep_stale: bool) -> Snapshot {
        let sources = Sources {
            redis: readings.redis.source(),
            ledger: readings.ledger.source(),
            queue: readings.queue.source(),
        };
        let redis = readings.redis.value.as_deref().filter(|_| keep_stale || sources.redis.is_up());
        let ledger = readings.ledger.value.as_deref().filter(|_| keep_stale || sources.ledger.is_up());
        let queue = readings.queue.value.as_deref().filter(|_| keep_stale || sources.queue.is_up());

        let from_ledger = ledger.iter().flat_map(|ledger| ledger.counters.sales.values().map(|books| &books.sale));
        let all = redis.iter().flat_map(|redis| &redis.sales).chain(from_ledger);
        let listed: BTreeMap<&SaleId, &Sale> = all.map(|sale| (&sale.id, sale)).collect();
        let sales: Vec<SaleView> =
            listed.values().map(|sale| sale::view(sale, redis, ledger, &sources, &mut self.waits)).collect();

        let sum = |known: bool, part: fn(&SaleView) -> Backlog| {
            if known { sales.iter().map(part).fold(Backlog::EMPTY, Backlog::merge) } else { Backlog::default() }
        };
        let mut snapshot = Snapshot {
            version: FORMAT_VERSION,
            offers: offer::of_own_sales(),
            taken_at: Utc::now(),
            queues: vec![queue.map_or(&self.unread_queue, |queue| &queue.view).clone()],
            outbox: sum(ledger.is_some(), |sale| sale.outbox),
            deduction_outbox: sum(redis.is_some(), |sale| sale.deduction_outbox),
            set_aside: ledger.map(|ledger| ledger.counters.set_aside),
            processes: redis.filter(|_| sources.redis.is_up()).and_then(|redis| redis.processes.clone()),
            sources,
            sales,
            ..Snapshot::default()
        };
        if let Some(ledger) = ledger {
            snapshot.watched_by(&ledger.watchers, snapshot.sources.ledger.is_up());
        }
        let notes = redis.iter().flat_map(|redis| &redis.notes).chain(ledger.iter().flat_map(|ledger| &ledger.notes));
        snapshot.alerts = self.tracker.evaluate(&snapshot, &Notes::new(&self.configured, notes));
        snapshot.diagnosis = diagnose(&snapshot);
        snapshot
    }
}
