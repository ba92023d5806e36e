//! Turns the three stores into a `Snapshot`. Each has its own poller, so one that hangs delays no other.

mod compose;
mod readings;
mod sale;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{
    compose::{Composer, Polled, Readings},
    readings::QueueReader,
};
use crate::{
    domain::{ids::SaleId, snapshot::Snapshot},
    stores::Stores,
};

/// A poll that takes longer is given up, and the next starts on another connection.
const POLL_DEADLINE: Duration = Duration::from_secs(8);
const ONE_SHOT_DEADLINE: Duration = Duration::from_secs(5);

struct Polls {
    stores: Stores,
    only: Option<SaleId>,
    readings: Mutex<Readings>,
    deadline: Duration,
}

impl Polls {
    fn new(stores: &Stores, only: Option<SaleId>, deadline: Duration) -> Self {
        Self { stores: stores.clone(), only, readings: Mutex::default(), deadline }
    }

    async fn poll<T>(&self, slot: fn(&mut Readings) -> &mut Polled<T>, read: impl Future<Output = Result<T>>) {
        let started = Instant::now();
        slot(&mut self.readings.lock()).begin(started);
        let result = timeout(self.deadline, read).await.ok();
        slot(&mut self.readings.lock()).end(started, result);
    }

    /// Each reading carries the other store's latest from before it began, as the proofs need.
    async fn redis(&self) {
        let ledger = self.readings.lock().ledger.value.as_ref().map(|ledger| ledger.counters.clone());
        self.poll(|all| &mut all.redis, readings::redis(&self.stores, self.only.as_ref(), ledger)).await;
    }

    async fn ledger(&self) {
        let (redis, delivered) = {
            let all = self.readings.lock();
            (all.buckets(), all.queue.value.as_ref().and_then(|queue| queue.delivered.clone()))
        };
        self.poll(|all| &mut all.ledger, readings::ledger(&self.stores, self.only.as_ref(), redis, delivered)).await;
    }

    async fn queue(&self, reader: &mut QueueReader) {
        let redis = self.readings.lock().buckets();
        self.poll(|all| &mut all.queue, reader.read(&self.stores.queue, redis)).await;
    }
}

/// One snapshot. Redis is read on both sides of the ledger, so that every proof applies.
pub async fn once(stores: &Stores, only: Option<&SaleId>) -> Snapshot {
    let (polls, mut reader) = (Polls::new(stores, only.cloned(), ONE_SHOT_DEADLINE), QueueReader::default());
    tokio::join!(polls.ledger(), polls.redis(), polls.queue(&mut reader));
    // A store that has failed once is not waited for again.
    let [redis, queue, ledger] = polls.readings.lock().answering();
    if redis {
        polls.redis().await;
    }
    if redis && queue {
        reader = QueueReader::default();
        polls.queue(&mut reader).await;
        if reader.is_waiting() {
            sleep(Duration::from_millis(150)).await;
            polls.queue(&mut reader).await;
        }
    }
    if redis && ledger {
        polls.ledger().await;
        polls.redis().await;
    }
    Composer::new(&stores.config).compose(&polls.readings.lock().clone(), false)
}

/// Polls until it is dropped.
pub struct Observer {
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    hurry: Arc<Notify>,
    _tasks: JoinSet<()>,
}

impl Observer {
    pub fn start(stores: &Stores, refresh: Duration) -> Self {
        let (polls, mut composer) = (Arc::new(Polls::new(stores, None, POLL_DEADLINE)), Composer::new(&stores.config));
        let (sender, snapshots) = watch::channel(Arc::new(composer.compose(&Readings::default(), true)));
        let (hurry, mut tasks) = (Arc::new(Notify::new()), JoinSet::new());
        let refresh = refresh.max(Duration::from_millis(50));
        let polled = Arc::new(Notify::new());
        for source in ["redis", "ledger", "queue"] {
            let (polls, hurry, polled) = (polls.clone(), hurry.clone(), polled.clone());
            tasks.spawn(async move {
                let mut reader = QueueReader::default();
                for round in 0_u64.. {
                    let started = Instant::now();
                    match source {
                        "redis" => polls.redis().await,
                        "ledger" => polls.ledger().await,
                        _ => polls.queue(&mut reader).await,
                    }
                    polled.notify_one();
                    // The first rounds follow each other closely: a proof needs a reading on each side.
                    let pause = if round < 3 {
                        refresh / 10
                    } else {
                        refresh.saturating_sub(started.elapsed()).max(refresh / 2)
                    };
                    timeout(pause, hurry.notified()).await.ok();
                }
            });
        }
        tasks.spawn(async move {
            loop {
                timeout(Duration::from_secs(1), polled.notified()).await.ok();
                // The other pollers are about to finish too.
                sleep(Duration::from_millis(20)).await;
                let readings = polls.readings.lock().clone();
                sender.send_replace(Arc::new(composer.compose(&readings, true)));
                sleep(refresh / 4).await;
            }
        });
        Self { snapshots, hurry, _tasks: tasks }
    }

    /// Polls now, as after an action.
    pub fn hurry(&self) {
        self.hurry.notify_waiters();
    }
}
