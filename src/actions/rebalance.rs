//! Moves stock between a sale's buckets: first to those that buyers wait on, otherwise until they are level.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    action::{Action, Done, Job, Preview, check_bucket},
    replay::deliver_credits,
};
use crate::domain::{
    BucketNo, Units,
    ids::SaleId,
    stock::rebalance::{
        Move, {self},
    },
    text,
    text::language::tr,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rebalance {
    pub sale: SaleId,
    /// Only the moves into or out of this bucket.
    pub bucket: Option<BucketNo>,
}

impl Action for Rebalance {
    const NAME: &str = "rebalance";
    type Plan = Vec<Move>;

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<Move>, Preview)> {
        let ledger = job.stores.ledger.sale(&self.sale).await?;
        check_bucket(&self.sale, ledger.sale.buckets, self.bucket)?;
        let (slots, now) = job.stores.arbiter.read_sale(&ledger.sale).await?;
        let holdings = rebalance::holdings(&ledger.books, &slots);
        let holdings =
            holdings.context(tr!("an earlier transfer has not reached the ledger yet: try again, or run replay"))?;
        let mut moves = rebalance::by_hand(&holdings, now);
        moves.retain(|step| self.bucket.is_none_or(|only| only == step.from || only == step.to));
        let mut changes: BTreeMap<BucketNo, Units> = BTreeMap::new();
        for step in &moves {
            *changes.entry(step.from).or_default() -= step.units;
            *changes.entry(step.to).or_default() += step.units;
        }
        let stock = |bucket: BucketNo| slots[usize::from(bucket)].state().map(|state| state.stock);
        let preview = Preview::new(tr!("Rebalance {sale}", sale = self.sale))
            .buckets(changes.into_iter().map(|(bucket, by)| (bucket, stock(bucket), by)))
            .note_if(moves.is_empty(), tr!("The buckets are level already."));
        Ok((moves, preview))
    }

    async fn apply(&self, moves: Vec<Move>, job: &Job<'_>) -> Result<Done> {
        let moved = job.stores.arbiter.transfer(&self.sale, &moves, job.op).await?;
        let mut summary = tr!("Moved {units}.", units = text::units(moved));
        if moved > 0 && !job.persisted(&job.stores.ledger.sale(&self.sale).await?.sale).await {
            summary += &tr!(" They count as in flight until the writer books them.");
        }
        deliver_credits(job.stores, &self.sale).await?;
        Ok(summary.into())
    }
}
