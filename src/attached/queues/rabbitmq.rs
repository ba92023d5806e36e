//! A RabbitMQ queue: its depth and its consumers by a passive declare, and more from the management API where given.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::BoxFuture;
use lapin::{
    Connection, ConnectionProperties, ErrorKind, options::QueueDeclareOptions, types::FieldTable, uri::AMQPUri,
};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    MessageLog, WatchedQueue,
    stall::{Progress, Reading},
};
use crate::{
    config::brokers::RabbitMq,
    domain::{
        Millis,
        no_answer::{NoAnswer, Store},
        queue::lag::{Member, Partition, QueueView},
        text::sentence::sentence,
    },
};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const CLOSED_NORMALLY: u16 = 200;
const ACCESS_REFUSED: u16 = 403;
/// A quorum queue reports its counts every five seconds.
const QUORUM_STALE: Millis = 6_000;

#[derive(Deserialize)]
struct Totals {
    name: String,
    #[serde(rename = "type")]
    kind: Option<String>,
    state: Option<String>,
    messages_ready: Option<i64>,
    messages_unacknowledged: Option<i64>,
}

/// The management API's statistics. They are several seconds stale, and absent for a new queue.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Statistics {
    message_stats: Option<Counters>,
    consumers: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counters {
    ack: i64,
    deliver_no_ack: i64,
}

struct Broker {
    config: RabbitMq,
    uri: AMQPUri,
    http: reqwest::Client,
}

pub struct RabbitQueue {
    broker: Broker,
    name: String,
    connection: tokio::sync::Mutex<Option<Connection>>,
    consumers: Mutex<u32>,
}

impl Broker {
    fn new(config: &RabbitMq) -> Result<Self> {
        // The parser's own message may quote the password.
        let uri = config.url.expose().parse().map_err(|_| anyhow!("[rabbitmq] url is not an AMQP URL"))?;
        Ok(Self { config: config.clone(), uri, http: reqwest::Client::builder().timeout(ANSWER_WITHIN).build()? })
    }

    /// Queries the management API. Returns `None` if the config names none.
    async fn ask<T: DeserializeOwned>(&self, queue: Option<&str>, query: &str) -> Result<Option<T>> {
        let Some(base) = &self.config.management else { return Ok(None) };
        let mut url = url::Url::parse(base.expose())?;
        let steps = ["api", "queues", &self.uri.vhost].into_iter().chain(queue);
        url.path_segments_mut()
            .map_err(|()| anyhow!("[rabbitmq] management has no path"))?
            .pop_if_empty()
            .extend(steps);
        url.set_query(Some(query));
        let login = &self.uri.authority.userinfo;
        let answer = async {
            self.http
                .get(url)
                .basic_auth(&login.username, Some(&login.password))
                .send()
                .await?
                .error_for_status()?
                .json()
                .await
        };
        let failed =
            |error: reqwest::Error| anyhow!("RabbitMQ's management API at {}: {}", base.address(), error.without_url());
        answer.await.map(Some).map_err(failed)
    }

    async fn totals(&self) -> Result<Option<Vec<Totals>>> {
        self.ask(None, "disable_stats=true&enable_queue_totals=true").await
    }
}

/// The queues of the config's virtual host, which only the management API can list.
pub async fn list(config: &RabbitMq) -> Result<Vec<String>> {
    let queues =
        Broker::new(config)?.totals().await?.context("listing RabbitMQ's queues needs [rabbitmq] management")?;
    Ok(queues.into_iter().map(|queue| queue.name).collect())
}

impl RabbitQueue {
    pub fn new(config: &RabbitMq, name: &str) -> Result<Self> {
        anyhow::ensure!((1..256).contains(&name.len()), "a RabbitMQ queue's name has 1 to 255 bytes");
        Ok(Self {
            broker: Broker::new(config)?,
            name: name.into(),
            connection: tokio::sync::Mutex::default(),
            consumers: Mutex::default(),
        })
    }

