//! The three stores and the audit log, as one handle that is cheap to clone.

use std::sync::Arc;

use anyhow::Result;

use crate::{
    arbiter::Arbiter,
    audit::{Audit, Spool},
    config::Config,
    ledger::Ledger,
    queue::Queue,
    sql::Database,
};

#[derive(Clone)]
pub struct Stores {
    pub config: Arc<Config>,
    pub arbiter: Arbiter,
    pub ledger: Ledger,
    pub queue: Queue,
    pub audit: Audit,
    pub spool: Spool,
}

impl Stores {
    /// Connects to nothing yet, so it fails only on a bad setting.
    pub fn new(config: Config) -> Result<Self> {
        let database = Database::new(&config.ledger.url, false)?;
        Ok(Self {
            arbiter: Arbiter::new(&config.redis),
            ledger: Ledger { database: database.clone() },
            queue: Queue::new(&config.kafka)?,
            audit: Audit { database },
            spool: Spool::new(&config),
            config: Arc::new(config),
        })
    }

    /// Creates or migrates the tables and the topic. Returns the topic's number of partitions.
    pub async fn init(&self) -> Result<usize> {
        self.arbiter.now().await?;
        Database::new(&self.config.ledger.url, true)?.migrate().await?;
        self.queue.create_topic().await
    }
}
