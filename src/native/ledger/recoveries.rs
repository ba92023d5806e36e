//! Begins and ends a recovery, and records the range of change numbers that the feed skips because of it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::{Ledger, head::Head};
use crate::{
    clients::sql::{Row, Session, args, sql},
    domain::{
        BucketNo,
        deployment::{Halt, Loss},
        ids::{Epoch, OpId, SaleId, Seq},
        stock::salvage::Stretch,
    },
};

#[derive(Debug, Clone, Copy)]
pub struct Recovery {
    pub generation: i64,
    /// The ledger's last change, and the last that it is known to have had.
    pub from: i64,
    pub to: i64,
    pub loss: Loss,
}

impl Recovery {
    /// The ledger lacks the changes after this number.
    pub fn lacks_after(&self) -> i64 {
        if self.loss.went_on { 0 } else { self.from }
    }
}

impl Ledger {
    async fn recovery_of(&self, session: &mut Session, head: &Head) -> Result<Recovery> {
        let known = self.positions.lock().furthest();
        let mut recovery = Recovery {
            generation: head.mark.generation.max(known.generation) + 1,
            from: head.mark.change,
            to: head.mark.change.max(known.change),
            loss: head.loss.unwrap_or_default(),
        };
        if !head.recovery.is_empty() {
            let query =
                sql("SELECT generation, from_change, to_change, loss FROM stockroom_recoveries WHERE generation = ?");
            let read = |row: &mut Row| {
                Ok(Recovery { generation: row.int()?, from: row.int()?, to: row.int()?, loss: row.json()? })
            };
            let begun = session.one(query.bind(head.mark.generation), read).await?;
            recovery = if head.loss.is_none() {
                begun
            } else {
                Recovery { loss: Loss { went_on: true, ..recovery.loss }, ..recovery }
            };
        }
        Ok(recovery)
    }

    /// Returns the recovery that was interrupted, or else the one that would begin now.
    pub async fn next_recovery(&self, head: &Head) -> Result<Recovery> {
        self.recovery_of(&mut self.database.session().await?, head).await
    }

    /// Blocks all other commits, including those of an earlier recovery still running. Returns a handle that may commit.
    pub async fn begin_recovery(&self) -> Result<(Self, Recovery)> {
        let mut session = self.database.transaction().await?;
        let head = self.read_head(&mut session, "{lock}").await?;
        let recovery = self.recovery_of(&mut session, &head).await?;
        let Recovery { generation, from, to, loss } = recovery;
        let row = args![generation, from, to, serde_json::to_string(&loss)?];
        session.upsert("stockroom_recoveries (generation, from_change, to_change, loss)", 1, vec![row]).await?;
        let run = OpId::random().to_string();
        let update = sql("UPDATE stockroom_head SET generation = ?, recovery = ?, owed = '' WHERE id = 1");
        session.execute(update.bind(generation).bind(&run)).await?;
        session.commit().await?;
        Ok((self.for_recovery(run), recovery))
    }

    /// Whether the ledger is from before an earlier recovery, which may have given its change numbers to other changes.
    pub async fn predates_a_recovery(&self, recovery: &Recovery) -> Result<bool> {
        let earlier =
            sql("SELECT generation FROM stockroom_recoveries WHERE generation = ?").bind(recovery.generation - 1);
        Ok(recovery.generation > 1 && self.database.first(earlier, Row::int).await?.is_none())
    }

    /// Continues the change numbers after the lost ones, because consumers and Kafka may have seen those.
    pub async fn skip_changes(&self, recovery: &Recovery, to: i64) -> Result<()> {
        let mut session = self.database.transaction().await?;
        let skip = sql("UPDATE stockroom_head SET last_change = ?, logged_at = 0 WHERE id = 1 AND last_change < ?");
        if session.execute(skip.bind(to).bind(to)).await? > 0 {
            let note = sql("UPDATE stockroom_recoveries SET to_change = ? WHERE generation = ?");
            session.execute(note.bind(to).bind(recovery.generation)).await?;
        }
        self.commit(session, Vec::new()).await
    }

    /// If `seq` is in a range that a recovery skipped, returns the end of that range and what was lost.
    pub(super) async fn skipped_to(&self, seq: i64) -> Result<Option<(i64, Loss)>> {
        let query = sql(
            "SELECT to_change, loss FROM stockroom_recoveries WHERE from_change <= ? AND to_change >= ? AND from_change < to_change ORDER BY to_change DESC",
        );
        self.database.first(query.bind(seq).bind(seq), |row| Ok((row.int()?, row.json()?))).await
    }

    pub async fn end_recovery(&self) -> Result<()> {
        // This empty commit fails if the ledger has lost any of the recovery's work.
        self.commit(self.database.transaction().await?, Vec::new()).await?;
        let end = sql("UPDATE stockroom_head SET recovery = '' WHERE id = 1 AND recovery = ?");
        ensure!(self.database.execute(end.bind(&self.recovery)).await? == 1, Halt::Recovering);
        Ok(())
    }

    /// Summarizes each bucket's booked entries per epoch, in order, starting at the bucket's current epoch.
    pub async fn stretches(&self, sale: &SaleId) -> Result<BTreeMap<BucketNo, Vec<Stretch>>> {
        let query = sql(
            "SELECT m.bucket, m.epoch, MAX(m.seq), COUNT(*), COUNT(DISTINCT m.seq) FROM stockroom_movements m \
             JOIN stockroom_buckets b ON b.sale_id = m.sale_id AND b.bucket = m.bucket \
             WHERE m.sale_id = ? AND m.seq > 0 AND m.epoch >= b.epoch GROUP BY m.bucket, m.epoch ORDER BY m.bucket, m.epoch",
        );
        let mut found: BTreeMap<BucketNo, Vec<Stretch>> = BTreeMap::new();
        let add = |row: &mut Row| {
            let stretches = found.entry(row.int()?.try_into()?).or_default();
            stretches.push(Stretch {
                epoch: Epoch(row.int()?),
                highest: Seq(row.int()?),
                entries: row.int()?,
                numbers: row.int()?,
            });
            Ok(())
        };
        self.database.session().await?.each(query.bind(sale.as_str()), add).await?;
        Ok(found)
    }
}
