//! Observes the sales that Stockroom runs, whose journals make every figure exact.

mod compose;
mod readings;
mod sale;

use std::time::Duration;

use parking_lot::Mutex;

use self::{
    compose::{Composer, Readings},
    readings::QueueReader,
};
use crate::{
    domain::{ids::SaleId, snapshot::Snapshot},
    polling::{Watch, poll},
    stores::NativeStores,
};

pub struct NativeWatch {
    stores: NativeStores,
    only: Option<SaleId>,
    deadline: Duration,
    readings: Mutex<Readings>,
    reader: tokio::sync::Mutex<QueueReader>,
    composer: Mutex<Composer>,
}

impl NativeWatch {
    pub fn new(stores: &NativeStores, only: Option<&SaleId>, deadline: Duration) -> Self {
        let only = only.cloned();
        let composer = Mutex::new(Composer::new(&stores.config));
        Self {
            stores: stores.clone(),
            only,
            deadline,
            readings: Mutex::default(),
            reader: Default::default(),
            composer,
        }
    }

    /// Redis is read on both sides of the ledger, so that every proof applies.
    pub async fn once(self) -> Snapshot {
        tokio::join!(self.ledger(), self.redis(), self.queue());
        // A store that has failed once is not waited for again.
        let [redis, queue, ledger] = self.readings.lock().answering();
        if redis {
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
            self.ledger().await;
            self.redis().await;
        }
        self.snapshot(false)
    }
}

/// Each reading carries the other store's latest from before it began, as the proofs need.
impl Watch for NativeWatch {
    async fn redis(&self) {
        let ledger = self.readings.lock().ledger.value.as_ref().map(|ledger| ledger.counters.clone());
        let read = readings::redis(&self.stores, self.only.as_ref(), ledger);
        poll(&self.readings, |all| &mut all.redis, self.deadline, read).await;
    }

    async fn ledger(&self) {
        let (redis, delivered) = {
            let all = self.readings.lock();
            (all.buckets(), all.queue.value.as_ref().and_then(|queue| queue.delivered.clone()))
        };
        let read = readings::ledger(&self.stores, self.only.as_ref(), redis, delivered);
        poll(&self.readings, |all| &mut all.ledger, self.deadline, read).await;
    }

    async fn queue(&self) {
        let mut reader = self.reader.lock().await;
        let redis = self.readings.lock().buckets();
        poll(&self.readings, |all| &mut all.queue, self.deadline, reader.read(&self.stores.queue, redis)).await;
    }

    fn snapshot(&self, keep_stale: bool) -> Snapshot {
        let readings = self.readings.lock().clone();
        self.composer.lock().compose(&readings, keep_stale)
    }
}
