//! Carries the ledger's decisions back to Redis: credits, expired orders, rules, and what may be trimmed.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream};

use super::{
    routine::every,
    sale_cache::{SaleCache, Standing},
};
use crate::{
    domain::{Millis, ids::SaleId, sale::Sale, snapshot::process::SILENT_AFTER, stock::order::Credit},
    sql::CHUNK,
    stores::NativeStores,
};

pub async fn run(stores: &NativeStores, sale_cache: &SaleCache) {
    tokio::join!(
        every(Duration::from_millis(100), "applying credits", || apply_credits(stores, sale_cache)),
        every(Duration::from_millis(400), "releasing unpaid orders", || release_overdue(stores)),
        every(Duration::ZERO, "trimming", || on_next_poll(sale_cache, |sale| trim(stores, sale))),
        every(Duration::ZERO, "copying rules", || on_next_poll(sale_cache, |sale| copy_rules(stores, sale))),
        every(Duration::from_secs(2), "housekeeping", || housekeep(stores, sale_cache)),
    );
}

pub(super) async fn apply_credits(stores: &NativeStores, sale_cache: &SaleCache) -> Result<()> {
    loop {
        let credits = stores.ledger.claim_credits().await?;
        let is_last = credits.len() < CHUNK;
        // A refund can come long after its sale has left Redis.
        let archived = sale_cache.catalog.get().unwrap_or_default().archived.clone();
        let (void, credits): (Vec<Credit>, Vec<Credit>) =
            credits.into_iter().partition(|credit| archived.contains(&credit.key.sale));
        stores.ledger.void_credits(&void).await?;
        stores.arbiter.credit(&credits).await?;
        credits.iter().for_each(|credit| sale_cache.touch(&credit.key));
        if is_last {
            return Ok(());
        }
    }
}

pub(super) async fn release_overdue(stores: &NativeStores) -> Result<()> {
    let mut rest = Some(Millis::MIN);
    while let Some(from) = rest {
        rest = stores.ledger.release_overdue(from, stores.ledger.beat().await?).await?;
    }
    Ok(())
}

/// Every sale gets its turn even if one fails.
async fn on_next_poll<F: Future<Output = Result<()>>>(
    sale_cache: &SaleCache,
    step: impl Fn(std::sync::Arc<Standing>) -> F,
) -> Result<()> {
    let mut result = Ok(());
    for sale in sale_cache.standings.after(Instant::now()).await.unwrap_or_default().values() {
        result = result.and(step(sale.clone()).await);
    }
    result
}

pub(super) async fn trim(stores: &NativeStores, sale: std::sync::Arc<Standing>) -> Result<()> {
    // Where two entries share a number, the watermark no longer says what the ledger has.
    let due = sale.paired().filter(|(_, state, book)| {
        book.conflicts == 0 && (book.seen.persisted() > state.confirmed || book.arrived() > state.arrived)
    });
    let trims: Vec<_> = due.map(|(key, _, book)| async move { stores.arbiter.trim(&key, book).await }).collect();
    stream::iter(trims).buffer_unordered(64).collect::<Vec<Result<()>>>().await.into_iter().collect()
}

/// Catches up on a change that reached only one store, such as a pause while the ledger was down.
pub(super) async fn copy_rules(stores: &NativeStores, standing: std::sync::Arc<Standing>) -> Result<()> {
    let booked = standing.sale();
    let pauses = standing.states().map(|(_, state)| state.pauses).fold(booked.pauses, Ord::max);
    if standing.states().any(|(_, state)| state.rules_version < booked.rules_version || state.pauses < pauses) {
        stores.arbiter.publish_rules(&Sale { pauses, ..booked.clone() }).await?;
    }
    if pauses > booked.pauses {
        stores.ledger.raise_pauses(std::slice::from_ref(&booked.id), pauses).await?;
    }
    Ok(())
}

async fn housekeep(stores: &NativeStores, sale_cache: &SaleCache) -> Result<()> {
    let NativeStores { arbiter, ledger, .. } = stores;
    let catalog = sale_cache.catalog.get().unwrap_or_default();
    if arbiter.registered_count().await? != catalog.sales.len() {
        let registered: HashSet<SaleId> = arbiter.registered_sales().await?.into_iter().map(|copy| copy.id).collect();
        for (_, books) in catalog.sales.iter().filter(|(id, _)| !registered.contains(id)) {
            arbiter.register(&books.sale).await?;
        }
        for id in registered.iter().filter(|id| catalog.archived.contains(id)) {
            arbiter.unregister(id).await?;
        }
    }
    // A cluster that has grown has lost nothing. A primary that is gone stays on the list until a repair.
    let primaries = arbiter.primaries().await?;
    let has_grown = |known: &[String]| {
        !known.is_empty() && primaries.len() > known.len() && known.iter().all(|id| primaries.contains(id))
    };
    let grown: Vec<SaleId> =
        catalog.sales.iter().filter(|(_, books)| has_grown(&books.primaries)).map(|(id, _)| id.clone()).collect();
    ledger.set_primaries(&grown, &primaries).await?;
    sale_cache.attention.wake(&grown);
    let now = arbiter.now().await?;
    for process in arbiter.processes().await?.iter().filter(|process| now - process.at > 20 * SILENT_AFTER) {
        arbiter.forget_process(&process.id).await?;
    }
    Ok(())
}
