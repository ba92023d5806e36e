//! What one poll of each store reads. None reads order rows, and none makes more round trips for more buckets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;

use crate::{
    domain::{
        BucketNo, Millis,
        alerts::policy::Note,
        deployment::Halt,
        ids::{BucketKey, Epoch, SaleId, Seq},
        queue::{
            lag::{Member, QueueView},
            marks::QueueMarks,
            trend::Trend,
        },
        sale::{Sale, funnel::Funnel, selection::Scope},
        snapshot::{
            Doubt,
            process::{Process, SILENT_AFTER},
            watcher::Watcher,
        },
        sorting::CollectOrdered,
        stock::bucket::{SaleBooks, Slot},
    },
    native::{NativeStores, active_sales::ActiveSales, ledger},
};

const MEMBERS_EVERY: Duration = Duration::from_secs(2);
/// The watch processes and a recovery's doubts change slowly, so they are read this often, and after each action.
const SLOW_FIGURES_EVERY: Duration = Duration::from_secs(2);

/// The wait between reads of the alert notes grows by this much per note, because the list can be long.
const REST_PER_NOTE: Duration = Duration::from_millis(5);

/// A sale's buckets, with the ledger's counters from before they were read.
pub struct InRedis {
    pub sale: Sale,
    pub slots: Vec<Slot>,
    pub ledger_before: Option<Arc<SaleBooks>>,
    /// When the entry after a bucket's position was written.
    pub written_at: BTreeMap<(BucketNo, Seq), Millis>,
    pub funnel: Option<Funnel>,
    pub read_at: Instant,
}

pub type Buckets = BTreeMap<SaleId, Arc<InRedis>>;

#[derive(Clone, Default)]
pub struct SharedNotes {
    pub notes: Arc<Vec<Note>>,
    read_at: Option<Instant>,
}

impl SharedNotes {
    async fn refreshed(self, has_news: bool, read: impl Future<Output = Result<Vec<Note>>>) -> Result<Self> {
        if !has_news && self.read_at.is_some_and(|at| at.elapsed() < REST_PER_NOTE * self.notes.len() as u32) {
            return Ok(self);
        }
        Ok(Self { notes: read.await?.into(), read_at: Some(Instant::now()) })
    }
}

#[derive(Default)]
pub struct RedisReading {
    /// The latest reading of each sale.
    pub sales: Arc<Buckets>,
    pub now: Millis,
    pub primaries: Option<Vec<String>>,
    pub processes: Option<Vec<Process>>,
    pub frozen: Vec<Process>,
    pub notes: SharedNotes,
}

/// The inputs of one poll.
pub struct Poll<'a> {
    pub stores: &'a NativeStores,
    pub scope: &'a Scope,
    pub active_sales: &'a ActiveSales,
}

