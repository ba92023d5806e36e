//! Decides which lost orders' messages can safely be sent again, and tracks the outcome.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Model,
    holds::{HeldBack, Hold, Holds, Scope},
    key::{Key, Slot},
    notes::{Event, Note},
    observation::{Position, Purpose},
    order::{Copy, Evidence, Order},
    queues::is_consumer_gone,
    sale::Sale,
};
use crate::{
    config::attach::Flow,
    domain::{Millis, Units, ids::SaleId, limits, sorting::MergeSort},
};

#[derive(Debug, Clone, Default)]
pub struct Replay {
    pub send: Vec<Resend>,
    pub held: Vec<HeldBack>,
    /// The dead letters of placed orders, which an interrupted replay published and did not remove.
    pub leftovers: Vec<Position>,
}

#[derive(Debug, Clone)]
pub struct Resend {
    pub slot: Slot,
    pub name: String,
    pub id: Option<String>,
    pub buyer: Option<String>,
    pub message: Position,
    pub digest: u32,
    /// Messages that a consumer still holds, and further dead letters. They are acknowledged, so that only one remains.
    pub taken_over: Vec<Position>,
    /// Whether to send to the mapped consumer group only, because other groups may read the queue.
    pub singles_out: bool,
    pub other_sales: Vec<SaleId>,
    /// Only the stock counters tell this order from one that the shop deleted on purpose.
    pub rests_on_counters: bool,
}

/// What became of an order that was sent again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Placed,
    /// No consumer has finished its message.
    Waiting,
    /// Its message is finished, and its grace is not over.
    Undecided,
    DroppedAgain,
}

/// What a sale's earlier orders show of whether the shop takes orders back. Finding that out passes over all of them.
#[derive(Clone, Copy)]
struct Past {
    is_unread: bool,
    has_returns: bool,
}

