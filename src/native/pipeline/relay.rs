//! Publishes the journals to Kafka. One relay holds the lease, and the others stand by.

use std::{
    collections::{BTreeSet, HashSet},
    ops::Bound::{Excluded, Unbounded},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::sale_cache::SaleCache;
use crate::{
    clients::routine::FailureLog,
    domain::{ids::BucketKey, text::language::phrase},
    native::{
        NativeStores,
        kafka::Publisher,
        redis::{JOURNAL_PAGE, SaleRedis},
    },
};

const LEASE: &str = "relay";
const LEASE_TERM: Duration = Duration::from_millis(1_500);
const BUCKETS_AT_ONCE: usize = 64;
/// A busy bucket is published once in this time, together with the others. Kafka and the ledger pay mostly per batch.
const BEAT: Duration = Duration::from_millis(40);
const SELLING: usize = 0;
const UNSOLD: usize = 1;

/// The destination of journal entries. The demo uses one that drops some of them.
pub trait EntrySink: Send + Sync {
    fn send(&self, bucket: &BucketKey, payloads: Vec<&[u8]>) -> impl Future<Output = Result<()>> + Send;
}

impl EntrySink for Publisher {
    async fn send(&self, bucket: &BucketKey, payloads: Vec<&[u8]>) -> Result<()> {
        self.publish(bucket, payloads).await
    }
}

/// Publishes one page. Returns how many entries it had.
pub(super) async fn publish_page(redis: &SaleRedis, sink: &impl EntrySink, key: &BucketKey) -> Result<usize> {
    let Some((epoch, published)) = redis.unpublished(key).await? else { return Ok(0) };
    let page = redis.journal_page(key, epoch, published).await?;
    let Some(last) = page.last() else { return Ok(0) };
    sink.send(key, page.iter().map(|entry| entry.payload.as_slice()).collect()).await?;
    redis.mark_published(key, epoch, published, last).await?;
    Ok(page.len())
}

/// Buckets that have entries to publish. They are served round-robin, so that with many of them the last are not starved.
#[derive(Default)]
struct Line {
    due: BTreeSet<BucketKey>,
    last: Option<BucketKey>,
    running: usize,
}

impl Line {
    fn next(&mut self, busy: &HashSet<BucketKey>) -> Option<BucketKey> {
        if self.running == BUCKETS_AT_ONCE {
            return None;
        }
        let after_last = self.due.range((self.last.as_ref().map_or(Unbounded, Excluded), Unbounded));
        let key = after_last.chain(&self.due).find(|key| !busy.contains(*key))?.clone();
        self.last = self.due.take(&key);
        self.running += 1;
        Some(key)
    }
}

async fn relay(stores: &NativeStores, sale_cache: &SaleCache, holder: &str, sink: &impl EntrySink) {
    let redis = &stores.redis;
    // Buckets that have sold nothing have their own line, so that no order waits behind the loads of a large event.
    let mut lines: [Line; 2] = Default::default();
    let mut busy = HashSet::<BucketKey>::new();
    let mut resting = Vec::<BucketKey>::new();
    let mut beats = interval(BEAT);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut running = FuturesUnordered::new();
    let mut failure_log = FailureLog::new(phrase!("publishing the journals"));
    let mut leading = false;
    let poll = |()| async move {
        let readings = sale_cache.readings.after(Instant::now()).await;
        let is_ours = !stores.halt().is_some_and(|halt| halt.is_foreign());
        Some(((readings, is_ours && redis.lease(LEASE, holder, LEASE_TERM).await.unwrap_or(false)), ()))
    };
    let mut polls = std::pin::pin!(futures::stream::unfold((), poll));
    loop {
        for (index, line) in lines.iter_mut().enumerate().filter(|_| leading) {
            while let Some(key) = line.next(&busy) {
                busy.insert(key.clone());
                running.push(async move {
                    let published = publish_page(redis, sink, &key).await;
                    if published.is_err() {
                        sleep(Duration::from_millis(200)).await;
                    }
                    (index, key, published)
                });
            }
        }
        tokio::select! {
            Some((index, key, published)) = running.next() => {
                lines[index].running -= 1;
                match failure_log.note(published) {
                    Some(1..JOURNAL_PAGE) if index == SELLING => resting.push(key),
                    entries => {
                        busy.remove(&key);
                        lines[index].due.extend((entries > Some(0)).then_some(key));
                    }
                }
            }
            _ = beats.tick(), if !resting.is_empty() => {
                resting.iter().for_each(|key| _ = busy.remove(key));
                lines[SELLING].due.extend(resting.drain(..));
            }
            touched = sale_cache.next_touched() => lines[SELLING].due.extend(touched),
            Some((readings, has_lease)) = polls.next() => {
                let states = readings.iter().flat_map(|sales| sales.values()).flat_map(|sale| sale.states());
                for (key, state) in states.filter(|(_, state)| state.seq > state.published) {
                    lines[if state.debited > 0 { SELLING } else { UNSOLD }].due.insert(key);
                }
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
