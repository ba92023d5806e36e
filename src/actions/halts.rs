//! Keeps actions off another deployment's stores, and off a ledger that went back.

use std::time::Duration;

use anyhow::{Result, bail};

use super::{Changes, Request};
use crate::{
    domain::{accountability::terms::Urgency, deployment::Halt, no_answer::NoAnswer},
    stores::{Stores, System},
};

/// A Kafka that is down must not hold up every action.
const KAFKA_PATIENCE: Duration = Duration::from_secs(1);

/// What moves no stock and no order goes ahead on a ledger that went back, and so does its cure.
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

pub async fn check_before_plan(stores: &Stores, request: &Request) -> Result<()> {
    let System::Native(native) = &stores.system else { return Ok(()) };
    match request {
        Request::Repair(_) | Request::ManyRepairs(_) => native.hear_kafka().await,
        _ => drop(tokio::time::timeout(KAFKA_PATIENCE, native.hear_topic_now_and_then()).await),
    }
    match native.check().await {
        Err(error) if error.is::<NoAnswer>() && request.urgency() != Urgency::NeedsLedger => Ok(()),
        checked => admit(request, checked?),
    }
}

/// It also gives Redis the mark of the record that was just written.
pub async fn check_before_apply(stores: &Stores, request: &Request) -> Result<()> {
    let System::Native(native) = &stores.system else { return Ok(()) };
    match native.attest().await {
        Err(error) if error.is::<NoAnswer>() && request.urgency() != Urgency::NeedsLedger => Ok(()),
        checked => admit(request, checked?),
    }
}

pub async fn witness_outcome(stores: &Stores) {
    if let System::Native(native) = &stores.system {
        native.attest().await.ok();
    }
}