impl Model {
    /// The first message that the group was given and that the queue still holds, or else a dead letter to move.
    pub(super) fn resendable<'a>(&self, order: &'a Order) -> Option<&'a Copy> {
        let can_be_sent = |copy: &&Copy| self.queues.purpose(copy) == Purpose::Delivery || self.queues.is_movable(copy);
        order.copies.iter().filter(|copy| !copy.is_gone).filter(can_be_sent).min_by_key(|copy| copy.may_be_left_over())
    }

    /// How many units of lost orders can be placed without passing the ledger's stock.
    fn room(&self, sale: &Sale) -> Result<Units, Hold> {
        let Some(last) = &sale.last else { return Err(Hold::Unknown) };
        if !self.shop.has_ledger_stock {
            return Ok(Units::MAX);
        }
        let left = last.ledger.left().filter(|_| last.ledger.unread.is_none()).ok_or(Hold::StockUnknown)?;
        let left = left.min(last.ledger.column_sum().unwrap_or(left));
        let on_their_way = sale.orders.values().filter(|order| order.has_row != Some(true) && !order.is_overdue);
        let room = left - on_their_way.map(|order| order.units).sum::<Units>();
        let lost = || sale.orders.values().filter(|order| order.is_lost());
        if self.shop.flow == Some(Flow::SqlFirst) || last.redis.missing.is_some() {
            return Ok(room);
        }
        let reserved: Units = lost().filter_map(Order::loss).map(|loss| loss.reserved).sum();
        let stock = last.redis.stock();
        let excess =
            sale.excess.verdict.map_or(0, |verdict| verdict.certain()).max(sale.excess.latest_difference()).max(0);
        // A loss with mixed evidence keeps an excess out of the verdict.
        let excess = if sale.has_mixed_loss() { excess.max(sale.returns.unexplained) } else { excess };
        // A manual edit adds unrelated units, whereas a return or a reload adds those of the lost orders.
        let is_edit = excess > reserved
            && sale.on_sale_at <= sale.selling.adjusted_at
            && Some(stock) != last.ledger.left()
            && lost().all(|order| order.is_in_redis() == Some(true));
        match excess {
            _ if last.redis.unread.is_some() => Err(Hold::StockUnknown),
            1.. if stock > 0 && !is_edit => Err(Hold::UnitsOnSale),
            _ => Ok(room.min(reserved - (excess - stock).max(0))),
        }
    }

    fn lack_of_room(&self, id: &SaleId, order: &Order) -> Hold {
        let has_stock = self.sales[id].last.as_ref().is_some_and(|last| last.ledger.left() >= Some(order.units));
        let is_back = order.loss().is_some_and(|loss| loss.reserved < order.units);
        if has_stock && is_back && self.shop.flow != Some(Flow::SqlFirst) { Hold::UnitsAreBack } else { Hold::NoStock }
    }

    fn past(&self, sale: &Sale, now: Millis) -> Past {
        let may_be_returned = |order: &Order| order.is_from_history && order.loss().is_none() && !order.is_placed();
        Past {
            is_unread: sale.awaits_habits(&self.context(now)),
            has_returns: self.habits.returns_orders || sale.orders.values().any(may_be_returned),
        }
    }

    /// The checks for resending one line of an order, apart from the stock check in `room`.
    fn replay_holds(&self, id: &SaleId, slot: &Slot, order: &Order, past: Past, now: Millis) -> Vec<Option<Hold>> {
        let context = self.context(now);
        let sale = &self.sales[id];
        let (Some(copy), Some(safeguards)) = (self.resendable(order), &self.safeguards) else {
            return vec![Some(Hold::Unknown)];
        };
        let index = self.queues.partitions[copy.partition].queue;
        let queue = &self.shop.queues[index];
        let audience = safeguards.queues.get(index).cloned().unwrap_or_default();
        let mut strangers = audience.other_groups;
        strangers.retain(|group| !queue.other_groups.contains(group) && !audience.can_single_out);
        let is_abandoned = order.copies.iter().all(|copy| is_consumer_gone(copy, &self.shop));
        let is_guarded =
            (safeguards.has_unique_key && slot.1 == 0) || (queue.is_idempotent && !self.shop.clears_guards);
        let letters = order.copies.iter().filter(|copy| self.queues.is_movable(copy) && copy.moved_at.is_none());
        let is_only_letter = self.queues.is_movable(copy) && order.loss().is_some_and(|loss| loss.resent_at.is_none());
        // The messages that wait in a queue which cannot be read may include the shop's own copy, or a cancellation.
        let may_have_rival =
            self.queues.unfollowed_backlog(&self.shop).0 > 0 && (!is_guarded || self.shop.has_other_events);
        let has_several_letters = order.id.is_none() && letters.count() > 1;
        // A loss of this buyer has ended since the message was sent, and may have been this very order.
        let may_have_ended = sale.ended_at.get(slot) > Some(&copy.sent_at);
        let is_one_of_several =
            has_several_letters || may_have_ended || slot.1 > 0 || sale.orders.contains_key(&(slot.0.clone(), 1));
        let is_repeat_buyer = matches!(slot.0, Key::Buyer(_)) && is_one_of_several;
        // A message that came after the loss gave the shop another chance to turn the order down, or to cancel it.
        let was_sent_since = order
            .loss()
            .is_some_and(|loss| loss.resent_at.is_some() || order.copies.iter().any(|copy| copy.sent_at > loss.since));
        let rests_on_counters = order.rests_on_counters(&context);
        // Units that have been on sale since the loss may have been refunded, or gone to an order that replaces it.
        let was_on_sale = sale.on_sale_at >= order.loss().map(|loss| loss.since);
        vec![
            (was_on_sale && order.has_other_row).then_some(Hold::MayBeReplaced),
            (was_on_sale && rests_on_counters && !order.has_other_row).then_some(Hold::MayBeReturned),
            (rests_on_counters && past.is_unread).then_some(Hold::Unknown),
            (rests_on_counters && past.has_returns).then_some(Hold::MayBeReturned),
            (was_sent_since && (order.was_released || past.has_returns)).then_some(Hold::MayBeReturned),
            self.blind_reason(id, now).map(|_| Hold::Unknown),
            self.open_transaction(id, slot),
            self.queues.other_events.name_order(order).then_some(Hold::EventWaits),
            order.has_had_event.then_some(Hold::HadEvent),
            order.loss().is_some_and(|loss| loss.evidence != Evidence::UnitsMissing).then_some(Hold::MayBeReturned),
            (!(is_guarded || order.is_dead_lettered(&context) || is_abandoned)).then_some(Hold::NoUniqueKey),
            (!strangers.is_empty()).then_some(Hold::OtherGroups(strangers)),
            audience.unknown.filter(|_| !audience.can_single_out).map(|_| Hold::GroupsUnknown(index)),
            audience.has_no_free_id.then_some(Hold::NoFreeId),
            is_repeat_buyer.then_some(Hold::WhichOrder),
            order
                .copies
                .iter()
                .any(|other| other.digest != copy.digest && self.queues.purpose(other) == Purpose::Delivery)
                .then_some(Hold::MixedEvents),
            self.unseen_backlog(sale).filter(|_| !is_only_letter || may_have_rival),
        ]
    }

    pub fn plan_replay(&self, id: &SaleId, scope: &Scope, now: Millis) -> Replay {
        let Some(sale) = self.sales.get(id) else { return Replay::default() };
        let mut lost: Vec<(&Slot, &Order, &Copy)> = (sale.orders.iter())
            .filter(|(_, order)| order.is_lost() && scope.covers(order))
            .filter_map(|(slot, order)| Some((slot, order, self.resendable(order)?)))
            .collect();
        lost.merge_sort_by_key(|(slot, order, _)| (order.accepted_at, *slot));
        let mut holds = Holds::default();
        let names: HashSet<&str> = lost.iter().map(|(_, order, _)| order.name()).collect();
        for name in scope.orders.iter().filter(|name| !names.contains(name.as_str())) {
            holds.admit([Some(Hold::NotLost)], Some(name), scope);
        }
        let mut rooms = HashMap::new();
        let mut pasts = HashMap::new();
        let mut send = Vec::new();
        for (slot, order, copy) in lost {
            let others = order.other_sales.iter().filter(|other| self.listed.contains(*other));
            let lines: Vec<(&SaleId, Option<&Order>)> = std::iter::once((id, Some(order)))
                .chain(others.map(|other| {
                    (other, self.sales.get(other).and_then(|sale| sale.orders.get(slot)).filter(|line| line.is_lost()))
                }))
                .collect();
            let mut found = vec![(send.len() >= limits::ORDERS_PER_OPERATION).then_some(Hold::TooMany)];
            for (sale, line) in &lines {
                let Some(line) = line else {
                    found.push(Some(Hold::OtherLines));
                    continue;
                };
                let past = *pasts.entry(*sale).or_insert_with(|| self.past(&self.sales[*sale], now));
                found.extend(self.replay_holds(sale, slot, line, past, now));
                found.push(match rooms.entry(*sale).or_insert_with(|| self.room(&self.sales[*sale])) {
                    Ok(room) => (*room < line.units).then(|| self.lack_of_room(sale, line)),
                    Err(hold) => Some(hold.clone()),
                });
            }
            if !holds.admit(found, Some(order.name()), scope) || !scope.was_previewed(order) {
                continue;
            }
            for (sale, line) in lines {
                if let Some((Ok(room), line)) = rooms.get_mut(sale).zip(line) {
                    *room -= line.units;
                }
            }
            let message = self.queues.position(copy);
            let audience = self.safeguards.as_ref().and_then(|safeguards| safeguards.queues.get(message.queue));
            let is_second_letter = |other: &Copy| {
                order.id.is_some()
                    && self.queues.is_movable(other)
                    && !other.is_gone
                    && other.partition != copy.partition
            };
            let held = order.copies.iter().filter(|copy| copy.delivery().is_some() || is_second_letter(copy));
            send.push(Resend {
                slot: slot.clone(),
                name: order.name().into(),
                id: order.id.clone(),
                buyer: order.buyer.clone(),
                digest: copy.digest,
                taken_over: held.map(|copy| self.queues.position(copy)).collect(),
                singles_out: audience.is_some_and(|audience| {
                    audience.can_single_out && (audience.unknown.is_some() || !audience.other_groups.is_empty())
                }),
                other_sales: order.other_sales.iter().filter(|other| self.listed.contains(*other)).cloned().collect(),
                rests_on_counters: order.rests_on_counters(&self.context(now)),
                message,
            });
        }
        let placed = sale.orders.values().filter(|order| order.is_placed() && scope.covers(order));
        let leftovers = placed.flat_map(Order::leftovers).map(|copy| self.queues.position(copy)).collect();
        Replay { send, held: holds.explained(self, id, now), leftovers }
    }

    /// Records that these orders were resent at `at`, in every sale in which they have a line.
    pub fn note_resent(&mut self, id: &SaleId, sent: &[Resend], at: Millis) {
        let mut by_sale: BTreeMap<&SaleId, Vec<Slot>> = BTreeMap::new();
        for resend in sent {
            for sale in [id].into_iter().chain(&resend.other_sales) {
                by_sale.entry(sale).or_default().push(resend.slot.clone());
            }
        }
        by_sale.into_iter().for_each(|(sale, orders)| self.record(Note::new(Some(sale), at, Event::Resent { orders })));
    }

    pub fn outcome(&self, id: &SaleId, slot: &Slot) -> Outcome {
        match self.sales.get(id).and_then(|sale| sale.orders.get(slot)).filter(|order| !order.is_placed()) {
            None => Outcome::Placed,
            Some(order) if order.loss().is_none() => Outcome::Placed,
            Some(order) if order.is_lost() => Outcome::DroppedAgain,
            Some(order) if order.is_finished() && !order.copies.iter().any(Copy::is_moving) => Outcome::Undecided,
            Some(_) => Outcome::Waiting,
        }
    }
}
