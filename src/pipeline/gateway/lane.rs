//! The line for one bucket. Whatever queues up during a call to Redis goes together in the next.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::filter::{Filter, Position, Sighting, Winners};
use crate::{
    arbiter::{Answer, Arbiter, Attempt, Decision, Refusal},
    domain::{
        Units,
        ids::{BucketKey, Buyer, OrderId, Seq},
        limits,
        stock::entry::Limit,
    },
    pipeline::sale_cache::SaleCache,
};

const LONGEST_LINE: usize = 16_384;
/// A dry bucket is asked this often while the sale has stock, which tells the rebalancer that buyers wait.
const SHOW_DEMAND_EVERY: Duration = Duration::from_millis(200);
const SCAN_WINNERS_EVERY: Duration = Duration::from_secs(1);

pub enum Fate {
    Accepted(OrderId),
    Refused(Refusal),
    /// Refused without asking Redis.
    Filtered(Refusal),
    /// Redis failed or the line is full. The order may still have been taken, and a retry tells.
    Failed,
}

struct Waiting {
    attempt: Attempt,
    /// It goes to Redis whatever the filter says.
    probe: bool,
    fate: oneshot::Sender<Fate>,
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

pub struct Lane {
    key: BucketKey,
    arbiter: Arbiter,
    sale_cache: Arc<SaleCache>,
    line: Mutex<Line>,
}

fn is_due(last: &mut Option<Instant>, period: Duration) -> bool {
    let due = last.is_none_or(|at| at.elapsed() >= period);
    if due {
        *last = Some(Instant::now());
    }
    due
}

impl Lane {
    pub fn new(key: BucketKey, arbiter: &Arbiter, sale_cache: &Arc<SaleCache>) -> Self {
        Self { key, arbiter: arbiter.clone(), sale_cache: sale_cache.clone(), line: Mutex::default() }
    }

    /// `may_probe` is asked before a local refusal, so that under light traffic every answer is Redis's own.
    pub async fn join(
        self: &Arc<Self>,
        buyer: Buyer,
        quantity: Units,
        limit: Option<Limit>,
        may_probe: impl FnOnce() -> bool,
    ) -> Fate {
        let standing = self.sale_cache.standing(&self.key.sale);
        if standing.as_ref().is_some_and(|standing| standing.sells_twice(self.key.bucket))
            && self.sale_cache.sells_twice(&self.key).await
        {
            return Fate::Filtered(Refusal::Broken);
        }
        let told = {
            let mut line = self.line.lock();
            line.asked_lately = true;
            let sighting = line.filter.latest(standing.as_deref(), self.key.bucket);
            let refusal = sighting.and_then(|seen| line.filter.refusal(&seen, buyer.as_str(), quantity));
            let elsewhere = standing.is_some_and(|sale| sale.obtainable.is_none_or(|units| units >= quantity));
            // Also before the winners are known, or learning them would filter this very request.
            let probe = sighting.and_then(|seen| seen.refusal(quantity)).is_some_and(|refusal| {
                (refusal == Refusal::Short && elsewhere && is_due(&mut line.demand_shown_at, SHOW_DEMAND_EVERY))
                    || may_probe()
            });
            match refusal {
                Some(refusal) if !probe => return Fate::Filtered(refusal),
                _ if line.waiting.len() >= LONGEST_LINE => return Fate::Failed,
                _ => {}
            }
            let attempt = Attempt { order: OrderId::random(&self.key), buyer, quantity, limit };
            let (fate, told) = oneshot::channel();
            line.waiting.push_back(Waiting { attempt, probe, fate });
            if !std::mem::replace(&mut line.moving, true) {
                tokio::spawn(self.clone().advance());
            }
            told
        };
        told.await.unwrap_or(Fate::Failed)
    }

    /// Frees the winners if nobody has come since the last call. They can be learned again.
    pub fn forget_if_idle(&self) {
        let mut line = self.line.lock();
        if !std::mem::take(&mut line.asked_lately) {
            line.filter.winners = None;
        }
    }

    async fn call(&self, batch: Vec<Waiting>) -> Result<(Vec<Waiting>, Decision)> {
        let attempts: Vec<&Attempt> = batch.iter().map(|waiting| &waiting.attempt).collect();
        let decision = self.arbiter.deduct(&self.key, &attempts).await?;
        Ok((batch, decision))
    }

