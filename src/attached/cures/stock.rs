//! Restocks and withdrawals. Redis must never hold units that the ledger lacks, so a restock changes it last and a
//! withdrawal first. The shop's SQL has no operation id, so the audit log records how far each run got, and a commit
//! whose outcome is unknown is never retried.

use serde::{Deserialize, Serialize};

use super::{
    counter::{Counter, Move},
    lease::Lease,
};
use crate::{
    attached::{
        AttachedStores,
        collect::now,
        figures::{InRedis, Listed},
        model::notes::Event,
        redis::{Held, Location},
    },
    capabilities::{
        prelude::*,
        stock::{Restockable, Settleable, StockChange},
    },
    config::statement::Statement,
    domain::{accountability::lifecycle::Outcome, no_answer::InDoubt, sale::check_bucket, text::figure},
    records::audit::{Forbidden, Permit, Step},
};

/// The actions that can be interrupted after changing only one of the two stores.
pub const ACTIONS: [&str; 3] = ["restock", "withdraw", "undo"];

#[derive(Serialize, Deserialize)]
struct Plan {
    bucket: BucketNo,
    #[serde(flatten)]
    place: Counter,
    /// The ledger's stock at planning time, shown to the person who runs `settle`.
    ledger_stock: Option<Units>,
    ledger_sold: Option<Units>,
}

fn in_doubt(error: anyhow::Error) -> InDoubt {
    InDoubt(Forbidden::sentence_of(&error))
}

fn apart(error: anyhow::Error) -> InDoubt {
    InDoubt(sentence!("the ledger has the units, and Redis may not: {error}", error = Sentence::of_error(&error)))
}

impl AttachedStores {
    fn restock_statement(&self) -> Result<&Statement> {
        self.config
            .ledger
            .restock
            .as_ref()
            .context(sentence!("this config cannot change the ledger's stock: set [attach.ledger] restock"))
    }

    /// `units` is below zero for a withdrawal.
    async fn plan_change(
        &self,
        sale: &Listed,
        redis: &InRedis,
        bucket: BucketNo,
        place: Counter,
        units: Units,
        preview: Preview,
    ) -> Result<(SystemPlan, Preview)> {
        let ledger = self.in_sql(sale).await?.observed(Some(redis));
        let ledger_stock = ledger.column.map(|stocks| stocks.iter().sum());
        // Where stock counts up, the key holds the total and not what is left.
        let label = if self.config.redis.stock.sold.is_some() {
            sentence!("in Redis")
        } else {
            place.counter.to_string().into()
        };
        let mut preview = preview.count(label, redis.buckets[usize::from(bucket)].clone().ok(), units);
        if ledger_stock.is_some() {
            preview = preview.count(sentence!("in ledger"), ledger_stock, units);
        }
        Ok((SystemPlan::of(Plan { bucket, place, ledger_stock, ledger_sold: ledger.sold }), preview))
    }

    async fn sale_to_change(&self, id: &SaleId, bucket: Option<BucketNo>) -> Result<(Listed, InRedis)> {
        self.restock_statement()?;
        let sale = self.sale(id).await?;
        let redis = self.sale_in_redis(&sale).await?;
        check_bucket(id, redis.buckets.len() as BucketNo, bucket)?;
        Ok((sale, redis))
    }

    /// Changes both stores at most once per operation. `units` is negative for a withdrawal.
    async fn change_stock(&self, id: &SaleId, units: Units, plan: &Plan, work: &Work<'_>) -> Result<()> {
        // The audit log has the steps of earlier runs, and this run reports any step whose outcome is unknown.
        work.accounts_for_earlier_runs();
        let change = async |lease: &Lease| {
            let was_sold_out =
                self.sale_in_redis(&self.last_listed(id)).await.is_ok_and(|redis| redis.observed().stock() == 0);
            let began_at = now();
            self.change_both(id, units, plan, work.permit, lease).await?;
            // The stock has changed either way. A flag that stays set becomes a finding, which a repair cures.
            if let Err(error) = self.clear_sold_out(&self.last_listed(id)).await {
                tracing::warn!("cannot clear the sold-out flag of {id}: {error:#}");
            }
            let (at, event) =
                if units > 0 { (began_at, Event::Restocked { was_sold_out }) } else { (now(), Event::Adjusted) };
            self.note(std::slice::from_ref(id), at, &event).await;
            Ok(())
        };
        self.leased(std::slice::from_ref(id), change).await
    }

