//! The interface for observing a sale system: polling each store, and keeping its latest reading.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;

use crate::domain::{
    Millis,
    snapshot::{Health, Snapshot, Source},
    text,
    text::language::tr,
};

/// A store counts as hung when a poll has gone unanswered for this long.
const SILENT_AFTER: Duration = Duration::from_secs(3);

/// A sale system that can be polled.
#[async_trait]
pub trait Watch: Send + Sync {
    async fn redis(&self);
    async fn ledger(&self);
    async fn queue(&self);

    /// After a poll of the ledger, the wait is at least this many times as long as the poll.
    fn ledger_rest(&self) -> u32 {
        0
    }

    /// Keeps anything else up to date, at its own pace, for as long as the system is watched.
    async fn collect(&self, _refresh: Duration) {}

    /// Without `keep_stale`, a source that is down gives no figures at all.
    fn snapshot(&self, keep_stale: bool) -> Snapshot;
}

/// The latest reading of a store. If the store stops answering, this keeps its last figures and their age.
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
    fn begin(&mut self, at: Instant) {
        self.asked_at.get_or_insert(at);
    }

    /// Stores the result of a poll. `None` means that it timed out.
    fn end(&mut self, started: Instant, result: Option<Result<T>>) {
        match result {
            Some(Ok(value)) => {
                let value = Some(Arc::new(value));
                let latency = Some(started.elapsed());
                *self = Self { value, read_at: Some(started), latency, ..Self::default() };
            }
            Some(Err(error)) => (self.error, self.asked_at) = (Some(format!("{error:#}")), None),
            None => {}
        }
    }

    pub fn source(&self) -> Source {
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

/// Runs one poll, and stores the result in its field of `all`.
pub async fn poll<A, T>(
    all: &Mutex<A>,
    slot: fn(&mut A) -> &mut Polled<T>,
    deadline: Duration,
    read: impl Future<Output = Result<T>>,
) {
    let started = Instant::now();
    slot(&mut all.lock()).begin(started);
    let result = tokio::time::timeout(deadline, read).await.ok();
    slot(&mut all.lock()).end(started, result);
}
