//! Approves or rejects a request. It has no intent of its own: its record joins those of the request.

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::action::{Job, Preview};
use crate::{
    audit::Operation,
    domain::{ids::SaleId, text, text::language::tr},
    stores::Stores,
};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Decision {
    pub seq: i64,
    pub sale: Option<SaleId>,
    pub approves: bool,
}

impl Decision {
    pub fn name(&self) -> &'static str {
        if self.approves { "approve" } else { "reject" }
    }

    pub(super) async fn request(&self, stores: &Stores) -> Result<Operation> {
        let seq = self.seq;
        let found = stores.audit.operation(self.seq).await?;
        found.with_context(|| tr!("there is no request {seq}; `stockroom approvals list` shows them", seq))
    }

    /// The plan is the request's hash, and the preview is the one that the requester saw.
    pub(super) async fn plan(&self, job: &Job<'_>) -> Result<(Value, Preview)> {
        let request = self.request(job.stores).await?;
        let seq = self.seq;
        let title = request.title();
        let heading = &request.heading;
        let title = match self.approves {
            true => tr!("Approve request {seq}: {title}", seq, title),
            false => tr!("Reject request {seq}: {title}", seq, title),
        };
        let by = &heading.operator;
        let at = text::clock(request.at);
        let reason = &heading.reason;
        let seen = serde_json::from_value(request.detail["preview"].clone()).unwrap_or_default();
        let asked = tr!("{by} asked at {at}, and the figures are of then: {reason}", by, at, reason);
        Ok((json!(request.hash), Preview { title, ..seen }.note_if(true, asked)))
    }
}
