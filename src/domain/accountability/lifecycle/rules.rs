//! Who may cause each event, and until when.

use anyhow::{Context, Result, bail, ensure};

use super::{Event, OperationState, Outcome, Ruling};
use crate::domain::{
    Millis,
    accountability::{
        rank::Rank,
        team::{LOGIN_PREFIX, Team},
        terms::{Terms, Trigger, Urgency},
    },
    text::{
        self,
        sentence::{Sentence, sentence},
    },
};

/// The version of the rules. Each record names the edition that it was written under, and is always checked against it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u32)]
pub enum Edition {
    /// Units were not summed across operations, and anyone with the role could finish one with no repeat record.
    First = 1,
    Second = 2,
    /// A new sale's stock counts as a restock. Once a log has one such record, no later one is judged by older rules.
    Third = 3,
}

impl Edition {
    pub const CURRENT: Self = Self::Third;
}

/// Everything that the rules need to check an event, apart from its operation.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub edition: Edition,
    pub team: &'a Team,
    pub now: Millis,
    /// The authenticated person who causes the event.
    pub by: &'a str,
    /// What their other operations did without approval, within the team's window.
    pub unapproved: &'a [Trigger],
}

impl Situation<'_> {
    pub fn needs_approval(&self, terms: &Terms) -> Option<Sentence> {
        let unapproved = if self.edition == Edition::First { &[] } else { self.unapproved };
        let counted = |triggers: &[Trigger]| {
            let counts =
                |trigger: &&Trigger| self.edition >= Edition::Third || !matches!(trigger, Trigger::Stocking(..));
            Vec::from_iter(triggers.iter().filter(counts).cloned())
        };
        self.team.needs_approval(self.by, &counted(&terms.triggers), &counted(unapproved))
    }

    pub(super) fn may_ask(&self, terms: &Terms) -> Result<()> {
        self.team.permits(self.by, terms.role, terms.action)
    }

    fn may_go_alone(&self, terms: &Terms, emergency: bool) -> Result<()> {
        match self.needs_approval(terms) {
            Some(why) if !emergency => bail!(sentence!("It needs a second person's approval: {why}.", why)),
            _ => Ok(()),
        }
    }

    /// Checks that `by` may run the operation. When its approver starts it, the requester's role is what counts.
    pub fn may_carry_out(&self, life: &OperationState, terms: &Terms) -> Result<()> {
        let finishes_by_own_role = life.may_have_had_effect() && self.may_ask(terms).is_ok();
        if life.approver() != Some(self.by) || finishes_by_own_role {
            return self.may_ask(terms);
        }
        self.team.require(self.by, Rank::Approver, "approve")?;
        self.team.permits(&life.opened.by, terms.role, terms.action)
    }
}

/// Checks that the event is allowed. `life` is the state of the operation with the event's id, if there is one.
pub fn admit(situation: Situation<'_>, life: Option<&OperationState>, terms: &Terms, event: &Event) -> Result<()> {
    let opened = || life.context("it answers no intent");
    ensure!(life.is_none() || !event.opens_operation(), "it repeats the id of an earlier operation");
    match event {
        Event::Refused => Ok(()),
        Event::Intent { emergency } => situation.may_ask(terms).and(situation.may_go_alone(terms, *emergency)),
        Event::Spooled => {
            ensure!(terms.urgency != Urgency::NeedsLedger, "it cannot go ahead while the ledger is down");
            // The action has already happened, so it is recorded even if its author cannot be verified.
            if situation.by.starts_with(LOGIN_PREFIX) { Ok(()) } else { situation.may_ask(terms) }
        }
        Event::AskedApproval { lasts } => {
            ensure!(
                *lasts <= situation.team.approvals.expires_ms,
                "it would stay open for longer than the team allows"
            );
            situation.may_ask(terms)
        }
        Event::Decided(ruling, _) => may_decide(situation, opened()?, terms, *ruling),
        Event::Repeated { emergency } => may_repeat(situation, opened()?, terms, *emergency),
        Event::Stepped | Event::Ended(_) => may_report(situation, opened()?, terms),
    }
}

