//! The front of the funnel: HTTP, rate limits, the local filter, and batched calls to Redis and the ledger.

mod changes;
mod connections;
mod counter;
pub mod desk;
mod filter;
mod http;
mod lane;
mod limiter;
mod orders;
mod reply;
mod requests;
mod sales;
mod sharing;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "internals")]
pub use self::counter::Counters;
#[cfg(feature = "internals")]
pub use self::counter::Request;
#[cfg(feature = "internals")]
pub use self::reply::Reply;
use super::sale_cache::SaleCache;
use crate::stores::NativeStores;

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
    let front = Arc::new(http::Front::new(stores, sale_cache, stop));
    let counters = &front.counters;
    tokio::select! {
        () = connections::serve(listener, http::routes(front.clone()), stores.config.gateway.max_connections.get(), stop) => {}
        () = counters.keep_tidy(id) => {}
    }
    tokio::time::timeout(Duration::from_millis(500), counters.tidy(id)).await.ok();
    Ok(())
}
