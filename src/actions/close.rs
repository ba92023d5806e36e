//! Ends a sale, and stores its closing statement.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    action::{Action, Done, Job, Preview},
    reconcile::Reconcile,
};
use crate::domain::{
    drift::finding::{Occasion, Statement},
    ids::SaleId,
    sale::{Phase, rules::Rules},
    text,
    text::language::tr,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Close {
    pub sale: SaleId,
}

impl Action for Close {
    const NAME: &str = "sale close";
    type Plan = ();

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let books = job.stores.ledger.sale(&self.sale).await?;
        let statement = Statement::of(&books);
        let phase = books.sale.phase(job.stores.arbiter.now().await?);
        let unsold = text::units(statement.unsold);
        let unpaid = text::units(statement.unpaid.unwrap_or(0));
        let preview = Preview::new(tr!("Close {sale} for good", sale = self.sale))
            .change(tr!("state"), phase.name().into(), Phase::Closed.name().into())
            .note_if(
                true,
                tr!("Unsold: {unsold}. Unpaid, and still payable until their deadline: {unpaid}.", unsold, unpaid),
            );
        Ok(((), preview))
    }

    async fn apply(&self, (): (), job: &Job<'_>) -> Result<Done> {
        let sale = job.stores.ledger.change_rules(&self.sale, |rules| Ok(Rules { closed: true, ..rules })).await?;
        job.stores.arbiter.publish_rules(&sale).await?;
        let settled = job.persisted(&sale).await;
        let mut done = Reconcile { sale: self.sale.clone(), occasion: Occasion::Closing }.apply((), job).await?;
        done.summary = tr!("Closed. {verdict}", verdict = done.summary);
        if !settled {
            done.summary += &tr!(" Orders are still in flight, and the statement lacks them: reconcile again later.");
        }
        Ok(done)
    }
}
