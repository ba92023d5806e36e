//! Finds the buyers whose orders Redis has forgotten, so that it would let them order again.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Context,
    key::canonical,
    observation::{Count, Scan},
    order::{Order, Stage},
    sale::{Forgotten, Read, Sale},
};
use crate::{config::attach::Flow, domain::sorting::CollectOrdered};

impl Sale {
    /// The buyers of the orders that have no row yet, and that Redis should know of, once for each order.
    fn buyers_on_their_way(&self, scan: &Scan, read: &Read, context: &Context<'_>) -> Vec<&String> {
        let is_intact = scan.forgotten.is_empty() && !self.has_lost_data();
        // The shop may have removed the buyer on purpose. If that was the sale's only one, Redis has no buyers at all.
        let may_be_turned_down = |order: &Order| {
            let is_delivered = order.copies.iter().any(|copy| copy.stage != Stage::Undelivered);
            is_delivered && order.loss().is_none() && (is_intact || context.habits.returns_orders)
        };
        let is_on_its_way = |order: &&Order| {
            order.has_row == Some(false)
                && (!order.is_overdue || order.loss().is_some())
                && order.accepted_at < read.at
                && !may_be_turned_down(order)
        };
        self.orders.values().filter(is_on_its_way).filter_map(|order| order.buyer.as_ref()).collect()
    }

    pub(super) fn find_forgotten(
        &self,
        scan: &Scan,
        read: &Read,
        context: &Context<'_>,
    ) -> BTreeMap<String, Forgotten> {
        let has_lost_counts = self.has_lost_counts(scan, read, context);
        let mut lacking: HashMap<&String, i64> = HashMap::new();
        let too_low = scan.counts.too_low.iter().filter(|_| has_lost_counts);
        lacking.extend(scan.forgotten.iter().chain(too_low).map(|(buyer, rows)| (buyer, *rows)));
        if has_lost_counts || !scan.forgotten.is_empty() || read.redis.buyers == Some(0) {
            let in_redis =
                |buyer: &String| (canonical(buyer), scan.counts.too_high.get(buyer).map_or(i64::MAX, Count::surplus));
            let without_row = scan.without_row.iter().chain(scan.counts.too_high.keys());
            let mut without_row: HashMap<String, i64> = without_row.map(in_redis).collect();
            for buyer in self.buyers_on_their_way(scan, read, context) {
                match without_row.get_mut(&canonical(buyer)) {
                    Some(orders @ 1..) => *orders -= 1,
                    // Where the ids do not compare, an order that has its row seems to be on its way.
                    _ if !context.habits.ids_match => _ = lacking.entry(buyer).or_insert(1),
                    _ => *lacking.entry(buyer).or_default() += 1,
                }
            }
        }
        // Where SQL changes first, the consumer of the message may be what puts the buyer in Redis.
        let may_be_marked_later = |order: &&Order| {
            !order.is_finished() && context.flow().map_or(order.is_placed(), |flow| flow == Flow::SqlFirst)
        };
        let not_yet_marked = self.orders.values().filter(may_be_marked_later);
        let not_yet_marked: HashSet<String> =
            not_yet_marked.filter_map(|order| order.buyer.as_deref()).map(canonical).collect();
        lacking.retain(|buyer, _| {
            !context.queues.other_events.name_buyer(buyer) && !not_yet_marked.contains(&canonical(buyer))
        });
        let since = |buyer: &String| {
            self.scan.as_ref().and_then(|scan| scan.forgotten.get(buyer)).map_or(read.at, |earlier| earlier.since)
        };
        // An event cannot explain a buyer who was missing a grace before it was sent.
        let events = self.unreached;
        let is_recent = |buyer: &String| events.oldest.is_some_and(|at| since(buyer) + context.shop.grace > at);
        let are_explained = lacking.keys().filter(|buyer| is_recent(buyer)).count() as i64 <= events.without_buyer;
        let found = |(buyer, orders): (&String, i64)| {
            let has_lasted = read.as_of - since(buyer) >= context.shop.grace;
            let may_be_cancelled = are_explained && is_recent(buyer);
            (buyer.clone(), Forgotten { orders, since: since(buyer), has_lasted, may_be_cancelled })
        };
        lacking.into_iter().map(found).collect_ordered()
    }
}
