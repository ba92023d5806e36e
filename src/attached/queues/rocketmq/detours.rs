//! Every place where a RocketMQ broker can keep an order's message: before it is delivered, between retries, and after
//! the group has given up on it.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{
    RocketTopic, SCHEDULE,
    remoting::{Request, ask},
    routes::{Place, brokers, places},
    transactions::HALF,
};
use crate::{
    attached::{
        model::observation::{Extent, Offset, Purpose},
        queues::message::Message,
    },
    domain::{Millis, no_answer::NoAnswer, queue::lag::Partition},
};

/// The broker asks the producer about a half message once a minute, so this allows for two questions.
const HALF_DECIDED_WITHIN: Millis = 130_000;
const TIMER: &str = "rmq_sys_wheel_timer";
/// A message that a POP consumer has not acknowledged stays invisible for a minute, and then takes a moment to revive.
const POP_REDELIVERS_WITHIN: Millis = 75_000;
const FIRED_WITHIN: Millis = 60_000;
const CONSUMPTION_LASTS: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Consumption {
    /// The client also reads the group's retry topic. This is assumed if no consumer has been seen.
    Push,
    Pull,
    /// The broker commits each message as it delivers it.
    Pop,
}

pub fn is_held_back(topic: &str) -> bool {
    [SCHEDULE, HALF, TIMER].contains(&topic)
}

/// The timer's topic keeps every message, also those that it delivered days ago.
pub fn has_long_fired(place: &Place, message: &Message) -> bool {
    place.topic == TIMER
        && message.due_at().is_none_or(|due| due + FIRED_WITHIN < chrono::Utc::now().timestamp_millis())
}

impl RocketTopic {
    /// Returns both names of the POP retry topic, because the name differs between RocketMQ versions.
    pub(super) fn pop_retry_topics(&self) -> [String; 2] {
        ['_', '+'].map(|joint| format!("%RETRY%{}{joint}{}", self.group, self.topic))
    }

    pub(super) async fn retry_places(&self) -> Result<Vec<Place>> {
        let mut all = self.group_places("%RETRY%").await?;
        for topic in self.pop_retry_topics().iter().filter(|_| !self.group.is_empty()) {
            all.extend(places(&self.remoting, topic).await?.unwrap_or_default());
        }
        Ok(all)
    }

    /// Finds how the group consumes. While it has no consumer, the last known mode is used.
    pub(super) async fn consumption(&self, broker: &Place) -> Result<Consumption> {
        let known = *self.consumption.lock();
        if let Some((_, consumption)) = known.filter(|(read_at, _)| read_at.elapsed() < CONSUMPTION_LASTS) {
            return Ok(consumption);
        }
        let asked =
            [Request::new(ask::CONNECTIONS).with("consumerGroup", &self.group), Request::new(ask::REQUEST_MODES)];
        let answers = self.remoting.call_all(&broker.address, &asked).await?;
        let connections = String::from_utf8_lossy(&answers[0].body);
        let modes: serde_json::Value = answers[1].json().unwrap_or_default();
        let is_set_to_pop = modes["messageRequestModeMap"][&self.topic][&self.group]["mode"] == "POP";
        let consumption = match () {
            () if is_set_to_pop || connections.contains("CONSUME_POP") => Consumption::Pop,
            () if connections.contains("CONSUME_ACTIVELY") => Consumption::Pull,
            () if connections.contains("CONSUME_PASSIVELY") => Consumption::Push,
            () => known.map_or(Consumption::Push, |(_, consumption)| consumption),
        };
        *self.consumption.lock() = Some((Instant::now(), consumption));
        Ok(consumption)
    }

