//! Helpers for the commands that run until they are stopped.

use std::io::IsTerminal;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub fn log_to_stderr() {
    // The client libraries' debug output can hold credentials, so only this crate's level can be raised.
    let level =
        std::env::var("STOCKROOM_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    let lines = fmt::layer().with_target(false).with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(Targets::new().with_target("stockroom", level)).with(lines).init();
}

/// Returns a token that is cancelled by Ctrl-C, SIGTERM or SIGHUP.
pub fn stop_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signal = signal(kind)?;
        let stop = stop.clone();
        tokio::spawn(async move {
            signal.recv().await;
            stop.cancel();
        });
    }
    Ok(stop)
}
