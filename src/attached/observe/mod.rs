//! Observes a sale system that someone else wrote.

mod sale;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use async_trait::async_trait;
use chrono::Utc;
use parking_lot::Mutex;
use tokio::time::timeout_at;

use self::sale::Seen;
use crate::{
    attached::{
        AttachedStores, SqlReading,
        collect::now,
        figures::{InRedis, Listed, Outbox},
        model::{Aim, observation::Observation},
    },
    capabilities::watch::{Polled, Watch, poll},
    domain::{
        Millis, Units,
        alerts::policy::{Note, Notes},
        diagnosis::Triage,
        ids::SaleId,
        queue::{lag::QueueView, trend::Trend},
        sale::selection::Scope,
        snapshot::{
            Backlog, FORMAT_VERSION, Health, SaleView, Snapshot, Source, Sources, offer::Offer, watcher::Watcher,
        },
        sorting::MergeSort,
    },
};

const DEADLINE: Duration = Duration::from_secs(30);
/// The timeout for Stockroom's own database. It is short because the next poll of the queues waits for it.
const OWN_DEADLINE: Duration = Duration::from_secs(3);
/// The time for ledger queries in one poll. The sales that have waited longest are read first.
const SQL_BUDGET: Duration = Duration::from_millis(500);
/// A sale's queries are not run again until this many times their duration has passed.
const SALE_REST: u32 = 30;
/// The time that a single snapshot waits in addition to the grace periods.
const ONE_SHOT_PATIENCE: Duration = Duration::from_secs(2);
/// The snapshot reports the age of ledger figures that are older than this.
const WORTH_SAYING: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Listing {
    sales: Vec<Listed>,
    /// The outbox's backlog, if all sales share one outbox.
    outbox: Option<Outbox>,
}

#[derive(Default, Clone)]
struct Readings {
    redis: Polled<HashMap<SaleId, InRedis>>,
    ledger: Polled<Listing>,
    queue: Polled<Vec<QueueView>>,
    /// The notes on alerts, from Stockroom's own database.
    notes: Vec<Note>,
    in_doubt: Option<i64>,
    watchers: Vec<Watcher>,
}

pub struct AttachedWatch {
    attached: Arc<AttachedStores>,
    scope: Scope,
    /// When a single snapshot was requested, or `None` when watching continuously.
    asked_at: Option<Millis>,
    readings: Mutex<Readings>,
    trends: Mutex<HashMap<usize, Trend>>,
    /// The most stock that each sale has been seen with.
    most_seen: Mutex<HashMap<SaleId, Units>>,
    triage: Mutex<Triage>,
}

impl AttachedWatch {
    pub fn new(attached: Arc<AttachedStores>) -> Self {
        Self {
            attached,
            scope: Scope::ALL,
            asked_at: None,
            readings: Mutex::default(),
            trends: Mutex::default(),
            most_seen: Mutex::default(),
            triage: Mutex::default(),
        }
    }

    pub async fn once(mut self, scope: &Scope) -> Snapshot {
        self.scope = scope.clone();
        self.asked_at = Some(now());
        self.ledger().await;
        tokio::join!(self.redis(), self.queue());
        let sales: Vec<SaleId> = self.sales(&self.readings.lock()).into_iter().map(|sale| sale.id).collect();
        let has_stores = {
            let readings = self.readings.lock();
            readings.ledger.source().is_up() && readings.redis.source().is_up()
        };
        if has_stores {
            let started = Instant::now();
            let deadline = started + 3 * self.attached.config.grace.min(Duration::from_secs(4)) + ONE_SHOT_PATIENCE;
            let examined =
                timeout_at((deadline + DEADLINE).into(), self.attached.examine(&sales, Aim::Verdict, deadline)).await;
            self.asked_at = examined.ok().and_then(Result::ok).or(self.asked_at);
            if started.elapsed() >= SQL_BUDGET {
                self.ledger().await;
                self.redis().await;
            }
            // Read the queues again, because the model may have found that a broker is missing.
            self.queue().await;
        } else {
            self.attached.sync_notes().await;
        }
        self.snapshot(false)
    }

