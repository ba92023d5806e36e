//! The order queue for one bucket. Orders that arrive during a Redis call are sent together in the next call.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::filter::{BucketReading, Filter, Position, Winners};
use crate::{
    domain::{
        Units,
        ids::{BucketKey, Buyer, OrderId, Seq},
        limits,
        stock::entry::Limit,
    },
    native::{
        pipeline::{custody::Custody, sale_cache::SaleCache},
        redis::{Answer, Attempt, Decision, Refusal, SaleRedis},
    },
};

const LONGEST_LINE: usize = 16_384;
/// While the sale has stock, an empty bucket still gets a request this often, so that the rebalancer sees the demand.
const SHOW_DEMAND_EVERY: Duration = Duration::from_millis(200);
const SCAN_WINNERS_EVERY: Duration = Duration::from_secs(1);

pub enum OrderResult {
    Accepted(OrderId),
    Refused(Refusal),
    /// Refused without asking Redis.
    Filtered(Refusal),
    /// Redis failed or the queue is full. The order may still have been accepted, which a retry will show.
    Failed,
}

struct Waiting {
    attempt: Attempt,
    /// Whether the request bypasses the local filter and always goes to Redis.
    probe: bool,
    outcome: oneshot::Sender<OrderResult>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Waiting>,
    moving: bool,
    asked_lately: bool,
    filter: Filter,
    demand_shown_at: Option<Instant>,
    scanned_at: Option<Instant>,
}

pub struct BucketQueue {
    key: BucketKey,
    redis: SaleRedis,
    sale_cache: Arc<SaleCache>,
    custody: Arc<Custody>,
    line: Mutex<Line>,
}

fn is_due(last: &mut Option<Instant>, period: Duration) -> bool {
    let due = last.is_none_or(|at| at.elapsed() >= period);
    if due {
        *last = Some(Instant::now());
    }
    due
}

impl BucketQueue {
    pub fn new(key: BucketKey, redis: &SaleRedis, sale_cache: &Arc<SaleCache>, custody: &Arc<Custody>) -> Self {
        Self {
            key,
            redis: redis.clone(),
            sale_cache: sale_cache.clone(),
            custody: custody.clone(),
            line: Mutex::default(),
        }
    }

    /// Queues an order. `may_probe` can bypass a local refusal, so that under light traffic Redis gives every answer.
    pub async fn join(
        self: &Arc<Self>,
        buyer: Buyer,
        quantity: Units,
        limit: Option<Limit>,
        may_probe: impl FnOnce() -> bool,
    ) -> OrderResult {
        let reading = self.sale_cache.reading(&self.key.sale);
        if reading.as_ref().is_some_and(|reading| reading.sells_twice(self.key.bucket))
            && self.sale_cache.sells_twice(&self.key).await
        {
            return OrderResult::Filtered(Refusal::Broken);
        }
        let told = {
            let mut line = self.line.lock();
            line.asked_lately = true;
            let bucket_reading = line.filter.latest(reading.as_deref(), self.key.bucket);
            let refusal = bucket_reading.and_then(|seen| line.filter.refusal(&seen, buyer.as_str(), quantity));
            let elsewhere = reading.is_some_and(|sale| sale.obtainable.is_none_or(|units| units >= quantity));
            // Decide this even before the winners are known, or loading them would filter out this very request.
            let probe = bucket_reading.and_then(|seen| seen.refusal(quantity)).is_some_and(|refusal| {
                (refusal == Refusal::Short && elsewhere && is_due(&mut line.demand_shown_at, SHOW_DEMAND_EVERY))
                    || may_probe()
            });
            match refusal {
                Some(refusal) if !probe => return OrderResult::Filtered(refusal),
                _ if line.waiting.len() >= LONGEST_LINE => return OrderResult::Failed,
                _ => {}
            }
            let attempt = Attempt { order: OrderId::random(&self.key), buyer, quantity, limit };
            let (outcome, told) = oneshot::channel();
            line.waiting.push_back(Waiting { attempt, probe, outcome });
            if !std::mem::replace(&mut line.moving, true) {
                tokio::spawn(self.clone().advance());
            }
            told
        };
        told.await.unwrap_or(OrderResult::Failed)
    }

    /// Frees the set of winners if no request has arrived since the last call. It is reloaded when needed.
    pub fn forget_if_idle(&self) {
        let mut line = self.line.lock();
        if !std::mem::take(&mut line.asked_lately) {
            line.filter.winners = None;
        }
    }

    async fn call(&self, batch: Vec<Waiting>) -> Result<(Vec<Waiting>, Decision)> {
        let attempts: Vec<&Attempt> = batch.iter().map(|waiting| &waiting.attempt).collect();
        let decision = self.custody.deduct(&self.key, &attempts).await?;
        Ok((batch, decision))
    }

