//! A sale system's stores and Stockroom's own records, as one handle that is cheap to clone.

mod claim;
mod guard;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures::future::OptionFuture;

pub use self::claim::Claim;
use self::guard::Guard;
use crate::{
    arbiter::Arbiter,
    attached::AttachedStores,
    audit::{Audit, Spool},
    config::Config,
    domain::{
        accountability::team::Team,
        deployment::{Halt, Identity},
        ids::SaleId,
        sale::{Sale, labels::Labels, rules::Retired, selection::Selection},
        text::sentence::sentence,
    },
    ledger::Ledger,
    monitoring::Monitoring,
    queue::Queue,
    sql::{Database, Dialect},
};

#[derive(Clone)]
pub struct Stores {
    pub config: Arc<Config>,
    pub system: System,
    pub audit: Audit,
    pub spool: Spool,
    pub monitoring: Monitoring,
}

/// Who runs the sale.
#[derive(Clone)]
pub enum System {
    Native(Arc<NativeStores>),
    Attached(Arc<AttachedStores>),
}

pub struct Ready {
    pub identity: Identity,
    /// Why the topic could not be stamped. Sales run without that, and one guard is missing.
    pub unstamped: Option<anyhow::Error>,
    /// Of the journal's.
    pub partitions: usize,
    /// Why the topic of changes could not be made. Sales run without it, and the ledger keeps its messages.
    pub without_changes: Option<anyhow::Error>,
}

/// Whether a selection takes in archived sales.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Archived {
    Too,
    No,
}

/// The three stores of a sale that Stockroom runs.
#[derive(Clone)]
pub struct NativeStores {
    pub config: Arc<Config>,
    pub arbiter: Arbiter,
    pub ledger: Ledger,
    pub queue: Queue,
    pub monitoring: Monitoring,
    guard: Arc<Guard>,
}

impl Stores {
    /// Connects to nothing yet, so it fails only on a bad setting.
    pub fn new(config: Config) -> Result<Self> {
        let url = config.own_database()?;
        let database = Database::new(&url, false)?;
        let config = Arc::new(config);
        let monitoring = Monitoring { database: database.clone() };
        let system = match &config.attach {
            Some(attach) => System::Attached(AttachedStores::new(&config, attach, &monitoring)?),
            None => System::Native(Arc::new(NativeStores {
                config: config.clone(),
                arbiter: Arbiter::new(&config.redis),
                ledger: Ledger::new(database.clone()),
                guard: Arc::default(),
                queue: Queue::new(&config.kafka)?,
                monitoring: monitoring.clone(),
            })),
        };
        Ok(Self { system, audit: Audit { database }, spool: Spool::new(&config, &url), monitoring, config })
    }

    /// `what` is what needs them, for the refusal.
    pub fn native(&self, what: &str) -> Result<&NativeStores> {
        match &self.system {
            System::Native(native) => Ok(native),
            System::Attached(_) => {
                bail!(sentence!("{what} needs a sale that Stockroom runs itself: use a config without [attach]", what))
            }
        }
    }

    pub async fn migrate(&self) -> Result<()> {
        let database = Database::new(&self.config.own_database()?, true)?;
        database.migrate().await?;
        Ledger::new(database).backfill_changes().await
    }

    /// An attached system's audit log in a SQLite file needs no `init`.
    pub async fn open_audit_file(&self) -> Result<()> {
        let database = &self.audit.database;
        if let (System::Attached(_), Dialect::Sqlite) = (&self.system, database.dialect)
            && database.check_format().await.is_err()
        {
            self.migrate().await.context("cannot keep the audit log there: set [audit] url")?;
        }
        Ok(())
    }

    /// Each reading is remembered on this machine, for when the ledger is down.
    pub async fn team(&self) -> Result<Team> {
        self.audit.team().await.inspect(|team| self.spool.remember(team))
    }

    /// The sales that match, in the order in which people count.
    pub async fn select(&self, selection: &Selection, archived: Archived) -> Result<Vec<(SaleId, Labels)>> {
        let mut sales: Vec<(SaleId, Labels)> = match &self.system {
            System::Attached(attached) => {
                attached.sales().await?.into_iter().map(|sale| (sale.id, sale.labels)).collect()
            }
            System::Native(native) => {
                let is_wanted = |sale: &Sale| match sale.rules.retired {
                    Some(retired) => retired == Retired::Archived && archived == Archived::Too,
                    None => true,
                };
                native
                    .ledger
                    .every_sale()
                    .await?
                    .into_iter()
                    .filter(is_wanted)
                    .map(|sale| (sale.id, sale.rules.labels))
                    .collect()
            }
        };
        sales.retain(|(_, labels)| selection.matches(labels));
        sales.sort_by(|a, b| a.0.natural(&b.0));
        ensure!(!sales.is_empty() || selection.is_empty(), selection.matches_nothing());
        Ok(sales)
    }

    pub async fn require_sale(&self, id: &SaleId) -> Result<()> {
        match &self.system {
            System::Native(native) => native.ledger.sale(id).await.map(drop),
            System::Attached(attached) => attached.sale(id).await.map(drop),
        }
    }

    /// Creates or migrates the tables and the topics, and stamps all three stores.
    pub async fn init(&self, claim: Claim) -> Result<Ready> {
        let native = self.native("init")?;
        native.arbiter.now().await?;
        self.migrate().await?;
        let identity = native.claim(claim).await?;
        let of_changes = OptionFuture::from(native.queue.of_changes().map(async |queue| queue.create_topic().await));
        let (journal, changes) = tokio::join!(native.queue.create_topic(), of_changes);
        let partitions = journal?;
        Ok(Ready {
            identity,
            partitions,
            unstamped: native.tell_topic().await.err().filter(|error| !error.is::<Halt>()),
            without_changes: changes.and_then(Result::err),
        })
    }
}
