//! A sale system that someone else wrote, read and changed through the mappings in `[attach]`.

mod backlog;
mod cell;
mod checkpoint;
pub mod cures;
mod doctor;
mod estimate;
mod figures;
mod keys;
mod members;
mod observe;
mod orders;
mod queries;
mod queues;
mod reconcile;
mod redis;
mod shard;
mod suggest;
pub mod trace;

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use self::{
    checkpoint::Checkpoints,
    figures::Listed,
    orders::Follower,
    queues::{WatchedQueue, stall::Stall},
    redis::Redis,
    shard::Shard,
};
pub use self::{observe::AttachedWatch, suggest::suggest};
use crate::{
    config::{Config, attach::Attach},
    domain::{ids::SaleId, sale::no_such_sale},
};

pub struct AttachedStores {
    config: Attach,
    redis: Redis,
    shards: Vec<Shard>,
    queues: Vec<Box<dyn WatchedQueue>>,
    checkpoints: Checkpoints,
    /// By queue.
    stalls: Mutex<HashMap<usize, Stall>>,
    follower: tokio::sync::Mutex<Follower>,
    /// Slow queries, by setting, with when each may run again.
    resting: Mutex<HashMap<&'static str, Instant>>,
}

impl AttachedStores {
    pub fn new(config: &Config, attach: &Attach) -> Result<Arc<Self>> {
        let redis = Redis::new(&config.redis);
        let checkpoints = Checkpoints::new(config, attach);
        Ok(Arc::new(Self {
            config: attach.clone(),
            shards: config.ledger.all().iter().filter(|_| attach.uses_sql()).map(Shard::new).collect::<Result<_>>()?,
            queues: attach.queues.iter().map(|queue| queues::open(queue, config, &redis)).collect::<Result<_>>()?,
            redis,
            stalls: Mutex::new(checkpoints.load(backlog::CHECKPOINT).unwrap_or_default()),
            checkpoints,
            follower: tokio::sync::Mutex::default(),
            resting: Mutex::default(),
        }))
    }

    pub async fn sale(&self, id: &SaleId) -> Result<Listed> {
        let found = self.sales().await?.into_iter().find(|sale| sale.id == *id);
        found.with_context(|| no_such_sale(id))
    }
}
