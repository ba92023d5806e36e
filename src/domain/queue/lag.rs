//! Consumer lag, from a partition's three offsets.

use serde::{Deserialize, Serialize};

use super::Broker;
use crate::domain::{
    Millis,
    deployment::Stamp,
    text,
    text::{
        language::tr,
        sentence::{Sentence, sentence},
    },
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    pub partition: i32,
    pub committed: Option<i64>,
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub lag: Option<i64>,
    /// Messages produced per second. This field and the next three need more than one reading.
    pub rate_in: Option<f64>,
    pub rate_out: Option<f64>,
    /// How long the committed offset has not moved while messages were waiting.
    pub stalled_ms: Option<Millis>,
    pub rewound: bool,
    /// The stamp that a writer stored in the metadata of its commit.
    #[serde(skip)]
    pub stamp: Option<Box<Stamp>>,
}

const KEEPS_UP_WITHIN_S: f64 = 2.0;
const STANDS_AFTER: Millis = 3_000;

/// Where a queue's lag is heading.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LagTrend {
    Drained,
    KeepingUp,
    /// The lag is steady. The value is how far behind the consumers are.
    Level(Millis),
    /// The lag is shrinking. The value is the time until it reaches zero.
    Draining(Millis),
    /// The lag grows by this many messages a second.
    Growing(i64),
    Standing,
}

/// A consumer in the group.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub client: String,
    pub host: String,
}

impl Partition {
    pub fn new(partition: i32, committed: Option<i64>, start: Option<i64>, end: Option<i64>) -> Self {
        let mut offsets = Self { partition, committed, start, end, ..Self::default() };
        offsets.lag = offsets.position().zip(end).map(|(position, end)| (end - position).max(0));
        offsets
    }

    /// The number of messages left to read. With no committed offset, a writer starts from the earliest message.
    pub fn backlog(&self) -> Option<i64> {
        self.lag.or_else(|| Some(self.end? - self.start?))
    }

    /// The first message that the queue still holds and the group has not committed.
    pub fn first_unread(&self) -> i64 {
        self.committed.max(self.start).unwrap_or(0)
    }

    /// Whether the partition has lag, and its offset was committed by something other than a writer.
    pub fn is_moved(&self) -> bool {
        self.stamp.is_none() && self.committed.is_some() && self.lag > Some(0)
    }

    /// Committed offsets are read before end offsets, so a race between the two reads cannot make this true.
    pub fn is_past_the_end(&self) -> bool {
        self.committed.zip(self.end).is_some_and(|(committed, end)| committed > end)
    }

