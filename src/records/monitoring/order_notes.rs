//! The notes on an attached system's lost orders, as text by id.

use anyhow::Result;

use super::Monitoring;
use crate::clients::sql::{CHUNK, Row, args, sql};

impl Monitoring {
    pub async fn count_order_notes(&self) -> Result<i64> {
        self.database.session().await?.one(sql("SELECT COUNT(*) FROM stockroom_order_notes"), Row::int).await
    }

    pub async fn order_note_ids(&self) -> Result<Vec<String>> {
        self.database.all(sql("SELECT id FROM stockroom_order_notes"), Row::text).await
    }

    pub async fn order_notes(&self, ids: &[String]) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for some in ids.chunks(CHUNK) {
            let query = sql("SELECT note FROM stockroom_order_notes WHERE id IN (..)");
            notes.extend(self.database.all(query.among(some.iter().map(String::as_str)), Row::text).await?);
        }
        Ok(notes)
    }

    pub async fn keep_order_notes(&self, notes: &[(&str, &str)]) -> Result<()> {
        let rows = notes.iter().map(|(id, note)| args![*id, *note]).collect();
        self.database.session().await?.upsert("stockroom_order_notes (id, note)", 1, rows).await
    }

    pub async fn drop_order_notes(&self, ids: &[String]) -> Result<()> {
        for some in ids.chunks(CHUNK) {
            let statement = sql("DELETE FROM stockroom_order_notes WHERE id IN (..)");
            self.database.execute(statement.among(some.iter().map(String::as_str))).await?;
        }
        Ok(())
    }
}
