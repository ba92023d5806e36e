//! A Redis that restarts or fails over can lose a stream's latest entries together with their deductions. Such orders
//! look just like those that the shop took back, but their buyers were told yes.

use super::{
    Context,
    notes::Event,
    order::{Copy, Evidence, Order},
    sale::Sale,
    shop::Habits,
    tally::Balance,
};
use crate::config::attach::{Broker, Flow};

impl Context<'_> {
    pub(super) fn is_on_stream(&self, copy: &Copy) -> bool {
        self.shop.queues[self.queues.partitions[copy.partition].queue].broker == Broker::Stream
    }

    /// Whether the entry is gone, though the stream shows that it was neither trimmed nor deleted.
    fn is_erased(&self, copy: &Copy) -> bool {
        let extent = &self.queues.partitions[copy.partition].extent;
        copy.is_gone && self.is_on_stream(copy) && copy.offset >= extent.start && copy.offset > extent.deleted_up_to
    }

    /// Whether the order has an entry that only seems to be finished, if the group has moved past the gap that it left.
    pub(super) fn may_be_erased(&self, order: &Order) -> bool {
        let is_unchecked = |copy: &Copy| !copy.is_gone && copy.verified_at < order.finished_at();
        order.is_finished() && order.copies.iter().any(|copy| self.is_on_stream(copy) && is_unchecked(copy))
    }
}

impl Order {
    /// Whether it was named as erased, in which case Redis has forgotten its units and its buyer already.
    pub fn was_erased(&self, context: &Context<'_>) -> bool {
        let is_back = self.loss().is_some_and(|loss| loss.evidence == Evidence::UnitsMissing && loss.reserved == 0);
        is_back && context.flow() != Some(Flow::SqlFirst)
    }
}

impl Sale {
    /// Names the erased orders, if the overdue ones could pass for returned. Returns `None` if the vote may go ahead.
    pub(super) fn name_erased(
        &self,
        balance: Option<Balance>,
        context: &Context<'_>,
        habits: &Habits,
    ) -> Option<Vec<Event>> {
        let are_missing = balance.is_some_and(|balance| balance.if_none_returned.least <= self.standing.min(0));
        if are_missing && context.flow() != Some(Flow::SqlFirst) {
            return None;
        }
        let erased = self.slots(|_, order| {
            !Self::is_still_marked(order, habits) && order.copies.iter().any(|copy| context.is_erased(copy))
        });
        let awaits_check = self.pool().any(|(_, order)| context.may_be_erased(order));
        (awaits_check || !erased.is_empty()).then(|| self.name_as(&erased, Evidence::UnitsMissing, 0, context))
    }
}
