//! Turns messages into a sale's orders: a new order, or a further copy of one that is open.

use std::collections::HashSet;

use super::{
    Context,
    key::{Key, Slot, canonical},
    notes::Event,
    observation::{Placement, Purpose, Rows},
    order::{Copy, Fate, Order},
    queues::Queues,
    sale::Sale,
    shop::{Habits, Queue, Shop},
};
use crate::{
    config::attach::{Flow, Identity},
    domain::{Millis, ids::SaleId, sorting::MergeSort},
};

const FIRST_ORDERS_KEPT: usize = 256;

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub sale: &'a SaleId,
    pub placement: &'a Placement,
}

impl Line<'_> {
    fn order(&self, copy: Copy) -> Order {
        let others = self.placement.lines.iter().filter(|(sale, _)| sale != self.sale);
        Order {
            id: self.placement.id.clone(),
            buyer: self.placement.buyer.clone(),
            units: copy.units,
            other_sales: others.map(|(sale, _)| sale.clone()).collect(),
            unmapped_units: self.placement.unmapped_units,
            accepted_at: copy.sent_at,
            copies: vec![copy],
            ..Order::default()
        }
    }
}

impl Order {
    /// Adds a message to the order. Returns false if it was already known.
    fn add_copy(&mut self, copy: Copy, queues: &Queues) -> bool {
        let is_same = |known: &Copy| (known.partition, known.offset) == (copy.partition, copy.offset) && !known.is_gone;
        // The broker has moved a delayed message on, and may list it for a while yet.
        let replaces = |delivered: &Copy, delayed: &Copy| {
            [queues.purpose(delivered), queues.purpose(delayed)] == [Purpose::Delivery, Purpose::Delay]
                && delivered.digest == delayed.digest
                && delivered.sent_at >= delayed.sent_at
        };
        if self.copies.iter().any(|known| is_same(known) || replaces(known, &copy)) {
            return false;
        }
        // A dead letter that was moved has died again.
        let has_returned = |known: &Copy| known.is_gone && queues.is_movable(known) && known.digest == copy.digest;
        self.copies.retain(|known| !replaces(&copy, known) && !has_returned(known));
        self.copies.push(copy);
        true
    }
}

impl Sale {
    /// Picks which of a buyer's orders a message belongs to. Only an id or an expected replay tells them apart.
    fn slot_number(&self, key: &Key, line: &Line<'_>, copy: &Copy) -> u32 {
        let at = |number: &u32| self.orders.get(&(key.clone(), *number));
        let is_its_own = |order: &Order| match (&order.id, &line.placement.id) {
            (Some(known), Some(id)) => known == id,
            _ => order.loss().is_some() && order.copies.iter().any(|known| known.digest == copy.digest),
        };
        if line.placement.id.is_none() && self.highest_slot == 0 {
            return 0;
        }
        let own = (0..=self.highest_slot).find(|number| at(number).is_some_and(is_its_own));
        let is_free = |order: &Order| order.id.is_none() || line.placement.id.is_none();
        let own = own.or_else(|| Some(self.unsent_slot(key.name(), copy.sent_at)?.1));
        own.or_else(|| (0..).find(|number| at(number).is_none_or(is_free))).unwrap_or(0)
    }

    /// Adds a message to its order. If its buyer was reported as unsent, returns the event that ends that loss.
    pub fn add_message(
        &mut self,
        line: Line<'_>,
        copy: Copy,
        shop: &Shop,
        queues: &Queues,
        habits: &mut Habits,
    ) -> Option<Event> {
        if self.ended_messages.contains(&(copy.partition, copy.offset)) {
            return None;
        }
        self.largest_order = self.largest_order.max(copy.units);
        let Placement { id, buyer, .. } = line.placement;
        if let Some((buyer, id)) = buyer.as_ref().zip(id.as_ref()).filter(|_| !habits.allows_repeats) {
            let [buyer, id] = [buyer, id].map(|text| crc32fast::hash(text.as_bytes()));
            habits.allows_repeats = self.first_orders.get(&buyer).is_some_and(|first| *first != id);
            self.first_orders.extend((self.first_orders.len() < FIRST_ORDERS_KEPT).then_some((buyer, id)));
        }
        let mut ended = None;
        let slot = match (shop.identity(), id, buyer) {
            (Identity::Buyer, _, Some(buyer)) => {
                let key = Key::Buyer(buyer.clone());
                let number = self.slot_number(&key, &line, &copy);
                habits.allows_repeats |= number > 0;
                self.highest_slot = self.highest_slot.max(number);
                (key, number)
            }
            (_, Some(id), _) => {
                let as_buyer =
                    buyer.as_ref().filter(|_| shop.has_buyers).and_then(|buyer| self.unsent_slot(buyer, copy.sent_at));
                let found = as_buyer.and_then(|slot| self.orders.remove_entry(&slot));
                ended = found.filter(|(_, order)| order.loss().is_some()).map(|(slot, _)| Event::placed(vec![slot]));
                (Key::Order(id.clone()), 0)
            }
            _ => return None,
        };
        if let Some(buyer) = buyer.as_ref().filter(|_| !self.ended_buyers.is_empty()) {
            self.ended_buyers.remove(&canonical(buyer));
        }
        match self.orders.get_mut(&slot) {
            None => drop(self.orders.insert(slot, line.order(copy))),
            Some(order) if order.copies.is_empty() => {
                let mut fate = std::mem::take(&mut order.fate);
                match &mut fate {
                    Fate::Lost(loss) => loss.reserved = copy.units,
                    _ => fate = Fate::Open,
                }
                *order = Order { fate, was_without_row: true, ..line.order(copy) };
            }
            Some(order) => {
                self.selling.resent.extend(order.loss().map(|_| copy.digest));
                if order.add_copy(copy, queues) {
                    order.is_overdue = false;
                    order.is_from_history = false;
                    if order.fate == Fate::SeemsReturned {
                        order.fate = Fate::Open;
                    }
                }
            }
        }
        ended
    }

