//! Checks whether the ledger has lost anything, and how much of it can be recovered. It changes nothing.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    changes::Changes,
    sources::{EntryFilter, empty_books},
};
use crate::{
    domain::{
        deployment::Loss,
        drift::proof,
        ids::SaleId,
        sale::Sale,
        stock::{bucket::Slot, entry::Message},
    },
    native::NativeStores,
};

#[derive(Debug, Default)]
pub struct Survey {
    pub is_needed: bool,
    pub loss: Loss,
    pub sales: Vec<SaleId>,
    /// The number of entries that are in Kafka and not in the ledger.
    pub entries: i64,
    pub orders: i64,
    pub changes_found: i64,
    pub changes_missing: i64,
}

async fn has_redis_seen_more(stores: &NativeStores, sales: &[Sale]) -> Result<bool> {
    let redis = stores.redis.read(sales).await?.sales;
    let ledger = stores.ledger.sales().await?;
    let buckets = ledger.iter().filter_map(|(id, books)| Some(redis.get(id)?.iter().zip(&books.books))).flatten();
    Ok(buckets
        .into_iter()
        .any(|(slot, book)| Slot::state(slot).and_then(|state| proof::ledger_went_back(0, state, book)).is_some()))
}

pub async fn survey(stores: &NativeStores) -> Result<Survey> {
    stores.read_kafka_stamps().await;
    stores.read_redis_stamp().await?;
    let copies = stores.redis.registered_sales().await?;
    let head = stores.head().await?;
    let is_halted = head.halt().is_some();
    let mut survey =
        Survey { is_needed: is_halted || has_redis_seen_more(stores, &copies).await?, ..Survey::default() };
    let mut scan = stores.queue.scan(|_| None).await?;
    let mut sales = stores.ledger.books_of(None).await?;
    for copy in copies {
        sales.entry(copy.id.clone()).or_insert_with(|| {
            survey.sales.push(copy.id.clone());
            empty_books(copy)
        });
    }
    let mut entry_filter = EntryFilter::new(stores, &head, sales).await?;
    let commits: Vec<Option<i64>> = scan.view.partitions.iter().map(|partition| partition.committed).collect();
    // Messages past the writer's committed offset are still queued, and do not count as missing.
    let counts = |message: &&Message| {
        is_halted || commits.get(message.partition as usize).is_some_and(|at| *at > Some(message.offset))
    };
    while let Some(batch) = scan.next_batch().await? {
        let entries: Vec<_> = entry_filter.entries_in(batch.iter().filter(counts)).into_values().flatten().collect();
        let mut known: HashSet<String> =
            stores.ledger.known_entries(entries.iter().map(|entry| entry.id.as_str()).collect()).await?;
        for entry in entries.iter().filter(|entry| known.insert(entry.id.to_string())) {
            survey.entries += 1;
            survey.orders += entry.change.deductions().len() as i64;
        }
    }
    survey.is_needed |= survey.entries > 0;
    if is_halted {
        let recovery = stores.ledger.next_recovery(&head).await?;
        let mut changes = Changes::of(stores, &head, &recovery).await?;
        while changes.next_from_kafka().await?.is_some() {}
        while changes.next_from_redis().await?.is_some() {}
        (survey.loss, survey.changes_found, survey.changes_missing) =
            (recovery.loss, changes.count(), changes.missing(recovery.to));
    }
    Ok(survey)
}
