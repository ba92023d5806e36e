//! The traits for pausing, replaying and repairing a sale.

use anyhow::Result;
use async_trait::async_trait;

use super::work::{Done, SystemPlan, Work};
use crate::domain::{BucketNo, Units, accountability::preview::Preview, ids::SaleId};

/// What a pause or a resume did.
#[derive(Default)]
pub struct Switched {
    pub sales: Vec<SaleId>,
    /// The sales that were switched in the ledger but not yet in Redis.
    pub only_in_ledger: Vec<SaleId>,
    /// Parked units that were dropped, because the ledger does not have them.
    pub dropped: Units,
    /// The error, if some sale could not be paused or resumed.
    pub failure: Option<anyhow::Error>,
}

/// `named` is sorted. If it is empty, all sales are meant.
#[async_trait]
pub trait Pausable: Sync {
    /// Returns the sales that would change.
    async fn plan_switch(
        &self,
        named: &[SaleId],
        paused: bool,
        ledger_is_down: bool,
        preview: Preview,
    ) -> Result<(Vec<SaleId>, Preview)>;
    /// Tries every sale, even if some fail.
    async fn switch(&self, named: &[SaleId], paused: bool, work: &Work<'_>) -> Result<Switched>;
}

/// The arguments of a replay or a repair.
pub struct CureRequest<'a> {
    pub sale: &'a SaleId,
    /// Only these orders, each by its id or else its buyer. Empty for all.
    pub orders: &'a [String],
    pub accepts_risk: bool,
    /// Whether a repair gives up lost orders that have a message.
    pub frees: bool,
    /// If set, a repair changes only this bucket.
    pub bucket: Option<BucketNo>,
}

#[async_trait]
pub trait Replayable: Sync {
    /// With `read_only`, not even a write that is rolled back is allowed.
    async fn plan_replay(&self, request: &CureRequest<'_>, read_only: bool) -> Result<(SystemPlan, Preview)>;
    async fn replay(&self, request: &CureRequest<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done>;
}

#[async_trait]
pub trait Repairable: Sync {
    async fn plan_repair(&self, request: &CureRequest<'_>) -> Result<(SystemPlan, Preview)>;
    async fn repair(&self, request: &CureRequest<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done>;
}

/// Implemented by a system in which an order counts as lost until somebody signs it off.
#[async_trait]
pub trait EndsLosses: Sync {
    /// Counts the lost orders whose id is in `orders`, or that have none and whose buyer is in `buyers`. With `ends`,
    /// they stop counting as lost.
    async fn sign_off(&self, sale: &SaleId, orders: &[String], buyers: &[String], ends: bool) -> Result<usize>;
}
