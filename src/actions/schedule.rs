//! The keeper's scheduled work, which runs through the action path under the system's name.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::{DateTime, Local, NaiveDate, NaiveTime, Utc};

use super::{
    actor::Actor,
    kinds::{Reconcile, Replay, share},
    merge_every_spool, reopening,
};
use crate::{
    domain::{
        accountability::team::SYSTEM,
        alerts::policy::{Field, Subject},
        drift::finding::Occasion,
        ids::{OpId, SaleId},
        sale::Phase,
        snapshot::{AlertKey, AlertState, SaleView, Snapshot},
        sorting::CollectOrdered,
    },
    native::NativeStores,
    system::{Stores, observer::Observer},
};

const LEASE_TERM: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// About this many idle sales are reconciled in each period.
const IDLE_PER_PERIOD: usize = 16;

struct Memory {
    lost_since: Option<Instant>,
    reconciled_at: Instant,
    /// The sale's sold and paid units at its last reconciliation.
    reconciled: Option<(Option<i64>, Option<i64>)>,
    closing_done: bool,
    day: NaiveDate,
    /// The delay after a failed reconciliation. It is needed because each attempt adds to the audit log.
    rest: Duration,
}

struct Scheduler {
    actor: Actor,
    native: NativeStores,
    id: OpId,
    sales: HashMap<SaleId, Memory>,
    acknowledged: HashSet<AlertKey>,
}

/// The day whose end came last before `at`.
fn ended_day(at: DateTime<Utc>, ends_at: NaiveTime) -> NaiveDate {
    (at.with_timezone(&Local).naive_local() - (ends_at - NaiveTime::MIN)).date()
}

pub async fn run(stores: &Stores, native: &NativeStores) {
    let actor = Actor::of_keeper(stores);
    tokio::join!(reopening::run(&actor, native), on_schedule(actor.clone(), native));
}

async fn on_schedule(actor: Actor, native: &NativeStores) {
    let stores = &actor.stores.clone();
    let mut scheduler = Scheduler {
        actor,
        native: native.clone(),
        id: OpId::random(),
        sales: HashMap::new(),
        acknowledged: HashSet::new(),
    };
    let mut observer = Observer::start(stores, Duration::from_secs(1));
    observer.keep_alerts(stores);
    while observer.snapshots.changed().await.is_ok() {
        let snapshot = observer.snapshots.borrow_and_update().clone();
        if let Err(error) = scheduler.step(&snapshot).await {
            tracing::warn!("a scheduled action failed: {error:#}");
        }
    }
}

impl Scheduler {
    async fn step(&mut self, snapshot: &Snapshot) -> Result<()> {
        // Each machine has a spool of its own, so this needs no lease.
        if snapshot.sources.ledger.is_up() {
            merge_every_spool(&self.actor.stores).await?;
        }
        let stores_up = snapshot.sources.named().iter().all(|source| source.1.is_up());
        if !stores_up
            || snapshot.halt.is_some()
            || !self.native.redis.lease("scheduler", self.id.as_str(), LEASE_TERM).await?
        {
            return Ok(());
        }
        let mut result = self.end_acknowledgements(snapshot).await;
        self.meet(snapshot).await?;
        let open = snapshot.sales.iter().filter(|sale| sale.phase != Phase::Closed).count();
        for sale in &snapshot.sales {
            result = result.and(self.run_due_actions(sale, open.div_ceil(IDLE_PER_PERIOD) as u32).await);
        }
        result
    }

    /// Ends cleared alerts' acknowledgements, so that a console opened later does not apply them to the next firing.
    async fn end_acknowledgements(&mut self, snapshot: &Snapshot) -> Result<()> {
        for alert in &snapshot.alerts {
            if alert.acknowledged_by.is_none() && self.acknowledged.is_empty() {
                continue;
            }
            let key = alert.key();
            if alert.acknowledged_by.is_some() {
                self.acknowledged.insert(key);
            } else if alert.state == AlertState::Ok && self.acknowledged.remove(&key) {
                let subject = Subject { rule: key.0, sale: key.1, field: Field::Ack };
                share(&self.actor.stores, false, subject, SYSTEM, 0).await?;
            }
        }
        Ok(())
    }

