//! Keeps the journal up to date: reads the queues' new messages, and looks up the rows of those that are finished.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;

use super::journal::{Journal, Outstanding, QueueJournal, State};
use crate::{
    attached::{
        AttachedStores,
        figures::Listed,
        queues::{
            MessageLog,
            message::{Message, Range},
        },
    },
    config::attach::OrderFields,
    domain::{Millis, ids::SaleId},
};

const CHECKPOINT: &str = "journal.json";
const MESSAGES_PER_ROUND: usize = 50_000;
/// The oldest orders in flight whose rows are looked up: in the first round of a process, and in later ones.
const EARLY_AT_FIRST: usize = 10_000;
const EARLY_LATER: usize = 1_000;
const LIST_SALES_EVERY: Duration = Duration::from_secs(5);
const KEEP_EVERY: Duration = Duration::from_secs(2);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(250);
const BUYERS_SAMPLED: usize = 50;

#[derive(Default)]
pub struct Follower {
    pub journal: Journal,
    has_started: bool,
    sales: Option<(Instant, HashMap<SaleId, Listed>)>,
    kept_at: Option<Instant>,
}

/// What one round found.
#[derive(Debug, Default)]
pub struct Followed {
    /// Until it has, the figures are of the messages read so far.
    pub has_caught_up: bool,
    pub sales: HashMap<SaleId, Outstanding>,
    /// For each of the config's queues, if it is followed: its readable and its unreadable messages.
    pub counts: Vec<Option<(i64, i64)>>,
    pub unreadable_backlog: i64,
    /// While an open transaction hides messages: all from before this time have been seen.
    pub seen_up_to: Option<Millis>,
}

/// Whether the queue still is the one that a checkpoint was made of.
async fn is_the_same(log: &dyn MessageLog, queue: &QueueJournal) -> Result<bool> {
    let extents = log.extents().await?;
    let is_there = |(name, offset, _): &(&str, _, _)| {
        extents.iter().any(|extent| extent.partition == *name && (extent.start..extent.end).contains(offset))
    };
    let (ranges, times): (Vec<Range>, Vec<Option<Millis>>) = queue
        .landmarks()
        .filter(is_there)
        .map(|(name, offset, at)| (Range { partition: name.into(), from: offset, to: offset.next() }, at))
        .unzip();
    let pages = log.fetch(&ranges, ranges.len()).await?;
    Ok(pages.iter().zip(times).all(|(page, at)| page.messages.iter().all(|message| message.at == at)))
}

impl AttachedStores {
    pub(in crate::attached) fn logs(&self) -> impl Iterator<Item = (usize, &OrderFields, &dyn MessageLog)> {
        let queues = self.config.queues.iter().zip(&self.queues).enumerate();
        queues.filter_map(|(index, (config, queue))| Some((index, config.followed()?, queue.log()?)))
    }

    pub(in crate::attached) fn grace(&self) -> Millis {
        self.config.grace.as_millis() as Millis
    }

    async fn resume(&self) -> Result<Journal> {
        let mut journal: Journal = self.checkpoints.load(CHECKPOINT).unwrap_or_default();
        journal.queues.resize_with(self.queues.len(), QueueJournal::default);
        for (index, _, log) in self.logs().collect::<Vec<_>>() {
            if journal.queues[index].landmarks().next().is_some() && !is_the_same(log, &journal.queues[index]).await? {
                journal.queues[index] = QueueJournal::default();
            }
        }
        Ok(journal)
    }

    /// Returns whether it reached the end of every queue.
    pub(super) async fn read_messages(&self, journal: &mut Journal) -> Result<bool> {
        let mut has_caught_up = true;
        for (index, fields, log) in self.logs().collect::<Vec<_>>() {
            let queue = &mut journal.queues[index];
            let extents = log.extents().await?;
            let ranges = queue.unread(&extents);
            let pages = log.fetch(&ranges, MESSAGES_PER_ROUND).await?;
            let now = Utc::now().timestamp_millis();
            for (extent, page) in extents.iter().zip(pages) {
                has_caught_up &= page.next >= extent.end;
                let read = |message: &Message| (message.offset, message.at, message.order(fields));
                queue.add(extent, page.messages.iter().map(read).collect(), page.next, now);
            }
        }
        Ok(has_caught_up)
    }

    async fn look_up_rows(
        &self,
        journal: &mut Journal,
        sales: &HashMap<SaleId, Listed>,
        most_early: usize,
    ) -> Result<()> {
        let now = Utc::now().timestamp_millis();
        let mut due = journal.due(now, most_early);
        due.retain(|id, _| sales.contains_key(id));
        let mut placed: HashMap<&SaleId, HashSet<&str>> = HashMap::new();
        if !due.is_empty() {
            let mut visit = self.thorough_visit().await?;
            for (id, buyers) in &due {
                let buyers: Vec<&str> = buyers.iter().map(String::as_str).collect();
                placed.insert(id, visit.rows_among(&sales[id], &buyers).await?);
            }
            visit.end().await?;
        }
        let was_asked = |sale: &SaleId, buyer: &str| due.get(sale).is_some_and(|asked| asked.contains(buyer));
        journal.note_rows(
            |order| was_asked(&order.sale, &order.buyer).then(|| placed[&order.sale].contains(order.buyer.as_str())),
            now,
            self.grace(),
        );
        for (id, sale) in sales.iter().filter(|(id, _)| due.contains_key(id)) {
            let lost = journal
                .each()
                .map(|(.., open)| open)
                .filter(|open| open.state == State::Lost && open.order.sale == *id);
            let lost: Vec<(String, bool)> = lost
                .filter(|open| was_asked(id, &open.order.buyer))
                .map(|open| (open.order.buyer.clone(), open.is_gone))
                .collect();
            // Where Redis cannot say, they stay lost.
            let released = self.released(sale, &lost).await.unwrap_or_default();
            if !released.is_empty() {
                journal.forget(|open| {
                    open.state == State::Lost && open.order.sale == *id && released.contains(&open.order.buyer)
                });
            }
        }
        Ok(())
    }

