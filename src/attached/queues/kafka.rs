//! A Kafka topic, and the group that consumes it.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;

use super::{
    MessageLog, WatchedQueue,
    message::{Content, Message, Page},
    stall::{Progress, Reading},
};
use crate::{
    attached::model::observation::{Extent, Offset, Range, ResendAudience},
    clients::kafka::{
        Topic,
        records::{Record, Records, Stretch},
    },
    config::stores::Kafka,
    domain::{
        Millis,
        queue::lag::{Member, Partition, QueueView},
        text::sentence::{Sentence, sentence},
    },
};

/// Reading a group's commits needs a separate client, so a group with none is not checked again for this long.
const STRANGER_FOR: Duration = Duration::from_secs(300);
const UNUSED_GROUP: &str = "unused.by.stockroom";
const GROUPS_AT_ONCE: usize = 16;
const GROUPS_WITHIN: Duration = Duration::from_secs(20);
/// How far ahead of the group, in each partition, aborted messages are sought.
const ABORTED_SOUGHT: i64 = 5_000;

pub struct KafkaTopic {
    queue: Topic,
    records: Records,
    with_aborted: Records,
    /// Groups that had no commit on the topic, with when that was read.
    strangers: Mutex<HashMap<String, Instant>>,
    /// By partition: a position of the group, and when the first message from there on was sent.
    heads: Mutex<HashMap<i32, (i64, Option<Millis>)>>,
}

fn position(partition: &Partition) -> Option<i64> {
    partition.committed.max(partition.start)
}

impl KafkaTopic {
    pub fn new(kafka: &Kafka, topic: &str, group: &str) -> Result<Self> {
        // Asking for the commits of a group creates none.
        let queue = Topic::new(&kafka.watching(topic, if group.is_empty() { "stockroom" } else { group }))?;
        Ok(Self {
            records: Records::new(&queue.config),
            with_aborted: Records::with_aborted(&queue.config),
            strangers: Mutex::default(),
            queue,
            heads: Mutex::default(),
        })
    }

    /// Finds the oldest unconsumed message, and subtracts from the lag the offsets that can never be delivered.
    async fn look_at_heads(&self, view: &QueueView) -> Result<QueueView> {
        let behind = || view.partitions.iter().filter(|partition| partition.backlog() > Some(0));
        let is_known = |partition: &&Partition| {
            self.heads.lock().get(&partition.partition).map(|head| head.0) == position(partition)
        };
        let unknown: Vec<&Partition> = behind().filter(|partition| !is_known(partition)).collect();
        let mut empty_up_to = HashMap::new();
        if !unknown.is_empty() {
            let ends = self.records.stable_ends(unknown.iter().map(|partition| partition.partition).collect()).await?;
            let stretch = |partition: &&Partition| {
                let to = *ends.get(&partition.partition)?;
                Some(Stretch { partition: partition.partition, from: position(partition)?, to, records: Vec::new() })
            };
            let starts: Vec<Stretch> = unknown.iter().filter_map(stretch).collect();
            for (start, found) in starts.clone().into_iter().zip(self.records.fetch(starts, 1).await?) {
                match found.records.first() {
                    Some(first) => drop(self.heads.lock().insert(found.partition, (start.from, first.at))),
                    None => drop(empty_up_to.insert(found.partition, found.to)),
                }
            }
        }
        let now = chrono::Utc::now().timestamp_millis();
        let sent_at = behind()
            .filter(is_known)
            .map(|partition| self.heads.lock().get(&partition.partition).and_then(|head| head.1));
        let oldest_ms =
            sent_at.collect::<Option<Vec<Millis>>>().map(|times| times.iter().map(|at| now - at).fold(0, Millis::max));
        let deliverable = |partition: &Partition| match empty_up_to.get(&partition.partition) {
            Some(stable) => Partition { lag: partition.end.map(|end| (end - stable).max(0)), ..partition.clone() },
            None => partition.clone(),
        };
        Ok(QueueView {
            oldest_ms,
            ..QueueView::new(&view.name, &view.group, view.partitions.iter().map(deliverable).collect())
        })
    }

    async fn offsets(&self) -> Result<QueueView> {
        let view = self.queue.read().await?;
        view.commit_past_the_end().map_or(Ok(view), |why| Err(why.into()))
    }

    async fn has_commits(&self, group: &str) -> Result<bool> {
        if self.strangers.lock().get(group).is_some_and(|read_at| read_at.elapsed() < STRANGER_FOR) {
            return Ok(false);
        }
        let view = self.queue.other(&self.queue.config.topic, group).read().await?;
        let has_commits = view.partitions.iter().any(|partition| partition.committed.is_some());
        self.strangers.lock().extend((!has_commits).then(|| (group.into(), Instant::now())));
        Ok(has_commits)
    }

