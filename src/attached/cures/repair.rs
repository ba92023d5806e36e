//! Changes Redis by a proved difference, and frees the buyers who have no order and no message. Each run proves the
//! difference again, and does no more than its plan, so one that was cut off can be repeated.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::{MOST_BUYERS, counter::Move};
use crate::{
    attached::{
        AttachedStores,
        figures::{Figures, Listed},
        orders::Exact,
    },
    domain::{
        BucketNo, Units,
        accountability::preview::Preview,
        drift::finding::{Cure, Finding},
        ids::{OpId, SaleId},
        sale::check_bucket,
        stock::spread,
        text::{
            self,
            sentence::{Sentence, sentence},
        },
    },
};

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// What Redis gains, apart from the units of the buyers who are freed.
    correction: Units,
    buyers: Vec<String>,
}

#[derive(Default)]
pub struct Repaired {
    pub freed: i64,
    pub moved: Units,
    /// Of an excess, what buyers have had already.
    pub sold_already: Units,
}

impl Repaired {
    pub fn summary(&self) -> Sentence {
        let units = text::units(self.moved.abs());
        let parts = [
            (self.moved > 0).then(|| sentence!("Put {units} back in Redis.", units)),
            (self.moved < 0).then(|| sentence!("Took {units} out of Redis.", units)),
            (self.freed > 0).then(|| sentence!("Buyers who may order again: {n}.", n = text::count(self.freed))),
            (self.sold_already > 0).then(|| {
                sentence!(
                    "Redis has sold {units} too many already: restock, or cancel orders.",
                    units = text::units(self.sold_already)
                )
            }),
        ];
        match parts.iter().all(Option::is_none) {
            true => sentence!("Nothing needs repair."),
            false => Sentence::list(parts.into_iter().flatten(), " "),
        }
    }
}

impl Plan {
    fn of(exact: &Exact) -> Result<Self> {
        let excess = exact.examined.as_ref().and_then(|examined| examined.excess);
        let excess = excess.filter(|excess| excess.is_proved || excess.units == 0);
        let excess = excess.context(sentence!(
            "the difference cannot be proved under this load: pause the sale, let the queue empty, and repair it then"
        ))?;
        let buyers = exact
            .unsent()
            .into_iter()
            .filter(|_| exact.is_unsent_certain())
            .take(MOST_BUYERS)
            .map(Into::into)
            .collect();
        Ok(Self { correction: -excess.units, buyers })
    }

    /// What is left of it, now that `fresh` is proved. A freed buyer's unit that a run failed to put back is a difference.
    fn within(&self, fresh: Self) -> Self {
        let mut buyers = fresh.buyers;
        buyers.retain(|buyer| self.buyers.binary_search(buyer).is_ok());
        let freed_earlier = (self.buyers.len() - buyers.len()) as Units;
        Self {
            correction: fresh.correction.clamp(self.correction.min(0), self.correction.max(0) + freed_earlier),
            buyers,
        }
    }
}

impl AttachedStores {
    /// Counted by buyers, a buyer's unit is on its way for as long as Redis holds them.
    fn repair_units(&self, correction: Units, freed: usize) -> Units {
        correction + if self.config.counts_by_buyers() { freed as Units } else { 0 }
    }

    /// Each bucket's stock and share. Where the ledger has the same buckets, those that differ from it come first.
    async fn shares(
        &self,
        sale: &Listed,
        units: Units,
        only: Option<BucketNo>,
    ) -> Result<Vec<(BucketNo, Units, Units)>> {
        let redis = self.sale_in_redis(sale).await?;
        let sql = self.in_sql(sale).await?;
        check_bucket(&sale.id, redis.buckets.len() as BucketNo, only)?;
        let stocks: Vec<Units> = redis.buckets.iter().cloned().collect::<Result<_, _>>()?;
        let ledger = Figures { redis: Some(&redis), sql: Some(&sql), queues: &[] }
            .ledger_stocks()
            .filter(|ledger| ledger.len() == stocks.len());
        let gap = |(ledger, redis): (&Units, &Units)| ((ledger - redis) * units.signum()).max(0);
        let gaps: Vec<Units> = ledger.iter().flatten().zip(&stocks).map(gap).collect();
        let held: Vec<Units> = stocks.iter().map(|stock| *stock.max(&0)).collect();
        let sizes = match only {
            Some(only) => {
                (0..stocks.len() as BucketNo).map(|bucket| if bucket == only { units.abs() } else { 0 }).collect()
            }
            None if gaps.iter().sum::<Units>() >= units.abs() => spread::drain(&gaps, units.abs()),
            None if units > 0 => spread::fill(&stocks, units),
            None => spread::drain(&held, held.iter().sum::<Units>().min(-units)),
        };
        Ok((0..)
            .zip(stocks)
            .zip(sizes)
            .filter(|(_, size)| *size > 0)
            .map(|((bucket, stock), size)| (bucket, stock, size * units.signum()))
            .collect())
    }

