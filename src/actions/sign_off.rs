//! Closes a finding in a person's name. No stock changes.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::action::{Action, Done, Job, Preview};
use crate::domain::{accountability::team::SIGN_OFF, drift::case::Case, ids::SaleId, text, text::language::tr};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SignOff {
    pub id: String,
    /// The finding's sale, so that the sign-off is listed under it.
    pub sale: Option<SaleId>,
}

impl SignOff {
    async fn open_case(&self, job: &Job<'_>) -> Result<Case> {
        let id = &self.id;
        let case = job.stores.audit.cases().await?.into_iter().find(|case| case.id == *id);
        let case = case.with_context(|| tr!("there is no finding {id}; `stockroom findings list` shows them", id))?;
        match case.signed_off {
            Some(signing) => bail!(tr!("finding {id} was signed off by {by} already", id, by = signing.by)),
            None => Ok(case),
        }
    }
}

impl Action for SignOff {
    const NAME: &str = SIGN_OFF;
    const ATTACHED: bool = true;
    type Plan = ();

    fn sale(&self) -> Option<&SaleId> {
        self.sale.as_ref()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let Case { id, sale, finding, last_seen_at, .. } = self.open_case(job).await?;
        let latest = job.stores.ledger.reports(self.sale.as_ref(), 1).await?.pop();
        let is_still_there = latest.is_some_and(|report| report.at == last_seen_at);
        let what = format!("{} {}", finding.kind.name(), text::units(finding.units));
        let preview = Preview::new(tr!("Sign off finding {id} of {sale}", id, sale))
            .change(what, tr!("not signed off"), job.author.name.clone())
            .note_if(true, finding.cause)
            .note_if(is_still_there, tr!("The latest reconciliation still found it. If the next does, it opens anew."));
        Ok(((), preview))
    }

    async fn apply(&self, (): (), job: &Job<'_>) -> Result<Done> {
        let id = self.open_case(job).await?.id;
        Ok(Done { summary: tr!("Signed off finding {id}.", id), result: json!({ "id": id }) })
    }
}
