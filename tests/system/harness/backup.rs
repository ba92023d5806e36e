//! Takes a ledger back to an earlier state, under whatever is running on it.

use sqlx::AssertSqlSafe;

use super::{World, block, databases};

impl World {
    fn names(&self, query: &str) -> Vec<String> {
        let rows = block(sqlx::query(AssertSqlSafe(query)).fetch_all(&mut databases::connect(&self.ledger).unwrap()));
        rows.unwrap().iter().map(|row| databases::text(row, 0)).collect()
    }

    fn tables(&self) -> Vec<String> {
        self.names(match &self.ledger[..5] {
            "mysql" => "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() AND table_name LIKE 'stockroom%'",
            "postg" => "SELECT tablename::text FROM pg_tables WHERE tablename LIKE 'stockroom%'",
            _ => "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'stockroom%'",
        })
    }

    /// No order may be changing meanwhile.
    pub fn back_up_ledger(&self) {
        let copy = |table: &String| {
            format!("DROP TABLE IF EXISTS saved_{table}; CREATE TABLE saved_{table} AS SELECT * FROM {table};")
        };
        let mut script: String = self.tables().iter().map(copy).collect();
        if self.ledger.starts_with("mysql") {
            script += "ALTER TABLE saved_stockroom_orders DROP live";
        }
        self.sql(&script);
    }

    /// In one step, as a failover does.
    pub fn restore_ledger(&self) {
        let restore = |table: &String| {
            let columns = match self.ledger.starts_with("mysql") {
                true => format!("({})", self.names(&format!("SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'saved_{table}' ORDER BY ordinal_position")).join(", ")),
                false => String::new(),
            };
            format!("DELETE FROM {table}; INSERT INTO {table} {columns} SELECT * FROM saved_{table};")
        };
        let begin = if self.ledger.starts_with("sqlite") { "BEGIN IMMEDIATE" } else { "BEGIN" };
        self.sql(&format!("{begin}; {} COMMIT", self.tables().iter().map(restore).collect::<String>()));
    }
}