    /// A buyer whom Redis no longer holds was turned down on purpose, and their order was not lost. That counts only
    /// if Redis is seen to hold other buyers under the ids that the ledger uses, or the message is gone as well.
    async fn released(&self, sale: &Listed, lost: &[(String, bool)]) -> Result<HashSet<String>> {
        if lost.is_empty() || self.config.redis.buyers.is_none() {
            return Ok(HashSet::new());
        }
        let keys = self.buyer_keys(sale).await?;
        let buyers: Vec<&str> = lost.iter().map(|(buyer, _)| buyer.as_str()).collect();
        let held = self.redis.buyers_among(&keys, &buyers).await?;
        let mut ids_agree = !held.is_empty();
        for key in &keys {
            if !ids_agree {
                let some = self.redis.buyers_page(key, 0).await?.1;
                let some: Vec<&str> = some.iter().take(BUYERS_SAMPLED).map(String::as_str).collect();
                ids_agree = !self.rows_among(sale, &some).await?.is_empty();
            }
        }
        Ok(lost
            .iter()
            .filter(|(buyer, is_gone)| !held.contains(buyer.as_str()) && (ids_agree || *is_gone))
            .map(|(buyer, _)| buyer.clone())
            .collect())
    }

    async fn round(&self, follower: &mut Follower) -> Result<Followed> {
        let at = Utc::now().timestamp_millis();
        let most_early = if follower.has_started { EARLY_LATER } else { EARLY_AT_FIRST };
        if !follower.has_started {
            follower.journal = self.resume().await?;
            follower.has_started = true;
        }
        let journal = &mut follower.journal;
        let has_caught_up = self.read_messages(journal).await?;
        if self.config.ledger.placed.is_some() {
            let sales = match follower.sales.take().filter(|(listed_at, _)| listed_at.elapsed() < LIST_SALES_EVERY) {
                Some(fresh) => fresh,
                None => (Instant::now(), self.sales().await?.into_iter().map(|sale| (sale.id.clone(), sale)).collect()),
            };
            let (_, sales) = follower.sales.insert(sales);
            journal.forget_unless_listed(|id| sales.contains_key(id), at);
            self.look_up_rows(journal, sales, most_early).await?;
        } else {
            journal.forget(|open| open.state != State::Unfinished);
        }
        if follower.kept_at.is_none_or(|kept_at| kept_at.elapsed() >= KEEP_EVERY) {
            self.checkpoints.keep(CHECKPOINT, &journal.checkpoint());
            follower.kept_at = Some(Instant::now());
        }
        let counts = |(config, queue): (&crate::config::attach::Queue, &QueueJournal)| {
            config.followed().map(|_| (queue.readable, queue.unreadable()))
        };
        Ok(Followed {
            has_caught_up,
            sales: journal.outstanding(),
            counts: self.config.queues.iter().zip(&journal.queues).map(counts).collect(),
            unreadable_backlog: journal.queues.iter().map(QueueJournal::unreadable_backlog).sum(),
            seen_up_to: journal.queues.iter().filter_map(QueueJournal::seen_up_to).min(),
        })
    }

    /// By the name of each queue that has some, as of the last round.
    pub async fn unreadable_messages(&self) -> Vec<(&str, i64)> {
        let follower = self.follower.lock().await;
        let queues = self.config.queues.iter().zip(&follower.journal.queues);
        queues
            .map(|(queue, journal)| (queue.name.as_str(), journal.unreadable()))
            .filter(|(_, count)| *count > 0)
            .collect()
    }

    /// One round. With no queue to follow, it has caught up and holds nothing.
    pub async fn follow(&self) -> Result<Followed> {
        if !self.config.follows_messages() {
            return Ok(Followed { has_caught_up: true, ..Followed::default() });
        }
        self.round(&mut *self.follower.lock().await).await
    }

    /// Rounds until each message of these sales that is finished by now has its row or is lost, or until `deadline`.
    pub async fn follow_until_decided(&self, sales: &[Listed], deadline: Instant) -> Result<Followed> {
        let started = Utc::now().timestamp_millis();
        let mut caught_up_at = None;
        loop {
            let mut followed = self.follow().await?;
            let has_caught_up = followed.has_caught_up && followed.has_seen_up_to(started);
            caught_up_at = caught_up_at.or(has_caught_up.then(|| Utc::now().timestamp_millis()));
            let is_open = |sale: &Listed| {
                let since = followed.sales.get(&sale.id).and_then(|outstanding| outstanding.undecided_since);
                since.is_some_and(|since| Some(since) <= caught_up_at)
            };
            if (caught_up_at.is_some() && !sales.iter().any(is_open)) || Instant::now() >= deadline {
                for sale in sales.iter().filter(|sale| is_open(sale)).collect::<Vec<&Listed>>() {
                    followed.sales.entry(sale.id.clone()).or_default().is_cut_short = true;
                }
                followed.has_caught_up = caught_up_at.is_some();
                if self.config.follows_messages() {
                    self.checkpoints.keep(CHECKPOINT, &self.follower.lock().await.journal.checkpoint());
                }
                return Ok(followed);
            }
            if followed.has_caught_up {
                tokio::time::sleep(BETWEEN_ROUNDS).await;
            }
        }
    }
}
