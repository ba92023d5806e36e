//! `[attach]`: where another system keeps its stock.

mod queue;
mod redis;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

pub use self::{
    queue::{Broker, OrderFields, Queue},
    redis::{Buckets, Id, Lookup, Missing, Negative, Place, Redis, Serializer},
};
use super::{Config, dialect::Dialect, lines::Lines};
use crate::{
    config::{
        statement::{Slot, Statement},
        template::Placeholder,
    },
    domain::{
        Units, limits,
        snapshot::offer::{Offer, Offers},
        sorting::CollectOrdered,
    },
};

pub const MOST_TABLES: usize = 1_024;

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
    /// The most units that one message or outbox row can account for.
    #[serde(default = "one")]
    pub units_per_message: Units,
    /// How long an order may take from its acknowledgement to its row, or from Redis to its message.
    #[serde(default = "usual_grace", with = "humantime_serde")]
    pub grace: Duration,
    /// Which store the shop changes first. If unset, Stockroom learns it from the shop's data.
    pub flow: Option<Flow>,
    /// How long an order must have been lost before a repair frees it.
    #[serde(default = "usual_free_after", with = "humantime_serde")]
    pub free_after: Duration,
    /// The folder where this machine keeps its state between runs.
    pub checkpoints: Option<std::path::PathBuf>,
    #[serde(skip)]
    pub lines: Lines,
}

fn usual_grace() -> Duration {
    Duration::from_secs(4)
}

/// The default matches how long a Kafka producer retries by default.
fn usual_free_after() -> Duration {
    Duration::from_secs(120)
}

/// Which store's stock changes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flow {
    #[serde(alias = "redis_first")]
    RedisFirst,
    #[serde(alias = "sql_first")]
    SqlFirst,
}

/// The kind of id by which the `placed` query finds a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    Order,
    Buyer,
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

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Ledger {
    pub stock: Option<Statement>,
    pub total: Option<Statement>,
    pub sold: Option<Statement>,
    pub buyers: Option<Statement>,
    /// The query that returns which of `<orders>` or `<buyers>` have a row, even a cancelled one.
    pub placed: Option<Statement>,
    pub restock: Option<Statement>,
    tables: Option<Tables>,
}

/// What `<table>` stands for.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, expecting = "expected a number of tables, or a list such as [\"00\", \"01\"]")]
enum Tables {
    Count(u16),
    Suffixes(Vec<Id>),
}

impl Ledger {
    pub fn table_suffixes(&self) -> Vec<String> {
        match &self.tables {
            None => Vec::new(),
            Some(Tables::Count(count)) => (0..*count).map(|number| number.to_string()).collect(),
            Some(Tables::Suffixes(suffixes)) => suffixes.iter().map(ToString::to_string).collect(),
        }
    }

