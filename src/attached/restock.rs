//! Restocks the team's ledger and then their Redis. Their SQL knows no operation id, so the audit log
//! records how far each run got, and a commit whose fate is unknown is never sent again.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    AttachedStores,
    figures::Figures,
    redis::{Held, Spot},
};
use crate::{
    audit::{Audit, Forbidden, Permit, Step},
    config::{attach::Negative, template::Statement},
    domain::{
        BucketNo, Units,
        accountability::preview::Preview,
        ids::{OpId, SaleId},
        no_answer::InDoubt,
        sale::check_bucket,
        text::{
            figure,
            sentence::{Sentence, sentence},
            {self},
        },
    },
};

pub const ACTION: &str = "restock";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    bucket: BucketNo,
    counter: Spot,
    sold: Option<Spot>,
    floor: bool,
    /// For whoever has to settle it.
    ledger_stock: Option<Units>,
    ledger_sold: Option<Units>,
}

fn in_doubt(error: anyhow::Error) -> InDoubt {
    InDoubt(Forbidden::sentence_of(&error))
}

impl AttachedStores {
    fn restock_statement(&self) -> Result<&Statement> {
        self.config
            .ledger
            .restock
            .as_ref()
            .context(sentence!("this config cannot restock: set [attach.ledger] restock"))
    }

    pub async fn plan_restock(
        &self,
        id: &SaleId,
        units: Units,
        bucket: Option<BucketNo>,
        preview: Preview,
    ) -> Result<(Plan, Preview)> {
        self.restock_statement()?;
        let sale = self.sale(id).await?;
        let redis = self.in_redis(std::slice::from_ref(&sale)).await?.remove(0);
        let sql = self.in_sql(&sale).await?;
        check_bucket(id, redis.buckets.len() as BucketNo, bucket)?;
        let emptiest =
            (0..).zip(&redis.buckets).filter_map(|(bucket, stock)| Some((stock.clone().ok()?, bucket))).min();
        let bucket = bucket.or(emptiest.map(|found| found.1)).unwrap_or(0);
        let before = redis.buckets[usize::from(bucket)]
            .clone()
            .map_err(|why| sentence!("{why}, and a restock never creates or replaces a key", why))?;

        let (counter, sold) = self.stock_spots(&sale, bucket);
        let floor = self.config.redis.negative == Negative::SoldOut;
        let spots: Vec<Spot> = [counter.clone()].into_iter().chain(sold.clone()).collect();
        let held = self.redis.inspect(&spots).await?;
        ensure!(
            matches!(held[0], Held::Number(_)),
            sentence!("{counter} is a list, and only the sale's own system knows what belongs in it", counter)
        );
        // Where stock counts up, the key holds the total and not what is left.
        let label = if sold.is_some() { sentence!("in Redis") } else { counter.to_string().into() };
        let sold = sold.filter(|sold| floor && self.redis.can_write_together(&counter, sold));
        if let (true, None, [Held::Number(total), Held::Number(taken)]) = (floor, &sold, held.as_slice()) {
            ensure!(
                taken <= total,
                sentence!(
                    "the sold counter is past the total and in another slot, so the two cannot be corrected together"
                )
            );
        }
        let sample = Figures { redis: Some(&redis), sql: Some(&sql), queues: &[] }.sample();
        let ledger_stock = sample.ledger_stock.map(|stocks| stocks.iter().sum());
        let mut preview = preview.count(label, Some(before), units);
        if ledger_stock.is_some() {
            preview = preview.count(sentence!("in ledger"), ledger_stock, units);
        }
        let preview =
            preview.note(sentence!("If the application caches \"sold out\", clear that too: a restock cannot."));
        Ok((Plan { bucket, counter, sold, floor, ledger_stock, ledger_sold: sample.sold }, preview))
    }

    /// Returns once their ledger has the units, from this run or an earlier one.
    pub async fn restock_ledger(
        &self,
        id: &SaleId,
        units: Units,
        plan: &Plan,
        audit: &Audit,
        permit: &Permit,
    ) -> Result<()> {
        let operation =
            audit.find(&permit.heading().op_id.parse()?).await.map_err(in_doubt)?.context("the intent is gone")?;
        match operation.detail.step {
            Some(Step::Committed) => return Ok(()),
            Some(Step::Committing) => bail!(InDoubt(sentence!(
                "an earlier run was cut off while the ledger committed, so its SQL is not sent again: run `stockroom settle {seq}`",
                seq = operation.seq
            ))),
            None | Some(Step::RolledBack) => {}
        }
        let sale = self.sale(id).await?;
        let changed = self.change(self.restock_statement()?, &sale, plan.bucket.into(), units).await;
        let changes = changed.context("[attach.ledger] restock")?;
        let rows: u64 = changes.iter().map(|change| change.1).sum();
        let mut to_commit = None;
        for (transaction, changed) in changes {
            if rows == 1 && changed == 1 { to_commit = Some(transaction) } else { transaction.end(false).await? }
        }
        let transaction = to_commit.with_context(|| {
            sentence!("the statement changed {rows} rows and not exactly one, so it was rolled back", rows)
        })?;
        if !audit.advance(permit, operation.detail.step, Step::Committing).await? {
            bail!(InDoubt(sentence!("another run of this operation is under way")));
        }
        transaction.end(true).await.map_err(in_doubt)?;
        audit.advance(permit, Some(Step::Committing), Step::Committed).await.map_err(in_doubt)?;
        Ok(())
    }

    /// Once per operation. A failure leaves the stores apart, which only a repeat or `settle` can end.
    pub async fn restock_redis(&self, units: Units, plan: &Plan, op: &OpId) -> Result<()> {
        let added = self.redis.add_once(&plan.counter, plan.sold.as_ref(), units, plan.floor, op).await;
        Ok(added.map_err(|error| {
            InDoubt(sentence!(
                "the ledger has the units, and Redis may not: {error}",
                error = Sentence::of_error(&error)
            ))
        })?)
    }

    /// For whoever settles it. Stock plus orders changes only by a restock, whatever has sold since.
    pub async fn restock_evidence(&self, id: &SaleId, units: Units, plan: &Plan) -> Result<Sentence> {
        let sale = self.sale(id).await?;
        let redis = self.in_redis(std::slice::from_ref(&sale)).await;
        let sql = self.in_sql(&sale).await?;
        let figures = Figures { redis: redis.iter().flatten().next(), sql: Some(&sql), queues: &[] };
        let now = figures.sample();
        let in_redis = figures.redis_stocks().map(|stocks| stocks.iter().sum());
        let stores =
            sentence!("Redis has {a} left, and the ledger {b}.", a = figure(in_redis), b = figure(now.ledger_left()));
        let with_orders =
            |stock: Option<Units>, sold: Option<Units>| figure(stock.map(|stock| stock + sold.unwrap_or(0)));
        let before = with_orders(plan.ledger_stock, plan.ledger_sold);
        let after = with_orders(now.ledger_stock.map(|stocks| stocks.iter().sum()), now.sold);
        let units = text::units(units);
        let change = match now.sold {
            Some(_) => sentence!(
                "The restock was of {units}. The ledger's stock plus its orders was {before}, and is {after}.",
                units,
                before,
                after
            ),
            None => sentence!(
                "The restock was of {units}. The ledger's stock was {before}, and is {after}; sales since then lower it.",
                units,
                before,
                after
            ),
        };
        Ok(Sentence::list([change, stores], " "))
    }
}
