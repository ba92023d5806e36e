//! Consumer lag, from a partition's three offsets.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub partition: i32,
    pub committed: Option<i64>,
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<i64>,
}

impl Partition {
    pub fn new(partition: i32, committed: Option<i64>, start: Option<i64>, end: Option<i64>) -> Self {
        let mut offsets = Self { partition, committed, start, end, lag: None };
        offsets.lag = offsets.position().zip(end).map(|(position, end)| (end - position).max(0));
        offsets
    }

    /// Where the group reads next. Without a commit that is known only for an empty partition.
    fn position(&self) -> Option<i64> {
        match self.committed {
            Some(committed) => Some(committed.max(self.start?)),
            None => self.start.filter(|start| Some(*start) == self.end),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueueView {
    pub name: String,
    pub group: String,
    pub lag: Option<i64>,
    /// Some partition's lag is unknown, so the total is a lower bound.
    pub partial: bool,
    pub partitions: Vec<Partition>,
}

impl QueueView {
    pub fn new(name: &str, group: &str, partitions: Vec<Partition>) -> Self {
        let partial = partitions.iter().any(|partition| partition.lag.is_none());
        let measured = partitions.iter().any(|p| p.lag.is_some() && (!partial || p.committed.is_some()));
        let lag = measured.then(|| partitions.iter().filter_map(|partition| partition.lag).sum());
        Self { name: name.into(), group: group.into(), lag, partial, partitions }
    }

    /// The group is done with everything that the topic held at `earlier`.
    pub fn has_passed(&self, earlier: &Self) -> bool {
        let passed = |(then, now): (&Partition, &Partition)| {
            then.end.is_some_and(|end| now.position().or(now.start).is_some_and(|position| position >= end))
        };
        self.partitions.len() >= earlier.partitions.len() && earlier.partitions.iter().zip(&self.partitions).all(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(offsets: &[(Option<i64>, i64, i64)]) -> QueueView {
        let partitions = (0..).zip(offsets).map(|(n, o)| Partition::new(n, o.0, Some(o.1), Some(o.2)));
        QueueView::new("t", "g", partitions.collect())
    }

    #[test]
    fn a_partition_without_a_commit_is_unknown_and_the_total_partial() {
        let view = queue(&[(None, 0, 9), (Some(4), 0, 6)]);
        assert_eq!((view.partitions[0].lag, view.lag, view.partial), (None, Some(2), true));
        assert_eq!(queue(&[(None, 0, 9), (None, 0, 0)]).lag, None);
        assert_eq!(queue(&[(None, 0, 0)]).lag, Some(0));
    }

    #[test]
    fn expired_messages_are_not_lag() {
        assert_eq!(queue(&[(Some(5), 1_000_000, 1_000_003)]).lag, Some(3));
    }

    #[test]
    fn the_group_has_passed_only_when_every_partition_has() {
        let earlier = queue(&[(Some(1), 0, 5), (Some(1), 0, 7)]);
        assert!(!queue(&[(Some(9), 0, 9), (Some(6), 0, 9)]).has_passed(&earlier));
        assert!(queue(&[(Some(5), 0, 9), (Some(1), 7, 9), (None, 0, 3)]).has_passed(&earlier));
    }
}
