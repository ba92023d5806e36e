//! Some shops keep a number for each buyer, in a hash or in a key for each. Where that number counts the buyer's orders,
//! it shows whose further order was never sent, and whose orders Redis has forgotten.

use std::collections::HashMap;

use super::{
    Context,
    key::{Key, Slot, canonical},
    observation::{Count, Counts, Scan},
    sale::{Read, Sale},
};
use crate::domain::Millis;

impl Counts {
    /// Whether the numbers look like counts of orders, and not like ids, times or units. `None` if there are none.
    pub fn are_of_orders(&self) -> Option<bool> {
        let high = self.too_high.values().filter(|count| count.in_redis > 1).count() as i64;
        let fitting = self.fitting + self.too_high.len() as i64 - high;
        (fitting + high + self.others > 0).then_some(self.others == 0 && fitting > high)
    }
}

impl Count {
    /// By how much the buyer's number is above their rows.
    pub fn surplus(&self) -> i64 {
        self.in_redis - self.rows
    }
}

impl Sale {
    /// Whether `rows` rows are one unit each, as far as anything shows. A query with DISTINCT gives too few.
    pub(super) fn are_single_orders(&self, rows: i64, read: &Read, context: &Context<'_>) -> bool {
        self.largest_order.max(context.shop.units_per_message) == 1 && read.ledger.sold.is_none_or(|sold| sold == rows)
    }

    /// Whether Redis has lost some of its counts. A shop may also lower or reset them itself, which leaves the stock right.
    pub(super) fn has_lost_counts(&self, scan: &Scan, read: &Read, context: &Context<'_>) -> bool {
        let counts = &scan.counts;
        let above: i64 = counts.too_high.values().map(Count::surplus).sum();
        let below: i64 = counts.too_low.values().chain(scan.forgotten.values()).sum();
        let explains_stock = read.ledger.left() == Some(read.redis.stock() + above - below);
        let is_shown = match self.has_lost_data() {
            true => counts.has_fitting_repeat || explains_stock,
            false => explains_stock && below > above,
        };
        // A buyer's own key often expires on purpose.
        is_shown
            && !context.shop.has_key_for_each_buyer
            && !context.habits.counts_differ
            && counts.are_of_orders() == Some(true)
            && self.are_single_orders(counts.listed_rows, read, context)
    }

    /// Whether a loss is known only from a buyer's count, though no buyer has been seen with several rows.
    pub(super) fn may_have_named_attempts(&self) -> bool {
        self.scan.as_ref().is_none_or(|scan| scan.repeated.is_empty())
            && self.orders.iter().any(|(slot, order)| slot.1 > 0 && order.copies.is_empty() && order.is_lost())
    }

    /// Up to `most` of the further orders that Redis has counted, and that nothing else shows.
    pub(super) fn counted_orders(&self, counts: &Counts, most: usize) -> Vec<Slot> {
        let mut with_message: HashMap<String, i64> = HashMap::new();
        for order in self.orders.values().filter(|order| !order.copies.is_empty()) {
            let may_be_further = order.id.is_none() && !order.is_finished();
            let is_open = !order.is_placed() || may_be_further;
            if let Some(buyer) = order.buyer.as_deref().filter(|_| is_open) {
                // Without an id, each message may be an order.
                let orders = if order.id.is_some() { 1 } else { order.copies.len() as i64 };
                *with_message.entry(canonical(buyer)).or_default() += orders;
            }
        }
        let further = |(buyer, count): (&String, &Count)| {
            let known = count.rows + with_message.get(&canonical(buyer)).unwrap_or(&0);
            let key = Key::Buyer(buyer.clone());
            (known.max(1) as u32..count.in_redis as u32).map(move |number| (key.clone(), number))
        };
        let unknown = counts.too_high.iter().flat_map(further).filter(|slot| !self.orders.contains_key(slot));
        unknown.take(most).collect()
    }

    /// The buyer's earliest order that is known only from Redis, and that a message sent at `sent_at` may belong to. A
    /// further order is reported after the messages of the earlier ones, which a new process reads again.
    pub(super) fn unsent_slot(&self, buyer: &str, sent_at: Millis) -> Option<Slot> {
        let mut slots = (0..=self.highest_slot).map(|number| (Key::Buyer(buyer.into()), number));
        slots.find(|slot| {
            let unsent = self.orders.get(slot).filter(|order| order.copies.is_empty());
            unsent.is_some_and(|order| slot.1 == 0 || order.is_suspect() || order.accepted_at <= sent_at)
        })
    }
}
