//! Approves or rejects a request. A decision has no intent record: it is appended to the request's records.

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::{
    Request,
    action::Changes,
    form::{Focus, Form, Shortcut},
    sales::Sales,
};
use crate::{
    domain::{
        accountability::{lifecycle::Verb, preview::Preview, terms::Urgency},
        ids::SaleId,
        text::{
            self,
            language::{phrase, tr},
            sentence::sentence,
        },
    },
    records::audit::Operation,
    system::Stores,
};

/// An action or an approval decision that a person can submit.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Instruction {
    Action(Request),
    Decision(Decision),
}

impl<R: Into<Request>> From<R> for Instruction {
    fn from(request: R) -> Self {
        Self::Action(request.into())
    }
}

impl Instruction {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Action(request) => request.name(),
            Self::Decision(Decision { approves: true, .. }) => "approve",
            Self::Decision(Decision { approves: false, .. }) => "reject",
        }
    }

    pub fn only_looks(&self) -> bool {
        matches!(self, Self::Action(request) if request.changes() == Changes::Nothing)
    }

    pub(super) fn verb(&self) -> Verb {
        match self {
            Self::Action(_) => Verb::Run,
            Self::Decision(Decision { approves: true, .. }) => Verb::Approve,
            Self::Decision(Decision { approves: false, .. }) => Verb::Reject,
        }
    }

    pub(super) fn can_do_without_ledger(&self) -> bool {
        matches!(self, Self::Action(request) if request.urgency() != Urgency::NeedsLedger)
    }

    pub(super) fn sales(&self) -> &[SaleId] {
        match self {
            Self::Action(request) => request.sales(),
            Self::Decision(decision) => decision.sales.as_slice(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Decision {
    seq: i64,
    /// The request's sales, so that a refused decision is listed under them.
    #[serde(flatten)]
    sales: Sales,
    approves: bool,
}

fn form(focus: &Focus<'_>, approves: bool) -> Result<Form> {
    let request = focus.request.context(tr!("No request is waiting."))?;
    let decision = Decision { seq: request.seq, sales: Sales::of(request), approves };
    Ok(Form::of(format!("{} {}", request.seq, request.title()), Instruction::Decision(decision)))
}

impl Decision {
    pub const APPROVE: &Shortcut =
        &Shortcut::new("approve", &["Y"], phrase!("approve a request"), |focus| form(focus, true))
            .hinted(phrase!("approve"));
    pub const REJECT: &Shortcut =
        &Shortcut::new("reject", &["N"], phrase!("reject a request"), |focus| form(focus, false))
            .hinted(phrase!("reject"));

    pub async fn on(stores: &Stores, seq: i64, approves: bool) -> Result<Self> {
        let sales = stores.audit.operation(seq).await?.as_ref().map(Sales::of).unwrap_or_default();
        Ok(Self { seq, sales, approves })
    }

    pub(super) async fn request(&self, stores: &Stores) -> Result<Operation> {
        let seq = self.seq;
        let found = stores.audit.operation(seq).await?;
        let request = found
            .with_context(|| sentence!("there is no request {seq}; `stockroom approvals list` shows them", seq))?;
        ensure!(request.expires_at.is_some(), sentence!("audit record {seq} does not ask for approval", seq));
        Ok(request)
    }

    /// Returns the preview that the requester saw.
    pub(super) fn preview(&self, request: &Operation) -> Preview {
        let seq = self.seq;
        let title = match self.approves {
            true => sentence!("Approve request {seq}: {title}", seq, title = request.title()),
            false => sentence!("Reject request {seq}: {title}", seq, title = request.title()),
        };
        request.preview().titled(title).note(sentence!(
            "{by} asked at {at}, and these figures are from that time. Their reason: {reason}",
            by = request.heading.operator,
            at = text::clock(request.at),
            reason = request.heading.reason,
        ))
    }
}
