//! Detects a consumer that books nothing. An order without a row raises no alert if its units are not missing from
//! Redis, as in a shop that changes SQL first, or that puts the units back when an insert fails. A long run of them does.

use serde::{Deserialize, Serialize};

use crate::domain::Millis;

/// A healthy shop may turn down fewer orders than this in a row, however slowly they come.
pub const SHORTEST_RUN: i64 = 10;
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

    /// Orders that were sent up to this time are counted already, or left out.
    pub fn counted_up_to(&self) -> Millis {
        self.after.max(self.last)
    }

    pub fn add(&mut self, sent_at: Millis) {
        self.first = if self.orders == 0 { sent_at } else { self.first.min(sent_at) };
        self.last = self.last.max(sent_at);
        self.orders += 1;
    }

    /// The time from the run's first order to its last.
    pub fn span(&self, now: Millis) -> Millis {
        if self.orders >= SHORTEST_RUN && now - self.last < LASTS { self.last - self.first } else { 0 }
    }
}
