//! An operation, built from its first record and updated by the later ones.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    chain::{Draft, Record},
    entry::{Detail, Entry},
};
use crate::domain::{
    Millis,
    accountability::{
        lifecycle::{Ending, Event, OperationState, Outcome, Ruling, Stamp},
        preview::Preview,
        team::SYSTEM,
    },
    ids::SaleId,
    text::{
        self,
        language::tr,
        sentence::{Sentence, sentence},
    },
};

/// Who asks for what, and why.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub operator: String,
    pub action: String,
    /// The operation's sale, if it has exactly one.
    pub sale: Option<String>,
    pub op_id: String,
    pub reason: String,
}

/// A retry of the operation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repeat {
    pub by: String,
    pub at: DateTime<Utc>,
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
    #[serde(default)]
    pub repeats: Vec<Repeat>,
    /// The hash of the first record. An approval names this hash, and so covers exactly that plan.
    pub hash: String,
    /// The request and its plan, and once there is an outcome, its summary.
    pub detail: Detail,
    /// The state is computed from the log's records, so an operation from a recording has only the default.
    #[serde(skip)]
    pub life: OperationState,
}

fn stamp(record: &Record, detail: &Detail) -> Stamp {
    Stamp {
        seq: record.seq,
        by: record.draft.operator.clone(),
        at: record.at,
        is_of_first_rules: detail.rules.is_none(),
    }
}

impl Operation {
    pub(super) fn opened_by(record: &Record, Entry { event, detail }: Entry) -> Self {
        let Draft { operator, action, sale, op_id, reason, .. } = record.draft.clone();
        let life = OperationState::opened_by(&event, stamp(record, &detail));
        Self {
            seq: record.seq,
            at: text::time(record.at),
            heading: Heading { operator, action, sale: Some(sale).filter(|sale| !sale.is_empty()), op_id, reason },
            verified: !record.draft.signature.is_empty(),
            outcome: life.outcome,
            expires_at: life.expires_at().map(text::time),
            emergency: detail.emergency.clone(),
            hash: record.hash.clone(),
            detail,
            life,
            ..Self::default()
        }
    }

    /// The request, the plan and the preview stay as they were first written.
    pub(super) fn follow(&mut self, record: &Record, Entry { event, detail }: Entry) {
        self.life.follow(&event, stamp(record, &detail));
        self.outcome = self.life.outcome;
        let by = record.draft.operator.clone();
        let at = text::time(record.at);
        let reason = record.draft.reason.clone();
        match event {
            Event::Decided(Ruling::Approved, _) => {
                self.approved_by = Some(by);
                self.approved_at = Some(at);
                self.approval_reason = Some(reason);
            }
            Event::Repeated { .. } => self.repeats.push(Repeat { by, at, reason }),
            _ => {}
        }
        self.detail.summary = detail.summary().map(|summary| self.detail.wording.keep(summary));
        self.emergency = detail.emergency.or(self.emergency.take());
        self.detail.result = detail.result.or(self.detail.result.take());
        self.detail.step = detail.step.or(self.detail.step);
        self.detail.decision_id = detail.decision_id.or(self.detail.decision_id.take());
    }

    pub fn is_overdue(&self, now: Millis) -> bool {
        self.outcome == Outcome::AwaitingApproval && self.expires_at.is_none_or(|at| at.timestamp_millis() <= now)
    }

    /// Marks an overdue request as refused. Expiry has no record, because it happens even when no process is running.
    pub(super) fn judged_at(mut self, now: Millis) -> Self {
        if self.is_overdue(now) {
            self.detail = self.detail.summarised(sentence!("Nobody approved it in time."));
            self.outcome = Outcome::Refused;
        }
        self
    }

    /// The operation's sales. There are none for an operation on the whole system.
    pub fn sales(&self) -> impl Iterator<Item = &str> {
        self.heading.sale.as_deref().into_iter().chain(self.detail.sales.iter().flatten().map(SaleId::as_str))
    }

