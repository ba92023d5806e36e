//! Adds stock: to the ledger first, then to Redis through the credit outbox.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::action::{Action, Done, Job, Preview, check_bucket};
use crate::domain::{BucketNo, Units, ids::SaleId, limits, stock::spread, text, text::language::tr};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restock {
    pub sale: SaleId,
    pub units: Units,
    pub bucket: Option<BucketNo>,
}

impl Action for Restock {
    const NAME: &str = "restock";
    type Plan = Vec<(BucketNo, Units)>;

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        let ledger = job.stores.ledger.sale(&self.sale).await?;
        check_bucket(&self.sale, ledger.sale.buckets, self.bucket)?;
        let total = ledger.sum(|book| book.allotted);
        ensure!(
            total + self.units <= limits::UNITS,
            tr!("a sale holds at most {units}", units = text::units(limits::UNITS))
        );
        let slots = job.stores.arbiter.read_sale(&ledger.sale).await.map(|read| read.0).unwrap_or_default();
        let in_redis = |bucket: BucketNo| Some(slots.get(usize::from(bucket))?.state()?.stock);
        let stocks: Vec<Units> =
            (0..).zip(&ledger.books).map(|(bucket, book)| in_redis(bucket).unwrap_or(book.stock())).collect();
        let shares: Self::Plan = match self.bucket {
            Some(bucket) => vec![(bucket, self.units)],
            None => (0..).zip(spread::fill(&stocks, self.units)).filter(|share| share.1 > 0).collect(),
        };
        let preview =
            Preview::new(tr!("Restock {sale} with {units}", sale = self.sale, units = text::units(self.units)))
                .count(tr!("total"), Some(total), self.units)
                .count(tr!("in Redis"), (0..ledger.sale.buckets).map(in_redis).sum(), self.units)
                .buckets(shares.iter().map(|(bucket, units)| (*bucket, in_redis(*bucket), *units)))
                .note_if(ledger.sale.rules.closed, tr!("The sale is closed, so these units will not sell."));
        Ok((shares, preview))
    }

    async fn apply(&self, shares: Self::Plan, job: &Job<'_>) -> Result<Done> {
        (job.progress)(tr!("writing to the ledger"));
        let credits = job.stores.ledger.restock(&self.sale, &shares, job.op).await?;
        (job.progress)(tr!("crediting Redis"));
        let sale = &self.sale;
        let units = text::units(self.units);
        Ok(Done::from(match job.stores.arbiter.credit(&credits).await {
            Ok(0) => tr!("Added {units} to {sale}.", units, sale),
            _ => tr!(
                "Added {units} to {sale} in the ledger. Redis cannot take them all yet, and gets them once it can.",
                units,
                sale
            ),
        }))
    }
}
