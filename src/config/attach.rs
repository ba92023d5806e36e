//! `[attach]`: where another system keeps its stock.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::{Config, dialect::Dialect};
use crate::{
    config::{
        statement::Statement,
        template::{Placeholder, Template},
    },
    domain::{
        BucketNo, Units, limits,
        snapshot::offer::{Offer, Offers},
    },
};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Attach {
    pub sales: Sales,
    pub redis: Redis,
    #[serde(default)]
    pub ledger: Ledger,
    #[serde(default)]
    pub outbox: Outbox,
    #[serde(default)]
    pub queues: Vec<Queue>,
    /// The most that one message or outbox row can explain.
    #[serde(default = "one")]
    pub units_per_message: Units,
    /// How long an order may take from its acknowledgement to its row, or from Redis to its message.
    #[serde(default = "usual_grace", with = "humantime_serde")]
    pub grace: Duration,
    /// The folder for what this machine remembers between runs.
    pub checkpoints: Option<std::path::PathBuf>,
}

fn usual_grace() -> Duration {
    Duration::from_secs(4)
}

fn one() -> Units {
    1
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a query without placeholders, or a list of ids")]
pub enum Sales {
    Query(Statement),
    List(Vec<Id>),
}

#[derive(Debug, Clone, Deserialize, derive_more::Display)]
#[serde(untagged)]
pub enum Id {
    Number(i64),
    Text(String),
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"stock:<sale>\" }")]
pub struct Place {
    pub key: Template,
    pub field: Option<Template>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "StockTable")]
pub struct Stock {
    /// What is left, or with `sold`, the total.
    pub counter: Place,
    pub sold: Option<Place>,
    /// Redis drops an empty list, so for a list a missing key can mean 0.
    pub is_list: bool,
    buckets: Option<Buckets>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"stock:<sale>\" }")]
struct StockTable {
    key: Option<Template>,
    field: Option<Template>,
    total: Option<Place>,
    sold: Option<Place>,
    #[serde(default)]
    list: bool,
    buckets: Option<Buckets>,
}

impl TryFrom<StockTable> for Stock {
    type Error = &'static str;

