//! Closes a finding in a person's name. No stock changes.

use super::prelude::*;
use crate::{
    audit::SignedOff,
    domain::{accountability::team::SIGN_OFF, drift::case::Case},
};

/// Close a finding under your name
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct SignOff {
    pub id: String,
    #[arg(skip)]
    pub sale: Option<SaleId>,
}

fn sale_of(cases: &[Case], id: &str) -> Option<SaleId> {
    cases.iter().find(|case| case.id == id)?.sale.parse().ok()
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    let cases: Vec<Case> = focus.cases.iter().copied().cloned().collect();
    let first = cases.first().context(tr!("No finding is open."))?.id.clone();
    Ok(Form::new("", [(tr!("Finding"), first)], move |values| {
        Ok(SignOff { id: values[0].into(), sale: sale_of(&cases, values[0]) })
    }))
}

impl SignOff {
    async fn open_case(&self, job: &Job<'_>) -> Result<Case> {
        let id = &self.id;
        let case = job.stores.audit.cases().await?.into_iter().find(|case| case.id == *id);
        let case =
            case.with_context(|| sentence!("there is no finding {id}; `stockroom findings list` shows them", id))?;
        match case.signed_off {
            Some(signing) => bail!(sentence!("finding {id} was signed off by {by} already", id, by = signing.by)),
            None => Ok(case),
        }
    }
}

impl Action for SignOff {
    const NAME: &str = SIGN_OFF;
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("sign-off", &["Z"], phrase!("sign off a finding"), form).hinted(phrase!("sign off"))];
    const UNDO: Option<WayBack<Self>> = None;
    type Arguments = Self;
    type Plan = ();

    fn sales(&self) -> &[SaleId] {
        self.sale.as_slice()
    }

    fn role(&self) -> Entitled {
        Entitled::OrSigner(Rank::Approver)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    async fn find_sales(&mut self, stores: &Stores) -> Result<()> {
        self.sale = sale_of(&stores.audit.cases().await?, &self.id);
        Ok(())
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let Case { id, sale, finding, last_seen_at, .. } = self.open_case(job).await?;
        let latest = job.stores.monitoring.reports(self.sale.as_ref(), 1).await?.pop();
        let is_still_there = latest.is_some_and(|report| report.at == last_seen_at);
        let what = Sentence::list([finding.kind.name(), text::units(finding.units)], " ");
        let preview = Preview::new(sentence!("Sign off finding {id} of {sale}", id, sale))
            .assuming(sentence!("the finding"), what.clone())
            .change(what, sentence!("not signed off"), job.author.name.clone())
            .note(finding.cause())
            .note_if(
                is_still_there,
                sentence!("The latest reconciliation still found it. If the next does, it opens anew."),
            );
        Ok(((), preview))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        run.accounts_for_earlier_runs();
        let id = self.open_case(run).await?.id;
        Ok(Done::with(sentence!("Signed off finding {id}.", id), SignedOff { id }))
    }
}
