//! Passes an order through the rate limits, the local filter and Redis, and counts the result at each layer.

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
    bucket_queue::{BucketQueue, OrderResult},
    limiter::Limiter,
    reply::Reply,
    sales::NO_SALE,
    sharing,
};
use crate::{
    clients::routine::every,
    domain::{
        Units,
        ids::{Buyer, OrderKey, SaleId},
        sale::{Sale, funnel::Funnel, home_bucket},
        stock::{bucket::SaleBooks, entry::Limit},
        text::language::phrase,
    },
    native::{
        NativeStores,
        pipeline::{custody::Custody, sale_cache::SaleCache},
        redis::Refusal,
    },
};

const PATIENCE: Duration = Duration::from_millis(500);
/// The rate, per sale, at which requests that the filter would refuse go to Redis anyway.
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

/// One sale's bucket queues and funnel counts.
struct SaleIntake {
    bucket_queues: Vec<Arc<BucketQueue>>,

    probes: DefaultDirectRateLimiter,
    funnel: Mutex<Funnel>,
    stored: Mutex<Funnel>,
    filtered_at: Mutex<Option<Instant>>,
}

pub struct Intake {
    pub stores: NativeStores,
    pub sale_cache: Arc<SaleCache>,
    custody: Arc<Custody>,
    by_sale: RwLock<HashMap<SaleId, Arc<SaleIntake>>>,
    limiter: Limiter,
}

impl SaleIntake {
    fn count(&self, outcome: Option<&OrderResult>) {
        let mut funnel = self.funnel.lock();
        funnel.rate_limit.count(outcome.is_some());
        let Some(outcome) = outcome else { return };
        let filtered = matches!(outcome, OrderResult::Filtered(_));
        funnel.filter.count(!filtered);
        if filtered {
            *self.filtered_at.lock() = Some(Instant::now());
        } else {
            funnel.redis.count(matches!(outcome, OrderResult::Accepted(_)));
        }
    }
}

impl Intake {
    pub fn new(stores: &NativeStores, sale_cache: &Arc<SaleCache>, custody: &Arc<Custody>) -> Self {
        Self {
            stores: stores.clone(),
            sale_cache: sale_cache.clone(),
            custody: custody.clone(),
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

    fn counter(&self, sale: &Sale) -> Arc<SaleIntake> {
        let known = self.by_sale.read().get(&sale.id).cloned();
        known.unwrap_or_else(|| {
            let counter = SaleIntake {
                bucket_queues: sale
                    .keys()
                    .map(|key| Arc::new(BucketQueue::new(key, &self.stores.redis, &self.sale_cache, &self.custody)))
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
        let home = home_bucket(request.buyer.as_str(), counter.bucket_queues.len() as u16);
        let limit = sale.rules.max_per_buyer.map(|most| Limit(OrderKey::digest(&request.idempotency_key), most));
        let outcome = counter.bucket_queues[usize::from(home)]
            .join(request.buyer, quantity, limit, || counter.probes.check().is_ok())
            .await;
        counter.count(Some(&outcome));
        let (refusal, asked_redis) = match outcome {
            OrderResult::Accepted(order) => return Ok(Reply::Accepted(order.to_string())),
            OrderResult::Refused(refusal) => (refusal, true),
            OrderResult::Filtered(refusal) => (refusal, false),
            OrderResult::Failed => {
                return Err(Reply::Unavailable("Redis gave no answer; repeating the request is safe"));
            }
        };
        Ok(match refusal {
            Refusal::Duplicate(first) => Reply::Duplicate(first),
            Refusal::Short => self.short(&counter, id, quantity, asked_redis).await,
            Refusal::OverLimit => Reply::LimitReached,
            Refusal::NotOpen => Reply::NotOpen,
            Refusal::Backlogged => Reply::Unavailable("too many orders are waiting for the ledger"),
            Refusal::NewPrimary => Reply::FAILING_OVER,
            // Archiving removes a closed sale's keys a moment before the gateway hears of it.
            Refusal::Broken if sale.rules.closed => Reply::NotOpen,
            Refusal::Broken => Reply::Unavailable("the buyer's bucket is loading or needs repair"),
        })
    }

    /// Chooses the reply when a bucket has too little stock. It is "sold out" only if the whole sale is.
    async fn short(&self, counter: &SaleIntake, sale: &SaleId, quantity: Units, may_wait: bool) -> Reply {
        let obtainable = || self.sale_cache.reading(sale).and_then(|reading| reading.obtainable);
        // Reread the stores first, except under heavy load, when "sold out" comes from the last poll to spare Redis.
        let crowded = counter.filtered_at.lock().is_some_and(|at| at.elapsed() < PATIENCE);
        if may_wait && !(crowded && obtainable() == Some(0)) {
            self.sale_cache.active_sales.wake([sale]);
            self.sale_cache.catalog.fresh(PATIENCE / 5).await;
            self.sale_cache.readings.fresh(PATIENCE).await;
        }
        match obtainable() {
            Some(0) => Reply::SoldOut,
            Some(units) if units < quantity => Reply::Insufficient,
            _ => Reply::Retry("stock is moving between buckets"),
        }
    }

    pub async fn run_housekeeping(&self, gateway: &str) {
        let sweep = || async {
            self.by_sale
                .read()
                .values()
                .flat_map(|counter| &counter.bucket_queues)
                .for_each(|bucket_queue| bucket_queue.forget_if_idle());
            Ok(())
        };
        tokio::join!(
            every(Duration::from_millis(250), "storing the funnel's counts", || self.tidy(gateway)),
            every(Duration::from_secs(60), phrase!("freeing idle lanes"), sweep),
            sharing::run(&self.stores.redis, &self.limiter, gateway),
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
                self.stores.redis.store_funnel(&sale, gateway, &funnel).await?;
                *counter.stored.lock() = funnel;
            }
        }
        Ok(())
    }
}
