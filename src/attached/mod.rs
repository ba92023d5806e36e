//! A sale system that someone else wrote, read and changed through the mappings in `[attach]`.

mod backlog;
mod cell;
mod checkpoint;
mod collect;
pub mod cures;
mod doctor;
mod figures;
mod keys;
mod members;
mod model;
mod observe;
mod postgres;
mod queries;
mod queues;
mod reconcile;
mod redis;
mod rows;
mod shard;
mod suggest;
pub mod trace;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use self::{
    checkpoint::Checkpoints,
    collect::Collector,
    figures::{InSql, Listed},
    model::{Model, Shop},
    queues::{WatchedQueue, stall::Stall},
    redis::Redis,
    shard::Shard,
};
pub use self::{model::Scope, observe::AttachedWatch, suggest::suggest};
use crate::{
    config::{Config, attach::Attach},
    domain::{ids::SaleId, sale::no_such_sale},
    monitoring::Monitoring,
};

pub struct AttachedStores {
    config: Attach,
    redis: Redis,
    shards: Vec<Shard>,
    queues: Vec<Box<dyn WatchedQueue>>,
    checkpoints: Checkpoints,
    /// By queue.
    stalls: Mutex<HashMap<usize, Stall>>,
    model: Mutex<Model>,
    collector: Collector,
    /// Each sale's latest figures in the ledger, whoever read them.
    ledger_figures: Mutex<HashMap<SaleId, Arc<SqlReading>>>,
    /// Once a row has shown it.
    uuid_spelling: OnceLock<rows::Spelling>,
    /// Slow queries, by setting, with when each may run again.
    resting: Mutex<HashMap<&'static str, Instant>>,
}

struct SqlReading {
    figures: InSql,
    at: Instant,
    took: Duration,
}

impl AttachedStores {
    pub fn new(config: &Config, attach: &Attach, monitoring: &Monitoring) -> Result<Arc<Self>> {
        let redis = Redis::new(&config.redis);
        let checkpoints = Checkpoints::new(config, attach);
        Ok(Arc::new(Self {
            config: attach.clone(),
            shards: config.ledger.all().iter().filter(|_| attach.uses_sql()).map(Shard::new).collect::<Result<_>>()?,
            queues: attach.queues.iter().map(|queue| queues::open(queue, config, &redis)).collect::<Result<_>>()?,
            redis,
            stalls: Mutex::new(checkpoints.load(backlog::CHECKPOINT).unwrap_or_default()),
            checkpoints,
            model: Mutex::new(Model::new(Shop::of(attach))),
            collector: Collector::new(attach, monitoring),
            ledger_figures: Mutex::default(),
            uuid_spelling: OnceLock::new(),
            resting: Mutex::default(),
        }))
    }

    pub async fn sale(&self, id: &SaleId) -> Result<Listed> {
        let found = self.sales().await?.into_iter().find(|sale| sale.id == *id);
        found.with_context(|| no_such_sale(id))
    }
}
