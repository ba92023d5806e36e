//! Creates the tables, or brings them up to this build's format.

use anyhow::{Result, anyhow, ensure};
use sqlx::{
    AnyConnection, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use super::{Database, Dialect, Row, sql};
use crate::domain::{format, no_answer::NoAnswer};

macro_rules! migration {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../../migrations/mysql/", $name, ".sql")),
            include_str!(concat!("../../../migrations/postgres/", $name, ".sql")),
            include_str!(concat!("../../../migrations/sqlite/", $name, ".sql")),
        )
    };
}

/// In order. A released file never changes: its checksum is stored in every ledger.
const MIGRATIONS: &[(&str, &str, &str, &str)] =
    &[migration!("0001_ledger"), migration!("0002_order_changes"), migration!("0003_order_notes")];

const LATEST: &str = "SELECT COALESCE(MAX(version), 0) FROM stockroom_migrations";

impl Database {
    pub async fn migrate(&self) -> Result<()> {
        let migrations = (1..).zip(MIGRATIONS).map(|(version, &(name, mysql, postgres, sqlite))| {
            let text = match self.dialect {
                Dialect::MySql => mysql,
                Dialect::Postgres => postgres,
                Dialect::Sqlite => sqlite,
            };
            Migration::new(version, name.into(), MigrationType::Simple, text.into_sql_str(), false)
        });
        let mut migrator = Migrator::with_migrations(migrations.collect());
        migrator.dangerous_set_table_name("stockroom_migrations");
        if self.dialect == Dialect::Sqlite {
            // In WAL mode readers never block the writer. The setting is stored in the database file.
            self.all(sql("PRAGMA journal_mode = WAL"), Row::text).await?;
        }
        let mut connection = self.acquire().await?;
        let mut migrated = migrator.run_direct(None, &mut *connection, false).await;
        // SQLite has no migration lock, so a process fails if another applies the same migration first. Try again.
        for _ in MIGRATIONS {
            if migrated.is_err() && self.dialect == Dialect::Sqlite {
                migrated = migrator.run_direct(None, &mut *connection, false).await;
            }
        }
        migrated.map_err(|error| anyhow!("the ledger at {} could not be set up: {error}", self.address))
    }

    pub(super) async fn refuse_later_format(&self, connection: &mut AnyConnection) -> Result<()> {
        // A user who may not read this table can still use the other tables. `doctor` reports the missing right.
        let found: i64 = match self.bounded(sqlx::query_scalar(LATEST).fetch_one(connection)).await {
            Err(error) if !error.is::<NoAnswer>() => 0,
            other => other?,
        };
        format::check(&format!("the ledger at {}", self.address), found.try_into()?, MIGRATIONS.len() as u32)
    }

    /// Fails unless the tables are of exactly this build's format.
    pub async fn check_format(&self) -> Result<i64> {
        let found = self.session().await?.one(sql(LATEST), Row::int).await?;
        let wanted = MIGRATIONS.len() as i64;
        ensure!(found >= wanted, "the ledger has format {found}, and this build needs {wanted}: run `stockroom init`");
        Ok(found)
    }
}
