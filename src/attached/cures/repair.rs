//! Changes Redis as the model allows: its stock, its buyers, and the messages that a stream's consumers hold. Each run
//! examines the sale again, and does no more than its plan, so one that was cut off can be repeated.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{counter::Move, held_back, lease::Lease, scope, unsaved};
use crate::{
    attached::{
        AttachedStores,
        collect::now,
        figures::Listed,
        model::{
            Aim, Repair, Scope, Slot,
            notes::{Ending, Event},
            observation::Position,
        },
    },
    capabilities::{
        cures::{CureRequest, Repairable},
        prelude::*,
    },
    domain::{
        drift::finding::{Cure, Finding, Origin},
        limits,
        sale::check_bucket,
        sorting::MergeSort,
        stock::spread,
    },
    records::audit::Found,
};

/// The plan as the audit log stores it, with the findings that it cures.
#[derive(Serialize, Deserialize)]
struct Stored {
    attached: Plan,
    findings: Vec<Finding>,
    at: DateTime<Utc>,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    found: Found,
    #[serde(flatten)]
    repaired: Repaired,
}

#[derive(Default, Serialize, Deserialize)]
struct Plan {
    /// The most that Redis gains or loses.
    correction: Units,
    /// The sorted names of the orders to free or acknowledge. A name is the order's id, or else its buyer.
    buyers: Vec<String>,
    /// The sorted buyers to put back, who have an order but are missing from Redis.
    #[serde(default)]
    restore: Vec<String>,
    /// Those buyers are too many to list, so the plan is for every such buyer.
    #[serde(default)]
    restores_all: bool,
}

#[derive(Default, Serialize)]
struct Repaired {
    freed: usize,
    moved: Units,
    acknowledged: usize,
    restored: usize,
    cleared_sold_out: bool,
    /// The part of the excess that could not be removed because it was already sold.
    sold_already: Units,
}

impl Repaired {
    fn is_nothing(&self) -> bool {
        self.freed + self.acknowledged + self.restored == 0 && self.moved == 0 && !self.cleared_sold_out
    }

