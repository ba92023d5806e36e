//! In a rush, the orders that are sent during a reading can hide an excess in every one. A scan of Redis's buyers counts
//! those orders, and its result holds for as long as each further buyer takes one unit.

use super::{
    Context,
    observation::{InLedger, InRedis},
    order::{Evidence, Order, Stage},
    tally::Balance,
    trend::{Interval, LEAST_IF_UNSTEADY},
};
use crate::{
    config::attach::Flow,
    domain::{Millis, Units},
};

const LASTS: Millis = 30_000;
/// A message that has been finished for longer without a row may have been turned down.
const ROW_WITHIN: Millis = 1_000;

#[derive(Debug, Clone, Copy)]
pub struct Headcount {
    at: Millis,
    /// Redis's stock plus its buyers.
    sum: Units,
    excess: Units,
}

impl Headcount {
    /// Builds a headcount from a reading with a scan of buyers, if that shows a large, exact excess.
    pub fn of(redis: &InRedis, ledger: &InLedger, balance: &Balance, context: &Context<'_>) -> Option<Self> {
        let excess = balance.if_none_returned;
        let sum = redis.stock() + redis.buyers?;
        // If the ids do not compare, every booked order seems to be on its way, and so adds to the excess.
        let do_ids_compare = context.habits.ids_match || !context.shop.follows_messages() || ledger.sold == Some(0);
        let is_shown = excess.is_exact() && excess.least >= LEAST_IF_UNSTEADY && do_ids_compare;
        is_shown.then_some(Self { at: context.now, sum, excess: excess.least })
    }

    /// The excess at a later reading, once every order that the scan counted has turned out to be on its way.
    pub fn excess<'a>(
        self,
        redis: &InRedis,
        mut orders: impl Iterator<Item = &'a Order>,
        context: &Context<'_>,
    ) -> Option<Interval> {
        let may_be_returned = |order: &Order| {
            let is_late = order.is_finished() && order.finished_at() <= self.at.max(context.now - ROW_WITHIN);
            // A half message that is rolled back stays listed for a while.
            let is_undecided = order.copies.iter().any(|copy| match copy.stage {
                Stage::Held(delivery) => delivery.idle >= ROW_WITHIN,
                stage => stage == Stage::Delayed,
            });
            !order.is_placed() && order.loss().map_or(is_late || is_undecided, |loss| loss.evidence == Evidence::Mixed)
        };
        let holds = redis.stock() + redis.buyers? == self.sum
            && context.now - self.at < LASTS
            && context.flow() == Some(Flow::RedisFirst)
            && !context.habits.returns_orders
            && !orders.any(may_be_returned);
        holds.then_some(Interval::exactly(self.excess))
    }
}