impl Poll<'_> {
    /// Polls Redis. If the ledger has not been read, the list of sales comes from Redis's copy.
    pub async fn redis(
        &self,
        last: &RedisReading,
        ledger: Option<&LedgerReading>,
        is_ledger_up: bool,
    ) -> Result<RedisReading> {
        let redis = &self.stores.redis;
        let none = BTreeMap::new();
        let known = ledger.map_or(&none, |ledger| &ledger.sales);
        let due = self.active_sales.due_in_redis(self.stores, known, |sale| sale.books.is_closed()).await?;
        let sales: Vec<Sale> = match ledger {
            Some(_) => {
                let asked: Option<BTreeSet<SaleId>> = due.sales().map(|sales| sales.into_iter().collect_ordered());
                let is_due =
                    |id: &SaleId| asked.as_ref().is_none_or(|asked| asked.contains(id)) || !last.sales.contains_key(id);
                known.iter().filter(|(id, _)| is_due(id)).map(|(_, sale)| sale.books.sale.clone()).collect()
            }
            None => Vec::from_iter(
                redis
                    .registered_sales()
                    .await?
                    .into_iter()
                    .filter(|sale| self.scope.covers(&sale.id, &sale.rules.labels)),
            ),
        };
        let (_, buckets, primaries, funnels, processes, notes) = tokio::join!(
            self.stores.read_redis_stamp(),
            redis.read(&sales),
            redis.primaries(),
            redis.funnels(&sales),
            redis.processes(),
            last.notes.clone().refreshed(!is_ledger_up, redis.alert_notes())
        );
        let mut buckets = buckets?;
        let mut funnels = funnels.unwrap_or_default();
        let in_redis = |sale: Sale| InRedis {
            slots: buckets.sales.remove(&sale.id).unwrap_or_default(),
            ledger_before: known.get(&sale.id).map(|sale| sale.books.clone()),
            written_at: BTreeMap::new(),
            funnel: funnels.remove(&sale.id),
            read_at: Instant::now(),
            sale,
        };
        let mut fresh: Vec<InRedis> = sales.into_iter().map(in_redis).collect();
        self.add_ages(&mut fresh).await?;
        self.active_sales.redis.lock().end();

        let mut sales: Buckets = last
            .sales
            .iter()
            .filter(|(id, _)| known.contains_key(id))
            .map(|(id, sale)| (id.clone(), sale.clone()))
            .collect_ordered();
        for new in fresh.into_iter().map(Arc::new) {
            let id = &new.sale.id;
            if sales.insert(id.clone(), new.clone()).is_some_and(|old| old.slots != new.slots) {
                self.active_sales.wake([id]);
                due.was_asleep(id).then(|| self.active_sales.note_unannounced_change());
            }
        }
        let primaries = primaries.ok();
        if last.primaries != primaries {
            self.active_sales.wake_all();
        }
        let now = buckets.now;
        let mut frozen = Vec::new();
        for process in processes.iter().flatten() {
            if redis.is_frozen(process, now).await {
                frozen.push(process.clone());
            }
        }
        let alive = |all: Vec<Process>| all.into_iter().filter(|process| now - process.at < SILENT_AFTER).collect();
        Ok(RedisReading {
            sales: sales.into(),
            now,
            primaries,
            processes: processes.ok().map(alive),
            frozen,
            notes: notes.unwrap_or_default(),
        })
    }

    async fn add_ages(&self, sales: &mut [InRedis]) -> Result<()> {
        let mut owners = Vec::new();
        let mut positions: Vec<(BucketKey, Epoch, Seq)> = Vec::new();
        for (index, sale) in sales.iter().enumerate() {
            for (bucket, state) in (0..).zip(&sale.slots).filter_map(|(bucket, slot)| Some((bucket, slot.state()?))) {
                let book = sale.ledger_before.as_ref().and_then(|books| books.books.get(usize::from(bucket)));
                let persisted = book.filter(|book| book.epoch == state.epoch).map(|book| book.seen.persisted());
                let marks = [Some(state.published), persisted.filter(|persisted| *persisted != state.published)];
                for mark in marks.into_iter().flatten().filter(|mark| *mark < state.seq) {
                    owners.push(index);
                    positions.push((sale.sale.id.bucket(bucket), state.epoch, mark));
                }
            }
        }
        let times = self.stores.redis.written_at(&positions).await?;
        for ((index, (key, _, mark)), at) in owners.into_iter().zip(positions).zip(times) {
            sales[index].written_at.extend(at.map(|at| ((key.bucket, mark), at)));
        }
        Ok(())
    }

    pub async fn ledger(
        &self,
        last: &LedgerReading,
        redis_before: Option<&Buckets>,
        delivered: Option<&Buckets>,
    ) -> Result<LedgerReading> {
        let NativeStores { ledger, monitoring, .. } = self.stores;
        if last.halt.is_some() {
            self.active_sales.wake_all();
        }
        let (due, has_news) =
            self.active_sales.due_in_ledger(self.stores, &last.sales, |sale| sale.books.is_closed()).await?;
        let asked = self.scope.sale.clone().map(|only| vec![only]).or(due.sales());
        let found = ledger.books_of(asked.as_deref()).await?;
        let waiting = ledger.waiting().await?;
        let notes = last.notes.clone().refreshed(has_news, monitoring.alert_notes()).await?;
        let is_fresh = |at: &Instant| !has_news && last.halt.is_none() && at.elapsed() < SLOW_FIGURES_EVERY;
        let (watchers, doubts, slow_figures_at) = match last.slow_figures_at.filter(is_fresh) {
            Some(at) => (last.watchers.clone(), last.doubts.clone(), Some(at)),
            None => (monitoring.watchers().await?, ledger.doubts().await?, Some(Instant::now())),
        };
        let queue_marks = ledger.queue_marks().await?;
        let halt = self.stores.judge().await?;
        let team_in_doubt = if has_news { self.stores.audit().team().await?.in_doubt } else { last.team_in_doubt };
        self.active_sales.ledger.lock().end();

        let mut sales = if asked.is_some() { last.sales.clone() } else { BTreeMap::new() };
        asked.iter().flatten().for_each(|id| drop(sales.remove(id)));
        let is_shown = |sale: &Sale| !sale.rules.is_archived() && self.scope.covers(&sale.id, &sale.rules.labels);
        for (id, books) in found.into_iter().filter(|(_, books)| is_shown(&books.sale)) {
            if last.sales.get(&id).is_some_and(|old| *old.books != books) {
                self.active_sales.wake([&id]);
                due.was_asleep(&id).then(|| self.active_sales.note_unannounced_change());
            }
            let [redis_before, delivered] = [redis_before, delivered].map(|reading| reading?.get(&id).cloned());
            sales.insert(id, InLedger { books: books.into(), redis_before, delivered });
        }
        Ok(LedgerReading { sales, waiting, notes, watchers, halt, doubts, team_in_doubt, queue_marks, slow_figures_at })
    }
}

