//! Publishes the journals to Kafka. One relay holds the lease, and the others stand by.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::sale_cache::SaleCache;
use crate::{
    clients::routine::FailureLog,
    domain::{ids::BucketKey, text::language::phrase},
    native::{NativeStores, kafka::Publisher, redis::SaleRedis},
};

const LEASE: &str = "relay";
const LEASE_TERM: Duration = Duration::from_millis(1_500);
const BUCKETS_AT_ONCE: usize = 64;

/// The destination of journal entries. The demo uses one that drops some of them.
pub trait EntrySink: Send + Sync {
    fn send(&self, bucket: &BucketKey, payloads: Vec<&[u8]>) -> impl Future<Output = Result<()>> + Send;
}

impl EntrySink for Publisher {
    async fn send(&self, bucket: &BucketKey, payloads: Vec<&[u8]>) -> Result<()> {
        self.publish(bucket, payloads).await
    }
}

/// Publishes one page. Returns whether there was any.
pub(super) async fn publish_page(redis: &SaleRedis, sink: &impl EntrySink, key: &BucketKey) -> Result<bool> {
    let Some((epoch, published)) = redis.unpublished(key).await? else { return Ok(false) };
    let page = redis.journal_page(key, epoch, published).await?;
    let Some(last) = page.last() else { return Ok(false) };
    sink.send(key, page.iter().map(|entry| entry.payload.as_slice()).collect()).await?;
    redis.mark_published(key, epoch, published, last).await?;
    Ok(true)
}

async fn relay(stores: &NativeStores, sale_cache: &SaleCache, holder: &str, sink: &impl EntrySink) {
    let redis = &stores.redis;
    let mut due = BTreeSet::<BucketKey>::new();
    let mut busy = HashSet::<BucketKey>::new();
    let mut running = FuturesUnordered::new();
    let mut failure_log = FailureLog::new(phrase!("publishing the journals"));
    let mut leading = false;
    let mut last = None;
    let poll = |()| async move {
        let readings = sale_cache.readings.after(Instant::now()).await;
        let is_ours = !stores.halt().is_some_and(|halt| halt.is_foreign());
        Some(((readings, is_ours && redis.lease(LEASE, holder, LEASE_TERM).await.unwrap_or(false)), ()))
    };
    let mut polls = std::pin::pin!(futures::stream::unfold((), poll));
    loop {
        // Serve the buckets round-robin, so that with many of them the last are not starved.
        let after_last = |key: &&BucketKey| Some(*key) > last.as_ref();
        let waiting = due.iter().filter(after_last).chain(due.iter().filter(|key| !after_last(key)));
        let room = if leading { BUCKETS_AT_ONCE - busy.len() } else { 0 };
        for key in waiting.filter(|key| !busy.contains(*key)).take(room).cloned().collect::<Vec<BucketKey>>() {
            due.remove(&key);
            busy.insert(key.clone());
            last = Some(key.clone());
            running.push(async move {
                let published = publish_page(redis, sink, &key).await;
                if published.is_err() {
                    sleep(Duration::from_millis(200)).await;
                }
                (key, published)
            });
        }
        tokio::select! {
            Some((key, published)) = running.next() => {
                busy.remove(&key);
                if failure_log.note(published) == Some(true) {
                    due.insert(key);
                }
            }
            touched = sale_cache.next_touched() => due.extend(touched),
            Some((readings, has_lease)) = polls.next() => {
                let states = readings.iter().flat_map(|sales| sales.values()).flat_map(|sale| sale.states());
                due.extend(states.filter(|(_, state)| state.seq > state.published).map(|(key, _)| key));
                leading = has_lease;
            }
        }
    }
}

pub async fn run(
    stores: &NativeStores,
    sale_cache: &SaleCache,
    holder: &str,
    sink: impl EntrySink,
    stop: &CancellationToken,
) {
    stop.run_until_cancelled(relay(stores, sale_cache, holder, &sink)).await;
    // Release the lease, so that the next relay can start at once.
    timeout(Duration::from_millis(300), stores.redis.lease(LEASE, holder, Duration::from_millis(1))).await.ok();
}
