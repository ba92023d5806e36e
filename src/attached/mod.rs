//! A sale system that someone else wrote, read and changed through the mappings in `[attach]`.

mod backlog;
mod buyers;
mod cell;
mod checkpoint;
mod collect;
mod cures;
mod doctor;
mod figures;
mod inspect;
mod java;
mod keys;
mod listing;
mod marks;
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
mod spots;
mod suggest;
mod trace;

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;

pub use self::suggest::{Draft, Line, suggest};
use self::{
    checkpoint::Checkpoints,
    collect::Collector,
    figures::{InSql, Listed},
    model::{Model, Shop},
    queues::{WatchedQueue, stall::Stall},
    redis::Redis,
    shard::Shard,
};
use crate::{
    capabilities::{SaleSystem, cures::EndsLosses, stock::Settleable},
    config::{Config, attach::Attach},
    domain::{alerts::policy::AlertSetting, ids::SaleId},
    records::{audit::Audit, monitoring::Monitoring},
};

pub struct AttachedStores {
    config: Attach,
    alerts: Vec<AlertSetting>,
    audit: Audit,
    monitoring: Monitoring,
    /// If set, nothing is written to the shop's Redis, not even notes.
    is_read_only: AtomicBool,
    redis: Redis,
    shards: Vec<Shard>,
    queues: Vec<Box<dyn WatchedQueue>>,
    checkpoints: Checkpoints,
    /// The sales as they were last listed.
    listing: Mutex<HashMap<SaleId, Listed>>,
    forms: spots::Forms,
    /// Each queue's progress, by its index in the config.
    stalls: Mutex<HashMap<usize, Stall>>,
    model: Mutex<Model>,
    collector: Collector,
    /// Each sale's latest ledger figures, from either a round or a poll.
    ledger_figures: Mutex<HashMap<SaleId, Arc<SqlReading>>>,
    /// The format of UUIDs in the ledger, set when the first row matches.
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
    pub fn new(config: &Config, attach: &Attach, monitoring: &Monitoring) -> Result<Self> {
        let redis = Redis::new(&config.redis);
        let checkpoints = Checkpoints::new(config, attach);
        let urls = config.ledger.all().iter().filter(|_| attach.uses_sql());
        Ok(Self {
            config: attach.clone(),
            alerts: config.alerts.clone(),
            audit: Audit { database: monitoring.database.clone() },
            monitoring: monitoring.clone(),
            is_read_only: AtomicBool::default(),
            shards: urls.map(|url| Shard::new(url, attach.ledger.table_suffixes())).collect::<Result<_>>()?,
            listing: Mutex::default(),
            forms: spots::Forms::default(),
            queues: attach.queues.iter().map(|queue| queues::open(queue, config, &redis)).collect::<Result<_>>()?,
            redis,
            stalls: Mutex::new(checkpoints.load(backlog::CHECKPOINT).unwrap_or_default()),
            checkpoints,
            model: Mutex::new(Model::new(Shop::of(attach))),
            collector: Collector::new(attach, monitoring),
            ledger_figures: Mutex::default(),
            uuid_spelling: OnceLock::new(),
            resting: Mutex::default(),
        })
    }
}

impl SaleSystem for AttachedStores {
    fn settling(&self) -> Option<&dyn Settleable> {
        Some(self)
    }

    fn losses(&self) -> Option<&dyn EndsLosses> {
        Some(self)
    }

    fn make_read_only(&self) {
        self.is_read_only.store(true, Relaxed);
    }
}
