//! Settles the fate of orders whose grace is over: takes them as returned, or names them as lost, with how firm the
//! evidence is.

use super::{
    Context,
    key::{Slot, canonical},
    notes::{Event, Named},
    observation::Purpose,
    order::{Evidence, Fate, Order},
    sale::Sale,
    shop::Habits,
    trend::Interval,
};
use crate::domain::{Millis, Units, sorting::MergeSort};

const RETURNED_KEPT: usize = 10_000;

impl Order {
    pub fn is_undecided(&self) -> bool {
        self.is_overdue && self.loss().is_none()
    }

    /// Whether nothing but the counters tells its loss from a cancellation.
    pub fn rests_on_counters(&self, context: &Context<'_>) -> bool {
        let finds_unsent = context.shop.can_scan_buyers() && !context.habits.allows_repeats;
        !self.copies.is_empty() && !finds_unsent && !self.is_dead_lettered(context)
    }

    pub fn is_dead_lettered(&self, context: &Context<'_>) -> bool {
        self.copies
            .iter()
            .max_by_key(|copy| copy.sent_at)
            .is_some_and(|copy| context.queues.purpose(copy) == Purpose::DeadLetters)
    }
}

impl Sale {
    pub(super) fn pool(&self) -> impl Iterator<Item = (&Slot, &Order)> {
        self.orders.iter().filter(|(_, order)| order.is_undecided())
    }

    pub(super) fn slots(&self, wanted: impl Fn(&Slot, &Order) -> bool) -> Vec<Slot> {
        let mut slots: Vec<Slot> =
            self.pool().filter(|(slot, order)| wanted(slot, order)).map(|(slot, _)| slot.clone()).collect();
        slots.merge_sort();
        slots
    }

    pub(super) fn units(&self, slots: &[Slot]) -> Units {
        slots.iter().map(|slot| self.orders[slot].units).sum()
    }

    pub fn has_undecided(&self) -> bool {
        self.pool().any(|(_, order)| order.fate == Fate::Open)
    }

    pub(super) fn take_as_returned(&mut self, slots: &[Slot], habits: &mut Habits) {
        for (slot, order) in slots.iter().filter_map(|slot| self.orders.remove_entry(slot)) {
            self.returns.decided += order.units;
            self.poll.back_at = None;
            // Without an id, a buyer's further message was only a copy.
            if slot.1 > 0 && order.id.is_none() {
                self.excess.expect_narrower();
                continue;
            }
            habits.returns_orders = true;
            // A reload or a failover also removes buyers from Redis, and one may have gone unseen since an old order.
            let is_undisturbed = self.on_sale_at.is_none()
                && !self.may_have_forgotten
                && self.excess.latest_difference() == 0
                && self.standing == 0;
            habits.removes_returned_buyers |=
                order.is_in_redis() == Some(false) && is_undisturbed && !order.is_from_history;
            habits.keeps_returned_buyers |= order.is_in_redis() == Some(true) && !habits.allows_repeats;
            self.ended_buyers
                .extend(order.buyer.as_deref().filter(|_| order.is_in_redis() == Some(true)).map(canonical));
            self.returned.insert((order.accepted_at, slot), order);
        }
        while self.returned.len() > RETURNED_KEPT {
            self.returned.pop_first();
        }
    }

    /// The overdue dead letters that are lost even if their units are back, each as its key in `returned`. The ledger has
    /// stock for them, and a shop that had taken one back would have removed its buyer, and on RabbitMQ its letter.
    pub(super) fn unhandled_letters(&self, context: &Context<'_>, habits: &Habits) -> Vec<(Millis, Slot)> {
        let left = self.last.as_ref().and_then(|last| last.ledger.left());
        let is_unhandled = |order: &Order| {
            Self::is_still_marked(order, habits)
                || order.copies.iter().any(|copy| context.queues.is_movable(copy) && !copy.is_gone)
        };
        let letters = self.pool().filter(|(_, order)| {
            order.is_dead_lettered(context)
                && !order.is_from_history
                && left >= Some(order.units)
                && is_unhandled(order)
        });
        letters.map(|(slot, order)| (order.accepted_at, slot.clone())).collect()
    }

    pub(super) fn name(
        &self,
        slots: &[Slot],
        context: &Context<'_>,
        mut judge: impl FnMut(&Order) -> (Evidence, Units),
    ) -> Vec<Event> {
        // The units that are back for the orders which seem returned could as well be those of these.
        let leaves_some_out = self
            .pool()
            .filter(|(_, order)| order.fate == Fate::SeemsReturned)
            .any(|(slot, _)| slots.binary_search(slot).is_err());
        // A buyer who has left while others stay was most likely removed by the shop, whatever the counters say.
        let keeps_others = self.has_buyers_in_redis() || self.scan.as_ref().is_some_and(|scan| scan.with_row > 0);
        let mut named = |slot: &Slot| {
            let order = &self.orders[slot];
            let (evidence, reserved) = judge(order);
            // Its row was seen once, so the shop may have deleted it on purpose.
            let was_placed = order.is_from_history && slot.1 == 0;
            let was_released = order.was_released && (context.habits.returns_orders || keeps_others);
            // A repair that ran since it seemed returned may have taken out the very units that the shop put back.
            let was_adjusted =
                order.fate == Fate::SeemsReturned && self.selling.adjusted_at >= Some(self.poll.returned_at);
            let is_doubtful = leaves_some_out
                || was_placed
                || was_released
                || was_adjusted
                || self.may_have_been_booked(order, context)
                || self.may_be_masked(order, context);
            let evidence = if is_doubtful { Evidence::Mixed } else { evidence };
            Named::of(slot, order, evidence, reserved, context)
        };
        Event::named(slots.iter().map(&mut named).collect())
    }

