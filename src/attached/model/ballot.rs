//! Counts how many of the overdue orders' units one reading shows to be back in Redis, and turns that into a vote.

use super::{
    key::Slot,
    order::{Fate, Order},
    sale::{COMMITS_WITHIN, Examined, Sale},
    shop::Habits,
    tally::{Balance, Vote},
    trend::Interval,
};
use crate::domain::{Millis, Units};

/// What one reading says of the overdue orders that are still undecided.
pub struct Ballot {
    pub balance: Balance,
    pub pool: Vec<Slot>,
    /// The units of the orders in `pool`.
    pub units: Units,
    /// The units that are back in Redis, and that nothing else explains.
    pub back: Interval,
    /// The units that may be back for orders whose grace is not over.
    pub spare: Units,
    /// Some units have been set aside for orders that were read again.
    pub counts_reread: bool,
    /// Redis still holds the buyer of every order in `pool`, and the shop removes the buyer when it takes an order back.
    /// So any returned units belong to another order.
    pub is_firm: bool,
    /// The excess that is left standing, if a search has found orders that explain an earlier shortfall.
    pub new_standing: Option<Units>,
}

impl Ballot {
    /// The units of the orders in `pool` that are not back.
    pub fn missing(&self) -> Interval {
        Interval { least: self.units - self.back.most.max(0), most: self.units - self.back.least.max(0) }
    }

    /// Returns `None` while a consumer may have turned down others too, and not have committed yet.
    pub fn vote(&self, waited: Millis) -> Option<Vote> {
        let Self { units, back, spare, is_firm, .. } = *self;
        let is_of_others = is_firm && back.least <= spare;
        Some(match back.least {
            least if least > units + spare => match least <= units + spare + self.balance.uncommitted {
                true if waited < COMMITS_WITHIN => return None,
                _ => Vote::MoreBack,
            },
            least if least >= units && !is_of_others => Vote::Back,
            _ if self.balance.has_unseen_orders => Vote::Silent,
            least if least > 0 && !is_of_others => Vote::SomeBack,
            _ if back.most < 0 => Vote::MoreMissing,
            _ if back.most < units || is_firm => Vote::Missing,
            _ => Vote::Silent,
        })
    }
}

/// Whether an order that was read again is a buyer's only one, so that its row was most likely deleted on purpose.
fn was_dealt_with(slot: &Slot, order: &Order, habits: &Habits) -> bool {
    order.is_from_history && (slot.1 == 0 || !habits.allows_repeats)
}

impl Sale {
    /// Whether the order's buyer has left a Redis that still holds other buyers.
    pub(super) fn is_released(&self, order: &Order) -> bool {
        self.has_buyers_in_redis() && order.is_in_redis() == Some(false)
    }

    pub(super) fn has_buyers_in_redis(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.redis.buyers > Some(0))
    }

    /// Whether Redis holds more than the whole ledger, which no return can cause.
    pub(super) fn is_above_ledger(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.ledger.left().is_some_and(|left| last.redis.stock() > left))
    }

    /// Takes as returned the orders that show it in another way too, if their units are among those `back`. Returns
    /// their units.
    fn take_hinted(&mut self, back: Interval, balance: &Balance, habits: &mut Habits) -> Units {
        let all = self.units(&self.slots(|_, _| true));
        // In a single reading of a moving sale, a cancellation between its two steps would pass for a copy.
        let is_still = self.last.as_ref().is_some_and(Examined::is_repeated);
        let has_lasted = is_still || matches!(self.poll.latest, Some(Vote::Back | Vote::SomeBack));
        let expects_copies = !habits.allows_repeats && self.is_ledger_level() && has_lasted;
        let is_copy = |slot: &Slot, order: &Order| expects_copies && slot.1 > 0 && !order.copies.is_empty();
        let mut hinted = self.slots(|slot, order| {
            was_dealt_with(slot, order, habits) || is_copy(slot, order) || self.is_released(order)
        });
        let may_be_reload = back.least > all + balance.may_be_back && !habits.returns_orders && !self.is_above_ledger();
        if back.least < self.units(&hinted) || may_be_reload {
            hinted = self.slots(|slot, order| was_dealt_with(slot, order, habits) && back != Interval::exactly(0));
        }
        let units = self.units(&hinted);
        self.take_as_returned(&hinted, habits);
        units
    }

    /// Returns `None` if no overdue order is left to vote on.
    pub(super) fn ballot(&mut self, balance: Balance, habits: &mut Habits) -> Option<Ballot> {
        let was_found = |order: &Order| order.loss().is_none() && (order.copies.is_empty() || order.is_from_history);
        let new_standing = self.orders.values().any(was_found).then_some(self.standing.max(0));
        // A loss with mixed evidence keeps an excess from being proved, so that it never becomes `standing`.
        let not_theirs =
            new_standing.unwrap_or(self.standing) + if self.has_mixed_loss() { self.returns.unexplained } else { 0 };
        let back = balance.if_none_returned.less(not_theirs);
        let back = back.less(self.take_hinted(back, &balance, habits));
        let pool = Some(self.slots(|_, _| true)).filter(|pool| !pool.is_empty())?;

        // Orders that were read again take their share of the returned units first, so the others need not wait.
        let reread = self.orders.iter().filter(|(slot, order)| {
            let is_open = !order.is_overdue && order.has_row == Some(false) && order.fate == Fate::Open;
            is_open && was_dealt_with(slot, order, habits)
        });
        let theirs: Units = reread.map(|(_, order)| order.units).sum();
        let theirs = if theirs <= back.least.min(balance.may_be_back) { theirs } else { 0 };
        let is_marked = pool.iter().all(|slot| Self::is_still_marked(&self.orders[slot], habits));
        let are_open = pool.iter().all(|slot| self.orders[slot].fate == Fate::Open);
        Some(Ballot {
            balance,
            units: self.units(&pool),
            pool,
            back: back.less(theirs),
            spare: balance.may_be_back - theirs,
            counts_reread: theirs > 0,
            is_firm: is_marked && habits.removes_returned_buyers && are_open,
            new_standing,
        })
    }
}
