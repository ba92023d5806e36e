//! What the `serve` processes add to a diagnosis: one that is frozen, and a keeper that is already curing the fault.

use super::{backlog, found::Found};
use crate::domain::{
    drift::finding::Cure,
    snapshot::{
        Cause, Diagnosis, SaleView, Snapshot,
        process::{REOPENING, Role},
    },
    text::language::tr,
};

pub fn frozen(snapshot: &Snapshot, sales: &[&SaleView]) -> Option<Found> {
    let what =
        tr!("Stockroom's {process} is frozen or cut off from the network.", process = snapshot.frozen.first()?.name());
    let parts = [Some(what), backlog::as_effect(snapshot, sales), Some(tr!("Restart that process."))];
    let text = Vec::from_iter(parts.into_iter().flatten()).join(" ");
    Some(Found::everywhere(Diagnosis::warning(Cause::ProcessFrozen, text)))
}

/// After a failover the keeper rebuilds the buckets by itself, so nobody is told to repair them unless that fails.
pub fn unless_reopening(snapshot: &Snapshot, mut found: Found) -> Found {
    let Diagnosis { cause, action, sale, text, .. } = &mut found.diagnosis;
    let is_after_failover = matches!(cause, Some(Cause::RedisLostData | Cause::PrimaryChanged))
        && *action == Some(Cure::Repair)
        && sale.as_ref().and_then(|sale| snapshot.sale(sale)?.primary_changed) == Some(true);
    if !is_after_failover || snapshot.running(Role::Keeper).unwrap_or(0) == 0 {
        return found;
    }
    if let Some(failure) = snapshot.failures().into_iter().find(|failure| failure.what == REOPENING) {
        *text = format!("{text} {}", failure.shown());
        return found;
    }
    *action = None;
    *text = match cause {
        Some(Cause::RedisLostData) => tr!(
            "Redis lost data in a restart or a failover. Wait a few seconds: Stockroom is rebuilding it, and selling resumes by itself."
        ),
        _ => tr!(
            "A Redis primary restarted or failed over. Wait a few seconds: Stockroom is checking it, and selling resumes by itself."
        ),
    };
    found
}
