//! The writer's membership of its consumer group.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use rdkafka::consumer::{CommitMode, Consumer, StreamConsumer};

use super::{
    Queue,
    stamp::{received, stamped},
};
use crate::{
    clients::kafka::client::{self, Client, LastError},
    config::stores::Kafka,
    domain::{deployment::Stamp, sorting::CollectOrdered, stock::entry::Message},
};

/// About 7,000 orders: large enough to spread a commit's cost, small enough to hold locks briefly.
const BATCH_BYTES: usize = 512 * 1024;

pub struct Subscription {
    config: Arc<Kafka>,
    consumer: Client<StreamConsumer<LastError>>,
}

impl Queue {
    pub fn subscribe(&self) -> Result<Subscription> {
        let defaults = [
            // How long a killed writer's partitions wait for another. Brokers allow no less by default.
            ("session.timeout.ms", "6000"),
            ("heartbeat.interval.ms", "500"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "20"),
            ("queued.max.messages.kbytes", "16384"),
            ("topic.metadata.refresh.interval.ms", "2000"),
        ];
        let fixed =
            [("group.id", &*self.config.group), ("enable.auto.commit", "false"), ("auto.offset.reset", "earliest")];
        let consumer: Client<StreamConsumer<LastError>> =
            Client::create(&client::settings(&self.config, &defaults, &fixed))?;
        consumer.subscribe(&[&self.config.topic])?;
        Ok(Subscription { config: self.config.clone(), consumer })
    }
}

impl Subscription {
    /// Waits for one message, and takes with it whatever else has already arrived.
    pub async fn next_batch(&self) -> Result<Vec<Message>> {
        let first = self.consumer.recv().await;
        let mut next = Some(first.map_err(|error| self.consumer.last_error.explain(&self.config, &error))?);
        let mut batch = Vec::new();
        let mut bytes = 0;
        while let Some(message) = next.take() {
            bytes += message.payload_len() + 64;
            batch.push(received(&message));
            if bytes < BATCH_BYTES {
                next = self.consumer.recv().now_or_never().and_then(Result::ok);
            }
        }
        self.consumer.last_error.forget();
        Ok(batch)
    }

    /// Commits the offsets of a batch that is already in the ledger. A failed commit only causes a redelivery.
    pub fn commit(&self, batch: &[Message], stamp: &Stamp) -> Result<()> {
        let next: BTreeMap<i32, i64> =
            batch.iter().map(|message| (message.partition, message.offset + 1)).collect_ordered();
        let offsets = stamped(&self.config.topic, next, stamp)?;
        Ok(self.consumer.commit(&offsets, CommitMode::Async)?)
    }

    /// Hands the partitions back, so that the next writer need not wait for the session to time out.
    pub async fn leave(self) {
        self.consumer.unsubscribe();
        let rebalanced = async {
            while self.consumer.assignment().is_ok_and(|assigned| assigned.count() > 0) {
                tokio::time::timeout(Duration::from_millis(20), self.consumer.recv()).await.ok();
            }
        };
        tokio::time::timeout(Duration::from_secs(1), rebalanced).await.ok();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
