//! Counts one sale anew from its restored rows, and loads it into Redis.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::{
    reload::{self, journal_page},
    sources::EntryFilter,
};
use crate::{
    domain::{
        BucketNo, Units,
        ids::{Epoch, Seq},
        sale::Sale,
        snapshot::Doubt,
        sorting::{CollectOrdered, MergeSort},
        stock::{
            booking::NO_STOCK,
            bucket::{SaleBooks, Slot},
            change::Logged,
            order::{Order, OrderStatus},
            salvage::{self, Evidence},
        },
    },
    native::{
        NativeStores,
        ledger::{Restoring, Tally},
        reconcile::unplaced_buyers,
    },
};

const RELEASED_IN_REDIS: &str = "Redis had released it";

/// How complete the recovered changes and entries are.
#[derive(Clone, Copy)]
pub struct Completeness {
    pub has_every_change: bool,
    /// The topic still has every message since the ledger's backup.
    pub has_every_message: bool,
    /// Audit records were lost. One of them may have closed a sale or changed its rules.
    pub has_lost_records: bool,
}

#[derive(Default)]
pub struct Rebuilt {
    /// Buyers that Redis accepted and whose orders were not found.
    pub buyers: Vec<String>,
    /// Unpaid orders that the stock did not cover.
    pub dropped: usize,
    pub is_paused: bool,
}

/// Fences the sale in Redis and restores its journals' entries. Returns its buckets and the number of new orders.
pub async fn fence_and_read(
    stores: &NativeStores,
    restoring: &Restoring,
    books: &SaleBooks,
) -> Result<(Vec<Slot>, usize)> {
    let sale = &books.sale;
    restoring.unload(&sale.id).await?;
    let fences = reload::epochs_to_fence(stores, books, 0..sale.buckets).await?;
    stores.redis.fence(&fences).await?;
    let mut orders = 0;
    for (key, epoch) in &fences {
        let mut after = Seq(0);
        loop {
            let page = journal_page(stores, key, *epoch, after).await?;
            let Some(last) = page.last() else { break };
            after = last.seq;
            let entries = page.iter().filter_map(|entry| entry.entry()).filter(|entry| EntryFilter::fits(books, entry));
            orders += restoring.entries(sale, entries.collect()).await?;
        }
    }
    Ok((stores.redis.read_sale(sale).await?.0, orders))
}

/// Returns live orders that Redis lacks. If Redis is complete, their release was lost, and must not be counted twice.
async fn freed_in_redis(stores: &NativeStores, sale: &Sale) -> Result<Vec<Order>> {
    let mut freed = Vec::new();
    let mut page = stores.ledger.live_buyers(&sale.id, "").await?;
    while let Some((last, _)) = page.last() {
        for (bucket, booked) in sale.by_home(&page) {
            let buyers: Vec<&str> = booked.iter().map(|(buyer, _)| *buyer).collect();
            let held = stores.redis.orders_held(&sale.id.bucket(bucket), &buyers).await?;
            let ids =
                booked.iter().zip(&held).flat_map(|((_, booked), held)| booked.orders().filter(|id| !held.has(id)));
            freed.extend(stores.ledger.orders(ids.collect()).await?);
        }
        page = stores.ledger.live_buyers(&sale.id, last).await?;
    }
    Ok(freed)
}

/// Gives `status` to the newest unpaid orders, as many as it takes to free `excess` units, and returns them.
fn give_up(mut orders: Vec<Order>, mut excess: Units, status: OrderStatus, note: &str) -> Vec<Order> {
    orders.retain(|order| order.status == OrderStatus::Unpaid);
    orders.merge_sort_by_key(|order| std::cmp::Reverse(order.booked_at));
    let needed = orders.into_iter().take_while(|order| {
        excess -= order.quantity;
        excess + order.quantity > 0
    });
    needed.map(|order| Order { status, note: note.into(), settled_at: Some(chrono::Utc::now()), ..order }).collect()
}

/// Computes each bucket's balance. A paid order that Redis freed may be refunded again, but does not count as oversold.
fn balances(sale: &Sale, tallies: &BTreeMap<BucketNo, Tally>, evidence: &[Evidence], freed: &[Order]) -> Vec<Units> {
    let mut evidence = evidence.to_vec();
    for order in freed {
        if let Some(stock) = &mut evidence[usize::from(sale.home(&order.buyer).bucket)].in_redis {
            *stock -=
                if order.status == OrderStatus::Paid { order.quantity.min(*stock).max(0) } else { order.quantity };
        }
    }
    salvage::balances(&Vec::from_iter(tallies.values().map(Tally::balance)), &evidence)
}