    async fn other_groups(&self) -> Result<Vec<String>> {
        // Kafka lists only the groups that the user may describe, and gives no sign of the others.
        self.has_commits(UNUSED_GROUP).await.context(sentence!("this user may not describe every group"))?;
        let mut groups = self.queue.groups().await?;
        groups.retain(|(name, _)| *name != self.queue.config.group);
        let if_it_reads = async |(name, subscribes): (String, Option<bool>)| {
            let reads = if let Some(subscribes) = subscribes { subscribes } else { self.has_commits(&name).await? };
            anyhow::Ok(reads.then_some(name))
        };
        let asked: Vec<_> = groups.into_iter().map(if_it_reads).collect();
        let readers = stream::iter(asked).buffered(GROUPS_AT_ONCE).try_collect::<Vec<Option<String>>>();
        let readers =
            tokio::time::timeout(GROUPS_WITHIN, readers).await.context("Kafka has too many groups to ask")??;
        Ok(readers.into_iter().flatten().collect())
    }

    /// Whether the group has yet to pass a message of a transaction that was aborted.
    async fn has_aborted_ahead(&self) -> Result<bool> {
        let stretch = |extent: Extent| {
            let from = extent.passed.number();
            let to = extent.end.number().min(from + ABORTED_SOUGHT);
            Some(Stretch { partition: extent.partition.parse().ok()?, from, to, records: Vec::new() })
                .filter(|_| from < to)
        };
        let ahead: Vec<Stretch> = self.all_extents().await?.into_iter().filter_map(stretch).collect();
        if ahead.is_empty() {
            return Ok(false);
        }
        let count = |read: Vec<Stretch>| read.iter().map(|stretch| stretch.records.len()).sum::<usize>();
        let committed = count(self.records.fetch(ahead.clone(), usize::MAX).await?);
        Ok(count(self.with_aborted.fetch(ahead, usize::MAX).await?) > committed)
    }

    async fn reading(&self) -> Result<Reading> {
        let view = self.offsets().await?;
        let progress =
            Progress::Counted(view.partitions.iter().map(|partition| partition.committed.unwrap_or(-1)).collect());
        // Errors are ignored, so that a user who may only describe the topic still gets its lag.
        let view = self.look_at_heads(&view).await.unwrap_or(view);
        Ok(Reading { view, progress, idle_ms: None, stale_ms: 0 })
    }

    async fn all_extents(&self) -> Result<Vec<Extent>> {
        let view = self.offsets().await?;
        let ends =
            self.records.stable_ends(view.partitions.iter().map(|partition| partition.partition).collect()).await?;
        let extent = |partition: &Partition| {
            Some(Extent {
                partition: partition.partition.to_string(),
                start: Offset::at(partition.start?),
                passed: Offset::at(position(partition)?),
                end: Offset::at(*ends.get(&partition.partition)?),
                horizon: Offset::at(partition.end?),
                ..Extent::default()
            })
        };
        view.partitions
            .iter()
            .map(extent)
            .collect::<Option<_>>()
            .with_context(|| format!("a partition of {} has no leader", view.name))
    }

    async fn pages(&self, ranges: &[Range], most: usize) -> Result<Vec<Page>> {
        let stretch = |range: &Range| {
            Ok(Stretch {
                partition: range.partition.parse()?,
                from: range.from.number(),
                to: range.to.number(),
                records: Vec::new(),
            })
        };
        let stretches = ranges.iter().map(stretch).collect::<Result<Vec<Stretch>>>()?;
        let most_each = most.div_ceil(ranges.iter().filter(|range| range.from < range.to).count().max(1));
        let message = |record: Record| Message {
            offset: Offset::at(record.offset),
            at: record.at,
            content: Content::Kafka(record),
        };
        let page = |read: Stretch| Page {
            next: Offset::at(read.from),
            messages: read.records.into_iter().map(message).collect(),
        };
        Ok(self.records.fetch(stretches, most_each).await?.into_iter().map(page).collect())
    }
}

impl WatchedQueue for KafkaTopic {
    fn read(&self) -> BoxFuture<'_, Result<Reading>> {
        Box::pin(self.reading())
    }

    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        Box::pin(self.queue.members())
    }

    fn log(&self) -> Option<&dyn MessageLog> {
        Some(self)
    }
}

impl MessageLog for KafkaTopic {
    fn extents(&self) -> BoxFuture<'_, Result<Vec<Extent>>> {
        Box::pin(self.all_extents())
    }

    fn fetch<'a>(&'a self, ranges: &'a [Range], most: usize) -> BoxFuture<'a, Result<Vec<Page>>> {
        Box::pin(self.pages(ranges, most))
    }

    fn resend<'a>(&'a self, partition: &'a str, message: &'a Message, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Content::Kafka(record) = &message.content else { bail!("it is not a Kafka record") };
            self.records.append(partition.parse()?, record).await
        })
    }

    fn audience(&self) -> BoxFuture<'_, Result<ResendAudience>> {
        Box::pin(async {
            let hidden = self.has_aborted_ahead().await?.then(|| {
                sentence!("messages of aborted transactions lie ahead of the group, and a Java consumer reads those by default")
            });
            Ok(match self.other_groups().await {
                Ok(other_groups) => ResendAudience { other_groups, hidden, ..ResendAudience::default() },
                Err(error) => {
                    ResendAudience { unknown: Some(Sentence::of_error(&error)), hidden, ..ResendAudience::default() }
                }
            })
        })
    }
}