    fn sales(&self, readings: &Readings) -> Vec<Listed> {
        let asked_for = || self.scope.sale.iter().map(Listed::unlisted).collect();
        let listed =
            readings.ledger.value.as_ref().map(|reading| reading.sales.clone()).or_else(|| self.attached.fixed_sales());
        let mut sales = listed.unwrap_or_else(asked_for);
        sales.retain(|sale| self.scope.covers(&sale.id, &sale.labels));
        sales
    }

    /// A figure that changes whenever an order is placed.
    fn ledger_mark(&self) -> Option<i64> {
        let is_up = self.readings.lock().ledger.source().is_up();
        let figures = self.attached.ledger_figures.lock();
        let ledgers = figures.values().filter(|_| is_up).map(|reading| reading.figures.observed(None));
        ledgers.filter_map(|ledger| ledger.sold.or(ledger.left())).reduce(i64::wrapping_add)
    }

    async fn read_sql(&self) -> Result<Listing> {
        let mut sales = self.attached.sales().await?;
        let listed: HashSet<&SaleId> = sales.iter().map(|sale| &sale.id).collect();
        self.attached.ledger_figures.lock().retain(|id, _| listed.contains(id));
        sales.retain(|sale| self.scope.covers(&sale.id, &sale.labels));
        let known = self.attached.ledger_figures.lock().clone();
        let has_rested =
            |sale: &&Listed| known.get(&sale.id).is_none_or(|last| last.at.elapsed() >= last.took * SALE_REST);
        let mut due: Vec<&Listed> = sales.iter().filter(has_rested).collect();
        due.merge_sort_by_key(|sale| known.get(&sale.id).map(|last| last.at));
        let started = Instant::now();
        let mut visit = self.attached.visit().await?;
        let outbox = visit.outbox(None).await?.map(Result::unwrap_or_default);
        for sale in due {
            let at = Instant::now();
            let figures = visit.sale(sale).await?;
            if let Some(left) = figures.observed(None).left() {
                self.attached.observe(Observation::LedgerPoll { sale: sale.id.clone(), left });
            }
            self.attached
                .ledger_figures
                .lock()
                .insert(sale.id.clone(), Arc::new(SqlReading { figures, at, took: at.elapsed() }));
            if self.asked_at.is_none() && started.elapsed() >= SQL_BUDGET {
                break;
            }
        }
        visit.end().await.map(|()| Listing { sales, outbox })
    }

    async fn read_queues(&self) -> Result<Vec<QueueView>> {
        let mut queues = self.attached.queues(self.ledger_mark()).await;
        if let Some(error) = queues
            .first()
            .and_then(|first| first.error.clone())
            .filter(|_| queues.iter().all(|queue| queue.error.is_some()))
        {
            bail!(error);
        }
        for (index, queue) in queues.iter_mut().enumerate() {
            self.trends.lock().entry(index).or_default().annotate(queue, Utc::now().timestamp_millis());
        }
        Ok(queues)
    }
}

#[async_trait]
impl Watch for AttachedWatch {
    fn ledger_rest(&self) -> u32 {
        9
    }

    async fn redis(&self) {
        let sales = self.sales(&self.readings.lock());
        let read =
            async { Ok(sales.iter().map(|sale| sale.id.clone()).zip(self.attached.in_redis(&sales).await?).collect()) };
        poll(&self.readings, |all| &mut all.redis, DEADLINE, read).await;
    }

    async fn ledger(&self) {
        poll(&self.readings, |all| &mut all.ledger, DEADLINE, self.read_sql()).await;
    }

    async fn queue(&self) {
        let AttachedStores { monitoring, audit, .. } = &*self.attached;
        let read_own = async {
            anyhow::Ok((
                monitoring.alert_notes().await?,
                audit.count_in_doubt(&super::cures::stock::ACTIONS).await?,
                monitoring.watchers().await?,
            ))
        };
        let own = async {
            let own = tokio::time::timeout(OWN_DEADLINE, read_own).await;
            let mut readings = self.readings.lock();
            readings.in_doubt = None;
            if let Ok(Ok((notes, in_doubt, watchers))) = own {
                (readings.notes, readings.in_doubt, readings.watchers) = (notes, Some(in_doubt), watchers);
            }
        };
        tokio::join!(own, poll(&self.readings, |all| &mut all.queue, DEADLINE, self.read_queues()));
    }

