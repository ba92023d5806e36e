//! Finds the buyers whose orders Redis has forgotten, so that it would let them order again.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Context,
    key::canonical,
    observation::Scan,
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
            let in_redis = |buyer: &String| (canonical(buyer), scan.counts.surplus_of(buyer).unwrap_or(i64::MAX));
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
        // A waiting cancellation that names only its order may be any of theirs.
        if lacking.len() as i64 <= self.unreached.without_buyer {
            lacking.clear();
        }
        let found = |(buyer, orders): (&String, i64)| {
            let earlier = self.scan.as_ref().and_then(|scan| scan.forgotten.get(buyer));
            let since = earlier.map_or(read.at, |earlier| earlier.since);
            (buyer.clone(), Forgotten { orders, since, is_certain: read.as_of - since >= context.shop.grace })
        };
        lacking.into_iter().map(found).collect_ordered()
    }
}
