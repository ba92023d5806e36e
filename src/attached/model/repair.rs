//! Plans a repair of Redis. Removing stock is the safe direction, so adding stock needs more checks.

use std::{cell::LazyCell, collections::HashSet};

use super::{
    Model,
    holds::{HeldBack, Hold, Holds, Scope},
    key::Slot,
    notes::Event,
    observation::{Collection, Position},
    order::{Copy, Evidence, Order},
    queues::is_consumer_gone,
    sale::Sale,
    trend::Interval,
};
use crate::{
    config::attach::Identity,
    domain::{Millis, Units, ids::SaleId, limits, sorting::MergeSort},
};

/// A message that has its row and has been delivered this many times will never be acknowledged.
const FUTILE_DELIVERIES: i64 = 3;

#[derive(Debug, Clone, Default)]
pub struct Repair {
    /// The change to Redis's stock, including the units of the freed orders.
    pub change: Units,
    /// The part of `change` that comes from the freed orders.
    pub freed_units: Units,
    /// Whether the difference was exact, in which case none of it should remain afterwards.
    pub is_proved: bool,
    /// Whether the stock key is missing and will be recreated.
    pub loads: bool,
    pub clears_flag: bool,
    /// Whether the units that it takes out may be those of orders that stay lost.
    pub reserves_for_lost: bool,
    pub free: Vec<Freed>,
    /// Messages whose rows exist, each with its order's name.
    pub acknowledge: Vec<(String, Position)>,
    /// The sorted buyers to put back in Redis, each with the number of their orders that it lacks.
    pub restore: Vec<(String, i64)>,
    pub held: Vec<HeldBack>,
}

#[derive(Debug, Clone)]
pub struct Freed {
    pub slot: Slot,
    pub name: String,
    /// The buyer to remove from Redis, unless they may have another order.
    pub buyer: Option<String>,
    /// A buyer who may have another order. If Redis counts their orders, the count is lowered.
    pub repeat_buyer: Option<String>,
    pub units: Units,
    pub accepted_at: Millis,
    /// Messages that a consumer still holds, and dead letters that somebody could move back.
    pub held: Vec<Position>,
}

impl Repair {
    /// What to note once it has changed anything.
    pub fn events(&self) -> impl Iterator<Item = Event> {
        self.reserves_for_lost.then_some(Event::UnitsWereOnSale).into_iter().chain([Event::Adjusted])
    }

    pub fn is_nothing(&self) -> bool {
        self.change == 0
            && !self.loads
            && !self.clears_flag
            && self.free.is_empty()
            && self.acknowledge.is_empty()
            && self.restore.is_empty()
    }
}

