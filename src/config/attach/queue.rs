//! `[[attach.queues]]`: a queue of another system, and where its messages hold their order.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broker {
    Kafka,
    Stream,
    RocketMq,
    RabbitMq,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "QueueTable")]
pub struct Queue {
    pub broker: Broker,
    pub name: String,
    /// Empty for RabbitMQ, and for dead letters.
    pub group: String,
    /// Nobody reads it, so what is in it is no backlog.
    pub is_dead_letters: bool,
    pub order: Option<OrderFields>,
}

/// Each is a stream's field, or a dotted path into JSON.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { sale = \"voucherId\", buyer = \"userId\" }")]
pub struct OrderFields {
    pub sale: String,
    pub buyer: String,
    pub units: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct QueueTable {
    topic: Option<String>,
    stream: Option<String>,
    rocketmq: Option<String>,
    rabbitmq: Option<String>,
    group: Option<String>,
    #[serde(default)]
    dead_letters: bool,
    order: Option<OrderFields>,
}

impl TryFrom<QueueTable> for Queue {
    type Error = &'static str;

    fn try_from(table: QueueTable) -> Result<Self, Self::Error> {
        let (broker, name) = match (table.topic, table.stream, table.rocketmq, table.rabbitmq) {
            (Some(name), None, None, None) => (Broker::Kafka, name),
            (None, Some(name), None, None) => (Broker::Stream, name),
            (None, None, Some(name), None) => (Broker::RocketMq, name),
            (None, None, None, Some(name)) => (Broker::RabbitMq, name),
            _ => return Err("each [[attach.queues]] needs either topic or stream, or else rocketmq or rabbitmq"),
        };
        if table.group.is_some() && (broker == Broker::RabbitMq || table.dead_letters) {
            return Err("a RabbitMQ queue or a queue of dead letters has no group");
        }
        let is_dead_letters = table.dead_letters || (table.group.is_none() && broker != Broker::RabbitMq);
        Ok(Self { broker, name, group: table.group.unwrap_or_default(), is_dead_letters, order: table.order })
    }
}

impl Queue {
    /// Where its orders are, if its messages are read. RabbitMQ's cannot be, unnoticed.
    pub fn followed(&self) -> Option<&OrderFields> {
        self.order.as_ref().filter(|_| !self.is_dead_letters && self.broker != Broker::RabbitMq)
    }
}
