//! What each `watch` process reports about itself, so that consoles know when nobody is being paged.

use serde::{Deserialize, Serialize};

use crate::domain::Millis;

const STOPPED_AFTER: Millis = 6_000;
/// A watcher that has not reported for this long is assumed to be shut down on purpose.
pub const FORGOTTEN_AFTER: Millis = 86_400_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watcher {
    pub host: String,
    /// The time since its last report, by the database's clock.
    pub silent_ms: Millis,
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    pub destination: String,
    pub sent: u64,
    pub failed: u64,
    /// Why the last attempt failed, until one succeeds.
    pub error: Option<String>,
}

impl Watcher {
    pub fn is_running(&self) -> bool {
        self.silent_ms < STOPPED_AFTER
    }

    fn covers(&self, other: &Self) -> bool {
        let serves = |wanted: &Delivery| self.deliveries.iter().any(|own| own.destination == wanted.destination);
        self.is_running() && other.deliveries.iter().all(serves)
    }
}

/// The stopped watchers whose destinations no running watcher has taken over.
pub fn stopped(all: &[Watcher]) -> impl Iterator<Item = &Watcher> {
    all.iter().filter(|watcher| !all.iter().any(|other| other.covers(watcher)))
}

pub fn failing(all: &[Watcher]) -> impl Iterator<Item = &Delivery> {
    let running = all.iter().filter(|watcher| watcher.is_running());
    running.flat_map(|watcher| &watcher.deliveries).filter(|delivery| delivery.error.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_that_moved_to_another_host_has_not_stopped() {
        let watcher = |host: &str, silent_ms, destination: &str| Watcher {
            host: host.into(),
            silent_ms,
            deliveries: vec![Delivery { destination: destination.into(), ..Delivery::default() }],
        };
        let all = [watcher("old", 60_000, "slack"), watcher("new", 0, "slack"), watcher("other", 60_000, "feishu")];
        assert_eq!(stopped(&all).map(|watcher| watcher.host.as_str()).collect::<Vec<_>>(), ["other"]);
    }
}
