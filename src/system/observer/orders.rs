//! Keeps listing the orders that are not placed, for the sale on screen and, while recording, for each sale in trouble.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::watch::{Receiver, Sender},
    time::timeout,
};

use crate::{
    domain::{
        Units,
        ids::SaleId,
        snapshot::{SaleView, Snapshot},
        sorting::MergeSort,
        stock::open_order::{OpenOrders, OrderLists},
        text::language::tr,
    },
    system::Stores,
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const LIST_WITHIN: Duration = Duration::from_secs(60);
/// After a listing, the next of that sale waits this many times as long as it took, and at least a second.
const SHOWN_REST: u32 = 4;
const RECORDED_REST: u32 = 20;
const LEAST_REST: Duration = Duration::from_secs(1);
const MOST_RECORDED_SALES: usize = 20;
/// Listing a larger backlog would load stores that are already behind, so that is done only when somebody asks.
const MOST_RECORDED_BACKLOG: Units = 20_000;

/// Whose orders are wanted.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Wanted {
    pub shown: Option<SaleId>,
    pub is_recording: bool,
}

fn troubled(snapshot: &Snapshot) -> Vec<SaleId> {
    let is_troubled =
        |sale: &&SaleView| sale.lost > Some(0) || (sale.is_late() && sale.in_flight <= Some(MOST_RECORDED_BACKLOG));
    let mut sales: Vec<&SaleView> = snapshot.sales.iter().filter(is_troubled).collect();
    sales.merge_sort_by_key(|sale| Reverse(sale.lost));
    sales.into_iter().take(MOST_RECORDED_SALES).map(|sale| sale.id.clone()).collect()
}

/// A listing that fails keeps the earlier orders, with the time at which they were listed.
async fn list(stores: &Stores, sale: &SaleId, earlier: Option<&OpenOrders>) -> OpenOrders {
    let why = match timeout(LIST_WITHIN, stores.system.latest_orders(sale)).await {
        Ok(Ok(found)) => return found,
        Ok(Err(error)) => format!("{error:#}"),
        Err(_) => tr!("the stores did not answer in time"),
    };
    let none = || OpenOrders { listed_at: chrono::Utc::now(), ..OpenOrders::default() };
    OpenOrders { unread: vec![why], ..earlier.cloned().unwrap_or_else(none) }
}

pub async fn follow(
    stores: Stores,
    snapshots: Receiver<Arc<Snapshot>>,
    mut wanted: Receiver<Wanted>,
    lists: Sender<Arc<OrderLists>>,
) {
    // When each sale's latest listing ended, and how long it took.
    let mut listed: HashMap<SaleId, (Instant, Duration)> = HashMap::new();
    let mut recorded_at = Instant::now();
    loop {
        let Wanted { shown, is_recording } = wanted.borrow_and_update().clone();
        let mut sales = if is_recording { troubled(&snapshots.borrow()) } else { Vec::new() };
        sales.extend(shown.clone());
        listed.retain(|sale, _| sales.contains(sale));
        lists.send_if_modified(|lists| {
            let has_unwanted = lists.keys().any(|sale| !sales.contains(sale));
            has_unwanted.then(|| Arc::make_mut(lists).retain(|sale, _| sales.contains(sale))).is_some()
        });
        let has_rested = |sale: &&SaleId| {
            listed.get(*sale).is_none_or(|(at, took)| at.elapsed() >= (*took * SHOWN_REST).max(LEAST_REST))
        };
        // The sales that are only recorded share one rest, so that their number does not add to the load.
        let in_turn = || {
            let due = sales.iter().filter(has_rested).filter(|_| Instant::now() >= recorded_at);
            due.min_by_key(|sale| listed.get(*sale).map(|(at, _)| *at))
        };
        let Some(sale) = shown.iter().find(has_rested).or_else(in_turn).cloned() else {
            if sales.is_empty() && !is_recording {
                let Ok(()) = wanted.changed().await else { return };
            } else if let Ok(Err(_)) = timeout(LOOK_EVERY, wanted.changed()).await {
                return;
            }
            continue;
        };
        let began = Instant::now();
        let earlier = lists.borrow().get(&sale).cloned();
        let found = tokio::select! {
            found = list(&stores, &sale, earlier.as_deref()) => found,
            // Somebody who opens a list does not wait for a slow one that they did not ask for.
            Ok(_) = wanted.wait_for(|now| now.shown.is_some() && now.shown != shown) => continue,
        };
        if shown.as_ref() != Some(&sale) {
            recorded_at = Instant::now() + began.elapsed() * RECORDED_REST;
        }
        listed.insert(sale.clone(), (Instant::now(), began.elapsed()));
        lists.send_modify(|lists| drop(Arc::make_mut(lists).insert(sale, found.into())));
    }
}
