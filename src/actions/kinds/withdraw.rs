//! Takes stock out of a sale: from Redis first, so that no buyer can get what the ledger no longer has.

use super::{
    Request, Restock,
    many::{Many, PerSale},
    prelude::*,
    restock::change_attached,
};
use crate::{
    attached::cures::stock,
    domain::{
        ids::{BucketKey, Epoch, OpId},
        no_answer::NoAnswer,
        stock::{bucket::State, spread},
    },
};

/// Take unsold stock out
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

type Shares = Vec<(BucketNo, Epoch, Units)>;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Plan {
    Native(Shares),
    Attached(stock::Plan),
}

#[derive(Serialize, Deserialize)]
struct Taken {
    units: Units,
}

/// What an operation has taken from a bucket, in the epochs that a repair has closed and in the open one.
struct Tally {
    closed: Units,
    open: Units,
}

/// The ledger's figure is final for a closed epoch. For the open one Redis may know of more that is on its way.
async fn tally(stores: &NativeStores, key: &BucketKey, open: Epoch, op: &OpId) -> Result<Tally> {
    let booked = stores.ledger.withdrawn(key, op).await?;
    let in_redis = stores.arbiter.withdrawn(key, open, op).await?;
    Ok(Tally {
        closed: booked.range(..open).map(|(_, units)| units).sum(),
        open: booked.get(&open).copied().unwrap_or(0).max(in_redis),
    })
}

/// Puts back what the stores show as taken, which a loss in Redis can have made less than the record says.
async fn way_back(Earlier { request, plan, operation, job }: Earlier<'_, Withdraw>) -> Result<Request> {
    let plan = match plan {
        Plan::Native(shares) => shares,
        Plan::Attached(plan) => {
            return Ok(Restock { sale: request.sale.clone(), units: request.units, bucket: Some(plan.bucket) }.into());
        }
    };
    let units = request.taken_in_stores(plan, job.native()?, &operation.heading.op_id.parse()?).await?;
    ensure!(units > 0, sentence!("neither store shows its units as taken"));
    Ok(Restock { sale: request.sale.clone(), units, bucket: request.bucket }.into())
}

impl Withdraw {
    pub(super) async fn taken_in_stores(&self, shares: &Shares, stores: &NativeStores, op: &OpId) -> Result<Units> {
        let books = stores.ledger.sale(&self.sale).await?.books;
        let mut units = 0;
        for (bucket, ..) in shares {
            let taken = tally(stores, &self.sale.bucket(*bucket), books[usize::from(*bucket)].epoch, op).await?;
            units += taken.closed + taken.open;
        }
        Ok(units)
    }

    /// What its operation took, which can be less than it asked for.
    pub fn taken_by(&self, operation: &Operation) -> Units {
        Taken::deserialize(operation.detail.result()).map_or(self.units, |taken| taken.units)
    }

    pub(super) fn taken(&self, units: Units) -> Done {
        let summary = sentence!("Withdrew {units} from {sale}.", units = text::units(units), sale = self.sale);
        Done::with(summary, Taken { units })
    }

    async fn plan_native(&self, stores: &NativeStores, preview: Preview) -> Result<(Plan, Preview)> {
        let ledger = stores.ledger.sale(&self.sale).await?;
        check_bucket(&self.sale, ledger.sale.buckets, self.bucket)?;
        let slots = stores.arbiter.read_sale(&ledger.sale).await?.0;
        let sound = |state: &&State| state.is_sound();
        let stocks: Vec<Units> = (0..)
            .zip(slots.iter().zip(&ledger.books))
            .map(|(bucket, (slot, book))| {
                let state = slot.matching(book).filter(sound).filter(|_| self.bucket.is_none_or(|only| only == bucket));
                state.map_or(0, |state| state.stock.min(book.stock()).max(0))
            })
            .collect();
        let available = stocks.iter().sum::<Units>();
        let wanted = text::units(self.units);
        ensure!(
            available >= self.units,
            sentence!("cannot withdraw {wanted}: Redis has only {n} to give", wanted, n = text::count(available))
        );
        let shares = (0..).zip(&ledger.books).zip(spread::drain(&stocks, self.units));
        let plan: Shares =
            shares.filter(|share| share.1 > 0).map(|((bucket, book), units)| (bucket, book.epoch, units)).collect();
        let preview = preview
            .count(sentence!("total"), Some(ledger.sum(|book| book.allotted)), -self.units)
            .count(
                sentence!("in Redis"),
                slots.iter().map(|slot| slot.state().map(|state| state.stock)).sum(),
                -self.units,
            )
            .buckets(plan.iter().map(|(bucket, _, units)| (*bucket, Some(stocks[usize::from(*bucket)]), -units)));
        Ok((Plan::Native(plan), preview))
    }

