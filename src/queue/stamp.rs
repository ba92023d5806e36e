//! Kafka's copies of the deployment's stamp. Each message names its sender in a header, and a commit's metadata holds the whole stamp.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    message::{BorrowedMessage, Headers},
    topic_partition_list::TopicPartitionListElem,
};

use super::Queue;
use crate::domain::{deployment::Stamp, stock::entry::Message};

pub const SENDER_HEADER: &str = "stockroom-deployment";
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub fn received(message: &BorrowedMessage<'_>) -> Message {
    let header = message.headers().and_then(|headers| headers.iter().find(|header| header.key == SENDER_HEADER));
    Message {
        partition: message.partition(),
        offset: message.offset(),
        sender: header.and_then(|header| header.value).map(|id| String::from_utf8_lossy(id).into_owned()),
        payload: message.payload().unwrap_or_default().to_vec(),
    }
}

pub fn stamp_in(commit: &TopicPartitionListElem<'_>) -> Option<Stamp> {
    serde_json::from_str(commit.metadata()).ok()
}

pub fn stamped(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, i64)>,
    stamp: &Stamp,
) -> Result<TopicPartitionList> {
    let metadata = serde_json::to_string(stamp)?;
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let mut commit = list.add_partition(topic, partition);
        commit.set_offset(Offset::Offset(offset))?;
        commit.set_metadata(&metadata);
    }
    Ok(list)
}

impl Queue {
    fn of_stamp(&self) -> Self {
        let config = Arc::new(self.config.watching(&self.config.topic, &self.config.stamp_group()));
        Self { config, monitor: self.stamp_monitor.clone(), ..self.clone() }
    }

    /// The topic's own, whichever group reads it. Kafka forgets it with the topic.
    pub async fn stamp(&self) -> Result<Option<Stamp>> {
        self.of_stamp()
            .ask(|monitor, config| {
                let mut list = TopicPartitionList::new();
                list.add_partition(&config.topic, 0);
                Ok(monitor.committed_offsets(list, ANSWER_WITHIN)?.elements().first().and_then(stamp_in))
            })
            .await
    }

    pub async fn put_stamp(&self, stamp: &Stamp) -> Result<()> {
        let commit = stamped(&self.config.topic, [(0, 0)], stamp)?;
        self.of_stamp().ask(move |monitor, _| monitor.commit(&commit, CommitMode::Sync)).await
    }
}
