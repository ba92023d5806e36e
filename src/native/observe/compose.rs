//! Puts the latest readings together.

use std::sync::Arc;

use chrono::Utc;

use super::{
    readings::{Buckets, LedgerReading, QueueReading, RedisReading},
    sale::{self, Waits},
};
use crate::{
    capabilities::watch::Polled,
    config::Config,
    domain::{
        Millis,
        alerts::policy::{AlertSetting, Notes},
        diagnosis::Triage,
        drift::finding::Verdict,
        queue::lag::QueueView,
        sale::{Phase, Sale},
        snapshot::{Backlog, FORMAT_VERSION, SaleView, Snapshot, Sources, offer},
        sorting::MergeSort,
    },
};

const NOTABLY_OLD: Millis = 3_000;

#[derive(Default, Clone)]
pub struct Readings {
    pub redis: Polled<RedisReading>,
    pub ledger: Polled<LedgerReading>,
    pub queue: Polled<QueueReading>,
}

impl Readings {
    pub fn buckets(&self) -> Option<Arc<Buckets>> {
        self.redis.value.as_ref().map(|redis| redis.sales.clone())
    }

    /// Whether Redis, Kafka and the ledger are up, in that order.
    pub fn answering(&self) -> [bool; 3] {
        [self.redis.source().is_up(), self.queue.source().is_up(), self.ledger.source().is_up()]
    }
}

pub struct Composer {
    configured: Vec<AlertSetting>,
    unread_queue: QueueView,
    publishes_changes: bool,
    triage: Triage,
    waits: Waits,
}

impl Composer {
    pub fn new(config: &Config) -> Self {
        let unread_queue = QueueView::new(&config.kafka.topic, &config.kafka.group, Vec::new());
        Self {
            configured: config.alerts.clone(),
            unread_queue,
            publishes_changes: config.kafka.changes_topic().is_some(),
            triage: Triage::default(),
            waits: Waits::default(),
        }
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

        let mut listed: Vec<&Sale> = match ledger {
            Some(ledger) => ledger.sales.values().map(|sale| &sale.books.sale).collect(),
            None => redis.iter().flat_map(|redis| redis.sales.values()).map(|sale| &sale.sale).collect(),
        };
        listed.merge_sort_by(|a, b| a.id.natural(&b.id));
        let halt = ledger.and_then(|ledger| ledger.halt.clone());
        let shown = |sale: &Sale| {
            let view = sale::view(sale, redis, ledger, &sources, &mut self.waits);
            let view = if halt.is_some() { view.without_ledger() } else { view };
            let is_gone = sale.rules.retired.is_some()
                && view.total == Some(0)
                && view.verdict != Verdict::Drift
                && view.lost <= Some(0);
            (!is_gone).then_some(view)
        };
        let sales: Vec<SaleView> = listed.into_iter().filter_map(shown).collect();
        let unclosed = sales.iter().filter(|sale| sale.phase != Phase::Closed);
        let oldest_reading = unclosed.filter_map(|sale| Some(redis?.sales.get(&sale.id)?.read_at)).min();
        let oldest_reading_ms =
            oldest_reading.map(|at| at.elapsed().as_millis() as Millis).filter(|age| *age >= NOTABLY_OLD);
        let sum = |known: bool, part: fn(&SaleView) -> Backlog| {
            if known { sales.iter().map(part).fold(Backlog::EMPTY, Backlog::merge) } else { Backlog::default() }
        };
        let changes = ledger.map(|ledger| ledger.waiting.changes);
        let mut snapshot = Snapshot {
            version: FORMAT_VERSION,
            offers: offer::of_own_sales(),
            taken_at: Utc::now(),
            queues: vec![queue.map_or(&self.unread_queue, |queue| &queue.view).clone()],
            outbox: sum(ledger.is_some(), |sale| sale.outbox),
            deduction_outbox: sum(redis.is_some(), |sale| sale.deduction_outbox),
            unpublished_changes: self.publishes_changes.then(|| Backlog {
                pending: changes.map(|waiting| waiting.count),
                oldest_ms: changes.map(|waiting| waiting.oldest),
            }),
            set_aside: ledger.map(|ledger| ledger.waiting.set_aside),
            processes: redis.filter(|_| sources.redis.is_up()).and_then(|redis| redis.processes.clone()),
            frozen: redis.filter(|_| sources.redis.is_up()).map(|redis| redis.frozen.clone()).unwrap_or_default(),
            team_in_doubt: ledger.is_some_and(|ledger| ledger.team_in_doubt),
            halt,
            doubts: ledger.map(|ledger| ledger.doubts.clone()).unwrap_or_default(),
            oldest_reading_ms,
            sources,
            sales,
            ..Snapshot::default()
        };
        if let Some(ledger) = ledger {
            snapshot.watched_by(&ledger.watchers, snapshot.sources.ledger.is_up());
        }
        let notes = redis
            .iter()
            .flat_map(|redis| redis.notes.notes.iter())
            .chain(ledger.iter().flat_map(|ledger| ledger.notes.notes.iter()));
        self.triage.judge(&mut snapshot, &Notes::new(&self.configured, notes));
        snapshot
    }
}
