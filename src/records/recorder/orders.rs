//! What a recording keeps of the orders that are not placed, and how often.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use strum::VariantArray;

use crate::domain::{
    Millis,
    sorting::CollectOrdered,
    stock::open_order::{OpenOrders, OrderLists, State},
};

/// The most lost and unsent orders in one frame, over all of its sales.
const MOST_LOSSES: usize = 10_000;
/// The most orders of each other state, for each sale. They are the oldest.
const MOST_OTHERS: usize = 100;
/// After a frame, the next waits for as long as this rate allows.
const ORDERS_PER_SECOND: usize = 500;

fn abridged(found: &OpenOrders, room: &mut usize) -> OpenOrders {
    let mut kept = OpenOrders { unread: found.unread.clone(), listed_at: found.listed_at, ..OpenOrders::default() };
    for &state in State::VARIANTS {
        let all = found.count(state);
        let most = all.min(if state.is_loss() { *room } else { MOST_OTHERS });
        *room -= if state.is_loss() { most } else { 0 };
        let first = found.orders.partition_point(|order| order.state < state);
        kept.orders.extend(found.orders[first..].iter().take(most).cloned());
        kept.left_out.extend((all > most).then_some((state, all - most)));
    }
    kept
}

/// A digest of all but the times, which change with every listing.
fn digest(lists: &OrderLists) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (sale, found) in lists {
        (sale, &found.unread, &found.left_out).hash(&mut hasher);
        for order in &found.orders {
            (&order.order, &order.buyer, order.state, order.remedy, &order.held_back).hash(&mut hasher);
            (order.in_redis, order.has_row, order.deliveries).hash(&mut hasher);
        }
    }
    hasher.finish()
}

#[derive(Default)]
pub struct Pacer {
    seen: Option<Arc<OrderLists>>,
    digest: Option<u64>,
    next_at: Millis,
}

impl Pacer {
    /// Returns the lists to record now, if they have changed and a frame is due.
    pub fn due(&mut self, at: Millis, lists: &Arc<OrderLists>) -> Option<OrderLists> {
        if at < self.next_at || self.seen.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, lists)) {
            return None;
        }
        self.seen = Some(lists.clone());
        let mut room = MOST_LOSSES;
        let kept: OrderLists =
            lists.iter().map(|(sale, found)| (sale.clone(), abridged(found, &mut room).into())).collect_ordered();
        let digest = digest(&kept);
        if self.digest.replace(digest) == Some(digest) {
            return None;
        }
        let orders: usize = kept.values().map(|found| found.orders.len()).sum();
        self.next_at = at + (orders * 1_000 / ORDERS_PER_SECOND) as Millis;
        Some(kept)
    }
}
