//! Examines one sale step by step: by how much Redis is off, and which of its buyers have neither a row nor a message.

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;

use super::difference::{Difference, Excess};
use crate::{
    attached::{
        AttachedStores,
        figures::{Figures, Listed},
    },
    config::attach::Broker,
    domain::{Millis, Units, queue::lag::QueueView},
};

/// How long a sale that counts by buyers must stand still for any difference to count.
const AT_REST: Millis = 1_500;
const BETWEEN_STEPS: Duration = Duration::from_millis(250);
/// From a buyer's acceptance to their message, for telling which messages are later than a census.
const SENT_WITHIN: Millis = 1_000;

/// Buyers who had no row and no message that could be seen, and may yet get either.
#[derive(Debug)]
struct Suspects {
    buyers: HashSet<String>,
    found_at: Millis,
    /// When one of them last got a row.
    shrank_at: Millis,
    /// When the queues were first seen to be past them, and whether that is certain.
    passed: Option<(Millis, bool)>,
    ledger_left: Option<Units>,
}

#[derive(Debug, Default)]
pub struct Examination {
    difference: Difference,
    suspects: Option<Suspects>,
    unsent: BTreeSet<String>,
    is_unsent_certain: bool,
    has_census: bool,
    /// Suspects beyond what the queues hold, when those could not be waited for.
    unexplained: i64,
}

/// What an examination has established.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Examined {
    pub excess: Option<Excess>,
    /// Buyers whom Redis accepted, and who have no row and no message.
    pub unsent: BTreeSet<String>,
    pub is_unsent_certain: bool,
    /// More buyers have no row than the queues have messages, by this many, and which they are is not known yet.
    pub unexplained: i64,
    /// The readings are off, and do not agree yet.
    pub is_undecided: bool,
    /// The queue is past some buyers who have no row, and their grace was not waited out.
    pub is_cut_short: bool,
}

impl Examination {
    pub fn result(&self) -> Option<Examined> {
        self.has_census.then(|| Examined {
            excess: self.difference.verdict,
            unsent: self.unsent.clone(),
            is_unsent_certain: self.is_unsent_certain,
            unexplained: self.unexplained,
            is_cut_short: false,
            is_undecided: self.difference.wants_another_reading && self.difference.verdict.is_none(),
        })
    }

    pub fn wants_a_census(&self) -> bool {
        !self.has_census || self.difference.wants_another_reading
    }

    pub fn has_suspects(&self) -> bool {
        self.suspects.is_some()
    }

    /// Nothing has moved the suspects for this long, and the queues are not past them.
    fn is_stuck(&self, patience: Millis) -> bool {
        let now = Utc::now().timestamp_millis();
        self.suspects.as_ref().is_some_and(|suspects| suspects.passed.is_none() && now - suspects.shrank_at >= patience)
    }
}

/// Whether a queue that is not followed has finished all that it held at `found_at`, and whether that is certain.
fn has_passed(queue: &QueueView, broker: Broker, suspects: &Suspects, is_overtaken: bool, now: Millis) -> Option<bool> {
    let has_newer_head = queue.oldest_ms.is_some_and(|oldest| {
        oldest > 0 && queue.stalled_ms < Some(oldest) && now - oldest > suspects.found_at + SENT_WITHIN
    });
    // One that nobody reads, such as a delay queue, may hold them for any time.
    let is_attended = queue.members.as_ref().is_none_or(|members| !members.is_empty());
    match queue.backlog()? {
        // Without its management API, RabbitMQ does not say what its consumers hold.
        0 => Some(broker != Broker::RabbitMq || queue.pending.is_some() || !is_attended),
        _ if queue.retrying > Some(0) => None,
        _ if has_newer_head => Some(true),
        _ => (is_attended && is_overtaken).then_some(false),
    }
}

impl AttachedStores {
    /// Takes out the buyers who have a message that is open. Returns how many unfinished messages could not be read,
    /// or `None` if some were not even seen.
    async fn drop_those_with_a_message(&self, sale: &Listed, buyers: &mut HashSet<String>) -> Result<Option<i64>> {
        let followed = self.follow().await?;
        let follower = self.follower.lock().await;
        follower
            .journal
            .each()
            .filter(|(.., open)| open.order.sale == sale.id)
            .for_each(|(.., open)| _ = buyers.remove(&open.order.buyer));
        let is_current =
            followed.has_caught_up && followed.has_seen_up_to(Utc::now().timestamp_millis() - self.grace() / 2);
        Ok(is_current.then_some(followed.unreadable_backlog))
    }

    pub async fn take_census(&self, sale: &Listed, examination: &mut Examination) -> Result<()> {
        let census = self.census(sale).await?;
        let mut buyers = census.without_row;
        if !buyers.is_empty() {
            self.drop_those_with_a_message(sale, &mut buyers).await?;
        }
        examination.unsent.retain(|buyer| buyers.remove(buyer));
        if let Some(reading) = census.reading {
            examination
                .difference
                .follow(reading, if self.config.counts_by_buyers() { AT_REST.min(self.grace()) } else { self.grace() });
        }
        if examination.suspects.is_none() && !buyers.is_empty() {
            let now = Utc::now().timestamp_millis();
            examination.suspects =
                Some(Suspects { buyers, found_at: now, shrank_at: now, passed: None, ledger_left: None });
        }
        examination.has_census = true;
        Ok(())
    }

