//! Works out which store a shop changes first, where its config does not say.

use super::{
    Context,
    order::{Order, Stage},
    sale::{Read, Sale},
    shop::Habits,
    tally::Balance,
    trend::Interval,
};
use crate::domain::{
    Units,
    text::sentence::{Sentence, sentence},
};

const READINGS_FOR_FLOW: u32 = 3;

impl Sale {
    pub(super) fn learn_flow(
        &mut self,
        read: &Read,
        balance: Option<Balance>,
        context: &Context<'_>,
        habits: &mut Habits,
    ) {
        let fits_redis_first = balance.is_some_and(|balance| {
            balance.queued > 0 && balance.if_none_returned == Interval::exactly(0) && read.redis.missing.is_none()
        });
        // In a shop that writes SQL first, an uncommitted order whose row has not reached a replica looks the same.
        let may_be_lag = read.as_of < read.at && balance.is_some_and(|balance| balance.uncommitted > 0);
        let is_evidence = fits_redis_first && !may_be_lag && context.flow().is_none();
        self.flow_evidence = if is_evidence { self.flow_evidence + 1 } else { 0 };
        habits.deducts_in_redis_first |= self.flow_evidence >= READINGS_FOR_FLOW;
    }

    /// Undelivered messages that have rows are normal if SQL changes first. Otherwise Redis has gone back to an earlier
    /// state, and they hide its excess. Returns a doubt if the stores do not quite fit the first reading of them.
    pub(super) fn flow_doubt(&self, context: &Context<'_>) -> Option<Sentence> {
        let last = self.last.as_ref().filter(|_| context.flow().is_none())?;
        let left = last.ledger.left()?;
        let is_early = |order: &&Order| {
            order.is_placed()
                && !order.is_finished()
                && order.copies.iter().all(|copy| copy.stage == Stage::Undelivered)
        };
        let early = || self.orders.values().filter(is_early);
        let hidden: Units = early().map(Order::units_sent).sum();
        let gap = last.redis.stock() - left;
        let total = last.ledger.total.or(last.ledger.sold.map(|sold| left + sold));
        let counts_every_buyer = total.is_some() && last.redis.buyers.map(|n| n + last.redis.stock()) == total;
        let may_be_deducted = |order: &Order| {
            let is_counted = counts_every_buyer && !context.habits.allows_repeats && order.is_in_redis() == Some(true);
            // A repair takes out only what is certain, which leaves stores that fit.
            is_counted || self.repaired_at > Some(order.accepted_at)
        };
        (gap > 0 && (gap < hidden || (gap == hidden && early().any(may_be_deducted)))).then(|| {
            sentence!(
                "undelivered messages have rows, so Redis may have gone back and hold too much: set [attach] flow, or let the consumer finish"
            )
        })
    }
}
