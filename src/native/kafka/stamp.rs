//! Stores the deployment's stamp in the metadata of Kafka offset commits. Each message names its sender in a header.

use std::time::Duration;

use anyhow::Result;
use rdkafka::{
    Message as _, Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer},
    message::{BorrowedMessage, Headers},
};

use super::Queue;
use crate::{
    clients::kafka::stamp_in,
    domain::{deployment::Stamp, stock::entry::Message},
};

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
    /// Reads the topic's stamp, which does not depend on the writers' group. Kafka deletes it with the topic.
    pub async fn stamp(&self) -> Result<Option<Stamp>> {
        self.stamp_group
            .ask(|monitor, config| {
                let mut list = TopicPartitionList::new();
                list.add_partition(&config.topic, 0);
                Ok(monitor.committed_offsets(list, ANSWER_WITHIN)?.elements().first().and_then(stamp_in))
            })
            .await
    }

    pub async fn put_stamp(&self, stamp: &Stamp) -> Result<()> {
        let commit = stamped(&self.config.topic, [(0, 0)], stamp)?;
        self.stamp_group.ask(move |monitor, _| monitor.commit(&commit, CommitMode::Sync)).await
    }
}