    async fn collect(&self, refresh: Duration) {
        self.attached.keep_collecting(refresh).await;
    }

    fn snapshot(&self, keep_stale: bool) -> Snapshot {
        let readings = self.readings.lock().clone();
        let config = &self.attached.config;
        let mut offers = config.offers();
        let if_mapped = |is_mapped: bool, source: Source| {
            if is_mapped { source } else { Source { state: Health::Unmapped, ..Source::default() } }
        };
        let ledger = if_mapped(config.uses_sql(), readings.ledger.source());
        let sources = Sources {
            redis: readings.redis.source(),
            ledger,
            queue: if_mapped(offers.contains(&Offer::Queue), readings.queue.source()),
        };
        let redis = readings.redis.value.as_deref().filter(|_| keep_stale || sources.redis.is_up());
        let sql = readings.ledger.value.as_deref().filter(|_| keep_stale || sources.ledger.is_up());
        let queues = readings.queue.value.as_deref().filter(|_| keep_stale || sources.queue.is_up()).cloned();
        let mut queues = queues.unwrap_or_else(|| self.attached.unread_queues());
        let model = self.attached.model.lock();
        queues.iter_mut().enumerate().for_each(|(index, queue)| queue.unreadable = model.unreadable(index));

        let in_ledger = if sql.is_some() { self.attached.ledger_figures.lock().clone() } else { HashMap::new() };
        let mut most_seen = self.most_seen.lock();
        let is_fresh = sources.named().iter().all(|source| source.1.is_up());
        let names_lost = offers.contains(&Offer::Lost);
        let view = |sale: Listed| {
            let seen = Seen {
                redis: redis.and_then(|redis| redis.get(&sale.id)),
                sql: in_ledger.get(&sale.id).map(|reading| &reading.figures),
                queues: &queues,
                is_fresh,
                names_lost,
                assessment: model.assess(&sale.id, self.asked_at, now()),
            };
            let most_seen = most_seen.entry(sale.id.clone()).or_default();
            seen.view(sale, most_seen, config)
        };
        let sales: Vec<SaleView> = self.sales(&readings).into_iter().map(view).collect();
        drop(model);
        let by_sale = || sales.iter().map(|sale| sale.outbox).reduce(Backlog::merge);
        let shared = sql.and_then(|sql| sql.outbox.as_ref());
        let outbox = shared.map(|shared| shared.backlog).or_else(by_sale).unwrap_or_default();
        let mut outboxes =
            in_ledger.values().filter_map(|reading| reading.figures.outbox.as_ref()?.as_ref().ok()).chain(shared);
        // Only its result shows whether the outbox's query has a column for the oldest row.
        let has_age = outbox.oldest_ms.is_some()
            || outbox.pending.is_none()
            || outboxes.any(|outbox| outbox.unknown_age.is_some());
        if offers.contains(&Offer::Outbox) && has_age {
            offers.insert(Offer::OutboxAge);
        }
        let oldest_reading = in_ledger.values().map(|reading| reading.at.elapsed()).max();
        let in_doubt = readings.in_doubt.filter(|_| offers.contains(&Offer::InDoubt));
        let mut snapshot = Snapshot {
            version: FORMAT_VERSION,
            taken_at: Utc::now(),
            offers,
            sources,
            sales,
            queues,
            outbox,
            in_doubt,
            oldest_reading_ms: oldest_reading
                .filter(|age| *age >= WORTH_SAYING && self.asked_at.is_none())
                .map(|age| age.as_millis() as Millis),
            ..Snapshot::default()
        };
        {
            let is_gone = snapshot.delisted();
            most_seen.retain(|sale, _| !is_gone(sale));
        }
        snapshot.watched_by(&readings.watchers, readings.in_doubt.is_some());
        self.triage.lock().judge(&mut snapshot, &Notes::new(&self.attached.alerts, &readings.notes));
        snapshot
    }
}
