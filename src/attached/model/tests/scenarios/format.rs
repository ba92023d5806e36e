//! What a scenario file may say: how its shop is built, the steps, and what is expected.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::Deserialize;

use crate::{
    attached::model::{Scope, Shop, shop::Queue},
    config::attach::{Broker, Identity, Missing},
    domain::{Millis, Units},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub scenario: Vec<Scenario>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    pub name: String,
    #[serde(default)]
    pub shop: Design,
    pub steps: Vec<Step>,
}

/// How a shop differs from one with a stream, a set of buyers, no order id and no unique key.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Design {
    pub total: Option<Units>,
    pub order_ids: bool,
    pub unique_key: bool,
    pub idempotent: bool,
    pub no_buyers: bool,
    pub key_for_each_buyer: bool,
    /// Redis counts each buyer's orders.
    pub counts_orders: bool,
    pub missing: Option<Missing>,
    /// The number of distinct buyers. The order after that many is the first buyer's second.
    pub buyers: Option<usize>,
    /// Each order also has a line in a second sale.
    pub two_lines: bool,
    pub units: Option<Units>,
    /// The units of a buyer's further orders, if they differ from the first.
    pub further_units: Option<Units>,
    /// The config does not map the field that holds the units.
    pub units_unmapped: bool,
    pub sql_first: bool,
    /// In a rush, so many orders have left Redis and have no message yet.
    pub sends_behind: usize,
    /// Its queue is on two RocketMQ brokers. Even orders go to the first.
    pub rocketmq: bool,
    /// On RocketMQ, odd orders are sent in transactions that are never decided.
    pub half_messages: bool,
    /// Stockroom may not read which half messages are decided.
    pub hides_decisions: bool,
    pub rabbitmq: bool,
    /// A RabbitMQ queue of dead letters is mapped.
    pub dead_letters: bool,
    /// Its cancellations name the order, and not the buyer.
    pub events_lack_buyer: bool,
    pub redis_6: bool,
    pub ids_differ: bool,
    pub other_groups: Vec<String>,
    pub tolerant_groups: Vec<String>,
}

/// A range of order numbers, such as "3" or "1-10".
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Orders(pub RangeInclusive<usize>);

impl TryFrom<String> for Orders {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (first, last) = text.split_once('-').unwrap_or((&text, &text));
        Ok(Self(first.parse()?..=last.parse()?))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Redis takes them, and nothing is sent.
    Accept(Orders),
    Send(Orders),
    /// Accept, then send.
    Sell(Orders),
    /// A consumer reads them, and dies.
    Abandon(Orders),
    /// A running consumer has failed on them for the fifth time.
    Fail(Orders),
    Acknowledge(Orders),
    /// Their rows are written in a transaction that stays open.
    Begin(Orders),
    Book(Orders),
    /// Book, then acknowledge.
    Consume(Orders),
    /// Sell, then consume.
    Place(Orders),
    /// The consumer rejects their latest messages, which become dead letters.
    DeadLetter(Orders),
    /// The shop sends an event for each that cancels it.
    SendCancellation(Orders),
    /// The odd ones leave only their half messages, because the shop has rolled them back.
    RollBackHalves(Orders),
    /// The broker records that the half messages of these odd orders were rolled back.
    RecordRollback(Orders),
    /// While this is set, an order is placed between any two steps of a reading.
    Rush(bool),
    DeleteRows(Orders),
    /// Their rows stay, and no longer count as sold.
    MarkCancelled(Orders),
    /// The shop puts their units back in Redis, and removes their buyers.
    GiveBack(Orders),
    ForgetBuyers(Orders),
    DeleteMessages(Orders),
    /// Redis goes back to before these orders, which are the latest: their units, their buyers and their messages.
    RollBack(Orders),
    /// Redis restarts without these orders, and the stream goes on with later ids.
    RestartWithout(Orders),
    RestartRedis(bool),
    /// One order is sent each second, and the consumer finishes it without a row or a change to Redis.
    DropEachSecond(Orders),
    /// Whether the run of returned orders is long enough to alert.
    NotBooking(bool),
    /// Redis restarts from a dump in which no consumer had been given these orders.
    Undeliver(Orders),
    /// Changes the counts of these orders' buyers by one each, and nothing else.
    CountUp(Orders),
    CountDown(Orders),
    AddToRedis(Units),
    AddToColumn(Units),
    /// The shop loads Redis's stock from the ledger, and with `true` its buyers too.
    Reload(bool),
    DeleteStockKey(bool),
    /// With `true`, Stockroom reads a replica that stops replicating from now on.
    Replica(bool),
    SecondBrokerDown(bool),
    StoresDown(bool),
    /// With `false`, Stockroom goes on from another machine.
    Restart(bool),
    /// A console is open for so many seconds.
    Watch(Millis),
    /// A console is open for so many rounds.
    Rounds(usize),
    SignOff(bool),
    Expect(Expected),
    /// The orders by state, as the console has them without any further reading.
    Listed(BTreeMap<String, usize>),
    /// The count of lost orders or "unknown", as the console has it without any further reading.
    Counted(String),
    /// The findings, as the console has them without any further reading.
    Advised(Vec<String>),
    Replay(Cure),
    Repair(Cure),
}

