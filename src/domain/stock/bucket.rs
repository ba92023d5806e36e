//! One bucket's counters, as the ledger and as Redis hold them.

use crate::domain::{
    Millis, Units,
    ids::{Epoch, Seq},
    sale::{Pauses, Phase, Sale},
    stock::seen::Seen,
};

/// A bucket's counters in the ledger. `allotted − sold` always equals `issued − booked`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Book {
    pub epoch: Epoch,
    /// Redis has received this epoch, so from now on a missing key is drift.
    pub loaded: bool,
    /// The bucket's share of the sale's total. This and the next five span all epochs.
    pub allotted: Units,
    pub sold: Units,
    pub paid: Units,
    pub refunded: Units,
    /// The part of `refunded` that did not go back on sale, and so has left `allotted`.
    pub written_off: Units,
    pub refused_orders: i64,
    pub issued: Units,
    /// The part of `issued` whose journal entries have come back.
    pub settled: Units,
    pub booked: Units,
    pub refused: Units,
    /// Transfers out that have arrived, whether booked or refused.
    pub moved: Units,
    /// Sequence numbers that two different entries claimed.
    pub conflicts: i64,
    pub seen: Seen,
    /// The id of the entry at the persisted watermark.
    pub persisted_entry: String,
}

impl Book {
    pub fn stock(&self) -> Units {
        self.issued - self.booked
    }

    /// Debited units that have reached the ledger, whether booked or refused.
    pub fn arrived(&self) -> Units {
        self.booked + self.refused
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct SaleBooks {
    pub sale: Sale,
    /// The Redis primaries that have held the sale since it was last loaded or repaired.
    pub primaries: Vec<String>,
    pub books: Vec<Book>,
}

impl SaleBooks {
    pub fn lost_a_primary(&self, present: &[String]) -> bool {
        self.primaries.iter().any(|id| !present.contains(id))
    }

    /// Uses this machine's clock, which is accurate enough for choosing what to poll.
    pub fn is_closed(&self) -> bool {
        self.sale.phase(chrono::Utc::now().timestamp_millis()) == Phase::Closed
    }

    pub fn sum(&self, figure: impl Fn(&Book) -> i64) -> i64 {
        self.books.iter().map(figure).sum()
    }
}

/// A bucket's counters in Redis.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    pub epoch: Epoch,
    pub stock: Units,
    pub credited: Units,
    pub debited: Units,
    pub moved: Units,
    pub seq: Seq,
    pub published: Seq,
    /// The persisted watermark that the keeper last confirmed.
    pub confirmed: Seq,
    /// The debited units that the keeper has seen in the ledger.
    pub arrived: Units,
    /// No stock changes while a load or a repair is under way.
    pub fenced: bool,
    /// A repair set the fence, so a load does not remove it.
    pub repairing: bool,
    pub rules_version: i64,
    pub pauses: Pauses,
    /// The size of the smallest order that was recently refused for lack of stock. `wanted_at` is the time.
    pub wanted: Units,
    pub wanted_at: Millis,
    /// Until this time, `wanted` units that were moved here may not be moved again.
    pub held_until: Millis,
}

impl State {
    /// Units that `stock` holds beyond what its counters allow. Only a hand edit makes this other than 0.
    pub fn surplus(&self) -> Units {
        self.stock - (self.credited - self.debited)
    }

    /// Whether the scripts would let its stock change.
    pub fn is_sound(&self) -> bool {
        !self.fenced && self.surplus() == 0
    }
}

/// What reading a bucket's `:state` key found.
#[derive(Debug, Clone, PartialEq)]
pub enum Slot {
    Present(State),
    Missing,
    /// The key exists, but does not hold a valid bucket state.
    Garbled(String),
    /// Its node did not answer, which proves nothing.
    Unread(String),
}

impl Slot {
    pub fn state(&self) -> Option<&State> {
        match self {
            Self::Present(state) => Some(state),
            _ => None,
        }
    }

    /// The state, if it is of the epoch that `book` counts.
    pub fn matching(&self, book: &Book) -> Option<&State> {
        self.state().filter(|state| state.epoch == book.epoch)
    }
}
