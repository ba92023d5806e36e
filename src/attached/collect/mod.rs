//! Reads the stores for the model, a round at a time. Everything that judges or cures an attached sale drives these rounds.

mod buyers;
mod history;
mod memory;
mod notes;
mod round;
mod safeguards;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use chrono::Utc;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout, timeout_at};

use self::{notes::NoteStores, round::Rounds};
use super::{
    AttachedStores,
    model::{
        Aim, Focus, Model,
        observation::{Observation, Position, Range},
    },
    queues::{MessageLog, message::Message, reader::Reader},
};
use crate::{
    config::attach::Attach,
    domain::{
        Millis,
        ids::SaleId,
        text::sentence::{Sentence, sentence},
    },
    records::monitoring::Monitoring,
};

/// After a round, the collector sleeps this many times as long as the round took, up to a second.
const REST: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(1);
const WHILE_URGENT: Duration = Duration::from_millis(200);
const WHILE_BEHIND: Duration = Duration::from_millis(20);
/// The limit is long because a round may include a scan of many buyers.
const ROUND_DEADLINE: Duration = Duration::from_secs(300);
/// Extra time beyond the grace periods, for reading a queue from its start and for a backlog to drain.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn now() -> Millis {
    Utc::now().timestamp_millis()
}

pub struct Collector {
    /// The task that holds this lock runs the round.
    rounds: tokio::sync::Mutex<Rounds>,
    notes: tokio::sync::Mutex<NoteStores>,
    /// One entry for each queue in the config. It is `None` if the queue's messages are not read.
    readers: Vec<Option<Reader>>,
    /// The callers that are waiting for a verdict. One round serves them all.
    waiting: Mutex<HashMap<u64, (Vec<SaleId>, Focus)>>,
    callers: AtomicU64,
    /// Each task that keeps collecting holds a clone.
    running: Arc<()>,
}

/// A guard that removes a caller from `Collector::waiting` when it is dropped.
struct Waiting<'a>(&'a Collector, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}

impl Collector {
    pub fn new(config: &Attach, monitoring: &Monitoring) -> Self {
        let reader = |queue: &crate::config::attach::Queue| Some(Reader::new(queue.followed()?, &queue.tags));
        Self {
            rounds: tokio::sync::Mutex::default(),
            notes: NoteStores::new(config, monitoring).into(),
            readers: config.queues.iter().map(reader).collect(),
            waiting: Mutex::default(),
            callers: AtomicU64::default(),
            running: Arc::default(),
        }
    }

    fn wait_for(&self, sales: &[SaleId], focus: Focus) -> Waiting<'_> {
        let caller = self.callers.fetch_add(1, Relaxed);
        self.waiting.lock().insert(caller, (sales.into(), focus));
        Waiting(self, caller)
    }

    /// Merges the callers' requests by sale, taking the latest time and the most demanding aim.
    fn focus(&self) -> HashMap<SaleId, Focus> {
        let mut all: HashMap<SaleId, Focus> = HashMap::new();
        for (sales, focus) in self.waiting.lock().values() {
            for sale in sales {
                let known = all.entry(sale.clone()).or_insert(*focus);
                *known = Focus { since: known.since.max(focus.since), aim: known.aim.max(focus.aim) };
            }
        }
        all
    }
}

impl AttachedStores {
    /// Returns each queue whose messages are read, with its index in the config.
    pub(super) fn logs(&self) -> Vec<(usize, &Reader, &dyn MessageLog)> {
        let queues = self.collector.readers.iter().zip(&self.queues).enumerate();
        queues.filter_map(|(index, (reader, queue))| Some((index, reader.as_ref()?, queue.log()?))).collect()
    }

    pub(super) fn log(&self, queue: usize) -> Result<(&Reader, &dyn MessageLog)> {
        let found = self.logs().into_iter().find(|(index, ..)| *index == queue);
        found.map(|(_, reader, log)| (reader, log)).context("the queue is not followed")
    }

    /// Returns `None` if that place no longer holds the message.
    pub(super) async fn fetch_message(&self, position: &Position, digest: u32) -> Result<Option<Message>> {
        let range = Range { partition: position.partition.clone(), from: position.offset, to: position.offset.next() };
        let pages = self.log(position.queue)?.1.fetch(&[range], 1).await?;
        Ok(pages.into_iter().flat_map(|page| page.messages).find(|message| message.digest() == digest))
    }

    pub(super) fn observe(&self, observation: Observation) {
        self.model.lock().observe(observation, now());
    }

    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + 3 * self.config.grace + PATIENCE
    }

    /// Runs a round, unless one that began at `after` or later has run meanwhile. Returns whether a verdict waits for the next.
    async fn round_after(&self, after: Instant, only_focus: bool) -> Result<bool> {
        let mut rounds = self.collector.rounds.lock().await;
        if rounds.succeeded_at.is_some_and(|began| began >= after) {
            return Ok(false);
        }
        let began = Instant::now();
        let result = timeout(ROUND_DEADLINE, self.round(&mut rounds, only_focus).boxed()).await;
        let result = result.unwrap_or_else(|_| Err(sentence!("the orders could not be examined in time").into()));
        match &result {
            Ok(_) => rounds.succeeded_at = Some(began),
            Err(error) => self.observe(Observation::Down(Sentence::of_error(error))),
        }
        self.save_notes().await;
        result
    }

    /// Runs one round for all sales. Returns whether it reached the end of every queue.
    #[cfg(feature = "internals")]
    pub async fn follow(&self) -> Result<bool> {
        self.round_after(Instant::now(), false).await.map(|_| self.model.lock().has_caught_up())
    }

    /// Whether a watch in this process keeps the model up to date.
    pub(super) fn is_collecting(&self) -> bool {
        Arc::strong_count(&self.collector.running) > 1
    }

    pub(super) async fn keep_collecting(&self, refresh: Duration) {
        let _running = self.collector.running.clone();
        loop {
            let began = Instant::now();
            let result = self.round_after(began, false).await;
            let took = began.elapsed();
            let rest = match result {
                Ok(_) if !self.model.lock().has_caught_up() => WHILE_BEHIND,
                Ok(true) => took.clamp(WHILE_URGENT, LONGEST_REST),
                _ => (took * REST).clamp(refresh.min(LONGEST_REST), LONGEST_REST),
            };
            sleep(rest).await;
        }
    }

    /// Runs rounds for some sales until `is_enough`, or until `deadline`. Returns the time that they are judged as of.
    pub(super) async fn collect_until(
        &self,
        sales: &[SaleId],
        aim: Aim,
        deadline: Instant,
        is_enough: impl Fn(&Model, &Focus) -> bool,
    ) -> Result<Millis> {
        let focus = Focus { since: now(), aim };
        let _waiting = self.collector.wait_for(sales, focus);
        let mut after = Instant::now();
        loop {
            self.round_after(after, true).await?;
            after = Instant::now();
            let (is_over, has_caught_up) = {
                let model = self.model.lock();
                (is_enough(&model, &focus), model.has_caught_up())
            };
            if is_over || after >= deadline {
                self.keep_memory();
                return Ok(focus.since);
            }
            timeout_at(deadline.into(), sleep(if has_caught_up { WHILE_URGENT } else { WHILE_BEHIND })).await.ok();
        }
    }

    /// Waits for a verdict on all orders that exist now. Returns the time that the verdict applies to.
    pub(super) async fn examine(&self, sales: &[SaleId], aim: Aim, deadline: Instant) -> Result<Millis> {
        self.collect_until(sales, aim, deadline, |model, focus| {
            sales.iter().all(|id| model.is_settled(id, focus, now()))
        })
        .await
    }
}
