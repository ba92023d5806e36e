//! Ends a sale, and stores its closing statement.

use super::{
    Reconcile,
    many::{Many, PerSale},
    prelude::*,
};
use crate::domain::{
    drift::finding::{Occasion, Statement},
    sale::{Phase, rules::Rules},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Close {
    pub sale: SaleId,
}

/// End a sale, and store its closing statement
#[derive(clap::Args)]
pub struct Typed {
    #[command(flatten)]
    chosen: Chosen,
}

impl Reads<Close> for Typed {
    fn asked(self) -> Result<Asked> {
        Ok(Many::asked(self.chosen, |sale| Close { sale }))
    }
}

impl Action for Close {
    const NAME: &str = "sale close";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("close", &[], phrase!("close the sale"), |focus| Many::form(focus, |sale| Self { sale }))
            .needing(Offer::Journal)];
    type Arguments = Typed;
    type Plan = ();

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let stores = job.native()?;
        let books = stores.ledger.sale(&self.sale).await?;
        let statement = Statement::of(&books);
        let phase = books.sale.phase(stores.redis.now().await?);
        let unsold = text::units(statement.unsold);
        let unpaid = text::units(statement.unpaid.unwrap_or(0));
        let preview = Preview::new(sentence!("Close {sale} for good", sale = self.sale))
            .change(sentence!("state"), phase.name(), Phase::Closed.name())
            .note(sentence!(
                "Unsold: {unsold}. Unpaid, and still payable until their deadline: {unpaid}.",
                unsold,
                unpaid
            ));
        Ok(((), preview))
    }

    async fn apply(&self, (): &(), run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let sale = stores.ledger.change_rules(&self.sale, |rules| Ok(Rules { closed: true, ..rules })).await?;
        run.work.reached(sentence!("The ledger has {sale} as closed, and Redis does not yet.", sale = self.sale));
        stores.redis.publish_rules(&sale).await?;
        run.work.reached(sentence!("Closed, with no closing statement yet."));
        let settled = stores.wait_until_persisted(&sale, &run.work).await;
        let statement = Reconcile { sale: self.sale.clone(), occasion: Occasion::Closing }.apply(&(), run).await?;
        let summary = sentence!("Closed. {verdict}", verdict = statement.summary).then_if(
            !settled,
            sentence!(" Orders are still in flight, and the statement lacks them: reconcile again later."),
        );
        Ok(Done { summary, ..statement })
    }
}

pub type ManyCloses = Many<Close>;

impl PerSale for Close {
    fn title(sale: Sentence) -> Sentence {
        sentence!("Close {sale} for good", sale)
    }
}
