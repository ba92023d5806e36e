//! Puts the latest readings together. A store that stops answering keeps its last figures, with their age.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;

use super::{
    readings::{LedgerReading, QueueReading, RedisReading},
    sale::{self, Waits},
};
use crate::{
    arbiter,
    config::Config,
    domain::{
        Millis,
        alerts::{
            policy::{AlertSetting, Notes},
            tracker::Tracker,
        },
        diagnosis::diagnose,
        ids::SaleId,
        lag::QueueView,
        language::tr,
        sale::Sale,
        snapshot::{Backlog, FORMAT_VERSION, Health, SaleView, Snapshot, Source, Sources},
        text,
    },
};

/// A poll that has been open this long means that the store hangs.
const SILENT_AFTER: Duration = Duration::from_secs(3);

pub struct Polled<T> {
    pub value: Option<Arc<T>>,
    read_at: Option<Instant>,
    latency: Option<Duration>,
    error: Option<String>,
    /// Since when polls have gone unanswered.
    asked_at: Option<Instant>,
}

impl<T> Default for Polled<T> {
    fn default() -> Self {
        Self { value: None, read_at: None, latency: None, error: None, asked_at: None }
    }
}

impl<T> Clone for Polled<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), error: self.error.clone(), ..*self }
    }
}

impl<T> Polled<T> {
    pub fn begin(&mut self, at: Instant) {
        self.asked_at.get_or_insert(at);
    }

    /// `None` is a poll that timed out.
    pub fn end(&mut self, started: Instant, result: Option<Result<T>>) {
        match result {
            Some(Ok(value)) => {
                let (value, latency) = (Some(Arc::new(value)), Some(started.elapsed()));
                *self = Self { value, read_at: Some(started), latency, ..Self::default() };
            }
            Some(Err(error)) => (self.error, self.asked_at) = (Some(format!("{error:#}")), None),
            None => {}
        }
    }

    fn source(&self) -> Source {
        let silence = self.asked_at.map(|at| at.elapsed()).filter(|silence| *silence >= SILENT_AFTER);
        let unanswered =
            silence.map(|silence| tr!("no answer for {span}", span = text::span(silence.as_millis() as Millis)));
        let error = self.error.clone().or(unanswered);
        Source {
            state: match (&error, &self.value) {
                (Some(_), _) => Health::Down,
                (None, Some(_)) => Health::Up,
                (None, None) => Health::Connecting,
            },
            silent: self.error.is_none() && silence.is_some(),
            age_ms: self.read_at.map(|at| at.elapsed().as_millis() as Millis),
            latency_ms: self.latency.filter(|_| error.is_none()).map(|latency| latency.as_micros() as f64 / 1e3),
            error,
        }
    }
}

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

    /// Without `keep_stale`, a source that is down gives no figures at all.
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
        let notes = redis.iter().flat_map(|redis| &redis.notes).chain(ledger.iter().flat_map(|ledger| &ledger.notes));
        snapshot.alerts = self.tracker.evaluate(&snapshot, &Notes::new(&self.configured, notes));
        snapshot.diagnosis = diagnose(&snapshot);
        snapshot
    }
}
