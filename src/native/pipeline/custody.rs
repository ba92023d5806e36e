//! Keeps a gateway's accepted orders until Kafka has them. If Redis forgets them first, as in a failover, the gateway
//! publishes them itself.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::sale_cache::SaleCache;
use crate::{
    clients::routine::every,
    domain::{ids::BucketKey, stock::bucket::Slot, text::language::phrase},
    native::{
        NativeStores,
        kafka::Publisher,
        redis::{Answer, Attempt, Decision, Receipt, Refusal, SaleRedis},
    },
};

const CHECK_EVERY: Duration = Duration::from_millis(250);
const CATALOG_PATIENCE: Duration = Duration::from_millis(300);
/// A gateway that is stopping gives the relay this long, and then publishes the rest itself.
const RELAY_PATIENCE: Duration = Duration::from_millis(100);
const LAST_HANDOVER_WITHIN: Duration = Duration::from_secs(2);

/// For each bucket, in the order of arrival. `max_unpersisted` bounds their size, because Redis stops accepting.
type Receipts = HashMap<BucketKey, Vec<Receipt>>;

pub struct Custody {
    redis: SaleRedis,
    sale_cache: Arc<SaleCache>,
    publisher: Publisher,
    in_redis: Mutex<Receipts>,
    /// Entries that Redis may have lost, until this gateway has published them.
    orphans: Mutex<Receipts>,
    /// When the last check that left no orphan began.
    checked_at: Mutex<Instant>,
}

impl Custody {
    pub fn new(stores: &NativeStores, sale_cache: &Arc<SaleCache>) -> Self {
        Self {
            redis: stores.redis.clone(),
            sale_cache: sale_cache.clone(),
            publisher: stores.queue.publisher(),
            in_redis: Mutex::default(),
            orphans: Mutex::default(),
            checked_at: Mutex::new(Instant::now()),
        }
    }

    pub fn unchecked_for(&self) -> Duration {
        self.checked_at.lock().elapsed()
    }

    async fn deduct_on_known_primary(&self, key: &BucketKey, attempts: &[&Attempt]) -> Result<Decision> {
        let books = self.sale_cache.catalog.get().and_then(|catalog| catalog.sales.get(&key.sale).cloned());
        self.redis.deduct(key, attempts, books.as_ref().map_or(&[], |books| &books.primaries)).await
    }

    /// Sends a batch to Redis, and keeps what it accepts.
    pub async fn deduct(&self, key: &BucketKey, attempts: &[&Attempt]) -> Result<Decision> {
        let mut decision = self.deduct_on_known_primary(key, attempts).await?;
        if decision.answers.contains(&Answer::Refused(Refusal::NewPrimary)) {
            // The sale may have just been reopened.
            self.sale_cache.active_sales.wake([&key.sale]);
            self.sale_cache.catalog.fresh(CATALOG_PATIENCE).await;
            decision = self.deduct_on_known_primary(key, attempts).await?;
        }
        if let Some(receipt) = decision.receipt.take() {
            self.in_redis.lock().entry(key.clone()).or_default().push(receipt);
        }
        Ok(decision)
    }

    /// Forgets the entries that the relay has published, and makes orphans of those that Redis cannot show.
    async fn compare_with_redis(&self) {
        let (keys, counts): (Vec<BucketKey>, Vec<usize>) =
            self.in_redis.lock().iter().map(|(key, receipts)| (key.clone(), receipts.len())).unzip();
        if keys.is_empty() {
            return;
        }
        let slots = self.redis.read_buckets(keys.clone()).await.unwrap_or_default();
        // The primaries are read last, so that one that is listed also gave the buckets.
        let servers = match slots.is_empty() {
            true => String::new(),
            false => self.redis.with_hidden_servers(&self.redis.primaries().await.unwrap_or_default()),
        };
        let (mut in_redis, mut orphans) = (self.in_redis.lock(), self.orphans.lock());
        for (index, (key, count)) in keys.into_iter().zip(counts).enumerate() {
            let mut receipts = in_redis.remove(&key).unwrap_or_default();
            // These arrived after the reading began.
            let later = receipts.split_off(count);
            let state = slots.get(index).and_then(Slot::state);
            let mut kept = Vec::new();
            for receipt in receipts {
                let holder = state.filter(|state| state.epoch == receipt.epoch && state.seq >= receipt.seq);
                match holder.filter(|_| servers.contains(&receipt.server)) {
                    Some(state) if state.published >= receipt.seq => {}
                    Some(_) => kept.push(receipt),
                    None => orphans.entry(key.clone()).or_default().push(receipt),
                }
            }
            kept.extend(later);
            in_redis.extend((!kept.is_empty()).then_some((key, kept)));
        }
    }

    /// The writer books an entry once, so it does no harm if the relay has published these too.
    async fn publish_orphans(&self) -> Result<()> {
        let orphans = self.orphans.lock().clone();
        let sends: Vec<_> = orphans.iter().map(|(key, receipts)| self.publish(key, receipts)).collect();
        try_join_all(sends).await?;
        self.orphans.lock().clear();
        Ok(())
    }

    async fn publish(&self, key: &BucketKey, receipts: &[Receipt]) -> Result<()> {
        self.publisher.publish(key, receipts.iter().map(|receipt| &*receipt.payload).collect()).await
    }

    /// Only one check may run at a time.
    pub async fn check(&self) -> Result<()> {
        let began = Instant::now();
        self.compare_with_redis().await;
        self.publish_orphans().await?;
        *self.checked_at.lock() = began;
        Ok(())
    }

    pub async fn run(&self) {
        every(CHECK_EVERY, phrase!("publishing accepted orders that Redis lost"), || self.check()).await;
    }

    /// Publishes whatever is still kept, because nothing would protect it once this process has ended.
    pub async fn close(&self) {
        let hand_over = async {
            if !self.in_redis.lock().is_empty() {
                sleep(RELAY_PATIENCE).await;
                timeout(RELAY_PATIENCE * 3, self.compare_with_redis()).await.ok();
            }
            for (key, receipts) in std::mem::take(&mut *self.in_redis.lock()) {
                self.orphans.lock().entry(key).or_default().extend(receipts);
            }
            self.publish_orphans().await
        };
        if !matches!(timeout(LAST_HANDOVER_WITHIN, hand_over).await, Ok(Ok(()))) {
            tracing::warn!("stopping with accepted orders that Kafka does not have yet");
        }
    }
}
