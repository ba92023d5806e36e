//! Adds a reading's vote to the poll, and judges how far that vote can be trusted in a sale that is moving.

use super::{
    Context,
    ballot::Ballot,
    noise::NOISY_FOR,
    order::{Fate, Order},
    sale::Sale,
    shop::{Habits, SENT_WITHIN, Shop},
    tally::Vote,
};
use crate::domain::Millis;

/// Overdue orders are reported as lost after this long, even if the readings do not agree yet.
pub const DECIDED_WITHIN: Millis = 3_000;

/// How far the latest vote can be trusted.
#[derive(Clone, Copy)]
pub struct Count {
    pub vote: Vote,
    /// How long the orders have waited for a decision.
    waited: Millis,
    pub still_for: Millis,
    /// No order can be between Redis and its message, because the sale is idle or its buyers were counted.
    pub is_quiet: bool,
    /// Where orders are taken back, units that seem missing may only be those of orders between two steps.
    pub may_be_noise: bool,
    /// The same in a shop that is not known to take orders back, where neither fate can be assumed.
    pub is_drowned: bool,
    /// More units are missing than any noise could hide, so some of the orders must be lost.
    pub is_beyond_noise: bool,
    /// Enough readings in a row have given this vote.
    pub is_agreed: bool,
    /// The readings have had their time to agree.
    pub is_late: bool,
}

impl Count {
    pub fn favours_return(self) -> bool {
        let is_missing = self.is_agreed && self.vote == Vote::Missing;
        self.vote == Vote::Back || (self.may_be_noise && self.is_late && !is_missing && self.vote != Vote::MoreBack)
    }
}

impl Sale {
    pub(super) fn follow_noise(&mut self, now: Millis) {
        let Some(balance) = self.last.as_ref().and_then(|last| last.balance) else { return };
        let surplus = balance.if_none_returned.less(self.standing);
        self.poll.noise.follow(surplus, self.returns.decided, self.sold_since(now - SENT_WITHIN), now);
    }

    /// Returns `None` if the reading gets no vote.
    pub(super) fn count(
        &mut self,
        ballot: &Ballot,
        waited: Millis,
        is_scanned: bool,
        context: &Context<'_>,
        habits: &Habits,
    ) -> Option<Count> {
        let grace = context.shop.grace;
        let vote = ballot.vote(waited)?;
        let can_wait = waited < NOISY_FOR;
        let is_blurred = !habits.returns_orders
            && !matches!(vote, Vote::Back | Vote::MoreBack)
            && self.may_be_uncounted(ballot.units - ballot.back.most, context);
        if is_blurred && can_wait {
            self.poll.drowned_at = Some(context.now);
            return None;
        }
        self.note_vote(vote, ballot, context);

        let may_be_returned = self.may_be_returned(ballot, vote, habits);
        // A scan counts each buyer as one order of one unit.
        let is_counted =
            is_scanned && !habits.allows_repeats && self.largest_order <= 1 && ballot.balance.further_orders == 0;
        let still_for = self.last.as_ref().map(|last| last.at - last.still_since)?;
        let is_quiet = is_counted || still_for >= if may_be_returned { grace } else { SENT_WITHIN.min(grace / 2) };
        let is_beyond_noise = self.has_outgrown_noise(context.shop) && ballot.missing().least > self.poll.noise.limit;
        let may_be_noise = may_be_returned && !is_quiet && !is_beyond_noise;
        let is_agreed = match may_be_noise {
            true => {
                // Overturning what earlier readings agreed on takes twice as many.
                let times = if self.has_undecided() { 1 } else { 2 };
                self.poll.in_a_row >= 5 * times && context.now - self.poll.run_since >= grace
            }
            false => self.poll.in_a_row >= if is_quiet { 2 } else { 3 },
        };
        let is_drowned = !is_quiet && !may_be_noise && self.could_noise_hide_all(ballot, vote, context);
        if is_drowned && can_wait {
            self.poll.drowned_at = Some(context.now);
        }
        let clear_for = self.poll.drowned_at.map_or(waited, |at| context.now - at);
        let is_late = clear_for >= DECIDED_WITHIN || is_beyond_noise || !can_wait;
        Some(Count { vote, waited, still_for, is_quiet, may_be_noise, is_drowned, is_beyond_noise, is_agreed, is_late })
    }