/// What `reconcile` and `orders list` must say of every sale.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Expected {
    pub states: BTreeMap<String, usize>,
    /// Each finding, as its kind, its units and its advice.
    pub findings: Vec<String>,
    /// Text expected in a doubt. The count of lost orders is then unknown, unless `findings` names some.
    pub doubt: Option<String>,
    /// The doubt leaves it known that no order is lost.
    pub none_is_lost: bool,
    /// Text expected in the cause of a finding.
    pub cause: Option<String>,
    pub estimate: bool,
    pub redis: Option<Units>,
    /// The counts in Redis of the first buyers.
    pub counts: Vec<i64>,
    pub in_flight: Option<Units>,
    /// Whether an order counts for `unpersisted_age`.
    pub is_late: Option<bool>,
}

/// What a cure is asked for, and what it must do.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Cure {
    pub only: Vec<String>,
    pub free: bool,
    pub accept_risk: bool,
    pub sends: usize,
    pub changes: Units,
    pub frees: usize,
    pub acknowledges: usize,
    pub restores: usize,
    pub holds: Vec<String>,
}

impl Cure {
    pub fn scope(&self) -> Scope {
        Scope {
            orders: self.only.iter().cloned().collect(),
            accepts_risk: self.accept_risk,
            frees: self.free,
            previewed: None,
        }
    }
}

impl Design {
    pub fn mapped(&self) -> Shop {
        let broker = match () {
            () if self.rocketmq => Broker::RocketMq,
            () if self.rabbitmq => Broker::RabbitMq,
            () => Broker::Stream,
        };
        let queue = Queue {
            name: "orders".into(),
            broker,
            is_followed: !self.rabbitmq,
            is_dead_letters: false,
            is_idempotent: self.idempotent,
            other_groups: self.tolerant_groups.clone(),
        };
        let (name, broker) = ("dead".into(), Broker::RabbitMq);
        let dead_letters = Queue { name, broker, is_followed: true, is_dead_letters: true, ..queue.clone() };
        Shop {
            flow: None,
            grace: 4_000,
            free_after: 120_000,
            units_per_message: 1,
            placed_by: Some(if self.order_ids { Identity::Order } else { Identity::Buyer }),
            has_ledger_stock: true,
            has_buyers: !self.no_buyers,
            has_buyers_by_bucket: false,
            has_key_for_each_buyer: self.key_for_each_buyer,
            missing: self.missing,
            clears_guards: false,
            lists_buyers: !self.no_buyers,
            has_outbox: false,
            has_other_events: false,
            can_repair: true,
            queues: [queue].into_iter().chain(self.dead_letters.then_some(dead_letters)).collect(),
        }
    }
}
