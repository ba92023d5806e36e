//! Every change that an operator or the keeper makes, and the one path that they all take.

mod action;
mod actor;
mod applied;
mod asked;
mod decision;
mod each;
#[cfg(test)]
mod forgery_tests;
mod form;
mod halts;
mod job;
pub mod kinds;
mod path;
mod picked;
mod planning;
mod registry;
mod reopening;
mod response;
mod sales;
pub mod schedule;

use anyhow::Result;

pub use self::{
    action::{Action, Changes},
    actor::Actor,
    applied::Receipt,
    asked::Asked,
    decision::{Decision, Instruction},
    each::plan_each,
    form::{Build, Focus, Form, Shortcut},
    kinds::{Request, Task},
    picked::Picked,
    planning::{Consent, Planned},
    registry::{RULEBOOK, Subcommand},
    response::responses_to,
};
pub use crate::capabilities::work::Step;
use crate::{
    records::audit::{Checkpoint, Verification},
    system::Stores,
};

/// Verifies the audit log. For a native ledger it also checks the credits, and the last record that Redis knows of.
pub async fn verify_audit(stores: &Stores, checkpoints: &[Checkpoint]) -> Result<Verification> {
    let mut checkpoints = checkpoints.to_vec();
    if let Some(guard) = stores.system.guard() {
        checkpoints.extend(guard.lost_audit_record().await);
    }
    stores.audit.verify(&checkpoints, !stores.has_own_database(), RULEBOOK).await
}

/// Moves this machine's spooled records into the audit log.
async fn merge_spool(stores: &Stores) -> Result<()> {
    stores.spool.merge_into(&stores.audit, RULEBOOK).await
}

/// Also moves the records that other machines spooled in Redis. An action does not, because Redis may hang.
pub async fn merge_every_spool(stores: &Stores) -> Result<()> {
    let shared = stores.spool.shared_attempts().await;
    if !shared.is_empty() || !stores.spool.is_empty() {
        halts::restore_audit_log(stores).await?;
    }
    merge_spool(stores).await?;
    stores.spool.merge_shared(shared, &stores.audit, RULEBOOK).await
}
