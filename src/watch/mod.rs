//! `watch`: the console's alerts and recording with no screen, sent on to chat, Alertmanager and Prometheus.

mod courier;
mod feed;
mod metrics;
mod notice;
mod services;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

pub use self::courier::Courier;
use self::notice::Notices;
use crate::{
    domain::snapshot::watcher::Watcher, observe::Observer, pipeline::routine::every, recorder::Recorder, stores::Stores,
};

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// For what has been noticed and not yet sent when it is told to stop.
const LAST_DELIVERIES_WITHIN: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Duties {
    pub recorder: Option<Recorder>,
    pub metrics: Option<TcpListener>,
    /// For consoles, with the token that they must show.
    pub feed: Option<(TcpListener, crate::config::secret::Secret)>,
    pub couriers: Vec<Arc<Courier>>,
    /// Whether it writes the alerts that it sees to the database, for reports.
    pub keeps_alerts: bool,
    /// Whether it tells consoles that it runs.
    pub beats: bool,
}

async fn beat(stores: Stores, couriers: Vec<Arc<Courier>>) {
    let host = whoami::hostname().unwrap_or_default();
    let report = || async {
        let deliveries = couriers.iter().map(|courier| courier.delivery()).collect();
        let watcher = Watcher { host: host.clone(), silent_ms: 0, deliveries };
        timeout(BEAT_EVERY * 3, stores.monitoring.report_watcher(&watcher)).await?
    };
    every(BEAT_EVERY, "telling consoles that this watch runs", report).await;
}

pub async fn run(stores: &Stores, duties: Duties, stop: &CancellationToken) -> Result<()> {
    let Duties { recorder, metrics, feed, couriers, keeps_alerts, beats } = duties;
    let mut observer = Observer::start(stores, stores.config.console.refresh);
    let mut tasks = JoinSet::new();
    let audit_view = (recorder.is_some() || feed.is_some()).then(|| observer.follow_audit_view(stores));
    if keeps_alerts {
        observer.keep_alerts(stores);
    }
    if beats {
        tasks.spawn(beat(stores.clone(), couriers.clone()));
    }
    if let Some(listener) = metrics {
        tasks.spawn(metrics::serve(listener, observer.snapshots.clone(), couriers.clone()));
    }
    if let Some(((listener, token), audit_view)) = feed.zip(audit_view.clone()) {
        tasks.spawn(feed::serve(listener, token, observer.snapshots.clone(), audit_view));
    }
    for courier in &couriers {
        tasks.spawn(courier.clone().run());
    }
    let mut notices = Notices::default();
    let mut trouble = None;
    while let Some(Ok(())) = stop.run_until_cancelled(observer.snapshots.changed()).await {
        let snapshot = observer.snapshots.borrow_and_update().clone();
        let news = notices.follow(&snapshot, |_| true);
        news.iter().for_each(|notice| tracing::info!("{}", notice.line()));
        couriers.iter().for_each(|courier| courier.post(&snapshot));
        if let Some((recorder, audit_view)) = recorder.as_ref().zip(audit_view.as_ref()) {
            let latest = recorder.record(&snapshot, audit_view.borrow().as_ref());
            latest.iter().filter(|_| latest != trouble).for_each(|trouble| tracing::warn!("{trouble}"));
            trouble = latest;
        }
    }
    let drained = async {
        while couriers.iter().any(|courier| courier.is_busy()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    if timeout(LAST_DELIVERIES_WITHIN, drained).await.is_err() {
        tracing::warn!("stopping with notifications that were not delivered");
    }
    Ok(())
}