    async fn apply_native(&self, plan: &Shares, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let ledger = stores.ledger.sale(&self.sale).await?;
        let mut taken = 0;
        let mut refusal = None;
        for (bucket, planned_in, share) in plan {
            let key = self.sale.bucket(*bucket);
            let epoch = ledger.books[usize::from(*bucket)].epoch;
            // A repair takes with it the mark that makes a debit count once.
            let closed = if epoch == *planned_in { 0 } else { tally(stores, &key, epoch, run.op).await?.closed };
            taken += closed
                + match stores.arbiter.debit(&key, epoch, run.op, share - closed, None).await {
                    Ok(units) => units,
                    Err(error) if error.is::<NoAnswer>() => return Err(error),
                    // One bucket that gives nothing holds up no other.
                    Err(error) => {
                        refusal.get_or_insert(error);
                        stores.ledger.withdrawn(&key, run.op).await?.get(&epoch).copied().unwrap_or(0)
                    }
                };
            if taken > 0 {
                run.reached(self.taken(taken));
            }
        }
        run.accounts_for_earlier_runs();
        if let Some(refusal) = refusal.filter(|_| taken < self.units) {
            return Err(refusal);
        }
        ensure!(taken > 0, sentence!("buyers got those units first, and nothing was withdrawn"));
        let is_booked = run.persisted(stores, &ledger.sale).await;
        let Done { summary, result } = self.taken(taken);
        let summary = summary
            .then_if(
                taken < self.units,
                sentence!(" Buyers got the other {n} first.", n = text::count(self.units - taken)),
            )
            .then_if(!is_booked, sentence!(" They count as in flight until the writer books them."));
        Ok(Done { summary, result })
    }
}

impl Action for Withdraw {
    const NAME: &str = "withdraw";
    const CHANGES: Changes = Changes::Stock;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("withdraw", &["w"], phrase!("withdraw"), |focus| {
        Form::on_stock(focus, |sale, units, bucket| Self { sale, units, bucket })
    })
    .needing(Offer::Withdraw)];
    const UNDO: Option<WayBack<Self>> = Some(|earlier| Box::pin(way_back(earlier)));
    type Arguments = Self;
    type Plan = Plan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        vec![Trigger::Withdrawal(self.sale.clone(), self.units)]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Plan, Preview)> {
        let preview =
            Preview::new(sentence!("Withdraw {units} from {sale}", units = text::units(self.units), sale = self.sale));
        match &job.stores.system {
            System::Native(stores) => self.plan_native(stores, preview).await,
            System::Attached(stores) => {
                let (plan, preview) = stores.plan_withdrawal(&self.sale, self.units, self.bucket, preview).await?;
                Ok((Plan::Attached(plan), preview))
            }
        }
    }

    async fn apply(&self, plan: &Plan, run: &Run<'_>) -> Result<Done> {
        match plan {
            Plan::Native(shares) => self.apply_native(shares, run).await,
            Plan::Attached(plan) => {
                change_attached(&self.sale, -self.units, plan, run).await.map(|()| self.taken(self.units))
            }
        }
    }
}

pub type ManyWithdrawals = Many<Withdraw>;

impl PerSale for Withdraw {
    const ROWS: usize = 1;

    fn title(sale: Sentence) -> Sentence {
        sentence!("Withdraw stock from {sale}", sale)
    }
}
