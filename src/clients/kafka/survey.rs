//! Finds which groups read which topics, without joining any.

use std::time::Duration;

use anyhow::Result;
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer, error::KafkaResult};

use super::{Topic, monitor::Monitor};
use crate::config::stores::STAMP_GROUP_ENDING;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
const GROUPS: usize = 20;
const PARTITIONS: usize = 2_000;

fn committed_topics(monitor: &Monitor) -> KafkaResult<Vec<String>> {
    let metadata = monitor.fetch_metadata(None, ANSWER_WITHIN)?;
    let mut list = TopicPartitionList::new();
    let topics = metadata.topics().iter().filter(|topic| !topic.name().starts_with("__"));
    for (topic, partition) in
        topics.flat_map(|topic| topic.partitions().iter().map(|p| (topic.name(), p.id()))).take(PARTITIONS)
    {
        list.add_partition(topic, partition);
    }
    let committed = monitor.committed_offsets(list, ANSWER_WITHIN)?;
    let mut topics: Vec<String> = committed
        .elements()
        .iter()
        .filter(|at| matches!(at.offset(), Offset::Offset(_)))
        .map(|at| at.topic().into())
        .collect();
    topics.dedup();
    Ok(topics)
}

impl Topic {
    /// Pairs of a topic and a group that has committed on it.
    pub async fn consumed_topics(&self) -> Result<Vec<(String, String)>> {
        let names = |monitor: &Monitor, _: &_| {
            Ok(monitor
                .fetch_group_list(None, ANSWER_WITHIN)?
                .groups()
                .iter()
                .map(|group| group.name().to_owned())
                .collect())
        };
        let groups: Vec<String> = self.ask(names).await?;
        let mut pairs = Vec::new();
        for group in groups.into_iter().filter(|group| !group.ends_with(STAMP_GROUP_ENDING)).take(GROUPS) {
            let topics = self.other("", &group).ask(|monitor, _| committed_topics(monitor)).await?;
            pairs.extend(topics.into_iter().map(|topic| (topic, group.clone())));
        }
        Ok(pairs)
    }
}
