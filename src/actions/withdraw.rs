//! Takes stock out of a sale: from Redis first, so that no buyer can get what the ledger no longer has.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::action::{Action, Done, Job, Preview, check_bucket};
use crate::domain::{
    BucketNo, Units,
    ids::{Epoch, SaleId},
    stock::{bucket::State, spread},
    text,
    text::language::tr,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Withdraw {
    pub sale: SaleId,
    pub units: Units,
    pub bucket: Option<BucketNo>,
}

impl Action for Withdraw {
    const NAME: &str = "withdraw";
    type Plan = Vec<(BucketNo, Epoch, Units)>;

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        let ledger = job.stores.ledger.sale(&self.sale).await?;
        check_bucket(&self.sale, ledger.sale.buckets, self.bucket)?;
        let slots = job.stores.arbiter.read_sale(&ledger.sale).await?.0;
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
            tr!("cannot withdraw {wanted}: Redis has only {n} to give", wanted, n = text::count(available))
        );
        let shares = (0..).zip(&ledger.books).zip(spread::drain(&stocks, self.units));
        let plan: Self::Plan =
            shares.filter(|share| share.1 > 0).map(|((bucket, book), units)| (bucket, book.epoch, units)).collect();
        let preview = Preview::new(tr!("Withdraw {units} from {sale}", units = wanted, sale = self.sale))
            .count(tr!("total"), Some(ledger.sum(|book| book.allotted)), -self.units)
            .count(tr!("in Redis"), slots.iter().map(|slot| slot.state().map(|state| state.stock)).sum(), -self.units)
            .buckets(plan.iter().map(|(bucket, _, units)| (*bucket, Some(stocks[usize::from(*bucket)]), -units)));
        Ok((plan, preview))
    }

    async fn apply(&self, plan: Self::Plan, job: &Job<'_>) -> Result<Done> {
        let mut taken = 0;
        for (bucket, epoch, units) in plan {
            taken += job.stores.arbiter.debit(&self.sale.bucket(bucket), epoch, job.op, units, None).await?;
        }
        ensure!(taken > 0, tr!("buyers got those units first, and nothing was withdrawn"));
        let mut summary = tr!("Withdrew {units} from {sale}.", units = text::units(taken), sale = self.sale);
        if taken < self.units {
            summary += &tr!(" Buyers got the other {n} first.", n = text::count(self.units - taken));
        }
        if !job.persisted(&job.stores.ledger.sale(&self.sale).await?.sale).await {
            summary += &tr!(" They count as in flight until the writer books them.");
        }
        Ok(Done { summary, result: json!({ "units": taken }) })
    }
}