    /// Where the group reads next. Without a commit that is known only for an empty partition.
    fn position(&self) -> Option<i64> {
        match self.committed {
            Some(_) if self.is_past_the_end() => None,
            Some(committed) => Some(committed.max(self.start?)),
            None => self.start.filter(|start| Some(*start) == self.end),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueView {
    #[serde(default)]
    pub broker: Broker,
    pub name: String,
    pub group: String,
    pub lag: Option<i64>,
    /// Some partition's lag is unknown, so the total is a lower bound.
    pub partial: bool,
    /// Messages that were deleted before the group read them.
    pub expired: i64,
    /// The messages that were delivered and not yet acknowledged, for a Redis Stream or RabbitMQ.
    pub pending: Option<i64>,
    /// Why it could not be read, while others could.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub members: Option<Vec<Member>>,
    pub partitions: Vec<Partition>,
    /// The topic was recently recreated or truncated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub recreated: bool,
    /// Something other than a writer recently changed the group's offsets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reset: bool,
    /// A dead-letter queue has no consumer, and so no backlog. This field and those below are for attached systems.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dead_letters: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<i64>,
    /// Messages that failed, and will be delivered again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retrying: Option<i64>,
    /// Messages in which no order could be found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<i64>,
    /// The age of the oldest message that the group has not finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_ms: Option<Millis>,
    /// How long the group has finished nothing, with messages waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_ms: Option<Millis>,
}

impl QueueView {
    pub fn new(name: &str, group: &str, partitions: Vec<Partition>) -> Self {
        let partial = partitions.iter().any(|partition| partition.lag.is_none());
        let measured = partitions.iter().any(|p| p.lag.is_some() && (!partial || p.committed.is_some()))
            && !partitions.iter().any(Partition::is_past_the_end);
        let lag = measured.then(|| partitions.iter().filter_map(|partition| partition.lag).sum());
        let expired = partitions.iter().filter_map(|p| Some((p.start? - p.committed?).max(0))).sum();
        Self { name: name.into(), group: group.into(), lag, partial, expired, partitions, ..Self::default() }
    }

    /// Its name, with its broker's word for what it is.
    pub fn described(&self) -> String {
        match self.broker {
            Broker::Kafka | Broker::RocketMq => tr!("the topic {name}", name = self.name),
            Broker::Stream => tr!("the stream {name}", name = self.name),
            Broker::RabbitMq => tr!("the queue {name}", name = self.name),
        }
    }

    /// A stream and a RabbitMQ queue are kept as one partition here, and have none for their users.
    pub fn is_partitioned(&self) -> bool {
        matches!(self.broker, Broker::Kafka | Broker::RocketMq) && !self.is_dead_letters
    }

    /// All that its consumers have yet to finish.
    pub fn backlog(&self) -> Option<i64> {
        // A queue that could not be read has no partitions, but that does not mean that it is empty.
        let unread =
            self.partitions.iter().map(Partition::backlog).sum::<Option<i64>>().filter(|_| self.error.is_none())?;
        Some(if self.is_dead_letters { 0 } else { unread + self.pending.unwrap_or(0) + self.retrying.unwrap_or(0) })
    }

    /// Why its lag is unknown, if the group has committed an offset that the queue has not reached.
    pub fn commit_past_the_end(&self) -> Option<Sentence> {
        let partition = self.partitions.iter().find(|partition| partition.is_past_the_end())?;
        Some(sentence!(
            "the group {group} has committed offset {committed} of {name}, past its end at {end}: reset the group's offset",
            group = self.group,
            name = self.name,
            committed = text::figure(partition.committed),
            end = text::figure(partition.end)
        ))
    }

    /// Describes an invalid offset, retries, dead letters, unreadable messages and a stall, where there are any.
    pub fn troubles(&self) -> impl Iterator<Item = String> {
        let some = |count: Option<i64>| count.filter(|count| *count > 0).map(text::count);
        let troubles = [
            self.commit_past_the_end().map(|why| why.to_string()),
            some(self.retrying).map(|n| tr!("{n} retrying", n)),
            some(self.dead_letters).map(|n| tr!("{n} dead letters", n)),
            some(self.unreadable).map(|n| tr!("{n} unreadable", n)),
            self.stalled_ms.filter(|ms| *ms >= 3_000).map(|ms| tr!("stalled {span}", span = text::span(ms))),
        ];
        troubles.into_iter().flatten()
    }

    /// Converts the view to that of a dead-letter queue, which has no consumer.
    pub fn into_dead_letters(self) -> Self {
        let depth = self.backlog();
        Self {
            lag: depth,
            dead_letters: depth,
            is_dead_letters: true,
            partial: false,
            partitions: Vec::new(),
            pending: None,
            ..self
        }
    }

    pub fn rate_in(&self) -> Option<f64> {
        self.partitions.iter().filter_map(|partition| partition.rate_in).reduce(|a, b| a + b)
    }

    pub fn rate_out(&self) -> Option<f64> {
        self.partitions.iter().filter_map(|partition| partition.rate_out).reduce(|a, b| a + b)
    }

    /// When the lag is gone at the present rates, if it is shrinking.
    pub fn drains_in(&self) -> Option<Millis> {
        let gain = Some(self.rate_out()? - self.rate_in()?).filter(|gain| *gain > 0.0)?;
        Some((self.lag? as f64 * 1e3 / gain) as Millis)
    }

    /// The trend of the lag. Rates over a few seconds are noisy, so a lag that clears in a moment counts as keeping up.
    pub fn course(&self) -> Option<LagTrend> {
        let lag = self.lag? as f64;
        if lag == 0.0 {
            return Some(LagTrend::Drained);
        }
        let (arriving, leaving) = self.rate_in().zip(self.rate_out())?;
        let has_stood = self.partitions.iter().any(|partition| partition.stalled_ms >= Some(STANDS_AFTER));
        Some(match self.drains_in() {
            _ if lag <= leaving * KEEPS_UP_WITHIN_S || (leaving == 0.0 && !has_stood) => LagTrend::KeepingUp,
            _ if leaving == 0.0 => LagTrend::Standing,
            _ if (arriving - leaving).abs() <= leaving / 20.0 => LagTrend::Level((lag * 1e3 / leaving) as Millis),
            Some(span) => LagTrend::Draining(span),
            None => LagTrend::Growing((arriving - leaving).ceil() as i64),
        })
    }

    /// Whether the group has consumed everything that the topic held at `earlier`.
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

    #[test]
    fn the_lag_is_judged_by_its_trend() {
        let course = |lag: i64, rate_in: f64, rate_out: f64| {
            let rates = Partition {
                rate_in: Some(rate_in),
                rate_out: Some(rate_out),
                stalled_ms: Some(4_000),
                ..Partition::new(0, Some(0), Some(0), Some(lag))
            };
            QueueView::new("", "", vec![rates]).course().unwrap()
        };
        assert_eq!(course(12, 101.0, 99.0), LagTrend::KeepingUp);
        assert_eq!(course(1_000, 101.0, 100.0), LagTrend::Level(10_000));
        assert_eq!(course(1_000, 50.0, 100.0), LagTrend::Draining(20_000));
        assert_eq!(course(1_000, 150.0, 100.0), LagTrend::Growing(50));
        assert_eq!(course(12, 0.0, 0.0), LagTrend::Standing);
    }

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
    fn a_commit_past_the_end_is_no_lag_of_zero() {
        let view = queue(&[(Some(5_000), 0, 20), (Some(4), 0, 4)]);
        assert_eq!((view.partitions[0].lag, view.lag), (None, None));
        assert!(view.troubles().any(|trouble| trouble.contains("offset 5,000 of t, past its end at 20")));
    }

    #[test]
    fn expired_messages_are_not_lag() {
        let view = queue(&[(Some(5), 1_000_000, 1_000_003)]);
        assert_eq!((view.lag, view.expired), (Some(3), 999_995));
    }

    #[test]
    fn the_group_has_passed_only_when_every_partition_has() {
        let earlier = queue(&[(Some(1), 0, 5), (Some(1), 0, 7)]);
        assert!(!queue(&[(Some(9), 0, 9), (Some(6), 0, 9)]).has_passed(&earlier));
        assert!(queue(&[(Some(5), 0, 9), (Some(1), 7, 9), (None, 0, 3)]).has_passed(&earlier));
    }
}
