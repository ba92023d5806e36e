//! Sends journal entries to Kafka.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};

use super::{
    Queue,
    client::{self, Client, Complaints, Lazy},
};
use crate::{
    config::stores::Kafka,
    domain::ids::BucketKey,
    turns::{Store, turn},
};

#[derive(Clone)]
pub struct Publisher {
    config: Arc<Kafka>,
    producer: Lazy<Client<FutureProducer<Complaints>>>,
}

impl Queue {
    pub fn publisher(&self) -> Publisher {
        Publisher { config: self.config.clone(), producer: Lazy::default() }
    }
}

impl Publisher {
    /// Returns once Kafka has acknowledged every payload. Order and duplicates do not matter to the writer.
    pub async fn publish(&self, bucket: &BucketKey, payloads: Vec<&[u8]>) -> Result<()> {
        let _turn = turn(Store::Producer).await;
        let defaults = [
            ("acks", "all"),
            ("linger.ms", "1"),
            ("message.timeout.ms", "5000"),
            ("compression.type", "lz4"),
            ("topic.metadata.refresh.interval.ms", "5000"),
        ];
        let producer = self.producer.get(|| Client::create(&client::settings(&self.config, &defaults, &[])))?;
        let key = bucket.to_string();
        let send = |payload| {
            producer.send(FutureRecord::to(&self.config.topic).key(&key).payload(payload), Duration::from_secs(5))
        };
        let sent = futures::future::try_join_all(payloads.into_iter().map(send).collect::<Vec<_>>()).await;
        if let Err((error, _)) = sent {
            if producer.client().fatal_error().is_some() {
                self.producer.reset();
            }
            return Err(producer.complaints.explain(&self.config, &error));
        }
        producer.complaints.forget();
        Ok(())
    }
}
