//! Two cures of one sale that ran side by side would both act on the same difference. A lease in the shop's own Redis
//! puts them in turn, whichever machines and audit logs they have.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use redis::{Script, cmd};
use tokio::time::sleep;

use crate::{
    attached::{AttachedStores, figures::Listed},
    domain::{
        ids::{OpId, SaleId},
        text::sentence::{Sentence, sentence},
    },
};

/// A process that was killed holds up the next cure for this long.
const LASTS: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(90);

static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../../lua/attached_lease.lua")));

pub struct Lease {
    keys: Vec<String>,
    holder: OpId,
    renewed_at: Mutex<Instant>,
}

impl Lease {
    /// To be asked before each write.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.renewed_at.lock().elapsed() < LASTS - RENEW_EVERY,
            sentence!("its lease on the sale ran out, so another cure may be running")
        );
        Ok(())
    }
}

impl AttachedStores {
    /// Returns whether it still held them all. A span of zero gives them up.
    async fn renew(&self, lease: &Lease, span: Duration) -> Result<bool> {
        let mut holds_all = true;
        for key in &lease.keys {
            let mut call = RENEW.key(key);
            holds_all &=
                self.redis.link.run::<bool>(call.arg(lease.holder.as_str()).arg(span.as_millis() as u64)).await?;
        }
        Ok(holds_all)
    }

    /// All of them or none, so that two cures cannot wait for each other.
    async fn acquire(&self, lease: &Lease) -> Result<()> {
        let began = Instant::now();
        loop {
            *lease.renewed_at.lock() = Instant::now();
            let take = |key: &String| {
                cmd("SET")
                    .arg(key)
                    .arg(lease.holder.as_str())
                    .arg(&["NX", "PX"])
                    .arg(LASTS.as_millis() as u64)
                    .to_owned()
            };
            let answers = self.redis.link.batch(lease.keys.iter().map(take).collect()).await?;
            if answers.into_iter().collect::<Result<Vec<_>, _>>()?.iter().all(|answer| *answer != redis::Value::Nil) {
                return Ok(());
            }
            self.renew(lease, Duration::ZERO).await?;
            ensure!(
                began.elapsed() < PATIENCE,
                sentence!("another cure of this sale is still running: ask again later")
            );
            sleep(Duration::from_millis(rand::random_range(100..300))).await;
        }
    }

    /// Waits for its turn on the sales, and keeps it while `work` runs.
    pub(super) async fn leased<T>(&self, sales: &[SaleId], work: impl AsyncFnOnce(&Lease) -> Result<T>) -> Result<T> {
        let key = |id: &SaleId| self.stock_spots(&Listed::unlisted(id), 0).0.beside("lease", id.as_str());
        let mut keys: Vec<String> = sales.iter().map(key).collect();
        keys.sort();
        keys.dedup();
        let lease = Lease { keys, holder: OpId::random(), renewed_at: Instant::now().into() };
        // Taking a lease changes nothing, so a Redis that does not answer leaves no doubt.
        let refused = |error| sentence!("cannot take the lease on the sale: {why}", why = Sentence::of_error(&error));
        self.acquire(&lease).await.map_err(refused)?;
        let keep = async {
            loop {
                sleep(RENEW_EVERY).await;
                let asked_at = Instant::now();
                if let Ok(true) = self.renew(&lease, LASTS).await {
                    *lease.renewed_at.lock() = asked_at;
                }
            }
        };
        let result = tokio::select! {
            result = Box::pin(work(&lease)) => result,
            never = keep => never,
        };
        self.renew(&lease, Duration::ZERO).await.ok();
        result
    }
}
