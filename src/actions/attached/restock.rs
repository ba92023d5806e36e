//! Restocks the team's ledger and then their Redis. Their SQL knows no operation id, so the audit log
//! records how far each run got, and a commit whose fate is unknown is never sent again.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    actions::{
        action::{Action, Done, InDoubt, Job, Preview, check_bucket},
        restock::Restock,
    },
    arbiter::{Held, Spot},
    config::{attach::Negative, template::Statement},
    domain::{
        BucketNo, Units,
        ids::{OpId, SaleId},
        text,
        text::language::tr,
    },
    foreign::{Figures, Foreign},
    stores::Stores,
};

pub const COMMITTING: &str = "committing";
pub const COMMITTED: &str = "committed";
pub const ROLLED_BACK: &str = "rolled_back";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RestockBoth(pub Restock);

#[derive(Serialize, Deserialize)]
pub struct Plan {
    bucket: BucketNo,
    counter: Spot,
    sold: Option<Spot>,
    floor: bool,
    /// For whoever has to settle it.
    pub ledger_stock: Option<Units>,
    pub ledger_sold: Option<Units>,
}

impl Plan {
    pub async fn credit_redis(&self, stores: &Stores, units: Units, op: &OpId) -> Result<()> {
        stores.arbiter.add_once(&self.counter, self.sold.as_ref(), units, self.floor, op).await
    }
}

fn statement(foreign: &Foreign) -> Result<&Statement> {
    foreign.config.ledger.restock.as_ref().context(tr!("this config cannot restock: set [attach.ledger] restock"))
}

impl RestockBoth {
    async fn write_ledger(&self, plan: &Plan, job: &Job<'_>, reached: &str) -> Result<()> {
        let foreign = job.foreign()?;
        let audit = &job.stores.audit;
        let sale = foreign.sale(&self.0.sale).await?;
        let changes = foreign
            .change(statement(foreign)?, &sale, plan.bucket.into(), self.0.units)
            .await
            .context("[attach.ledger] restock")?;
        let rows: u64 = changes.iter().map(|change| change.1).sum();
        let mut to_commit = None;
        for (transaction, changed) in changes {
            if rows == 1 && changed == 1 { to_commit = Some(transaction) } else { transaction.end(false).await? }
        }
        let transaction = to_commit.with_context(|| {
            tr!("the statement changed {rows} rows and not exactly one, so it was rolled back", rows)
        })?;
        if !audit.advance(job.author, job.op, reached, COMMITTING).await? {
            bail!(InDoubt(tr!("another run of this operation is under way")));
        }
        transaction.end(true).await.map_err(|error| InDoubt(format!("{error:#}")))?;
        audit
            .advance(job.author, job.op, COMMITTING, COMMITTED)
            .await
            .map_err(|error| InDoubt(format!("{error:#}")))?;
        Ok(())
    }
}

impl Action for RestockBoth {
    const NAME: &str = Restock::NAME;
    const ATTACHED: bool = true;
    type Plan = Plan;

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.0.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Plan, Preview)> {
        let foreign = job.foreign()?;
        let arbiter = &job.stores.arbiter;
        let Restock { sale: id, units, bucket } = &self.0;
        statement(foreign)?;
        let sale = foreign.sale(id).await?;
        let redis = foreign.in_redis(std::slice::from_ref(&sale)).await?.remove(0);
        let sql = foreign.in_sql(&sale).await?;
        check_bucket(id, redis.buckets.len() as BucketNo, *bucket)?;
        let emptiest =
            (0..).zip(&redis.buckets).filter_map(|(bucket, stock)| Some((stock.clone().ok()?, bucket))).min();
        let bucket = bucket.or(emptiest.map(|found| found.1)).unwrap_or(0);
        let before = redis.buckets[usize::from(bucket)]
            .clone()
            .map_err(|why| anyhow!(tr!("{why}, and a restock never creates or replaces a key", why)))?;

        let (counter, sold) = foreign.stock_spots(&sale, bucket);
        let floor = foreign.config.redis.negative == Negative::SoldOut;
        let held = arbiter
            .inspect(&[Some(counter.clone()), sold.clone()].into_iter().flatten().collect::<Vec<Spot>>())
            .await?;
        ensure!(
            matches!(held[0], Held::Number(_)),
            tr!("{counter} is a list, and only the sale's own system knows what belongs in it", counter)
        );
        // Where stock counts up, the key holds the total and not what is left.
        let label = if sold.is_some() { tr!("in Redis") } else { counter.to_string() };
        let sold = sold.filter(|sold| floor && arbiter.can_write_together(&counter, sold));
        if let (true, None, [Held::Number(total), Held::Number(taken)]) = (floor, &sold, held.as_slice()) {
            ensure!(
                taken <= total,
                tr!("the sold counter is past the total and in another slot, so the two cannot be corrected together")
            );
        }
        let sample = Figures { redis: Some(&redis), sql: Some(&sql), queues: &[] }.sample();
        let ledger_stock = sample.ledger_stock.map(|stocks| stocks.iter().sum());
        let mut preview = Preview::new(tr!("Restock {sale} with {units}", sale = id, units = text::units(*units)))
            .count(label, Some(before), *units);
        if ledger_stock.is_some() {
            preview = preview.count(tr!("in ledger"), ledger_stock, *units);
        }
        let preview =
            preview.note_if(true, tr!("If the application caches \"sold out\", clear that too: a restock cannot."));
        Ok((Plan { bucket, counter, sold, floor, ledger_stock, ledger_sold: sample.sold }, preview))
    }

    async fn apply(&self, plan: Plan, job: &Job<'_>) -> Result<Done> {
        let earlier = job.stores.audit.find(job.op).await?.context("the intent is gone")?;
        match earlier.step() {
            COMMITTED => {}
            COMMITTING => bail!(InDoubt(tr!(
                "an earlier run was cut off while the ledger committed, so its SQL is not sent again: run `stockroom settle {seq}`",
                seq = earlier.seq
            ))),
            reached => {
                (job.progress)(tr!("writing to the ledger"));
                self.write_ledger(&plan, job, reached).await?;
            }
        }
        (job.progress)(tr!("crediting Redis"));
        let credited = plan.credit_redis(job.stores, self.0.units, job.op).await;
        credited.map_err(|error| {
            InDoubt(tr!("the ledger has the units, and Redis may not: {error}", error = format!("{error:#}")))
        })?;
        Ok(tr!("Added {units} to {sale}.", units = text::units(self.0.units), sale = self.0.sale).into())
    }
}
