//! Keeps the end of the audit log in Redis as well, so that a restore of the ledger undoes no change to the team.

use anyhow::Result;

use super::NativeStores;
use crate::{
    capabilities::Guarded,
    domain::{
        deployment::{Halt, Loss, Mark, Stamp},
        limits,
    },
    records::audit::Rulebook,
};

impl NativeStores {
    /// Copies the records up to the last that this process has seen. It copies nothing from a ledger that went back.
    pub(super) async fn copy_audit_log(&self) -> Result<()> {
        let Some(Stamp { mark, .. }) = self.stamp().filter(|_| self.halt().is_none()) else { return Ok(()) };
        let audit = self.audit();
        let copied_to = match self.redis.audit_copied_to().await? {
            None => 0,
            Some(copied) if copied.generation == mark.generation && copied.last.seq >= mark.record => return Ok(()),
            Some(copied) if audit.has(&copied.last).await? => copied.last.seq,
            // A recovery has given up those records, and others have taken their numbers.
            Some(copied) if copied.generation < mark.generation => self.redis.remove_audit_copy().await.map(|()| 0)?,
            Some(_) => return Ok(()),
        };
        let mut after = copied_to.max(mark.record - limits::AUDIT_RECORDS_COPIED);
        while after < mark.record {
            let page = audit.page(after, mark.record).await?;
            self.redis.copy_audit_records(&page, mark.generation).await?;
            after = page.last().map_or(mark.record, |last| last.seq);
        }
        Ok(())
    }

    /// Returns whether records were missing and Redis had some to put back.
    pub(super) async fn restore_audit_log(&self, rulebook: Rulebook) -> Result<bool> {
        if !matches!(self.check().await?, Some(Halt::WentBack(Loss { records: 1.., .. }))) {
            return Ok(false);
        }
        let head = self.head().await?;
        let copies = self.redis.audit_records_after(head.mark.record).await?;
        let Some(Stamp { mark, .. }) = self.stamp().filter(|_| !copies.is_empty()) else { return Ok(false) };
        // What those records did, such as a change of rules, is still lost. A commit that never was keeps the halt.
        if head.mark.commits >= mark.commits {
            self.ledger.positions.lock().add_redis_stamp(&Mark { commits: head.mark.commits + 1, ..mark });
            self.check_and_stamp().await?;
        }
        self.audit().restore(copies, rulebook).await.map(|()| true)
    }
}
