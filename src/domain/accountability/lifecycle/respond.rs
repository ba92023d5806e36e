//! Turns an operator's command into the event to record.

use anyhow::{Context, Result, bail, ensure};

use super::{Event, OperationState, Outcome, Ruling, Situation, admit};
use crate::domain::{accountability::terms::Terms, text::sentence::sentence};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    /// An action, for the first time or again.
    Run,
    Approve,
    Reject,
}

#[derive(Debug, Clone, Copy)]
pub struct Command<'a> {
    pub verb: Verb,
    /// The operation id that it was given.
    pub id: &'a str,
    pub emergency: bool,
    /// The preview said that approval is needed, so the request waits even if the threshold window has since moved on.
    pub expects_to_wait: bool,
}

/// Returns the event to record, which `admit` has allowed, or `None` if there is nothing to do.
pub fn respond(
    situation: Situation<'_>,
    life: Option<&OperationState>,
    terms: &Terms,
    command: Command<'_>,
) -> Result<Option<Event>> {
    let allowed = |event: Event| admit(situation, life, terms, &event).map(|()| Some(event));
    // An emergency is recorded only if the repeat would be refused without it.
    let repeat = || match allowed(Event::Repeated { emergency: false }) {
        Err(_) if command.emergency => allowed(Event::Repeated { emergency: true }),
        plain => plain,
    };
    if life.is_none() && command.verb == Verb::Run {
        let must_wait = command.expects_to_wait || situation.needs_approval(terms).is_some();
        return allowed(match must_wait {
            true if !command.emergency => Event::AskedApproval { lasts: situation.team.approvals.expires_ms },
            _ => Event::Intent { emergency: must_wait },
        });
    }
    let life = life.context("there is no request to decide on")?;
    let seq = life.opened.seq;
    let ruling = match command.verb {
        Verb::Run => {
            return match life.outcome {
                Outcome::InDoubt | Outcome::Partial | Outcome::Failed => repeat(),
                Outcome::Done => situation.may_ask(terms).map(|()| None),
                Outcome::AwaitingApproval if life.expires_at() > Some(situation.now) => {
                    situation.may_ask(terms).map(|()| None)
                }
                Outcome::AwaitingApproval | Outcome::Refused => {
                    bail!(sentence!("request {seq} was not approved: ask again with a new operation id", seq))
                }
            };
        }
        Verb::Approve if command.emergency && situation.by == life.opened.by => Ruling::Overridden,
        Verb::Approve => Ruling::Approved,
        Verb::Reject => Ruling::Rejected,
    };
    let Some(earlier) = life.decision.as_ref().filter(|earlier| earlier.id == command.id) else {
        return allowed(Event::Decided(ruling, command.id.into()));
    };
    let is_same =
        earlier.stamp.by == situation.by && (earlier.ruling == Ruling::Rejected) == (ruling == Ruling::Rejected);
    ensure!(
        is_same,
        sentence!("the operation id {id} belongs to another decision on request {seq}", id = command.id, seq)
    );
    if life.is_unfinished() { repeat() } else { Ok(None) }
}
