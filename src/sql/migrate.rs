//! Creates the tables, or brings them up to this build's format.

use anyhow::{Result, anyhow, ensure};
use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use super::{Database, Dialect, Row, sql};

macro_rules! migration {
    ($name:literal) => {
        (
            $name,
            include_str!(concat!("../../migrations/mysql/", $name, ".sql")),
            include_str!(concat!("../../migrations/postgres/", $name, ".sql")),
            include_str!(concat!("../../migrations/sqlite/", $name, ".sql")),
        )
    };
}

/// In order. A released file never changes: its checksum is stored in every ledger.
const MIGRATIONS: &[(&str, &str, &str, &str)] =
    &[migration!("0001_ledger"), migration!("0002_order_changes"), migration!("0003_order_notes")];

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
            // So that readers never block the writer. It is a setting of the file, and lasts.
            self.all(sql("PRAGMA journal_mode = WAL"), Row::text).await?;
        }
        let mut connection = self.acquire().await?;
        let mut migrated = migrator.run_direct(None, &mut *connection, false).await;
        // SQLite has no lock for this, and a process that loses the race for a migration fails on it.
        for _ in MIGRATIONS {
            if migrated.is_err() && self.dialect == Dialect::Sqlite {
                migrated = migrator.run_direct(None, &mut *connection, false).await;
            }
        }
        migrated.map_err(|error| anyhow!("the ledger at {} could not be set up: {error}", self.address))
    }

    /// Fails unless the tables are of exactly this build's format.
    pub async fn check_format(&self) -> Result<i64> {
        let latest = sql("SELECT COALESCE(MAX(version), 0) FROM stockroom_migrations");
        let found = self.session().await?.one(latest, Row::int).await?;
        let wanted = MIGRATIONS.len() as i64;
        ensure!(found >= wanted, "the ledger has format {found}, and this build needs {wanted}: run `stockroom init`");
        ensure!(
            found == wanted,
            "the ledger has format {found}, and this build knows only {wanted}: upgrade Stockroom"
        );
        Ok(found)
    }
}