    async fn advance(self: Arc<Self>) {
        let mut calls = FuturesOrdered::new();
        loop {
            if calls.is_empty() {
                // Ignore a failure: without the winners nothing is filtered, and the call below reports the error.
                self.learn_winners().await.ok();
                let Some(batch) = self.next_batch() else { return };
                calls.push_back(self.call(batch));
            }
            calls.extend(self.second_batch().map(|batch| self.call(batch)));
            match calls.next().await {
                Some(Ok((batch, decision))) => self.settle(batch, decision),
                Some(Err(error)) => {
                    tracing::debug!("deducting from {} failed: {error:#}", self.key);
                    // The queued requests have waited just as long, so fail them now instead of one timeout after another.
                    let mut line = self.line.lock();
                    (line.waiting, line.filter) = Default::default();
                }
                None => {}
            }
        }
    }

    /// With a long queue and enough stock, a second call keeps Redis busy while the first reply is in transit.
    fn second_batch(&self) -> Option<Vec<Waiting>> {
        let mut line = self.line.lock();
        let is_ample = |seen: BucketReading| seen.open && seen.stock >= 4 * limits::BATCH as Units;
        (line.waiting.len() >= limits::BATCH && self.bucket_reading(&line).is_some_and(is_ample))
            .then(|| line.waiting.drain(..limits::BATCH).collect())
    }

    fn bucket_reading(&self, line: &Line) -> Option<BucketReading> {
        line.filter.latest(self.sale_cache.reading(&self.key.sale).as_deref(), self.key.bucket)
    }

    /// Returns `None` when the queue is empty, which ends this task.
    fn next_batch(&self) -> Option<Vec<Waiting>> {
        let mut line = self.line.lock();
        let bucket_reading = self.bucket_reading(&line);
        let mut batch = Vec::new();
        while batch.len() < bucket_reading.map_or(limits::BATCH, |seen| seen.batch_size())
            && let Some(next) = line.waiting.pop_front()
        {
            let Attempt { buyer, quantity, .. } = &next.attempt;
            match bucket_reading
                .filter(|_| !next.probe)
                .and_then(|seen| line.filter.refusal(&seen, buyer.as_str(), *quantity))
            {
                Some(refusal) => drop(next.outcome.send(OrderResult::Filtered(refusal))),
                None => batch.push(next),
            }
        }
        line.moving = !batch.is_empty();
        line.moving.then_some(batch)
    }

    fn settle(&self, batch: Vec<Waiting>, decision: Decision) {
        let mut line = self.line.lock();
        let accepted = decision.answers.contains(&Answer::Accepted);
        let seen =
            |(stock, epoch, seq)| BucketReading { stock, position: (epoch, seq), open: true, at: Instant::now() };
        line.filter.decided = decision.after.map(seen);
        let before = decision.after.map(|(_, epoch, seq)| (epoch, Seq(seq.0 - 1)));
        let mut winners = line.filter.winners.as_mut().filter(|winners| accepted && Some(winners.position) == before);
        if let Some(winners) = &mut winners {
            winners.position.1 = winners.position.1.next();
        }
        for (waiting, answer) in batch.into_iter().zip(decision.answers) {
            let outcome = match answer {
                Answer::Refused(refusal) => OrderResult::Refused(refusal),
                Answer::Accepted => {
                    winners.iter_mut().for_each(|winners| winners.add(waiting.attempt.buyer.as_str()));
                    OrderResult::Accepted(waiting.attempt.order)
                }
            };
            waiting.outcome.send(outcome).ok();
        }
        if accepted {
            self.sale_cache.touch(&self.key);
        }
    }

    /// Loads the buyers who hold orders, from the journal or by a scan, once a non-probe request would be refused.
    async fn learn_winners(&self) -> Result<()> {
        let (target, known) = {
            let mut line = self.line.lock();
            let refuses = |seen: &BucketReading| {
                line.waiting.iter().any(|next| !next.probe && seen.refusal(next.attempt.quantity).is_some())
            };
            let Some(seen) =
                self.bucket_reading(&line).filter(|seen| !line.filter.knows_winners(seen) && refuses(seen))
            else {
                return Ok(());
            };
            (seen.position, line.filter.winners.take())
        };
        let known = known.filter(|known| known.position.0 == target.0 && known.position < target);
        let mut winners = self.follow_journal(known.unwrap_or(Winners::none((target.0, Seq(0)))), target).await?;
        if winners.position != target && is_due(&mut self.line.lock().scanned_at, SCAN_WINNERS_EVERY) {
            winners = self.scan(target).await?;
        }
        self.line.lock().filter.winners = Some(winners);
        Ok(())
    }

    async fn follow_journal(&self, mut winners: Winners, target: Position) -> Result<Winners> {
        for journaled in self.redis.journal_page(&self.key, target.0, winners.position.1).await? {
            match journaled.entry() {
                Some(entry) if entry.seq == winners.position.1.next() && entry.seq <= target.1 => {
                    // A repair loads buyers that are in no journal entry, so a scan is needed.
                    if entry.seq == Seq(1) && entry.epoch.0 > 1 {
                        break;
                    }
                    winners.follow(&entry.change);
                }
                _ => break,
            }
        }
        Ok(winners)
    }

    async fn scan(&self, position: Position) -> Result<Winners> {
        let mut winners = Winners::none(position);
        let mut cursor = 0;
        loop {
            let page;
            (cursor, page) = self.redis.buyers_page(&self.key, cursor).await?;
            page.iter().for_each(|(buyer, _)| winners.add(buyer));
            if cursor == 0 {
                return Ok(winners);
            }
        }
    }
}
