//! Who may write which record. The same rules guard each append and judge the log afterwards.

use anyhow::{Context, Result, bail, ensure};

use super::{
    chain::{Draft, Event},
    keys,
    operation::{Operation, Outcome},
};
use crate::domain::{
    Millis,
    accountability::team::{ENROL, LOGIN_PREFIX, Rank, SYSTEM, TEAM_ACTIONS, Team},
    text,
    text::language::tr,
};

/// What may be done while the ledger is down, and so on roles that may be out of date.
pub const SPOOLABLE: [&str; 4] = ["pause", "resume", "alerts ack", "alerts silence"];

/// The log would not take a record.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(pub String);

/// Checks that a draft comes from whom it says. Returns whether its author's role must then be checked.
fn authenticate(team: &Team, earlier: Option<&Operation>, draft: &Draft) -> Result<bool> {
    let name = &draft.operator;
    let detail = draft.details();
    let is_refusal = draft.event() == Some(Event::Refused);
    match keys::signer_of(draft)? {
        Some(key) if team.is_enrolled() => {
            let is_own = team.member(name).is_some_and(|member| member.name == *name && member.key == key);
            ensure!(is_own, tr!("it is under the name {name}, and its key is not enrolled for that name", name));
        }
        Some(key) => {
            let request = &earlier.map_or(&detail, |earlier| &earlier.detail)["request"];
            let is_founder = draft.action == ENROL && request["key"] == key && request["name"] == *name;
            ensure!(is_founder, tr!("it is under the name {name}, and its key is not enrolled for that name", name));
        }
        None if !team.is_enrolled() => {
            ensure!(draft.action != ENROL || is_refusal, tr!("the first admin signs their own enrolment: add --key"))
        }
        None => {
            let was_spooled = detail["spooled_at"].is_string() && SPOOLABLE.contains(&draft.action.as_str());
            let finishes_own = earlier.is_some_and(|earlier| !earlier.verified && earlier.heading.operator == *name);
            if finishes_own || (name.starts_with(LOGIN_PREFIX) && (is_refusal || was_spooled)) {
                return Ok(false);
            }
            let is_nobody = name == SYSTEM || name.starts_with(LOGIN_PREFIX);
            ensure!(is_nobody, tr!("it is under the name {name}, and is not signed", name));
        }
    }
    Ok(!is_refusal)
}

/// Whether `operator` may approve, override or reject a request at the time `now`.
pub fn may_decide(team: &Team, request: &Operation, operator: &str, decision: Event, now: Millis) -> Result<()> {
    let seq = request.seq;
    let requester = &request.heading.operator;
    if let Some(by) = &request.approved_by {
        bail!(tr!("request {seq} was approved by {by} already, and an approval counts once", seq, by));
    }
    let expiry = request.expires_at.with_context(|| tr!("audit record {seq} does not ask for approval", seq))?;
    ensure!(now < expiry.timestamp_millis(), tr!("request {seq} expired at {at}", seq, at = text::clock(expiry)));
    ensure!(request.outcome == Outcome::AwaitingApproval, tr!("request {seq} was decided already", seq));
    match (decision, operator == requester) {
        (Event::Approved, true) => bail!(tr!("nobody approves their own request")),
        (Event::Overridden, false) => bail!(tr!("only the requester overrides; anyone else approves")),
        (Event::Rejected, true) => return Ok(()),
        (Event::Rejected, false) => return team.require(operator, Rank::Approver, "reject"),
        (_, false) => team.require(operator, Rank::Approver, "approve")?,
        (_, true) => {}
    }
    team.permits(requester, &request.heading.action, &request.detail["request"])
}

/// Whether a draft's author may ask for this action at all.
pub fn may_ask(team: &Team, draft: &Draft) -> Result<()> {
    if authenticate(team, None, draft)? {
        team.permits(&draft.operator, &draft.action, &draft.details()["request"])?;
    }
    Ok(())
}

fn has_emergency(draft: &Draft) -> bool {
    draft.details()["emergency"].as_str().is_some_and(|reason| !reason.trim().is_empty())
}

/// `earlier` is the operation that holds the draft's id. Returns the team if the draft changes it.
pub fn judge(team: &Team, earlier: Option<&Operation>, draft: &Draft, now: Millis) -> Result<Option<Team>> {
    let event = draft.event().context("its outcome is not a known one")?;
    let detail = draft.details();
    if event.opens_operation() {
        may_ask(team, draft)?;
        ensure!(event == Event::Refused || earlier.is_none(), "it repeats the id of an earlier operation");
        let needed = team.needs_approval(&draft.operator, &draft.action, &detail["request"], &detail["plan"]);
        if let Some(why) = needed.filter(|_| event == Event::Intent && !has_emergency(draft)) {
            bail!(tr!("It needs a second person's approval: {why}.", why));
        }
        let lasts = detail["expires_ms"].as_i64().unwrap_or(0);
        ensure!(lasts <= team.approvals.expires_ms, "it would stay open for longer than the team allows");
        return Ok(None);
    }
    let earlier = earlier.filter(|earlier| earlier.heading.action == draft.action).context("it answers no intent")?;
    let has_role = authenticate(team, Some(earlier), draft)?;
    let request = &earlier.detail["request"];
    if matches!(event, Event::Approved | Event::Overridden | Event::Rejected) {
        ensure!(detail["decides"] == earlier.hash, "it decides on another plan than the one that was asked for");
        ensure!(event != Event::Overridden || has_emergency(draft), "it overrides without a reason");
        return may_decide(team, earlier, &draft.operator, event, now).map(|()| None);
    }
    ensure!(matches!(earlier.outcome, Outcome::InDoubt | Outcome::Failed), "its operation was not under way");
    if has_role && earlier.approved_by.as_ref() != Some(&draft.operator) {
        team.permits(&draft.operator, &draft.action, request)?;
    }
    if event != Event::Done || !TEAM_ACTIONS.contains(&draft.action.as_str()) {
        return Ok(None);
    }
    ensure!(detail["result"] == *request, "it makes another change than the one that was asked for");
    team.after(&draft.action, request).map(Some)
}
