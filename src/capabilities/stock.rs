//! Adding stock to a sale, and taking it out.

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::work::{Done, SystemPlan, Work};
use crate::domain::{
    BucketNo, Units,
    accountability::preview::Preview,
    ids::{OpId, SaleId},
    text::{
        self,
        sentence::{Sentence, sentence},
    },
};

/// A restock or a withdrawal. Its units are above zero either way.
#[derive(Clone, Copy)]
pub struct StockChange<'a> {
    pub sale: &'a SaleId,
    pub units: Units,
    pub bucket: Option<BucketNo>,
}

/// The stored result of a withdrawal, which can take less than it asked for.
#[derive(Serialize, Deserialize)]
pub struct Taken {
    pub units: Units,
}

impl StockChange<'_> {
    pub fn added(self) -> Done {
        sentence!("Added {units} to {sale}.", units = text::units(self.units), sale = self.sale).into()
    }

    pub fn taken(self, units: Units) -> Done {
        let summary = sentence!("Withdrew {units} from {sale}.", units = text::units(units), sale = self.sale);
        Done::with(summary, Taken { units })
    }
}

#[async_trait]
pub trait Restockable: Sync {
    async fn plan_restock(&self, change: StockChange<'_>, preview: Preview) -> Result<(SystemPlan, Preview)>;
    async fn restock(&self, change: StockChange<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done>;
    async fn plan_withdrawal(&self, change: StockChange<'_>, preview: Preview) -> Result<(SystemPlan, Preview)>;
    async fn withdraw(&self, change: StockChange<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done>;

    /// The units that the stores show as taken by a withdrawal.
    async fn withdrawn(&self, change: StockChange<'_>, _plan: &SystemPlan, _op: &OpId) -> Result<Units> {
        Ok(change.units)
    }

    /// The bucket that a plan chose for all of its units, if it chose one.
    fn chosen_bucket(&self, _plan: &SystemPlan) -> Option<BucketNo> {
        None
    }
}

/// For a system where a stock change can be interrupted between its two stores. `units` is negative for a withdrawal.
#[async_trait]
pub trait Settleable: Sync {
    /// The figures by which a person can tell whether the ledger has the change.
    async fn evidence(&self, sale: &SaleId, units: Units, plan: &SystemPlan) -> Result<Sentence>;
    /// Makes Redis agree with the ledger about the change.
    async fn follow_ledger(&self, units: Units, plan: &SystemPlan, op: &OpId, ledger_has_it: bool) -> Result<()>;
}
