//! Work that repeats for as long as the process lives, through any failure.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

use crate::domain::{Millis, snapshot::process::Failure, text::harmless};

const LOG_EVERY: Duration = Duration::from_secs(30);
const ERROR_CHARS: usize = 300;

struct Failing {
    what: &'static str,
    error: String,
    first: Instant,
    latest: Instant,
}

/// The current failures of this process, which its heartbeat reports.
static FAILING: Mutex<BTreeMap<u64, Failing>> = Mutex::new(BTreeMap::new());

pub fn failures() -> Vec<Failure> {
    let shown = |failing: &Failing| Failure {
        what: failing.what.into(),
        error: failing.error.chars().take(ERROR_CHARS).collect(),
        for_ms: (failing.latest - failing.first).as_millis() as Millis,
        since_latest_ms: failing.latest.elapsed().as_millis() as Millis,
    };
    FAILING.lock().values().map(shown).collect()
}

/// Logs a failure when it begins, then twice a minute, and once when it ends. The consoles show it while it lasts.
pub struct FailureLog {
    id: u64,
    what: &'static str,
    logged_at: Option<Instant>,
}

impl FailureLog {
    pub fn new(what: &'static str) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self { id: COUNT.fetch_add(1, Relaxed), what, logged_at: None }
    }

    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        match &result {
            Ok(_) => self.succeed(),
            Err(error) => self.fail(error),
        }
        result.ok()
    }

    fn succeed(&mut self) {
        if self.logged_at.take().is_some() {
            FAILING.lock().remove(&self.id);
            tracing::info!("{} works again", self.what);
        }
    }

    fn fail(&mut self, error: &anyhow::Error) {
        let error = harmless(&format!("{error:#}")).to_string();
        let now = Instant::now();
        if self.logged_at.is_none_or(|at| now - at > LOG_EVERY) {
            tracing::warn!("{} failed, and is being retried: {error}", self.what);
            self.logged_at = Some(now);
        }
        let mut all = FAILING.lock();
        let first = all.get(&self.id).map_or(now, |earlier| earlier.first);
        all.insert(self.id, Failing { what: self.what, error, first, latest: now });
    }
}

impl Drop for FailureLog {
    fn drop(&mut self) {
        FAILING.lock().remove(&self.id);
    }
}

/// Runs `step` forever, with `pause` between two runs.
pub async fn every<F: Future<Output = Result<()>>>(pause: Duration, what: &'static str, mut step: impl FnMut() -> F) {
    let mut failure_log = FailureLog::new(what);
    loop {
        failure_log.note(step().await);
        tokio::time::sleep(pause).await;
    }
}
