//! Closes a finding in a person's name. No stock changes, but an attached system stops counting its orders as lost.

use super::prelude::*;
use crate::{
    domain::{
        accountability::team::SIGN_OFF,
        drift::{
            case::Case,
            finding::{Finding, Origin},
        },
    },
    records::audit::SignedOff,
};

const REPORTS_READ: u32 = 50;

/// Close a finding under your name
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct SignOff {
    /// The finding's id in `stockroom findings list`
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

/// Loads a case's full findings from the reports, because the case keeps only a few order and buyer ids.
async fn findings_behind(case: &Case, sale: &SaleId, job: &Job<'_>) -> Result<Vec<Finding>> {
    let shares_a_name = |other: &Finding| {
        let Finding { orders, buyers, .. } = &case.finding;
        orders.iter().any(|id| other.orders.contains(id)) || buyers.iter().any(|buyer| other.buyers.contains(buyer))
    };
    let reports = job.stores.monitoring.reports(Some(sale), REPORTS_READ).await?.into_iter();
    let reports = reports.filter(|report| (case.found_at..=case.last_seen_at).contains(&report.at));
    let findings = reports
        .flat_map(|report| report.findings)
        .filter(|found| case.is_about(sale.as_str(), found) && shares_a_name(found));
    Ok(findings.chain([case.finding.clone()]).collect())
}

impl SignOff {
    /// Counts the attached system's lost orders that the case names. With `ends`, they stop counting as lost.
    async fn lost_orders(&self, case: &Case, job: &Job<'_>, ends: bool) -> Result<usize> {
        match job.stores.system.losses().zip(self.sale.as_ref()) {
            Some((losses, sale)) if case.finding.origin == Origin::LostMessages => {
                let findings = findings_behind(case, sale, job).await?;
                let orders: Vec<String> = findings.iter().flat_map(|finding| finding.orders.clone()).collect();
                let buyers: Vec<String> = findings.iter().flat_map(|finding| finding.buyers.clone()).collect();
                losses.sign_off(sale, &orders, &buyers, ends).await
            }
            _ => Ok(0),
        }
    }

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
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("sign-off", &["Z"], phrase!("sign off a finding"), form).hinted(phrase!("sign off"))];
    type Arguments = Self;
    type Plan = ();

    fn sales(&self) -> &[SaleId] {
        self.sale.as_slice()
    }

    fn role(&self) -> Entitled {
        Entitled::OrSigner(Rank::Approver)
    }

    async fn find_sales(&mut self, stores: &Stores) -> Result<()> {
        self.sale = sale_of(&stores.audit.cases().await?, &self.id);
        Ok(())
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let case = self.open_case(job).await?;
        let lost = self.lost_orders(&case, job, false).await?;
        let Case { id, sale, finding, last_seen_at, .. } = case;
        let latest = job.stores.monitoring.reports(self.sale.as_ref(), 1).await?.pop();
        let is_still_there = latest.is_some_and(|report| report.at == last_seen_at);
        let what = Sentence::list([finding.kind.name(), text::units(finding.units)], " ");
        let preview = Preview::new(sentence!("Sign off finding {id} of {sale}", id, sale))
            .assuming(sentence!("the finding"), what.clone())
            .change(what, sentence!("not signed off"), job.author.name.clone())
            .note(finding.cause())
            .note_if(
                lost > 0,
                sentence!(
                    "Orders that are no longer called lost, and can no longer be replayed: {n}.",
                    n = text::count(lost as i64)
                ),
            )
            .note_if(
                is_still_there && lost == 0,
                sentence!("The latest reconciliation still found it. If the next does, it opens anew."),
            );
        Ok(((), preview))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        run.work.accounts_for_earlier_runs();
        let case = self.open_case(run).await?;
        self.lost_orders(&case, run, true).await?;
        let id = case.id;
        Ok(Done::with(sentence!("Signed off finding {id}.", id), SignedOff { id }))
    }
}
