//! Blocks actions on another deployment's stores, and on a ledger that was rolled back.

use anyhow::{Result, bail};

use super::{Changes, Request};
use crate::{
    domain::{accountability::terms::Urgency, deployment::Halt, no_answer::NoAnswer},
    system::Stores,
};

/// A rolled-back ledger still allows `recover`, and actions that change no stock and no order.
fn admit(request: &Request, halt: Option<Halt>) -> Result<()> {
    let is_harmless = request.changes() == Changes::Nothing || request.urgency() == Urgency::Protective;
    let is_about_people = matches!(
        request,
        Request::Ack(_) | Request::Silence(_) | Request::Enrol(_) | Request::Remove(_) | Request::Assign(_)
    );
    match halt {
        Some(halt)
            if halt.is_foreign() || !(is_harmless || is_about_people || matches!(request, Request::Recover(_))) =>
        {
            bail!(halt.sentence())
        }
        _ => Ok(()),
    }
}

fn admit_checked(request: &Request, checked: Result<Option<Halt>>) -> Result<()> {
    match checked {
        Err(error) if error.is::<NoAnswer>() && request.urgency() != Urgency::NeedsLedger => Ok(()),
        checked => admit(request, checked?),
    }
}

pub async fn check_before_plan(stores: &Stores, request: &Request) -> Result<()> {
    let Some(guard) = stores.system.guard() else { return Ok(()) };
    admit_checked(request, guard.find_halt(matches!(request, Request::Repair(_) | Request::ManyRepairs(_))).await)
}

/// Also stores in Redis the position of the audit record that was just written.
pub async fn check_before_apply(stores: &Stores, request: &Request) -> Result<()> {
    let Some(guard) = stores.system.guard() else { return Ok(()) };
    admit_checked(request, guard.check_and_stamp().await)
}

pub async fn stamp_outcome(stores: &Stores) {
    if let Some(guard) = stores.system.guard() {
        guard.check_and_stamp().await.ok();
    }
}