    pub fn names(&self, sale: &SaleId) -> bool {
        self.sales().any(|named| named == sale.as_str())
    }

    pub fn is_system_wide(&self) -> bool {
        self.sales().next().is_none()
    }

    /// Its sale or sales, short enough for a table.
    pub fn target(&self) -> String {
        match (self.sales().next(), self.sales().count()) {
            (None, _) => "-".into(),
            (Some(only), 1) => only.into(),
            (Some(first), count) => format!("{first} +{}", count - 1),
        }
    }

    pub fn author(&self) -> String {
        match self.heading.operator.as_str() {
            name if self.verified || name == SYSTEM => name.into(),
            name => tr!("{name} (unverified)", name),
        }
    }

    /// When it was last carried out, as far as the log says.
    pub fn acted_at(&self) -> DateTime<Utc> {
        self.repeats.last().map(|repeat| repeat.at).or(self.approved_at).unwrap_or(self.at)
    }

    pub fn took_effect(&self) -> bool {
        matches!(self.outcome, Outcome::Done | Outcome::Partial)
    }

    /// Empty until there is an outcome.
    pub fn summary(&self) -> Sentence {
        self.detail.summary().unwrap_or("".into())
    }

    /// The preview that the operator saw.
    pub fn preview(&self) -> Preview {
        self.detail.preview.clone().unwrap_or_default()
    }

    /// The preview's title, or the action's name if there is no preview.
    pub fn title(&self) -> Sentence {
        self.detail.preview.as_ref().map_or_else(|| self.heading.action.as_str().into(), Preview::title)
    }

    /// The summary, and what the operator should do next.
    pub fn result(&self) -> Sentence {
        let op = &self.heading.op_id;
        match (self.outcome, self.detail.summary()) {
            (Outcome::AwaitingApproval, _) => sentence!(
                "A second person can run `stockroom approve {seq} --reason WHY` until {until}.",
                seq = self.seq,
                until = self.expires_at.map(text::clock).unwrap_or_default()
            ),
            (_, None) => sentence!("No outcome was recorded. To settle it, repeat it with --op-id {op}", op),
            (Outcome::InDoubt, Some(summary)) => with_next_step(Ending::InDoubt, summary, op),
            (Outcome::Partial, Some(summary)) => with_next_step(Ending::Part, summary, op),
            (Outcome::Done | Outcome::Failed | Outcome::Refused, Some(summary)) => summary,
        }
    }
}

/// Describes the result of a run, and what the operator should do next.
pub fn with_next_step(ending: Ending, error: Sentence, op: &str) -> Sentence {
    let is_whole = error.to_string().ends_with(['.', '。']);
    match ending {
        Ending::All => error,
        // An error that is a whole sentence already says what to do.
        Ending::Nothing if is_whole => sentence!("{error} Nothing changed.", error),
        Ending::Part if is_whole => sentence!("{error} To go on, repeat it with --op-id {op}", error, op),
        Ending::Nothing => sentence!("{error}. Nothing changed. To try again, repeat it with --op-id {op}", error, op),
        Ending::Part => sentence!("{error}. To go on where it stopped, repeat it with --op-id {op}", error, op),
        Ending::InDoubt => sentence!("{error}. The outcome is in doubt: repeat it with --op-id {op}", error, op),
    }
}

/// Folds records, in order, into operations. One that cannot be read leaves its operation in doubt.
pub(super) fn fold(records: &[Record]) -> Vec<Operation> {
    let mut operations: Vec<Operation> = Vec::new();
    for record in records {
        let entry = Entry::read(&record.draft).unwrap_or(Entry { event: Event::Stepped, detail: Detail::default() });
        if record.intent == record.seq {
            operations.push(Operation::opened_by(record, entry));
        } else if let Ok(index) = operations.binary_search_by_key(&record.intent, |operation| operation.seq) {
            operations[index].follow(record, entry);
        }
    }
    operations
}
