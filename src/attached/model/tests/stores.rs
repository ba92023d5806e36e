//! A shop's three stores as plain data.

use std::collections::{BTreeMap, BTreeSet};

use rangemap::RangeSet;

use crate::{
    attached::model::{Key, observation::Placement},
    domain::{Millis, Units, ids::SaleId},
};

#[derive(Debug, Clone, Default)]
pub struct Stores {
    pub now: Millis,
    pub redis: Redis,
    pub partitions: Vec<Partition>,
    /// RabbitMQ's dead letters, by a number that no two of them have shared.
    pub dead_letters: BTreeMap<usize, Message>,
    pub ledger: Ledger,
    /// The replica that Stockroom reads instead of the ledger, and the time up to which it has replicated.
    pub replica: Option<(Ledger, Millis)>,
    /// Rows of transactions that are open.
    pub uncommitted: Vec<Row>,
    pub has_unique_key: bool,
    pub other_groups: Vec<String>,
    /// The ledger writes its ids in a form that no lookup finds.
    pub ids_differ: bool,
    pub maps_rows: bool,
    pub is_down: bool,
    pub redis_restarts: u32,
    /// Its streams do not say whether entries were deleted.
    pub is_redis_6: bool,
    pub hides_decisions: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Redis {
    pub stock: BTreeMap<SaleId, Units>,
    pub buyers: BTreeMap<SaleId, BTreeSet<String>>,
    /// Each buyer's number of orders, in a shop that counts them.
    pub counts: Option<BTreeMap<(SaleId, String), i64>>,
    /// The sales whose sold-out flag is set.
    pub flagged: BTreeSet<SaleId>,
    pub sorts_buyers: bool,
    pub deletes_at_zero: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Partition {
    pub messages: Vec<Message>,
    /// Messages before this offset are delivered. On a queue that does not report `pending`, they are also committed.
    pub passed: usize,
    pub pending: BTreeMap<usize, Pending>,
    /// Its broker is down, and so it is not listed.
    pub is_unlisted: bool,
    /// It holds RocketMQ's half messages.
    pub is_half: bool,
    pub decided: RangeSet<i64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Pending {
    pub delivered_at: Millis,
    pub is_consumer_alive: bool,
    pub count: i64,
}

#[derive(Debug, Clone)]
pub struct Message {
    /// The order's true number, whatever the message says.
    pub number: usize,
    pub order: Placement,
    pub sent_at: Millis,
    pub is_deleted: bool,
    /// It is a cancellation of the order, and not the order.
    pub is_other_event: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Ledger {
    pub total: BTreeMap<SaleId, Units>,
    pub column: BTreeMap<SaleId, Units>,
    pub rows: Vec<Row>,
}

#[derive(Debug, Clone)]
pub struct Row {
    pub number: usize,
    pub sale: SaleId,
    pub buyer: String,
    /// Zero once it is cancelled.
    pub units: Units,
}

impl Redis {
    /// Changes the buyer's count. Returns whether they have none left, which is always so in a shop that keeps no counts.
    pub fn count(&mut self, sale: &SaleId, buyer: &str, orders: i64) -> bool {
        let Some(counts) = &mut self.counts else { return true };
        let count = counts.entry((sale.clone(), buyer.into())).or_default();
        *count = (*count + orders).max(0);
        *count == 0
    }
}

impl Row {
    pub fn has(&self, key: &Key) -> bool {
        match key {
            Key::Order(id) => id.parse() == Ok(self.number),
            Key::Buyer(buyer) => self.buyer == *buyer,
        }
    }
}

impl Ledger {
    pub fn of<'a>(&'a self, sale: &'a SaleId) -> impl Iterator<Item = &'a Row> {
        self.rows.iter().filter(move |row| row.sale == *sale)
    }

    pub fn sold(&self, sale: &SaleId) -> Units {
        self.of(sale).map(|row| row.units).sum()
    }
}

impl Partition {
    pub fn backlog(&self) -> i64 {
        (self.messages.len() - self.passed + self.pending.len()) as i64
    }
}
