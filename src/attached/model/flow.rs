//! Works out which store a shop changes first, where its config does not say, and what cannot be told without that.

use super::{
    Context,
    order::{Order, Stage},
    other_events::Unreached,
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

    /// Unfinished messages that have rows are normal if SQL changes first. If Redis changes first, they hide an excess.
    /// Returns whether the stores do not quite fit the first reading of those that are at this stage.
    pub(super) fn may_hide_excess(&self, stage: Stage, context: &Context<'_>) -> bool {
        let Some(last) = self.last.as_ref().filter(|_| context.flow().is_none()) else { return false };
        let Some(left) = last.ledger.left().filter(|left| last.redis.stock() > *left) else { return false };
        let is_early = |order: &&Order| order.is_placed() && order.copies.iter().any(|copy| copy.stage == stage);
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
        gap < hidden || (gap == hidden && early().any(may_be_deducted))
    }

    /// Whether waiting cancellations could explain the whole difference, by having changed one store so far. Those that
    /// a consumer keeps up with do not count, or they would hide every excess in a rush.
    pub(super) fn may_be_half_cancelled(&self, context: &Context<'_>) -> bool {
        let Some((last, verdict)) = self.last.as_ref().zip(self.excess.verdict) else { return false };
        let Unreached { units, without_units, oldest, .. } = self.unreached;
        let is_stuck = last.is_repeated() || oldest.is_some_and(|at| last.at - at >= context.shop.grace);
        let most = units + without_units * context.shop.units_per_message.max(self.largest_order);
        is_stuck && last.redis.missing.is_none() && (1..=most).contains(&verdict.certain().abs())
    }

    /// A consumer that is at work has dealt with some of its uncommitted messages, so those count only at rest.
    pub(super) fn flow_doubt(&self, context: &Context<'_>) -> Option<Sentence> {
        let is_still = self.last.as_ref().is_some_and(|last| last.at - last.still_since >= context.shop.grace);
        let hides = |stage: Stage| self.may_hide_excess(stage, context);
        (hides(Stage::Undelivered) || (is_still && hides(Stage::Uncommitted))).then(|| {
            sentence!(
                "unfinished messages have rows, which may hide an excess in Redis: set [attach] flow, or let the consumer finish"
            )
        })
    }
}
