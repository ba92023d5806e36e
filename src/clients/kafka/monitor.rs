//! Reads the writer group's lag without joining the group, in four requests however many partitions there are.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    topic_partition_list::TopicPartitionListElem,
};

use super::{
    Topic,
    client::{self, Client, LastError},
};
use crate::{
    clients::simulation_hook::{Call, turn},
    config::stores::Kafka,
    domain::{
        deployment::Stamp,
        format,
        no_answer::{NoAnswer, Store},
        queue::lag::{Member, Partition, QueueView},
        sorting::MergeSort,
    },
};

pub type Monitor = Client<BaseConsumer<LastError>>;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// One partition, from the topic's metadata.
pub struct Placement {
    pub partition: i32,
    pub has_leader: bool,
    pub replicas: usize,
}

fn placements(monitor: &Monitor, topic: &str) -> KafkaResult<Vec<Placement>> {
    let metadata = monitor.fetch_metadata(Some(topic), ANSWER_WITHIN)?;
    let topic = metadata.topics().first().ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopic))?;
    if let Some(error) = topic.error() {
        return Err(KafkaError::MetadataFetch(error.into()));
    }
    let mut placements: Vec<Placement> = topic
        .partitions()
        .iter()
        .map(|p| Placement { partition: p.id(), has_leader: p.leader() >= 0, replicas: p.replicas().len() })
        .collect();
    placements.merge_sort_by_key(|placement| placement.partition);
    Ok(placements)
}

fn list(topic: &str, partitions: &[i32], offset: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::with_capacity(partitions.len());
    partitions.iter().try_for_each(|partition| list.add_partition_offset(topic, *partition, offset))?;
    Ok(list)
}

fn offsets(list: &TopicPartitionList) -> HashMap<i32, i64> {
    let known = |element: &TopicPartitionListElem<'_>| match element.offset() {
        Offset::Offset(offset) if element.error().is_ok() => Some((element.partition(), offset)),
        _ => None,
    };
    list.elements().iter().filter_map(known).collect()
}

/// Reads the deployment stamp that a Stockroom writer stores in the metadata of each offset commit.
pub fn stamp_in(commit: &TopicPartitionListElem<'_>) -> Option<Stamp> {
    let unreadable = || Stamp::of_later_format(format::version_in(commit.metadata().as_bytes())?);
    serde_json::from_slice(commit.metadata().as_bytes()).ok().or_else(unreadable)
}

fn partitions(monitor: &Monitor, topic: &str) -> KafkaResult<Vec<Partition>> {
    let placements = placements(monitor, topic)?;
    let all: Vec<i32> = placements.iter().map(|placement| placement.partition).collect();
    // Asking about a partition without a leader would fail the request for all of them.
    let led: Vec<i32> = placements.iter().filter(|p| p.has_leader).map(|placement| placement.partition).collect();
    let edge = |offset: Offset| -> KafkaResult<HashMap<i32, i64>> {
        if led.is_empty() {
            return Ok(HashMap::new());
        }
        Ok(offsets(&monitor.offsets_for_times(list(topic, &led, offset)?, ANSWER_WITHIN)?))
    };
    // Read the committed offsets before the end offsets, or the lag could come out negative.
    let commits = monitor.committed_offsets(list(topic, &all, Offset::Invalid)?, ANSWER_WITHIN)?;
    let committed = offsets(&commits);
    let mut stamps: HashMap<i32, _> =
        commits.elements().iter().filter_map(|commit| Some((commit.partition(), stamp_in(commit)?.into()))).collect();
    let start = edge(Offset::Beginning)?;
    let end = edge(Offset::End)?;
    let partition = |n: &i32| Partition {
        stamp: stamps.remove(n),
        ..Partition::new(*n, committed.get(n).copied(), start.get(n).copied(), end.get(n).copied())
    };
    Ok(all.iter().map(partition).collect())
}

impl Topic {
    fn monitor(&self) -> Result<Arc<Monitor>> {
        // An open transaction would otherwise hide lag.
        let fixed = [
            ("group.id", &*self.config.group),
            ("enable.auto.commit", "false"),
            ("isolation.level", "read_uncommitted"),
        ];
        // This backoff also delays the first connections, which is most of what a one-shot command waits for.
        let defaults = [("reconnect.backoff.ms", "20")];
        self.monitor.get(|| Client::create(&client::settings(&self.config, &defaults, &fixed)))
    }

    /// librdkafka's calls block, so they run on a thread that nothing waits for at exit.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Monitor, &Kafka) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = turn(Call::Offsets).await;
        let monitor = self.monitor()?;
        let config = self.config.clone();
        let work = tokio::task::spawn_blocking(move || {
            let answer = question(&monitor, &config);
            // Polling delivers the error callbacks. It fetches no messages, because the monitor never subscribes.
            for _ in 0..100 {
                monitor.poll(Duration::ZERO);
            }
            let answer = answer.map_err(|error| monitor.last_error.explain(&config, &error));
            answer.inspect(|_| monitor.last_error.forget())
        });
        tokio::time::timeout(ANSWER_WITHIN * 5, work).await.unwrap_or_else(|_| {
            self.monitor.reset();
            Ok(Err(NoAnswer::new(Store::Kafka, &self.config.brokers, "it does not answer").into()))
        })?
    }

    pub async fn read(&self) -> Result<QueueView> {
        Ok(QueueView::new(
            &self.config.topic,
            &self.config.group,
            self.ask(|monitor, config| partitions(monitor, &config.topic)).await?,
        ))
    }

    pub async fn placements(&self) -> Result<Vec<Placement>> {
        self.ask(|monitor, config| placements(monitor, &config.topic)).await
    }

    /// Lists the group's members. Fails on the built-in cluster, or if the user may not list groups.
    pub async fn members(&self) -> Result<Vec<Member>> {
        self.ask(|monitor, config| {
            let list = monitor.fetch_group_list(Some(&config.group), ANSWER_WITHIN)?;
            let members = list.groups().iter().flat_map(|group| group.members());
            Ok(members
                .map(|m| Member { client: m.client_id().into(), host: m.client_host().trim_start_matches('/').into() })
                .collect())
        })
        .await
    }

    /// Lists every group that this user may see, and whether one of its members subscribes to the topic.
    /// That is `None` for a group with no visible members: only its committed offsets show what it reads.
    pub async fn groups(&self) -> Result<Vec<(String, Option<bool>)>> {
        self.ask(|monitor, config| {
            // In a subscription's bytes, each topic name is prefixed with its length.
            let topic = [&(config.topic.len() as u16).to_be_bytes(), config.topic.as_bytes()].concat();
            let names_topic = |subscription: &[u8]| subscription.windows(topic.len()).any(|bytes| bytes == topic);
            let list = monitor.fetch_group_list(None, ANSWER_WITHIN * 2)?;
            let groups = list.groups().iter().map(|group| {
                let subscriptions = group.members().iter().filter_map(|member| member.metadata());
                (group.name().into(), subscriptions.map(names_topic).max())
            });
            Ok(groups.collect())
        })
        .await
    }

    /// Waits until the group has committed past the topic's current end offsets. Returns false on timeout.
    pub async fn wait_for_writer(&self, patience: Duration) -> Result<bool> {
        let started = tokio::time::Instant::now();
        let mark = self.read().await?;
        let mut latest = mark.clone();
        while !latest.has_passed(&mark) {
            if started.elapsed() >= patience {
                return Ok(false);
            }
            tokio::time::sleep(Duration::from_millis(40)).await;
            latest = self.read().await?;
        }
        Ok(true)
    }
}
