//! The queues between an attached system's Redis and its ledger, behind one interface.

pub mod body;
mod kafka;
pub mod message;
mod protobuf;
pub mod rabbitmq;
pub mod reader;
mod rocketmq;
pub mod stall;
mod stream;

use anyhow::{Context, Result};
use futures::future::BoxFuture;

pub use self::rocketmq::consumed_topics as rocketmq_topics;
use self::{
    kafka::KafkaTopic,
    message::{Message, Page},
    rabbitmq::RabbitQueue,
    rocketmq::RocketTopic,
    stall::Reading,
    stream::RedisStream,
};
use super::{
    model::observation::{Extent, Offset, Purpose, Range, ResendAudience},
    redis::Redis,
};
use crate::{
    config::{
        Config,
        attach::{self, Broker},
    },
    domain::queue::lag::Member,
};

const SAMPLED: usize = 100;

/// A queue that can be monitored without joining a group, moving an offset or creating anything.
pub trait WatchedQueue: Send + Sync {
    fn read(&self) -> BoxFuture<'_, Result<Reading>>;
    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>>;
    /// `None` if its messages cannot be read without disturbing them.
    fn log(&self) -> Option<&dyn MessageLog>;
}

/// A queue that keeps its messages, so that they can be read by offset.
pub trait MessageLog: Send + Sync {
    fn extents(&self) -> BoxFuture<'_, Result<Vec<Extent>>>;
    /// Returns a page for each range, with about `most` messages in all. It includes only what the group would receive.
    fn fetch<'a>(&'a self, ranges: &'a [Range], most: usize) -> BoxFuture<'a, Result<Vec<Page>>>;
    /// Returns a page for each range, with up to `each` of its last messages.
    fn fetch_last<'a>(&'a self, ranges: &'a [Range], each: usize) -> BoxFuture<'a, Result<Vec<Page>>> {
        let tail = |range: &Range| Range {
            from: range.from.max(Offset::at(range.to.number() - each as i64)),
            ..range.clone()
        };
        let tails: Vec<Range> = ranges.iter().map(tail).collect();
        Box::pin(async move { self.fetch(&tails, each * tails.len()).await })
    }

    /// Appends the same bytes again. With `singles_out`, only the mapped group gets them.
    fn resend<'a>(&'a self, partition: &'a str, message: &'a Message, singles_out: bool) -> BoxFuture<'a, Result<()>>;
    fn audience(&self) -> BoxFuture<'_, Result<ResendAudience>>;

    /// Returns the offsets whose messages have been deleted individually, which only a Redis stream allows.
    fn deleted<'a>(&'a self, _offsets: &'a [Offset]) -> BoxFuture<'a, Result<Vec<Offset>>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Acknowledges a stream's entry on behalf of the group, or removes one of RabbitMQ's dead letters.
    fn acknowledge<'a>(&'a self, _partition: &'a str, _offset: Offset) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { anyhow::bail!("single messages of this queue cannot be acknowledged") })
    }

    /// Gives back the messages that `resend` and `acknowledge` had to take, in order to reach their own.
    fn release(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// Reads up to 100 of the messages that the group finished last, and as many of those that wait. Each comes with
/// whether it is finished.
pub async fn sample(log: &dyn MessageLog) -> Result<Vec<(Message, bool)>> {
    let mut extents = log.extents().await?;
    extents.retain(|extent| extent.purpose != Purpose::Delay && extent.start < extent.end);
    extents.truncate(SAMPLED);
    let each = SAMPLED.div_ceil(extents.len().max(1));
    let mut sampled = Vec::new();
    for is_finished in [true, false] {
        let range = |extent: &Extent| {
            let passed = extent.passed.clamp(extent.start, extent.end);
            let (from, to) = if is_finished { (extent.start, passed) } else { (passed, extent.end) };
            Range { partition: extent.partition.clone(), from, to }
        };
        let ranges: Vec<Range> = extents.iter().map(range).collect();
        let pages =
            if is_finished { log.fetch_last(&ranges, each).await? } else { log.fetch(&ranges, SAMPLED).await? };
        for (extent, page) in extents.iter().zip(pages) {
            let is_held = |message: &Message| extent.pending.iter().any(|held| held.contains_key(&message.offset));
            sampled.extend(page.messages.into_iter().map(|message| (is_finished && !is_held(&message), message)));
        }
    }
    Ok(sampled.into_iter().map(|(is_finished, message)| (message, is_finished)).collect())
}

pub fn open(queue: &attach::Queue, config: &Config, redis: &Redis) -> Result<Box<dyn WatchedQueue>> {
    let attach::Queue { name, group, .. } = queue;
    Ok(match queue.broker {
        Broker::Kafka => Box::new(KafkaTopic::new(&config.kafka, name, group)?),
        Broker::Stream => Box::new(RedisStream::new(redis, name, group)),
        Broker::RocketMq => {
            Box::new(RocketTopic::new(config.rocketmq.as_ref().context("there is no [rocketmq]")?, name, group))
        }
        Broker::RabbitMq => {
            let is_source = |other: &&attach::Queue| other.broker == Broker::RabbitMq && !other.is_dead_letters;
            let mapped = config.attach.iter().flat_map(|attach| &attach.queues);
            let sources =
                queue.is_moved_from().then(|| mapped.filter(is_source).map(|other| other.name.clone()).collect());
            Box::new(RabbitQueue::new(config.rabbitmq.as_ref().context("there is no [rabbitmq]")?, name, sources)?)
        }
    })
}