    /// Whether the ledger's stock column lacks units that no row has, as it does after somebody has deleted a row.
    fn may_have_been_booked(&self, order: &Order, context: &Context<'_>) -> bool {
        let earlier = self.books.verdict.filter(|_| self.books.changed_at < Some(order.accepted_at));
        !order.copies.is_empty()
            && !order.is_dead_lettered(context)
            && self.beyond_column() + earlier.map_or(0, |gap| gap.certain().min(0)) >= order.units
    }

    /// Whether the order may have been returned, with its units hidden by those of another that was never sent.
    fn may_be_masked(&self, order: &Order, context: &Context<'_>) -> bool {
        let Context { habits, shop, .. } = *context;
        if order.copies.is_empty() || order.loss().is_some() || order.is_dead_lettered(context) {
            return false;
        }
        if Self::is_still_marked(order, habits) && habits.removes_returned_buyers {
            return false;
        }
        // A scan finds the buyers of orders that were never sent, and they then count in the balance.
        let is_scanned = !habits.allows_repeats
            && self.scan.as_ref().is_some_and(|scan| scan.doubt.is_none() && scan.at >= order.finished_at());
        // Each of them counts as one unit, and may have taken more.
        let is_guess =
            self.largest_order > 1 && self.orders.values().any(|other| other.copies.is_empty() && other.is_overdue);
        let returns = &self.returns;
        let since = Some(order.accepted_at - shop.grace);
        let takes_back = habits.returns_orders || returns.has_seen_any();
        let was_refilled = (returns.refilled_after_scan_at >= since && !order.is_from_history)
            || (returns.refilled_at >= since && (is_guess || order.was_released || !is_scanned));
        let has_seemed_back = order.has_seemed_back && order.rests_on_counters(context);
        order.seen_back > returns.at_most
            || has_seemed_back
            || was_refilled
            || (takes_back && (is_guess || returns.short_at >= since))
    }

    /// Whether the buyer is still in Redis, in a shop where that shows that the order was not taken back.
    pub(super) fn is_still_marked(order: &Order, habits: &Habits) -> bool {
        order.is_in_redis() == Some(true) && !habits.keeps_returned_buyers && !habits.allows_repeats
    }

    /// Decides from Redis's buyers alone, for when there are no counters to compare.
    pub(super) fn decide_by_buyers(
        &mut self,
        has_buyers: bool,
        context: &Context<'_>,
        habits: &mut Habits,
    ) -> Vec<Event> {
        let released = self.slots(|_, order| {
            order.fate == Fate::SeemsReturned
                || order.is_from_history
                || (has_buyers && order.is_in_redis() == Some(false))
        });
        self.take_as_returned(&released, habits);
        // A shop may leave a cancelled order's buyer in Redis, which a counter that is gone cannot show.
        let may_be_returned = context.shop.has_ledger_stock
            || habits.returns_orders
            || self.orders.values().any(|order| order.is_from_history);
        let is_telling = habits.removes_returned_buyers || !may_be_returned;
        self.name(&self.slots(|_, _| true), context, |order| {
            let is_lost = (is_telling || order.is_dead_lettered(context)) && Self::is_still_marked(order, habits);
            (if is_lost { Evidence::UnitsMissing } else { Evidence::Unclear }, order.units)
        })
    }

    /// Whether `missing` units may be those of orders on their way, and not of overdue buyers who have no message.
    /// Where messages are not read, such orders go unseen unless each adds one to a count of the buyers.
    pub(super) fn may_be_uncounted(&self, missing: Units, context: &Context<'_>) -> bool {
        let Some(last) = &self.last else { return false };
        let Context { shop, habits, queues, .. } = *context;
        let unseen = match self.scan.as_ref().filter(|scan| scan.at == last.at && !habits.allows_repeats) {
            Some(scan) => scan.strangers * shop.units_per_message,
            None => self.sold_since(last.at - shop.grace) + queues.unfollowed_backlog(shop).1 * shop.units_per_message,
        };
        (last.redis.buyers.is_none() || habits.allows_repeats)
            && shop.unfollowed().next().is_some()
            && last.at - last.still_since < shop.grace
            && self.pool().any(|(_, order)| order.is_suspect())
            && unseen >= missing
    }

    /// Upgrades losses from `Unclear` to `UnitsMissing` once the counters add up without a cure.
    pub(super) fn confirm(&self, context: &Context<'_>) -> Vec<Event> {
        let adds_up = self.last.as_ref().is_some_and(|last| {
            last.balance.is_some_and(|balance| balance.excess == Interval::exactly(0))
                && last.at - last.still_since >= context.shop.grace
        });
        let is_unclear = |order: &Order| {
            order.loss().is_some_and(|loss| {
                // A shortfall from before the loss could make the counters add up just as well.
                let earlier = self.shortfalls.iter().rfind(|(noted_at, _)| *noted_at < loss.since);
                loss.evidence == Evidence::Unclear
                    && self.selling.adjusted_at < Some(loss.since)
                    && earlier.is_none_or(|(_, units)| *units == 0)
            })
        };
        // Any other doubtful loss counts with a guess of its units, so the sum proves nothing.
        let is_guess = |order: &Order| {
            let has_unknown_units = order.copies.is_empty() && self.largest_order > 1;
            order.loss().is_some_and(|loss| {
                has_unknown_units || (loss.evidence != Evidence::UnitsMissing && !is_unclear(order))
            })
        };
        let adds_up = adds_up && !self.orders.values().any(is_guess);
        let unclear = self.orders.iter().filter(|(_, order)| adds_up && is_unclear(order));
        Event::named(
            unclear.map(|(slot, order)| Named::of(slot, order, Evidence::UnitsMissing, order.units, context)).collect(),
        )
    }
}
