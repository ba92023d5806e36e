//! Queues for payments, cancellations and refunds. Requests that arrive during a commit go into the next one.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::reply::Reply;
use crate::{
    clients::{routine::FailureLog, sql::CHUNK},
    domain::{
        ids::OrderId,
        no_answer::NoAnswer,
        stock::{order::Order, settlement::Settlement},
        text::language::phrase,
    },
    native::{NativeStores, ledger::Settled, pipeline::sale_cache::SaleCache},
};

/// The number of queues. A sale always uses the same one, as its bucket locks would serialize two anyway.
const LINES: usize = 4;
/// With so many waiting, a second batch reads its orders while the first commits.
const SECOND_BATCH_FROM: usize = 64;
const LONGEST_LINE: usize = 16_384;
/// How long an answer waits for a keeper to publish its change, when Redis could not take the copy.
const KAFKA_PATIENCE: Duration = Duration::from_secs(4);
const NOT_COPIED: Reply = Reply::Unavailable("only the ledger has this change so far; repeating the request is safe");

struct Waiting {
    order: OrderId,
    how: Settlement,
    answer: oneshot::Sender<Result<Option<Order>, Reply>>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Waiting>,
    /// The number of batches in progress.
    moving: usize,
}

pub struct SettlementQueue {
    stores: NativeStores,
    sale_cache: Arc<SaleCache>,
    lines: [Mutex<Line>; LINES],
    failure_log: Mutex<FailureLog>,
}

impl SettlementQueue {
    pub fn new(stores: &NativeStores, sale_cache: &Arc<SaleCache>) -> Self {
        Self {
            stores: stores.clone(),
            sale_cache: sale_cache.clone(),
            lines: Default::default(),
            failure_log: Mutex::new(FailureLog::new(phrase!("settling orders"))),
        }
    }

    /// Queues a settlement. Returns the order after the commit, or `None` if the ledger lacks it.
    pub async fn join(self: &Arc<Self>, order: &OrderId, how: Settlement) -> Result<Option<Order>, Reply> {
        let place = order.origin().map_or(0, |(sale, _)| sale as usize % LINES);
        let (answer, answered) = oneshot::channel();
        {
            let mut line = self.lines[place].lock();
            if line.waiting.len() >= LONGEST_LINE {
                return Err(Reply::Unavailable("too many requests are waiting for the ledger"));
            }
            line.waiting.push_back(Waiting { order: order.clone(), how, answer });
            if line.moving == 0 || (line.moving == 1 && line.waiting.len() >= SECOND_BATCH_FROM) {
                line.moving += 1;
                tokio::spawn(self.clone().advance(place));
            }
        }
        answered.await.unwrap_or(Err(Reply::LEDGER_DOWN))
    }

    fn next_batch(&self, place: usize) -> Option<Vec<Waiting>> {
        let mut line = self.lines[place].lock();
        let size = line.waiting.len().min(CHUNK);
        // While another batch runs, a few requests are not worth a transaction. That batch's task takes them next.
        let goes_on = size >= if line.moving > 1 { SECOND_BATCH_FROM } else { 1 };
        line.moving -= usize::from(!goes_on);
        goes_on.then(|| line.waiting.drain(..size).collect())
    }

    async fn advance(self: Arc<Self>, place: usize) {
        while let Some(batch) = self.next_batch(place) {
            let requests: Vec<(&str, Settlement)> = batch.iter().map(|one| (one.order.as_str(), one.how)).collect();
            let settled = self.stores.commit_and_copy(self.stores.ledger.settle(&requests)).await;
            let is_silent = settled.as_ref().is_err_and(|error| error.is::<NoAnswer>());
            match self.failure_log.lock().note(settled) {
                // Reply from a separate task, so that a slow Redis does not delay the next batch.
                Some((settled, is_in_redis)) => drop(tokio::spawn(self.clone().answer(batch, settled, is_in_redis))),
                // The queued requests have waited just as long, so fail them now instead of one timeout after another.
                None if is_silent => self.lines[place].lock().waiting.clear(),
                None => {}
            }
        }
    }

    /// Waits for Kafka to have every change that this process has seen.
    async fn is_in_kafka(&self) -> bool {
        let Some(stamp) = self.stores.stamp().filter(|_| self.stores.config.kafka.changes_topic().is_some()) else {
            return false;
        };
        let published = async {
            while !self
                .stores
                .ledger
                .published_changes()
                .await
                .is_ok_and(|(published, _)| published >= stamp.mark.change)
            {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(KAFKA_PATIENCE, published).await.is_ok()
    }

    /// A request succeeds only once a second store has its change, so that a restore of the ledger cannot undo it.
    async fn answer(self: Arc<Self>, batch: Vec<Waiting>, settled: Settled, is_in_redis: bool) {
        let is_granted = |waiting: &Waiting, order: &Option<Order>| {
            order.as_ref().is_some_and(|order| order.status == waiting.how.after())
        };
        let needs_copy =
            !is_in_redis && batch.iter().zip(&settled.orders).any(|(waiting, order)| is_granted(waiting, order));
        let ((), is_safe) = tokio::join!(self.pass_on(&settled), async { !needs_copy || self.is_in_kafka().await });
        for (waiting, order) in batch.into_iter().zip(settled.orders) {
            let answer = if is_safe || !is_granted(&waiting, &order) { Ok(order) } else { Err(NOT_COPIED) };
            waiting.answer.send(answer).ok();
        }
    }

    /// Sends the credits to Redis now, so that a buyer can order again at once. If that fails, the keeper sends them.
    pub async fn pass_on(&self, settled: &Settled) {
        settled.sales.iter().for_each(|sale| self.stores.redis.announce(sale));
        if !settled.credits.is_empty() {
            self.stores.redis.credit(&settled.credits).await.ok();
            settled.credits.iter().for_each(|credit| self.sale_cache.touch(&credit.key));
        }
    }
}
