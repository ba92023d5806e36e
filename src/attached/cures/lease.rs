//! Two concurrent cures of one sale would both correct the same difference. A lease in the shop's Redis makes them run
//! one at a time, even if they use different machines and audit logs.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    attached::{AttachedStores, redis::Location},
    config::template::Placeholder,
    domain::{
        ids::{OpId, SaleId},
        sorting::MergeSort,
        text::sentence::{Sentence, sentence},
    },
};

/// A process that was killed holds up the next cure for this long.
const LASTS: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Lease {
    keys: Vec<String>,
    holder: OpId,
    renewed_at: Mutex<Instant>,
}

impl Lease {
    /// Fails if the lease may have expired. Call this before each write.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.renewed_at.lock().elapsed() < LASTS - RENEW_EVERY,
            sentence!("its lease on the sale ran out, so another cure may be running")
        );
        Ok(())
    }
}

impl AttachedStores {
    /// Takes or renews the lease, or releases it if `term` is zero. Returns whether it holds every key.
    async fn hold(&self, lease: &Lease, term: Duration, may_take: bool) -> Result<bool> {
        let calls: Vec<_> =
            lease.keys.iter().map(|key| self.redis.link.lease(key, lease.holder.as_str(), term, may_take)).collect();
        Ok(!try_join_all(calls).await?.contains(&false))
    }

    /// Takes all of the keys or none, so that two cures cannot deadlock.
    async fn acquire(&self, lease: &Lease) -> Result<()> {
        let began = Instant::now();
        loop {
            *lease.renewed_at.lock() = Instant::now();
            if self.hold(lease, LASTS, true).await? {
                return Ok(());
            }
            self.hold(lease, Duration::ZERO, false).await?;
            ensure!(
                began.elapsed() < PATIENCE,
                sentence!("another cure of this sale is still running: ask again later")
            );
            sleep(Duration::from_millis(rand::random_range(100..300))).await;
        }
    }

    /// Waits for the lease on the sales, and renews it while `work` runs.
    pub(super) async fn leased<T>(&self, sales: &[SaleId], work: impl AsyncFnOnce(&Lease) -> Result<T>) -> Result<T> {
        // The name depends only on the config and the id, so that every process finds the same one at any time.
        let key = |id: &SaleId| {
            let stock = self.config.redis.stock.counter.key.fill(|placeholder| match placeholder {
                Placeholder::Sale => id.to_string(),
                _ => "0".into(),
            });
            Location::of_key(stock).beside("lease", id.as_str())
        };
        let mut keys: Vec<String> = sales.iter().map(key).collect();
        keys.merge_sort();
        keys.dedup();
        let lease = Lease { keys, holder: OpId::random(), renewed_at: Instant::now().into() };
        // Taking a lease changes no stock, so a Redis timeout is a plain failure and not an outcome in doubt.
        let refused = |error| sentence!("cannot take the lease on the sale: {why}", why = Sentence::of_error(&error));
        self.acquire(&lease).await.map_err(refused)?;
        let keep = async {
            loop {
                sleep(RENEW_EVERY).await;
                let asked_at = Instant::now();
                if let Ok(true) = self.hold(&lease, LASTS, false).await {
                    *lease.renewed_at.lock() = asked_at;
                }
            }
        };
        let result = tokio::select! {
            result = Box::pin(work(&lease)) => result,
            never = keep => never,
        };
        self.hold(&lease, Duration::ZERO, false).await.ok();
        result
    }
}
