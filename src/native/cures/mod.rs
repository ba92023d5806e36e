//! The changes that actions make to a sale that Stockroom runs.

mod handover;
mod pause;
mod reopen;
mod repair;
mod replay;
mod stock;

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Result, ensure};
use tokio::time::Instant;

pub use self::replay::deliver_credits;
use super::NativeStores;
use crate::{
    capabilities::{cures::CureRequest, work::Work},
    domain::{
        ids::{SaleId, Seq},
        sale::Sale,
        snapshot::process::{Role, SILENT_AFTER},
        stock::bucket::{Book, Slot},
        text::{language::tr, sentence::sentence},
    },
};

const WHOLE_JOURNAL: std::ops::Range<Seq> = Seq(0)..Seq(i64::MAX);
const LEDGER_PATIENCE: Duration = Duration::from_secs(3);

/// Rejects the options for attached systems. A native sale counts every order once, so a cure covers all of it.
fn check_is_whole(request: &CureRequest<'_>) -> Result<()> {
    let is_whole = request.orders.is_empty() && !request.accepts_risk && !request.frees;
    ensure!(is_whole, sentence!("--order, --accept-risk and --free are for an attached system"));
    Ok(())
}

impl NativeStores {
    /// Waits for as long as a running writer keeps booking the loads of these new sales, so that no order queues behind them.
    pub async fn wait_until_loads_are_booked(&self, sales: &[&SaleId], work: &Work<'_>) {
        let Ok((processes, now)) = tokio::try_join!(self.redis.processes(), self.redis.now()) else { return };
        let is_running =
            |role| processes.iter().any(|process| process.roles.contains(&role) && now - process.at < SILENT_AFTER);
        if sales.is_empty() || ![Role::Relay, Role::Writer].into_iter().all(is_running) {
            return;
        }
        work.say(tr!("waiting for the ledger"));
        let (mut fewest, mut since) = (i64::MAX, Instant::now());
        while let Ok(waiting) = self.ledger.waiting().await {
            let pending = sales.iter().filter_map(|sale| waiting.outbox.get(sale)).map(|pending| pending.count).sum();
            if pending < fewest {
                (fewest, since) = (pending, Instant::now());
            }
            if pending == 0 || since.elapsed() >= LEDGER_PATIENCE {
                return;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Waits a moment for the ledger to have all that Redis has journaled so far. Returns whether it does.
    pub async fn wait_until_persisted(&self, sale: &Sale, work: &Work<'_>) -> bool {
        work.say(tr!("waiting for the ledger"));
        let Ok((slots, _)) = self.redis.read_sale(sale).await else { return false };
        let has_all =
            |(slot, book): (&Slot, &Book)| slot.matching(book).is_none_or(|state| book.seen.persisted() >= state.seq);
        let started = Instant::now();
        loop {
            if self.ledger.sale(&sale.id).await.is_ok_and(|ledger| slots.iter().zip(&ledger.books).all(has_all)) {
                return true;
            }
            if work.is_ledger_behind.fetch_or(started.elapsed() >= LEDGER_PATIENCE, Relaxed) {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    }
}