    async fn change_both(&self, id: &SaleId, units: Units, plan: &Plan, permit: &Permit, lease: &Lease) -> Result<()> {
        let op = permit.heading().op_id.parse()?;
        match self.change_ledger(id, units, plan, permit, lease).await {
            Ok(()) => self.finish_in_redis(units, plan, &op).await,
            Err(error) if error.is::<InDoubt>() => Err(error),
            // Another run may be using the withdrawn units, so only `settle` returns them to Redis.
            Err(error) if units < 0 && plan.place.has_moved(&self.redis, &op).await.map_err(apart)? => {
                Err(apart(error).into())
            }
            Err(error) => Err(error),
        }
    }

    /// Returns once their ledger has the change, from this run or an earlier one.
    async fn change_ledger(
        &self,
        id: &SaleId,
        units: Units,
        plan: &Plan,
        permit: &Permit,
        lease: &Lease,
    ) -> Result<()> {
        let op = permit.heading().op_id.parse()?;
        let audit = &self.audit;
        let operation = audit.find(&op).await.map_err(in_doubt)?.context("the intent is gone")?;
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
        let rows: u64 = changes.iter().map(|(_, rows)| rows).sum();
        let mut to_commit = None;
        for (transaction, changed) in changes {
            if rows == 1 && changed == 1 { to_commit = Some(transaction) } else { transaction.end(false).await? }
        }
        let transaction = to_commit.with_context(|| {
            sentence!("the statement changed {rows} rows and not exactly one, so it was rolled back", rows)
        })?;
        lease.check()?;
        if units < 0 {
            let taken = plan.place.apply(&self.redis, Move::Withdraw(-units), &op).await?;
            ensure!(taken == units, sentence!("buyers got those units first, and nothing was withdrawn"));
        }
        if !audit.advance(permit, operation.detail.step, Step::Committing).await.map_err(in_doubt)? {
            bail!(InDoubt(sentence!("another run of this operation is under way")));
        }
        transaction.end(true).await.map_err(in_doubt)?;
        audit.advance(permit, Some(Step::Committing), Step::Committed).await.map_err(in_doubt)?;
        Ok(())
    }

    /// Runs after the ledger has committed. If it fails, the stores differ until a repeat or `settle`.
    async fn finish_in_redis(&self, units: Units, plan: &Plan, op: &OpId) -> Result<()> {
        if units < 0 {
            return Ok(());
        }
        Ok(plan.place.restock(&self.redis, units, op).await.map_err(apart)?)
    }

