//! The signals that stop a command which runs until it is told to.

use anyhow::Result;
use futures::FutureExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Returns a token that is cancelled by Ctrl-C, SIGTERM or SIGHUP.
pub fn stop_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signal = signal(kind)?;
        let stop = stop.clone();
        tokio::spawn(
            async move {
                signal.recv().await;
                stop.cancel();
            }
            .boxed(),
        );
    }
    Ok(stop)
}