/// Checks that an action may run while the ledger is down. `team` is the last team that this machine saw, if any.
pub fn admit_without_ledger(team: Option<&Team>, by: &str, terms: &Terms) -> Result<()> {
    let action = terms.action;
    match (terms.urgency, team) {
        (Urgency::NeedsLedger, _) => bail!(sentence!("{action} needs the ledger, which is down", action)),
        (Urgency::Urgent | Urgency::Protective, Some(team)) => team.permits(by, terms.role, action),
        (Urgency::Protective, None) => Ok(()),
        (Urgency::Urgent, None) => bail!(sentence!(
            "the ledger is down, and this machine does not know the team: run {action} from one that does",
            action
        )),
    }
}

fn may_decide(situation: Situation<'_>, life: &OperationState, terms: &Terms, ruling: Ruling) -> Result<()> {
    let Situation { team, now, by, .. } = situation;
    let seq = life.opened.seq;
    if let Some(by) = life.approver() {
        bail!(sentence!("request {seq} was approved by {by} already, and an approval counts once", seq, by));
    }
    let expiry = life.expires_at().with_context(|| sentence!("audit record {seq} does not ask for approval", seq))?;
    ensure!(now < expiry, sentence!("request {seq} expired at {at}", seq, at = text::clock(text::time(expiry))));
    ensure!(life.outcome == Outcome::AwaitingApproval, sentence!("request {seq} was decided already", seq));
    match (ruling, by == life.opened.by) {
        (Ruling::Approved, true) => bail!(sentence!("nobody approves their own request")),
        (Ruling::Overridden, false) => bail!(sentence!("only the requester overrides; anyone else approves")),
        (Ruling::Rejected, true) => return Ok(()),
        (Ruling::Rejected, false) => return team.require(by, Rank::Approver, "reject"),
        (Ruling::Approved, false) => team.require(by, Rank::Approver, "approve")?,
        (Ruling::Overridden, true) => {}
    }
    team.permits(&life.opened.by, terms.role, terms.action)
}

fn may_repeat(situation: Situation<'_>, life: &OperationState, terms: &Terms, emergency: bool) -> Result<()> {
    let Situation { team, now, by, .. } = situation;
    let seq = life.opened.seq;
    ensure!(life.is_unfinished(), "its operation was not under way");
    situation.may_carry_out(life, terms)?;
    let lasts = team.approvals.expires_ms.min(life.lasts.unwrap_or(Millis::MAX));
    let is_party = by == life.opened.by || life.approver() == Some(by);
    let is_covered = match life.cleared_at {
        Some(at) => is_party && now < at.saturating_add(lasts),
        // Nothing has happened, so this is as good as a new request.
        None if !life.may_have_had_effect() => return situation.may_go_alone(terms, emergency),
        // Its units were counted when it began.
        None => Situation { unapproved: &[], ..situation }.needs_approval(terms).is_none(),
    };
    if is_covered {
        return Ok(());
    }
    ensure!(
        life.may_have_had_effect(),
        sentence!(
            "the approval of request {seq} has expired, or is not yours to use: ask again with a new operation id",
            seq
        )
    );
    // A half-finished operation must never get stuck, so a second person can always approve it again.
    let is_second_person = by != life.opened.by && team.require(by, Rank::Approver, terms.action).is_ok();
    ensure!(
        is_second_person || emergency,
        sentence!("finishing record {seq} needs a second person: an approver repeats it, or add --emergency", seq)
    );
    Ok(())
}

/// A run reports what it did even if its author has lost their role meanwhile.
fn may_report(situation: Situation<'_>, life: &OperationState, terms: &Terms) -> Result<()> {
    ensure!(life.is_unfinished(), "its operation was not under way");
    let is_running = life.running.iter().any(|name| name == situation.by);
    match situation.edition {
        _ if is_running => Ok(()),
        Edition::First if life.approver() == Some(situation.by) || life.opened.by == situation.by => Ok(()),
        Edition::First => situation.may_ask(terms),
        Edition::Second | Edition::Third => bail!("its author has no record of taking the operation up"),
    }
}
