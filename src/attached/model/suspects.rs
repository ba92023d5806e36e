//! Buyers who are in Redis with no row and no message: finding them, and waiting for the queues to pass them.

use std::collections::{HashMap, HashSet};

use super::{
    Context,
    key::{Key, Slot, canonical},
    observation::{Depth, InLedger, Scan},
    order::{Order, Passed, Stage},
    sale::{Read, Sale, Scanned},
    shop::{Habits, SENT_WITHIN},
};
use crate::{
    config::attach::{Flow, Identity},
    domain::{Millis, Units, sorting::CollectOrdered, text::sentence::sentence},
};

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

        let has_lost_some = !scan.forgotten.is_empty() || read.redis.buyers == Some(0);
        // The shop may have removed the buyer on purpose. If that was the sale's only one, Redis has no buyers at all.
        let may_be_turned_down = |order: &Order| {
            let is_delivered = order.copies.iter().any(|copy| copy.stage != Stage::Undelivered);
            let is_intact = scan.forgotten.is_empty() && !self.has_lost_data();
            is_delivered && order.loss().is_none() && (is_intact || context.habits.returns_orders)
        };
        let on_their_way = self.orders.values().filter(|order| !may_be_turned_down(order)).filter(|order| {
            has_lost_some && order.has_row == Some(false) && (!order.is_overdue || order.loss().is_some())
        });
        let on_their_way =
            on_their_way.filter(|order| order.accepted_at < read.at).filter_map(|order| order.buyer.as_ref());
        // Where SQL changes first, the consumer of the message may be what puts the buyer in Redis.
        let may_be_marked_later = |order: &&Order| {
            !order.is_finished() && context.flow().map_or(order.is_placed(), |flow| flow == Flow::SqlFirst)
        };
        let not_yet_marked = self.orders.values().filter(may_be_marked_later);
        let not_yet_marked: HashSet<String> =
            not_yet_marked.filter_map(|order| order.buyer.as_deref()).map(canonical).collect();
        let was_missing = |buyer: &String| self.scan.as_ref().is_some_and(|scan| scan.forgotten.contains_key(buyer));
        let forgotten = (scan.forgotten.iter())
            .chain(on_their_way.filter(|buyer| !without_row.contains_key(&canonical(buyer))))
            .filter(|buyer| doubt.is_none() && !context.queues.other_events.name_buyer(buyer))
            .filter(|buyer| !not_yet_marked.contains(&canonical(buyer)))
            .map(|buyer| (buyer.clone(), was_missing(buyer)))
            .collect_ordered();
        let repeated = scan.repeated.clone();
        let has_suspects = self.has_waiting_suspects();
        self.scan = Some(Scanned {
            at: read.at,
            cost: scan.cost,
            with_row: scan.with_row,
            strangers: strangers.len() as i64,
            forgotten,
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
        let mut found = Vec::new();
        for buyer in strangers.into_iter().filter(|_| !has_suspects) {
            let order = Order {
                buyer: Some(buyer.clone()),
                units: 1,
                accepted_at: context.now,
                has_row: Some(false),
                looked_up_at: read.at,
                was_without_row: true,
                marker: Some((true, context.now)),
                redis_stock: read.ledger.left().map(|left| left.min(read.redis.stock())),
                ..Order::default()
            };
            found.push(((Key::Buyer(buyer.clone()), 0), order));
        }
        self.ended_buyers.retain(|buyer| without_row.contains_key(buyer));
        Some(found)
    }
}
