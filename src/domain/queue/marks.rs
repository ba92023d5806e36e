//! The end offsets and committed offsets from an earlier poll. They reveal a recreated topic or an offset reset.

use serde::{Deserialize, Serialize};

use super::lag::{Partition, QueueView};
use crate::domain::Millis;

/// How long a recreated topic or an offset reset is reported. Neither has a repair that would clear the report.
const TOLD_FOR: Millis = 600_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueMarks {
    topic: String,
    group: String,
    ends: Vec<i64>,
    /// Only the offsets that a writer committed. A tool that resets offsets leaves no stamp.
    commits: Vec<Option<i64>>,
    recreated_at: Option<Millis>,
    reset_at: Option<Millis>,
}

impl QueueMarks {
    fn has_shrunk(&self, view: &QueueView) -> bool {
        let is_shorter = |(then, now): (&i64, &Partition)| now.end.is_some_and(|end| end < *then);
        view.partitions.len() < self.ends.len() || self.ends.iter().zip(&view.partitions).any(is_shorter)
    }

    /// `view` must have been read after these marks.
    pub fn after(&self, view: &QueueView, now: Millis) -> Self {
        let is_same = (&self.topic, &self.group) == (&view.name, &view.group);
        let is_recreated = is_same && self.has_shrunk(view);
        let was_moved =
            |(then, now): (&Option<i64>, &Partition)| then.is_some() && now.stamp.is_none() && now.committed != *then;
        let is_reset = is_same && !is_recreated && self.commits.iter().zip(&view.partitions).any(was_moved);
        Self {
            topic: view.name.clone(),
            group: view.group.clone(),
            ends: view.partitions.iter().map(|partition| partition.end.unwrap_or(0)).collect(),
            commits: view
                .partitions
                .iter()
                .map(|partition| partition.stamp.as_ref().and(partition.committed))
                .collect(),
            recreated_at: is_recreated.then_some(now).or(self.recreated_at),
            reset_at: is_reset.then_some(now).or(self.reset_at),
        }
    }

    pub fn annotate(&self, view: &mut QueueView, now: Millis) {
        let latest = self.after(view, now);
        let is_news = |at: Option<Millis>| at.is_some_and(|at| now - at < TOLD_FOR);
        (view.recreated, view.reset) = (is_news(latest.recreated_at), is_news(latest.reset_at));
    }

    /// Whether the topic still has every message that came after these marks.
    pub fn are_kept_in(&self, view: &QueueView) -> bool {
        let starts_before = |(then, now): (&i64, &Partition)| now.start.is_some_and(|start| start <= *then);
        self.ends.iter().any(|end| *end > 0)
            && !self.has_shrunk(view)
            && self.ends.iter().zip(&view.partitions).all(starts_before)
    }
}
