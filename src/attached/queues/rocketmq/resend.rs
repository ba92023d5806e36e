//! Sends a RocketMQ message again, and says who would get it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};

use super::{
    RocketTopic,
    detours::Consumption,
    remoting::{answer, ask},
    routes::{brokers, groups},
    stored,
};
use crate::{
    attached::{
        model::observation::ResendAudience,
        queues::message::{Content, Message},
    },
    domain::text::sentence::{Sentence, sentence},
};

/// Properties that the broker or a retry added. They are removed, or they would take effect a second time.
const NOT_RESENT: [&str; 12] = [
    "DELAY",
    "REAL_TOPIC",
    "REAL_QID",
    "RETRY_TOPIC",
    "ORIGIN_MESSAGE_ID",
    "RECONSUME_TIME",
    "MAX_RECONSUME_TIMES",
    "TRAN_MSG",
    "PGROUP",
    "TRANSACTION_CHECK_TIMES",
    "CLUSTER",
    "__STARTDELIVERTIME",
];

impl RocketTopic {
    /// With `singles_out`, it sends to the group's retry topic. The client delivers that under the original topic name.
    pub(super) async fn send(&self, partition: &str, message: &Message, singles_out: bool) -> Result<()> {
        let Content::RocketMq { flag, compression, properties, body } = &message.content else {
            bail!("it is not a RocketMQ message")
        };
        let place = match self.place(partition)? {
            _ if singles_out => {
                self.group_places("%RETRY%").await?.into_iter().next().context("the group has no retry topic")?
            }
            own if own.topic == self.topic => own,
            _ => self.own_places().await?.into_iter().next().context("the topic has no queue")?,
        };
        let first_topic = singles_out.then(|| ("RETRY_TOPIC".to_owned(), self.topic.clone()));
        let kept =
            properties.iter().filter(|(name, _)| !NOT_RESENT.contains(&name.as_str()) && !name.starts_with("TIMER_"));
        let properties: String = (kept.chain(&first_topic))
            .map(|(name, value)| format!("{name}{}{value}{}", stored::AFTER_NAME, stored::AFTER_VALUE))
            .collect();
        let request = place
            .request(ask::SEND)
            .with("producerGroup", "stockroom")
            .with("properties", properties)
            .with("flag", flag);
        let request = request.with("sysFlag", compression).with("bornTimestamp", chrono::Utc::now().timestamp_millis());
        // The topic is its own `defaultTopic`, so that the broker does not recreate a deleted topic.
        let request =
            request.with("defaultTopic", &place.topic).with("defaultTopicQueueNums", 1).carrying(body.clone());
        let response = self.remoting.call(&place.address, request).await?;
        if answer::STORED.contains(&response.code) { Ok(()) } else { response.succeeded().map(drop) }
    }

    pub(super) async fn listeners(&self) -> Result<ResendAudience> {
        let own = self.own_places().await?;
        let mut audience = ResendAudience::default();
        let mut all = BTreeSet::new();
        for broker in brokers(&own) {
            match groups(&self.remoting, broker).await {
                Ok(groups) => all.extend(groups),
                Err(error) => audience.unknown = Some(Sentence::of_error(&error)),
            }
        }
        audience.other_groups = all.into_iter().filter(|group| *group != self.group).collect();
        let consumption = self.consumption(own.first().context("the topic has no queue")?).await?;
        audience.can_single_out = consumption == Consumption::Push && !self.group_places("%RETRY%").await?.is_empty();
        audience.hidden = self
            .unreadable_topic()
            .map(|topic| sentence!("{topic} does not exist yet, or this user may not read it", topic));
        Ok(audience)
    }
}
