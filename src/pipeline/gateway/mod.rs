//! The front of the funnel: HTTP, rate limits, the local filter, and batched calls to Redis.

mod counter;
mod filter;
mod http;
mod lane;
mod limiter;
pub mod orders;
mod reply;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::counter::Counters;
#[cfg(feature = "internals")]
pub use self::counter::Request;
#[cfg(feature = "internals")]
pub use self::reply::Reply;
use super::sale_cache::SaleCache;
use crate::stores::NativeStores;

/// How long requests under way may take once the gateway is told to stop.
const GRACE: Duration = Duration::from_secs(5);

pub async fn listen(address: std::net::SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("the gateway cannot listen on {address}"))
}

pub async fn run(
    stores: &NativeStores,
    sale_cache: &Arc<SaleCache>,
    id: &str,
    listener: TcpListener,
    stop: &CancellationToken,
) -> Result<()> {
    let counters = Arc::new(Counters::new(stores, sale_cache));
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let server =
        axum::serve(listener, http::routes(counters.clone())).with_graceful_shutdown(stop.clone().cancelled_owned());
    tokio::select! {
        served = server => served?,
        () = async { stop.cancelled().await; tokio::time::sleep(GRACE).await } => {}
        () = counters.keep_tidy(id) => {}
    }
    tokio::time::timeout(Duration::from_millis(500), counters.tidy(id)).await.ok();
    Ok(())
}
