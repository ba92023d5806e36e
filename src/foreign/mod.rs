//! A sale system that someone else wrote, read through the mappings in `[attach]`.

mod cell;
mod figures;
mod keys;
mod queries;
mod shard;
mod suggest;

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;

pub use self::{
    figures::{Figures, InRedis, InSql, Listed},
    shard::Down,
    suggest::suggest,
};
use crate::{
    arbiter::Arbiter,
    config::{Config, attach::Attach},
    domain::{ids::SaleId, queue::lag::QueueView, sale::no_such_sale},
    queue::Queue,
};

pub struct Foreign {
    pub config: Attach,
    shards: Vec<shard::Shard>,
    arbiter: Arbiter,
    /// For each of the configured queues, its Kafka client unless it is a stream.
    topics: Vec<Option<Queue>>,
    /// Slow queries, by setting, with when each may run again.
    resting: Mutex<HashMap<&'static str, Instant>>,
}

impl Foreign {
    pub fn new(config: &Config, attach: &Attach, arbiter: &Arbiter) -> Result<Arc<Self>> {
        let client = |queue: &crate::config::attach::Queue| {
            queue.topic.as_ref().map(|topic| Queue::new(&config.kafka.watching(topic, &queue.group))).transpose()
        };
        Ok(Arc::new(Self {
            config: attach.clone(),
            shards: config.ledger.all().iter().filter(|_| attach.uses_sql()).map(shard::Shard::new).collect(),
            arbiter: arbiter.clone(),
            topics: attach.queues.iter().map(client).collect::<Result<_>>()?,
            resting: Mutex::default(),
        }))
    }

    pub async fn sale(&self, id: &SaleId) -> Result<Listed> {
        let found = self.sales().await?.into_iter().find(|sale| sale.id == *id);
        found.with_context(|| no_such_sale(id))
    }

    pub fn unread_queues(&self) -> Vec<QueueView> {
        let unread = |queue: &crate::config::attach::Queue| {
            QueueView::new(
                queue.topic.as_ref().or(queue.stream.as_ref()).map_or("", String::as_str),
                &queue.group,
                Vec::new(),
            )
        };
        self.config.queues.iter().map(unread).collect()
    }

    /// One that cannot be read has its `error`. No group is ever joined.
    pub async fn queues(&self, with_members: bool) -> Vec<QueueView> {
        let read = |(unread, topic): (QueueView, Option<Queue>)| async move {
            let view = match topic {
                Some(topic) => match topic.read().await {
                    Ok(view) if with_members => Ok(QueueView { members: topic.members().await.ok(), ..view }),
                    other => other,
                },
                None => self.arbiter.stream_group(&unread.name, &unread.group).await,
            };
            view.unwrap_or_else(|error| QueueView {
                error: Some(format!("{error:#}").replace(": run `stockroom init`", "")),
                ..unread
            })
        };
        futures::future::join_all(
            self.unread_queues().into_iter().zip(self.topics.clone()).map(read).collect::<Vec<_>>(),
        )
        .await
    }
}