    async fn meet(&mut self, snapshot: &Snapshot) -> Result<()> {
        if self.sales.len() > snapshot.sales.len() {
            let is_gone = snapshot.delisted();
            self.sales.retain(|sale, _| !is_gone(sale));
        }
        let new: BTreeMap<&SaleId, &SaleView> = snapshot
            .sales
            .iter()
            .filter(|sale| !self.sales.contains_key(&sale.id))
            .map(|sale| (&sale.id, sale))
            .collect_ordered();
        let ids: Vec<SaleId> = new.keys().copied().cloned().collect();
        for (id, created_at) in self.native.ledger.created_at(&ids).await? {
            let memory = Memory {
                lost_since: None,
                reconciled_at: Instant::now(),
                reconciled: new.get(&id).map(|sale| (sale.sold, sale.paid)),
                closing_done: false,
                // Start from the creation day, so that a day which ended while no keeper ran still gets its statement.
                day: ended_day(created_at, self.actor.stores.config.keeper.day_ends_at),
                rest: Duration::ZERO,
            };
            self.sales.insert(id, memory);
        }
        Ok(())
    }

    /// Reconciles the sale if it is due. An idle sale is reconciled once in `idle_periods`.
    async fn run_due_actions(&mut self, sale: &SaleView, idle_periods: u32) -> Result<()> {
        let actor = &self.actor;
        let config = &self.actor.stores.config.keeper;
        let today = ended_day(Utc::now(), config.day_ends_at);
        let figures = Some((sale.sold, sale.paid));
        let closed = sale.phase == Phase::Closed;
        let Some(memory) = self.sales.get_mut(&sale.id) else { return Ok(()) };
        memory.lost_since = (sale.lost > Some(0)).then(|| memory.lost_since.unwrap_or_else(Instant::now));
        if memory.lost_since.take_if(|since| since.elapsed() >= config.replay_after).is_some() {
            actor
                .run_unconfirmed(Replay::of(sale.id.clone()), OpId::random(), "Kafka did not deliver some entries")
                .await?;
        }

        if memory.reconciled_at.elapsed() < memory.rest {
            return Ok(());
        }
        memory.closing_done &= closed;
        let is_idle = memory.reconciled == figures;
        if is_idle && (closed || sale.phase == Phase::Scheduled) {
            memory.day = today;
        }
        // Fixed operation ids make each of these count once, however many keepers there are or were.
        let (occasion, op, reason) = if closed && !memory.closing_done && sale.in_flight == Some(0) {
            let at = sale.closes_at.map_or(0, |at| at.timestamp());
            (Occasion::Closing, format!("closing:{}:{at}", sale.id).parse()?, "the sale closed")
        } else if memory.day != today {
            (Occasion::DayEnd, format!("day-end:{}:{today}", sale.id).parse()?, "the day ended")
        } else if !closed
            && !config.reconcile_every.is_zero()
            && memory.reconciled_at.elapsed() >= config.reconcile_every * if is_idle { idle_periods } else { 1 }
        {
            (Occasion::Scheduled, OpId::random(), "on schedule")
        } else {
            return Ok(());
        };
        memory.reconciled_at = Instant::now();
        memory.rest = (memory.rest * 2).clamp(Duration::from_secs(1), LONGEST_REST);
        actor.run_unconfirmed(Reconcile { sale: sale.id.clone(), occasion }, op, reason).await?;
        // Update only after success, so that a statement that could not be stored is tried again.
        (memory.reconciled, memory.rest) = (figures, Duration::ZERO);
        memory.closing_done |= occasion == Occasion::Closing;
        if occasion == Occasion::DayEnd {
            memory.day = today;
        }
        Ok(())
    }
}
