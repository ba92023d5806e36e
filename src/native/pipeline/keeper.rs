//! Carries the ledger's decisions back to Redis: credits, expired orders, rules, and what may be trimmed.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::sale_cache::{SaleCache, SaleReading};
use crate::{
    capabilities::Guarded,
    clients::{routine::every, sql::CHUNK},
    domain::{
        Millis, ids::SaleId, sale::Sale, snapshot::process::SILENT_AFTER, stock::order::Credit, text::language::phrase,
    },
    native::NativeStores,
};

const HALTED_REST: Duration = Duration::from_millis(100);
/// Kafka forgets an idle group's commit, after a week by default.
const STAMP_RENEWED_EVERY: Duration = Duration::from_secs(600);

type Step = for<'a> fn(&'a NativeStores, &'a SaleCache) -> BoxFuture<'a, Result<()>>;

pub async fn run(stores: &NativeStores, sale_cache: &SaleCache) {
    let stamped_at = Mutex::new(Instant::now());
    let keeper_job = |millis: u64, what: &'static str, step: Step| {
        every(Duration::from_millis(millis), what, move || async move {
            // Every job acts on the ledger's data, so none may run during a halt.
            if stores.halt().is_some() {
                sleep(HALTED_REST).await;
                return Ok(());
            }
            step(stores, sale_cache).await
        })
    };
    tokio::join!(
        keeper_job(100, phrase!("applying credits"), |stores, cache| apply_credits(stores, cache).boxed()),
        keeper_job(400, phrase!("releasing unpaid orders"), |stores, _| release_overdue(stores).boxed()),
        keeper_job(0, phrase!("trimming"), |stores, cache| on_next_poll(cache, |sale| trim(stores, sale)).boxed()),
        keeper_job(0, phrase!("copying rules"), |stores, cache| on_next_poll(cache, |sale| copy_rules(stores, sale))
            .boxed()),
        keeper_job(2_000, phrase!("housekeeping"), |stores, cache| housekeep(stores, cache).boxed()),
        keeper_job(1_000, phrase!("copying the audit log"), |stores, _| stores.copy_audit_log().boxed()),
        keeper_job(1_000, phrase!("watching the topic"), |stores, _| mark_queue(stores).boxed()),
        every(Duration::from_secs(1), phrase!("stamping the topic"), || stamp_topic(stores, &stamped_at)),
    );
}

pub async fn mark_queue(stores: &NativeStores) -> Result<()> {
    let before = stores.ledger.queue_marks().await?;
    let view = stores.queue.read().await?;
    stores.note_group_stamps(&view);
    let marks = before.after(&view, chrono::Utc::now().timestamp_millis());
    if marks == before { Ok(()) } else { stores.ledger.set_queue_marks(&marks).await }
}

async fn stamp_topic(stores: &NativeStores, stamped_at: &Mutex<Instant>) -> Result<()> {
    stores.read_topic_stamp_if_stale().await;
    if !stores.is_topic_stamp_current() || stamped_at.lock().elapsed() > STAMP_RENEWED_EVERY {
        stores.write_topic_stamp().await?;
        *stamped_at.lock() = Instant::now();
    }
    Ok(())
}

pub(super) async fn apply_credits(stores: &NativeStores, sale_cache: &SaleCache) -> Result<()> {
    loop {
        let credits = stores.ledger.claim_credits().await?;
        let is_last = credits.len() < CHUNK;
        // Redis must have the position of a credit's commit before it gets the credit.
        if !credits.is_empty()
            && let Some(halt) = stores.check_and_stamp().await?
        {
            return Err(halt.into());
        }
        // A refund can come long after its sale has left Redis.
        let archived = sale_cache.catalog.get().unwrap_or_default().archived.clone();
        let (void, credits): (Vec<Credit>, Vec<Credit>) =
            credits.into_iter().partition(|credit| archived.contains(&credit.key.sale));
        stores.ledger.void_credits(&void).await?;
        stores.redis.credit(&credits).await?;
        credits.iter().for_each(|credit| sale_cache.touch(&credit.key));
        if is_last {
            return Ok(());
        }
    }
}

