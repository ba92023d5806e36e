//! Observes a sale system that someone else wrote. Without a journal, its verdicts are estimates.

mod sale;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use chrono::Utc;
use parking_lot::Mutex;

use self::sale::Memory;
use crate::{
    attached::{
        AttachedStores,
        figures::{Figures, InRedis, InSql, Listed},
    },
    audit::Audit,
    domain::{
        alerts::{
            policy::{AlertSetting, Note, Notes},
            tracker::Tracker,
        },
        diagnosis::diagnose,
        ids::SaleId,
        queue::{lag::QueueView, trend::Trend},
        snapshot::{
            Backlog, FORMAT_VERSION, Health, SaleView, Snapshot, Source, Sources, offer::Offer, watcher::Watcher,
        },
    },
    monitoring::Monitoring,
    polling::{Polled, Watch, poll},
};

const DEADLINE: Duration = Duration::from_secs(30);
/// Stockroom's own database is read beside the queues, whose next poll waits for it.
const OWN_DEADLINE: Duration = Duration::from_secs(3);
/// With many sales, a poll reads those that have waited longest until this is used up.
const SQL_BUDGET: Duration = Duration::from_millis(500);

#[derive(Default)]
struct SqlReading {
    sales: Vec<Listed>,
    figures: HashMap<SaleId, (Instant, InSql)>,
    /// Of an outbox that all sales share.
    outbox: Option<Backlog>,
}

#[derive(Default, Clone)]
struct Readings {
    redis: Polled<HashMap<SaleId, InRedis>>,
    ledger: Polled<SqlReading>,
    queue: Polled<Vec<QueueView>>,
    /// From Stockroom's own database.
    notes: Vec<Note>,
    in_doubt: Option<i64>,
    watchers: Vec<Watcher>,
}

pub struct AttachedWatch {
    monitoring: Monitoring,
    audit: Audit,
    /// From the config.
    alerts: Vec<AlertSetting>,
    attached: Arc<AttachedStores>,
    only: Option<SaleId>,
    is_live: bool,
    readings: Mutex<Readings>,
    trends: Mutex<HashMap<usize, Trend>>,
    memories: Mutex<HashMap<SaleId, Memory>>,
    tracker: Mutex<Tracker>,
}

impl AttachedWatch {
    pub fn new(
        attached: &Arc<AttachedStores>,
        monitoring: &Monitoring,
        audit: &Audit,
        alerts: &[AlertSetting],
    ) -> Self {
        Self {
            attached: attached.clone(),
            monitoring: monitoring.clone(),
            audit: audit.clone(),
            alerts: alerts.to_vec(),
            only: None,
            is_live: true,
            readings: Mutex::default(),
            trends: Mutex::default(),
            memories: Mutex::default(),
            tracker: Mutex::default(),
        }
    }

    pub async fn once(mut self, only: Option<&SaleId>) -> Snapshot {
        self.only = only.cloned();
        self.is_live = false;
        let figures = async {
            self.ledger().await;
            self.redis().await;
        };
        tokio::join!(figures, self.queue());
        self.snapshot(false)
    }

    fn sales(&self, readings: &Readings) -> Vec<Listed> {
        let asked_for = || self.only.iter().map(|id| Listed { id: id.clone(), name: None, is_number: false }).collect();
        let listed =
            readings.ledger.value.as_ref().map(|reading| reading.sales.clone()).or_else(|| self.attached.fixed_sales());
        let mut sales = listed.unwrap_or_else(asked_for);
        sales.retain(|sale| self.only.as_ref().is_none_or(|only| sale.id == *only));
        sales
    }

    async fn read_sql(&self) -> Result<SqlReading> {
        let mut sales = self.attached.sales().await?;
        sales.retain(|sale| self.only.as_ref().is_none_or(|only| sale.id == *only));
        let mut figures =
            self.readings.lock().ledger.value.as_ref().map(|last| last.figures.clone()).unwrap_or_default();
        figures.retain(|id, _| sales.iter().any(|sale| sale.id == *id));
        let mut due: Vec<&Listed> = sales.iter().collect();
        due.sort_by_key(|sale| figures.get(&sale.id).map(|last| last.0));
        let started = Instant::now();
        let mut visit = self.attached.visit().await?;
        let outbox = visit.outbox(None).await?.map(Result::unwrap_or_default);
        for sale in due {
            figures.insert(sale.id.clone(), (Instant::now(), visit.sale(sale).await?));
            if self.is_live && started.elapsed() >= SQL_BUDGET {
                break;
            }
        }
        visit.end().await.map(|()| SqlReading { sales, figures, outbox })
    }

    async fn read_queues(&self) -> Result<Vec<QueueView>> {
        let mut queues = self.attached.queues(true).await;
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

impl Watch for AttachedWatch {
    const LEDGER_REST: u32 = 9;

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
        let Self { monitoring, audit, .. } = self;
        let read_own = async {
            anyhow::Ok((
                monitoring.alert_notes().await?,
                audit.count_in_doubt(super::restock::ACTION).await?,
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
        let queues = queues.unwrap_or_else(|| self.attached.unread_queues());

        let mut memories = self.memories.lock();
        let all_up = sources.named().iter().all(|source| source.1.is_up());
        let view = |sale: Listed| {
            let in_sql = sql.and_then(|sql| sql.figures.get(&sale.id));
            let figures = Figures {
                redis: redis.and_then(|redis| redis.get(&sale.id)),
                sql: in_sql.map(|read| &read.1),
                queues: &queues,
            };
            let read_at = in_sql.map(|read| read.0).filter(|_| all_up);
            memories.entry(sale.id.clone()).or_default().view(sale, figures, read_at, config)
        };
        let sales: Vec<SaleView> = self.sales(&readings).into_iter().map(view).collect();
        let by_sale = || sales.iter().map(|sale| sale.outbox).reduce(Backlog::merge);
        let outbox = sql.and_then(|sql| sql.outbox).or_else(by_sale).unwrap_or_default();
        // Only its result shows whether the outbox's query has a column for the oldest row.
        if offers.contains(&Offer::Outbox) && (outbox.oldest_ms.is_some() || outbox.pending.is_none()) {
            offers.insert(Offer::OutboxAge);
        }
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
            ..Snapshot::default()
        };
        {
            let is_gone = snapshot.delisted();
            memories.retain(|sale, _| !is_gone(sale));
        }
        snapshot.watched_by(&readings.watchers, readings.in_doubt.is_some());
        snapshot.alerts = self.tracker.lock().evaluate(&snapshot, &Notes::new(&self.alerts, &readings.notes));
        snapshot.diagnosis = diagnose(&snapshot);
        snapshot
    }
}
