//! Lets the sales sell again after a Redis primary has restarted or failed over. The keeper runs it by itself.

use super::prelude::*;

/// Resume selling after a Redis failover. `serve` does this by itself
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Reopen {}

fn nothing_to_do() -> Sentence {
    sentence!("No sale has lost a Redis primary, so nothing changes.")
}

impl Action for Reopen {
    const NAME: &str = "reopen";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("reopen", &[], phrase!("reopen after a failover"), |_| Ok(Form::of("", Self {})))
            .needing(Offer::Journal)];
    type Arguments = Self;
    type Plan = Vec<SaleId>;

    /// It needs no second person, because it recounts nothing and leaves the ledger's stock as it is.
    fn role(&self) -> Entitled {
        Entitled::OrKeeper(Rank::Operator)
    }

    fn credits(&self, sales: &Vec<SaleId>) -> Vec<Allowance> {
        sales.iter().cloned().map(Allowance::Recount).collect()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<SaleId>, Preview)> {
        let stores = job.native()?;
        let sales = stores.ledger.sales_that_lost_a_primary(&stores.redis.primaries().await?).await?;
        let preview = Preview::new(sentence!("Reopen the sales after a change of Redis primary"));
        if sales.is_empty() {
            return Ok((sales, preview.note(nothing_to_do())));
        }
        stores
            .queue
            .read()
            .await
            .context(sentence!("Kafka may hold accepted orders that Redis has lost, and cannot be read"))?;
        let note = sentence!(
            "{sales}: every accepted order is booked first. Buckets that lost data are then loaded from the ledger.",
            sales = text::some_of(&sales)
        );
        Ok((sales, preview.note(note)))
    }

    async fn apply(&self, sales: &Vec<SaleId>, run: &Run<'_>) -> Result<Done> {
        if sales.is_empty() { Ok(nothing_to_do().into()) } else { run.native()?.reopen(sales, &run.work).await }
    }
}
