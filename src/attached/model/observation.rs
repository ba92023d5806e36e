//! The facts that collectors give the model. Each time is the collector's clock, in milliseconds.

use std::collections::{BTreeMap, HashMap, HashSet};

use rangemap::RangeSet;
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
    /// A followed queue's partitions just after Redis is read, with their new messages.
    Messages {
        queue: usize,
        batches: Vec<Batch>,
    },
    /// The messages that were checked, and those of them that have been deleted.
    Deleted {
        asked: Vec<Position>,
        gone: Vec<Position>,
    },
    /// The backlog of a queue whose messages cannot be read.
    Depth {
        queue: usize,
        depth: Depth,
    },
    /// The ledger's stock as a poll for the screen saw it. It can only mark the sale to be examined sooner.
    LedgerPoll {
        sale: SaleId,
        left: Units,
    },
    History {
        sale: SaleId,
        history: History,
    },
    /// The other events about the lost orders, however old. `None` if the queues were too long to search.
    OtherEvents(Option<Vec<(Millis, Placement)>>),
    Safeguards(Safeguards),
    /// The readings of the ledger and Redis. This is the last observation of a round.
    Stores(Stores),
}

/// A position in a partition. A Redis stream id uses both numbers, and other queues only the second.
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

/// A message's location. `queue` is the queue's index in the config.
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

/// A partition's offsets: where it starts and ends, and how far its consumer group has got.
#[derive(Debug, Clone, Default)]
pub struct Extent {
    pub partition: String,
    /// The partition's broker, if a broker of this kind can drop out of the route without an error.
    pub broker: Option<String>,
    pub purpose: Purpose,
    /// Messages below this offset have been deleted.
    pub start: Offset,
    /// The group has finished everything below this, apart from `pending`.
    pub passed: Offset,
    /// `None` if the queue does not say which messages a consumer has.
    pub pending: Option<BTreeMap<Offset, Delivery>>,
    pub end: Offset,
    /// If this is past `end`, an open transaction hides the messages between the two.
    pub horizon: Offset,
    /// Single messages up to here may have been deleted.
    pub deleted_up_to: Offset,
    /// The id of the Redis process that holds a stream. A restart or a failover changes it.
    pub server: Option<String>,
    /// How long after `passed` moves a message can still come back, as with a consumer that commits on delivery.
    pub redelivers_within: Millis,
    /// How long a healthy shop may leave a message undecided here, if it waits for a decision and not for a time.
    pub decided_within: Option<Millis>,
    /// The messages that have been decided, which are finished even if they come after `passed`.
    pub decided: RangeSet<i64>,
    /// A message that is listed as undecided may have been rolled back already.
    pub hides_decisions: bool,
}

/// A message that a consumer has, and has not acknowledged.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Delivery {
    /// The time since the message was last delivered.
    pub idle: Millis,
    /// The time since its consumer was last active.
    pub consumer_idle: Millis,
    pub count: i64,
}

/// A partition, and its messages up to `next`.
pub struct Batch {
    pub extent: Extent,
    pub messages: Vec<MessageSummary>,
    pub next: Offset,
}

#[derive(Debug, Clone)]
pub struct MessageSummary {
    pub offset: Offset,
    pub sent_at: Option<Millis>,
    /// When a delayed message is due for delivery.
    pub due_at: Option<Millis>,
    /// A checksum of the body, to tell a duplicate from a different message about the same order.
    pub digest: u32,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Order(Placement),
    /// The message does not match the queue's `where` or `tags`. It comes with as much of an order as it has.
    OtherEvent(Placement),
    Unreadable,
}

/// The order in a message.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Placement {
    pub id: Option<String>,
    pub buyer: Option<String>,
    /// The units ordered from each sale.
    pub lines: Vec<(SaleId, Units)>,
    /// How many more units it holds, if a field that is named like a quantity and is not mapped is one.
    pub unmapped_units: Units,
}

#[derive(Debug, Clone, Default)]
pub struct Depth {
    /// The number of unfinished messages, as far as the queue reports them.
    pub backlog: i64,
    /// Whether `backlog` includes messages that are delivered but not acknowledged.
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
    /// The messages of each order or buyer that has fewer rows than messages, oldest first.
    pub unmatched: Vec<(Key, Vec<(Position, MessageSummary)>)>,
    /// The suspects who have a message. Unless it is among `unmatched`, its row exists and no longer counts.
    pub earlier_buyers: Vec<String>,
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
    /// One entry for each queue in the config.
    pub queues: Vec<ResendAudience>,
    pub writers: Writers,
}

