//! Observes the sales that Stockroom runs, whose journals make every figure exact.

mod compose;
mod readings;
mod sale;

use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;

use self::{
    compose::{Composer, Readings},
    readings::QueueReader,
};
use crate::{
    capabilities::watch::{Watch, poll},
    domain::{sale::selection::Scope, snapshot::Snapshot},
    native::{NativeStores, active_sales::ActiveSales, observe::readings::Poll},
};

/// The number of idle sales that each poll reads.
const TURNS_PER_POLL: usize = 16;

pub struct NativeWatch {
    stores: NativeStores,
    scope: Scope,
    active_sales: ActiveSales,
    deadline: Duration,
    readings: Mutex<Readings>,
    reader: tokio::sync::Mutex<QueueReader>,
    composer: Mutex<Composer>,
}

impl NativeWatch {
    pub fn new(stores: &NativeStores, scope: &Scope, deadline: Duration) -> Self {
        let composer = Mutex::new(Composer::new(&stores.config));
        Self {
            stores: stores.clone(),
            scope: scope.clone(),
            active_sales: ActiveSales::new(TURNS_PER_POLL),
            deadline,
            readings: Mutex::default(),
            reader: Default::default(),
            composer,
        }
    }

    fn poll(&self) -> Poll<'_> {
        Poll { stores: &self.stores, scope: &self.scope, active_sales: &self.active_sales }
    }

    /// Takes one snapshot. Redis is read both before and after the ledger, so that every drift check applies.
    pub async fn once(self) -> Snapshot {
        tokio::join!(self.ledger(), self.redis(), self.queue());
        // A store that has failed once is not waited for again.
        let [redis, queue, ledger] = self.readings.lock().answering();
        if redis {
            self.active_sales.wake_all();
            self.redis().await;
        }
        if redis && queue {
            *self.reader.lock().await = QueueReader::default();
            self.queue().await;
            if self.reader.lock().await.is_waiting() {
                tokio::time::sleep(Duration::from_millis(150)).await;
                self.queue().await;
            }
        }
        if redis && ledger {
            self.active_sales.wake_all();
            self.ledger().await;
            self.redis().await;
        }
        self.snapshot(false)
    }
}

/// Each reading keeps the other store's latest reading from before it began, because the drift checks need both.
#[async_trait]
impl Watch for NativeWatch {
    async fn redis(&self) {
        let Readings { redis, ledger, .. } = self.readings.lock().clone();
        let last = redis.value.unwrap_or_default();
        let this = self.poll();
        let read = this.redis(&last, ledger.value.as_deref(), ledger.source().is_up());
        poll(&self.readings, |all| &mut all.redis, self.deadline, read).await;
    }

    async fn ledger(&self) {
        let all = self.readings.lock().clone();
        let before = all.buckets();
        let delivered = all.queue.value.as_ref().and_then(|queue| queue.delivered.as_deref());
        let last = all.ledger.value.clone().unwrap_or_default();
        let this = self.poll();
        poll(&self.readings, |all| &mut all.ledger, self.deadline, this.ledger(&last, before.as_deref(), delivered))
            .await;
    }

    async fn queue(&self) {
        let mut reader = self.reader.lock().await;
        let redis = self.readings.lock().buckets();
        let ledger = self.readings.lock().ledger.value.clone();
        poll(&self.readings, |all| &mut all.queue, self.deadline, reader.read(&self.stores, redis, ledger.as_deref()))
            .await;
    }

    fn snapshot(&self, keep_stale: bool) -> Snapshot {
        let readings = self.readings.lock().clone();
        let snapshot = self.composer.lock().compose(&readings, keep_stale);
        self.active_sales.wake(snapshot.sales.iter().filter(|sale| !sale.is_at_rest()).map(|sale| &sale.id));
        snapshot
    }
}
