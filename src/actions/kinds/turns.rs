//! Waits for earlier operations that the audit log shows as still running.

use std::time::Duration;

use super::prelude::*;

/// Waits for earlier runs of `action` on the same sales, for as long as such a run can reasonably take.
pub async fn wait_for_earlier(run: &Run<'_>, action: &str) -> Result<()> {
    let audit = &run.stores.audit;
    let latest = audit.latest(action, 5).await?;
    // An undo does not find itself in this list, so it waits for every run.
    let own = latest.iter().find(|one| one.heading.op_id == run.op.as_str());
    let is_ahead = |other: &&Operation| {
        own.is_none_or(|own| {
            (other.acted_at(), other.seq) < (own.acted_at(), own.seq) && Sales::of(own).overlaps(&Sales::of(other))
        })
    };
    for ahead in latest.iter().filter(|other| other.life.is_running()).filter(is_ahead) {
        let over_at = ahead.acted_at().timestamp_millis() + 5_000 + 20 * ahead.sales().count() as i64;
        while audit.database.now().await? < over_at
            && audit.operation(ahead.seq).await?.is_some_and(|now| now.life.is_running())
        {
            run.work.say(tr!("waiting for audit record {seq}", seq = ahead.seq));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(())
}
