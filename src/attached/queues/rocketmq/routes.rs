//! Where a topic's queues are, as the name servers tell it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Deserialize;

use super::remoting::{Remoting, Request, answer, ask};
use crate::{config::brokers::RocketMq, domain::sorting::MergeSort};

/// The group for pulls, which every broker has. A new name would create a group; the shop's would move its offsets.
pub const READER: &str = "TOOLS_CONSUMER";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Route {
    broker_datas: Vec<BrokerData>,
    queue_datas: Vec<QueueData>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BrokerData {
    broker_name: String,
    /// The addresses by broker id. The master's id is 0.
    broker_addrs: BTreeMap<u64, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct QueueData {
    broker_name: String,
    read_queue_nums: i32,
}

/// One queue of one topic on one broker.
#[derive(Debug, Clone)]
pub struct Place {
    pub topic: String,
    pub broker: String,
    pub address: String,
    pub queue: i32,
}

impl Place {
    pub fn name(&self) -> String {
        format!("{}/{}/{}", self.topic, self.broker, self.queue)
    }

    pub fn request(&self, code: i32) -> Request {
        Request::new(code).with("topic", &self.topic).with("queueId", self.queue)
    }
}

/// Every queue of a topic, in a fixed order. `None` if there is no such topic.
pub async fn places(remoting: &Remoting, topic: &str) -> Result<Option<Vec<Place>>> {
    let response = remoting.ask_name_server(Request::new(ask::ROUTE).with("topic", topic)).await?;
    if response.code == answer::NO_TOPIC {
        return Ok(None);
    }
    let mut route: Route = response.succeeded()?.json()?;
    route.queue_datas.merge_sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    let mut places = Vec::new();
    for QueueData { broker_name: broker, read_queue_nums } in route.queue_datas {
        let addresses = route.broker_datas.iter().find(|data| data.broker_name == broker);
        let address = addresses
            .and_then(|data| data.broker_addrs.values().next())
            .with_context(|| format!("the broker {broker} has no address"))?;
        places.extend((0..read_queue_nums).map(|queue| Place {
            topic: topic.into(),
            broker: broker.clone(),
            address: address.clone(),
            queue,
        }));
    }
    Ok(Some(places))
}

/// Returns one queue from each broker.
pub fn brokers(places: &[Place]) -> impl Iterator<Item = &Place> {
    places.chunk_by(|a, b| a.address == b.address).map(|places| &places[0])
}

#[derive(Deserialize)]
struct Names {
    #[serde(rename = "topicList", alias = "groupList")]
    all: BTreeSet<String>,
}

/// The applications' groups that subscribe to a topic on a broker, or have a commit on it.
pub async fn groups(remoting: &Remoting, place: &Place) -> Result<BTreeSet<String>> {
    let answer = remoting.call(&place.address, Request::new(ask::GROUPS).with("topic", &place.topic)).await?;
    let mut groups = answer.succeeded()?.json::<Names>()?.all;
    groups.retain(|group| !group.starts_with("CID_RMQ_SYS_") && group != READER);
    Ok(groups)
}

/// Pairs of a topic and a group that reads it, for up to 50 topics.
pub async fn consumed_topics(config: &RocketMq) -> Result<Vec<(String, String)>> {
    let remoting = Remoting::new(config);
    let topics: Names = remoting.ask_name_server(Request::new(ask::TOPICS)).await?.succeeded()?.json()?;
    let mut pairs = Vec::new();
    for topic in topics.all.iter().filter(|topic| !topic.starts_with('%')).take(50) {
        let Some(place) = places(&remoting, topic).await?.unwrap_or_default().pop() else { continue };
        let groups = groups(&remoting, &place).await.unwrap_or_default();
        pairs.extend(groups.into_iter().map(|group| (topic.clone(), group)));
    }
    Ok(pairs)
}
