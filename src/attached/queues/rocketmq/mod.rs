//! A RocketMQ topic and the group that consumes it, with the group's retries: those that wait for their time in the
//! broker's schedule, and those that are due in its retry topic.

mod detours;
mod remoting;
mod resend;
mod routes;
mod stored;
mod transactions;

use std::{collections::HashMap, time::Instant};

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;

pub use self::routes::consumed_topics;
use self::{
    detours::{Consumption, is_held_back},
    remoting::{Remoting, Request, Response, SUCCESS, answer, ask},
    routes::{Place, READER, brokers, places},
    transactions::Decisions,
};
use super::{
    MessageLog, WatchedQueue,
    message::{Message, Page},
    stall::{Progress, Reading},
};
use crate::{
    attached::model::observation::{Extent, Offset, Range, ResendAudience},
    config::brokers::RocketMq,
    domain::queue::lag::{Member, Partition, QueueView},
};

const SCHEDULE: &str = "SCHEDULE_TOPIC_XXXX";
const DELAY_LEVELS: i32 = 18;
/// The most messages that a broker returns for one pull.
const PULL_SIZE: i64 = 32;
const PULLS_AT_ONCE: usize = 32;
const SCHEDULED_COUNTED: usize = 512;

pub struct RocketTopic {
    remoting: Remoting,
    topic: String,
    group: String,
    /// The queues by partition name, as of the last time that the routes were read.
    places: Mutex<HashMap<String, Place>>,
    /// Whether each of the broker's own topics can be read, once that has been tried.
    is_readable: Mutex<HashMap<String, bool>>,
    consumption: Mutex<Option<(Instant, Consumption)>>,
    /// What is known of each broker's transactions, by the broker's name.
    decisions: Mutex<HashMap<String, Decisions>>,
}

impl RocketTopic {
    pub fn new(config: &RocketMq, topic: &str, group: &str) -> Self {
        Self {
            remoting: Remoting::new(config),
            topic: topic.into(),
            group: group.into(),
            places: Mutex::default(),
            is_readable: Mutex::default(),
            consumption: Mutex::default(),
            decisions: Mutex::default(),
        }
    }

    async fn own_places(&self) -> Result<Vec<Place>> {
        places(&self.remoting, &self.topic)
            .await?
            .with_context(|| format!("RocketMQ has no topic {}, or all its brokers are down", self.topic))
    }

    /// The queues of the group's retry or dead-letter topic, which exists only once it has been needed.
    async fn group_places(&self, prefix: &str) -> Result<Vec<Place>> {
        match self.group.is_empty() {
            true => Ok(Vec::new()),
            false => Ok(places(&self.remoting, &format!("{prefix}{}", self.group)).await?.unwrap_or_default()),
        }
    }

    /// One request for each place, in one exchange with each broker.
    async fn ask_each(
        &self,
        places: &[Place],
        request: impl Fn(&Place) -> Request + Send + Sync,
    ) -> Result<Vec<Response>> {
        let mut answers = Vec::new();
        for at_one_broker in places.chunk_by(|a, b| a.address == b.address) {
            let requests: Vec<Request> = at_one_broker.iter().map(&request).collect();
            answers.extend(self.remoting.call_all(&at_one_broker[0].address, &requests).await?);
        }
        Ok(answers)
    }

    async fn offsets(&self, places: &[Place], code: i32, group: &str) -> Result<Vec<Option<i64>>> {
        let request = |place: &Place| match code {
            ask::COMMITTED => place.request(code).with("consumerGroup", group).with("setZeroIfNotFound", false),
            _ => place.request(code),
        };
        let offset = |response: Response| match response.code {
            answer::NO_COMMIT => Ok(None),
            _ => response.succeeded()?.number("offset").map(Some),
        };
        self.ask_each(places, request).await?.into_iter().map(offset).collect()
    }

    /// Reads commits before end offsets, or the lag could be negative. `group` is empty if there is no group.
    async fn partitions(&self, places: &[Place], group: &str) -> Result<Vec<Partition>> {
        let committed = if group.is_empty() {
            vec![None; places.len()]
        } else {
            self.offsets(places, ask::COMMITTED, group).await?
        };
        let starts = self.offsets(places, ask::START, group).await?;
        let ends = self.offsets(places, ask::END, group).await?;
        Ok((0..places.len()).map(|n| Partition::new(n as i32, committed[n], starts[n], ends[n])).collect())
    }

