//! The `watch` command.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Result, anyhow};

use super::{
    daemon::stop_signal,
    exit::{Exit, usage},
    log, print,
};
use crate::{
    actions::Actor,
    config::Config,
    native::pipeline,
    records::recorder::Recorder,
    watch::{self, Feed, Notifier, WatchOutputs},
};

/// Where to record, if anywhere.
pub fn recording(config: &Config, flag: Option<PathBuf>) -> Result<Option<PathBuf>> {
    flag.map(Ok).or_else(|| config.recorder.enabled.then(|| config.recording())).transpose()
}

pub async fn watch(actor: &Actor, record: Option<PathBuf>, metrics: Option<SocketAddr>) -> Result<Exit> {
    log::to_stderr();
    let config = &actor.stores.config;
    let stop = stop_signal()?;
    let notifiers = Notifier::for_each_destination(config).map_err(usage)?;
    let mut duties =
        WatchOutputs { notifiers, keeps_alerts: !actor.read_only, beats: !actor.read_only, ..WatchOutputs::default() };
    if let Some(address) = metrics {
        let listener = duties.metrics.insert(pipeline::listen(address).await?);
        tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
    }
    if let Some(feed) = &config.watch {
        let tls = watch::tls::acceptor(feed).map_err(usage)?;
        // A busy port is only a warning, so that a second `watch` on the same machine still sends alerts.
        match pipeline::listen(feed.listen).await {
            Ok(listener) => {
                tracing::info!("snapshots for consoles at {}", listener.local_addr()?);
                duties.feed = Some(Feed { listener, tls, token: feed.token.clone() });
            }
            Err(error) => tracing::warn!("consoles cannot take their snapshots from here: {error:#}"),
        }
    }
    if let Some(path) = recording(config, record)? {
        match duties.recorder.insert(Recorder::start(path.clone(), config.recorder.keep.as_u64())?).is_standby() {
            true => tracing::info!("another process records to {}; this one takes over when it ends", path.display()),
            false => tracing::info!("recording to {}", path.display()),
        }
    }
    tracing::info!("watching; destinations to notify: {}", duties.notifiers.len());
    watch::run(&actor.stores, duties, &stop).await.map(|()| Exit::Done)
}

pub async fn test(config: &Config) -> Result<Exit> {
    let notifiers = Notifier::for_each_destination(config).map_err(usage)?;
    let mut all_took_it = true;
    if notifiers.is_empty() {
        return Err(usage(anyhow!("the config has no [[notify]] destination")));
    }
    for notifier in notifiers {
        let sent = notifier.send_test().await;
        all_took_it &= sent.is_ok();
        let result = sent.map_or_else(|error| format!("FAILED: {error:#}"), |()| "delivered".into());
        print::line(format!("{}: {result}", notifier.delivery().destination));
    }
    Ok(Exit::of_check(all_took_it))
}
