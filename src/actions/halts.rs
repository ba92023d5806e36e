//! Blocks actions on another deployment's stores, on a ledger that was rolled back, and by a team that is in doubt.

use anyhow::{Result, bail, ensure};

use super::{Changes, RULEBOOK, Request};
use crate::{
    domain::{
        accountability::{
            team::{self, SYSTEM, Team},
            terms::Urgency,
        },
        deployment::{Halt, Loss},
        no_answer::NoAnswer,
    },
    system::Stores,
};

/// Whether the action is safe to allow even when the stores or the team cannot be trusted.
fn is_always_allowed(request: &Request) -> bool {
    request.changes() == Changes::Nothing
        || request.urgency() == Urgency::Protective
        || matches!(request, Request::Ack(_) | Request::Silence(_) | Request::Remove(_) | Request::Recover(_))
}

/// A rolled-back ledger also allows changes to the team, if it has all of its audit records.
fn admit(request: &Request, halt: Option<Halt>) -> Result<()> {
    let Some(halt) = halt else { return Ok(()) };
    let is_about_people = matches!(request, Request::Enrol(_) | Request::Assign(_))
        && !matches!(halt, Halt::WentBack(Loss { records: 1.., .. }));
    if halt.is_foreign() || !(is_always_allowed(request) || is_about_people) {
        bail!(halt.sentence());
    }
    Ok(())
}

/// A team in doubt may hold somebody who was removed, so it can do little but correct and confirm itself.
pub fn check_team(team: &Team, operator: &str, request: &Request) -> Result<()> {
    let is_way_out = match request {
        Request::Confirm(_) => true,
        Request::Enrol(_) => !team.is_enrolled(),
        _ => false,
    };
    ensure!(!team.in_doubt || operator == SYSTEM || is_always_allowed(request) || is_way_out, team::in_doubt());
    Ok(())
}

fn admit_checked(request: &Request, checked: Result<Option<Halt>>) -> Result<()> {
    match checked {
        Err(error) if error.is::<NoAnswer>() && request.urgency() != Urgency::NeedsLedger => Ok(()),
        checked => admit(request, checked?),
    }
}

pub async fn check_before_plan(stores: &Stores, request: &Request) -> Result<()> {
    let Some(guard) = stores.system.guard() else { return Ok(()) };
    admit_checked(
        request,
        guard.find_halt(matches!(request, Request::Repair(_) | Request::ManyRepairs(_) | Request::Reopen(_))).await,
    )
}

/// Also stores in Redis the position of the audit record that was just written.
pub async fn check_before_apply(stores: &Stores, request: &Request) -> Result<()> {
    let Some(guard) = stores.system.guard() else { return Ok(()) };
    admit_checked(request, guard.check_and_stamp().await)
}

pub async fn stamp_outcome(stores: &Stores) {
    if let Some(guard) = stores.system.guard() {
        guard.copy_audit_records().await.ok();
    }
}

/// Call this before appending to the audit log, or the new record would take the number of a lost one.
pub async fn restore_audit_log(stores: &Stores) -> Result<bool> {
    let Some(guard) = stores.system.guard() else { return Ok(false) };
    guard.restore_audit_records(RULEBOOK).await
}
