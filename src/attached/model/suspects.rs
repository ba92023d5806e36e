//! Buyers who are in Redis with no row and no message: finding them, and waiting for the queues to pass them.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Context,
    key::{Key, Slot, canonical},
    observation::{Depth, InLedger, Scan},
    order::{Order, Passed},
    sale::{Read, Sale, Scanned},
    shop::{Habits, SENT_WITHIN},
    tally::Balance,
};
use crate::{
    config::attach::Identity,
    domain::{Millis, Units, text::sentence::sentence},
};

fn suspect(slot: Slot, read: &Read, context: &Context<'_>) -> (Slot, Order) {
    let order = Order {
        buyer: Some(slot.0.name().into()),
        units: 1,
        accepted_at: context.now,
        has_row: Some(false),
        looked_up_at: read.at,
        was_without_row: true,
        marker: Some((true, context.now)),
        redis_stock: read.ledger.left().map(|left| left.min(read.redis.stock())),
        ..Order::default()
    };
    (slot, order)
}

impl Sale {
    /// Finds out which buyers without a message the queues and the outbox have passed.
    pub fn follow_suspects(&mut self, ledger: Option<&InLedger>, at: Millis, context: &Context<'_>) {
        let Some(ledger) = ledger else { return };
        let Context { shop, queues, .. } = *context;
        let progress = |ledger: &InLedger| ledger.left().or(ledger.sold.map(|sold| -sold));
        let has_shrunk = self.suspect_placed_at == at;
        let earlier = self.last.as_ref().and_then(|last| progress(&last.ledger));
        let has_booked = progress(ledger).zip(earlier).is_some_and(|(now, before)| now < before);
        let is_all_read = self.unread_backlog(queues) == 0;
        for order in self.orders.values_mut().filter(|order| order.copies.is_empty()) {
            let is_overtaken =
                has_booked && !has_shrunk && order.redis_stock.is_none_or(|stock| ledger.left() < Some(stock));
            let sent_by = order.accepted_at + SENT_WITHIN.min(shop.grace);
            let of_queue = |depth: &Depth| match depth.backlog {
                0 if at - depth.stale >= order.accepted_at => Some(depth.is_complete),
                _ if depth.head_sent_at > Some(sent_by) => Some(true),
                _ => (depth.has_consumers && is_overtaken).then_some(false),
            };
            let is_out_of_the_outbox = !shop.has_outbox
                || ledger.outbox.is_some_and(|outbox| {
                    outbox.pending == 0 || outbox.oldest.is_some_and(|oldest| at - oldest > sent_by)
                });
            let passed = queues
                .depths(shop)
                .try_fold(shop.has_queue(), |is_certain, depth| Some(of_queue(depth)? && is_certain))
                .filter(|_| is_out_of_the_outbox && is_all_read);
            // Within the grace, the message may only just have been sent, so an earlier `passed` does not count.
            let may_be_sent_now = order.watched_at < order.accepted_at + shop.grace;
            let earlier = order.passed.filter(|earlier| earlier.is_certain || !has_shrunk);
            order.passed = match (earlier, passed) {
                (Some(earlier), None) if may_be_sent_now && earlier.is_certain => None,
                (Some(earlier), now) => Some(Passed { is_certain: earlier.is_certain || now == Some(true), ..earlier }),
                (None, now) => now.map(|is_certain| Passed { at, is_certain }),
            };
            order.watched_at = at;
        }
    }

    /// While this holds, a scan adds no suspects, because the queues are watched until they pass the present batch.
    pub fn has_waiting_suspects(&self) -> bool {
        self.orders.values().any(|order| order.is_suspect() && !order.is_overdue)
    }

