//! What a process knows of every sale. Its roles share one poll of the ledger and one of Redis.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::{Mutex, RwLock};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::stock_cache::{Stock, StockCache};
use crate::{
    clients::routine::FailureLog,
    domain::{
        BucketNo, Millis, Units,
        drift::proof,
        ids::{BucketKey, SaleId},
        sale::Sale,
        sorting::CollectOrdered,
        stock::{
            bucket::{Book, SaleBooks, Slot, State},
            outlook,
        },
        text::language::phrase,
    },
    native::{NativeStores, active_sales::ActiveSales, pipeline::catalog::Catalog},
};

const POLL_EVERY: Duration = Duration::from_millis(200);
const TURNS_PER_POLL: usize = 2;

/// A sale's buckets in Redis, with the ledger's counters from before they were read.
pub struct SaleReading {
    pub ledger: Arc<SaleBooks>,
    pub slots: Vec<Slot>,
    /// Redis's clock at `read_at`.
    pub now: Millis,
    pub read_at: Instant,
    pub obtainable: Option<Units>,
}

impl SaleReading {
    pub fn sale(&self) -> &Sale {
        &self.ledger.sale
    }

    pub fn states(&self) -> impl Iterator<Item = (BucketKey, &State)> {
        self.sale().keys().zip(&self.slots).filter_map(|(key, slot)| Some((key, slot.state()?)))
    }

    /// Whether Redis has lost orders of this bucket, and would sell their units again.
    pub fn sells_twice(&self, bucket: BucketNo) -> bool {
        let state = self.slots.get(usize::from(bucket)).and_then(Slot::state);
        self.ledger
            .books
            .get(usize::from(bucket))
            .zip(state)
            .is_some_and(|(book, state)| proof::sells_twice(book, state))
    }

    /// Whether no role has work for this sale. Drift counts only if a bucket would sell twice, which the gateway must see.
    fn is_at_rest(&self) -> bool {
        let sale = self.sale();
        let has_rules = |(_, state): (BucketKey, &State)| {
            state.published >= state.seq && state.rules_version == sale.rules_version && state.pauses == sale.pauses
        };
        let is_booked = |(_, state, book): (BucketKey, &State, &Book)| {
            state.confirmed >= state.seq && state.credited >= book.issued
        };
        self.states().all(has_rules)
            && self.paired().all(is_booked)
            && !(0..sale.buckets).any(|bucket| self.sells_twice(bucket))
    }

    /// The buckets of which both stores have the same epoch.
    pub fn paired(&self) -> impl Iterator<Item = (BucketKey, &State, &Book)> {
        let all = self.sale().keys().zip(&self.slots).zip(&self.ledger.books);
        all.filter_map(|((key, slot), book)| Some((key, slot.matching(book)?, book)))
    }
}

/// The readings of the sales that the latest poll read.
pub type SaleReadings = BTreeMap<SaleId, Arc<SaleReading>>;

/// A latest value, which a reader can ask to have refreshed.
pub struct Feed<T> {
    /// The value, and when the last attempt to refresh it began.
    latest: watch::Sender<(Option<Arc<T>>, Option<Instant>)>,
    wanted: Notify,
}

impl<T> Feed<T> {
    fn new() -> Self {
        Self { latest: watch::Sender::new((None, None)), wanted: Notify::new() }
    }

    pub fn get(&self) -> Option<Arc<T>> {
        self.latest.borrow().0.clone()
    }

    #[cfg(feature = "internals")]
    pub(super) fn set(&self, value: Arc<T>) {
        self.latest.send_modify(|latest| latest.0 = Some(value));
    }

    /// The value after an attempt that began later than `since`.
    pub async fn after(&self, since: Instant) -> Option<Arc<T>> {
        self.latest.subscribe().wait_for(|latest| latest.1 > Some(since)).await.ok()?.0.clone()
    }

    /// Requests a refresh and waits for it. Callers that arrive during one refresh share the next one.
    pub async fn fresh(&self, patience: Duration) -> Option<Arc<T>> {
        let asked = Instant::now();
        self.wanted.notify_one();
        // It is boxed because requests seldom need it, and would all carry its size.
        Box::pin(timeout(patience, self.after(asked))).await.unwrap_or_else(|_| self.get())
    }

    async fn run<F: Future<Output = Option<Arc<T>>>>(&self, mut read: impl FnMut() -> F) {
        loop {
            let started = Instant::now();
            let value = read().await;
            let failed = value.is_none();
            self.latest.send_replace((value, Some(started)));
            // However many sales there are, polling takes a bounded share of the store's time.
            sleep((started.elapsed() * 2).clamp(Duration::from_millis(if failed { 50 } else { 5 }), POLL_EVERY * 2))
                .await;
            timeout(POLL_EVERY.saturating_sub(started.elapsed()), self.wanted.notified()).await.ok();
        }
    }
}

pub struct SaleCache {
    stores: NativeStores,
    pub catalog: Feed<Catalog>,
    pub readings: Feed<SaleReadings>,
    pub stock_cache: RwLock<StockCache>,
    /// Buckets that this process has changed, so that its relay need not wait for a poll.
    touched: Mutex<BTreeSet<BucketKey>>,
    touch: Notify,
    pub active_sales: ActiveSales,
    troubles: Mutex<[FailureLog; 2]>,
}

