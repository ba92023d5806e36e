//! Runs a reconciliation and keeps its report.

use futures::FutureExt;

use super::{
    many::{Many, PerSale},
    prelude::*,
};
use crate::{
    actions::{Request, applied::Applied, each::plan_each},
    domain::{
        accountability::lifecycle::Outcome,
        drift::finding::{Occasion, Report},
    },
    records::audit::Results,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Reconcile {
    pub sale: SaleId,
    #[arg(skip)]
    pub occasion: Occasion,
}

fn done(report: &Report) -> Done {
    Done::with(report.summary(), report)
}

impl Reconcile {
    /// Reconciles without an audit record, for read-only mode and for when the ledger cannot store one.
    pub async fn unrecorded(&self, stores: &Stores) -> Result<Done> {
        Ok(done(&stores.system.reconcile(&self.sale, self.occasion).await?))
    }
}

impl Action for Reconcile {
    const NAME: &str = "reconcile";
    const CHANGES: Changes = Changes::Nothing;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("reconcile", &["c"], phrase!("reconcile"), |focus| {
        Many::form(focus, |sale| Self { sale, occasion: Occasion::Manual })
    })];
    type Arguments = Self;
    type Plan = ();

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::OrKeeper(Rank::Viewer)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let preview = Preview::new(sentence!("Reconcile {sale}", sale = self.sale));
        Ok(((), job.stores.system.preview_reconcile(&self.sale, preview).await?))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        run.work.accounts_for_earlier_runs();
        run.work.say(tr!("comparing counters with rows"));
        let report = run.stores.system.reconcile(&self.sale, self.occasion).await?;
        // Closing and day-end runs have a fixed id and are retried only on failure, so a missing statement must fail.
        let is_statement = matches!(self.occasion, Occasion::Closing | Occasion::DayEnd);
        ensure!(!is_statement || report.statement.is_some(), report.summary());
        run.stores.monitoring.keep_report(&run.key(), &report).await?;
        Ok(done(&report))
    }
}

pub type ManyReconciles = Many<Reconcile>;

impl PerSale for Reconcile {
    const UNFINISHED: &[Outcome] = &[];

    fn title(sale: Sentence) -> Sentence {
        sentence!("Reconcile {sale}", sale)
    }
}

impl ManyReconciles {
    pub async fn unrecorded(&self, stores: &Stores) -> Result<Done> {
        let checks = self.each.iter().map(|one| (&one.sale, one.unrecorded(stores).boxed())).collect();
        let done = self.each.iter().zip(plan_each(checks).await?);
        let results = done.map(|(one, done)| Applied::All(done).for_sale(&one.sale)).collect();
        Ok(Done::with(sentence!("Done for {all}.", all = text::sales(self.each.len())), Results { results }))
    }
}

impl Request {
    /// Runs the request without an audit record. Returns `None` for an action that changes a store.
    pub async fn unrecorded(&self, stores: &Stores) -> Option<Result<Done>> {
        match self {
            Self::Reconcile(one) => Some(one.unrecorded(stores).await),
            Self::ManyReconciles(many) => Some(many.unrecorded(stores).await),
            Self::SaveOrders(orders) => Some(orders.save(stores).await),
            _ => None,
        }
    }
}
