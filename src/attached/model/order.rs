//! One order's line in one sale, from its first sighting until it has a row or somebody ends it.

use serde::{Deserialize, Serialize};

use super::{
    observation::{Delivery, Offset},
    shop::STALLED_AFTER,
};
use crate::domain::{Millis, Units, ids::SaleId};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    /// No consumer has been given it.
    Undelivered,
    /// The group has not committed past it, and the queue does not say whether a consumer has it.
    Uncommitted,
    Delayed,
    Held(Delivery),
    /// The group has finished the message. The value is when that was first seen.
    Finished(Millis),
}

/// One of an order's messages. A retry, a replay or a repeated send adds another.
#[derive(Debug, Clone)]
pub struct Copy {
    /// The partition's index in `Queues::partitions`.
    pub partition: usize,
    pub offset: Offset,
    pub sent_at: Millis,
    pub due_at: Option<Millis>,
    pub digest: u32,
    /// Its units in this sale. Without an id, a buyer's messages may be different orders.
    pub units: Units,
    pub stage: Stage,
    /// When a later message was first seen to have its row, or the queue that it was moved to was seen empty.
    pub overtaken_at: Option<Millis>,
    pub is_gone: bool,
    /// Redis has restarted, failed over or gone back since this entry was last seen.
    pub may_be_rolled_back: bool,
    /// When a dead letter was, or may have been, moved back to its queue.
    pub moved_at: Option<Millis>,
    pub verified_at: Millis,
}

impl Copy {
    pub fn is_finished(&self) -> bool {
        matches!(self.stage, Stage::Finished(_))
    }

    /// Whether it may have been moved to a queue that has not been seen empty since.
    pub fn is_moving(&self) -> bool {
        self.moved_at.is_some() && self.overtaken_at.is_none()
    }

    /// Whether it is still among the dead letters, though a replay may have published it.
    pub fn may_be_left_over(&self) -> bool {
        self.moved_at.is_some() && !self.is_gone
    }

    pub fn delivery(&self) -> Option<Delivery> {
        if let Stage::Held(delivery) = self.stage { Some(delivery) } else { None }
    }
}

/// What the counters showed when an order was named as lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// Among several orders, some were lost and some taken back, and nothing shows which.
    Mixed,
    /// The counters were disturbed, so the shop may have taken it back.
    Unclear,
    /// Its units were missing from Redis, so the shop had not taken it back.
    UnitsMissing,
}

impl Evidence {
    /// Whether this replaces what another note says. One process may have seen a sign of a return that another missed.
    pub fn overrules(self, other: Self) -> bool {
        other != Self::Mixed && (self == Self::Mixed || self > other)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Loss {
    /// When it was first seen to be finished without a row.
    pub since: Millis,
    /// When this process learned of it.
    pub named_at: Millis,
    pub evidence: Evidence,
    /// The units that count as out of Redis for it.
    pub reserved: Units,
    pub resent_at: Option<Millis>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Fate {
    #[default]
    Open,
    /// Its units seem to be back in Redis. This is not final, because they may be another order's units.
    SeemsReturned,
    Lost(Loss),
}

/// Records when the queues whose messages cannot be read got past a buyer who has no message.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Passed {
    pub at: Millis,
    pub is_certain: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Order {
    pub id: Option<String>,
    pub buyer: Option<String>,
    pub units: Units,
    pub other_sales: Vec<SaleId>,
    /// The order's messages. It is empty for a buyer who was found only in Redis.
    pub copies: Vec<Copy>,
    /// When it was sent, or else first seen.
    pub accepted_at: Millis,
    pub fate: Fate,
    /// Whether the ledger has its row, or `None` until that has been looked up.
    pub has_row: Option<bool>,
    pub looked_up_at: Millis,
    /// It was seen without a row, so a row that it has now is its own.
    pub was_without_row: bool,
    /// It was placed or taken back earlier, going by a note or by an old message that has been read again.
    pub is_from_history: bool,
    /// Redis has lost its message, and a note says so.
    pub is_noted_as_erased: bool,
    /// A queue has had another event about it, or may have.
    pub has_had_event: bool,
    /// Its grace is over.
    pub is_overdue: bool,
    /// Whether Redis holds its buyer, and when that was read.
    pub marker: Option<(bool, Millis)>,
    /// The stock when its buyer was found in Redis. If the ledger has less, it has booked a later order.
    pub redis_stock: Option<Units>,
    pub passed: Option<Passed>,
    /// When `passed` was last updated.
    pub watched_at: Millis,
    /// The most units that had come back to Redis in its sale while it was open. See `Returns`.
    pub seen_back: Units,
    /// Redis's surplus was, or grew by, so little that this order's return could explain it.
    pub has_seemed_back: bool,
    /// Its buyer was seen to be missing from Redis, though a repair may have put them back since.
    pub was_released: bool,
    /// The latest scan found another order of its buyer's in the ledger.
    pub has_other_row: bool,
    /// How many more units than `units` it may hold, going by a field of its message that is not mapped.
    pub unmapped_units: Units,
}

impl Order {
    pub fn loss(&self) -> Option<&Loss> {
        if let Fate::Lost(loss) = &self.fate { Some(loss) } else { None }
    }

    /// Whether this is a buyer who was found only in Redis, and is not yet reported as lost.
    pub fn is_suspect(&self) -> bool {
        self.copies.is_empty() && self.fate == Fate::Open
    }

    pub fn is_placed(&self) -> bool {
        self.has_row == Some(true)
    }

    pub fn is_finished(&self) -> bool {
        self.copies.iter().all(Copy::is_finished)
    }

    /// The units in all its messages.
    pub fn units_sent(&self) -> Units {
        self.copies.iter().map(|copy| copy.units).sum()
    }

    /// When its last message was seen to be finished.
    pub fn finished_at(&self) -> Millis {
        let finish = |copy: &Copy| if let Stage::Finished(at) = copy.stage { Some(at) } else { None };
        self.copies.iter().filter_map(finish).max().unwrap_or(self.accepted_at)
    }

    /// When a later order was seen to have its row, if this one has none and its old message is still uncommitted.
    pub fn left_behind_at(&self, now: Millis) -> Option<Millis> {
        let is_old = |copy: &&Copy| copy.stage == Stage::Uncommitted && now - copy.sent_at >= STALLED_AFTER;
        self.copies.iter().find(is_old).filter(|_| self.has_row == Some(false))?.overtaken_at
    }

    pub fn is_in_redis(&self) -> Option<bool> {
        self.marker.map(|(is_there, _)| is_there)
    }

    /// Whether it is reported as lost, has no row, and has no message in flight that could place it.
    pub fn is_lost(&self) -> bool {
        self.loss().is_some() && self.is_overdue && !self.is_placed()
    }

    /// Its dead letters that a replay has published and not removed. Without an id, a second one may be another order.
    pub fn leftovers(&self) -> impl Iterator<Item = &Copy> {
        self.copies.iter().filter(|copy| copy.may_be_left_over() && (self.id.is_some() || self.copies.len() == 1))
    }

    /// What people call it: its id, or else its buyer.
    pub fn name(&self) -> &str {
        self.id.as_deref().or(self.buyer.as_deref()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::Evidence::*;

    #[test]
    fn a_sign_of_a_return_outlasts_any_other_note_in_whichever_order_they_come() {
        assert!(Mixed.overrules(UnitsMissing) && Mixed.overrules(Unclear) && UnitsMissing.overrules(Unclear));
        assert!(![UnitsMissing, Unclear, Mixed].iter().any(|other| other.overrules(Mixed)));
        assert!(!Unclear.overrules(UnitsMissing));
    }
}
