//! Runs a reconciliation and keeps its report.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::action::{Action, Done, Job, Preview};
use crate::{
    domain::{
        drift::finding::{Occasion, Report},
        ids::SaleId,
        text,
        text::language::tr,
    },
    reconcile::reconcile,
    stores::Stores,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reconcile {
    pub sale: SaleId,
    pub occasion: Occasion,
}

fn done(report: &Report) -> Done {
    Done { summary: report.summary(), result: json!(report) }
}

impl Reconcile {
    /// For read-only mode, and for when the ledger cannot take a record.
    pub async fn unrecorded(&self, stores: &Stores) -> Result<Done> {
        Ok(done(&reconcile(stores, &self.sale, self.occasion).await?))
    }
}

impl Action for Reconcile {
    const NAME: &str = "reconcile";
    const ATTACHED: bool = true;
    type Plan = ();

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        if job.stores.foreign.is_some() {
            let note = tr!("Compares the stocks and the buyers over several rounds. No stock changes.");
            return Ok(((), Preview::new(tr!("Reconcile {sale}", sale = self.sale)).note_if(true, note)));
        }
        let ledger = job.stores.ledger.sale(&self.sale).await?;
        let sold = text::units(ledger.sum(|book| book.sold));
        let preview = Preview::new(tr!("Reconcile {sale}", sale = self.sale))
            .count(tr!("total"), Some(ledger.sum(|book| book.allotted)), 0)
            .note_if(
                true,
                tr!("Checks the {sold} sold against the order rows, the journal and Redis. No stock changes.", sold),
            );
        Ok(((), preview))
    }

    async fn apply(&self, (): (), job: &Job<'_>) -> Result<Done> {
        (job.progress)(tr!("comparing counters with rows"));
        let report = reconcile(job.stores, &self.sale, self.occasion).await?;
        // These run once under a fixed id, and only a failure is tried again.
        let is_statement = matches!(self.occasion, Occasion::Closing | Occasion::DayEnd);
        ensure!(!is_statement || report.statement.is_some(), report.summary());
        job.stores.ledger.keep_report(job.op, &report).await?;
        Ok(done(&report))
    }
}