    /// Where dead letters are the only messages that are read, one without an id may be a further order of a buyer who
    /// has a row. So it is numbered after the rows, and the counters then say whether it is only a copy.
    pub(super) fn renumber_letters(&mut self, rows: &Rows, shop: &Shop, queues: &Queues) {
        let has_counters = shop.has_ledger_stock && shop.flow != Some(Flow::SqlFirst);
        if !has_counters || !shop.queues.iter().any(Queue::is_moved_from) {
            return;
        }
        let is_waiting = |copy: &Copy| queues.is_movable(copy) && !copy.is_gone && copy.moved_at.is_none();
        let is_letter = |order: &Order| {
            order.id.is_none()
                && order.loss().is_none()
                && !order.copies.is_empty()
                && order.copies.iter().all(is_waiting)
        };
        let covered =
            self.orders.extract_if(|(key, number), order| is_letter(order) && rows.counts.get(key) > Some(number));
        let mut covered: Vec<(Slot, Order)> = covered.collect();
        covered.merge_sort_by_key(|(slot, _)| slot.1);
        for ((key, _), order) in covered {
            let mut slot = (key.clone(), rows.counts[&key]);
            // An order that only the buyer's count in Redis had shown is this one.
            while self.orders.get(&slot).is_some_and(|other| !other.is_suspect()) {
                slot.1 += 1;
            }
            self.highest_slot = self.highest_slot.max(slot.1);
            self.orders.insert(slot, order);
        }
    }

    pub fn note_message(&mut self, copy: &Copy, sent_at: Option<Millis>, queues: &Queues) {
        self.sent.most += copy.units;
        self.sent.least += if queues.was_sent_before_redis(copy) { copy.units } else { 0 };
        self.selling.note_order(copy.digest, sent_at.filter(|_| queues.purpose(copy) == Purpose::Delivery));
    }

    /// `messages` are all the messages of one key. Each that is not a duplicate becomes an order to look up again.
    pub fn add_from_history(&mut self, id: &SaleId, key: Key, messages: Vec<(Placement, Copy)>, context: &Context<'_>) {
        let queues = context.queues;
        let is_over = |order: &Order| order.copies.iter().all(|copy| copy.is_finished() || context.is_abandoned(copy));
        let mut orders: Vec<Order> = Vec::new();
        for (placement, copy) in messages {
            let units = placement.lines.iter().find(|line| line.0 == *id).map(|line| line.1);
            let Some(units) = units.filter(|_| !self.ended_messages.contains(&(copy.partition, copy.offset))) else {
                continue;
            };
            let copy = Copy { units, ..copy };
            self.largest_order = self.largest_order.max(units);
            let is_retry = queues.purpose(&copy) != Purpose::Delivery;
            let is_same = |order: &&mut Order| (is_retry || order.id.is_some()) && order.id == placement.id;
            match orders.iter_mut().rev().find(is_same) {
                Some(order) => drop(order.add_copy(copy, queues)),
                None => orders.push(Line { sale: id, placement: &placement }.order(copy)),
            }
        }
        let was_returned: HashSet<&Slot> = self.returned.keys().map(|(_, slot)| slot).collect();
        for (number, order) in (0..).zip(orders) {
            let slot = (key.clone(), number);
            let as_buyer = match &key {
                Key::Buyer(_) => {
                    [slot.clone(), (key.clone(), 0)].into_iter().find(|slot| self.orders.contains_key(slot))
                }
                Key::Order(_) => order.buyer.as_ref().and_then(|buyer| self.unsent_slot(buyer, Millis::MAX)),
            };
            if let Some(suspect) = as_buyer.filter(|slot| self.orders.get(slot).is_some_and(Order::is_suspect)) {
                self.orders.remove(&suspect);
                // Otherwise the next scan would suspect the buyer of a returned order again.
                if was_returned.contains(&slot) {
                    self.ended_buyers.extend(order.buyer.as_deref().map(canonical));
                    self.ended_at.extend((suspect.1 > 0).then_some((suspect, context.now)));
                }
            }
            let is_first_open = self
                .orders
                .get(&(key.clone(), 0))
                .is_some_and(|first| !is_over(first) || first.loss().is_some_and(|loss| loss.resent_at.is_some()));
            match self.orders.get_mut(&slot) {
                Some(unsent) if unsent.copies.is_empty() => unsent.copies = order.copies,
                None if is_over(&order) && !is_first_open && !was_returned.contains(&slot) => {
                    // This message had been treated as a duplicate of the buyer's first order.
                    if let Some(first) = self
                        .orders
                        .get_mut(&(key.clone(), 0))
                        .filter(|first| first.copies.len() > 1 || first.is_placed())
                    {
                        first.copies.retain(|copy| {
                            order.copies.iter().all(|own| (own.partition, own.offset) != (copy.partition, copy.offset))
                        });
                    }
                    self.highest_slot = self.highest_slot.max(number);
                    self.orders.insert(slot, Order { is_from_history: true, ..order });
                }
                _ => {}
            }
        }
    }
}