impl Model {
    /// Finds messages that have rows but stay unacknowledged. With a shortfall, one may be a second order instead.
    pub(super) fn stuck<'a>(&self, sale: &'a Sale) -> Vec<(&'a Order, &'a Copy)> {
        let is_stuck = |copy: &&Copy| {
            copy.delivery().is_some_and(|delivery| delivery.count >= FUTILE_DELIVERIES)
                || is_consumer_gone(copy, &self.shop)
        };
        let balance = sale.last.as_ref().and_then(|last| last.balance);
        // A guess of a loss's units can hide that shortfall.
        let is_their_row = self.shop.identity() == Identity::Order
            || (balance.filter(|_| !sale.has_mixed_loss()))
                .map_or(!self.habits.allows_repeats, |balance| balance.if_none_returned.least >= 0);
        let placed = sale.orders.values().filter(|order| order.is_placed() && is_their_row);
        let mut stuck: Vec<_> =
            placed.flat_map(|order| order.copies.iter().filter(is_stuck).map(move |copy| (order, copy))).collect();
        stuck.merge_sort_by_key(|(_, copy)| copy.offset);
        stuck
    }

    /// Returns the buyers who have an order but have been missing from Redis for a grace.
    pub(super) fn forgotten(&self, sale: &Sale) -> Vec<(String, i64)> {
        let has_lost_data = sale.has_lost_data();
        let scan = sale.scan.as_ref().filter(|_| has_lost_data || self.shop.lists_buyers);
        let forgotten = scan.into_iter().flat_map(|scan| &scan.forgotten);
        let certain = forgotten.filter(|(_, found)| found.has_lasted && !found.may_be_cancelled);
        certain.map(|(buyer, found)| (buyer.clone(), found.orders)).collect()
    }

    fn too_early(&self, since: Millis, now: Millis) -> Option<Hold> {
        let from = since.max(self.down_at.unwrap_or(since)) + self.shop.free_after;
        let has_passed = self.replica.as_ref().is_none_or(|replica| replica.has_passed >= Some(from));
        match now < from {
            true => Some(Hold::TooEarly(from)),
            false => (!has_passed).then_some(Hold::MayBeWritten),
        }
    }

    /// Holds a repair back if a queue could still deliver messages that Stockroom cannot see.
    fn hidden(&self) -> Option<Hold> {
        let Some(safeguards) = &self.safeguards else { return Some(Hold::Unknown) };
        let hidden = safeguards.queues.iter().position(|audience| audience.hidden.is_some()).map(Hold::Hidden);
        hidden.or((!self.shop.has_queue() || self.queues.hides_messages()).then_some(Hold::OnItsWay))
    }

    fn free_holds(&self, id: &SaleId, slot: &Slot, order: &Order, now: Millis) -> [Option<Hold>; 7] {
        let sale = &self.sales[id];
        let since = order.loss().map_or(now, |loss| loss.since.max(loss.resent_at.unwrap_or(0)));
        // A consumer that is still writing the rows of earlier orders may yet come to this one.
        let waiting = order.copies.iter().filter(|copy| copy.is_finished() && copy.overtaken_at.is_none());
        let progress = waiting.map(|copy| self.queues.all[self.queues.partitions[copy.partition].queue].late_row_at);
        let is_passed = order.passed.is_some_and(|passed| passed.is_certain);
        [
            self.blind_reason(id, now).map(|_| Hold::Unknown),
            self.open_transaction(id, slot),
            self.queues.other_events.name_order(order).then_some(Hold::EventWaits),
            self.too_early(progress.fold(since, Millis::max), now),
            self.hidden(),
            if order.copies.is_empty() { (!is_passed).then_some(Hold::OnItsWay) } else { self.unseen_backlog(sale) },
            order
                .copies
                .iter()
                .any(|copy| copy.delivery().is_some() && !is_consumer_gone(copy, &self.shop))
                .then_some(Hold::StillHeld),
        ]
    }

    /// Whether no late order can claim a shortfall: every order left its buyer in Redis, and all are accounted for.
    fn is_unclaimable(&self, sale: &Sale) -> bool {
        let Some((last, scan)) = sale.last.as_ref().zip(sale.scan.as_ref()) else { return false };
        let all_buyers =
            last.ledger.sold.or(sale.history.and_then(|history| Some(history.buyers? - sale.orders.len() as i64)));
        scan.doubt.is_none()
            && Some(scan.at) >= sale.short_since
            && scan.forgotten.is_empty()
            && all_buyers.is_some_and(|all| scan.with_row >= all)
            && !self.habits.allows_repeats
            && sale.largest_order <= 1
            && self.shop.units_per_message == 1
            && self.replica.is_none()
            && sale.orders.values().all(|order| !order.copies.is_empty())
            && sale.ended_buyers.is_empty()
    }

    /// The losses for which it is unknown which of a buyer's orders was lost, and so how many units they claim.
    fn ambiguous_losses<'a>(&self, sale: &'a Sale) -> impl Iterator<Item = (&'a Slot, &'a Order)> {
        let allows_repeats = self.habits.allows_repeats;
        let may_be_several = move |order: &Order| allows_repeats && order.id.is_none() && order.copies.len() > 1;
        sale.orders.iter().filter(move |(slot, order)| order.loss().is_some() && (slot.1 > 0 || may_be_several(order)))
    }

    /// The checks for adding units that belong to no known order.
    fn shortfall_holds(&self, id: &SaleId, units: Units, now: Millis) -> Vec<Option<Hold>> {
        let sale = &self.sales[id];
        let lasting = sale.shortfalls.iter().rev().take_while(|(_, noted)| *noted >= units).last();
        let mut of_placed = sale.orders.values().filter(|order| order.is_placed()).flat_map(|order| &order.copies);
        let is_held =
            self.shop.identity() == Identity::Buyer && of_placed.any(|copy| self.context(now).is_abandoned(copy));
        let may_be_theirs = self.ambiguous_losses(sale).next().is_some();
        let is_claimable = !self.is_unclaimable(sale);
        let writers = self.safeguards.as_ref().map(|safeguards| &safeguards.writers);
        vec![
            self.blind_reason(id, now).map(|_| Hold::Unknown),
            (self.queues.other_events.are_older(id, now - self.shop.grace)
                || sale.may_be_half_cancelled(&self.context(now)))
            .then_some(Hold::EventWaits),
            self.too_early(lasting.map_or(now, |(at, _)| *at) - self.shop.grace, now).filter(|_| is_claimable),
            self.hidden(),
            is_held.then_some(Hold::StillHeld).or(may_be_theirs.then_some(Hold::WhichOrder)),
            self.unseen_backlog(sale).filter(|_| is_claimable),
            (is_claimable && writers == Some(&super::observation::Writers::Unknown)).then_some(Hold::MayBeWritten),
        ]
    }

    fn plan_frees(&self, id: &SaleId, scope: &Scope, holds: &mut Holds, now: Millis) -> Vec<(&Slot, &Order)> {
        let mut lost: Vec<(&Slot, &Order)> =
            self.sales[id].orders.iter().filter(|(_, order)| order.is_lost() && scope.covers(order)).collect();
        lost.retain(|(_, order)| scope.frees || self.resendable(order).is_none());
        lost.merge_sort_by_key(|(slot, order)| (order.accepted_at, *slot));
        let delayed = LazyCell::new(|| self.queues.delayed_events());
        let mut count = 0;
        lost.retain(|(slot, order)| {
            let too_many = (count >= limits::ORDERS_PER_OPERATION).then_some(Hold::TooMany);
            let event_waits = delayed.name_order(order).then_some(Hold::EventWaits);
            let is_clear = holds.admit(
                self.free_holds(id, slot, order, now).into_iter().chain([too_many, event_waits]),
                Some(order.name()),
                scope,
            );
            count += usize::from(is_clear);
            is_clear && scope.was_previewed(order)
        });
        lost
    }

    fn plan_restore(&self, id: &SaleId, freed: &[Freed], scope: &Scope, holds: &mut Holds) -> Vec<(String, i64)> {
        let sale = &self.sales[id];
        let mut buyers = self.forgotten(sale);
        buyers.retain(|(buyer, _)| freed.iter().all(|freed| freed.buyer.as_ref() != Some(buyer)));
        let Some(last) = sale.last.as_ref().filter(|_| scope.orders.is_empty()) else { return Vec::new() };
        // Unless the ledger's `buyers` is mapped, this includes cancelled buyers, who may have been removed on purpose.
        let is_all_lost_data = self.shop.lists_buyers
            || last.redis.missing.is_some()
            || last.redis.buyers == Some(0)
            || sale.excess.verdict.is_some_and(|excess| excess.most >= buyers.len() as Units);
        let can_count = self.habits.counts_orders && sale.scan.as_ref().is_some_and(|scan| scan.lists_single_orders);
        let can_write = self.habits.buyers_are_in.is_some_and(|kind| kind != Collection::Hash || can_count);
        let unwritable = match self.shop.has_buyers_by_bucket {
            true => Some(Hold::BuyersByBucket),
            false => (!can_write || !is_all_lost_data).then_some(Hold::BuyersUnknown),
        };
        buyers.retain(|(buyer, _)| holds.admit([unwritable.clone()], Some(buyer), scope));
        buyers
    }

    pub fn plan_repair(&self, id: &SaleId, scope: &Scope, now: Millis) -> Repair {
        let Some(sale) = self.sales.get(id) else { return Repair::default() };
        let context = self.context(now);
        let mut holds = Holds::default();
        let excess = sale.reported_excess(&context).filter(|_| !sale.excess.is_pending());
        let Some((excess, last)) = excess.zip(sale.last.as_ref()).filter(|_| self.failure.is_none()) else {
            holds.admit([Some(Hold::Unknown)], None, scope);
            return Repair { held: holds.explained(self, id, now), ..Repair::default() };
        };
        holds.admit([sale.flow_doubt(&context).map(|_| Hold::Unknown)], None, scope);
        let lost = self.plan_frees(id, scope, &mut holds, now);
        let stuck = self.stuck(sale).into_iter().filter(|(order, _)| scope.covers(order) && scope.was_previewed(order));
        let acknowledge: Vec<(String, Position)> =
            stuck.map(|(order, copy)| (order.name().into(), self.queues.position(copy))).collect();
        let is_candidate = |order: &&Order| order.is_lost() && (scope.frees || self.resendable(order).is_none());
        let candidates = sale.orders.values().filter(is_candidate).map(Order::name);
        let dealt_with: HashSet<&str> = candidates.chain(acknowledge.iter().map(|(name, _)| name.as_str())).collect();
        for name in scope.orders.iter().filter(|name| !dealt_with.contains(name.as_str())) {
            holds.admit([Some(Hold::NotLost)], Some(name), scope);
        }

        // The equation without the orders that are freed.
        let mut after = excess;
        // A shortfall that was found under load may include an unsent order, which a later reading no longer does.
        if let Some(latest) =
            last.balance.map(|balance| balance.excess.least.min(0)).filter(|least| *least > excess.most)
        {
            after = Interval::exactly(latest);
        }
        let mut confirmed = 0;
        // While the sale moves, orders that are not seen yet can make the units of a doubtful loss seem missing.
        let is_moving = Some(last.still_since) > sale.first_examined_at && last.at - last.still_since < self.shop.grace;
        for (order, loss) in lost.iter().filter_map(|(_, order)| Some((order, order.loss()?))) {
            let is_mixed = loss.evidence == Evidence::Mixed;
            after.least -= if is_mixed { 0 } else { loss.reserved };
            after.most -= match loss.evidence {
                Evidence::Mixed | Evidence::Unclear if is_moving => 0,
                Evidence::Mixed => order.units,
                _ => loss.reserved,
            };
            confirmed += if loss.evidence == Evidence::UnitsMissing { loss.reserved } else { 0 };
        }
        let after = Interval { least: after.least.min(after.most), ..after };
        let freed_units: Units = lost.iter().map(|(_, order)| order.units).sum();
        let loads = last.redis.missing.is_some();
        let mut change = -after.certain();
        if change >= 0 && excess.certain() == 0 && !loads {
            change = change.max(confirmed);
        }
        // A missing key does not wait for these losses to end, so it is loaded without the most that they can claim.
        let unfreed =
            self.ambiguous_losses(sale).filter(|(slot, _)| loads && lost.iter().all(|(freed, _)| freed != slot));
        let kept_out: Units =
            unfreed.map(|(_, order)| order.copies.len() as Units * sale.largest_order.max(order.units)).sum();
        if change > 0 {
            // Whatever the orders seem to be owed, Redis never gets more than the ledger has left.
            let room = last.ledger.left().map_or(Units::MAX, |left| left - last.redis.stock());
            change = (change.min(room) - sale.beyond_column() - kept_out).max(0);
        }
        let unnamed = change - freed_units;
        let found = match loads {
            true => vec![self.blind_reason(id, now).map(|_| Hold::Unknown), self.hidden(), self.unseen_backlog(sale)],
            false => self.shortfall_holds(id, unnamed, now),
        };
        if unnamed > 0 && !(scope.orders.is_empty() && holds.admit(found, None, scope)) {
            change = if loads { 0 } else { freed_units };
        }
        let waits = sale.may_be_half_cancelled(&context).then_some(Hold::EventWaits);
        if change < 0 && scope.orders.is_empty() && !holds.admit([waits], None, scope) {
            change = 0;
        }
        if change < 0 && (!scope.orders.is_empty() || !(self.shop.has_queue() || context.flow().is_some())) {
            change = 0;
        }

        let freed = |(slot, order): (&Slot, &Order)| {
            let is_only = slot.1 == 0 && !(self.habits.allows_repeats && order.id.is_some());
            let is_replaced = order.has_other_row && !self.habits.allows_repeats;
            let buyer =
                order.buyer.clone().filter(|_| self.shop.has_buyers && !is_replaced && !order.was_erased(&context));
            let is_held =
                |copy: &&Copy| self.queues.is_pending(copy) || (self.queues.is_movable(copy) && !copy.is_gone);
            Freed {
                slot: slot.clone(),
                name: order.name().into(),
                repeat_buyer: buyer.clone().filter(|_| !is_only),
                buyer: buyer.filter(|_| is_only),
                units: order.units,
                accepted_at: order.accepted_at,
                held: order.copies.iter().filter(is_held).map(|copy| self.queues.position(copy)).collect(),
            }
        };
        let free: Vec<Freed> = lost.into_iter().map(freed).collect();
        let restore = self.plan_restore(id, &free, scope, &mut holds);
        Repair {
            change,
            freed_units,
            is_proved: excess.is_exact() && kept_out == 0,
            loads: loads && change > 0,
            clears_flag: sale.behind_flag(self.shop.grace).is_some(),
            reserves_for_lost: change < 0 && sale.orders.values().filter_map(Order::loss).count() > free.len(),
            free,
            acknowledge,
            restore,
            held: holds.explained(self, id, now),
        }
    }
}
