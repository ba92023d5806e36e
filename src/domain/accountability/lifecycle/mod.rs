//! An operation as a state machine with no I/O. `OperationState` is the state, `admit` checks who may cause each event
//! and until when, and `respond` turns a command into the event to record. Running an action, appending to the
//! audit log and `audit verify` all use these rules.

#[cfg(test)]
mod properties;
mod respond;
mod rules;

use serde::{Deserialize, Serialize};

pub use self::{
    respond::{Command, Verb, respond},
    rules::{Edition, Situation, admit, admit_without_ledger},
};
use crate::domain::Millis;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Done,
    /// Some of it took effect, and it can be finished or undone.
    Partial,
    /// Nothing took effect.
    Failed,
    /// This also covers a request that was rejected or that expired.
    Refused,
    /// It is running, or it was cut off.
    #[default]
    InDoubt,
    AwaitingApproval,
}

/// The result of one run of an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Nothing,
    Part,
    All,
    InDoubt,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    Approved,
    /// The requester goes ahead alone, in an emergency.
    Overridden,
    Rejected,
}

/// What a record says has happened to its operation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Intent {
        emergency: bool,
    },
    /// An intent that was written while the ledger was down.
    Spooled,
    AskedApproval {
        lasts: Millis,
    },
    Refused,
    /// The string is the operation id of the decision itself.
    Decided(Ruling, String),
    /// Somebody retries an operation that did not finish.
    Repeated {
        emergency: bool,
    },
    Stepped,
    Ended(Ending),
}

impl Event {
    pub fn opens_operation(&self) -> bool {
        matches!(self, Self::Intent { .. } | Self::Spooled | Self::AskedApproval { .. } | Self::Refused)
    }

    /// Whether this event starts a run. Only the author of such a record may apply the operation, after writing it.
    pub fn starts_work(&self) -> bool {
        match self {
            Self::Intent { .. } | Self::Spooled | Self::Repeated { .. } => true,
            Self::Decided(ruling, _) => *ruling != Ruling::Rejected,
            Self::AskedApproval { .. } | Self::Refused | Self::Stepped | Self::Ended(_) => false,
        }
    }
}

/// Who wrote a record, when, and where it stands in the log.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Stamp {
    pub seq: i64,
    pub by: String,
    pub at: Millis,
    /// Whether the record follows `Edition::First`, under which a failed run may have done part of its work.
    pub is_of_first_rules: bool,
}

#[derive(Debug, Clone, PartialEq)]
struct Decision {
    ruling: Ruling,
    id: String,
    stamp: Stamp,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct OperationState {
    pub outcome: Outcome,
    opened: Stamp,
    /// How long it could be approved, if it asked to be.
    lasts: Option<Millis>,
    decision: Option<Decision>,
    /// When it got the approval that it needed, or went ahead without it.
    cleared_at: Option<Millis>,
    /// The latest record that started a run while the operation had not yet had any effect.
    started: Option<Stamp>,
    /// The operator of each run that has not ended.
    running: Vec<String>,
    has_part: bool,
    failed_under_first_rules: bool,
}

impl OperationState {
    pub fn opened_by(event: &Event, stamp: Stamp) -> Self {
        let mut life = Self { outcome: Outcome::Refused, opened: stamp.clone(), ..Self::default() };
        life.follow(event, stamp);
        life
    }

    pub fn follow(&mut self, event: &Event, stamp: Stamp) {
        if event.starts_work() {
            if !self.may_have_had_effect() {
                self.started = Some(stamp.clone());
            }
            self.running.push(stamp.by.clone());
            self.outcome = Outcome::InDoubt;
        }
        match event {
            Event::Intent { emergency: true } => self.cleared_at = Some(stamp.at),
            Event::AskedApproval { lasts } => {
                self.outcome = Outcome::AwaitingApproval;
                self.lasts = Some(*lasts);
            }
            Event::Decided(ruling, id) => {
                match ruling {
                    Ruling::Rejected => self.outcome = Outcome::Refused,
                    Ruling::Approved | Ruling::Overridden => self.cleared_at = Some(stamp.at),
                }
                self.decision = Some(Decision { ruling: *ruling, id: id.clone(), stamp });
            }
            Event::Stepped => self.outcome = Outcome::InDoubt,
            Event::Ended(ending) => self.end(*ending, &stamp),
            Event::Intent { .. } | Event::Spooled | Event::Refused | Event::Repeated { .. } => {}
        }
    }

    fn end(&mut self, ending: Ending, stamp: &Stamp) {
        if let Some(run) = self.running.iter().position(|name| *name == stamp.by) {
            self.running.remove(run);
        }
        self.failed_under_first_rules = ending == Ending::Nothing && stamp.is_of_first_rules;
        self.has_part |= ending == Ending::Part;
        self.outcome = match ending {
            Ending::All => Outcome::Done,
            Ending::InDoubt => Outcome::InDoubt,
            Ending::Part | Ending::Nothing if self.has_part => Outcome::Partial,
            Ending::Part | Ending::Nothing => Outcome::Failed,
        };
    }

    pub fn may_have_had_effect(&self) -> bool {
        matches!(self.outcome, Outcome::Done | Outcome::Partial | Outcome::InDoubt) || self.failed_under_first_rules
    }

    pub fn has_part(&self) -> bool {
        self.has_part
    }

    /// Whether a run has begun and not reported.
    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    fn is_unfinished(&self) -> bool {
        matches!(self.outcome, Outcome::InDoubt | Outcome::Partial | Outcome::Failed)
    }

    /// The sequence number of the record that started the work.
    pub fn started_with(&self) -> Option<i64> {
        self.started.as_ref().map(|stamp| stamp.seq)
    }

    pub fn expires_at(&self) -> Option<Millis> {
        self.lasts.map(|lasts| self.opened.at.saturating_add(lasts))
    }

    fn approver(&self) -> Option<&str> {
        let approval = self.decision.as_ref().filter(|decision| decision.ruling == Ruling::Approved);
        approval.map(|decision| decision.stamp.by.as_str())
    }

    /// Whether its units count towards the thresholds of `operator`. A run that never ended may have moved them.
    pub fn counts_against(&self, operator: &str, since: Millis) -> bool {
        let is_theirs = self.started.as_ref().is_some_and(|stamp| stamp.by == operator && stamp.at > since);
        is_theirs && self.approver().is_none() && (self.may_have_had_effect() || self.is_running())
    }
}
