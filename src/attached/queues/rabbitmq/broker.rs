//! The connection to RabbitMQ, and its management API.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use lapin::{
    Channel, Connection, ConnectionProperties, ErrorKind, options::QueueDeclareOptions, types::FieldTable, uri::AMQPUri,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    config::brokers::RabbitMq,
    domain::no_answer::{NoAnswer, Store},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const CLOSED_NORMALLY: u16 = 200;
pub const ACCESS_REFUSED: u16 = 403;
pub const NOT_FOUND: u16 = 404;

/// A queue as the management API lists it.
#[derive(Deserialize)]
pub struct Listed {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub state: Option<String>,
    pub messages_ready: Option<i64>,
    pub messages_unacknowledged: Option<i64>,
    #[serde(default)]
    arguments: Value,
    #[serde(default)]
    effective_policy_definition: Value,
    /// This and the statistics are several seconds stale, and absent for a new queue.
    #[serde(default)]
    pub consumers: u32,
    #[serde(default)]
    pub message_stats: Option<HashMap<String, Value>>,
}

impl Listed {
    /// A setting such as `message-ttl`, as the queue's arguments and its policy each give it.
    pub fn setting(&self, name: &str) -> impl Iterator<Item = &Value> {
        [self.arguments.get(format!("x-{name}")), self.effective_policy_definition.get(name)].into_iter().flatten()
    }

    /// The sum of some counters, such as `ack`.
    pub fn count(&self, names: &[&str]) -> Option<i64> {
        let stats = self.message_stats.as_ref()?;
        Some(names.iter().filter_map(|name| stats.get(*name)?.as_i64()).sum())
    }

    /// How fast some counters rise together, per second.
    pub fn rate(&self, names: &[&str]) -> Option<f64> {
        let stats = self.message_stats.as_ref()?;
        let rates = names.iter().filter_map(|name| stats.get(&format!("{name}_details"))?["rate"].as_f64());
        Some(rates.fold(0.0, |sum, rate| sum + rate))
    }
}

#[derive(Deserialize)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    pub routing_key: String,
}

#[derive(Debug, thiserror::Error)]
#[error("RabbitMQ at {address} refused: {message}")]
pub struct Refusal {
    address: String,
    code: u16,
    message: String,
}

pub fn is_refusal(error: &anyhow::Error, code: u16) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == code)
}

pub struct Broker {
    config: RabbitMq,
    uri: AMQPUri,
    http: reqwest::Client,
    connection: tokio::sync::Mutex<Option<Connection>>,
}

impl Broker {
    pub fn new(config: &RabbitMq) -> Result<Self> {
        // The parser's own message may quote the password.
        let uri = config.url.expose().parse().map_err(|_| anyhow!("[rabbitmq] url is not an AMQP URL"))?;
        let http = reqwest::Client::builder().timeout(ANSWER_WITHIN).build()?;
        Ok(Self { config: config.clone(), uri, http, connection: tokio::sync::Mutex::default() })
    }

    pub fn has_management(&self) -> bool {
        self.config.management.is_some()
    }

    /// Queries the management API. Returns `None` if the config names none.
    async fn ask<T: DeserializeOwned>(&self, steps: &[&str], query: &str) -> Result<Option<T>> {
        let Some(base) = &self.config.management else { return Ok(None) };
        let mut url = url::Url::parse(base.expose())?;
        let mut path = url.path_segments_mut().map_err(|()| anyhow!("[rabbitmq] management has no path"))?;
        path.pop_if_empty().push("api").extend(steps);
        drop(path);
        url.set_query(Some(query));
        let login = &self.uri.authority.userinfo;
        let request = self.http.get(url).basic_auth(&login.username, Some(&login.password));
        let answer = async { request.send().await?.error_for_status()?.json().await };
        let failed =
            |error: reqwest::Error| anyhow!("RabbitMQ's management API at {}: {}", base.address(), error.without_url());
        answer.await.map(Some).map_err(failed)
    }

    /// Every queue of the virtual host, with counts that are up to date and no statistics.
    pub async fn totals(&self) -> Result<Option<Vec<Listed>>> {
        self.ask(&["queues", &self.uri.vhost], "disable_stats=true&enable_queue_totals=true").await
    }

    pub async fn statistics(&self, queue: &str) -> Result<Option<Listed>> {
        self.ask(&["queues", &self.uri.vhost, queue], "").await
    }

    pub async fn bindings(&self) -> Result<Vec<Binding>> {
        Ok(self.ask(&["bindings", &self.uri.vhost], "").await?.unwrap_or_default())
    }

    pub async fn major_version(&self) -> Result<u32> {
        let overview: Option<Value> = self.ask(&["overview"], "disable_stats=true").await?;
        let major = || overview?["rabbitmq_version"].as_str()?.split('.').next()?.parse().ok();
        major().context("RabbitMQ's management API does not give its version")
    }

    /// Waits for an answer. Without one, the connection is dropped, which gives back every message that it holds.
    pub async fn answer<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        let address = self.config.url.address();
        match tokio::time::timeout(ANSWER_WITHIN, call).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) => Err(match error.kind() {
                ErrorKind::ProtocolError(refusal) => {
                    Refusal { address, code: refusal.get_id(), message: refusal.get_message().to_string() }.into()
                }
                _ => NoAnswer::new(Store::RabbitMq, &address, error).into(),
            }),
            Err(_) => {
                self.connection.try_lock().map(|mut kept| kept.take()).ok();
                Err(NoAnswer::new(Store::RabbitMq, &address, "it does not answer").into())
            }
        }
    }

    pub async fn channel(&self) -> Result<Channel> {
        let open = async {
            let mut kept = self.connection.lock().await;
            let connection = match kept.take().filter(|connection| connection.status().connected()) {
                Some(connection) => connection,
                None => Connection::connect_uri(self.uri.clone(), ConnectionProperties::default()).await?,
            };
            kept.insert(connection).create_channel().await
        };
        // A refused login is not a refusal of the one call that needed the channel.
        self.answer(open).await.map_err(|error| if error.is::<Refusal>() { anyhow!("{error}") } else { error })
    }

    pub async fn close(&self, channel: &Channel) -> Result<()> {
        self.answer(channel.close(CLOSED_NORMALLY, "".into())).await
    }

    /// Counts ready messages and consumers with a passive declare, which creates nothing.
    pub async fn counts_on(&self, channel: &Channel, queue: &str) -> Result<(u32, u32)> {
        let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
        let queue = self.answer(channel.queue_declare(queue.into(), passive, FieldTable::default())).await?;
        Ok((queue.message_count(), queue.consumer_count()))
    }

    pub async fn counts(&self, queue: &str) -> Result<(u32, u32)> {
        let channel = self.channel().await?;
        let counts = self.counts_on(&channel, queue).await?;
        self.close(&channel).await.map(|()| counts)
    }
}
