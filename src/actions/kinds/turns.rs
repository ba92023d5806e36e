//! What an action must wait for, as the audit log shows it.

use std::time::Duration;

use super::prelude::*;
use crate::{attached::cures::stock, domain::accountability::lifecycle::Outcome};

/// Until such a change is in both stores or in neither, it looks like a difference.
pub async fn check_stock_is_settled(stores: &Stores, sale: &SaleId) -> Result<()> {
    let changes = stores.audit.since(0, &stock::ACTIONS).await?;
    match changes.iter().find(|change| change.names(sale) && change.outcome == Outcome::InDoubt) {
        Some(change) => bail!(sentence!(
            "audit record {seq} is between the two stores: wait for it, or run `stockroom settle {seq}`",
            seq = change.seq
        )),
        None => Ok(()),
    }
}

/// Waits for the runs of an action on the same sales that began before this one, for as long as one may well take.
pub async fn wait_for_earlier(run: &Run<'_>, action: &str) -> Result<()> {
    let audit = &run.stores.audit;
    let latest = audit.latest(action, 5).await?;
    // An undo is not among them, and waits for all.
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
            run.say(tr!("waiting for audit record {seq}", seq = ahead.seq));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    Ok(())
}