    fn check_tables(&self) -> Result<()> {
        let suffixes = self.table_suffixes();
        ensure!(
            self.tables.is_none() || (1..=MOST_TABLES).contains(&suffixes.len()),
            "[attach.ledger] tables must be from 1 to {MOST_TABLES}"
        );
        let is_in_a_name = |suffix: &String| suffix.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        ensure!(suffixes.iter().all(is_in_a_name), "[attach.ledger] tables may hold only letters, digits and _");
        let distinct: BTreeSet<&String> = suffixes.iter().collect_ordered();
        ensure!(distinct.len() == suffixes.len(), "[attach.ledger] tables lists one twice, which would count it twice");
        Ok(())
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub struct Outbox {
    pub pending: Option<Statement>,
    pub replay: Option<Statement>,
}

impl Attach {
    fn statements(&self) -> Vec<(&'static str, &Statement, &'static [Placeholder])> {
        use Placeholder::{Bucket, Buyers, Orders, Sale, Units};
        let Ledger { stock, total, sold, buyers, placed, restock, .. } = &self.ledger;
        let Outbox { pending, replay } = &self.outbox;
        let sales = if let Sales::Query(query) = &self.sales { Some(query) } else { None };
        let all: [(_, _, &[Placeholder]); 9] = [
            ("[attach] sales", sales, &[]),
            ("[attach.ledger] stock", stock.as_ref(), &[Sale]),
            ("[attach.ledger] total", total.as_ref(), &[Sale]),
            ("[attach.ledger] sold", sold.as_ref(), &[Sale]),
            ("[attach.ledger] buyers", buyers.as_ref(), &[Sale]),
            ("[attach.ledger] placed", placed.as_ref(), &[Sale, Buyers, Orders]),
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
            let is_allowed = |slot: &Slot| match slot.placeholder {
                Placeholder::Column(_) => slot.is_quoted || !allowed.is_empty(),
                _ => allowed.contains(&slot.placeholder),
            };
            if let Some(stray) = statement.parsed(dialect).context(name)?.slots().find(|slot| !is_allowed(slot)) {
                bail!("{name} cannot use {}", stray.placeholder.name());
            }
            ensure!(
                !statement.is_sharded(dialect) || self.ledger.tables.is_some(),
                "{name} uses <table>, so add tables = N under [attach.ledger]"
            );
        }
        let Ledger { restock, placed, .. } = &self.ledger;
        ensure!(
            restock.iter().all(|sql| sql.has(Placeholder::Units, dialect)),
            "[attach.ledger] restock must use <units>"
        );
        ensure!(
            placed.iter().all(|sql| sql.has(Placeholder::Buyers, dialect) != sql.has(Placeholder::Orders, dialect)),
            "[attach.ledger] placed must use IN (<buyers>) or IN (<orders>)"
        );
        Ok(())
    }

    fn check_identity(&self) -> Result<()> {
        let mut orders = self.queues.iter().filter_map(Queue::followed);
        let guards = &self.redis.clear_before_replay;
        let fills = |order: &OrderFields, guard: &Place| {
            (order.id.is_some() || !guard.has(Placeholder::Order))
                && (order.buyer.is_some() || !guard.has(Placeholder::Buyer))
        };
        ensure!(
            orders.clone().all(|order| guards.iter().all(|guard| fills(order, guard))),
            "[attach.redis] clear_before_replay needs each queue's order to have id for <order>, and buyer for <buyer>"
        );
        ensure!(
            matches!(self.sales, Sales::Query(_)) || orders.clone().all(|order| order.matches.is_empty()),
            "[attach] sales must be a query, because a queue's match compares its columns"
        );
        match self.placed_by() {
            Some(Identity::Order) if !self.reads_orders() => bail!(
                "[attach.ledger] placed uses <orders>, so it needs a queue whose messages are read: one with an order, and on RabbitMQ one of dead letters. Otherwise, use <buyers>"
            ),
            Some(Identity::Order) => ensure!(
                orders.all(|order| order.id.is_some()),
                "[attach.ledger] placed uses <orders>, so the order of each queue that is read needs an id"
            ),
            Some(Identity::Buyer) => ensure!(
                orders.all(|order| order.buyer.is_some()),
                "[attach.ledger] placed uses <buyers>, so each queue's order needs a buyer. For ids alone, use <orders>"
            ),
            None => {}
        }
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
        self.ledger.check_tables()?;
        self.check_queues(config)?;
        self.check_identity()?;
        ensure!(self.free_after.as_secs() <= 86_400, "[attach] free_after must be at most 24h");
        ensure!((100..=600_000).contains(&self.grace.as_millis()), "[attach] grace must be from 100ms to 10m");
        ensure!(
            (1..=limits::QUANTITY).contains(&self.units_per_message),
            "[attach] units_per_message must be 1 or more"
        );
        self.redis.check()
    }

    /// The queues that carry orders to the ledger.
    pub fn consumed_queues(&self) -> impl Iterator<Item = &Queue> {
        self.queues.iter().filter(|queue| !queue.is_dead_letters)
    }

    pub fn follows_messages(&self) -> bool {
        self.consumed_queues().any(|queue| queue.followed().is_some())
    }

    /// Whether Stockroom reads messages that a replay can send again.
    pub fn reads_orders(&self) -> bool {
        self.follows_messages() || self.queues.iter().any(Queue::is_moved_from)
    }

    pub fn placed_by(&self) -> Option<Identity> {
        let placed = self.ledger.placed.as_ref()?;
        let dialects = [Dialect::MySql, Dialect::Postgres, Dialect::Sqlite];
        let by_order = dialects.into_iter().any(|dialect| placed.has(Placeholder::Orders, dialect));
        Some(if by_order { Identity::Order } else { Identity::Buyer })
    }

    /// Whether the buyers in Redis can be matched with the buyers named in queued messages.
    pub fn compares_buyers(&self) -> bool {
        self.redis.buyers.is_some() && self.queues.iter().filter_map(Queue::followed).all(|order| order.buyer.is_some())
    }

    /// Whether the ledger says what is left.
    pub fn has_ledger_stock(&self) -> bool {
        self.ledger.stock.is_some()
            || (self.ledger.sold.is_some() && (self.ledger.total.is_some() || self.redis.stock.sold.is_some()))
    }

    pub fn can_repair(&self) -> bool {
        self.has_ledger_stock() && !self.redis.stock.is_list
    }

    /// The next setting to add so that verdicts are proved even under load, or `None` if they already are.
    pub fn lacks_for_proof(&self) -> Option<&'static str> {
        let mut unread = self.consumed_queues().filter(|queue| queue.followed().is_none());
        if !self.has_ledger_stock() {
            Some("[attach.ledger] stock")
        } else if self.consumed_queues().next().is_none() {
            Some("[[attach.queues]]")
        } else if self.ledger.placed.is_none() {
            Some("[attach.ledger] placed")
        } else {
            unread.any(|queue| queue.broker != Broker::RabbitMq).then_some("[[attach.queues]] order")
        }
    }

    pub fn offers(&self) -> Offers {
        let stock = self.ledger.stock.is_some();
        let sold = self.ledger.sold.is_some();
        let total = self.ledger.total.is_some() || self.redis.stock.sold.is_some();
        let has_consumers = self.consumed_queues().next().is_some();
        let names_lost = self.ledger.placed.is_some() && (self.reads_orders() || self.compares_buyers());
        let counts_buyers = self.redis.buyers.is_some() && self.redis.key_for_each_buyer().is_none();
        let counted = self.has_ledger_stock() || (sold && counts_buyers);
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
            (Offer::Replay, self.outbox.replay.is_some() || (names_lost && self.reads_orders())),
            (Offer::OutboxReplay, self.outbox.replay.is_some()),
            (Offer::Repair, self.can_repair()),
            (Offer::ReplayOrders, names_lost && self.reads_orders()),
            (Offer::RepairOrders, self.can_repair()),
            (Offer::SignOffOrders, names_lost),
            (Offer::MissingStock, self.has_ledger_stock()),
            (Offer::Selling, true),
            (Offer::Restock, self.ledger.restock.is_some()),
            (Offer::Withdraw, self.ledger.restock.is_some() && !self.redis.stock.is_list),
            (Offer::Pause, self.redis.pause.is_some() || !self.redis.stock.is_list),
            (Offer::InDoubt, self.ledger.restock.is_some()),
        ];
        offers.into_iter().filter(|offer| offer.1).map(|offer| offer.0).collect_ordered()
    }
}
