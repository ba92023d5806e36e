//! The one place that chooses the kind of system. It gives the system and Stockroom's own records as one handle.

pub mod observer;
pub mod readiness;

use std::{any::Any, sync::Arc};

use anyhow::{Context, Result, ensure};

use crate::{
    attached::AttachedStores,
    capabilities::{Archived, SaleSystem},
    clients::sql::{Database, Dialect},
    config::Config,
    domain::{
        accountability::team::Team,
        checks::{Check, Checks},
        ids::SaleId,
        sale::{
            labels::Labels,
            selection::{Scope, Selection},
        },
        snapshot::Snapshot,
        sorting::MergeSort,
        text::sentence::sentence,
    },
    native::NativeStores,
    records::{
        audit::{Audit, SharedSpool, Spool},
        monitoring::Monitoring,
    },
};

#[derive(Clone)]
pub struct Stores {
    pub config: Arc<Config>,
    pub system: Arc<dyn SaleSystem>,
    pub audit: Audit,
    pub spool: Spool,
    pub monitoring: Monitoring,
}

impl Stores {
    /// Connects to nothing yet, so it fails only on a bad setting.
    pub fn new(config: Config) -> Result<Self> {
        let url = config.own_database()?;
        let database = Database::new(&url, false)?;
        let config = Arc::new(config);
        let monitoring = Monitoring { database: database.clone() };
        let (system, shared_spool): (Arc<dyn SaleSystem>, Option<Arc<dyn SharedSpool>>) = match &config.attach {
            Some(attach) => (Arc::new(AttachedStores::new(&config, attach, &monitoring)?), None),
            None => {
                let native = NativeStores::new(&config, &monitoring)?;
                (Arc::new(native.clone()), Some(Arc::new(native.redis)))
            }
        };
        let spool = Spool::new(&config, &url, shared_spool);
        Ok(Self { system, audit: Audit { database }, spool, monitoring, config })
    }

    /// Returns the native system's stores. On an attached system it fails with an error that names `what`.
    pub fn native(&self, what: &str) -> Result<&NativeStores> {
        let refusal =
            || sentence!("{what} needs a sale that Stockroom runs itself: use a config without [attach]", what);
        Ok((&*self.system as &dyn Any).downcast_ref().ok_or_else(refusal)?)
    }

    /// Whether Stockroom's records are in a database of their own, and not in the sale's ledger.
    pub fn has_own_database(&self) -> bool {
        self.config.attach.is_some()
    }

    /// Creates the tables of that database, or brings them up to this build's format.
    pub async fn migrate_own_database(&self) -> Result<()> {
        Database::new(&self.config.own_database()?, true)?.migrate().await
    }

    /// Creates or migrates an attached system's SQLite audit log, so that it needs no `init`.
    pub async fn open_audit_file(&self) -> Result<()> {
        let database = &self.audit.database;
        if self.has_own_database() && database.dialect == Dialect::Sqlite && database.check_format().await.is_err() {
            self.migrate_own_database().await.context("cannot keep the audit log there: set [audit] url")?;
        }
        Ok(())
    }

    pub async fn snapshot(&self, scope: &Scope) -> Snapshot {
        self.system.clone().snapshot(scope).await
    }

    /// Checks each connection and setting, and says how to fix what is wrong.
    pub async fn check_setup(&self) -> Vec<Check> {
        let mut checks = Checks("audit", self.system.check_setup().await);
        if self.has_own_database() {
            let database = &self.audit.database;
            let format = self.open_audit_file().await.and(database.check_format().await);
            checks.attempt(
                "log",
                format,
                |_| database.address.to_string(),
                "Set [audit] url, and run `stockroom init`.",
            );
        }
        checks.1
    }

    /// Reads the team, and caches it on this machine for when the ledger is down.
    pub async fn team(&self) -> Result<Team> {
        self.audit.team().await.inspect(|team| self.spool.remember(team))
    }

    /// The sales that match, in natural order: 2 comes before 10.
    pub async fn select(&self, selection: &Selection, archived: Archived) -> Result<Vec<(SaleId, Labels)>> {
        matching(self.system.list_sales(archived).await?, selection)
    }
}

pub fn matching(mut sales: Vec<(SaleId, Labels)>, selection: &Selection) -> Result<Vec<(SaleId, Labels)>> {
    sales.retain(|(_, labels)| selection.matches(labels));
    sales.merge_sort_by(|a, b| a.0.natural(&b.0));
    ensure!(!sales.is_empty() || selection.is_empty(), selection.matches_nothing());
    Ok(sales)
}
