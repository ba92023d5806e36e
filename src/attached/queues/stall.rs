//! Compares consecutive readings of a queue, to tell a stalled consumer from one that is only behind.

use serde::{Deserialize, Serialize};

use crate::domain::{Millis, queue::lag::QueueView};

/// A depth that was seen longer ago says nothing about what happened since.
const DEPTH_LASTS: Millis = 120_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    /// Counters that change whenever the group finishes a message.
    Counted(Vec<i64>),
    /// The queue shows only how much is waiting.
    Depth(i64),
}

pub struct Reading {
    pub view: QueueView,
    pub progress: Progress,
    /// How long its consumers have been silent or gone, if the queue can say.
    pub idle_ms: Option<Millis>,
    /// How old its counts may be.
    pub stale_ms: Millis,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    progress: Progress,
    ledger: Option<i64>,
    since: Millis,
    seen_at: Millis,
    was_empty: bool,
}

impl Stall {
    fn has_moved(&self, progress: &Progress, ledger: Option<i64>, now: Millis) -> bool {
        match (&self.progress, progress) {
            _ if self.was_empty => true,
            (Progress::Counted(before), Progress::Counted(counts)) if !counts.is_empty() => before != counts,
            _ if now - self.seen_at > DEPTH_LASTS => true,
            // A queue can grow while it is being consumed. In that case the ledger changes.
            (Progress::Depth(before), Progress::Depth(depth)) if ledger.is_some() => {
                depth < before || ledger != self.ledger
            }
            (before, _) => before != progress,
        }
    }

    /// Fills in the view's `stalled_ms`. `ledger` is any figure that changes when an order is placed.
    pub fn follow(earlier: Option<&Self>, reading: &mut Reading, ledger: Option<i64>, now: Millis) -> Self {
        let Reading { view, progress, idle_ms, .. } = reading;
        let is_unattended = view.members.as_ref().is_some_and(Vec::is_empty);
        let idle = idle_ms.or(view.oldest_ms.filter(|_| is_unattended)).unwrap_or(0);
        let since = match earlier {
            _ if view.backlog() == Some(0) => now,
            Some(earlier) if earlier.has_moved(progress, ledger, now) => now - idle.min(now - earlier.seen_at),
            Some(earlier) => earlier.since.min(now),
            None => now - idle,
        };
        let stalled = (now - since).min(view.oldest_ms.unwrap_or(Millis::MAX));
        view.stalled_ms = view.backlog().map(|_| stalled);
        // The oldest message has waited at least as long as the stall.
        view.oldest_ms = view.oldest_ms.or(view.stalled_ms);
        Self { progress: progress.clone(), ledger, since, seen_at: now, was_empty: view.backlog() == Some(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::queue::lag::Partition;

    /// Simulates a reading every ten seconds. Each is a depth, a progress and the ledger's figure.
    fn stalled_after(readings: &[(i64, Progress, Option<i64>)]) -> Option<Millis> {
        let mut memory = None;
        let read = |(at, (depth, progress, ledger)): (i64, &(i64, Progress, Option<i64>))| {
            let view = QueueView::new("q", "g", vec![Partition::new(0, Some(0), Some(0), Some(*depth))]);
            let mut reading = Reading { view, progress: progress.clone(), idle_ms: None, stale_ms: 0 };
            memory = Some(Stall::follow(memory.as_ref(), &mut reading, *ledger, at * 10_000));
            reading.view.stalled_ms
        };
        (0..).zip(readings).map(read).collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn one_waiting_message_is_a_stall_and_any_backlog_that_moves_is_not() {
        let counted = |depth, done| (depth, Progress::Counted(vec![done]), None);
        assert_eq!(stalled_after(&[counted(0, 5), counted(0, 5), counted(1, 5), counted(1, 5)]), Some(10_000));
        assert_eq!(stalled_after(&[counted(0, 5), counted(0, 5), counted(7, 5)]), Some(0));
        assert_eq!(stalled_after(&[counted(9_000, 5), counted(20_000, 6), counted(50_000, 7)]), Some(0));
    }

    #[test]
    fn a_queue_that_shows_only_its_depth_is_judged_with_the_ledger() {
        let depth = |depth, ledger| (depth, Progress::Depth(depth), ledger);
        assert_eq!(stalled_after(&[depth(5, Some(1)), depth(9, Some(1)), depth(20, Some(1))]), Some(20_000));
        assert_eq!(stalled_after(&[depth(5, Some(1)), depth(9, Some(2)), depth(20, Some(3))]), Some(0));
        assert_eq!(stalled_after(&[depth(5, None), depth(9, None), depth(20, None)]), Some(0));
    }
}
