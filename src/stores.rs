//! The three stores and the audit log, as one handle that is cheap to clone.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::{
    arbiter::Arbiter,
    audit::{Audit, Checkpoint, Spool, Verification},
    config::Config,
    domain::{accountability::team::Team, ids::SaleId, text::language::tr},
    foreign::Foreign,
    ledger::Ledger,
    queue::Queue,
    sql::{Database, Dialect},
};

#[derive(Clone)]
pub struct Stores {
    pub config: Arc<Config>,
    pub arbiter: Arbiter,
    /// In attached mode, this is Stockroom's own database and holds no stock.
    pub ledger: Ledger,
    pub queue: Queue,
    pub audit: Audit,
    pub spool: Spool,
    pub foreign: Option<Arc<Foreign>>,
}

impl Stores {
    /// Connects to nothing yet, so it fails only on a bad setting.
    pub fn new(config: Config) -> Result<Self> {
        let url = config.own_database()?;
        let arbiter = Arbiter::new(&config.redis);
        let database = Database::new(&url, false)?;
        Ok(Self {
            foreign: config.attach.as_ref().map(|attach| Foreign::new(&config, attach, &arbiter)).transpose()?,
            arbiter,
            ledger: Ledger { database: database.clone() },
            queue: Queue::new(&config.kafka)?,
            audit: Audit { database },
            spool: Spool::new(&config, &url),
            config: Arc::new(config),
        })
    }

    pub async fn migrate(&self) -> Result<()> {
        Database::new(&self.config.own_database()?, true)?.migrate().await
    }

    /// An attached system's audit log in a SQLite file needs no `init`.
    pub async fn open_audit_file(&self) -> Result<()> {
        let database = &self.audit.database;
        if self.foreign.is_some() && database.dialect == Dialect::Sqlite && database.check_format().await.is_err() {
            self.migrate().await.context("cannot keep the audit log there: set [audit] url")?;
        }
        Ok(())
    }

    /// Each reading is remembered on this machine, for when the ledger is down.
    pub async fn team(&self) -> Result<Team> {
        self.audit.team().await.inspect(|team| self.spool.remember(team))
    }

    pub async fn verify_audit(&self, checkpoints: &[Checkpoint]) -> Result<Verification> {
        self.audit.verify(checkpoints, self.foreign.is_none()).await
    }

    pub fn require_native(&self, what: &str) -> Result<()> {
        let refusal = tr!("{what} needs a sale that Stockroom runs itself: use a config without [attach]", what);
        ensure!(self.foreign.is_none(), refusal);
        Ok(())
    }

    pub async fn require_sale(&self, id: &SaleId) -> Result<()> {
        match &self.foreign {
            Some(foreign) => foreign.sale(id).await.map(drop),
            None => self.ledger.sale(id).await.map(drop),
        }
    }

    /// Creates or migrates the tables and the topic. Returns the topic's number of partitions.
    pub async fn init(&self) -> Result<usize> {
        self.arbiter.now().await?;
        self.migrate().await?;
        self.queue.create_topic().await
    }
}
