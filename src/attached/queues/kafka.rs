//! A Kafka topic, and the group that consumes it.

use anyhow::Result;
use futures::future::BoxFuture;

use super::WatchedQueue;
use crate::{
    config::stores::Kafka,
    domain::queue::lag::{Member, QueueView},
    queue::Queue,
};

pub struct KafkaTopic(Queue);

impl KafkaTopic {
    pub fn new(kafka: &Kafka, topic: &str, group: &str) -> Result<Self> {
        Queue::new(&kafka.watching(topic, group)).map(Self)
    }
}

impl WatchedQueue for KafkaTopic {
    fn unread(&self) -> QueueView {
        QueueView::new(&self.0.config.topic, &self.0.config.group, Vec::new())
    }

    fn read(&self) -> BoxFuture<'_, Result<QueueView>> {
        Box::pin(self.0.read())
    }

    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        Box::pin(self.0.members())
    }
}