    /// Counts ready messages and consumers with a passive declare, which creates nothing. From RabbitMQ 4.2.6 that
    /// needs a permission on the queue. Without it, this returns `None` if the management API can be used instead.
    async fn declare(&self) -> Result<Option<(u32, u32)>> {
        let mut kept = self.connection.lock().await;
        let ask = async {
            let connection = match kept.take().filter(|connection| connection.status().connected()) {
                Some(connection) => connection,
                None => Connection::connect_uri(self.broker.uri.clone(), ConnectionProperties::default()).await?,
            };
            let channel = kept.insert(connection).create_channel().await?;
            let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
            let queue = channel.queue_declare(self.name.as_str().into(), passive, FieldTable::default()).await?;
            channel.close(CLOSED_NORMALLY, "".into()).await?;
            lapin::Result::Ok((queue.message_count(), queue.consumer_count()))
        };
        let address = self.broker.config.url.address();
        match tokio::time::timeout(ANSWER_WITHIN, ask).await {
            Ok(Ok(counts)) => Ok(Some(counts)),
            Ok(Err(error)) => match error.kind() {
                ErrorKind::ProtocolError(refusal)
                    if refusal.get_id() == ACCESS_REFUSED
                        && kept.is_some()
                        && self.broker.config.management.is_some() =>
                {
                    Ok(None)
                }
                ErrorKind::ProtocolError(refusal) => bail!("RabbitMQ at {address} refused: {}", refusal.get_message()),
                _ => Err(NoAnswer::new(Store::RabbitMq, &address, error).into()),
            },
            Err(_) => {
                kept.take();
                Err(NoAnswer::new(Store::RabbitMq, &address, "it does not answer").into())
            }
        }
    }

    async fn reading(&self) -> Result<Reading> {
        let declared = self.declare().await?;
        let unlisted = "RabbitMQ's management API does not list it: check its name, and give the user any permission on the virtual host";
        let own = |queues: Vec<Totals>| queues.into_iter().find(|queue| queue.name == self.name).context(unlisted);
        let totals = self.broker.totals().await?.map(own).transpose()?;
        let is_quorum = totals.as_ref().is_some_and(|totals| totals.kind.as_deref() == Some("quorum"));
        // A quorum queue that has no leader, or a slow one, declares itself empty and without consumers.
        let state = totals.as_ref().and_then(|totals| totals.state.clone());
        if let Some(state) = state.filter(|state| !["running", "idle", "flow", "live"].contains(&state.as_str())) {
            bail!(sentence!(
                "RabbitMQ's queue {name} is in the state {state}, so its depth is unknown",
                name = self.name,
                state
            ));
        }
        let statistics: Option<Statistics> = self.broker.ask(Some(&self.name), "").await?;
        let listed = totals.as_ref().and_then(|totals| totals.messages_ready);
        let (ready, consumers) = match declared.filter(|counts| !is_quorum || *counts != (0, 0)) {
            Some((ready, consumers)) => (i64::from(ready), consumers),
            None => (
                listed.context("RabbitMQ has no count for it yet")?,
                statistics.as_ref().map_or(0, |queue| queue.consumers),
            ),
        };
        *self.consumers.lock() = consumers;
        let pending = totals.and_then(|totals| totals.messages_unacknowledged);
        let finished =
            statistics.and_then(|queue| queue.message_stats).map(|counters| counters.ack + counters.deliver_no_ack);
        let progress = match finished {
            _ if consumers == 0 => Progress::Counted(Vec::new()),
            Some(finished) => Progress::Counted(vec![finished]),
            None => Progress::Depth(ready + pending.unwrap_or(0)),
        };
        // RabbitMQ has no offsets, so the queue is shown as one partition with only a lag.
        let partition = Partition { lag: Some(ready), ..Partition::default() };
        let view = QueueView {
            name: self.name.clone(),
            lag: Some(ready),
            pending,
            partitions: vec![partition],
            ..QueueView::default()
        };
        Ok(Reading { view, progress, idle_ms: None, stale_ms: if is_quorum { QUORUM_STALE } else { 0 } })
    }
}

impl WatchedQueue for RabbitQueue {
    fn read(&self) -> BoxFuture<'_, Result<Reading>> {
        Box::pin(self.reading())
    }

    /// Returns placeholder members, because the last reading gives only the number of consumers.
    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        let member = |n: u32| Member { client: format!("#{n}"), host: String::new() };
        Box::pin(async move { Ok((1..=*self.consumers.lock()).map(member).collect()) })
    }

    fn log(&self) -> Option<&dyn MessageLog> {
        None
    }
}
