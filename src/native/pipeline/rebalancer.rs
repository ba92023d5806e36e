//! Moves stock to the buckets that buyers are waiting on.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::sale_cache::{SaleCache, SaleReading};
use crate::{
    clients::routine::FailureLog,
    domain::{
        Units,
        ids::{OpId, SaleId},
        sale::Phase,
        stock::rebalance::{self, Holding},
        text::language::phrase,
    },
    native::NativeStores,
};

const LEASE_TERM: Duration = Duration::from_millis(1_500);
/// Rebalancing stops once the writer has stalled this long, because moved units stay off sale until they are booked.
const STALLED_AFTER: Duration = Duration::from_millis(1_500);
/// A bucket keeps what it would sell in this time: moving that would only have to be undone.
const RESERVE_SECONDS: f64 = 1.0;

fn holdings(now: &SaleReading, before: Option<&Arc<SaleReading>>) -> Option<Vec<Holding>> {
    let mut holdings = rebalance::holdings(&now.ledger.books, &now.slots)?;
    for holding in &mut holdings {
        let Some(before) = before else { break };
        let Some(then) = before.slots.get(usize::from(holding.bucket)).and_then(|slot| slot.state()) else { continue };
        let sold = (holding.state.debited - holding.state.moved) - (then.debited - then.moved);
        let seconds = now.read_at.duration_since(before.read_at).as_secs_f64().max(0.2);
        // Subtract one, because a single order is too little to estimate a rate from.
        holding.selling = ((sold - 1).max(0) as f64 * RESERVE_SECONDS / seconds) as Units;
    }
    Some(holdings)
}

pub(super) async fn rebalance(
    stores: &NativeStores,
    sale_cache: &SaleCache,
    holder: &str,
    now: &SaleReading,
    before: Option<&Arc<SaleReading>>,
) -> Result<()> {
    let wanted = now.states().any(|(_, state)| rebalance::shortfall(state, now.now) > 0);
    if !wanted || stores.halt().is_some() || now.sale().phase(now.now) == Phase::Closed {
        return Ok(());
    }
    let moves = holdings(now, before).map(|holdings| rebalance::on_demand(&holdings, now.now)).unwrap_or_default();
    if moves.is_empty() || !stores.redis.lease("rebalancer", holder, LEASE_TERM).await? {
        return Ok(());
    }
    stores.check_primaries(&now.ledger).await?;
    let moved =
        stores.redis.start_moves(&now.sale().id, &moves, &OpId::random()).await.into_iter().sum::<Result<Units>>();
    moves.iter().for_each(|transfer| sale_cache.touch(&now.sale().id.bucket(transfer.from)));
    moved.map(drop)
}

/// Whether the writer is making progress. `last` is the sum of the highest booked seqs, and when it moved or caught up.
fn is_flowing(now: &SaleReading, last: &mut (i64, Instant)) -> bool {
    let persisted = now.ledger.sum(|book| book.seen.highest.0);
    if persisted != last.0 || now.paired().all(|(_, state, book)| book.seen.highest >= state.seq) {
        *last = (persisted, now.read_at);
    }
    now.read_at - last.1 < STALLED_AFTER
}

pub async fn run(stores: &NativeStores, sale_cache: &SaleCache, holder: &str) {
    if !stores.config.keeper.rebalance {
        return;
    }
    let mut failure_log = FailureLog::new(phrase!("rebalancing"));
    let mut before = HashMap::<SaleId, Arc<SaleReading>>::new();
    let mut progress = HashMap::<SaleId, (i64, Instant)>::new();
    loop {
        // Only a poll that began after the last moves shows them.
        let readings = sale_cache.readings.after(Instant::now()).await.unwrap_or_default();
        before.retain(|id, _| readings.contains_key(id));
        progress.retain(|id, _| readings.contains_key(id));
        for (id, now) in readings.iter() {
            if is_flowing(now, progress.entry(id.clone()).or_insert((0, now.read_at))) {
                failure_log.note(rebalance(stores, sale_cache, holder, now, before.get(id)).await);
            }
            if before.get(id).is_none_or(|last| now.read_at - last.read_at >= Duration::from_millis(300)) {
                before.insert(id.clone(), now.clone());
            }
        }
    }
}