/// Rebuilds only the ledger's counters, because an archived sale is no longer in Redis.
async fn recount_archived(restoring: &Restoring, books: &SaleBooks) -> Result<()> {
    let (ledger, sale) = (&restoring.ledger, &books.sale.id);
    restoring.announce(sale, false).await?;
    let steps =
        (0..).zip(&books.books).map(|(bucket, book)| (bucket, (book.epoch, Epoch(book.epoch.0 + 1)))).collect_ordered();
    let loads = ledger.count_for_epochs(sale, &steps).await?.commit(&restoring.op).await?;
    ledger.void_credits(&loads).await?;
    ledger.mark_loaded(&Vec::from_iter(loads.into_iter().map(|load| (load.key, load.epoch)))).await
}

pub async fn rebuild(
    stores: &NativeStores,
    restoring: &Restoring,
    books: &SaleBooks,
    completeness: Completeness,
) -> Result<Rebuilt> {
    let (ledger, sale) = (&restoring.ledger, &books.sale);
    let mut rebuilt = Rebuilt::default();
    if sale.rules.is_archived() {
        return recount_archived(restoring, books).await.map(|()| rebuilt);
    }
    let primaries = stores.redis.primaries().await.unwrap_or_default();
    let (slots, _) = fence_and_read(stores, restoring, books).await?;
    let stretches = ledger.stretches(&sale.id).await?;
    let loads = ledger.pending_loads(std::slice::from_ref(&sale.id)).await?;
    let mut evidence: Vec<Evidence> = Vec::new();
    let mut steps: BTreeMap<BucketNo, (Epoch, Epoch)> = BTreeMap::new();
    for ((key, slot), book) in sale.keys().zip(&slots).zip(&books.books) {
        let found = stretches.get(&key.bucket).map_or(&[][..], Vec::as_slice);
        // An earlier run computed this bucket's balance, and was interrupted before it loaded Redis.
        let is_judged = loads.iter().any(|load| load.key == key && load.cause == restoring.op.as_str());
        let one = Evidence::of(
            book.epoch,
            found,
            slot.state(),
            completeness.has_every_change || completeness.has_every_message || is_judged,
        );
        if !one.is_whole && one.in_redis.is_some() {
            rebuilt.buyers.extend(unplaced_buyers(stores, &key, slot, book).await?);
        }
        steps.insert(key.bucket, (book.epoch, Epoch(one.latest.0 + 1)));
        evidence.push(one);
    }
    let has_redis_seen_all = evidence.iter().all(|one| one.in_redis.is_some());
    let is_certain = completeness.has_every_change && evidence.iter().all(|one| one.is_whole);
    restoring.announce(&sale.id, is_certain).await?;
    let mut freed = if is_certain { Vec::new() } else { freed_in_redis(stores, sale).await? };
    let mut opening = ledger.count_for_epochs(&sale.id, &steps).await?;
    let excess = -balances(sale, &opening.tallies, &evidence, &freed).iter().sum::<Units>();
    if excess > 0 && (has_redis_seen_all || is_certain) {
        drop(opening);
        let given_up = if has_redis_seen_all {
            give_up(freed_in_redis(stores, sale).await?, excess, OrderStatus::Released, RELEASED_IN_REDIS)
        } else {
            // Redis sold units twice, and the writer would have refused these.
            let mut unpaid = Vec::new();
            let collect = |order: Order| {
                unpaid.extend((order.status == OrderStatus::Unpaid).then_some(order));
                Ok(())
            };
            ledger.each_order(&sale.id, collect).await?;
            give_up(unpaid, excess, OrderStatus::Refused, NO_STOCK)
        };
        rebuilt.dropped = given_up.len();
        let ids: HashSet<&String> = given_up.iter().map(|order| &order.order_id).collect();
        freed.retain(|order| !ids.contains(&order.order_id));
        restoring.changes(sale, given_up.into_iter().map(Logged::of).collect()).await?;
        restoring.announce(&sale.id, is_certain).await?;
        opening = ledger.count_for_epochs(&sale.id, &steps).await?;
    }
    let balances = balances(sale, &opening.tallies, &evidence, &freed);
    let on_sale: Units = balances.iter().sum();
    let units = opening.tallies.values().map(Tally::balance).sum::<Units>() - on_sale;
    let entries = evidence.iter().map(|one| one.missing).sum();
    opening.adjust(&balances, &Doubt { sale: sale.id.clone(), orders: 0, units, entries }).await?;
    let loads = opening.commit(&restoring.op).await?;
    rebuilt.is_paused = (on_sale < 0 || (completeness.has_lost_records && !has_redis_seen_all)) && !books.is_closed();
    if rebuilt.is_paused {
        let pauses = reload::keep_pauses(stores, &sale.id).await?.pauses.switched_to(true);
        ledger.raise_pauses(std::slice::from_ref(&sale.id), pauses).await?;
    }
    reload::load(stores, &sale.id, &loads).await?;
    ledger.set_primaries(std::slice::from_ref(&sale.id), &primaries).await?;
    Ok(rebuilt)
}