    /// The queues first, then the rows: an order that has left the one by now is in the other, or is lost.
    pub async fn follow_suspects(&self, sale: &Listed, examination: &mut Examination) -> Result<()> {
        let Some(suspects) = &mut examination.suspects else { return Ok(()) };
        let now = Utc::now().timestamp_millis();
        let unreadable = self.drop_those_with_a_message(sale, &mut suspects.buyers).await?;
        let sees_all_messages = unreadable == Some(0);
        let queues = if self.config.follows_every_queue() { Vec::new() } else { self.queues(None).await };
        let sql = self.in_sql(sale).await?;
        let figures = Figures { redis: None, sql: Some(&sql), queues: &[] };
        let buyers: Vec<&str> = suspects.buyers.iter().map(String::as_str).collect();
        let with_row: Vec<String> = self.rows_among(sale, &buyers).await?.into_iter().map(Into::into).collect();
        if !with_row.is_empty() {
            with_row.iter().for_each(|buyer| _ = suspects.buyers.remove(buyer));
            suspects.shrank_at = now;
            suspects.passed.take_if(|(_, is_certain)| !*is_certain);
        }
        let sample = figures.sample();
        let left = sample.ledger_left().or(sample.sold.map(|sold| -sold));
        let is_overtaken =
            with_row.is_empty() && left.zip(suspects.ledger_left).is_some_and(|(left, before)| left < before);
        suspects.ledger_left = left;

        let unfollowed = || self.unfollowed(&queues);
        let outbox = figures.outbox();
        let is_out_of_the_outbox = self.config.outbox.pending.is_none()
            || outbox.is_some_and(|outbox| {
                outbox.pending == Some(0)
                    || outbox.oldest_ms.is_some_and(|oldest| now - oldest > suspects.found_at + SENT_WITHIN)
            });
        let passed: Option<Vec<bool>> =
            unfollowed().map(|(queue, config)| has_passed(queue, config.broker, suspects, is_overtaken, now)).collect();
        if let Some(passed) = passed.filter(|_| sees_all_messages && is_out_of_the_outbox) {
            // With no queue mapped, one that has stalled would look the same.
            let is_certain =
                passed.iter().all(|is_certain| *is_certain) && self.config.consumed_queues().next().is_some();
            suspects.passed =
                Some(suspects.passed.map_or((now, is_certain), |(at, was_certain)| (at, was_certain || is_certain)));
        }
        let backlog = unfollowed()
            .filter_map(|(queue, _)| queue.backlog())
            .chain(unreadable)
            .chain(outbox.and_then(|outbox| outbox.pending))
            .sum::<i64>();
        let is_long_enough = |since: Millis| now - since.max(suspects.shrank_at) >= self.grace();
        let is_counted =
            unreadable.is_some() && unfollowed().all(|(queue, _)| queue.backlog().is_some() && !queue.partial);
        let beyond =
            if is_counted && is_long_enough(suspects.found_at) { suspects.buyers.len() as i64 - backlog } else { 0 };
        examination.unexplained = beyond.max(0);

        if let Some((_, is_certain)) = suspects.passed.filter(|(at, _)| sees_all_messages && is_long_enough(*at)) {
            let buyers: Vec<&str> = suspects.buyers.iter().map(String::as_str).collect();
            let still_there = self.redis.buyers_among(&self.buyer_keys(sale).await?, &buyers).await?;
            examination.is_unsent_certain =
                is_certain && (examination.is_unsent_certain || examination.unsent.is_empty());
            examination.unsent.extend(still_there.into_iter().map(Into::into));
            suspects.buyers.clear();
        }
        if suspects.buyers.is_empty() {
            examination.suspects = None;
            examination.unexplained = 0;
        }
        Ok(())
    }

    /// Steps until it has a verdict on what there is now, or until `deadline`.
    pub async fn examine(&self, sale: &Listed, deadline: Instant) -> Result<Examined> {
        let mut examination = Examination::default();
        self.take_census(sale, &mut examination).await?;
        // Later buyers are for a later examination.
        let mut has_first_suspects = examination.has_suspects();
        loop {
            if has_first_suspects {
                self.follow_suspects(sale, &mut examination).await?;
                has_first_suspects = examination.has_suspects() && !examination.is_stuck(self.grace() + 500);
            }
            if (!has_first_suspects && !examination.wants_a_census()) || Instant::now() >= deadline {
                let is_cut_short = has_first_suspects
                    && examination.suspects.as_ref().is_some_and(|suspects| suspects.passed.is_some());
                return Ok(Examined { is_cut_short, ..examination.result().unwrap_or_default() });
            }
            tokio::time::sleep(BETWEEN_STEPS).await;
            if examination.wants_a_census() {
                self.take_census(sale, &mut examination).await?;
            }
        }
    }
}