    fn try_from(table: StockTable) -> Result<Self, Self::Error> {
        let StockTable { key, field, total, sold, list: is_list, buckets } = table;
        match (key, total, &sold) {
            (Some(key), None, None) => Ok(Self { counter: Place { key, field }, sold, is_list, buckets }),
            (None, Some(counter), Some(_)) if field.is_none() => Ok(Self { counter, sold, is_list, buckets }),
            _ => Err("stock needs either key, or both total and sold"),
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a number of buckets, or a table such as { key = \"buckets:<sale>\" }")]
pub enum Buckets {
    Fixed(BucketNo),
    Stored(Place),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Negative {
    #[default]
    Oversell,
    #[serde(alias = "sold_out")]
    SoldOut,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Redis {
    pub stock: Stock,
    buckets: Option<Buckets>,
    pub buyers: Option<Place>,
    #[serde(default)]
    pub negative: Negative,
    pub pause: Option<Switch>,
}

/// The application's own way to stop a sale.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { key = \"suspended:<sale>\", value = \"1\" }")]
pub struct Switch {
    pub key: Template,
    pub field: Option<Template>,
    /// While it is paused.
    pub value: Id,
    /// While it sells. Without one, the key or the field is deleted.
    pub off: Option<Id>,
}

impl Redis {
    pub fn buckets(&self) -> Option<&Buckets> {
        self.buckets.as_ref().or(self.stock.buckets.as_ref())
    }
}

impl Place {
    pub fn has(&self, placeholder: Placeholder) -> bool {
        self.key.has(placeholder) || self.field.as_ref().is_some_and(|field| field.has(placeholder))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Ledger {
    pub stock: Option<Statement>,
    pub total: Option<Statement>,
    pub sold: Option<Statement>,
    pub buyers: Option<Statement>,
    /// Those of `<buyers>` who have an order, even a cancelled one.
    pub placed: Option<Statement>,
    pub restock: Option<Statement>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Outbox {
    pub pending: Option<Statement>,
    pub replay: Option<Statement>,
}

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

impl Attach {
    fn statements(&self) -> Vec<(&'static str, &Statement, &'static [Placeholder])> {
        use Placeholder::{Bucket, Buyers, Sale, Units};
        let Ledger { stock, total, sold, buyers, placed, restock } = &self.ledger;
        let Outbox { pending, replay } = &self.outbox;
        let sales = if let Sales::Query(query) = &self.sales { Some(query) } else { None };
        let all: [(_, _, &[Placeholder]); 9] = [
            ("[attach] sales", sales, &[]),
            ("[attach.ledger] stock", stock.as_ref(), &[Sale]),
            ("[attach.ledger] total", total.as_ref(), &[Sale]),
            ("[attach.ledger] sold", sold.as_ref(), &[Sale]),
            ("[attach.ledger] buyers", buyers.as_ref(), &[Sale]),
            ("[attach.ledger] placed", placed.as_ref(), &[Sale, Buyers]),
            ("[attach.ledger] restock", restock.as_ref(), &[Sale, Bucket, Units]),
            ("[attach.outbox] pending", pending.as_ref(), &[Sale]),
            ("[attach.outbox] replay", replay.as_ref(), &[Sale]),
        ];
        all.into_iter().filter_map(|(name, statement, allowed)| Some((name, statement?, allowed))).collect()
    }

    pub fn uses_sql(&self) -> bool {
        !self.statements().is_empty()
    }

    fn check_statements(&self, dialect: Dialect) -> Result<()> {
        for (name, statement, allowed) in self.statements() {
            let mut slots = statement.parsed(dialect).context(name)?.slots();
            if let Some(stray) = slots.find(|slot| !allowed.contains(&slot.placeholder)) {
                bail!("{name} cannot use {}", stray.placeholder.name());
            }
        }
        let Ledger { restock, placed, .. } = &self.ledger;
        ensure!(
            restock.iter().all(|sql| sql.has(Placeholder::Units, dialect)),
            "[attach.ledger] restock must use <units>"
        );
        ensure!(
            placed.iter().all(|sql| sql.has(Placeholder::Buyers, dialect)),
            "[attach.ledger] placed must use IN (<buyers>)"
        );
        Ok(())
    }

    fn check_queues(&self, config: &Config) -> Result<()> {
        config.rabbitmq.iter().try_for_each(|rabbitmq| rabbitmq.check()).map_err(anyhow::Error::msg)?;
        config.rocketmq.iter().try_for_each(|rocketmq| rocketmq.check()).map_err(anyhow::Error::msg)?;
        self.queues.iter().try_for_each(|queue| match queue.broker {
            Broker::Kafka if !config.kafka.is_set() => bail!("a queue with a topic needs [kafka] brokers"),
            Broker::RocketMq if config.rocketmq.is_none() => bail!("a RocketMQ queue needs [rocketmq] name_servers"),
            Broker::RabbitMq if config.rabbitmq.is_none() => bail!("a RabbitMQ queue needs [rabbitmq] url"),
            _ => Ok(()),
        })
    }

    pub fn check(&self, config: &Config) -> Result<()> {
        if let Some((name, ..)) = self.statements().first() {
            ensure!(!config.ledger.all().is_empty(), "{name} is SQL, and needs [ledger] url or urls");
        }
        config.ledger.all().iter().try_for_each(|shard| self.check_statements(shard.dialect()))?;
        self.check_queues(config)?;
        ensure!((100..=600_000).contains(&self.grace.as_millis()), "[attach] grace must be from 100ms to 10m");
        self.check_keys()
    }

    fn check_keys(&self) -> Result<()> {
        let by_bucket = self.redis.stock.counter.has(Placeholder::Bucket);
        let buckets = self.redis.buckets();
        ensure!(
            !by_bucket || buckets.is_some(),
            "[attach.redis] stock has <bucket>, so add buckets = N or buckets = {{ key = \"…\" }}"
        );
        ensure!(
            by_bucket || buckets.is_none(),
            "[attach.redis] has buckets, so stock needs <bucket> in its key or field"
        );
        ensure!(
            self.redis.stock.sold.iter().all(|sold| sold.has(Placeholder::Bucket) == by_bucket),
            "[attach.redis] stock needs <bucket> in both total and sold, or in neither"
        );
        ensure!(
            self.redis.buckets.is_none() || self.redis.stock.buckets.is_none(),
            "[attach.redis] has buckets both beside stock and inside it: keep one"
        );
        if let Some(Buckets::Fixed(count)) = buckets {
            ensure!(
                (1..=limits::BUCKETS).contains(count),
                "[attach.redis] buckets must be from 1 to {}",
                limits::BUCKETS
            );
        }
        ensure!(
            (1..=limits::QUANTITY).contains(&self.units_per_message),
            "[attach] units_per_message must be 1 or more"
        );
        Ok(())
    }

    /// The queues that carry orders to the ledger.
    pub fn consumed_queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.iter().filter(|queue| !queue.is_dead_letters)
    }

    pub fn follows_messages(&self) -> bool {
        self.queues.iter().any(|queue| queue.followed().is_some())
    }

    /// No order can be on its way unseen.
    pub fn follows_every_queue(&self) -> bool {
        self.follows_messages() && self.consumed_queues().all(|queue| queue.followed().is_some())
    }

    /// Whether the ledger says what is left.
    pub fn has_ledger_stock(&self) -> bool {
        self.ledger.stock.is_some()
            || (self.ledger.sold.is_some() && (self.ledger.total.is_some() || self.redis.stock.sold.is_some()))
    }

    /// Each buyer takes one unit, so stock plus buyers never changes.
    pub fn counts_by_buyers(&self) -> bool {
        let has_units = self.queues.iter().any(|queue| queue.order.as_ref().is_some_and(|order| order.units.is_some()));
        self.redis.buyers.is_some() && self.units_per_message == 1 && !has_units
    }

    /// The one mapping that comes next on the way to proved verdicts, or `None` if they are.
    pub fn lacks_for_proof(&self) -> Option<&'static str> {
        if !self.has_ledger_stock() {
            Some("[attach.ledger] stock")
        } else if self.ledger.placed.is_none() {
            Some("[attach.ledger] placed")
        } else if self.counts_by_buyers() || self.follows_every_queue() {
            None
        } else if self.redis.buyers.is_none() && self.units_per_message == 1 {
            Some("[attach.redis] buyers")
        } else {
            Some("[[attach.queues]] order")
        }
    }

    pub fn offers(&self) -> Offers {
        let stock = self.ledger.stock.is_some();
        let sold = self.ledger.sold.is_some();
        let total = self.ledger.total.is_some() || self.redis.stock.sold.is_some();
        let has_consumers = self.consumed_queues().next().is_some();
        let names_lost = self.ledger.placed.is_some() && (self.follows_messages() || self.redis.buyers.is_some());
        let counted = self.has_ledger_stock() || (sold && self.redis.buyers.is_some());
        let offers = [
            (Offer::RedisStock, true),
            (Offer::LedgerStock, stock),
            (Offer::Total, total),
            (Offer::Sold, sold),
            (Offer::InFlight, counted || self.follows_messages()),
            (Offer::Watermarks, counted),
            (Offer::Queue, !self.queues.is_empty()),
            (Offer::Outbox, self.outbox.pending.is_some()),
            (Offer::OutboxRows, self.outbox.pending.is_some()),
            (Offer::Ages, has_consumers),
            (Offer::Stalls, has_consumers),
            (
                Offer::DeadLetters,
                self.queues.iter().any(|queue| queue.is_dead_letters || queue.broker == Broker::RocketMq),
            ),
            (Offer::Lost, names_lost),
            (Offer::Replay, self.outbox.replay.is_some() || (names_lost && self.follows_messages())),
            (Offer::OutboxReplay, self.outbox.replay.is_some()),
            (Offer::Repair, self.lacks_for_proof().is_none() && !self.redis.stock.is_list),
            (Offer::Withdraw, self.ledger.restock.is_some() && !self.redis.stock.is_list),
            (Offer::Pause, self.redis.pause.is_some() || !self.redis.stock.is_list),
            (Offer::InDoubt, self.ledger.restock.is_some()),
        ];
        offers.into_iter().filter(|offer| offer.1).map(|offer| offer.0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(redis: &str) -> Result<()> {
        toml::from_str::<Attach>(&format!("sales = [1]\n[redis]\n{redis}")).unwrap().check_keys()
    }

    #[test]
    fn buckets_go_beside_the_stock_or_inside_it_and_count_on_both_sides() {
        checked("stock = { key = 's:<bucket>', buckets = 2 }\nnegative = 'sold_out'").unwrap();
        for (redis, cause) in [
            ("stock = { key = 's:<bucket>', buckets = 2 }\nbuckets = 4", "keep one"),
            ("stock = { total = { key = 't:<bucket>' }, sold = { key = 's' } }\nbuckets = 2", "both total and sold"),
            ("stock = { total = { key = 't' }, sold = { key = 's:<bucket>' } }", "both total and sold"),
        ] {
            assert!(checked(redis).unwrap_err().to_string().contains(cause), "{redis}");
        }
    }
}
