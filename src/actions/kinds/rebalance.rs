//! Moves stock between a sale's buckets: first to those that buyers wait on, otherwise until they are level.

use std::collections::BTreeMap;

use super::prelude::*;
use crate::{
    domain::stock::rebalance::{self, Move},
    native::cures::deliver_credits,
};

/// Spread a sale's stock evenly over its buckets
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Rebalance {
    pub sale: SaleId,
    /// Move stock only into or out of this bucket
    #[arg(long, value_name = "N")]
    pub bucket: Option<BucketNo>,
}

impl Action for Rebalance {
    const NAME: &str = "rebalance";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("rebalance", &["b"], phrase!("rebalance"), |focus| {
        Form::on_sale(focus, |sale| Self { sale, bucket: None })
    })
    .needing(Offer::Journal)];
    type Arguments = Self;
    type Plan = Vec<Move>;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<Move>, Preview)> {
        let stores = job.native()?;
        let ledger = stores.ledger.sale(&self.sale).await?;
        check_bucket(&self.sale, ledger.sale.buckets, self.bucket)?;
        let (slots, now) = stores.redis.read_sale(&ledger.sale).await?;
        let holdings = rebalance::holdings(&ledger.books, &slots);
        let holdings = holdings
            .context(sentence!("an earlier transfer has not reached the ledger yet: try again, or run replay"))?;
        let mut moves = rebalance::by_hand(&holdings, now);
        moves.retain(|step| self.bucket.is_none_or(|only| only == step.from || only == step.to));
        let mut changes: BTreeMap<BucketNo, Units> = BTreeMap::new();
        for step in &moves {
            *changes.entry(step.from).or_default() -= step.units;
            *changes.entry(step.to).or_default() += step.units;
        }
        let stock = |bucket: BucketNo| slots[usize::from(bucket)].state().map(|state| state.stock);
        let preview = Preview::new(sentence!("Rebalance {sale}", sale = self.sale))
            .buckets(changes.into_iter().map(|(bucket, by)| (bucket, stock(bucket), by)))
            .note_if(moves.is_empty(), sentence!("The buckets are level already."));
        Ok((moves, preview))
    }

    async fn apply(&self, moves: &Vec<Move>, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let books = stores.ledger.sale(&self.sale).await?;
        stores.check_primaries(&books).await?;
        let started = stores.redis.start_moves(&self.sale, moves, run.op).await;
        let moved: Units = started.iter().flatten().sum();
        let summary = sentence!("Moved {units}.", units = text::units(moved));
        if moved > 0 {
            run.work.reached(summary.clone());
        }
        started.into_iter().sum::<Result<Units>>()?;
        let is_on_its_way = moved > 0 && !stores.wait_until_persisted(&books.sale, &run.work).await;
        deliver_credits(stores, &self.sale).await?;
        Ok(summary.then_if(is_on_its_way, sentence!(" They count as in flight until the writer books them.")).into())
    }
}