    /// Also returns the findings that it cures.
    pub async fn plan_repair(&self, id: &SaleId, only: Option<BucketNo>) -> Result<(Plan, Vec<Finding>, Preview)> {
        if let Some(mapping) = self.config.lacks_for_proof() {
            bail!(sentence!("a repair needs a proved difference: map {mapping}", mapping));
        }
        let sale = self.sale(id).await?;
        self.counter(&sale, 0)?;
        let exact = self.exact(&sale).await?;
        let plan = Plan::of(&exact)?;
        let shares = self.shares(&sale, self.repair_units(plan.correction, plan.buyers.len()), only).await?;
        let lost = exact.resendable().count() as i64;
        let preview = Preview::new(sentence!("Repair {sale} from the ledger", sale = id))
            .buckets(shares.iter().map(|(bucket, stock, share)| (*bucket, Some(*stock), *share.max(&-stock.max(&0)))))
            .note_if(plan.correction == 0 && plan.buyers.is_empty(), sentence!("Nothing needs repair."))
            .note_if(
                !plan.buyers.is_empty(),
                sentence!(
                    "These buyers have no order and no message, and may order again: {buyers}.",
                    buyers = text::some_of(&plan.buyers)
                ),
            )
            .note_if(
                !exact.is_unsent_certain(),
                sentence!(
                    "Some buyers seem to have no order. They stay until the queue is seen to be empty, which RabbitMQ shows only with its management API."
                ),
            )
            .note_if(
                lost > 0,
                sentence!("Lost orders that have a message keep their units: {n}. Run replay.", n = text::count(lost)),
            );
        let mut findings: Vec<Finding> =
            exact.lost_findings(&self.config).into_iter().chain(exact.stock_finding()).collect();
        findings.retain(|finding| finding.action == Cure::Repair);
        Ok((plan, findings, preview))
    }

    /// `is_alone` is asked between the proof and the change.
    pub async fn repair(
        &self,
        id: &SaleId,
        only: Option<BucketNo>,
        plan: &Plan,
        is_alone: impl Future<Output = Result<()>>,
        so_far: impl Fn(&Repaired) + Sync,
    ) -> Result<Repaired> {
        let mut repaired = Repaired::default();
        if plan.correction == 0 && plan.buyers.is_empty() {
            return Ok(repaired);
        }
        let sale = self.sale(id).await?;
        let Plan { correction, buyers } = plan.within(Plan::of(&self.exact(&sale).await?)?);
        is_alone.await?;
        // The buyers first: if it stops between the two, Redis holds too little and not too much.
        let buyers: Vec<&str> = buyers.iter().map(String::as_str).collect();
        let freed = self.redis.remove_buyers(&self.buyer_keys(&sale).await?, &buyers).await?.len();
        repaired.freed = freed as i64;
        if freed > 0 {
            so_far(&repaired);
        }
        let units = self.repair_units(correction, freed);
        for (bucket, _, share) in self.shares(&sale, units, only).await? {
            repaired.moved +=
                self.counter(&sale, bucket)?.apply(&self.redis, Move::Repair(share), &OpId::random()).await?;
            so_far(&repaired);
        }
        repaired.sold_already = repaired.moved - units;
        Ok(repaired)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(planned: (Units, &[&str]), fresh: (Units, &[&str])) -> (Units, Vec<String>) {
        let plan = |(correction, buyers): (Units, &[&str])| Plan {
            correction,
            buyers: buyers.iter().map(ToString::to_string).collect(),
        };
        let left = plan(planned).within(plan(fresh));
        (left.correction, left.buyers)
    }

    #[test]
    fn a_run_does_what_is_both_planned_and_still_proved() {
        assert_eq!(left((-40, &["a", "b"]), (-40, &["b", "c"])), (-40, vec!["b".into()]));
        assert_eq!(left((-40, &[]), (0, &[])), (0, vec![]));
        assert_eq!(left((-40, &[]), (-90, &[])), (-40, vec![]));
        assert_eq!(left((-40, &[]), (25, &[])), (0, vec![]));
        assert_eq!(left((0, &["a", "b"]), (2, &[])), (2, vec![]));
    }
}