    fn note_vote(&mut self, vote: Vote, ballot: &Ballot, context: &Context<'_>) {
        let poll = &mut self.poll;
        if poll.latest != Some(vote) {
            (poll.in_a_row, poll.run_since, poll.all_back_since) = (0, context.now, None);
        }
        poll.in_a_row += 1;
        poll.latest = Some(vote);
        poll.exact_votes += u32::from(vote == Vote::Missing);
        poll.peak.follow(ballot.back);
        let sees_all_orders = context.shop.unfollowed().next().is_none() && !ballot.balance.has_unseen_orders;
        let has_outgrown = sees_all_orders && poll.noise.is_exceeded_by(ballot.missing().least);
        poll.outgrown_since = has_outgrown.then(|| poll.outgrown_since.unwrap_or(context.now));
    }

    /// Whether anything shows that the shop takes orders back, and may have taken these.
    fn may_be_returned(&self, ballot: &Ballot, vote: Vote, habits: &Habits) -> bool {
        let was_back = |order: &Order| order.is_from_history || order.seen_back > self.returns.at_most;
        // A process that starts in a rush has yet to learn the shop's habits, and how much noise there is.
        let missing = ballot.missing().most;
        let is_mostly_back = vote == Vote::SomeBack && missing < ballot.back.least && missing <= self.poll.noise.limit;
        ((habits.returns_orders || self.returns.has_ledger_risen) && !ballot.is_firm)
            || is_mostly_back
            || ballot.pool.iter().any(|slot| was_back(&self.orders[slot]))
    }

    /// Whether all the overdue orders could have been taken back, with noise hiding the units that seem missing.
    fn could_noise_hide_all(&self, ballot: &Ballot, vote: Vote, context: &Context<'_>) -> bool {
        // Units that are back have also hidden the noise from the readings.
        let hidden = if vote == Vote::SomeBack { self.poll.noise.limit } else { self.poll.noise.units };
        (1..=hidden).contains(&ballot.missing().most)
            && !ballot.is_firm
            && !self.poll.peak.is_true_figure()
            && self.pool().all(|(_, order)| !order.copies.is_empty() && !order.is_dead_lettered(context))
    }

    fn has_outgrown_noise(&self, shop: &Shop) -> bool {
        self.last.as_ref().zip(self.poll.outgrown_since).is_some_and(|(last, since)| last.at - since >= shop.grace)
    }

    /// The overdue orders whose fate noise has hidden for longer than a decision usually takes.
    pub(super) fn drowned_orders(&self, shop: &Shop) -> impl Iterator<Item = &str> {
        let waited = self.poll.drowned_at.zip(self.poll.since).map(|(at, since)| at - since);
        let is_doubtful = waited > Some(DECIDED_WITHIN) || self.has_outgrown_noise(shop);
        is_doubtful.then(|| self.pool()).into_iter().flatten().map(|(_, order)| order.name())
    }

    pub(super) fn needs_more_votes(&self, ballot: &Ballot, count: Count, context: &Context<'_>) -> bool {
        let is_early = !count.is_agreed || count.is_drowned || self.awaits_evidence(ballot.counts_reread, context);
        // A buyer who has left Redis was most likely turned down, so their order is given a further grace.
        let has_released = self.pool().any(|(_, order)| order.fate == Fate::Open && self.is_released(order));
        (is_early && !count.is_late) || (has_released && count.waited.max(count.still_for) < context.shop.grace)
    }
}
