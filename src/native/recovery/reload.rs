//! Brings a bucket's new epoch into Redis, for a repair or a recovery.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::{
    capabilities::Guarded,
    domain::{
        BucketNo,
        ids::{BucketKey, Epoch, SaleId, Seq},
        sale::Sale,
        sorting::CollectOrdered,
        stock::{
            bucket::{SaleBooks, Slot},
            order::Credit,
        },
        text::sentence::sentence,
    },
    native::{NativeStores, redis::Journaled},
};

/// Reads a journal page. It is empty if the key has the wrong type; the load then replaces that key.
pub async fn journal_page(stores: &NativeStores, key: &BucketKey, epoch: Epoch, after: Seq) -> Result<Vec<Journaled>> {
    match stores.redis.journal_page(key, epoch, after).await {
        Err(error) if error.to_string().contains("WRONGTYPE") => Ok(Vec::new()),
        other => other,
    }
}

/// Each of the buckets, with the latest epoch that either store has for it.
pub async fn epochs_to_fence(
    stores: &NativeStores,
    ledger: &SaleBooks,
    buckets: impl Iterator<Item = BucketNo>,
) -> Result<Vec<(BucketKey, Epoch)>> {
    let slots = stores.redis.read_sale(&ledger.sale).await?.0;
    let latest = |bucket: BucketNo| {
        let slot = &slots[usize::from(bucket)];
        let booked = ledger.books[usize::from(bucket)].epoch;
        ensure!(!matches!(slot, Slot::Unread(_)), sentence!("Redis does not answer for bucket {bucket}", bucket));
        Ok((ledger.sale.id.bucket(bucket), slot.state().map_or(booked, |state| state.epoch.max(booked))))
    };
    buckets.map(latest).collect()
}

/// Saves Redis's pause counter to the ledger. A pause made while the ledger was down would be erased by a load.
pub async fn keep_pauses(stores: &NativeStores, id: &SaleId) -> Result<Sale> {
    let sale = stores.ledger.sale(id).await?.sale;
    let slots = stores.redis.read_sale(&sale).await?.0;
    let registered = stores.redis.registered_sale(id).await?;
    let copies =
        slots.iter().filter_map(Slot::state).map(|state| state.pauses).chain(registered.map(|copy| copy.pauses));
    let pauses = copies.fold(sale.pauses, Ord::max);
    if pauses > sale.pauses {
        stores.ledger.raise_pauses(std::slice::from_ref(id), pauses).await?;
    }
    Ok(Sale { pauses, ..sale })
}

pub async fn load(stores: &NativeStores, id: &SaleId, loads: &[Credit]) -> Result<()> {
    // Redis must have the position of the commit that opened the new epochs before it loads them.
    stores.check_and_stamp().await?;
    stores.redis.load(loads).await?;
    let sale = keep_pauses(stores, id).await?;
    let epochs: BTreeMap<BucketNo, Epoch> = loads.iter().map(|load| (load.key.bucket, load.epoch)).collect_ordered();
    let mut after = String::new();
    loop {
        let page = stores.ledger.live_buyers(id, &after).await?;
        let Some(last) = page.last() else { break };
        after = last.0.clone();
        for (bucket, buyers) in sale.by_home(&page) {
            if let Some(epoch) = epochs.get(&bucket) {
                stores.redis.load_buyers(&id.bucket(bucket), *epoch, &buyers).await?;
            }
        }
    }
    stores.redis.publish_rules(&sale).await?;

    let loaded: Vec<(BucketKey, Epoch)> = loads.iter().map(|load| (load.key.clone(), load.epoch)).collect();
    stores.ledger.mark_loaded(&loaded).await?;
    ensure!(stores.redis.unfence(&loaded).await? == loaded.len(), sentence!("a bucket changed during the repair"));
    Ok(())
}
