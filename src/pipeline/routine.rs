//! Work that repeats for as long as the process lives, through any failure.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Logs a failure when it begins, then twice a minute, and once when it ends.
pub struct Trouble {
    what: &'static str,
    logged_at: Option<Instant>,
}

impl Trouble {
    pub fn new(what: &'static str) -> Self {
        Self { what, logged_at: None }
    }

    pub fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        match &result {
            Ok(_) if self.logged_at.take().is_some() => tracing::info!("{} works again", self.what),
            Err(error) if self.logged_at.is_none_or(|at| at.elapsed() > Duration::from_secs(30)) => {
                tracing::warn!(
                    "{} failed, and is being retried: {}",
                    self.what,
                    crate::domain::text::harmless(&format!("{error:#}"))
                );
                self.logged_at = Some(Instant::now());
            }
            _ => {}
        }
        result.ok()
    }
}

/// Runs `step` for good, with `pause` between two runs.
pub async fn every<F: Future<Output = Result<()>>>(pause: Duration, what: &'static str, mut step: impl FnMut() -> F) {
    let mut trouble = Trouble::new(what);
    loop {
        trouble.note(step().await);
        tokio::time::sleep(pause).await;
    }
}