/// A sale's counters, with Redis's from before they were read.
#[derive(Clone)]
pub struct InLedger {
    pub books: Arc<SaleBooks>,
    pub redis_before: Option<Arc<InRedis>>,
    /// A Redis reading whose published entries the writer had all consumed before the ledger was read.
    pub delivered: Option<Arc<InRedis>>,
}

#[derive(Default)]
pub struct LedgerReading {
    /// The latest reading of each sale.
    pub sales: BTreeMap<SaleId, InLedger>,
    pub waiting: ledger::Waiting,
    pub notes: SharedNotes,
    pub watchers: Vec<Watcher>,
    pub halt: Option<Halt>,
    pub doubts: Vec<Doubt>,
    pub team_in_doubt: bool,
    pub queue_marks: QueueMarks,
    slow_figures_at: Option<Instant>,
}

pub struct QueueReading {
    pub view: QueueView,
    pub delivered: Option<Arc<Buckets>>,
}

#[derive(Default)]
pub struct QueueReader {
    /// A reading of Redis, and where the topic ended just after it.
    mark: Option<(Arc<Buckets>, QueueView)>,
    delivered: Option<Arc<Buckets>>,
    trend: Trend,
    members: Option<(Instant, Option<Vec<Member>>)>,
}

impl QueueReader {
    pub fn is_waiting(&self) -> bool {
        self.mark.is_some()
    }

    pub async fn read(
        &mut self,
        stores: &NativeStores,
        redis_before: Option<Arc<Buckets>>,
        ledger_before: Option<&LedgerReading>,
    ) -> Result<QueueReading> {
        let queue = &stores.queue;
        let mut view = tokio::join!(queue.read(), stores.read_topic_stamp_if_stale()).0?;
        stores.note_group_stamps(&view);
        ledger_before.inspect(|ledger| ledger.queue_marks.annotate(&mut view, Utc::now().timestamp_millis()));
        // Drop saved end offsets that the group can never reach, for example because the topic was recreated.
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
