//! Judges partitions over a window of readings: rates, commits that stand still, and commits that fell.

use std::collections::{HashMap, VecDeque};

use crate::domain::{Millis, queue::lag::QueueView};

const WINDOW: Millis = 5_000;

#[derive(Debug, Default)]
pub struct Trend {
    window: VecDeque<(Millis, QueueView)>,
    /// When each partition last moved or was empty.
    moved_at: HashMap<i32, Millis>,
    rewound_at: HashMap<i32, Millis>,
}

impl Trend {
    pub fn annotate(&mut self, view: &mut QueueView, now: Millis) {
        while self.window.len() > 1 && self.window.front().is_some_and(|first| now - first.0 > WINDOW) {
            self.window.pop_front();
        }
        for (index, partition) in view.partitions.iter_mut().enumerate() {
            let number = partition.partition;
            let previous = self.window.back().and_then(|last| last.1.partitions.get(index));
            if partition.backlog() == Some(0) || previous.is_none_or(|then| then.committed != partition.committed) {
                self.moved_at.insert(number, now);
            }
            if previous.and_then(|then| then.committed.zip(partition.committed)).is_some_and(|(then, now)| now < then) {
                self.rewound_at.insert(number, now);
            }
            partition.rewound = self.rewound_at.get(&number).is_some_and(|at| now - at < 2 * WINDOW);
            let Some((at, Some(first))) = self.window.front().map(|(at, first)| (*at, first.partitions.get(index)))
            else {
                continue;
            };
            let rate = |then: Option<i64>, offset: Option<i64>| {
                Some((offset? - then?).max(0) as f64 * 1e3 / (now - at).max(1) as f64)
            };
            // A queue without offsets keeps the rates that its broker gave.
            partition.rate_in = rate(first.end, partition.end).or(partition.rate_in);
            partition.rate_out =
                rate(first.committed.or(first.start), partition.committed.or(partition.start)).or(partition.rate_out);
            partition.stalled_ms = self.moved_at.get(&number).map(|at| now - at);
        }
        self.window.push_back((now, view.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::queue::lag::Partition;

    fn after(readings: &[(i64, i64)]) -> Partition {
        let mut trend = Trend::default();
        let read = |(second, (committed, end)): (i64, &(i64, i64))| {
            let mut view = QueueView::new("t", "g", vec![Partition::new(0, Some(*committed), Some(0), Some(*end))]);
            trend.annotate(&mut view, second * 1_000);
            view.partitions.remove(0)
        };
        (0..).zip(readings).map(read).collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn a_commit_that_stands_is_stalled_only_while_there_is_lag() {
        assert_eq!(after(&[(5, 5), (5, 5), (5, 9), (5, 9)]).stalled_ms, Some(2_000));
        assert_eq!(after(&[(5, 5), (5, 5), (5, 5)]).stalled_ms, Some(0));
    }

    #[test]
    fn rates_span_the_window_and_a_fallen_commit_is_rewound() {
        let steady = after(&[(0, 0), (10, 30), (20, 60)]);
        assert_eq!((steady.rate_in, steady.rate_out, steady.rewound), (Some(30.0), Some(10.0), false));
        assert!(after(&[(50, 60), (0, 60), (60, 60)]).rewound);
    }
}
