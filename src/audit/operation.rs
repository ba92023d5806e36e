//! An operation: its first record, and what the later ones made of it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::chain::{Draft, Event, Record};
use crate::domain::{Millis, accountability::team::SYSTEM, text, text::language::tr};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Done,
    Failed,
    /// Also a request that was rejected, or that expired.
    Refused,
    /// An intent that no outcome has answered.
    #[default]
    InDoubt,
    AwaitingApproval,
}

/// Who asks for what, and why.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub operator: String,
    pub action: String,
    pub sale: Option<String>,
    pub op_id: String,
    pub reason: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub seq: i64,
    pub at: DateTime<Utc>,
    #[serde(flatten)]
    pub heading: Heading,
    /// Whether the operator signed it.
    pub verified: bool,
    pub outcome: Outcome,
    /// Set if it asked for approval.
    pub expires_at: Option<DateTime<Utc>>,
    pub approved_by: Option<String>,
    pub approved_at: Option<DateTime<Utc>>,
    pub approval_reason: Option<String>,
    /// Why it went ahead without the approval that it needed.
    pub emergency: Option<String>,
    /// Of its first record. An approval names it, and so covers exactly that plan.
    pub hash: String,
    /// The request and its plan, and once there is an outcome, its summary.
    pub detail: Value,
}

impl Operation {
    pub(super) fn opened_by(record: &Record) -> Self {
        let Draft { operator, action, sale, op_id, reason, .. } = record.draft.clone();
        let detail = record.draft.details();
        let sale = Some(sale).filter(|sale| !sale.is_empty());
        let lasts = detail["expires_ms"].as_i64();
        Self {
            seq: record.seq,
            at: text::time(record.at),
            heading: Heading { operator, action, sale, op_id, reason },
            verified: !record.draft.signature.is_empty(),
            outcome: match record.draft.event() {
                Some(Event::Refused) => Outcome::Refused,
                Some(Event::AwaitingApproval) => Outcome::AwaitingApproval,
                _ => Outcome::InDoubt,
            },
            expires_at: lasts.map(|lasts| text::time(record.at.saturating_add(lasts))),
            emergency: detail["emergency"].as_str().map(Into::into),
            hash: record.hash.clone(),
            detail,
            ..Self::default()
        }
    }

    pub(super) fn follow(&mut self, record: &Record) {
        let draft = &record.draft;
        let mut detail = record.draft.details();
        self.outcome = match draft.event() {
            Some(Event::Done) => Outcome::Done,
            Some(Event::Failed) => Outcome::Failed,
            Some(Event::Rejected) => Outcome::Refused,
            _ => Outcome::InDoubt,
        };
        match draft.event() {
            Some(Event::Approved) => {
                (self.approved_by, self.approval_reason) = (Some(draft.operator.clone()), Some(draft.reason.clone()));
                self.approved_at = Some(text::time(record.at));
            }
            Some(Event::Overridden) => self.emergency = detail["emergency"].as_str().map(Into::into),
            _ => {}
        }
        // The request, the plan and the preview stay as they were first written.
        for key in ["summary", "result", "step", "decision_id"] {
            if let (Some(value), Value::Object(all)) = (detail.get_mut(key), &mut self.detail) {
                all.insert(key.into(), value.take());
            }
        }
    }

    pub fn is_overdue(&self, now: Millis) -> bool {
        self.outcome == Outcome::AwaitingApproval && self.expires_at.is_none_or(|at| at.timestamp_millis() <= now)
    }

    /// No record marks an expiry, as it needs nobody to be there.
    pub(super) fn judged_at(mut self, now: Millis) -> Self {
        if let (true, Some(detail)) = (self.is_overdue(now), self.detail.as_object_mut()) {
            detail.insert("summary".into(), tr!("Nobody approved it in time.").into());
            self.outcome = Outcome::Refused;
        }
        self
    }

    pub fn author(&self) -> String {
        match self.heading.operator.as_str() {
            name if self.verified || name == SYSTEM => name.into(),
            name => tr!("{name} (unverified)", name),
        }
    }

    /// When it was carried out, as far as the log says.
    pub fn acted_at(&self) -> DateTime<Utc> {
        self.approved_at.unwrap_or(self.at)
    }

    /// How far it got, for an action that records that.
    pub fn step(&self) -> &str {
        self.detail["step"].as_str().unwrap_or_default()
    }

    /// Empty until there is an outcome.
    pub fn summary(&self) -> &str {
        self.detail["summary"].as_str().unwrap_or_default()
    }

    /// What the preview called it.
    pub fn title(&self) -> &str {
        self.detail["preview"]["title"].as_str().unwrap_or(&self.heading.action)
    }

    /// The summary, or else what it takes to get one.
    pub fn result(&self) -> String {
        match (self.outcome, self.summary()) {
            (Outcome::AwaitingApproval, _) => {
                let until = self.expires_at.map(text::clock).unwrap_or_default();
                tr!(
                    "A second person can run `stockroom approve {seq} --reason WHY` until {until}.",
                    seq = self.seq,
                    until
                )
            }
            (_, "") => {
                tr!("No outcome was recorded. To settle it, repeat it with --op-id {op}", op = self.heading.op_id)
            }
            (_, summary) => summary.into(),
        }
    }
}

/// Folds records, in order, into operations.
pub(super) fn fold(records: &[Record]) -> Vec<Operation> {
    let mut operations: Vec<Operation> = Vec::new();
    for record in records {
        if record.intent == record.seq {
            operations.push(Operation::opened_by(record));
        } else if let Ok(index) = operations.binary_search_by_key(&record.intent, |operation| operation.seq) {
            operations[index].follow(record);
        }
    }
    operations
}