    /// Fails if a stock change of this sale is in doubt, because a half-applied change looks like drift.
    pub(super) async fn check_stock_is_settled(&self, sale: &SaleId) -> Result<()> {
        let changes = self.audit.since(0, &ACTIONS).await?;
        match changes.iter().find(|change| change.names(sale) && change.outcome == Outcome::InDoubt) {
            Some(change) => bail!(sentence!(
                "audit record {seq} is between the two stores: wait for it, or run `stockroom settle {seq}`",
                seq = change.seq
            )),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Restockable for AttachedStores {
    async fn plan_restock(&self, change: StockChange<'_>, preview: Preview) -> Result<(SystemPlan, Preview)> {
        let StockChange { sale: id, units, bucket } = change;
        let (sale, redis) = self.sale_to_change(id, bucket).await?;
        let emptiest =
            (0..).zip(&redis.buckets).filter_map(|(bucket, stock)| Some((stock.clone().ok()?, bucket))).min();
        let bucket = bucket.or(emptiest.map(|found| found.1)).unwrap_or(0);
        redis.buckets[usize::from(bucket)]
            .clone()
            .map_err(|why| sentence!("{why}, and a restock never creates or replaces a key", why))?;
        let Counter { counter, sold, floor, is_deleted_at_zero } = self.counter_as_mapped(&sale, bucket)?;
        let spots: Vec<Location> = [counter.clone()].into_iter().chain(sold.clone()).collect();
        let held = self.redis.inspect(&spots).await?;
        ensure!(
            matches!(held[0], Held::Number(_)) || (held[0] == Held::Missing && is_deleted_at_zero),
            sentence!("{counter} is a list, and only the sale's own system knows what belongs in it", counter)
        );
        let sold = sold.filter(|sold| floor && self.redis.can_write_together(&counter, sold));
        if let (true, None, [Held::Number(total), Held::Number(taken)]) = (floor, &sold, held.as_slice()) {
            ensure!(
                taken <= total,
                sentence!(
                    "the sold counter is past the total and in another slot, so the two cannot be corrected together"
                )
            );
        }
        let preview = preview
            .note_if(
                redis.parked().is_some(),
                sentence!("The sale is paused, so these units are parked with the rest."),
            )
            .note(match self.config.redis.sold_out {
                Some(_) => sentence!("The shop's sold-out flag is cleared too."),
                None => sentence!("If the application caches \"sold out\", clear that too: a restock cannot."),
            });
        self.plan_change(&sale, &redis, bucket, Counter { counter, sold, floor, is_deleted_at_zero }, units, preview)
            .await
    }

    async fn plan_withdrawal(&self, change: StockChange<'_>, preview: Preview) -> Result<(SystemPlan, Preview)> {
        let StockChange { sale: id, units, bucket } = change;
        let (sale, redis) = self.sale_to_change(id, bucket).await?;
        let fullest = (0..).zip(&redis.buckets).filter_map(|(bucket, stock)| Some((stock.clone().ok()?, bucket))).max();
        let bucket = bucket.or(fullest.map(|found| found.1)).unwrap_or(0);
        let available = redis.buckets[usize::from(bucket)].clone()?.max(0);
        let wanted = text::units(units);
        let n = text::count(available);
        ensure!(
            available >= units,
            match redis.buckets.len() {
                1 => sentence!("cannot withdraw {wanted}: Redis has only {n} to give", wanted, n),
                _ => sentence!(
                    "cannot withdraw {wanted} at once: bucket {bucket} has only {n} to give",
                    wanted,
                    bucket,
                    n
                ),
            }
        );
        self.plan_change(&sale, &redis, bucket, self.counter(&sale, bucket)?, -units, preview).await
    }

    async fn restock(&self, change: StockChange<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        self.change_stock(change.sale, change.units, &plan.read()?, work).await.map(|()| change.added())
    }

    async fn withdraw(&self, change: StockChange<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        self.change_stock(change.sale, -change.units, &plan.read()?, work).await.map(|()| change.taken(change.units))
    }

    fn chosen_bucket(&self, plan: &SystemPlan) -> Option<BucketNo> {
        plan.read::<Plan>().ok().map(|plan| plan.bucket)
    }
}

#[async_trait]
impl Settleable for AttachedStores {
    async fn follow_ledger(&self, units: Units, plan: &SystemPlan, op: &OpId, ledger_has_it: bool) -> Result<()> {
        let plan: Plan = plan.read()?;
        match ledger_has_it {
            true => self.finish_in_redis(units, &plan, op).await,
            false if units > 0 => Ok(()),
            false => Ok(plan.place.apply(&self.redis, Move::Revert, op).await.map(drop).map_err(apart)?),
        }
    }

    /// Compares stock plus orders before and after. Only a restock or a withdrawal changes that sum.
    async fn evidence(&self, id: &SaleId, units: Units, plan: &SystemPlan) -> Result<Sentence> {
        let plan: Plan = plan.read()?;
        let sale = self.sale(id).await?;
        let redis = self.sale_in_redis(&sale).await.ok();
        let now = self.in_sql(&sale).await?.observed(redis.as_ref());
        let in_redis = redis.and_then(|redis| redis.stocks()).map(|stocks| stocks.iter().sum());
        let column: Option<Units> = now.column.as_ref().map(|stocks| stocks.iter().sum());
        let stores = sentence!(
            "Redis has {a} left, and the ledger {b}.",
            a = figure(in_redis),
            b = figure(column.or(now.unsold()))
        );
        let with_orders =
            |stock: Option<Units>, sold: Option<Units>| figure(stock.map(|stock| stock + sold.unwrap_or(0)));
        let before = with_orders(plan.ledger_stock, plan.ledger_sold);
        let after = with_orders(column, now.sold);
        let asked = match units {
            1.. => sentence!("The restock was of {units}.", units = text::units(units)),
            _ => sentence!("The withdrawal was of {units}.", units = text::units(-units)),
        };
        let change = match now.sold {
            Some(_) => sentence!("The ledger's stock plus its orders was {before}, and is {after}.", before, after),
            None => {
                sentence!("The ledger's stock was {before}, and is {after}; sales since then lower it.", before, after)
            }
        };
        Ok(Sentence::list([asked, change, stores], " "))
    }
}
