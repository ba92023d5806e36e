//! Messages that could not be booked, kept whole until an operator retries or discards them.

use std::collections::HashMap;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Ledger;
use crate::{
    clients::sql::{Row, args, sql},
    domain::{stock::entry::Message, text},
};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SetAside {
    pub id: String,
    pub at: DateTime<Utc>,
    pub partition: i64,
    pub offset: i64,
    pub cause: String,
    /// The first 200 bytes of the message.
    pub excerpt: String,
}

/// How the cause begins for a message that is not known to be this deployment's. No retry books such a message.
pub const OF_ANOTHER: &str = "another deployment sent it";
pub const OF_NOBODY: &str = "it names no deployment";

pub fn id_of(message: &Message) -> String {
    let place = format!("{}:{}:", message.partition, message.offset);
    hex::encode(&Sha256::new().chain_update(place).chain_update(&message.payload).finalize()[..6])
}

impl Ledger {
    /// A message that is delivered again keeps its one row, and stays discarded if it was.
    pub async fn set_aside(&self, message: &Message, cause: &str) -> Result<()> {
        let id = id_of(message);
        let mut session = self.database.session().await?;
        if session.all(sql("SELECT id FROM stockroom_set_aside WHERE id = ?").bind(&id), Row::text).await?.is_empty() {
            let cause: String = text::harmless(cause).chars().take(500).collect();
            let now = session.now().await?;
            let row = args![id, message.partition, message.offset, cause, message.payload.clone(), "waiting", now];
            let into = "stockroom_set_aside (id, partition_no, offset_no, cause, payload, state, created_at)";
            session.insert(into, vec![row]).await?;
        }
        Ok(())
    }

    /// The oldest messages that are waiting, or the one with `id`.
    pub async fn waiting_messages(&self, id: Option<&str>, limit: u32) -> Result<Vec<SetAside>> {
        let filter = if id.is_some() { "AND id = ?" } else { "" };
        let query = sql(format!(
            "SELECT id, created_at, partition_no, offset_no, cause, SUBSTR(payload, 1, 200) FROM stockroom_set_aside \
             WHERE state = 'waiting' {filter} ORDER BY created_at, id LIMIT ?"
        ));
        let read = |row: &mut Row| {
            let id = row.text()?;
            let at = text::time(row.int()?);
            let partition = row.int()?;
            let offset = row.int()?;
            // SQLite's SUBSTR of an empty blob is NULL.
            Ok(SetAside { id, at, partition, offset, cause: row.text()?, excerpt: row.text().unwrap_or_default() })
        };
        self.database.all(query.bind_all(id.map(|id| args![id]).unwrap_or_default()).bind(limit), read).await
    }

    /// Returns the ids of the set-aside messages that are not booked, and whether each was discarded.
    pub async fn unbooked_messages(&self) -> Result<HashMap<String, bool>> {
        let query = sql("SELECT id, state FROM stockroom_set_aside WHERE state <> 'booked'");
        Ok(self.database.all(query, |row| Ok((row.text()?, row.text()? == "discarded"))).await?.into_iter().collect())
    }

    /// Tries a waiting message again. Returns why it still cannot be booked.
    pub async fn retry_message(&self, id: &str) -> Result<Option<String>> {
        let query = sql("SELECT payload, cause FROM stockroom_set_aside WHERE id = ? AND state = 'waiting'").bind(id);
        let Some((payload, cause)) = self.database.first(query, |row| Ok((row.bytes()?, row.text()?))).await? else {
            return Ok(None);
        };
        if [OF_ANOTHER, OF_NOBODY].iter().any(|start| cause.starts_with(start)) {
            return Ok(Some(cause));
        }
        let rejection = self.mirroring_orders().book(&[&payload]).await?.rejected.pop().map(|rejected| rejected.1);
        if rejection.is_none() {
            self.close_message(id, "booked").await?;
        }
        Ok(rejection)
    }

    pub async fn discard_message(&self, id: &str) -> Result<()> {
        self.close_message(id, "discarded").await
    }

    async fn close_message(&self, id: &str, state: &str) -> Result<()> {
        let update = sql("UPDATE stockroom_set_aside SET state = ? WHERE id = ? AND state = 'waiting'");
        self.database.execute(update.bind(state).bind(id)).await.map(drop)
    }
}
