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
mod planning;
mod registry;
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
    job::Step,
    kinds::{Request, Task},
    planning::{Consent, Planned},
    registry::{RULEBOOK, Subcommand},
};
use crate::{
    audit::{Checkpoint, Verification},
    domain::deployment::{Halt, Loss},
    stores::{Stores, System},
};

/// Checks the audit log, and in a native ledger the credits too, and the last record that Redis was told of.
pub async fn verify_audit(stores: &Stores, checkpoints: &[Checkpoint]) -> Result<Verification> {
    let mut checkpoints = checkpoints.to_vec();
    if let System::Native(native) = &stores.system
        && let Ok(Some(Halt::WentBack(Loss { records: 1.., .. }))) = native.check().await
    {
        checkpoints.extend(native.stamp().map(|stamp| Checkpoint { seq: stamp.mark.record, hash: stamp.mark.hash }));
    }
    stores.audit.verify(&checkpoints, matches!(stores.system, System::Native(_)), RULEBOOK).await
}

/// Moves this machine's spooled records into the audit log.
pub async fn merge_spool(stores: &Stores) -> Result<()> {
    stores.spool.merge_into(&stores.audit, RULEBOOK).await
}
