//! Takes stock out of a sale: from Redis first, so that no buyer can get what the ledger no longer has.

use super::{
    Request, Restock,
    many::{Many, PerSale},
    prelude::*,
};
use crate::capabilities::stock::{StockChange, Taken};

/// Take unsold stock out of a sale
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Withdraw {
    pub sale: SaleId,
    #[arg(value_parser = read_units)]
    pub units: Units,
    /// Only this bucket
    #[arg(long, value_name = "N")]
    pub bucket: Option<BucketNo>,
}

/// Restocks what the stores show as taken. If Redis lost data, that can be less than the audit record says.
async fn way_back(Earlier { request, plan, operation, job }: Earlier<'_, Withdraw>) -> Result<Request> {
    let system = &job.stores.system;
    let units = system.withdrawn(request.change(), plan, &operation.heading.op_id.parse()?).await?;
    ensure!(units > 0, sentence!("neither store shows its units as taken"));
    Ok(Restock { sale: request.sale.clone(), units, bucket: system.chosen_bucket(plan).or(request.bucket) }.into())
}

impl Withdraw {
    pub(super) fn change(&self) -> StockChange<'_> {
        StockChange { sale: &self.sale, units: self.units, bucket: self.bucket }
    }

    /// Returns the units that the operation withdrew, which can be fewer than it asked for.
    pub fn taken_by(&self, operation: &Operation) -> Units {
        Taken::deserialize(operation.detail.result()).map_or(self.units, |taken| taken.units)
    }
}

impl Action for Withdraw {
    const NAME: &str = "withdraw";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("withdraw", &["w"], phrase!("withdraw"), |focus| {
        Form::on_stock(focus, |sale, units, bucket| Self { sale, units, bucket })
    })
    .needing(Offer::Withdraw)];
    const UNDO: Option<UndoFn<Self>> = Some(|earlier| Box::pin(way_back(earlier)));
    type Arguments = Self;
    type Plan = SystemPlan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        vec![Trigger::Withdrawal(self.sale.clone(), self.units)]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(SystemPlan, Preview)> {
        let preview =
            Preview::new(sentence!("Withdraw {units} from {sale}", units = text::units(self.units), sale = self.sale));
        job.stores.system.plan_withdrawal(self.change(), preview).await
    }

    async fn apply(&self, plan: &SystemPlan, run: &Run<'_>) -> Result<Done> {
        run.stores.system.withdraw(self.change(), plan, &run.work).await
    }
}

pub type ManyWithdrawals = Many<Withdraw>;

impl PerSale for Withdraw {
    const ROWS: usize = 1;

    fn title(sale: Sentence) -> Sentence {
        sentence!("Withdraw stock from {sale}", sale)
    }
}
