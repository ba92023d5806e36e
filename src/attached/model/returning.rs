//! Follows overdue orders whose units seem to be back in Redis, until those cannot be another order's units.

use super::{
    Context,
    ballot::Ballot,
    observation::Purpose,
    order::{Fate, Order},
    queues::Queues,
    sale::{COMMITS_WITHIN, Sale},
    shop::{Habits, SENT_WITHIN},
    tally::Vote,
    unbooked::SHORTEST_RUN,
};
use crate::domain::{Millis, Units};

/// An order that has seemed returned for this long is treated as returned.
const SEEMS_FOR: Millis = 600_000;

impl Sale {
    pub(super) fn follow_returning(&mut self, ballot: &Ballot, context: &Context<'_>, habits: &mut Habits) {
        let now = context.now;
        for order in self.orders.values_mut().filter(|order| order.is_undecided() && order.fate == Fate::Open) {
            order.fate = Fate::SeemsReturned;
            self.poll.returned_at = now;
        }
        habits.returns_orders = true;
        let poll = &mut self.poll;
        // The next order may become overdue in the very next reading.
        poll.close();
        // The returned units may belong to a later order, which will show when that order's grace ends.
        if ballot.back.least > ballot.units {
            poll.returned_at = now;
        }
        poll.back_at.take_if(|at| *at < poll.returned_at);
        if poll.latest == Some(Vote::Back) && poll.in_a_row >= 2 {
            poll.back_at.get_or_insert(now);
        }
        let is_all_back = ballot.back.least == ballot.units + ballot.spare && ballot.balance.uncommitted == 0;
        poll.all_back_since = is_all_back.then(|| poll.all_back_since.unwrap_or(now));

        let is_final = self.poll.in_a_row >= 2
            && self.is_ledger_level()
            && (self.is_all_back_for_good(now) || self.has_outlasted_rivals(context));
        let returned = self.slots(|_, order| is_final || now - order.finished_at() >= SEEMS_FOR);
        self.take_as_returned(&returned, habits);
    }

    /// Adds the newly returned orders to the run of those that the ledger had stock for.
    pub(super) fn follow_unbooked(&mut self, left: Option<Units>, is_first_reading: bool, at: Millis, queues: &Queues) {
        let run = &mut self.selling.activity.unbooked;
        // A few units may have come back only after the sale had sold out and refused the earlier orders.
        let needed = self.largest_order.max(1) * if is_first_reading { SHORTEST_RUN } else { 1 };
        if left.is_some_and(|left| left < needed) {
            run.begin_after(at);
        }
        run.begin_after(self.selling.adjusted_at.unwrap_or(0));
        let counted = run.counted_up_to();
        let decided = self.returned.values().rev().take_while(|order| order.accepted_at > counted);
        let seeming = self.orders.values().filter(|order| order.fate == Fate::SeemsReturned);
        // Where messages are not read, the orders that get their rows go unseen, so the others show no run.
        let is_new = |order: &&Order| {
            let was_read = order.copies.iter().any(|copy| queues.purpose(copy) == Purpose::Delivery);
            was_read && order.accepted_at > counted && !order.is_from_history
        };
        decided.chain(seeming).filter(is_new).for_each(|order| run.add(order.accepted_at));
    }

    /// Whether the orders that seem returned will be taken as such in a moment, unless the sale moves.
    pub(super) fn is_about_to_settle_returns(&self) -> bool {
        self.poll.all_back_since.is_some()
            && self.last.as_ref().is_some_and(|last| last.as_of == last.at)
            && self.orders.values().any(|order| order.fate == Fate::SeemsReturned)
    }

    /// Every cancellation looks like a return until it reaches the replica, so only a still sale shows one.
    pub(super) fn is_ledger_level(&self) -> bool {
        let lagging = self.last.as_ref().filter(|last| last.as_of < last.at);
        lagging.is_none_or(|last| last.as_of >= last.still_since.max(self.poll.run_since))
    }

    /// A reading may have caught another order's cancellation between its two steps, so one may not be enough.
    fn is_all_back_for_good(&self, now: Millis) -> bool {
        let may_cancel = self.returns.has_ledger_risen
            || self.orders.values().any(|order| order.copies.is_empty() || order.is_from_history);
        self.poll.all_back_since.is_some_and(|since| now - since >= if may_cancel { SENT_WITHIN } else { 0 })
    }

    /// Whether every other order whose units may have been the ones that came back has got its row or been decided.
    fn has_outlasted_rivals(&self, context: &Context<'_>) -> bool {
        let Some(back_at) = self.poll.back_at else { return false };
        let was_open = |order: &Order| {
            order.accepted_at <= back_at.max(self.poll.run_since) && order.loss().is_none() && order.is_finished()
        };
        let is_rival = |order: &Order| {
            !order.is_overdue && !order.is_placed() && (order.is_suspect() || order.is_from_history || was_open(order))
        };
        context.now - back_at >= COMMITS_WITHIN.max(2 * context.shop.grace) && !self.orders.values().any(is_rival)
    }
}
