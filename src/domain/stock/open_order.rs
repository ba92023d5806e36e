//! An order that was accepted and is not placed, in either kind of system.

use std::{collections::BTreeMap, sync::Arc};

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis, Units,
    ids::SaleId,
    sorting::MergeSort,
    text::language::{phrase, say, tr},
};

/// Worst first.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// Its message is finished, and it has no row
    Lost,
    /// Redis accepted it, and it has no message and no row
    Unsent,
    /// A consumer has its message, or has only just finished it
    Held,
    /// Its message waits, or is delayed on purpose
    Queued,
    /// It has no row, and its units are not missing from Redis
    Returned,
}

impl State {
    /// Whether it will not be placed unless somebody acts.
    pub fn is_loss(self) -> bool {
        self <= Self::Unsent
    }

    pub fn name(self) -> &'static str {
        say(match self {
            Self::Lost => phrase!("lost"),
            Self::Unsent => phrase!("unsent"),
            Self::Held => phrase!("held"),
            Self::Queued => phrase!("queued"),
            Self::Returned => phrase!("returned"),
        })
    }

    pub fn meaning(self) -> &'static str {
        say(match self {
            Self::Lost => phrase!("The queue is past this order's message, and the ledger has no row for it."),
            Self::Unsent => phrase!("Redis accepted this order, and it has no row and no message to send again."),
            Self::Held => phrase!("A consumer has this order's message, or has only just finished it."),
            Self::Queued => phrase!("This order is on its way to the ledger."),
            Self::Returned => {
                phrase!("This order has no row and holds no stock, as when it is turned down or cancelled.")
            }
        })
    }
}

/// The action that would put an order right if it ran now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    Replay,
    /// `repair --free`.
    Free,
    /// A repair, which acknowledges the message of an order that has its row.
    Repair,
}

impl Remedy {
    pub fn name(self) -> &'static str {
        say(match self {
            Self::Replay => phrase!("replay"),
            Self::Free => phrase!("free"),
            Self::Repair => phrase!("repair"),
        })
    }

    fn advice(self) -> &'static str {
        say(match self {
            Self::Replay => phrase!("Replay it, which sends its message again."),
            Self::Free => phrase!("Free it, which gives the order up and puts its units back on sale."),
            Self::Repair => phrase!("Run repair, which acknowledges its message."),
        })
    }
}

/// When each store was last read for an order. It is `None` if that store has not been.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ReadAt {
    pub redis: Option<DateTime<Utc>>,
    pub queue: Option<DateTime<Utc>>,
    pub ledger: Option<DateTime<Utc>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenOrder {
    /// Its id, if that is known.
    pub order: Option<String>,
    pub sale: SaleId,
    pub buyer: Option<String>,
    pub units: Units,
    pub state: State,
    /// Its age when the list was made.
    pub age_ms: Millis,
    /// The ledger has a row for its id or its buyer, although its message is not finished.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_row: bool,
    /// How often its message has been delivered, where the queue says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<i64>,
    /// Where its latest message is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Whether Redis holds its buyer, if that was read.
    pub in_redis: Option<bool>,
    pub read_at: ReadAt,
    pub remedy: Option<Remedy>,
    /// Why its cure holds it back, and what would settle that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back: Option<Arc<str>>,
}

/// What one store holds of an order.
pub struct Evidence {
    pub store: &'static str,
    pub holds: String,
    pub read_at: Option<DateTime<Utc>>,
}

impl OpenOrder {
    /// What people and the cures call it: its id, or else its buyer.
    pub fn name(&self) -> &str {
        self.order.as_deref().or(self.buyer.as_deref()).unwrap_or_default()
    }

    /// Worst first, and then the oldest.
    pub fn sort(orders: &mut [Self]) {
        orders.merge_sort_by(|a, b| {
            (a.state, b.age_ms, &a.order, &a.buyer).cmp(&(b.state, a.age_ms, &b.order, &b.buyer))
        });
    }

    pub fn next_step(&self) -> String {
        match (self.remedy, &self.held_back) {
            (Some(remedy), _) => remedy.advice().into(),
            (None, Some(why)) => tr!("Its cure is held back. {why}", why),
            (None, None) if self.state.is_loss() => tr!("Settle it in the shop's own system, and then sign it off."),
            (None, None) => tr!("There is nothing to do."),
        }
    }

    fn in_queue(&self) -> String {
        let Some(place) = &self.message else { return tr!("No message was found for it.") };
        let stage = match self.state {
            State::Unsent => tr!("Its message is no longer at {place}.", place),
            State::Lost | State::Returned => tr!("Its message at {place} will not be delivered again.", place),
            State::Held => tr!("Its message at {place} was given to a consumer.", place),
            State::Queued => tr!("Its message at {place} is waiting.", place),
        };
        let again = self.deliveries.filter(|count| *count > 1).map(|n| tr!(" It was delivered {n} times.", n));
        stage + &again.unwrap_or_default()
    }

    pub fn evidence(&self) -> [Evidence; 3] {
        let unread = || tr!("It has not been read for this order.");
        let ReadAt { redis, queue, ledger } = self.read_at;
        let in_redis = match self.in_redis {
            Some(true) => tr!("It has the buyer among those who ordered."),
            Some(false) => tr!("It does not have the buyer among those who ordered."),
            None => unread(),
        };
        let in_ledger = match (self.has_row, ledger) {
            (true, _) => tr!("It has a row."),
            (false, Some(_)) => tr!("It has no row that places this order."),
            (false, None) => unread(),
        };
        [
            Evidence { store: "Redis", holds: in_redis, read_at: redis },
            Evidence { store: say("queue"), holds: queue.map_or_else(unread, |_| self.in_queue()), read_at: queue },
            Evidence { store: say("ledger"), holds: in_ledger, read_at: ledger },
        ]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenOrders {
    pub orders: Vec<OpenOrder>,
    /// Why the list may lack some, or have some in the wrong state.
    pub unread: Vec<String>,
    pub listed_at: DateTime<Utc>,
    /// How many orders of each state a recording had no room for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub left_out: BTreeMap<State, usize>,
}

impl OpenOrders {
    pub fn accepted_at(&self, order: &OpenOrder) -> DateTime<Utc> {
        self.listed_at - TimeDelta::milliseconds(order.age_ms)
    }

    pub fn count(&self, state: State) -> usize {
        let up_to = self.orders.partition_point(|order| order.state <= state);
        up_to - self.orders.partition_point(|order| order.state < state) + self.left_out.get(&state).unwrap_or(&0)
    }
}

/// The latest list of each sale that is being followed.
pub type OrderLists = BTreeMap<SaleId, Arc<OpenOrders>>;