    /// Reads a topic's offsets. Returns nothing if the broker refuses, for example for lack of permission.
    async fn if_readable(&self, places: Vec<Place>, group: &str) -> Result<Vec<(Place, Partition)>> {
        let Some(topic) = places.first().map(|place| place.topic.clone()) else { return Ok(Vec::new()) };
        let read = async {
            let all: Vec<(Place, Partition)> =
                places.iter().cloned().zip(self.partitions(&places, group).await?).collect();
            let filled = all.iter().find(|(_, partition)| partition.end > partition.start);
            if let Some((place, partition)) = filled.filter(|_| self.is_readable.lock().get(&topic) != Some(&true)) {
                Self::pulled(
                    self.remoting.call(&place.address, Self::pull(place, partition.start.unwrap_or(0), 1)).await?,
                )?;
                self.is_readable.lock().insert(topic.clone(), true);
            }
            anyhow::Ok(all)
        };
        match read.await {
            Err(error) if !error.is::<NoAnswer>() => {
                self.is_readable.lock().insert(topic, false);
                Ok(Vec::new())
            }
            other => other,
        }
    }

    /// Reads the offsets of one of the brokers' own topics, which has one queue on each broker of `own`.
    pub(super) async fn system_topic(
        &self,
        own: &[Place],
        topic: &str,
        group: &str,
    ) -> Result<Vec<(Place, Partition)>> {
        let places = brokers(own).map(|broker| Place { topic: topic.into(), queue: 0, ..broker.clone() });
        self.if_readable(places.collect(), group).await
    }

    /// The topic of half messages or of timers, if it could not be read.
    pub(super) fn unreadable_topic(&self) -> Option<&'static str> {
        [HALF, TIMER].into_iter().find(|topic| self.is_readable.lock().get(*topic) == Some(&false))
    }

    /// Reads the topics in the order that a message moves through them, so that a moving message is not missed.
    pub(super) async fn all_extents(&self) -> Result<Vec<Extent>> {
        let own = self.own_places().await?;
        let mut all = Vec::new();
        let mut is_pop = false;
        if let Some(broker) = own.first().filter(|_| !self.group.is_empty()) {
            is_pop = self.consumption(broker).await? == Consumption::Pop;
            all.extend(self.half_messages(&own).await?);
            all.extend(self.system_topic(&own, TIMER, "").await?);
        }
        all.extend(own.iter().cloned().zip(self.own_partitions(&own).await?));
        if !self.group.is_empty() {
            let (places, partitions) = self.schedule(&own).await?;
            all.extend(places.into_iter().zip(partitions));
            let retries = self.retry_places().await?;
            is_pop |= retries.iter().any(|place| self.pop_retry_topics().contains(&place.topic));
            all.extend(retries.iter().cloned().zip(self.partitions(&retries, &self.group).await?));
            all.extend(self.if_readable(self.group_places("%DLQ%").await?, "").await?);
        }
        self.places.lock().extend(all.iter().map(|(place, _)| (place.name(), place.clone())));
        let extent = |(place, partition): &(Place, Partition)| {
            let purpose = match () {
                () if is_held_back(&place.topic) => Purpose::Delay,
                () if place.topic.starts_with("%DLQ%") => Purpose::DeadLetters,
                () => Purpose::Delivery,
            };
            let decisions = (place.topic == HALF).then(|| self.decisions_of(&place.broker));
            Extent {
                partition: place.name(),
                broker: (place.topic == self.topic).then(|| place.broker.clone()),
                purpose,
                start: Offset::at(partition.start.unwrap_or(0)),
                passed: Offset::at(partition.first_unread()),
                end: Offset::at(partition.end.unwrap_or(0)),
                redelivers_within: if is_pop && purpose == Purpose::Delivery { POP_REDELIVERS_WITHIN } else { 0 },
                decided_within: decisions.is_some().then_some(HALF_DECIDED_WITHIN),
                hides_decisions: decisions.as_ref().is_some_and(|decisions| !decisions.has_caught_up),
                decided: decisions.unwrap_or_default().decided,
                ..Extent::default()
            }
        };
        Ok(all.iter().map(extent).collect())
    }
}
