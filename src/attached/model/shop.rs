//! The shop's configuration, and the behaviour that has been learned from its data.

use serde::{Deserialize, Serialize};

use super::observation::Collection;
use crate::{
    config::{
        attach::{Attach, Broker, Flow, Identity, Missing},
        template::Placeholder,
    },
    domain::{Millis, Units},
};

/// The longest that a healthy shop takes from accepting a buyer to sending their message.
pub const SENT_WITHIN: Millis = 1_000;
/// If a consumer has not finished a message for this long, the orders behind it cannot be assumed to be in flight.
pub const STALLED_AFTER: Millis = 20_000;

/// The part of `[attach]` that bears on a verdict.
#[derive(Debug, Clone)]
pub struct Shop {
    pub flow: Option<Flow>,
    pub grace: Millis,
    pub free_after: Millis,
    pub units_per_message: Units,
    /// What `placed` finds a row by, if it is mapped.
    pub placed_by: Option<Identity>,
    pub has_ledger_stock: bool,
    /// Redis's buyers are mapped, and every message that is read names its buyer.
    pub has_buyers: bool,
    pub has_buyers_by_bucket: bool,
    /// Each buyer has a key of their own, so they cannot be counted, and a scan passes over the whole key space.
    pub has_key_for_each_buyer: bool,
    pub missing: Option<Missing>,
    /// A replay clears the consumer's guard against repeats, so it cannot rely on that guard.
    pub clears_guards: bool,
    /// The ledger's `buyers` is mapped.
    pub lists_buyers: bool,
    pub has_outbox: bool,
    /// A queue also carries messages that are not orders.
    pub has_other_events: bool,
    pub can_repair: bool,
    pub queues: Vec<Queue>,
}

#[derive(Debug, Clone)]
pub struct Queue {
    pub name: String,
    pub broker: Broker,
    /// Whether Stockroom reads the queue's messages, and not only its backlog.
    pub is_followed: bool,
    pub is_dead_letters: bool,
    pub is_idempotent: bool,
    pub other_groups: Vec<String>,
}

/// What has been learned about the shop. Unless a flag says otherwise, the first evidence sets it permanently.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Habits {
    pub deducts_in_redis_first: bool,
    /// A buyer has had two orders in one sale.
    pub allows_repeats: bool,
    /// The shop has turned an order down, or cancelled and deleted one, and put the units back.
    pub returns_orders: bool,
    /// The shop left a returned order's buyer in Redis, so a buyer's presence proves nothing.
    pub keeps_returned_buyers: bool,
    /// The shop removed a returned order's buyer from Redis, so a buyer who is present was not turned down.
    pub removes_returned_buyers: bool,
    /// An id from a message has matched a row, so the two are written alike.
    pub ids_match: bool,
    /// The type that the key of buyers had when it was last seen, so that it can be recreated if it goes missing.
    pub buyers_are_in: Option<Collection>,
    /// The values in a hash of buyers counted their orders when it was last scanned.
    pub counts_orders: bool,
    /// The buyers' numbers differed from their rows when the stock was last right.
    pub counts_differ: bool,
}

impl Queue {
    /// Whether a replay moves a message out of it, into a queue whose messages cannot be read.
    pub fn is_moved_from(&self) -> bool {
        self.broker == Broker::RabbitMq && self.is_followed
    }
}

impl Shop {
    pub fn of(config: &Attach) -> Self {
        let queue = |queue: &crate::config::attach::Queue| Queue {
            name: queue.name.clone(),
            broker: queue.broker,
            is_followed: queue.followed().is_some(),
            is_dead_letters: queue.is_dead_letters,
            is_idempotent: queue.is_idempotent,
            other_groups: queue.other_groups.clone(),
        };
        Self {
            flow: config.flow,
            grace: config.grace.as_millis() as Millis,
            free_after: config.free_after.as_millis() as Millis,
            units_per_message: config.units_per_message,
            placed_by: config.placed_by(),
            has_ledger_stock: config.has_ledger_stock(),
            has_buyers: config.compares_buyers(),
            has_buyers_by_bucket: config.redis.buyers.as_ref().is_some_and(|place| place.has(Placeholder::Bucket)),
            has_key_for_each_buyer: config.redis.key_for_each_buyer().is_some(),
            missing: config.redis.stock.missing,
            clears_guards: !config.redis.clear_before_replay.is_empty(),
            lists_buyers: config.ledger.buyers.is_some(),
            has_outbox: config.outbox.pending.is_some(),
            has_other_events: config.queues.iter().any(|queue| queue.has_other_events()),
            can_repair: config.can_repair(),
            queues: config.queues.iter().map(queue).collect(),
        }
    }

    pub fn identity(&self) -> Identity {
        self.placed_by.unwrap_or(Identity::Buyer)
    }

    /// Whether a queue of orders is mapped. Without one, a stalled consumer looks like a shortfall.
    pub fn has_queue(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_dead_letters)
    }

    pub fn follows_messages(&self) -> bool {
        self.queues.iter().any(|queue| queue.is_followed && !queue.is_dead_letters)
    }

    /// The indexes of the order queues whose messages are not read.
    pub fn unfollowed(&self) -> impl Iterator<Item = usize> {
        let queues = self.queues.iter().enumerate();
        queues.filter(|(_, queue)| !queue.is_followed && !queue.is_dead_letters).map(|(index, _)| index)
    }

    /// Whether a buyer in Redis who has no order can be found.
    pub fn can_scan_buyers(&self) -> bool {
        let is_by_messages = self.placed_by.is_some() && self.follows_messages();
        self.has_buyers && (self.placed_by == Some(Identity::Buyer) || self.lists_buyers || is_by_messages)
    }

    pub fn flow(&self, habits: &Habits) -> Option<Flow> {
        self.flow.or(habits.deducts_in_redis_first.then_some(Flow::RedisFirst))
    }
}
