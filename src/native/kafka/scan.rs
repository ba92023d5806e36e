//! Reads a topic once, up to where it ended at the start, with no group and no commit.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    error::KafkaError,
};

use super::{Queue, stamp::received};
use crate::{
    clients::{
        kafka::client::{self, Client, LastError, NoTopic},
        simulation_hook::{Call, turn},
    },
    config::stores::Kafka,
    domain::{
        no_answer::{NoAnswer, Store},
        queue::lag::{Partition, QueueView},
        sorting::MergeSort,
        stock::entry::Message,
    },
};

const BATCH_BYTES: usize = 1 << 20;
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

pub struct Scan {
    config: Arc<Kafka>,
    /// `None` if there is nothing to read.
    consumer: Option<Client<StreamConsumer<LastError>>>,
    /// The end offset of each partition that has not been read to its end.
    ends: HashMap<i32, i64>,
    /// The topic's offsets when the scan started.
    pub view: QueueView,
}

impl Queue {
    /// Starts reading each partition at the offset that `from` gives, or else at its start. A missing topic is empty.
    pub async fn scan(&self, from: impl Fn(&Partition) -> Option<i64>) -> Result<Scan> {
        let view = match self.read().await {
            Err(error) if error.is::<NoTopic>() => QueueView::default(),
            other => other?,
        };
        let mut ends = HashMap::new();
        let mut assignment = TopicPartitionList::new();
        for partition in &view.partitions {
            let number = partition.partition;
            let unled = || anyhow!("partition {number} of {} has no leader, and cannot be read", self.config.topic);
            let (start, end) = partition.start.zip(partition.end).ok_or_else(unled)?;
            let first = from(partition).unwrap_or(start).max(start);
            if first < end {
                assignment.add_partition_offset(&self.config.topic, number, Offset::Offset(first))?;
                ends.insert(number, end);
            }
        }
        let mut scan = Scan { config: self.config.clone(), consumer: None, ends, view };
        if !scan.ends.is_empty() {
            let defaults = [
                ("fetch.wait.max.ms", "10"),
                ("fetch.queue.backoff.ms", "10"),
                ("queued.max.messages.kbytes", "4096"),
                ("queued.min.messages", "10000"),
                ("fetch.max.bytes", "1048576"),
                ("max.partition.fetch.bytes", "262144"),
            ];
            let fixed = [
                ("group.id", &*self.config.group),
                ("enable.auto.commit", "false"),
                ("enable.partition.eof", "true"),
                ("auto.offset.reset", "earliest"),
            ];
            scan.consumer
                .insert(Client::create(&client::settings(&self.config, &defaults, &fixed))?)
                .assign(&assignment)?;
        }
        Ok(scan)
    }
}

impl Scan {
    /// Returns `None` when the scan is finished.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<Message>>> {
        let Some(consumer) = self.consumer.as_ref().filter(|_| !self.ends.is_empty()) else { return Ok(None) };
        let _turn = turn(Call::Offsets).await;
        let mut batch = Vec::new();
        let mut bytes = 0;
        while !self.ends.is_empty() && bytes < BATCH_BYTES {
            let next = match consumer.recv().now_or_never() {
                Some(next) => next,
                None => tokio::time::timeout(ANSWER_WITHIN, consumer.recv())
                    .await
                    .map_err(|_| NoAnswer::new(Store::Kafka, &self.config.brokers, "it gives no more messages"))?,
            };
            let message = match next {
                Ok(message) => message,
                Err(KafkaError::PartitionEOF(partition)) => {
                    self.ends.remove(&partition);
                    continue;
                }
                Err(error) => return Err(consumer.last_error.explain(&self.config, &error)),
            };
            let Some(&end) = self.ends.get(&message.partition()) else { continue };
            if message.offset() + 1 >= end {
                self.ends.remove(&message.partition());
            }
            bytes += message.payload_len() + 64;
            batch.push(received(&message));
        }
        batch.merge_sort_by_key(|message| message.partition);
        Ok(Some(batch))
    }
}
