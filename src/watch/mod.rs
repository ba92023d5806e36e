//! `watch`: the console's alerts and recording with no screen, sent on to chat, Alertmanager and Prometheus.

mod feed;
mod metrics;
mod notice;
mod notifier;
mod services;
pub mod tls;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use self::notice::Notices;
pub use self::{feed::Feed, notifier::Notifier};
use crate::{
    clients::routine::every,
    domain::snapshot::watcher::Watcher,
    records::recorder::{Moment, Recorder},
    system::{
        Stores,
        observer::{Observer, Wanted},
    },
};

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// How long shutdown waits for notifications that have not been sent yet.
const LAST_DELIVERIES_WITHIN: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct WatchOutputs {
    pub recorder: Option<Recorder>,
    pub metrics: Option<TcpListener>,
    pub feed: Option<Feed>,
    pub notifiers: Vec<Arc<Notifier>>,
    /// Whether it writes the alerts that it sees to the database, for reports.
    pub keeps_alerts: bool,
    /// Whether it sends heartbeats, so that consoles know that it is running.
    pub beats: bool,
}

async fn beat(stores: Stores, notifiers: Vec<Arc<Notifier>>) {
    let host = whoami::hostname().unwrap_or_default();
    let report = || async {
        let deliveries = notifiers.iter().map(|notifier| notifier.delivery()).collect();
        let watcher = Watcher { host: host.clone(), silent_ms: 0, deliveries };
        timeout(BEAT_EVERY * 3, stores.monitoring.report_watcher(&watcher)).await?
    };
    every(BEAT_EVERY, "telling consoles that this watch runs", report).await;
}

pub async fn run(stores: &Stores, duties: WatchOutputs, stop: &CancellationToken) -> Result<()> {
    let WatchOutputs { recorder, metrics, feed, notifiers, keeps_alerts, beats } = duties;
    let mut observer = Observer::start(stores, stores.config.console.refresh);
    let mut tasks = JoinSet::new();
    let audit_view = (recorder.is_some() || feed.is_some()).then(|| observer.follow_audit_view(stores));
    let (ask_for_orders, orders) = observer.follow_orders(stores);
    if keeps_alerts {
        observer.keep_alerts(stores);
    }
    if beats {
        tasks.spawn(beat(stores.clone(), notifiers.clone()).boxed());
    }
    if let Some(listener) = metrics {
        tasks.spawn(metrics::serve(listener, observer.snapshots.clone(), notifiers.clone()).boxed());
    }
    if let Some((feed, audit_view)) = feed.zip(audit_view.clone()) {
        tasks.spawn(feed::serve(feed, observer.snapshots.clone(), audit_view).boxed());
    }
    for notifier in &notifiers {
        tasks.spawn(notifier.clone().run().boxed());
    }
    let mut notices = Notices::new(false);
    let mut trouble = None;
    while let Some(Ok(())) = stop.run_until_cancelled(observer.snapshots.changed()).await {
        let snapshot = observer.snapshots.borrow_and_update().clone();
        let news = notices.follow(&snapshot, |_| true);
        news.iter().for_each(|notice| tracing::info!("{}", notice.line()));
        notifiers.iter().for_each(|notifier| notifier.post(&snapshot));
        if let Some((recorder, audit_view)) = recorder.as_ref().zip(audit_view.as_ref()) {
            let wanted = Wanted { shown: None, is_recording: !recorder.is_standby() };
            ask_for_orders.send_if_modified(|asked| std::mem::replace(asked, wanted.clone()) != wanted);
            let audit_view = audit_view.borrow().clone();
            let latest = recorder.record(Moment { snapshot, audit_view, orders: orders.borrow().clone() });
            latest.iter().filter(|_| latest != trouble).for_each(|trouble| tracing::warn!("{trouble}"));
            trouble = latest;
        }
    }
    let drained = async {
        while notifiers.iter().any(|notifier| notifier.is_busy()) {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    if timeout(LAST_DELIVERIES_WITHIN, drained).await.is_err() {
        tracing::warn!("stopping with notifications that were not delivered");
    }
    Ok(())
}
