//! Creates the topic, grows it, and reads its settings.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use rdkafka::{
    admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication},
    error::RDKafkaErrorCode,
};

use super::{
    Topic,
    client::{self, Client, LastError},
};

const PATIENCE: Duration = Duration::from_secs(20);

fn within(deadline: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(deadline)).operation_timeout(Some(deadline))
}

impl Topic {
    fn admin(&self) -> Result<Client<AdminClient<LastError>>> {
        Client::create(&client::settings(&self.config, &[], &[]))
    }

    /// Returns the number of partitions. An existing topic is left as it is.
    pub async fn create_topic(&self) -> Result<usize> {
        match self.placements().await {
            Ok(placements) => return Ok(placements.len()),
            Err(error) if !error.is::<client::NoTopic>() => return Err(error),
            Err(_) => {}
        }
        let config = &self.config;
        let admin = self.admin()?;
        let replication = TopicReplication::Fixed(config.replication.map_or(-1, |copies| copies.get().into()));
        let topic =
            NewTopic::new(&config.topic, config.partitions.get().into(), replication).set("cleanup.policy", "delete");
        let results = admin.create_topics([&topic], &within(PATIENCE)).await;
        match results.map_err(|error| admin.last_error.explain(config, &error))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                bail!("Kafka at {} would not create the topic {}: {code}", config.brokers, config.topic)
            }
            _ => self.wait_for_partitions(1).await,
        }
    }

    pub async fn grow_topic(&self, partitions: usize) -> Result<usize> {
        if self.placements().await?.len() < partitions {
            let config = &self.config;
            let admin = self.admin()?;
            let results =
                admin.create_partitions([&NewPartitions::new(&config.topic, partitions)], &within(PATIENCE)).await;
            if let Some(Err((_, code))) = results.map_err(|error| admin.last_error.explain(config, &error))?.pop() {
                bail!("Kafka at {} would not add partitions to {}: {code}", config.brokers, config.topic);
            }
        }
        self.wait_for_partitions(partitions).await
    }

    /// New partitions, and a new cluster's group coordinator, take a moment to answer.
    async fn wait_for_partitions(&self, at_least: usize) -> Result<usize> {
        let started = Instant::now();
        loop {
            match self.read().await {
                Ok(view) if view.partitions.len() >= at_least && view.partitions.iter().all(|p| p.end.is_some()) => {
                    return Ok(view.partitions.len());
                }
                _ if started.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_millis(100)).await,
                other => {
                    return Err(other.err().unwrap_or_else(|| anyhow!("Kafka's new partitions have no leader yet")));
                }
            }
        }
    }

    pub async fn topic_settings(&self) -> Result<HashMap<String, String>> {
        let admin = self.admin()?;
        let described =
            admin.describe_configs([&ResourceSpecifier::Topic(&self.config.topic)], &within(PATIENCE / 5)).await;
        let described = described.map_err(|error| admin.last_error.explain(&self.config, &error))?;
        let entries = described.into_iter().flatten().flat_map(|resource| resource.entries);
        Ok(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect())
    }
}
