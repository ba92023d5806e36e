//! Decides whether the log accepts a record, from its signature and the state machine. The same checks run on
//! each append and in `audit verify`.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{chain::Draft, entry::Entry, keys, operation::Operation};
use crate::domain::{
    Millis,
    accountability::{
        lifecycle::{Edition, Ending, Event, Situation, admit},
        team::{LOGIN_PREFIX, SYSTEM, Team, TeamChange},
        terms::{Terms, Trigger},
    },
    text::sentence::{Sentence, sentence},
};

/// Returns the terms of a stored action, request and plan. The actions layer, which is above this one, supplies it.
pub type Rulebook = fn(&str, &Value, &Value) -> Result<Terms>;

/// The audit log refused a record.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Forbidden(pub Sentence);

impl Forbidden {
    /// The message of any error. For a `Forbidden`, it returns the inner sentence.
    pub fn sentence_of(error: &anyhow::Error) -> Sentence {
        error.downcast_ref().map_or_else(|| Sentence::of_error(error), |Self(why)| why.clone())
    }

    pub(super) fn because(cause: anyhow::Error) -> Self {
        Self(Sentence::of_error(&cause))
    }
}

/// A record that has not been checked yet.
pub struct Claim<'a> {
    draft: &'a Draft,
    entry: &'a Entry,
    /// The existing operation with the same id.
    earlier: Option<&'a Operation>,
    /// This is `None` for a refusal, which needs no terms.
    terms: Option<Terms>,
    team_change: Option<TeamChange>,
}

impl<'a> Claim<'a> {
    pub fn new(draft: &'a Draft, entry: &'a Entry, earlier: Option<&'a Operation>, rulebook: Rulebook) -> Result<Self> {
        let mut claim = Self { draft, entry, earlier, terms: None, team_change: None };
        if entry.event == Event::Refused {
            return Ok(claim);
        }
        let asked = match entry.event.opens_operation() {
            true => &entry.detail,
            false => {
                &earlier
                    .filter(|earlier| earlier.heading.action == draft.action)
                    .context("it answers no intent")?
                    .detail
            }
        };
        claim.terms = Some(rulebook(&draft.action, asked.request(), asked.plan())?);
        claim.team_change = TeamChange::stored(&draft.action, asked.request())?;
        Ok(claim)
    }

    /// Whether the record starts work that counts towards its author's unit thresholds.
    pub fn moves_units(&self) -> bool {
        self.entry.event.starts_work() && self.terms.as_ref().is_some_and(Terms::moves_units)
    }

    pub fn triggers(&self) -> &[Trigger] {
        self.terms.as_ref().map_or(&[], |terms| &terms.triggers)
    }

    /// Checks that the record comes from the operator that it names.
    pub fn authenticate(&self, team: &Team) -> Result<()> {
        let name = &self.draft.operator;
        let founder = match &self.team_change {
            Some(TeamChange::Enrol(member)) if !team.is_enrolled() => Some(member),
            _ => None,
        };
        let Some(key) = keys::signer_of(self.draft)? else {
            ensure!(founder.is_none(), sentence!("the first admin signs their own enrolment: add --key"));
            let is_nobody = name == SYSTEM || name.starts_with(LOGIN_PREFIX);
            let finishes_own = matches!(self.entry.event, Event::Stepped | Event::Ended(_))
                && self.earlier.is_some_and(|earlier| !earlier.verified && earlier.heading.operator == *name);
            ensure!(
                !team.is_enrolled() || is_nobody || finishes_own,
                sentence!("it is under the name {name}, and is not signed", name)
            );
            return Ok(());
        };
        let is_own = team.member(name).or(founder).is_some_and(|member| member.name == *name && member.key == key);
        ensure!(is_own, sentence!("it is under the name {name}, and its key is not enrolled for that name", name));
        Ok(())
    }

    /// Checks the record, and returns the team if it changes. `unapproved` is the author's solo work in the window.
    pub fn judge(&self, edition: Edition, team: &Team, now: Millis, unapproved: &[Trigger]) -> Result<Option<Team>> {
        let Some(terms) = &self.terms else { return Ok(None) };
        let Entry { event, detail } = self.entry;
        let situation = Situation { edition, team, now, by: &self.draft.operator, unapproved };
        admit(situation, self.earlier.map(|earlier| &earlier.life), terms, event)?;
        let Some(earlier) = self.earlier else {
            let named = detail.sales.iter().flatten().map(|sale| sale.as_str());
            let named = named.chain(Some(self.draft.sale.as_str()).filter(|sale| !sale.is_empty()));
            let is_listed_truly = named.eq(terms.sales.iter().map(|sale| sale.as_str()));
            ensure!(
                edition == Edition::First || is_listed_truly,
                "it is listed under other sales than its request names"
            );
            return Ok(None);
        };
        match (event, &self.team_change) {
            (Event::Decided(..), _) => {
                let is_same_plan = detail.decides.as_ref() == Some(&earlier.hash);
                ensure!(is_same_plan, "it decides on another plan than the one that was asked for");
                Ok(None)
            }
            // A team change takes effect through this record, so its author must still have the role.
            (Event::Ended(Ending::All), Some(change)) => {
                if edition > Edition::First || earlier.approved_by.as_ref() != Some(&self.draft.operator) {
                    situation.may_carry_out(&earlier.life, terms)?;
                }
                ensure!(
                    detail.result() == earlier.detail.request(),
                    "it makes another change than the one that was asked for"
                );
                team.after(change.clone()).map(Some)
            }
            _ => Ok(None),
        }
    }
}

/// What these operations did that counts towards the thresholds of `operator`.
pub fn unapproved<'a>(
    operations: impl Iterator<Item = &'a Operation>,
    operator: &str,
    since: Millis,
    rulebook: Rulebook,
) -> Vec<Trigger> {
    let counted = operations.filter(|operation| operation.life.counts_against(operator, since));
    let terms =
        |Operation { heading, detail, .. }: &Operation| rulebook(&heading.action, detail.request(), detail.plan()).ok();
    counted.filter_map(terms).flat_map(|terms| terms.triggers).collect()
}
