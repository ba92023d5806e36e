//! The feed of order changes, and the cursor that a reader keeps in it.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis, Units,
    stock::order::{Order, OrderStatus},
    text,
};

/// The format version of a message on the changes topic.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OrderChange {
    /// From 1, without a gap, in the order of commits.
    pub seq: i64,
    pub order_id: String,
    pub sale: String,
    pub buyer: String,
    pub quantity: Units,
    pub status: OrderStatus,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restocked: Option<bool>,
    pub at: DateTime<Utc>,
}

/// As the ledger holds it: the fields of `OrderChange` after `seq`, in a JSON array.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Logged(
    pub String,
    pub String,
    pub String,
    pub Units,
    pub OrderStatus,
    pub String,
    pub Option<bool>,
    pub Millis,
);

impl Logged {
    pub fn of(order: Order) -> Self {
        let at = order.settled_at.unwrap_or(order.booked_at).timestamp_millis();
        Self(order.order_id, order.sale, order.buyer, order.quantity, order.status, order.note, order.restocked, at)
    }

    /// Converts the change to an order, using the time of the change as the booking time.
    pub fn into_order(self) -> Order {
        let Self(order_id, sale, buyer, quantity, status, note, restocked, at) = self;
        let settled_at = (status != OrderStatus::Unpaid).then(|| text::time(at));
        Order {
            order_id,
            sale,
            buyer,
            quantity,
            status,
            note,
            entry_id: String::new(),
            booked_at: text::time(at),
            settled_at,
            restocked,
        }
    }

    pub fn numbered(self, seq: i64) -> OrderChange {
        let Self(order_id, sale, buyer, quantity, status, message, restocked, at) = self;
        OrderChange { seq, order_id, sale, buyer, quantity, status, message, restocked, at: text::time(at) }
    }
}

impl From<OrderChange> for Logged {
    fn from(change: OrderChange) -> Self {
        let OrderChange { order_id, sale, buyer, quantity, status, message, restocked, at, .. } = change;
        Self(order_id, sale, buyer, quantity, status, message, restocked, at.timestamp_millis())
    }
}

/// One transaction's changes, as Redis keeps them until Kafka has them. New orders that came through Kafka are left out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Mirrored<L = Logged> {
    pub v: u32,
    pub first: i64,
    pub last: i64,
    pub changes: Vec<L>,
    /// If orders are left out: the journal entries that hold them, in the order of the feed, and when they were booked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booked: Option<(Vec<String>, Millis)>,
}

impl<L> Mirrored<L> {
    /// A transaction that only repeats an order's state has no numbers.
    pub fn numbers(&self) -> std::ops::RangeInclusive<i64> {
        self.first..=self.last
    }

    pub fn count(&self) -> usize {
        (self.last + 1 - self.first).max(0) as usize
    }
}

/// The last change that a reader received. `logged_at` detects a ledger that was restored from a backup
/// and has reused the number for another change.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cursor {
    pub seq: i64,
    pub logged_at: Option<Millis>,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.seq)?;
        self.logged_at.map_or(Ok(()), |at| write!(f, "-{at}"))
    }
}

impl FromStr for Cursor {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> Result<Self> {
        let number = |digits: &str| {
            let number = digits.parse::<i64>().ok().filter(|number| (0..1 << 53).contains(number));
            number.context("it is neither a `next` that this route gave, nor a change's `seq`")
        };
        match typed.split_once('-') {
            Some((seq, at)) => Ok(Self { seq: number(seq)?, logged_at: Some(number(at)?) }),
            None => Ok(Self { seq: number(typed)?, logged_at: None }),
        }
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub changes: Vec<OrderChange>,
    pub next: Cursor,
}

/// The feed cannot go on from a cursor without missing or confusing changes.
#[derive(Debug, Clone, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum BrokenFeed {
    #[error(
        "the ledger does not have the change that this cursor names: it was restored, or it is another one. Read again from the start"
    )]
    Rewound,
    #[error("the ledger was edited: the changes after {0} are missing from it")]
    Gap(i64),
}
