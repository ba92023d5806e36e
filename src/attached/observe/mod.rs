//! Observes a sale system that someone else wrote.

mod inquiry;
mod sale;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use chrono::Utc;
use parking_lot::Mutex;

use self::{
    inquiry::{Inquiry, Subject},
    sale::{Memory, Seen},
};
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
        sale::selection::Scope,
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
/// On top of the grace, for a single snapshot.
const ONE_SHOT_PATIENCE: Duration = Duration::from_secs(2);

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
    scope: Scope,
    is_live: bool,
    inquiry: Inquiry,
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
            scope: Scope::ALL,
            is_live: true,
            inquiry: Inquiry::new(attached),
            readings: Mutex::default(),
            trends: Mutex::default(),
            memories: Mutex::default(),
            tracker: Mutex::default(),
        }
    }

    pub async fn once(mut self, scope: &Scope) -> Snapshot {
        self.scope = scope.clone();
        self.is_live = false;
        self.ledger().await;
        tokio::join!(self.redis(), self.queue());
        let config = &self.attached.config;
        let sales: Vec<Listed> = self.subjects().into_iter().map(|(sale, _)| sale).collect();
        if (config.follows_messages() || self.attached.takes_census()) && self.readings.lock().ledger.source().is_up() {
            let started = Instant::now();
            self.inquiry.once(&sales, started + config.grace.min(Duration::from_secs(10)) + ONE_SHOT_PATIENCE).await;
            if started.elapsed() >= SQL_BUDGET {
                self.ledger().await;
                tokio::join!(self.redis(), self.queue());
            }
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

    /// The sales whose stock is in Redis.
    fn subjects(&self) -> Vec<Subject> {
        let readings = self.readings.lock().clone();
        let subject = |sale: Listed| {
            let redis = readings.redis.value.as_ref()?.get(&sale.id)?;
            let sql = readings.ledger.value.as_ref().and_then(|sql| sql.figures.get(&sale.id));
            let figures = Figures { redis: Some(redis), sql: sql.map(|(_, figures)| figures), queues: &[] };
            let sample = figures.sample();
            Some((sale, [Some(figures.redis_stocks()?.iter().sum()), sample.buyers, sample.ledger_left()]))
        };
        self.sales(&readings).into_iter().filter_map(subject).collect()
    }

    /// A figure that changes whenever an order is placed.
    fn ledger_mark(&self) -> Option<i64> {
        let ledger = self.readings.lock().ledger.clone();
        let samples = ledger
            .value
            .as_ref()
            .filter(|_| ledger.source().is_up())?
            .figures
            .values()
            .map(|(_, sql)| Figures { redis: None, sql: Some(sql), queues: &[] }.sample());
        samples.filter_map(|sample| sample.sold.or(sample.ledger_left())).reduce(i64::wrapping_add)
    }

    async fn read_sql(&self) -> Result<SqlReading> {
        let mut sales = self.attached.sales().await?;
        sales.retain(|sale| self.scope.covers(&sale.id, &sale.labels));
        let mut figures =
            self.readings.lock().ledger.value.as_ref().map(|last| last.figures.clone()).unwrap_or_default();
        let listed: HashSet<&SaleId> = sales.iter().map(|sale| &sale.id).collect();
        figures.retain(|id, _| listed.contains(id));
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

    async fn inquire(&self, refresh: Duration) {
        tokio::join!(self.inquiry.keep_following(refresh), self.inquiry.keep_examining(|| self.subjects()));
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
        for (queue, counts) in
            queues.iter_mut().zip(self.inquiry.followed().map(|followed| followed.counts.clone()).unwrap_or_default())
        {
            queue.unreadable = counts.map(|(_, unreadable)| unreadable);
        }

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
            let (exact, unknown) = self.inquiry.of(&sale.id);
            memories.entry(sale.id.clone()).or_default().view(sale, Seen { figures, read_at, exact, unknown }, config)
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
