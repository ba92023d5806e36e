//! A restock goes to the ledger first. A withdrawal leaves Redis first, so that no buyer gets what the ledger lacks.

use crate::{
    capabilities::{
        prelude::*,
        stock::{Restockable, StockChange},
    },
    domain::{
        ids::{BucketKey, Epoch},
        limits,
        no_answer::NoAnswer,
        sale::check_bucket,
        stock::{bucket::State, spread},
    },
    native::NativeStores,
};

/// The plan of a withdrawal: each bucket, with its epoch at that time and its share of the units.
type Shares = Vec<(BucketNo, Epoch, Units)>;

/// What an operation has taken from a bucket, in the epochs that a repair has closed and in the open one.
struct Tally {
    closed: Units,
    open: Units,
}

/// The ledger's total is final for a closed epoch. For the open epoch, Redis may have debits not yet booked.
async fn tally(stores: &NativeStores, key: &BucketKey, open: Epoch, op: &OpId) -> Result<Tally> {
    let booked = stores.ledger.withdrawn(key, op).await?;
    let in_redis = stores.redis.withdrawn(key, open, op).await?;
    Ok(Tally {
        closed: booked.range(..open).map(|(_, units)| units).sum(),
        open: booked.get(&open).copied().unwrap_or(0).max(in_redis),
    })
}

#[async_trait]
impl Restockable for NativeStores {
    async fn plan_restock(&self, change: StockChange<'_>, preview: Preview) -> Result<(SystemPlan, Preview)> {
        let ledger = self.ledger.sale(change.sale).await?;
        check_bucket(change.sale, ledger.sale.buckets, change.bucket)?;
        let total = ledger.sum(|book| book.allotted);
        ensure!(
            total + change.units <= limits::UNITS,
            sentence!("a sale holds at most {units}", units = text::units(limits::UNITS))
        );
        let slots = self.redis.read_sale(&ledger.sale).await.map(|read| read.0).unwrap_or_default();
        let in_redis = |bucket: BucketNo| Some(slots.get(usize::from(bucket))?.state()?.stock);
        let stocks: Vec<Units> =
            (0..).zip(&ledger.books).map(|(bucket, book)| in_redis(bucket).unwrap_or(book.stock())).collect();
        let shares: Vec<(BucketNo, Units)> = match change.bucket {
            Some(bucket) => vec![(bucket, change.units)],
            None => (0..).zip(spread::fill(&stocks, change.units)).filter(|share| share.1 > 0).collect(),
        };
        let is_closed = ledger.sale.rules.closed;
        let preview = preview
            .count(sentence!("total"), Some(total), change.units)
            .count(sentence!("in Redis"), (0..ledger.sale.buckets).map(in_redis).sum(), change.units)
            .buckets(shares.iter().map(|(bucket, units)| (*bucket, in_redis(*bucket), *units)))
            .note_if(is_closed, sentence!("The sale is closed, so these units will not sell."))
            .assuming(sentence!("state"), if is_closed { sentence!("closed") } else { sentence!("open") });
        Ok((SystemPlan::of(shares), preview))
    }

    async fn restock(&self, change: StockChange<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        let shares: Vec<(BucketNo, Units)> = plan.read()?;
        let credits = self.guarded_commit(self.ledger.restock(change.sale, &shares, work.op)).await?;
        work.say(tr!("crediting Redis"));
        Ok(match self.redis.credit(&credits).await {
            Ok(0) => change.added(),
            _ => Done::from(sentence!(
                "Added {units} to {sale} in the ledger. Redis cannot take them all yet, and gets them once it can.",
                units = text::units(change.units),
                sale = change.sale,
            )),
        })
    }

    async fn plan_withdrawal(&self, change: StockChange<'_>, preview: Preview) -> Result<(SystemPlan, Preview)> {
        let ledger = self.ledger.sale(change.sale).await?;
        check_bucket(change.sale, ledger.sale.buckets, change.bucket)?;
        let slots = self.redis.read_sale(&ledger.sale).await?.0;
        let sound = |state: &&State| state.is_sound();
        let stocks: Vec<Units> = (0..)
            .zip(slots.iter().zip(&ledger.books))
            .map(|(bucket, (slot, book))| {
                let state =
                    slot.matching(book).filter(sound).filter(|_| change.bucket.is_none_or(|only| only == bucket));
                state.map_or(0, |state| state.stock.min(book.stock()).max(0))
            })
            .collect();
        let available = stocks.iter().sum::<Units>();
        let wanted = text::units(change.units);
        ensure!(
            available >= change.units,
            sentence!("cannot withdraw {wanted}: Redis has only {n} to give", wanted, n = text::count(available))
        );
        let shares = (0..).zip(&ledger.books).zip(spread::drain(&stocks, change.units));
        let plan: Shares =
            shares.filter(|share| share.1 > 0).map(|((bucket, book), units)| (bucket, book.epoch, units)).collect();
        let preview = preview
            .count(sentence!("total"), Some(ledger.sum(|book| book.allotted)), -change.units)
            .count(
                sentence!("in Redis"),
                slots.iter().map(|slot| slot.state().map(|state| state.stock)).sum(),
                -change.units,
            )
            .buckets(plan.iter().map(|(bucket, _, units)| (*bucket, Some(stocks[usize::from(*bucket)]), -units)));
        Ok((SystemPlan::of(plan), preview))
    }

    async fn withdraw(&self, change: StockChange<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        let ledger = self.ledger.sale(change.sale).await?;
        self.check_primaries(&ledger).await?;
        let mut taken = 0;
        let mut refusal = None;
        for (bucket, planned_in, share) in plan.read::<Shares>()? {
            let key = change.sale.bucket(bucket);
            let epoch = ledger.books[usize::from(bucket)].epoch;
            // A repair deletes the marker that makes a debit idempotent, so subtract what earlier epochs withdrew.
            let closed = if epoch == planned_in { 0 } else { tally(self, &key, epoch, work.op).await?.closed };
            taken += closed
                + match self.redis.debit(&key, epoch, work.op, share - closed, None).await {
                    Ok(units) => units,
                    Err(error) if error.is::<NoAnswer>() => return Err(error),
                    // If one bucket refuses, continue with the others.
                    Err(error) => {
                        refusal.get_or_insert(error);
                        self.ledger.withdrawn(&key, work.op).await?.get(&epoch).copied().unwrap_or(0)
                    }
                };
            if taken > 0 {
                work.reached(change.taken(taken));
            }
        }
        work.accounts_for_earlier_runs();
        if let Some(refusal) = refusal.filter(|_| taken < change.units) {
            return Err(refusal);
        }
        ensure!(taken > 0, sentence!("buyers got those units first, and nothing was withdrawn"));
        let is_booked = self.wait_until_persisted(&ledger.sale, work).await;
        let Done { summary, result } = change.taken(taken);
        let summary = summary
            .then_if(
                taken < change.units,
                sentence!(" Buyers got the other {n} first.", n = text::count(change.units - taken)),
            )
            .then_if(!is_booked, sentence!(" They count as in flight until the writer books them."));
        Ok(Done { summary, result })
    }

    async fn withdrawn(&self, change: StockChange<'_>, plan: &SystemPlan, op: &OpId) -> Result<Units> {
        let books = self.ledger.sale(change.sale).await?.books;
        let mut units = 0;
        for (bucket, ..) in plan.read::<Shares>()? {
            let taken = tally(self, &change.sale.bucket(bucket), books[usize::from(bucket)].epoch, op).await?;
            units += taken.closed + taken.open;
        }
        Ok(units)
    }
}
