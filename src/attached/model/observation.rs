//! The facts that collectors give the model. Each time is the collector's clock, in milliseconds.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::key::Key;
use crate::domain::{Millis, Units, ids::SaleId, text::sentence::Sentence};

pub enum Observation {
    /// The sales that the shop lists.
    Sales(Vec<SaleId>),
    /// A store did not answer, or refused.
    Down(Sentence),
    /// A followed queue's partitions, just before Redis is read.
    Positions {
        queue: usize,
        extents: Vec<Extent>,
    },
    /// The same just after, with the messages that are new.
    Messages {
        queue: usize,
        batches: Vec<Batch>,
    },
    /// Which of the messages that were asked about their queue no longer holds.
    Deleted {
        asked: Vec<Position>,
        gone: Vec<Position>,
    },
    /// A queue whose messages cannot be read.
    Depth {
        queue: usize,
        depth: Depth,
    },
    /// What a poll for the screen saw in the ledger. It can only make a sale a suspect.
    Glimpse {
        sale: SaleId,
        left: Units,
    },
    History {
        sale: SaleId,
        history: History,
    },
    Safeguards(Safeguards),
    /// It ends a round.
    Stores(Stores),
}

/// A position in a partition. A stream's has two parts, and the others only the second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub u64, pub u64);

impl std::fmt::Display for Offset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self(0, number) => write!(f, "{number}"),
            Self(time, number) => write!(f, "{time}-{number}"),
        }
    }
}

impl Offset {
    pub fn at(number: i64) -> Self {
        Self(0, number.max(0).unsigned_abs())
    }

    pub fn number(self) -> i64 {
        self.1.cast_signed()
    }

    pub fn next(self) -> Self {
        self.1.checked_add(1).map_or(Self(self.0.saturating_add(1), 0), |next| Self(self.0, next))
    }
}

/// Where a message is. `queue` is its place in the config.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    pub queue: usize,
    pub partition: String,
    pub offset: Offset,
}

/// From `from` up to, and not including, `to`.
#[derive(Debug, Clone)]
pub struct Range {
    pub partition: String,
    pub from: Offset,
    pub to: Offset,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// The group reads it.
    #[default]
    Delivery,
    /// The broker keeps messages here for a time, and then moves them on or drops them.
    Delay,
    DeadLetters,
}

/// How far a partition reaches, and how far its group has got.
#[derive(Debug, Clone, Default)]
pub struct Extent {
    pub partition: String,
    /// The broker that has it, where one can drop out of the list unnoticed.
    pub broker: Option<String>,
    pub purpose: Purpose,
    /// What lay below this has been deleted.
    pub start: Offset,
    /// The group has finished everything below this, apart from `pending`.
    pub passed: Offset,
    /// `None` if the queue does not say which messages a consumer has.
    pub pending: Option<BTreeMap<Offset, Delivery>>,
    pub end: Offset,
    /// If it is past `end`, an open transaction hides the messages up to here.
    pub horizon: Offset,
    /// Single messages up to here may have been deleted.
    pub deleted_up_to: Offset,
    /// How long after `passed` moves a message can still come back, as with a consumer that commits on delivery.
    pub redelivers_within: Millis,
}

/// A message that a consumer has, and has not acknowledged.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Delivery {
    /// Since it was last delivered.
    pub idle: Millis,
    /// Since its consumer last did anything.
    pub consumer_idle: Millis,
    pub count: i64,
}

/// A partition, and its messages up to `next`.
pub struct Batch {
    pub extent: Extent,
    pub messages: Vec<Sighting>,
    pub next: Offset,
}

#[derive(Debug, Clone)]
pub struct Sighting {
    pub offset: Offset,
    pub sent_at: Option<Millis>,
    /// A timer holds it back until then.
    pub due_at: Option<Millis>,
    /// Of its body, to tell a copy from another message about the same order.
    pub digest: u32,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Order(Placement),
    /// `where` or `tags` leaves it out.
    OtherEvent,
    Unreadable,
}

/// The order in a message.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Placement {
    pub id: Option<String>,
    pub buyer: Option<String>,
    /// One for each sale.
    pub lines: Vec<(SaleId, Units)>,
}

#[derive(Debug, Clone, Default)]
pub struct Depth {
    /// All that its consumers have yet to finish, as far as the queue tells.
    pub backlog: i64,
    /// It also counts what the consumers hold.
    pub is_complete: bool,
    /// How old the count may be.
    pub stale: Millis,
    pub has_consumers: bool,
    /// When the oldest waiting message was sent, if that is known and none awaits a retry.
    pub head_sent_at: Option<Millis>,
}

