//! Resolves the orders that a recovery left in doubt.

use super::prelude::*;
use crate::domain::snapshot::Doubt;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decide {
    #[serde(flatten)]
    sales: Sales,
}

/// Finish a recovery, so that unpaid orders can expire again
#[derive(clap::Args)]
pub struct Typed {
    /// The sales [default: all that the recovery left open]
    #[arg(value_name = "SALE", conflicts_with_all = SELECTORS)]
    sales: Vec<SaleId>,
    #[command(flatten)]
    selection: Selection,
}

impl Reads<Decide> for Typed {
    fn asked(self) -> Result<Asked> {
        Asked::of_sales(self.sales, self.selection, |sales| Decide { sales }.into())
    }
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    let sales = focus.marked().unwrap_or_default();
    Ok(Form::of(text::some_of(sales.as_slice()), Decide { sales }))
}

impl Action for Decide {
    const NAME: &str = "decide";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("decide", &[], phrase!("finish a recovery"), form).needing(Offer::Journal)];
    type Arguments = Typed;
    type Plan = Vec<Doubt>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    /// This counts as a repair, because it can put a unit that somebody has paid for back on sale.
    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        vec![Trigger::Repair]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        let mut doubts = job.native()?.ledger.doubts().await?;
        doubts.retain(|doubt| self.sales.covers(&doubt.sale));
        ensure!(!doubts.is_empty(), sentence!("no recovery has left anything there to decide"));
        let orders: i64 = doubts.iter().map(|doubt| doubt.orders).sum();
        let units: Units = doubts.iter().map(|doubt| doubt.units).sum();
        let preview = Preview::new(sentence!("Decide what the recovery of {sales} left open", sales = text::some_of(doubts.iter().map(|doubt| &doubt.sale))))
            .count(sentence!("orders that do not expire"), Some(orders), -orders)
            .note_if(orders > 0, sentence!("They count as unpaid, and get their whole time to pay again. First have the shop tell Stockroom again which orders were paid."))
            .note_if(units > 0, sentence!("Units that stay out of the total: {n}. Restock those that nobody bought.", n = text::count(units)));
        Ok((doubts, preview))
    }

    async fn apply(&self, doubts: &Self::Plan, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let ended = |some: &[Doubt]| {
            sentence!(
                "Nothing is left open from the recovery of {sales}.",
                sales = text::some_of(some.iter().map(|doubt| &doubt.sale))
            )
        };
        for (place, Doubt { sale, .. }) in doubts.iter().enumerate() {
            let found = stores.ledger.find_sale(sale).await?.map(|books| books.sale);
            stores.guarded_commit(stores.ledger.end_doubts(sale, found.as_ref())).await?;
            run.work.reached(ended(&doubts[..=place]));
        }
        Ok(Done::with(ended(doubts), doubts))
    }
}
