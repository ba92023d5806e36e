//! The roles that run a sale. Any number of processes may run any of them.

mod catalog;
mod change_relay;
mod custody;
mod gateway;
mod heartbeat;
mod keeper;
mod rebalancer;
mod relay;

mod sale_cache;
#[cfg(feature = "internals")]
mod steps;
mod stock_cache;
mod writer;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, future::BoxFuture};
use tokio::net::TcpListener;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[cfg(feature = "internals")]
pub use self::steps::KeeperJob;
use self::{custody::Custody, heartbeat::Heartbeat, sale_cache::SaleCache};
pub use self::{gateway::listen, keeper::mark_queue, relay::EntrySink};
use crate::{
    clients::routine,
    domain::{snapshot::process::Role, text::language::phrase},
    native::NativeStores,
};

const GUARD_EVERY: Duration = Duration::from_millis(250);

/// One process's share of the pipeline.
#[derive(Clone)]
pub struct Pipeline {
    stores: NativeStores,
    sale_cache: Arc<SaleCache>,
    custody: Arc<Custody>,
    heartbeat: Arc<Heartbeat>,
}

impl Pipeline {
    pub fn new(stores: &NativeStores) -> Self {
        let sale_cache = Arc::new(SaleCache::new(stores));
        Self {
            stores: stores.clone(),
            custody: Arc::new(Custody::new(stores, &sale_cache)),
            sale_cache,
            heartbeat: Arc::new(Heartbeat::new()),
        }
    }

    /// Keeps the cache fresh and reports this process. Every role needs it to be running.
    pub async fn support(&self, stop: &CancellationToken) {
        let guard = routine::every(GUARD_EVERY, phrase!("checking the stores"), || self.stores.check_regularly());
        tokio::join!(
            stop.run_until_cancelled(futures::future::join(self.sale_cache.run(), guard)),
            self.heartbeat.report(&self.stores, &self.custody, stop)
        );
    }

    pub async fn gateway(&self, listener: TcpListener, stop: &CancellationToken) -> Result<()> {
        let _role = self.heartbeat.take(Role::Gateway);
        gateway::run(&self.stores, &self.sale_cache, &self.custody, &self.heartbeat.id, listener, stop).await
    }

    pub async fn relay(&self, sink: impl EntrySink, stop: &CancellationToken) {
        let _role = self.heartbeat.take(Role::Relay);
        relay::run(&self.stores, &self.sale_cache, &self.heartbeat.id, sink, stop).await;
    }

    pub async fn writer(&self, stop: &CancellationToken) -> Result<()> {
        let _role = self.heartbeat.take(Role::Writer);
        writer::run(&self.stores, &self.heartbeat, stop).await
    }

    pub async fn keeper(&self, stop: &CancellationToken) {
        let _role = self.heartbeat.take(Role::Keeper);
        let rebalance = rebalancer::run(&self.stores, &self.sale_cache, &self.heartbeat.id);
        // Publish on a separate task, because encoding many changes would delay expiry.
        let (stores, holder) = (self.stores.clone(), self.heartbeat.id.clone());
        let _publishing =
            AbortOnDropHandle::new(tokio::spawn(async move { change_relay::run(&stores, &holder).await }.boxed()));
        stop.run_until_cancelled(futures::future::join(keeper::run(&self.stores, &self.sale_cache), rebalance)).await;
    }

    /// Runs `roles` until `stop`. The gateway stops first, so that the others can pass on what it accepted.
    pub async fn serve(&self, roles: &[Role], listener: Option<TcpListener>, stop: &CancellationToken) -> Result<()> {
        let rest = CancellationToken::new();
        let front = async {
            match listener {
                Some(listener) => self.gateway(listener, stop).await?,
                None => stop.cancelled().await,
            }
            if roles.contains(&Role::Relay) {
                self.sale_cache.drained(roles.contains(&Role::Writer)).await;
            }
            rest.cancel();
            Ok(())
        };
        let mut tasks: Vec<BoxFuture<'_, Result<()>>> = vec![front.boxed()];
        for role in [None, Some(Role::Relay), Some(Role::Writer), Some(Role::Keeper)] {
            if role.is_none_or(|role| roles.contains(&role)) {
                let task = tokio::spawn(self.clone().behind_gateway(role, rest.clone()).boxed());
                tasks.push(async { task.await? }.boxed());
            }
        }
        futures::future::try_join_all(tasks).await.map(drop)
    }

    async fn behind_gateway(self, role: Option<Role>, stop: CancellationToken) -> Result<()> {
        match role {
            Some(Role::Relay) => self.relay(self.stores.queue.publisher(), &stop).await,
            Some(Role::Writer) => self.writer(&stop).await?,
            Some(Role::Keeper) => self.keeper(&stop).await,
            _ => self.support(&stop).await,
        }
        Ok(())
    }
}
