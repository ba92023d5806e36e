//! How a drawn shop is built, and how its config describes it.

use rand::{RngExt, rngs::StdRng};

use crate::{
    attached::model::{Shop, shop::Queue},
    config::attach::{Broker, Flow, Identity, Missing},
    domain::{Millis, Units},
};

pub const GRACE: Millis = 4_000;
pub const FREE_AFTER: Millis = 30_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cancels {
    Never,
    /// The consumer writes no row, and puts the units back.
    TurnsDown,
    DeletesRows,
    MarksRows,
}

/// What is drawn for a seed. Each includes those before it, so a seed that is kept as a test keeps its shop.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Draws {
    Design,
    Shapes,
    Rush,
}

/// How a shop keeps its state, where that changes what Stockroom can read or must do.
#[derive(Debug, Clone, Copy, Default)]
pub struct Shapes {
    pub has_key_for_each_buyer: bool,
    pub sorts_buyers: bool,
    /// A hash, or the key for each buyer, counts their orders.
    pub counts_orders: bool,
    pub deletes_at_zero: bool,
    pub loads_on_demand: bool,
    pub has_flag: bool,
    /// The consumer is idempotent only through a guard, which a replay clears.
    pub has_guard: bool,
    /// What the consumer drops goes to a RabbitMQ queue of dead letters.
    pub has_dead_letters: bool,
}

impl Shapes {
    pub fn draw(dice: &mut StdRng, design: &Design) -> Self {
        let [buyers, missing] = [0; 2].map(|_| dice.random_range(0..6));
        Self {
            has_key_for_each_buyer: design.has_buyers && buyers < 2,
            sorts_buyers: buyers == 2,
            deletes_at_zero: missing == 0,
            loads_on_demand: missing == 1,
            has_flag: dice.random_bool(0.15),
            has_guard: design.is_idempotent && dice.random_bool(0.5),
            has_dead_letters: design.broker == Broker::RabbitMq && dice.random_bool(0.6),
            counts_orders: design.has_buyers && buyers != 2 && dice.random_bool(0.5),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Design {
    pub shapes: Shapes,
    pub flow: Flow,
    pub declares_flow: bool,
    pub broker: Broker,
    pub identity: Identity,
    pub names_buyers: bool,
    pub orders_per_buyer: usize,
    pub has_buyers: bool,
    pub lists_buyers: bool,
    pub has_lines: bool,
    pub most_units: Units,
    pub has_unique_key: bool,
    /// The consumer looks for a committed row before it writes one.
    pub is_idempotent: bool,
    /// How long after its acknowledgement a row is written. Zero if the row comes first.
    pub writes_after: Millis,
    pub sends_within: Millis,
    pub cancels: Cancels,
    pub keeps_cancelled_buyers: bool,
    pub replica_lag: Option<Millis>,
    pub has_other_group: bool,
    pub ids_differ: bool,
    pub maps_rows: bool,
    pub order_every: Millis,
}

impl Design {
    pub fn draw(dice: &mut StdRng) -> Self {
        let flow = if dice.random_bool(0.85) { Flow::RedisFirst } else { Flow::SqlFirst };
        let broker = [Broker::Stream, Broker::Stream, Broker::RocketMq, Broker::RocketMq, Broker::RabbitMq]
            [dice.random_range(0..5)];
        let is_read = broker != Broker::RabbitMq;
        let identity = if is_read && dice.random_bool(0.5) { Identity::Order } else { Identity::Buyer };
        let names_buyers = identity == Identity::Buyer || dice.random_bool(0.8);
        let orders_per_buyer = if dice.random_bool(0.25) { 2 } else { 1 };
        let has_buyers = names_buyers && flow == Flow::RedisFirst && dice.random_bool(0.7);
        let can_be_unique = identity == Identity::Order || orders_per_buyer == 1;
        let has_unique_key = can_be_unique && dice.random_bool(0.5);
        Self {
            shapes: Shapes::default(),
            flow,
            declares_flow: dice.random_bool(0.4),
            broker,
            identity,
            names_buyers,
            orders_per_buyer,
            has_buyers,
            lists_buyers: has_buyers && dice.random_bool(0.5),
            has_lines: is_read && dice.random_bool(0.25),
            most_units: if is_read && dice.random_bool(0.25) { 3 } else { 1 },
            has_unique_key,
            is_idempotent: can_be_unique && !has_unique_key && dice.random_bool(0.3),
            writes_after: if dice.random_bool(0.3) { dice.random_range(100..2_500) } else { 0 },
            sends_within: if dice.random_bool(0.5) { dice.random_range(5..300) } else { 0 },
            cancels: [Cancels::Never, Cancels::Never, Cancels::TurnsDown, Cancels::DeletesRows, Cancels::MarksRows]
                [dice.random_range(0..5)],
            keeps_cancelled_buyers: dice.random_bool(0.3),
            replica_lag: dice.random_bool(0.15).then(|| dice.random_range(50..900)),
            has_other_group: is_read && dice.random_bool(0.1),
            ids_differ: is_read && dice.random_bool(0.03),
            maps_rows: dice.random_bool(0.5),
            order_every: [150, 400, 1_500][dice.random_range(0..3)],
        }
    }

    /// Makes it so busy and so slow to send that most readings find several orders between Redis and their messages.
    pub fn draw_rush(&mut self, dice: &mut StdRng) {
        self.order_every = [60, 150][dice.random_range(0..2)];
        self.sends_within = dice.random_range(100..900);
    }

    /// Without an id, a buyer's order that was dropped looks just like another buyer's that was taken back.
    pub fn hides_whose(&self) -> bool {
        self.identity == Identity::Buyer
            && self.orders_per_buyer > 1
            && matches!(self.cancels, Cancels::TurnsDown | Cancels::DeletesRows)
    }

    /// The shop as its config describes it.
    pub fn mapped(&self) -> Shop {
        let queue = Queue {
            name: "orders".into(),
            broker: self.broker,
            is_followed: self.broker != Broker::RabbitMq,
            is_dead_letters: false,
            is_idempotent: self.is_idempotent,
            other_groups: Vec::new(),
        };
        let dead_letters = Queue { name: "dead".into(), is_followed: true, is_dead_letters: true, ..queue.clone() };
        Shop {
            flow: self.declares_flow.then_some(self.flow),
            grace: GRACE,
            free_after: FREE_AFTER,
            units_per_message: 1,
            placed_by: Some(self.identity),
            has_ledger_stock: true,
            has_buyers: self.has_buyers,
            has_buyers_by_bucket: false,
            has_key_for_each_buyer: self.shapes.has_key_for_each_buyer,
            missing: self.shapes.loads_on_demand.then_some(Missing::Reloaded),
            clears_guards: self.shapes.has_guard,
            lists_buyers: self.lists_buyers,
            has_outbox: false,
            has_other_events: false,
            can_repair: true,
            queues: [queue].into_iter().chain(self.shapes.has_dead_letters.then_some(dead_letters)).collect(),
        }
    }
}