    /// Returns a suspect for each buyer whom nothing accounts for, or `None` if the scan cannot be trusted.
    pub fn note_scan(
        &mut self,
        scan: &Scan,
        read: &Read,
        context: &Context<'_>,
        habits: &mut Habits,
    ) -> Option<Vec<(Slot, Order)>> {
        let open: HashSet<String> =
            self.orders.values().filter_map(|order| order.buyer.as_deref()).map(canonical).collect();
        let without_row: HashMap<String, &String> =
            scan.without_row.iter().map(|buyer| (canonical(buyer), buyer)).collect();
        let is_stranger = |(buyer, _): &(&String, _)| !open.contains(*buyer) && !self.ended_buyers.contains(*buyer);
        let strangers: Vec<&String> = without_row.iter().filter(is_stranger).map(|(_, buyer)| *buyer).collect();
        let missing = read.ledger.left().map(|left| left - read.redis.stock());
        let are_too_many = missing.is_none_or(|missing| strangers.len() as Units > missing) && !strangers.is_empty();
        let matches_nothing = scan.with_row == 0 && strangers.len() == without_row.len();
        let has_orders = read.ledger.sold.map_or(habits.ids_match, |sold| sold > 0);
        let doubt = scan.unread.clone().or((matches_nothing && has_orders && are_too_many).then(|| {
            sentence!(
                "no buyer in Redis has a row, though the ledger has orders: the two may write their ids differently"
            )
        }));
        let is_usable = doubt.is_none() && !(scan.is_by_messages && are_too_many);
        habits.allows_repeats |= !scan.repeated.is_empty();
        habits.ids_match |= scan.with_row > 0 && context.shop.identity() == Identity::Buyer;
        habits.counts_orders = scan.counts.are_of_orders().unwrap_or(habits.counts_orders);

        let forgotten = if doubt.is_none() { self.find_forgotten(scan, read, context) } else { BTreeMap::new() };
        let earlier = self.scan.as_ref().filter(|earlier| !earlier.forgotten.is_empty());
        let forgets_since = earlier.map_or(read.at, |earlier| earlier.forgets_since);
        let repeated = scan.repeated.clone();
        let has_suspects = self.has_waiting_suspects();
        self.scan = Some(Scanned {
            at: read.at,
            cost: scan.cost,
            with_row: scan.with_row,
            strangers: strangers.len() as i64,
            forgotten,
            forgets_since,
            lists_single_orders: self.are_single_orders(scan.counts.listed_rows, read, context),
            has_sought_forgotten: scan.has_sought_forgotten,
            repeated,
            has_left_out: is_usable && has_suspects && !strangers.is_empty(),
            doubt,
        });
        if !is_usable {
            return None;
        }

        for order in self.orders.values_mut().filter(|order| order.id.is_some() && !scan.is_by_messages) {
            let is_in_redis = order.is_in_redis() == Some(true);
            let has_row = |buyer: &String| is_in_redis && !without_row.contains_key(&canonical(buyer));
            order.has_other_row = order.is_overdue && order.buyer.as_ref().is_some_and(has_row);
        }
        // The shop has taken a further order back if its buyer's count no longer reaches it.
        let is_counted = |(key, number): &Slot| {
            *number == 0 || scan.counts.too_high.get(key.name()).is_some_and(|count| count.in_redis > (*number).into())
        };
        self.orders.retain(|slot, order| !order.is_suspect() || order.is_placed() || is_counted(slot));
        let found = strangers.into_iter().filter(|_| !has_suspects);
        let found = found.map(|buyer| suspect((Key::Buyer(buyer.clone()), 0), read, context)).collect();
        self.ended_buyers.retain(|buyer| without_row.contains_key(buyer));
        Some(found)
    }

    /// Adds a suspect for each further order that only a buyer's count in Redis shows, if those explain exactly the units
    /// that are missing. A shop may also count attempts or cancelled orders, which shows while its stock is right.
    pub(super) fn suspect_counted(
        &mut self,
        scan: &Scan,
        read: &Read,
        balance: &Balance,
        context: &Context<'_>,
        habits: &mut Habits,
    ) {
        // The balance includes the buyers who have no row only if they could be counted along with the stock.
        let strangers = self.scan.as_ref().filter(|_| read.redis.buyers.is_none()).map_or(0, |scan| scan.strangers);
        let missing = -balance.if_none_returned.most - strangers;
        if missing < 0 || !balance.if_none_returned.is_exact() || balance.has_unseen_orders {
            return;
        }
        let mut slots = self.counted_orders(&scan.counts, missing as usize + 1);
        if missing == 0 && self.orders.values().all(Order::is_placed) {
            habits.counts_differ = !slots.is_empty() || !scan.counts.too_low.is_empty();
        }
        // The ledger's rows may include cancelled orders.
        let rows = read.ledger.sold.map_or(scan.counts.rows, |sold| sold.min(scan.counts.rows));
        let are_orders =
            slots.len() as Units == missing && !habits.counts_differ && self.are_single_orders(rows, read, context);
        slots.retain(|slot| are_orders && !self.ended_at.contains_key(slot));
        for slot in slots {
            habits.allows_repeats = true;
            self.highest_slot = self.highest_slot.max(slot.1);
            self.orders.extend([suspect(slot, read, context)]);
        }
    }
}
