//! Polls each store on a task of its own, so that one that hangs delays no other.

mod alert_history;
mod audit_view;
pub mod feed;
mod orders;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use self::audit_view::Pace;
pub use self::orders::Wanted;
use crate::{
    domain::{snapshot::Snapshot, stock::open_order::OrderLists},
    records::audit::AuditView,
    system::Stores,
};

/// Polls until it is dropped.
pub struct Observer {
    pub snapshots: watch::Receiver<Arc<Snapshot>>,
    pace: Arc<Pace>,
    tasks: JoinSet<()>,
}

impl Observer {
    pub fn start(stores: &Stores, refresh: Duration) -> Self {
        let stores = stores.system.clone().watch();
        let (sender, snapshots) = watch::channel(Arc::new(stores.snapshot(true)));

        let refresh = refresh.max(Duration::from_millis(50));
        let pace = Arc::<Pace>::default();
        let polled = Arc::new(Notify::new());
        let polling = Arc::new(AtomicUsize::new(0));
        let began = Instant::now();
        let mut tasks = JoinSet::new();
        for source in ["redis", "ledger", "queue"] {
            let stores = stores.clone();
            let pace = pace.clone();
            let polled = polled.clone();
            let polling = polling.clone();
            tasks.spawn(
                async move {
                    for round in 0_u64.. {
                        let started = Instant::now();
                        polling.fetch_add(1, Relaxed);
                        match source {
                            "redis" => stores.redis().await,
                            "ledger" => stores.ledger().await,
                            _ => stores.queue().await,
                        }
                        polling.fetch_sub(1, Relaxed);
                        polled.notify_one();
                        let took = started.elapsed();
                        // The first polls come quickly, because proving drift needs a reading before and after the other store's.
                        // Later polls are aligned to the refresh interval, so that all stores share one snapshot and one frame.
                        let earliest = began.elapsed() + refresh / 4;
                        let beat = refresh * earliest.div_duration_f64(refresh).ceil() as u32;
                        let pause = if round < 3 { refresh / 10 } else { beat.saturating_sub(began.elapsed()) };
                        let rest = if source == "ledger" {
                            took.min(Duration::from_secs(2)) * stores.ledger_rest()
                        } else {
                            Duration::ZERO
                        };
                        timeout(pause.max(rest), pace.hurried.notified()).await.ok();
                    }
                }
                .boxed(),
            );
        }
        let collecting = stores.clone();
        tasks.spawn(async move { collecting.collect(refresh).await }.boxed());
        tasks.spawn(
            async move {
                loop {
                    timeout(Duration::from_secs(1), polled.notified()).await.ok();
                    // The other pollers are about to finish too.
                    for _ in 0..4 {
                        sleep(Duration::from_millis(20)).await;
                        if polling.load(Relaxed) == 0 {
                            break;
                        }
                    }
                    polled.notified().now_or_never();
                    let started = Instant::now();
                    sender.send_replace(Arc::new(stores.snapshot(true)));
                    // Sleep in proportion to the work, so that CPU use stays bounded however many sales there are.
                    sleep((started.elapsed() * 30).min(Duration::from_secs(1)).max(refresh / 4)).await;
                }
            }
            .boxed(),
        );
        Self { snapshots, pace, tasks }
    }

    /// Creates an observer whose snapshots come from a task that the caller supplies.
    fn fed_by<F: Future<Output = ()> + Send + 'static>(
        first: Snapshot,
        task: impl FnOnce(watch::Sender<Arc<Snapshot>>, Arc<Pace>) -> F,
    ) -> Self {
        let (sender, snapshots) = watch::channel(Arc::new(first));
        let pace = Arc::<Pace>::default();
        let mut tasks = JoinSet::new();
        tasks.spawn(task(sender, pace.clone()).boxed());
        Self { snapshots, pace, tasks }
    }

    /// From now on, the alerts that it sees are kept for reports.
    pub fn keep_alerts(&mut self, stores: &Stores) {
        self.tasks.spawn(alert_history::run(stores.monitoring.clone(), self.snapshots.clone()).boxed());
    }

    pub fn follow_audit_view(&mut self, stores: &Stores) -> watch::Receiver<Option<Arc<AuditView>>> {
        let (sender, receiver) = watch::channel(None);
        self.tasks.spawn(audit_view::follow(stores.clone(), self.pace.clone(), sender).boxed());
        receiver
    }

    /// Returns where to say whose orders are wanted, and where their lists then arrive.
    pub fn follow_orders(&mut self, stores: &Stores) -> (watch::Sender<Wanted>, watch::Receiver<Arc<OrderLists>>) {
        let (ask, wanted) = watch::channel(Wanted::default());
        let (sender, lists) = watch::channel(Arc::default());
        self.tasks.spawn(orders::follow(stores.clone(), self.snapshots.clone(), wanted, sender).boxed());
        (ask, lists)
    }

    /// Polls now, as after an action.
    pub fn hurry(&self) {
        self.pace.hurry();
    }
}
