//! What one poll of each store reads. None reads order rows, and none makes more round trips for more buckets.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;

use crate::{
    arbiter,
    domain::{
        Millis,
        alerts::policy::Note,
        ids::{BucketKey, Epoch, SaleId, Seq},
        queue::{
            lag::{Member, QueueView},
            trend::Trend,
        },
        sale::{Sale, funnel::Funnel},
        snapshot::{
            process::{Process, SILENT_AFTER},
            watcher::Watcher,
        },
    },
    ledger,
    queue::Queue,
    stores::NativeStores,
};

const MEMBERS_EVERY: Duration = Duration::from_secs(2);

pub struct RedisReading {
    pub buckets: Arc<arbiter::Reading>,
    pub ledger_before: Option<Arc<ledger::Reading>>,
    pub sales: Vec<Sale>,
    /// When the entry after a position was written.
    pub written_at: HashMap<(BucketKey, i64), Millis>,
    pub primaries: Option<Vec<String>>,
    pub funnels: HashMap<SaleId, Funnel>,
    pub processes: Option<Vec<Process>>,
    pub notes: Vec<Note>,
}

pub async fn redis(
    stores: &NativeStores,
    only: Option<&SaleId>,
    ledger_before: Option<Arc<ledger::Reading>>,
) -> Result<RedisReading> {
    let arbiter = &stores.arbiter;
    let mut sales: Vec<Sale> = match &ledger_before {
        Some(ledger) => ledger.sales.values().map(|books| books.sale.clone()).collect(),
        None => arbiter.registered_sales().await?,
    };
    sales.retain(|sale| only.is_none_or(|only| sale.id == *only));
    let (buckets, primaries, funnels, processes, notes) = tokio::join!(
        arbiter.read(&sales),
        arbiter.primaries(),
        arbiter.funnels(&sales),
        arbiter.processes(),
        arbiter.alert_notes()
    );
    let buckets = buckets?;

    let mut positions: Vec<(BucketKey, Epoch, Seq)> = Vec::new();
    for (id, slots) in &buckets.sales {
        let books = ledger_before.as_ref().and_then(|ledger| ledger.sales.get(id));
        for (bucket, state) in (0..).zip(slots).filter_map(|(bucket, slot)| Some((bucket, slot.state()?))) {
            let book =
                books.and_then(|books| books.books.get(usize::from(bucket))).filter(|book| book.epoch == state.epoch);
            let persisted = book.map(|book| book.seen.persisted()).filter(|persisted| *persisted != state.published);
            let behind = [Some(state.published), persisted].into_iter().flatten().filter(|mark| *mark < state.seq);
            positions.extend(behind.map(|mark| (id.bucket(bucket), state.epoch, mark)));
        }
    }
    let times = arbiter.written_at(&positions).await?;
    let written_at =
        positions.into_iter().zip(times).filter_map(|((key, _, mark), at)| Some(((key, mark.0), at?))).collect();
    let alive = |all: Vec<Process>| all.into_iter().filter(|process| buckets.now - process.at < SILENT_AFTER).collect();
    Ok(RedisReading {
        processes: processes.ok().map(alive),
        buckets: Arc::new(buckets),
        ledger_before,
        sales,
        written_at,
        primaries: primaries.ok(),
        funnels: funnels.unwrap_or_default(),
        notes: notes.unwrap_or_default(),
    })
}

pub struct LedgerReading {
    pub counters: Arc<ledger::Reading>,
    pub redis_before: Option<Arc<arbiter::Reading>>,
    /// Whatever this reading of Redis shows as published, the writer had passed before the ledger was read.
    pub delivered: Option<Arc<arbiter::Reading>>,
    pub notes: Vec<Note>,
    pub watchers: Vec<Watcher>,
}

pub async fn ledger(
    stores: &NativeStores,
    only: Option<&SaleId>,
    redis_before: Option<Arc<arbiter::Reading>>,
    delivered: Option<Arc<arbiter::Reading>>,
) -> Result<LedgerReading> {
    let counters = Arc::new(stores.ledger.read(only).await?);
    let notes = stores.monitoring.alert_notes().await?;
    let watchers = stores.monitoring.watchers().await?;
    Ok(LedgerReading { counters, redis_before, delivered, notes, watchers })
}

pub struct QueueReading {
    pub view: QueueView,
    pub delivered: Option<Arc<arbiter::Reading>>,
}

#[derive(Default)]
pub struct QueueReader {
    /// A reading of Redis, and where the topic ended just after it.
    mark: Option<(Arc<arbiter::Reading>, QueueView)>,
    delivered: Option<Arc<arbiter::Reading>>,
    trend: Trend,
    members: Option<(Instant, Option<Vec<Member>>)>,
}

impl QueueReader {
    pub fn is_waiting(&self) -> bool {
        self.mark.is_some()
    }

    pub async fn read(&mut self, queue: &Queue, redis_before: Option<Arc<arbiter::Reading>>) -> Result<QueueReading> {
        let mut view = queue.read().await?;
        // A mark that the group cannot pass, as on a topic that was made anew, is given up.
        let reachable = |then: &QueueView| {
            then.partitions.iter().zip(&view.partitions).all(|(then, now)| then.end.is_some() && then.end <= now.end)
        };
        let newest = redis_before.map(|redis| (redis, view.clone()));
        for (redis, then) in self.mark.take().filter(|mark| reachable(&mark.1)).into_iter().chain(newest) {
            if view.has_passed(&then) {
                self.delivered = Some(redis);
            } else if self.mark.is_none() {
                self.mark = Some((redis, then));
            }
        }
        self.trend.annotate(&mut view, Utc::now().timestamp_millis());
        if self
            .members
            .as_ref()
            .is_none_or(|(at, members)| at.elapsed() > MEMBERS_EVERY * if members.is_some() { 1 } else { 15 })
        {
            let members = tokio::time::timeout(Duration::from_millis(300), queue.members()).await;
            self.members = Some((Instant::now(), members.ok().and_then(Result::ok)));
        }
        view.members = self.members.as_ref().and_then(|members| members.1.clone());
        Ok(QueueReading { view, delivered: self.delivered.clone() })
    }
}