    async fn own_partitions(&self, own: &[Place]) -> Result<Vec<Partition>> {
        let view = QueueView::new(&self.topic, &self.group, self.partitions(own, &self.group).await?);
        view.commit_past_the_end().map_or(Ok(view.partitions), |why| Err(why.into()))
    }

    /// Reads the broker's delay queues. The offset delivered so far is used as each queue's commit.
    async fn schedule(&self, own: &[Place]) -> Result<(Vec<Place>, Vec<Partition>)> {
        #[derive(Deserialize)]
        struct Delivered {
            #[serde(rename = "offsetTable")]
            by_level: HashMap<i32, i64>,
        }
        let mut places = Vec::new();
        let mut delivered = Vec::new();
        for broker in brokers(own) {
            let table: Delivered =
                self.remoting.call(&broker.address, Request::new(ask::SCHEDULE)).await?.succeeded()?.json()?;
            places.extend((0..DELAY_LEVELS).map(|queue| Place { topic: SCHEDULE.into(), queue, ..broker.clone() }));
            delivered.extend((1..=DELAY_LEVELS).map(|level| table.by_level.get(&level).copied()));
        }
        let with_commit = |(partition, committed): (Partition, Option<i64>)| Partition { committed, ..partition };
        let partitions = self.partitions(&places, "").await?.into_iter().zip(delivered).map(with_commit).collect();
        Ok((places, partitions))
    }

    fn pull(place: &Place, from: i64, count: i64) -> Request {
        const HAS_SUBSCRIPTION: i32 = 4;
        let request =
            place.request(ask::PULL).with("consumerGroup", READER).with("queueOffset", from).with("maxMsgNums", count);
        let request = request.with("sysFlag", HAS_SUBSCRIPTION).with("subscription", "*").with("expressionType", "TAG");
        request.with("commitOffset", 0).with("suspendTimeoutMillis", 0).with("subVersion", 0)
    }

    fn pulled(response: Response) -> Result<Page> {
        let response = if answer::NO_MESSAGES.contains(&response.code) { response } else { response.succeeded()? };
        Ok(Page { messages: stored::messages(&response.body)?, next: Offset::at(response.number("nextBeginOffset")?) })
    }

    /// Whether a message is for this topic and group. Retry and system topics also hold other messages.
    fn is_ours(&self, place: &Place, message: &Message) -> bool {
        let is_our_retry = message.property("RETRY_TOPIC") == Some(&self.topic);
        match message.property("REAL_TOPIC").filter(|_| is_held_back(&place.topic)) {
            _ if detours::has_long_fired(place, message) => false,
            Some(bound_for) => {
                bound_for == self.topic || (is_our_retry && bound_for.strip_prefix("%RETRY%") == Some(&self.group))
            }
            None => place.topic == self.topic || is_our_retry || self.pop_retry_topics().contains(&place.topic),
        }
    }

    fn place(&self, partition: &str) -> Result<Place> {
        self.places
            .lock()
            .get(partition)
            .cloned()
            .with_context(|| format!("RocketMQ no longer has the queue {partition}"))
    }

    /// Offsets have no gaps, so the pulls for a range can all be sent at once.
    async fn page_of(&self, place: &Place, range: &Range, most: usize) -> Result<Page> {
        let to = range.to.number().min(range.from.number().saturating_add(most as i64));
        let mut page = Page { messages: Vec::new(), next: range.from };
        while page.next.number() < to {
            let starts: Vec<i64> = (page.next.number()..to).step_by(PULL_SIZE as usize).take(PULLS_AT_ONCE).collect();
            let pulls: Vec<Request> =
                starts.iter().map(|from| Self::pull(place, *from, PULL_SIZE.min(to - from))).collect();
            let before = page.next;
            for (from, response) in starts.into_iter().zip(self.remoting.call_all(&place.address, &pulls).await?) {
                // A response cut short by its size limit leaves a gap, which the next batch of pulls fills.
                if from != page.next.number() {
                    break;
                }
                let Page { messages, next } = Self::pulled(response)?;
                page.messages.extend(
                    messages.into_iter().filter(|message| message.offset < range.to && self.is_ours(place, message)),
                );
                page.next = next.min(range.to);
            }
            if page.next <= before {
                bail!("RocketMQ gives nothing of {} at offset {}", range.partition, before.number());
            }
        }
        Ok(page)
    }

