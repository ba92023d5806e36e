//! Sends journal entries, or order changes, to Kafka.

use std::sync::Arc;

use anyhow::{Context, Result};
use rdkafka::{
    error::{KafkaError, KafkaResult},
    message::{Header, OwnedHeaders},
    producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer},
};

use super::{Queue, Sender, stamp::SENDER_HEADER};
use crate::{
    clients::{
        kafka::client::{self, Client, LastError, Lazy},
        simulation_hook::{Call, turn},
    },
    config::stores::Kafka,
    domain::ids::BucketKey,
};

#[derive(Clone)]
pub struct Publisher {
    config: Arc<Kafka>,
    sender: Sender,
    producer: Lazy<Client<FutureProducer<LastError>>>,
}

impl Queue {
    pub fn publisher(&self) -> Publisher {
        Publisher { config: self.config.clone(), sender: self.sender.clone(), producer: Lazy::default() }
    }
}

impl Publisher {
    /// Returns once Kafka has acknowledged every payload. Order and duplicates do not matter to the writer.
    pub async fn publish(&self, bucket: &BucketKey, payloads: Vec<&[u8]>) -> Result<()> {
        let key = bucket.to_string();
        self.send(payloads.into_iter().map(|payload| (key.as_str(), payload)), &[]).await
    }

    /// Publishes messages so that those with the same key stay in order, even when the producer retries.
    pub async fn publish_in_order(&self, messages: &[(String, Vec<u8>)]) -> Result<()> {
        // Use the Java client's partitioner, so that a consumer can join this topic with its own topics by key.
        let settings = [("max.in.flight", "1"), ("partitioner", "murmur2_random")];
        self.send(messages.iter().map(|(key, payload)| (key.as_str(), payload.as_slice())), &settings).await
    }

    async fn send<'a>(
        &self,
        messages: impl Iterator<Item = (&'a str, &'a [u8])>,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let _turn = turn(Call::Producer).await;
        let defaults = [
            ("acks", "all"),
            ("message.timeout.ms", "5000"),
            ("compression.type", "lz4"),
            ("topic.metadata.refresh.interval.ms", "5000"),
        ];
        let producer = self
            .producer
            .get(|| Client::create(&client::settings(&self.config, &[&defaults, settings].concat(), &[])))?;
        let sender =
            self.sender.lock().clone().context("neither the ledger nor Redis has said whose deployment this is")?;
        let headers = || OwnedHeaders::new_with_capacity(1).insert(Header { key: SENDER_HEADER, value: Some(&sender) });
        let record = |(key, payload)| FutureRecord::to(&self.config.topic).key(key).payload(payload).headers(headers());
        let deliveries: KafkaResult<Vec<DeliveryFuture>> =
            messages.map(|message| producer.send_result(record(message)).map_err(|(error, _)| error)).collect();
        let delivered = async {
            for delivery in deliveries? {
                delivery.await.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)?;
            }
            KafkaResult::Ok(())
        };
        if let Err(error) = delivered.await {
            if producer.client().fatal_error().is_some() {
                self.producer.reset();
            }
            return Err(producer.last_error.explain(&self.config, &error));
        }
        producer.last_error.forget();
        Ok(())
    }
}
