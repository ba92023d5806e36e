//! What the database says about itself, for `doctor`.

use anyhow::Result;

use super::Ledger;
use crate::clients::sql::{Dialect, Row, sql};

/// Each table, a column to name in a statement that matches no row, and whether its rows ever change.
const TABLES: [(&str, &str, bool); 19] = [
    ("head", "commits", true),
    ("recoveries", "to_change", true),
    ("doubts", "units", true),
    ("queue_marks", "marks", true),
    ("order_changes", "last_seq", false),
    ("change_marks", "seq", true),
    ("alert_log", "episode", true),
    ("watchers", "beat_at", true),
    ("alert_notes", "created_at", true),
    ("sales", "pauses", true),
    ("buckets", "epoch", true),
    ("orders", "quantity", true),
    ("movements", "seq", false),
    ("credits", "units", true),
    ("clock", "elapsed", true),
    ("set_aside", "offset_no", true),
    ("reconciliations", "created_at", true),
    ("audit", "seq", false),
    ("audit_head", "seq", true),
];

impl Ledger {
    async fn setting(&self, mysql: &str, postgres: &str, sqlite: &str) -> Result<String> {
        let query = match self.database.dialect {
            Dialect::MySql => mysql,
            Dialect::Postgres => postgres,
            Dialect::Sqlite => sqlite,
        };
        self.database.session().await?.one(sql(query), Row::text).await
    }

    pub async fn server_version(&self) -> Result<String> {
        let postgres = "SELECT 'PostgreSQL ' || current_setting('server_version')";
        self.setting("SELECT VERSION()", postgres, "SELECT 'SQLite ' || sqlite_version()").await
    }

    /// The setting that lets a crash lose committed transactions, if one does.
    pub async fn unsafe_durability(&self) -> Result<Option<String>> {
        let found = self.setting(
            "SELECT IF(@@innodb_flush_log_at_trx_commit IN (1, 3), '', 'innodb_flush_log_at_trx_commit')",
            "SELECT CASE WHEN current_setting('fsync') = 'off' THEN 'fsync' \
             WHEN current_setting('synchronous_commit') = 'off' THEN 'synchronous_commit' ELSE '' END",
            "SELECT ''",
        );
        Ok(Some(found.await?).filter(|name| !name.is_empty()))
    }

    /// Fails if a right that the pipeline needs is missing. No statement touches a row.
    pub async fn check_rights(&self) -> Result<()> {
        let mut session = self.database.session().await?;
        for (table, column, updated) in TABLES {
            let table = format!("stockroom_{table}");
            let insert = format!("INSERT INTO {table} ({column}) SELECT {column} FROM {table} WHERE 1 = 0");
            let update = updated.then(|| format!("UPDATE {table} SET {column} = {column} WHERE 1 = 0"));
            for statement in [Some(insert), update].into_iter().flatten() {
                match session.execute(sql(statement)).await {
                    // MySQL checks for columns without a default after it has checked the rights.
                    Err(error) if error.to_string().contains("have a default value") => {}
                    other => drop(other?),
                }
            }
        }
        Ok(())
    }
}
