//! Takes one request through the funnel, and counts what each layer made of it.

use std::{
    collections::HashMap,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::{Mutex, RwLock};

use super::{
    lane::{Fate, Lane},
    limiter::Limiter,
    reply::Reply,
    sales::NO_SALE,
    sharing,
};
use crate::{
    arbiter::Refusal,
    domain::text::language::phrase,
    domain::{
        Units,
        ids::{Buyer, OrderKey, SaleId},
        sale::{Sale, funnel::Funnel, home_bucket},
        stock::{bucket::SaleBooks, entry::Limit},
    },
    pipeline::{routine::every, sale_cache::SaleCache},
    stores::NativeStores,
};

const PATIENCE: Duration = Duration::from_millis(500);
/// Refusals that are checked with Redis all the same, per sale.
const PROBES: Quota =
    Quota::per_second(NonZeroU32::MIN.saturating_add(19)).allow_burst(NonZeroU32::MIN.saturating_add(7));

pub struct Request {
    pub buyer: Buyer,
    pub quantity: Units,
    pub device: Option<String>,
    pub ip: Option<String>,
    /// Empty if the shop gave none.
    pub idempotency_key: Vec<u8>,
}

/// Where one sale is served.
struct Counter {
    lanes: Vec<Arc<Lane>>,

    probes: DefaultDirectRateLimiter,
    funnel: Mutex<Funnel>,
    stored: Mutex<Funnel>,
    filtered_at: Mutex<Option<Instant>>,
}

pub struct Counters {
    pub stores: NativeStores,
    pub sale_cache: Arc<SaleCache>,
    by_sale: RwLock<HashMap<SaleId, Arc<Counter>>>,
    limiter: Limiter,
}

impl Counter {
    fn count(&self, fate: Option<&Fate>) {
        let mut funnel = self.funnel.lock();
        funnel.rate_limit.count(fate.is_some());
        let Some(fate) = fate else { return };
        let filtered = matches!(fate, Fate::Filtered(_));
        funnel.filter.count(!filtered);
        if filtered {
            *self.filtered_at.lock() = Some(Instant::now());
        } else {
            funnel.redis.count(matches!(fate, Fate::Accepted(_)));
        }
    }
}

impl Counters {
    pub fn new(stores: &NativeStores, sale_cache: &Arc<SaleCache>) -> Self {
        Self {
            stores: stores.clone(),
            sale_cache: sale_cache.clone(),
            by_sale: RwLock::default(),
            limiter: Limiter::new(),
        }
    }

    async fn sale(&self, id: &SaleId) -> Result<Arc<SaleBooks>, Reply> {
        if let Some(books) = self.sale_cache.catalog.get().and_then(|catalog| catalog.sales.get(id).cloned()) {
            return Ok(books);
        }
        let catalog =
            self.sale_cache.catalog.fresh(PATIENCE).await.ok_or(Reply::Unavailable("the sales cannot be read"))?;
        let missing = if catalog.archived.contains(id) { Reply::NotOpen } else { NO_SALE };
        catalog.sales.get(id).cloned().ok_or(missing)
    }

    fn counter(&self, sale: &Sale) -> Arc<Counter> {
        let known = self.by_sale.read().get(&sale.id).cloned();
        known.unwrap_or_else(|| {
            let counter = Counter {
                lanes: sale
                    .keys()
                    .map(|key| Arc::new(Lane::new(key, &self.stores.arbiter, &self.sale_cache)))
                    .collect(),

                probes: RateLimiter::direct(PROBES),
                funnel: Mutex::default(),
                stored: Mutex::default(),
                filtered_at: Mutex::default(),
            };
            self.by_sale.write().entry(sale.id.clone()).or_insert(Arc::new(counter)).clone()
        })
    }

    pub async fn place(&self, id: &SaleId, request: Request) -> Result<Reply, Reply> {
        let books = self.sale(id).await?;
        let sale = &books.sale;
        let quantity = request.quantity;
        if !(1..=sale.rules.largest_order()).contains(&quantity) {
            return Err(Reply::Invalid(format!("the quantity must be from 1 to {}", sale.rules.largest_order())));
        }
        let counter = self.counter(sale);
        let who = [Some(request.buyer.as_str()), request.device.as_deref(), request.ip.as_deref()];
        if !self.limiter.admits(id, sale.rules.rates, who, self.limiter.now()) {
            counter.count(None);
            return Err(Reply::RateLimited);
        }
        let home = home_bucket(request.buyer.as_str(), counter.lanes.len() as u16);
        let limit = sale.rules.max_per_buyer.map(|most| Limit(OrderKey::digest(&request.idempotency_key), most));
        let fate = counter.lanes[usize::from(home)]
            .join(request.buyer, quantity, limit, || counter.probes.check().is_ok())
            .await;
        counter.count(Some(&fate));
        let (refusal, asked_redis) = match fate {
            Fate::Accepted(order) => return Ok(Reply::Accepted(order.to_string())),
            Fate::Refused(refusal) => (refusal, true),
            Fate::Filtered(refusal) => (refusal, false),
            Fate::Failed => return Err(Reply::Unavailable("Redis gave no answer; repeating the request is safe")),
        };
        Ok(match refusal {
            Refusal::Duplicate(first) => Reply::Duplicate(first),
            Refusal::Short => self.short(&counter, id, quantity, asked_redis).await,
            Refusal::OverLimit => Reply::LimitReached,
            Refusal::NotOpen => Reply::NotOpen,
            Refusal::Backlogged => Reply::Unavailable("too many orders are waiting for the ledger"),
            Refusal::Broken => Reply::Unavailable("the buyer's bucket is loading or needs repair"),
        })
    }

    /// "Sold out" is said only of the whole sale.
    async fn short(&self, counter: &Counter, sale: &SaleId, quantity: Units, may_wait: bool) -> Reply {
        let obtainable = || self.sale_cache.standing(sale).and_then(|standing| standing.obtainable);
        // Only under a crowd is "sold out" taken from the last poll, so that Redis is spared.
        let crowded = counter.filtered_at.lock().is_some_and(|at| at.elapsed() < PATIENCE);
        if may_wait && !(crowded && obtainable() == Some(0)) {
            self.sale_cache.attention.wake([sale]);
            self.sale_cache.catalog.fresh(PATIENCE / 5).await;
            self.sale_cache.standings.fresh(PATIENCE).await;
        }
        match obtainable() {
            Some(0) => Reply::SoldOut,
            Some(units) if units < quantity => Reply::Insufficient,
            _ => Reply::Retry("stock is moving between buckets"),
        }
    }

    pub async fn keep_tidy(&self, gateway: &str) {
        let sweep = || async {
            self.by_sale.read().values().flat_map(|counter| &counter.lanes).for_each(|lane| lane.forget_if_idle());
            Ok(())
        };
        tokio::join!(
            every(Duration::from_millis(250), "storing the funnel's counts", || self.tidy(gateway)),
            every(Duration::from_secs(60), phrase!("freeing idle lanes"), sweep),
            sharing::run(&self.stores.arbiter, &self.limiter, gateway),
        );
    }

    /// Stores the counts that have changed.
    pub async fn tidy(&self, gateway: &str) -> Result<()> {
        let archived = self.sale_cache.catalog.get().unwrap_or_default().archived.clone();
        if self.by_sale.read().keys().any(|sale| archived.contains(sale)) {
            self.by_sale.write().retain(|sale, _| !archived.contains(sale));
        }
        let counters = self.by_sale.read().clone();

        for (sale, counter) in counters {
            let funnel = *counter.funnel.lock();
            if funnel != *counter.stored.lock() {
                self.stores.arbiter.store_funnel(&sale, gateway, &funnel).await?;
                *counter.stored.lock() = funnel;
            }
        }
        Ok(())
    }
}
