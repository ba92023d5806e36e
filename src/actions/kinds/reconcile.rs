//! Runs a reconciliation and keeps its report.

use futures::FutureExt;

use super::{
    many::{Many, PerSale},
    prelude::*,
};
use crate::{
    actions::{Request, applied::Applied, each::plan_each},
    audit::Results,
    domain::{
        accountability::lifecycle::Outcome,
        drift::finding::{Occasion, Report},
    },
    reconcile::reconcile,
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
    /// For read-only mode, and for when the ledger cannot take a record.
    pub async fn unrecorded(&self, stores: &Stores) -> Result<Done> {
        Ok(done(&reconcile(stores, &self.sale, self.occasion).await?))
    }
}

impl Action for Reconcile {
    const NAME: &str = "reconcile";
    const CHANGES: Changes = Changes::Nothing;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("reconcile", &["c"], phrase!("reconcile"), |focus| {
        Many::form(focus, |sale| Self { sale, occasion: Occasion::Manual })
    })];
    const UNDO: Option<WayBack<Self>> = None;
    type Arguments = Self;
    type Plan = ();

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::OrKeeper(Rank::Viewer)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let preview = Preview::new(sentence!("Reconcile {sale}", sale = self.sale));
        let System::Native(stores) = &job.stores.system else {
            return Ok((
                (),
                preview.note(sentence!(
                    "Compares the stocks, the buyers and the messages with the ledger. No stock changes."
                )),
            ));
        };
        let ledger = stores.ledger.sale(&self.sale).await?;
        let sold = text::units(ledger.sum(|book| book.sold));
        let preview = preview.count(sentence!("total"), Some(ledger.sum(|book| book.allotted)), 0).note(sentence!(
            "Checks the {sold} sold against the order rows, the journal and Redis. No stock changes.",
            sold
        ));
        Ok(((), preview))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        run.accounts_for_earlier_runs();
        run.say(tr!("comparing counters with rows"));
        let report = reconcile(run.stores, &self.sale, self.occasion).await?;
        // These run once under a fixed id, and only a failure is tried again.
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
    /// Only a reconciliation can be had without a record.
    pub async fn unrecorded(&self, stores: &Stores) -> Option<Result<Done>> {
        match self {
            Self::Reconcile(one) => Some(one.unrecorded(stores).await),
            Self::ManyReconciles(many) => Some(many.unrecorded(stores).await),
            _ => None,
        }
    }
}
