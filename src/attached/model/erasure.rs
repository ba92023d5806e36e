//! A Redis that restarts or fails over can lose a stream's latest entries together with their deductions. Such orders
//! look just like those that the shop took back, but their buyers were told yes.

use super::{
    Context, Model,
    key::Slot,
    notes::{Event, Named, ORDERS_PER_NOTE},
    observation::Extent,
    order::{Copy, Evidence, Fate, Order},
    sale::Sale,
    shop::Habits,
    tally::Balance,
};
use crate::{
    config::attach::{Broker, Flow},
    domain::ids::SaleId,
};

impl Model {
    /// Marks the messages that a partition has lost, if it was recreated or truncated, and those that a stream may have
    /// lost, if it is on another Redis process now.
    pub(super) fn note_restart(&mut self, queue: usize, extent: &Extent) {
        let Some((index, known)) = self.queues.known(queue, extent) else { return };
        let is_truncated = known.cursor > extent.end;
        let has_moved = known.extent.server.as_ref().zip(extent.server.as_ref()).is_some_and(|(old, new)| old != new);
        if !is_truncated && !has_moved {
            return;
        }
        self.each_copy(|copy, _| {
            if copy.partition == index && !copy.is_gone {
                // A shop may delete the entries that it has finished.
                copy.may_be_rolled_back |= copy.offset >= extent.end || (has_moved && !copy.is_finished());
                copy.is_gone = is_truncated;
            }
        });
        if is_truncated {
            self.sales.values_mut().for_each(|sale| sale.ended_messages.retain(|ended| ended.0 != index));
        }
    }

    /// Follows an order that another process had read before Redis lost it.
    pub(super) fn adopt_erased(&mut self, id: &SaleId, named: &Named) {
        let mut adopted = Order { passed: None, is_noted_as_erased: true, ..self.order_from(named) };
        adopted.copies.iter_mut().for_each(|copy| copy.may_be_rolled_back = true);
        let sale = self.sales.entry(id.clone()).or_default();
        if sale.ended_at.get(&named.slot) < Some(&named.since) && !adopted.copies.is_empty() {
            sale.highest_slot = sale.highest_slot.max(named.slot.1);
            sale.orders.entry(named.slot.clone()).or_insert(adopted).is_noted_as_erased = true;
        }
    }
}

impl Context<'_> {
    pub(super) fn is_on_stream(&self, copy: &Copy) -> bool {
        self.shop.queues[self.queues.partitions[copy.partition].queue].broker == Broker::Stream
    }

    /// Whether its entries went in a restart or a failover, or are gone though the stream was neither trimmed nor
    /// had any deleted.
    fn is_erased(&self, order: &Order) -> bool {
        let was_not_deleted = |copy: &Copy| {
            let extent = &self.queues.partitions[copy.partition].extent;
            copy.may_be_rolled_back || (copy.offset >= extent.start && copy.offset > extent.deleted_up_to)
        };
        order.copies.iter().all(|copy| copy.is_gone && self.is_on_stream(copy))
            && order.copies.iter().any(was_not_deleted)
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
        is_back && !self.is_dead_lettered(context) && context.flow() != Some(Flow::SqlFirst)
    }
}

impl Sale {
    /// Notes the orders that Redis has just lost, without waiting for their grace to end.
    pub(super) fn share_erased(&self, context: &Context<'_>) -> Vec<Event> {
        let is_new = |order: &Order| order.fate == Fate::Open && !order.is_noted_as_erased && !order.is_placed();
        let erased = self.orders.iter().filter(|(_, order)| is_new(order) && context.is_erased(order));
        let erased: Vec<Named> =
            erased.map(|(slot, order)| Named::of(slot, order, Evidence::Unclear, 0, context)).collect();
        erased.chunks(ORDERS_PER_NOTE).map(|some| Event::Erased { orders: some.into() }).collect()
    }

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
        let erased = self.slots(|_, order| !Self::is_still_marked(order, habits) && context.is_erased(order));
        let awaits_check = self.pool().any(|(_, order)| context.may_be_erased(order));
        let named = |slot: &Slot| Named::of(slot, &self.orders[slot], Evidence::UnitsMissing, 0, context);
        (awaits_check || !erased.is_empty()).then(|| Event::named(erased.iter().map(named).collect()))
    }
}
