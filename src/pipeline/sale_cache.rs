//! What a process knows of every sale. Its roles share one poll of the ledger and one of Redis.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::routine::Trouble;
use crate::{
    domain::{
        Millis, Units,
        ids::{BucketKey, SaleId},
        sale::{Phase, Sale},
        stock::{
            bucket::{Book, SaleBooks, Slot, State},
            outlook,
        },
    },
    stores::NativeStores,
};

const POLL_EVERY: Duration = Duration::from_millis(200);
const CLOSED_SALES_EVERY: Duration = Duration::from_secs(2);

/// The sales. One that is known only from Redis's copy has no books.
pub type Catalog = BTreeMap<SaleId, Arc<SaleBooks>>;

/// A sale's buckets in Redis, with the ledger's counters from before they were read.
pub struct Standing {
    pub ledger: Arc<SaleBooks>,
    pub slots: Vec<Slot>,
    /// Redis's clock at `read_at`.
    pub now: Millis,
    pub read_at: Instant,
    pub obtainable: Option<Units>,
}

impl Standing {
    pub fn sale(&self) -> &Sale {
        &self.ledger.sale
    }

    pub fn states(&self) -> impl Iterator<Item = (BucketKey, &State)> {
        self.sale().keys().zip(&self.slots).filter_map(|(key, slot)| Some((key, slot.state()?)))
    }

    /// The buckets of which both stores have the same epoch.
    pub fn paired(&self) -> impl Iterator<Item = (BucketKey, &State, &Book)> {
        let all = self.sale().keys().zip(&self.slots).zip(&self.ledger.books);
        all.filter_map(|((key, slot), book)| Some((key, slot.matching(book)?, book)))
    }
}

pub type Standings = BTreeMap<SaleId, Arc<Standing>>;

/// A latest value, which a reader can ask to have refreshed.
pub struct Feed<T> {
    /// With when the last attempt to refresh it began.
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

    /// The value after an attempt that began later than `since`.
    pub async fn after(&self, since: Instant) -> Option<Arc<T>> {
        self.latest.subscribe().wait_for(|latest| latest.1 > Some(since)).await.ok()?.0.clone()
    }

    /// Refreshes now. All who ask during one refresh share the next.
    pub async fn fresh(&self, patience: Duration) -> Option<Arc<T>> {
        let asked = Instant::now();
        self.wanted.notify_one();
        timeout(patience, self.after(asked)).await.unwrap_or_else(|_| self.get())
    }

    async fn run<F: Future<Output = Option<T>>>(&self, mut read: impl FnMut() -> F) {
        loop {
            let started = Instant::now();
            let value = read().await.map(Arc::new);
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
    pub standings: Feed<Standings>,
    /// Buckets that this process has changed, so that its relay need not wait for a poll.
    touched: Mutex<BTreeSet<BucketKey>>,
    touch: Notify,
    troubles: Mutex<[Trouble; 2]>,
}

impl SaleCache {
    pub fn new(stores: &NativeStores) -> Self {
        Self {
            stores: stores.clone(),
            catalog: Feed::new(),
            standings: Feed::new(),
            touched: Mutex::default(),
            touch: Notify::new(),
            troubles: Mutex::new([Trouble::new("reading the sales"), Trouble::new("reading the buckets")]),
        }
    }

    pub async fn run(&self) {
        tokio::join!(self.catalog.run(|| self.read_catalog()), self.standings.run(|| self.read_standings()));
    }

    pub(super) async fn read_catalog(&self) -> Option<Catalog> {
        let from_ledger = self.stores.ledger.sales().await;
        if let Some(sales) = self.troubles.lock()[0].note(from_ledger) {
            return Some(sales.into_iter().map(|(id, books)| (id, Arc::new(books))).collect());
        }
        if let Some(last) = self.catalog.get() {
            return Some(Catalog::clone(&last));
        }
        let copies = self.stores.arbiter.registered_sales().await.ok()?;
        let bookless =
            |sale: Sale| (sale.id.clone(), Arc::new(SaleBooks { sale, primaries: Vec::new(), books: Vec::new() }));
        Some(copies.into_iter().map(bookless).collect())
    }

    async fn read_standings(&self) -> Option<Standings> {
        let catalog = self.catalog.get()?;
        let read = self.refreshed(&catalog).await;
        self.troubles.lock()[1].note(read)
    }

    pub(super) async fn refreshed(&self, catalog: &Catalog) -> Result<Standings> {
        let mut standings = self.standings.get().as_deref().cloned().unwrap_or_default();
        standings.retain(|id, last| {
            let unchanged = catalog.get(id).is_some_and(|books| *books == last.ledger);
            unchanged && last.sale().phase(last.now) == Phase::Closed && last.read_at.elapsed() < CLOSED_SALES_EVERY
        });
        let due: Vec<Sale> =
            catalog.iter().filter(|(id, _)| !standings.contains_key(*id)).map(|(_, b)| b.sale.clone()).collect();
        let read_at = Instant::now();
        let reading = self.stores.arbiter.read(&due).await?;
        for (id, slots) in reading.sales {
            let Some(ledger) = catalog.get(&id).cloned() else { continue };
            let obtainable = outlook::obtainable(&ledger.books, &slots).filter(|_| !ledger.books.is_empty());
            standings.insert(id, Arc::new(Standing { ledger, slots, now: reading.now, read_at, obtainable }));
        }
        Ok(standings)
    }

    pub fn standing(&self, sale: &SaleId) -> Option<Arc<Standing>> {
        self.standings.get()?.get(sale).cloned()
    }

    pub fn touch(&self, key: &BucketKey) {
        self.touched.lock().insert(key.clone());
        self.touch.notify_one();
    }

    pub async fn next_touched(&self) -> BTreeSet<BucketKey> {
        self.touch.notified().await;
        std::mem::take(&mut self.touched.lock())
    }

    /// Waits a moment for every journal to be published, or even persisted.
    pub async fn drained(&self, persisted: bool) {
        let behind = |sale: &Arc<Standing>| {
            sale.paired()
                .any(|(_, state, book)| state.seq > if persisted { book.seen.persisted() } else { state.published })
        };
        let patience = Duration::from_secs(2);
        let wait =
            async { while self.standings.fresh(patience).await.is_some_and(|sales| sales.values().any(behind)) {} };
        timeout(patience, wait).await.ok();
    }
}
