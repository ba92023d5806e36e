//! Carries the ledger's decisions back to Redis: credits, expired orders, rules, and what may be trimmed.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, stream};

use super::{
    board::{Board, Standing},
    routine::every,
};
use crate::{
    domain::{process::SILENT_AFTER, sale::Sale},
    sql::CHUNK,
    stores::Stores,
};

pub async fn run(stores: &Stores, board: &Board) {
    tokio::join!(
        every(Duration::from_millis(100), "applying credits", || apply_credits(stores, board)),
        every(Duration::from_millis(400), "releasing unpaid orders", || release_overdue(stores)),
        every(Duration::ZERO, "trimming", || on_next_poll(board, |sale| trim(stores, sale))),
        every(Duration::ZERO, "copying rules", || on_next_poll(board, |sale| copy_rules(stores, sale))),
        every(Duration::from_secs(2), "housekeeping", || housekeep(stores, board)),
    );
}

pub(super) async fn apply_credits(stores: &Stores, board: &Board) -> Result<()> {
    loop {
        let credits = stores.ledger.claim_credits().await?;
        stores.arbiter.credit(&credits).await?;
        credits.iter().for_each(|credit| board.touch(&credit.key));
        if credits.len() < CHUNK {
            return Ok(());
        }
    }
}

pub(super) async fn release_overdue(stores: &Stores) -> Result<()> {
    while stores.ledger.release_overdue(stores.ledger.beat().await?).await? {}
    Ok(())
}

/// Every sale gets its turn even if one fails.
async fn on_next_poll<F: Future<Output = Result<()>>>(
    board: &Board,
    step: impl Fn(std::sync::Arc<Standing>) -> F,
) -> Result<()> {
    let mut result = Ok(());
    for sale in board.standings.after(Instant::now()).await.unwrap_or_default().values() {
        result = result.and(step(sale.clone()).await);
    }
    result
}

pub(super) async fn trim(stores: &Stores, sale: std::sync::Arc<Standing>) -> Result<()> {
    // Where two entries share a number, the watermark no longer says what the ledger has.
    let due = sale.paired().filter(|(_, state, book)| {
        book.conflicts == 0 && (book.seen.persisted() > state.confirmed || book.arrived() > state.arrived)
    });
    let trims: Vec<_> = due.map(|(key, _, book)| async move { stores.arbiter.trim(&key, book).await }).collect();
    stream::iter(trims).buffer_unordered(64).collect::<Vec<Result<()>>>().await.into_iter().collect()
}

/// Catches up on a change that reached only one store, such as a pause while the ledger was down.
pub(super) async fn copy_rules(stores: &Stores, standing: std::sync::Arc<Standing>) -> Result<()> {
    let booked = standing.sale();
    let pauses = standing.states().map(|(_, state)| state.pauses).fold(booked.pauses, Ord::max);
    if standing.states().any(|(_, state)| state.rules_version < booked.rules_version || state.pauses < pauses) {
        stores.arbiter.publish_rules(&Sale { pauses, ..booked.clone() }).await?;
    }
    if pauses > booked.pauses {
        stores.ledger.raise_pauses(&booked.id, pauses).await?;
    }
    Ok(())
}

async fn housekeep(stores: &Stores, board: &Board) -> Result<()> {
    let Stores { arbiter, ledger, .. } = stores;
    stores.spool.merge_into(&stores.audit).await?;
    let (primaries, registered) = (arbiter.primaries().await?, arbiter.registered_sales().await?);
    for books in board.catalog.get().unwrap_or_default().values() {
        if !registered.iter().any(|copy| copy.id == books.sale.id) {
            arbiter.register(&books.sale).await?;
        }
        // A cluster that has grown has lost nothing. A primary that is gone stays on the list until a repair.
        let known = &books.primaries;
        if !known.is_empty() && primaries.len() > known.len() && known.iter().all(|id| primaries.contains(id)) {
            ledger.set_primaries(&books.sale.id, &primaries).await?;
        }
    }
    let now = arbiter.now().await?;
    for process in arbiter.processes().await?.iter().filter(|process| now - process.at > 20 * SILENT_AFTER) {
        arbiter.forget_process(&process.id).await?;
    }
    Ok(())
}