impl SaleCache {
    pub fn new(stores: &NativeStores) -> Self {
        Self {
            stores: stores.clone(),
            catalog: Feed::new(),
            readings: Feed::new(),
            stock_cache: RwLock::default(),
            touched: Mutex::default(),
            touch: Notify::new(),
            active_sales: ActiveSales::new(TURNS_PER_POLL),
            troubles: Mutex::new([
                FailureLog::new(phrase!("reading the sales")),
                FailureLog::new(phrase!("reading the buckets")),
            ]),
        }
    }

    pub async fn run(&self) {
        tokio::join!(self.catalog.run(|| self.read_catalog()), self.readings.run(|| self.read_standings()));
    }

    async fn catalog_from_ledger(&self) -> Result<Arc<Catalog>> {
        let last = self.catalog.get().unwrap_or_default();
        let (due, _) = self.active_sales.due_in_ledger(&self.stores, &last.sales, |books| books.is_closed()).await?;
        let asked = due.sales();
        let found = self.stores.ledger.books_of(asked.as_deref()).await?;
        self.active_sales.ledger.lock().end();
        self.active_sales.wake(
            found
                .iter()
                .filter(|(id, new)| !new.sale.rules.is_archived() && !last.has_same(id, Some(new)))
                .map(|(id, _)| id),
        );
        Ok(last.updated(asked.as_deref(), found))
    }

    pub(super) async fn read_catalog(&self) -> Option<Arc<Catalog>> {
        let from_ledger = self.catalog_from_ledger().await;
        if let Some(catalog) = self.troubles.lock()[0].note(from_ledger).or_else(|| self.catalog.get()) {
            return Some(catalog);
        }
        let copies = self.stores.redis.registered_sales().await.ok()?;
        let bookless = |sale: Sale| (sale.id.clone(), SaleBooks { sale, primaries: Vec::new(), books: Vec::new() });
        Some(Arc::<Catalog>::default().updated(None, copies.into_iter().map(bookless).collect_ordered()))
    }

    async fn read_standings(&self) -> Option<Arc<SaleReadings>> {
        let read = self.refreshed(|| self.catalog.get()).await.transpose()?;
        self.troubles.lock()[1].note(read).map(Arc::new)
    }

    /// Reads from Redis the sales that are due. Returns `None` until there is a catalog.
    pub(super) async fn refreshed(&self, catalog: impl Fn() -> Option<Arc<Catalog>>) -> Result<Option<SaleReadings>> {
        let Some(known) = catalog() else { return Ok(None) };
        let began = Instant::now();
        let due = self.active_sales.due_in_redis(&self.stores, &known.sales, |books| books.is_closed()).await?;
        let catalog = catalog().unwrap_or(known);
        let due: Vec<&Arc<SaleBooks>> = match due.sales() {
            Some(ids) => ids.iter().filter_map(|id| catalog.sales.get(id)).collect(),
            None => catalog.sales.values().collect(),
        };
        let read_at = Instant::now();
        let sales: Vec<Sale> = due.iter().map(|books| books.sale.clone()).collect();
        let reading = self.stores.redis.read(&sales).await?;
        self.active_sales.redis.lock().end();
        let of_sale = |((id, slots), ledger): ((SaleId, Vec<Slot>), &Arc<SaleBooks>)| {
            let obtainable = outlook::obtainable(&ledger.books, &slots).filter(|_| !ledger.books.is_empty());
            (id, Arc::new(SaleReading { ledger: ledger.clone(), slots, now: reading.now, read_at, obtainable }))
        };
        let readings: SaleReadings = reading.sales.into_iter().zip(due).map(of_sale).collect_ordered();
        self.active_sales.wake(readings.iter().filter(|(_, sale)| !sale.is_at_rest()).map(|(id, _)| id));
        let stocks = readings.iter().map(|(id, sale)| (id.clone(), Stock::of(&sale.ledger, &sale.slots)));
        self.stock_cache.write().update(began, reading.now, stocks, &catalog);
        Ok(Some(readings))
    }

    pub fn reading(&self, sale: &SaleId) -> Option<Arc<SaleReading>> {
        self.readings.get()?.get(sale).cloned()
    }

    /// Whether the bucket would sell units twice. If so, both stores are reread first, as a repair may have just fixed it.
    pub async fn sells_twice(&self, key: &BucketKey) -> bool {
        let as_last_read = || self.reading(&key.sale).is_some_and(|reading| reading.sells_twice(key.bucket));
        if as_last_read() {
            self.catalog.fresh(POLL_EVERY).await;
            self.readings.fresh(POLL_EVERY).await;
        }
        as_last_read()
    }

    pub fn touch(&self, key: &BucketKey) {
        self.active_sales.wake([&key.sale]);
        self.touched.lock().insert(key.clone());
        self.touch.notify_one();
    }

    pub async fn next_touched(&self) -> BTreeSet<BucketKey> {
        self.touch.notified().await;
        std::mem::take(&mut self.touched.lock())
    }

    /// Waits a moment for every journal to be published, or even persisted.
    pub async fn drained(&self, persisted: bool) {
        let behind = |sale: &Arc<SaleReading>| {
            sale.paired()
                .any(|(_, state, book)| state.seq > if persisted { book.seen.persisted() } else { state.published })
        };
        let patience = Duration::from_secs(2);
        let wait =
            async { while self.readings.fresh(patience).await.is_some_and(|sales| sales.values().any(behind)) {} };
        timeout(patience, wait).await.ok();
    }
}