    async fn advance(self: Arc<Self>) {
        let mut calls = FuturesOrdered::new();
        loop {
            if calls.is_empty() {
                // Without them nothing is filtered, and the call below finds out what is wrong.
                self.learn_winners().await.ok();
                let Some(batch) = self.next_batch() else { return };
                calls.push_back(self.call(batch));
            }
            calls.extend(self.second_batch().map(|batch| self.call(batch)));
            match calls.next().await {
                Some(Ok((batch, decision))) => self.settle(batch, decision),
                Some(Err(error)) => {
                    tracing::debug!("deducting from {} failed: {error:#}", self.key);
                    // Those behind have waited as long, and fail now rather than one timeout after another.
                    let mut line = self.line.lock();
                    (line.waiting, line.filter) = Default::default();
                }
                None => {}
            }
        }
    }

    /// With a long line and ample stock, a second call keeps Redis busy while the first one's answer travels.
    fn second_batch(&self) -> Option<Vec<Waiting>> {
        let mut line = self.line.lock();
        let is_ample = |seen: Sighting| seen.open && seen.stock >= 4 * limits::BATCH as Units;
        (line.waiting.len() >= limits::BATCH && self.sighting(&line).is_some_and(is_ample))
            .then(|| line.waiting.drain(..limits::BATCH).collect())
    }

    fn sighting(&self, line: &Line) -> Option<Sighting> {
        line.filter.latest(self.sale_cache.standing(&self.key.sale).as_deref(), self.key.bucket)
    }

    /// `None` when the line is empty, and then this task is done.
    fn next_batch(&self) -> Option<Vec<Waiting>> {
        let mut line = self.line.lock();
        let sighting = self.sighting(&line);
        let mut batch = Vec::new();
        while batch.len() < sighting.map_or(limits::BATCH, |seen| seen.batch_size())
            && let Some(next) = line.waiting.pop_front()
        {
            let Attempt { buyer, quantity, .. } = &next.attempt;
            match sighting
                .filter(|_| !next.probe)
                .and_then(|seen| line.filter.refusal(&seen, buyer.as_str(), *quantity))
            {
                Some(refusal) => drop(next.fate.send(Fate::Filtered(refusal))),
                None => batch.push(next),
            }
        }
        line.moving = !batch.is_empty();
        line.moving.then_some(batch)
    }

    fn settle(&self, batch: Vec<Waiting>, decision: Decision) {
        let mut line = self.line.lock();
        let accepted = decision.answers.contains(&Answer::Accepted);
        let seen = |(stock, epoch, seq)| Sighting { stock, position: (epoch, seq), open: true, at: Instant::now() };
        line.filter.decided = decision.after.map(seen);
        let before = decision.after.map(|(_, epoch, seq)| (epoch, Seq(seq.0 - 1)));
        let mut winners = line.filter.winners.as_mut().filter(|winners| accepted && Some(winners.position) == before);
        if let Some(winners) = &mut winners {
            winners.position.1 = winners.position.1.next();
        }
        for (waiting, answer) in batch.into_iter().zip(decision.answers) {
            let fate = match answer {
                Answer::Refused(refusal) => Fate::Refused(refusal),
                Answer::Accepted => {
                    winners.iter_mut().for_each(|winners| winners.add(waiting.attempt.buyer.as_str()));
                    Fate::Accepted(waiting.attempt.order)
                }
            };
            waiting.fate.send(fate).ok();
        }
        if accepted {
            self.sale_cache.touch(&self.key);
        }
    }

    /// Once the bucket refuses more than the probes, finds out who holds an order: from the journal's tail, or else by a scan.
    async fn learn_winners(&self) -> Result<()> {
        let (target, known) = {
            let mut line = self.line.lock();
            let refuses = |seen: &Sighting| {
                line.waiting.iter().any(|next| !next.probe && seen.refusal(next.attempt.quantity).is_some())
            };
            let Some(seen) = self.sighting(&line).filter(|seen| !line.filter.knows_winners(seen) && refuses(seen))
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
        for journaled in self.arbiter.journal_page(&self.key, target.0, winners.position.1).await? {
            match journaled.entry() {
                Some(entry) if entry.seq == winners.position.1.next() && entry.seq <= target.1 => {
                    // A repair loads buyers that no entry names.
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
            (cursor, page) = self.arbiter.buyers_page(&self.key, cursor).await?;
            page.iter().for_each(|(buyer, _)| winners.add(buyer));
            if cursor == 0 {
                return Ok(winners);
            }
        }
    }
}
