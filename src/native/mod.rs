//! A sale that Stockroom runs itself, on Redis, Kafka and a SQL ledger.

mod active_sales;
mod audit_copy;
pub mod cures;
mod doctor;
mod guard;
pub mod init;
mod inspect;
pub mod kafka;
pub mod ledger;
pub mod observe;
pub mod pipeline;
mod reconcile;
pub mod recovery;
pub mod redis;
mod trace;

use std::sync::Arc;

use anyhow::Result;

use self::{guard::Guard, kafka::Queue, ledger::Ledger, redis::SaleRedis};
use crate::{
    capabilities::{Guarded, SaleSystem, Standby},
    config::Config,
    domain::snapshot::process::Process,
    records::{audit::Audit, monitoring::Monitoring},
};

/// The primaries for which the gateways have published what Redis lost, and the gateways that were silent.
type Handover = (Vec<String>, Vec<Process>);

#[derive(Clone)]
pub struct NativeStores {
    pub config: Arc<Config>,
    pub redis: SaleRedis,
    pub ledger: Ledger,
    pub queue: Queue,
    pub monitoring: Monitoring,
    guard: Arc<Guard>,
    waited_for_gateways: Arc<tokio::sync::Mutex<Option<Handover>>>,
}

impl NativeStores {
    /// The ledger is the database that also holds Stockroom's own records.
    pub fn new(config: &Arc<Config>, monitoring: &Monitoring) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            redis: SaleRedis::new(&config.redis),
            ledger: Ledger::new(monitoring.database.clone()),
            queue: Queue::new(&config.kafka)?,
            monitoring: monitoring.clone(),
            guard: Arc::default(),
            waited_for_gateways: Arc::default(),
        })
    }

    pub fn audit(&self) -> Audit {
        Audit { database: self.ledger.database.clone() }
    }
}

impl SaleSystem for NativeStores {
    fn guard(&self) -> Option<&dyn Guarded> {
        Some(self)
    }

    fn standby(&self) -> Option<&dyn Standby> {
        Some(self)
    }
}
