//! The queues between an attached system's Redis and its ledger, behind one interface.

mod kafka;
mod stream;

use anyhow::{Result, bail};
use futures::future::{BoxFuture, join_all};

use self::{kafka::KafkaTopic, stream::RedisStream};
use super::{AttachedStores, redis::Redis};
use crate::{
    config::{Config, attach},
    domain::queue::lag::{Member, QueueView},
};

/// Watching never joins the group, and moves nothing.
pub trait WatchedQueue: Send + Sync {
    /// Its name and its group, with no figures.
    fn unread(&self) -> QueueView;
    fn read(&self) -> BoxFuture<'_, Result<QueueView>>;
    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>>;
}

pub fn open(queue: &attach::Queue, config: &Config, redis: &Redis) -> Result<Box<dyn WatchedQueue>> {
    Ok(match (&queue.topic, &queue.stream) {
        (Some(topic), None) => Box::new(KafkaTopic::new(&config.kafka, topic, &queue.group)?),
        (None, Some(stream)) => Box::new(RedisStream::new(redis, stream, &queue.group)),
        _ => bail!("each [[attach.queues]] needs either topic or stream"),
    })
}

async fn view(queue: &dyn WatchedQueue, with_members: bool) -> QueueView {
    match queue.read().await {
        Ok(view) if with_members => QueueView { members: queue.members().await.ok(), ..view },
        Ok(view) => view,
        Err(error) => {
            QueueView { error: Some(format!("{error:#}").replace(": run `stockroom init`", "")), ..queue.unread() }
        }
    }
}

impl AttachedStores {
    pub(super) fn unread_queues(&self) -> Vec<QueueView> {
        self.queues.iter().map(|queue| queue.unread()).collect()
    }

    /// One that cannot be read has its `error`.
    pub(super) async fn queues(&self, with_members: bool) -> Vec<QueueView> {
        join_all(self.queues.iter().map(|queue| view(queue.as_ref(), with_members)).collect::<Vec<_>>()).await
    }
}
