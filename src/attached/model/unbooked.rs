//! Detects a consumer that books nothing. An order without a row raises no alert if its units are not missing from
//! Redis, as in a shop that changes SQL first, or that puts the units back when an insert fails. A long run of them does.

use serde::{Deserialize, Serialize};

use super::{
    observation::Purpose,
    order::{Fate, Order},
    queues::Queues,
    sale::Sale,
};
use crate::domain::{Millis, Units};

/// A healthy shop may turn down fewer orders than this in a row, however slowly they come.
const SHORTEST_RUN: i64 = 10;
/// A run is over once it has not grown for this long.
const LASTS: Millis = 600_000;

/// The latest run of returned orders that the ledger had stock for. Its times are when the orders were sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Unbooked {
    /// An order was placed, or the ledger had no stock, at this time.
    after: Millis,
    first: Millis,
    last: Millis,
    orders: i64,
}

impl Unbooked {
    /// Leaves out the orders that were sent up to `at`.
    pub fn begin_after(&mut self, at: Millis) {
        self.after = self.after.max(at);
        if self.first <= self.after {
            *self = Self { after: self.after, ..Self::default() };
        }
    }

    /// The time from the run's first order to its last.
    pub fn span(&self, now: Millis) -> Millis {
        if self.orders >= SHORTEST_RUN && now - self.last < LASTS { self.last - self.first } else { 0 }
    }
}

impl Sale {
    pub(super) fn follow_unbooked(&mut self, left: Option<Units>, is_first_reading: bool, at: Millis, queues: &Queues) {
        let run = &mut self.selling.activity.unbooked;
        // A few units may have come back only after the sale had sold out and refused the earlier orders.
        let needed = self.largest_order.max(1) * if is_first_reading { SHORTEST_RUN } else { 1 };
        if left.is_some_and(|left| left < needed) {
            run.begin_after(at);
        }
        run.begin_after(self.selling.adjusted_at.unwrap_or(0));
        let counted = run.after.max(run.last);
        let decided = self.returned.values().rev().take_while(|order| order.accepted_at > counted);
        let seeming = self.orders.values().filter(|order| order.fate == Fate::SeemsReturned);
        // Where messages are not read, the orders that get their rows go unseen, so the others show no run.
        let is_new = |order: &&Order| {
            let was_read = order.copies.iter().any(|copy| queues.purpose(copy) == Purpose::Delivery);
            was_read && order.accepted_at > counted && !order.is_from_history
        };
        for order in decided.chain(seeming).filter(is_new) {
            run.first = if run.orders == 0 { order.accepted_at } else { run.first.min(order.accepted_at) };
            run.last = run.last.max(order.accepted_at);
            run.orders += 1;
        }
    }
}
