//! The queues between an attached system's Redis and its ledger, behind one interface.

mod kafka;
pub mod message;
mod rabbitmq;
mod rocketmq;
pub mod stall;
mod stream;

use anyhow::{Context, Result};
use futures::future::BoxFuture;

use self::{
    kafka::KafkaTopic,
    message::{Message, Page},
    rabbitmq::RabbitQueue,
    rocketmq::RocketTopic,
    stall::Reading,
    stream::RedisStream,
};
pub use self::{rabbitmq::list as rabbitmq_queues, rocketmq::consumed_topics as rocketmq_topics};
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
    /// Appends the same bytes again. With `singles_out`, only the mapped group gets them.
    fn resend<'a>(&'a self, partition: &'a str, message: &'a Message, singles_out: bool) -> BoxFuture<'a, Result<()>>;
    fn audience(&self) -> BoxFuture<'_, Result<ResendAudience>>;

    /// Returns the offsets whose messages have been deleted individually, which only a Redis stream allows.
    fn deleted<'a>(&'a self, _offsets: &'a [Offset]) -> BoxFuture<'a, Result<Vec<Offset>>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    /// Acknowledges a message on behalf of the group. Only a Redis stream says which messages a consumer holds.
    fn acknowledge(&self, _offset: Offset) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { anyhow::bail!("single messages of this queue cannot be acknowledged") })
    }
}

pub async fn sample(log: &dyn MessageLog) -> Result<Vec<Message>> {
    let extents = log.extents().await?;
    let all = |extent: &Extent| Range { partition: extent.partition.clone(), from: extent.start, to: extent.end };
    let ranges: Vec<Range> = extents.iter().filter(|extent| extent.purpose != Purpose::Delay).map(all).collect();
    Ok(log.fetch(&ranges, SAMPLED).await?.into_iter().flat_map(|page| page.messages).take(SAMPLED).collect())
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
            Box::new(RabbitQueue::new(config.rabbitmq.as_ref().context("there is no [rabbitmq]")?, name)?)
        }
    })
}