    fn summary(&self) -> Sentence {
        let units = text::units(self.moved.abs());
        let n = |count: usize| text::count(count as i64);
        let parts = [
            (self.moved > 0).then(|| sentence!("Put {units} back in Redis.", units)),
            (self.moved < 0).then(|| sentence!("Took {units} out of Redis.", units)),
            (self.freed > 0).then(|| sentence!("Buyers who may order again: {n}.", n = n(self.freed))),
            (self.restored > 0).then(|| sentence!("Buyers put back in Redis: {n}.", n = n(self.restored))),
            (self.acknowledged > 0).then(|| sentence!("Messages acknowledged: {n}.", n = n(self.acknowledged))),
            self.cleared_sold_out.then(|| sentence!("Cleared the shop's sold-out flag.")),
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
    fn of(repair: &Repair) -> Self {
        let freed = repair.free.iter().map(|freed| freed.name.clone());
        let mut buyers: Vec<String> = freed.chain(repair.acknowledge.iter().map(|(name, _)| name.clone())).collect();
        buyers.merge_sort();
        let restores_all = repair.restore.len() > limits::ORDERS_PER_OPERATION;
        let restore = repair.restore.iter().filter(|_| !restores_all).map(|(buyer, _)| buyer.clone()).collect();
        Self { correction: repair.change, buyers, restore, restores_all }
    }

    fn restores(&self, buyer: &String) -> bool {
        self.restores_all || self.restore.binary_search(buyer).is_ok()
    }

    /// Limits a recomputed change to what was planned. The units of the orders that it frees are always allowed.
    fn bound(&self, fresh: &Repair) -> Units {
        fresh.change.clamp(self.correction.min(0), self.correction.max(fresh.freed_units))
    }
}

impl AttachedStores {
    /// Splits `units` among the buckets, preferring those that differ from the ledger. Returns (bucket, stock, share).
    async fn shares(
        &self,
        sale: &Listed,
        units: Units,
        only: Option<BucketNo>,
    ) -> Result<Vec<(BucketNo, Option<Units>, Units)>> {
        let redis = self.sale_in_redis(sale).await?;
        check_bucket(&sale.id, redis.buckets.len() as BucketNo, only)?;
        if units == 0 {
            return Ok(Vec::new());
        }
        let observed = redis.observed();
        observed.unread.map_or(Ok(()), Err)?;
        let stocks: Vec<Units> = observed.buckets.iter().map(|stock| stock.unwrap_or(0)).collect();
        let ledger =
            self.in_sql(sale).await?.observed(Some(&redis)).column.filter(|ledger| ledger.len() == stocks.len());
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
        let shares = (0..).zip(redis.buckets).zip(sizes).filter(|(_, size)| *size > 0);
        Ok(shares.map(|((bucket, stock), size)| (bucket, stock.ok(), size * units.signum())).collect())
    }

    async fn examine_for_repair(&self, sale: &Listed, scope: &Scope) -> Result<(Repair, Vec<Finding>)> {
        let since = self.examine(std::slice::from_ref(&sale.id), Aim::Cure, self.deadline()).await?;
        let model = self.model.lock();
        let assessment = model.assess(&sale.id, Some(since), now());
        Ok((model.plan_repair(&sale.id, scope, now()), assessment.drift.into_iter().chain(assessment.losses).collect()))
    }

    pub(super) async fn acknowledge(&self, position: &Position) -> Result<()> {
        self.log(position.queue)?.1.acknowledge(&position.partition, position.offset).await
    }

    /// Gives back the messages that a cure took from a queue in order to remove some.
    pub(super) async fn release_queues(&self) {
        for (_, _, log) in self.logs() {
            log.release().await;
        }
    }

    /// Steps that cannot put units on sale run first, so that an interrupted repair cannot oversell.
    async fn apply_repair(
        &self,
        sale: &Listed,
        only: Option<BucketNo>,
        repair: &Repair,
        lease: &Lease,
        so_far: &(impl Fn(&Repaired) + Sync),
    ) -> Result<Repaired> {
        let mut repaired = Repaired::default();
        let keys = self.buyer_keys(sale).await?;
        let shares = self.shares(sale, repair.change, only).await?;
        lease.check()?;
        if let Some(key) = keys.first().filter(|_| !repair.restore.is_empty()) {
            let usual = self.model.lock().collection_of_buyers();
            self.redis.add_buyers(key, &repair.restore, usual).await?;
            repaired.restored = repair.restore.len();
            so_far(&repaired);
        }
        for (_, position) in &repair.acknowledge {
            self.acknowledge(position).await?;
            repaired.acknowledged += 1;
            so_far(&repaired);
        }
        if !repair.free.is_empty() {
            for position in repair.free.iter().flat_map(|freed| &freed.held) {
                self.acknowledge(position).await?;
            }
            self.release_queues().await;
            lease.check()?;
            self.free_buyers(sale, &repair.free).await?;
            let slots: Vec<Slot> = repair.free.iter().map(|freed| freed.slot.clone()).collect();
            self.model.lock().end(&sale.id, &slots, Ending::Freed, now());
            repaired.freed = slots.len();
            so_far(&repaired);
            ensure!(self.save_notes().await, unsaved());
        }
        if repair.loads {
            self.create_counters(sale).await?;
        }
        let moves = async {
            for (bucket, _, share) in shares {
                lease.check()?;
                repaired.moved +=
                    self.counter(sale, bucket)?.apply(&self.redis, Move::Repair(share), &OpId::random()).await?;
                so_far(&repaired);
            }
            repaired.cleared_sold_out = self.clear_sold_out(sale).await?;
            anyhow::Ok(())
        };
        let moved = moves.await;
        if !repaired.is_nothing() {
            let at = now();
            for event in repair.events() {
                self.note(std::slice::from_ref(&sale.id), at, &event).await;
            }
        }
        repaired.sold_already = repaired.moved - repair.change;
        moved.map(|()| repaired)
    }

    /// Fails if Redis again differs from the ledger in the direction that was just repaired.
    async fn check_repair(&self, id: &SaleId, repair: &Repair) -> Result<()> {
        // The repair still counts as done if the check cannot run.
        if self.examine(std::slice::from_ref(id), Aim::Verdict, self.deadline()).await.is_err() {
            return Ok(());
        }
        let left = self.model.lock().excess(id).unwrap_or(0);
        if left.signum() != -repair.change.signum() {
            return Ok(());
        }
        self.note(std::slice::from_ref(id), now(), &Event::RepairFailed).await;
        bail!(sentence!(
            "Redis is off again, by {units}. Something keeps changing it: find that first.",
            units = text::units(left.abs())
        ))
    }
}

#[async_trait]
impl Repairable for AttachedStores {
    async fn plan_repair(&self, request: &CureRequest<'_>) -> Result<(SystemPlan, Preview)> {
        let CureRequest { sale: id, bucket: only, .. } = *request;
        let scope = &scope(request, None);
        self.check_stock_is_settled(id).await?;
        let at = Utc::now();
        ensure!(
            self.config.has_ledger_stock(),
            sentence!("a repair needs the ledger's stock: map [attach.ledger] stock")
        );
        let sale = self.sale(id).await?;
        self.counter(&sale, 0)?;
        let (repair, findings) = self.examine_for_repair(&sale, scope).await?;
        let shares = self.shares(&sale, repair.change, only).await?;
        let freed: Vec<&str> = repair.free.iter().map(|freed| freed.name.as_str()).collect();
        let is_freed =
            |finding: &Finding| finding.orders.iter().chain(&finding.buyers).any(|name| freed.contains(&name.as_str()));
        let (cured, others): (Vec<Finding>, Vec<Finding>) =
            findings.into_iter().partition(|finding| match finding.origin {
                Origin::LostMessages => is_freed(finding),
                _ => finding.action == Cure::Repair && !repair.is_nothing(),
            });
        let changes = shares.iter().map(|(bucket, stock, share)| {
            let before = stock.unwrap_or(0);
            (*bucket, Some(before), *share.max(&-before.max(0)))
        });
        let plan = Plan::of(&repair);
        let preview = Preview::new(sentence!("Repair {sale} from the ledger", sale = id))
            .buckets(changes)
            .note_if(repair.is_nothing() && repair.held.is_empty(), sentence!("Nothing needs repair."))
            .note_if(
                repair.loads,
                sentence!("The stock key is created again, so buyers can order even if the sale has not opened."),
            )
            .note_if(
                self.config.redis.sold_out.is_some() && (repair.clears_flag || repair.change > 0),
                sentence!("The shop's sold-out flag is cleared too."),
            )
            .note_if(
                !freed.is_empty(),
                sentence!(
                    "These orders are given up, and their buyers may order again: {names}.",
                    names = text::some_of(&freed)
                ),
            )
            .note_if(
                repair.change.max(0) < repair.freed_units && !freed.is_empty(),
                sentence!(
                    "Redis gets {some} of their {all} back. The rest are on sale already, or may belong to orders that are still on their way.",
                    some = text::count(repair.change.max(0)),
                    all = text::units(repair.freed_units)
                ),
            )
            .note_if(
                !repair.acknowledge.is_empty(),
                sentence!(
                    "These orders have their rows, and their messages will be acknowledged: {names}.",
                    names = text::some_of(repair.acknowledge.iter().map(|(name, _)| name))
                ),
            )
            .note_if(
                !repair.restore.is_empty(),
                sentence!(
                    "These buyers have an order, and are put back in Redis: {names}.",
                    names = text::some_of(repair.restore.iter().map(|(buyer, _)| buyer))
                )
                .then_if(plan.restores_all, sentence!(" So is any other such buyer who is missing when it runs.")),
            )
            .note_if(
                others.iter().any(|finding| finding.origin == Origin::LostMessages)
                    && !scope.frees
                    && repair.held.is_empty(),
                sentence!(
                    "Lost orders that have a message are left for a replay. To give them up, use --free."
                ),
            );
        let preview = repair.held.iter().fold(preview, |preview, held| preview.note(held.sentence()));
        Ok((SystemPlan::of(Stored { attached: plan, findings: cured, at }), preview))
    }

    /// Fails if anything was held back, after applying the rest.
    async fn repair(&self, request: &CureRequest<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        let CureRequest { sale: id, bucket: only, .. } = *request;
        let Stored { attached: plan, findings, at } = plan.read()?;
        let so_far = |repaired: &Repaired| work.reached(Done::with(repaired.summary(), repaired));
        let sale = self.sale(id).await?;
        let scope = scope(request, Some(plan.buyers.clone()));
        let apply = async |lease: &Lease| {
            let fresh = self.examine_for_repair(&sale, &scope).await?.0;
            self.check_stock_is_settled(id).await?;
            let change = plan.bound(&fresh);
            let is_whole = change == fresh.change && fresh.held.is_empty() && scope.orders.is_empty();
            let restore = fresh.restore.iter().filter(|(buyer, _)| plan.restores(buyer)).cloned().collect();
            let repair = Repair { change, restore, loads: fresh.loads && change > 0, ..fresh };
            let repaired = self.apply_repair(&sale, only, &repair, lease, &so_far).await?;
            if is_whole
                && repair.is_proved
                && repaired.moved != 0
                && repaired.sold_already == 0
                && (repair.change < 0 || repair.change != repair.freed_units)
            {
                self.check_repair(id, &repair).await?;
            }
            held_back(&repair.held).map_or(Ok(repaired), |why| Err(why.into()))
        };
        let repaired = self.leased(std::slice::from_ref(id), apply).await?;
        Ok(Done::with(repaired.summary(), Outcome { found: Found { at, findings }, repaired }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_does_what_is_both_planned_and_still_called_for() {
        let bound = |correction: Units, change: Units, freed_units: Units| {
            Plan { correction, ..Plan::default() }.bound(&Repair { change, freed_units, ..Repair::default() })
        };
        assert_eq!([bound(-40, -40, 1), bound(-40, 0, 0), bound(-40, -90, 0), bound(-40, 25, 0)], [-40, 0, -40, 0]);
        assert_eq!([bound(2, 9, 2), bound(0, 2, 2), bound(-38, 2, 2)], [2, 2, 2]);
    }

    #[test]
    fn a_run_puts_back_only_the_buyers_in_its_plan_unless_they_were_too_many_to_list() {
        let plan = |buyers: usize| {
            let restore = (0..buyers).map(|number| (format!("u{number:05}"), 1)).collect();
            Plan::of(&Repair { restore, ..Repair::default() })
        };
        let restores = |plan: &Plan| ["u00002", "another"].map(|buyer| plan.restores(&buyer.into()));
        assert_eq!([0, 3].map(|buyers| restores(&plan(buyers))), [[false, false], [true, false]]);
        let large = plan(limits::ORDERS_PER_OPERATION + 1);
        assert_eq!((restores(&large), large.restore.len()), ([true, true], 0));
    }
}
