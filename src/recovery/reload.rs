//! Brings a bucket's new epoch into Redis, for a repair or a recovery.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::{
    arbiter::Journaled,
    domain::{
        BucketNo,
        ids::{BucketKey, Epoch, SaleId, Seq},
        sale::Sale,
        stock::{bucket::Slot, order::Credit},
        text::sentence::sentence,
    },
    stores::NativeStores,
};

/// Empty if something else has taken the journal's place, which the load replaces.
pub async fn journal_page(stores: &NativeStores, key: &BucketKey, epoch: Epoch, after: Seq) -> Result<Vec<Journaled>> {
    match stores.arbiter.journal_page(key, epoch, after).await {
        Err(error) if error.to_string().contains("WRONGTYPE") => Ok(Vec::new()),
        other => other,
    }
}

/// A pause made while the ledger was down is only in Redis, and a load starts its buckets afresh.
pub async fn keep_pauses(stores: &NativeStores, id: &SaleId) -> Result<Sale> {
    let sale = stores.ledger.sale(id).await?.sale;
    let slots = stores.arbiter.read_sale(&sale).await?.0;
    let registered = stores.arbiter.registered_sale(id).await?;
    let copies =
        slots.iter().filter_map(Slot::state).map(|state| state.pauses).chain(registered.map(|copy| copy.pauses));
    let pauses = copies.fold(sale.pauses, Ord::max);
    if pauses > sale.pauses {
        stores.ledger.raise_pauses(std::slice::from_ref(id), pauses).await?;
    }
    Ok(Sale { pauses, ..sale })
}

pub async fn load(stores: &NativeStores, id: &SaleId, loads: &[Credit]) -> Result<()> {
    // Redis must have the mark of the new epochs before it has them.
    stores.attest().await?;
    stores.arbiter.load(loads).await?;
    let sale = keep_pauses(stores, id).await?;
    let epochs: BTreeMap<BucketNo, Epoch> = loads.iter().map(|load| (load.key.bucket, load.epoch)).collect();
    let mut after = String::new();
    loop {
        let page = stores.ledger.live_buyers(id, &after).await?;
        let Some(last) = page.last() else { break };
        after = last.0.clone();
        for (bucket, buyers) in sale.by_home(&page) {
            if let Some(epoch) = epochs.get(&bucket) {
                stores.arbiter.load_buyers(&id.bucket(bucket), *epoch, &buyers).await?;
            }
        }
    }
    stores.arbiter.publish_rules(&sale).await?;

    let loaded: Vec<(BucketKey, Epoch)> = loads.iter().map(|load| (load.key.clone(), load.epoch)).collect();
    stores.ledger.mark_loaded(&loaded).await?;
    ensure!(stores.arbiter.unfence(&loaded).await? == loaded.len(), sentence!("a bucket changed during the repair"));
    Ok(())
}