pub(super) async fn release_overdue(stores: &NativeStores) -> Result<()> {
    let mut rest = Some(Millis::MIN);
    while let Some(from) = rest {
        rest = stores.guarded_commit(stores.ledger.release_overdue(from, stores.ledger.beat().await?)).await?;
    }
    Ok(())
}

/// Runs `step` for each sale of the next poll, and continues if one fails.
async fn on_next_poll<F: Future<Output = Result<()>>>(
    sale_cache: &SaleCache,
    step: impl Fn(std::sync::Arc<SaleReading>) -> F,
) -> Result<()> {
    let mut result = Ok(());
    for sale in sale_cache.readings.after(Instant::now()).await.unwrap_or_default().values() {
        result = result.and(step(sale.clone()).await);
    }
    result
}

pub(super) async fn trim(stores: &NativeStores, sale: std::sync::Arc<SaleReading>) -> Result<()> {
    // If two entries share a sequence number, the watermark does not show what the ledger has.
    let due = sale.paired().filter(|(_, state, book)| {
        book.conflicts == 0 && (book.seen.persisted() > state.confirmed || book.arrived() > state.arrived)
    });
    let trims: Vec<_> = due.map(|(key, _, book)| async move { stores.redis.trim(&key, book).await }).collect();
    stream::iter(trims).buffer_unordered(64).collect::<Vec<Result<()>>>().await.into_iter().collect()
}

/// Catches up on a change that reached only one store, such as a pause while the ledger was down.
pub(super) async fn copy_rules(stores: &NativeStores, reading: std::sync::Arc<SaleReading>) -> Result<()> {
    let booked = reading.sale();
    let pauses = reading.states().map(|(_, state)| state.pauses).fold(booked.pauses, Ord::max);
    if reading.states().any(|(_, state)| state.rules_version < booked.rules_version || state.pauses < pauses) {
        stores.redis.publish_rules(&Sale { pauses, ..booked.clone() }).await?;
    }
    if pauses > booked.pauses {
        stores.ledger.raise_pauses(std::slice::from_ref(&booked.id), pauses).await?;
    }
    Ok(())
}

async fn housekeep(stores: &NativeStores, sale_cache: &SaleCache) -> Result<()> {
    let NativeStores { redis, ledger, .. } = stores;
    let catalog = sale_cache.catalog.get().unwrap_or_default();
    if redis.registered_count().await? != catalog.sales.len() {
        let registered: HashSet<SaleId> = redis.registered_sales().await?.into_iter().map(|copy| copy.id).collect();
        for (_, books) in catalog.sales.iter().filter(|(id, _)| !registered.contains(id)) {
            redis.register(&books.sale).await?;
        }
        for id in registered.iter().filter(|id| catalog.archived.contains(id)) {
            redis.unregister(id).await?;
        }
    }
    // Adding a cluster primary loses no data, so record it. A primary that is gone stays recorded until `reopen`.
    let primaries = redis.primaries().await?;
    let has_grown = |known: &[String]| {
        !known.is_empty() && primaries.len() > known.len() && known.iter().all(|id| primaries.contains(id))
    };
    let grown: Vec<SaleId> =
        catalog.sales.iter().filter(|(_, books)| has_grown(&books.primaries)).map(|(id, _)| id.clone()).collect();
    ledger.set_primaries(&grown, &primaries).await?;
    sale_cache.active_sales.wake(&grown);
    let now = redis.now().await?;
    for process in redis.processes().await?.iter().filter(|process| now - process.at > 20 * SILENT_AFTER) {
        if !redis.is_frozen(process, now).await {
            redis.forget_process(&process.id).await?;
        }
    }
    Ok(())
}
