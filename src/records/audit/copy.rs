//! Reads records to copy them to another store, and takes them back after the database has lost them.

use anyhow::Result;

use super::{
    admission::Rulebook,
    append::insert,
    chain::{Checkpoint, Record},
    log::{self, Audit, SELECT},
    walk::Walk,
};
use crate::clients::sql::{Row, sql};

const RECORDS_PER_PAGE: i64 = 100;

impl Audit {
    pub async fn has(&self, checkpoint: &Checkpoint) -> Result<bool> {
        let query = sql("SELECT hash FROM stockroom_audit WHERE seq = ?").bind(checkpoint.seq);
        Ok(self.database.first(query, Row::text).await?.unwrap_or_default() == checkpoint.hash)
    }

    /// A page of the records after `after`, up to `last`.
    pub async fn page(&self, after: i64, last: i64) -> Result<Vec<Record>> {
        let query = sql(format!("{SELECT} WHERE seq > ? AND seq <= ? ORDER BY seq"));
        self.database.all(query.bind(after).bind(last.min(after + RECORDS_PER_PAGE)), log::read).await
    }

    /// Appends the copies for as long as they continue the log and pass every check of `verify`.
    pub async fn restore(&self, mut copies: Vec<Record>, rulebook: Rulebook) -> Result<()> {
        let mut walk = Walk::new(rulebook);
        let all = sql(format!("{SELECT} ORDER BY seq"));
        self.database.session().await?.each(all, |row| log::read(row).map(|record| walk.follow(&record))).await?;
        let head = walk.result.checkpoint();
        copies.retain(|record| record.seq > head.seq);
        copies.iter().for_each(|record| walk.follow(record));
        copies.truncate((walk.result.records - head.seq).max(0) as usize);
        let mut session = self.database.transaction().await?;
        // Another process may have just done the same.
        if log::head(&mut session, "{lock}").await? == head {
            insert(&mut session, &copies, super::log::ANY_UNITS).await?;
        }
        session.commit().await
    }
}