/// A sale's messages, read again from the start of every queue.
#[derive(Default)]
pub struct History {
    /// Those of each order or buyer that has fewer rows than messages, oldest first.
    pub unmatched: Vec<(Key, Vec<(Position, Sighting)>)>,
    /// How many different buyers the messages name, if all of them were read.
    pub buyers: Option<i64>,
    pub has_repeats: bool,
    pub cost: Millis,
}

/// What must be known before a cure, and is too costly to read in every round.
#[derive(Debug, Clone, Default)]
pub struct Safeguards {
    /// When the reading began.
    pub at: Millis,
    /// A unique key covers what `placed` finds a row by.
    pub has_unique_key: bool,
    /// For each queue of the config.
    pub queues: Vec<Audience>,
    pub writers: Writers,
}

/// Who would get a message that was sent to a queue again, and what the queue may hide.
#[derive(Debug, Clone, Default)]
pub struct Audience {
    pub other_groups: Vec<String>,
    /// Why `other_groups` could not be read.
    pub unknown: Option<Sentence>,
    /// A message can be sent to the mapped group alone.
    pub can_single_out: bool,
    /// The application numbers the entries itself, and leaves no number free.
    pub has_no_free_id: bool,
    /// Why it could still deliver an order that cannot be seen.
    pub hidden: Option<Sentence>,
}

/// The ledger's open transactions.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Writers {
    #[default]
    None,
    /// These orders have a row that is not committed.
    Holding(HashSet<(SaleId, Key)>),
    /// One that writes orders is open, or they cannot be seen.
    Unknown,
}

/// One snapshot of the ledger, and Redis as it was a moment later.
#[derive(Default)]
pub struct Stores {
    /// When the snapshot began.
    pub at: Millis,
    pub replica: Option<Replica>,
    pub redis: HashMap<SaleId, InRedis>,
    pub ledger: HashMap<SaleId, InLedger>,
    pub rows: HashMap<SaleId, Rows>,
    /// Whether Redis holds each buyer who was asked about.
    pub markers: HashMap<SaleId, HashMap<String, bool>>,
    pub scans: HashMap<SaleId, Scan>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Replica {
    pub name: String,
    /// It has every commit up to this time.
    pub has_passed: Option<Millis>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct InRedis {
    /// By bucket, with what a pause has parked. `None` is a key that is missing.
    pub buckets: Vec<Option<Units>>,
    /// Why the stock could not be read.
    pub unread: Option<Sentence>,
    /// Why a key counts as missing, with its name.
    pub missing: Option<Sentence>,
    pub parked: Option<Units>,
    pub buyers: Option<i64>,
    /// They are in a set, and not in a hash.
    pub has_set_of_buyers: bool,
    /// Buyers who came while the stock was read.
    pub buyers_meanwhile: i64,
}

impl InRedis {
    /// A bucket below zero is oversold, and takes nothing from the others.
    pub fn stock(&self) -> Units {
        self.buckets.iter().flatten().map(|units| *units.max(&0)).sum()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct InLedger {
    /// The stock column: by bucket if the ledger has Redis's buckets, and otherwise one figure.
    pub column: Option<Vec<Units>>,
    pub total: Option<Units>,
    /// `total` is Redis's, and so it overrules nothing.
    pub is_total_from_redis: bool,
    pub sold: Option<Units>,
    pub outbox: Option<Outbox>,
    /// Why a figure that is mapped could not be read.
    pub unread: Option<Sentence>,
    /// How long the ledger took over this sale.
    pub cost: Millis,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Outbox {
    pub pending: i64,
    pub oldest: Option<Millis>,
}

impl InLedger {
    pub fn column_sum(&self) -> Option<Units> {
        self.column.as_ref().map(|stocks| stocks.iter().map(|units| *units.max(&0)).sum())
    }

    pub fn unsold(&self) -> Option<Units> {
        Some(self.total? - self.sold?)
    }

    /// The rows overrule the stock column, which can be the figure that is wrong.
    pub fn left(&self) -> Option<Units> {
        let by_rows = self.unsold().map(|units| units.max(0));
        if self.is_total_from_redis { self.column_sum().or(by_rows) } else { by_rows.or(self.column_sum()) }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Rows {
    /// For each order that was asked about.
    pub counts: HashMap<Key, u32>,
    /// Rows came back whose id was not asked for.
    pub has_strays: bool,
}

/// All of Redis's buyers, against the same snapshot.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    pub with_row: i64,
    pub without_row: HashSet<String>,
    /// A message stood in for a row, as the ledger cannot be asked by buyer.
    pub is_by_messages: bool,
    /// Buyers who have a row and are not in Redis, if they were sought.
    pub forgotten: Vec<String>,
    pub has_sought_forgotten: bool,
    /// Buyers who have more than one row.
    pub repeated: Vec<String>,
    /// Why the buyers could not be read.
    pub unread: Option<Sentence>,
    pub cost: Millis,
}