    /// When the oldest message that the group has yet to finish was stored.
    async fn oldest(&self, places: &[Place], partitions: &[Partition]) -> Result<Option<i64>> {
        let behind = places.iter().zip(partitions).filter(|(_, partition)| partition.backlog() > Some(0));
        let (places, from): (Vec<Place>, HashMap<String, i64>) =
            behind.map(|(place, partition)| (place.clone(), (place.name(), partition.first_unread()))).unzip();
        let heads = self.ask_each(&places, |place| Self::pull(place, from[&place.name()], 1)).await?;
        let heads = heads.into_iter().map(Self::pulled).collect::<Result<Vec<Page>>>()?;
        Ok(heads.iter().filter_map(|page| page.messages.first()?.at).min())
    }

    /// Counts the group's scheduled retries among the first `SCHEDULED_COUNTED` messages of each delay queue.
    async fn scheduled_retries(&self, own: &[Place]) -> Result<i64> {
        let (places, partitions) = self.schedule(own).await?;
        let mut count = 0;
        for (place, partition) in places.iter().zip(partitions) {
            let [from, to] = [partition.first_unread(), partition.end.unwrap_or(0)].map(Offset::at);
            let page = self.page_of(place, &Range { partition: place.name(), from, to }, SCHEDULED_COUNTED).await?;
            count += page.messages.iter().filter(|message| message.property("RETRY_TOPIC").is_some()).count() as i64;
        }
        Ok(count)
    }

    async fn reading(&self) -> Result<Reading> {
        let own = self.own_places().await?;
        let partitions = self.own_partitions(&own).await?;
        let waiting = |partitions: &[Partition]| partitions.iter().filter_map(Partition::backlog).sum::<i64>();
        let retry_places = self.retry_places().await?;
        let retries = self.partitions(&retry_places, &self.group).await?;
        let dead = self.partitions(&self.group_places("%DLQ%").await?, "").await?;
        let scheduled = if retry_places.is_empty() { 0 } else { self.scheduled_retries(&own).await.unwrap_or(0) };
        let now = chrono::Utc::now().timestamp_millis();
        // A user who may not pull still gets the lag.
        let oldest_ms =
            self.oldest(&own, &partitions).await.ok().map(|oldest| oldest.map_or(0, |at| (now - at).max(0)));
        let progress =
            Progress::Counted(partitions.iter().map(|partition| partition.committed.unwrap_or(-1)).collect());
        let view = QueueView::new(&self.topic, &self.group, partitions);
        let view = QueueView {
            oldest_ms,
            retrying: Some(waiting(&retries) + scheduled),
            dead_letters: Some(waiting(&dead)),
            ..view
        };
        Ok(Reading { view, progress, idle_ms: None, stale_ms: 0 })
    }

    async fn consumers(&self) -> Result<Vec<Member>> {
        #[derive(Deserialize)]
        struct Consumers {
            #[serde(rename = "consumerIdList")]
            ids: Vec<String>,
        }
        let place = self.own_places().await?.into_iter().next().context("the topic has no queue")?;
        let response =
            self.remoting.call(&place.address, Request::new(ask::CONSUMERS).with("consumerGroup", &self.group)).await?;
        if response.code != SUCCESS && response.says("no consumer") {
            return Ok(Vec::new());
        }
        let member = |id: String| Member { host: id.split('@').next().unwrap_or_default().into(), client: id };
        Ok(response.succeeded()?.json::<Consumers>()?.ids.into_iter().map(member).collect())
    }
}

impl WatchedQueue for RocketTopic {
    fn read(&self) -> BoxFuture<'_, Result<Reading>> {
        Box::pin(self.reading())
    }

    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        Box::pin(self.consumers())
    }

    fn log(&self) -> Option<&dyn MessageLog> {
        Some(self)
    }
}

impl MessageLog for RocketTopic {
    fn extents(&self) -> BoxFuture<'_, Result<Vec<Extent>>> {
        Box::pin(self.all_extents())
    }

    fn fetch<'a>(&'a self, ranges: &'a [Range], most: usize) -> BoxFuture<'a, Result<Vec<Page>>> {
        Box::pin(async move {
            let most_each = most.div_ceil(ranges.iter().filter(|range| range.from < range.to).count().max(1));
            let mut pages = Vec::new();
            for range in ranges {
                pages.push(self.page_of(&self.place(&range.partition)?, range, most_each).await?);
            }
            Ok(pages)
        })
    }

    fn resend<'a>(&'a self, partition: &'a str, message: &'a Message, singles_out: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.send(partition, message, singles_out))
    }

    fn audience(&self) -> BoxFuture<'_, Result<ResendAudience>> {
        Box::pin(self.listeners())
    }
}
