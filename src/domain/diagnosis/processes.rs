//! What the `serve` processes add to a diagnosis: one that is frozen, and a keeper that is already curing the fault.

use crate::domain::{
    drift::finding::Cure,
    snapshot::{
        Cause, Diagnosis, Snapshot,
        process::{REOPENING, Role},
    },
    text::language::tr,
};

pub fn frozen(snapshot: &Snapshot) -> Option<Diagnosis> {
    let text =
        tr!("Stockroom's {process} is frozen or cut off. Restart it.", process = snapshot.frozen.first()?.name());
    Some(Diagnosis::warning(Cause::ProcessFrozen, text))
}

/// After a failover the keeper rebuilds the buckets by itself, so nobody is told to repair them unless that fails.
pub fn unless_reopening(snapshot: &Snapshot, found: Diagnosis) -> Diagnosis {
    let is_after_failover = matches!(found.cause, Some(Cause::RedisLostData | Cause::PrimaryChanged))
        && found.action == Some(Cure::Repair)
        && found.sale.as_ref().and_then(|sale| snapshot.sale(sale)?.primary_changed) == Some(true);
    if !is_after_failover || snapshot.running(Role::Keeper).unwrap_or(0) == 0 {
        return found;
    }
    if let Some(failure) = snapshot.failures().into_iter().find(|failure| failure.what == REOPENING) {
        return Diagnosis { text: format!("{} {}", found.text, failure.shown()), ..found };
    }
    let text = match found.cause {
        Some(Cause::RedisLostData) => {
            tr!(
                "Redis lost data in a restart or a failover. The keeper is rebuilding it, and selling resumes by itself."
            )
        }
        _ => tr!("A Redis primary restarted or failed over. The keeper is checking it, and selling resumes by itself."),
    };
    Diagnosis { text, action: None, ..found }
}
