//! `[[attach.queues]]`: a queue of another system, and where its messages hold their order.

use std::collections::BTreeMap;

use serde::Deserialize;

pub use crate::domain::queue::Broker;

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "QueueTable")]
pub struct Queue {
    pub broker: Broker,
    pub name: String,
    /// The consumer group. It is empty for RabbitMQ and for a dead-letter queue.
    pub group: String,
    /// A dead-letter queue has no consumer, so its messages do not count as backlog.
    pub is_dead_letters: bool,
    pub order: Option<OrderFields>,
    /// Its consumer ignores a second copy of a message.
    pub is_idempotent: bool,
    /// Other consumer groups that read this queue and can safely receive a message twice.
    pub other_groups: Vec<String>,
    /// RocketMQ's tags of the messages that are orders. Empty for all.
    pub tags: Vec<String>,
}

/// Where a message holds its order. Each value is a stream field, or a dotted path where `*` is every element.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { id = \"orderId\", sale = \"voucherId\", buyer = \"userId\" }"
)]
pub struct OrderFields {
    pub id: Option<String>,
    pub sale: Option<String>,
    /// In place of `sale`: columns of `sales`, each with the path at which a message holds its value.
    #[serde(default, rename = "match")]
    pub matches: BTreeMap<String, String>,
    /// For a body of plain text. The other settings then name its groups.
    pub pattern: Option<Pattern>,
    pub buyer: Option<String>,
    pub units: Option<String>,
    /// What a message must hold at these paths to be an order.
    #[serde(default, rename = "where")]
    pub conditions: BTreeMap<String, Wanted>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub regex::Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        regex::Regex::new(&text).map(Self).map_err(|error| format!("pattern is not a regular expression: {error}"))
    }
}

/// A value that a `where` condition requires. It is compared as text.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected text, a whole number, true or false")]
pub enum Wanted {
    Text(String),
    Number(i64),
    Switch(bool),
    /// TOML reads a dotted key without quotes as a table.
    Below(BTreeMap<String, Wanted>),
}

impl OrderFields {
    /// Lets a group of the pattern that is named like a setting stand for that setting.
    fn with_groups(mut self) -> Self {
        let names: Vec<String> =
            self.pattern.iter().flat_map(|pattern| pattern.0.capture_names().flatten()).map(Into::into).collect();
        let group = |wanted: &str| names.iter().find(|name| *name == wanted).cloned();
        self.id = self.id.or(group("id")).or(group("order"));
        self.sale = self.sale.or(group("sale").filter(|_| self.matches.is_empty()));
        self.buyer = self.buyer.or(group("buyer"));
        self.units = self.units.or(group("units"));
        self
    }

    /// Each condition's path and text.
    pub fn wanted(&self) -> Vec<(String, String)> {
        fn flatten(prefix: &str, table: &BTreeMap<String, Wanted>) -> Vec<(String, String)> {
            let of = |(name, wanted): (&String, &Wanted)| match wanted {
                Wanted::Text(text) => vec![(format!("{prefix}{name}"), text.clone())],
                Wanted::Number(number) => vec![(format!("{prefix}{name}"), number.to_string())],
                Wanted::Switch(is_on) => vec![(format!("{prefix}{name}"), is_on.to_string())],
                Wanted::Below(below) => flatten(&format!("{prefix}{name}."), below),
            };
            table.iter().flat_map(of).collect()
        }
        flatten("", &self.conditions)
    }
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
    #[serde(default)]
    idempotent: bool,
    #[serde(default)]
    other_groups: Vec<String>,
    #[serde(default)]
    tags: Vec<String>,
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
        let order = table.order.map(OrderFields::with_groups);
        if order.as_ref().is_some_and(|order| order.id.is_none() && order.buyer.is_none()) {
            return Err("a queue's order needs sale, and id or buyer");
        }
        if order.as_ref().is_some_and(|order| order.sale.is_some() != order.matches.is_empty()) {
            return Err("a queue's order needs either sale or match");
        }
        if !table.tags.is_empty() && broker != Broker::RocketMq {
            return Err("only a RocketMQ queue has tags: use `where` in its order");
        }
        let is_dead_letters = table.dead_letters || (table.group.is_none() && broker != Broker::RabbitMq);
        Ok(Self {
            is_dead_letters,
            order,
            is_idempotent: table.idempotent,
            other_groups: table.other_groups,
            tags: table.tags,
            ..Self::new(broker, name, table.group.unwrap_or_default())
        })
    }
}

impl Queue {
    /// Whether it also carries messages that are not orders.
    pub fn has_other_events(&self) -> bool {
        !self.tags.is_empty() || self.order.as_ref().is_some_and(|order| !order.wanted().is_empty())
    }

    pub fn new(broker: Broker, name: String, group: String) -> Self {
        Self {
            broker,
            name,
            group,
            is_dead_letters: false,
            order: None,
            is_idempotent: false,
            other_groups: Vec::new(),
            tags: Vec::new(),
        }
    }

    /// Whether it is a RabbitMQ queue of dead letters that is read. A replay moves its messages, and does not copy them.
    pub fn is_moved_from(&self) -> bool {
        self.broker == Broker::RabbitMq && self.followed().is_some()
    }

    /// The order fields, if Stockroom reads this queue's messages. Reading a RabbitMQ queue that has consumers would
    /// affect their deliveries.
    pub fn followed(&self) -> Option<&OrderFields> {
        self.order.as_ref().filter(|_| self.broker != Broker::RabbitMq || self.is_dead_letters)
    }
}