/// Who would get a message that was sent to a queue again, and what the queue may hide.
#[derive(Debug, Clone, Default)]
pub struct ResendAudience {
    pub other_groups: Vec<String>,
    /// Why `other_groups` could not be read.
    pub unknown: Option<Sentence>,
    /// A message can be sent to the mapped group alone.
    pub can_single_out: bool,
    /// The application chooses the stream's entry ids itself, and leaves none free for a replay.
    pub has_no_free_id: bool,
    /// Why the queue could still deliver an order that Stockroom cannot see.
    pub hidden: Option<Sentence>,
}

/// The ledger's open transactions.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Writers {
    #[default]
    None,
    /// These orders have a row that is not committed.
    Holding(HashSet<(SaleId, Key)>),
    /// A transaction that writes orders is open, or open transactions cannot be seen.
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
    /// The replica has every commit up to this time.
    pub has_passed: Option<Millis>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Collection {
    Set,
    SortedSet,
    Hash,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct InRedis {
    /// Each bucket's stock, including parked units. `None` means that the key is missing.
    pub buckets: Vec<Option<Units>>,
    /// Why the stock could not be read.
    pub unread: Option<Sentence>,
    /// Why a key counts as missing, with its name.
    pub missing: Option<Sentence>,
    pub parked: Option<Units>,
    pub buyers: Option<i64>,
    /// The type of the key that holds the buyers, if it exists.
    pub buyers_are_in: Option<Collection>,
    /// The units on sale that the shop's sold-out flag keeps from buyers.
    pub behind_flag: Units,
    /// The number of buyers who arrived while the stock was being read.
    pub buyers_meanwhile: i64,
}

impl InRedis {
    /// The total stock. A negative bucket is oversold, and counts as zero.
    pub fn stock(&self) -> Units {
        self.buckets.iter().flatten().map(|units| *units.max(&0)).sum()
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct InLedger {
    /// The stock column: by bucket if the ledger has Redis's buckets, and otherwise one figure.
    pub column: Option<Vec<Units>>,
    pub total: Option<Units>,
    /// Whether `total` came from Redis. If so, it does not override the stock column.
    pub is_total_from_redis: bool,
    pub sold: Option<Units>,
    pub outbox: Option<Outbox>,
    /// Why a figure that is mapped could not be read.
    pub unread: Option<Sentence>,
    /// How long the ledger queries for this sale took.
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

    /// The ledger's stock. Total minus sold is preferred to the stock column, which may be wrong.
    pub fn left(&self) -> Option<Units> {
        let by_rows = self.unsold().map(|units| units.max(0));
        if self.is_total_from_redis { self.column_sum().or(by_rows) } else { by_rows.or(self.column_sum()) }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Rows {
    /// The number of rows for each key that was looked up.
    pub counts: HashMap<Key, u32>,
    /// Rows came back whose id was not asked for.
    pub has_strays: bool,
}

/// The result of comparing all of Redis's buyers with the round's ledger snapshot.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    pub with_row: i64,
    pub without_row: HashSet<String>,
    /// Buyers were matched to messages instead of rows, because the ledger cannot be queried by buyer.
    pub is_by_messages: bool,
    /// Buyers who are not in Redis, each with the number of their rows, if they were sought.
    pub forgotten: HashMap<String, i64>,
    pub has_sought_forgotten: bool,
    /// Buyers who have more than one row.
    pub repeated: Vec<String>,
    pub counts: Counts,
    /// Why the buyers could not be read.
    pub unread: Option<Sentence>,
    pub cost: Millis,
}

/// How the values that Redis keeps for its buyers compare with their rows. It is empty for a set.
#[derive(Debug, Clone, Default)]
pub struct Counts {
    /// The number of buyers whose value is no higher than their rows.
    pub fitting: i64,
    /// Some buyer's value equals their several rows.
    pub has_fitting_repeat: bool,
    pub too_high: HashMap<String, Count>,
    /// By how many rows each buyer's value is too low, if forgotten buyers were sought.
    pub too_low: HashMap<String, i64>,
    /// The number of values that cannot be counts.
    pub others: i64,
    /// The rows of the buyers who are in Redis.
    pub rows: i64,
    /// All of the sale's rows, if forgotten buyers were sought.
    pub listed_rows: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct Count {
    pub in_redis: i64,
    pub rows: i64,
}

/// What Redis keeps for a buyer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mark {
    /// Only that they have ordered.
    Member,
    /// A number that is small enough to be a count.
    Number(u16),
    Other,
}

impl Counts {
    pub fn add(&mut self, buyer: &str, mark: Mark, rows: i64) {
        self.rows += rows;
        match mark {
            Mark::Member => {}
            Mark::Other => self.others += 1,
            Mark::Number(number) if i64::from(number) > rows => {
                self.too_high.insert(buyer.into(), Count { in_redis: number.into(), rows });
            }
            Mark::Number(number) => {
                self.fitting += 1;
                self.has_fitting_repeat |= number > 1 && i64::from(number) == rows;
            }
        }
    }
}
