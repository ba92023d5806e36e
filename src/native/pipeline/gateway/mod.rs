//! The front of the funnel: HTTP, rate limits, the local filter, and batched calls to Redis and the ledger.

mod bucket_queue;
mod changes;
mod connections;
mod filter;
mod http;
mod intake;
mod limiter;
mod orders;
mod reply;
mod requests;
mod sales;
mod same_origin;
pub mod settlement_queue;
mod sharing;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

#[cfg(feature = "internals")]
pub use self::intake::Intake;
#[cfg(feature = "internals")]
pub use self::intake::Request;
#[cfg(feature = "internals")]
pub use self::reply::Reply;
use super::{custody::Custody, sale_cache::SaleCache};
use crate::native::NativeStores;

pub async fn listen(address: std::net::SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("the gateway cannot listen on {address}"))
}

pub async fn run(
    stores: &NativeStores,
    sale_cache: &Arc<SaleCache>,
    custody: &Arc<Custody>,
    id: &str,
    listener: TcpListener,
    stop: &CancellationToken,
) -> Result<()> {
    let front = Arc::new(http::Routes::new(stores, sale_cache, custody, stop));
    let counters = &front.counters;
    tokio::select! {
        () = connections::serve(listener, Arc::new(http::Server::new(front.clone())), stores.config.gateway.max_connections.get(), stop) => {}
        () = counters.run_housekeeping(id) => {}
        () = custody.run() => {}
    }
    _ = tokio::join!(tokio::time::timeout(Duration::from_millis(500), counters.tidy(id)), custody.close());
    Ok(())
}
