//! One round of readings. Their order is what lets the model compare them: the ledger's snapshot is fixed first, and
//! the queues are read on both sides of Redis.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

use super::now;
use crate::{
    attached::{
        AttachedStores, SqlReading,
        figures::{InSql, Listed, uncounted},
        model::{
            Aim, Lookup, Questions,
            observation::{
                Batch, Depth, Extent, InLedger, InRedis, Observation, Offset, Position, Purpose, Range, Replica, Stores,
            },
        },
        queries::LedgerSession,
        queues::{MessageLog, message::Page},
    },
    config::attach::Broker,
    domain::{Millis, ids::SaleId, text::sentence::sentence},
};

const MESSAGES_PER_ROUND: usize = 50_000;
const LIST_SALES_EVERY: Duration = Duration::from_secs(5);
const ASK_REPLICA_EVERY: Duration = Duration::from_secs(2);
const KEEP_EVERY: Duration = Duration::from_secs(2);
/// The time for ledger queries in one round. The most urgent sales are read first.
const LEDGER_BUDGET: Duration = Duration::from_millis(400);

/// The state that is kept from one round to the next.
#[derive(Default)]
pub struct Rounds {
    /// When the latest round that succeeded began.
    pub succeeded_at: Option<Instant>,
    has_resumed: bool,
    listed_at: Option<Instant>,
    sales: HashMap<SaleId, Listed>,
    replica: Option<(Instant, Option<Replica>)>,
    kept_at: Option<Instant>,
    /// The lost orders and buyers for which the queues were last searched for other events.
    sought: HashSet<String>,
}

fn millis(span: Duration) -> Millis {
    span.as_millis() as Millis
}

impl AttachedStores {
    pub(super) async fn extents(&self, queue: usize, log: &dyn MessageLog) -> Result<Vec<Extent>> {
        let mut extents = log.extents().await?;
        if self.config.queues[queue].is_dead_letters {
            extents.iter_mut().for_each(|extent| extent.purpose = Purpose::DeadLetters);
        }
        Ok(extents)
    }

    async fn read_messages(&self) -> Result<()> {
        for (queue, reader, log) in self.logs() {
            let extents = self.extents(queue, log).await?;
            let ranges: Vec<Range> = extents.iter().map(|extent| self.model.lock().unread(queue, extent)).collect();
            let pages = log.fetch(&ranges, MESSAGES_PER_ROUND).await?;
            // A message may be the first of a sale that was created since the last listing.
            if pages.iter().flat_map(|page| &page.messages).any(|message| reader.matches_no_sale(message)) {
                self.sales().await?;
            }
            let batch = |(extent, page): (Extent, Page)| Batch {
                extent,
                messages: page.messages.iter().map(|message| reader.sighting(message)).collect(),
                next: page.next,
            };
            self.observe(Observation::Messages { queue, batches: extents.into_iter().zip(pages).map(batch).collect() });
        }
        Ok(())
    }

    async fn read_depths(&self) -> Result<()> {
        for (queue, config) in self.config.queues.iter().enumerate() {
            if config.is_dead_letters || config.followed().is_some() {
                continue;
            }
            let cannot_count = || sentence!("the backlog of {name} cannot be counted in full", name = config.name);
            let reading = self.queues[queue].read().await.with_context(cannot_count)?;
            let view = reading.view;
            uncounted(&view).map_or(Ok(()), Err)?;
            let members = self.queues[queue].members().await.ok();
            let is_rabbitmq = config.broker == Broker::RabbitMq;
            let depth = Depth {
                backlog: view.backlog().unwrap_or(0),
                // Without its management API, RabbitMQ tells neither what consumers hold nor whether the queue has a leader.
                is_complete: !is_rabbitmq || view.pending.is_some(),
                stale: reading.stale_ms,
                has_consumers: members.is_none_or(|members| !members.is_empty()),
                head_sent_at: view.oldest_ms.filter(|age| *age > 0 && view.retrying <= Some(0)).map(|age| now() - age),
            };
            self.observe(Observation::Depth { queue, depth });
        }
        Ok(())
    }

    async fn verify_messages(&self, asked: Vec<Position>) -> Result<()> {
        let mut gone = Vec::new();
        for (queue, _, log) in self.logs().into_iter().filter(|_| !asked.is_empty()) {
            let offsets: Vec<Offset> = asked.iter().filter(|at| at.queue == queue).map(|at| at.offset).collect();
            let deleted: HashSet<Offset> = log.deleted(&offsets).await?.into_iter().collect();
            gone.extend(asked.iter().filter(|at| at.queue == queue && deleted.contains(&at.offset)).cloned());
        }
        if !asked.is_empty() {
            self.observe(Observation::Deleted { asked, gone });
        }
        Ok(())
    }

    /// Does the part of a round that does not need the ledger snapshot.
    async fn prepare(&self, rounds: &mut Rounds, has_new_focus: bool) -> Result<()> {
        if !rounds.has_resumed {
            // Notes are loaded even if resuming failed, so that known losses are shown while a store is down.
            let resumed = self.resume().await;
            rounds.has_resumed = resumed.is_ok();
            self.sync_notes().await;
            resumed?;
        } else {
            self.sync_notes().await;
        }
        self.check_notes_format().await?;
        if has_new_focus || rounds.listed_at.is_none_or(|at| at.elapsed() >= LIST_SALES_EVERY) {
            rounds.sales = self.sales().await?.into_iter().map(|sale| (sale.id.clone(), sale)).collect();
            rounds.listed_at = Some(Instant::now());
            self.observe(Observation::Sales(rounds.sales.keys().cloned().collect()));
        }
        if rounds.replica.as_ref().is_none_or(|(at, replica)| replica.is_some() || at.elapsed() >= ASK_REPLICA_EVERY) {
            rounds.replica = Some((Instant::now(), self.replica().await?));
        }
        Ok(())
    }

    /// Reads sales until `budget` runs out. Returns each sale that was read, with its figures and timing.
    async fn read_ledger<'s>(
        &self,
        visit: &mut LedgerSession<'_>,
        wanted: impl Iterator<Item = &'s Listed>,
        budget: Option<Duration>,
    ) -> Result<Vec<(&'s Listed, Arc<SqlReading>)>> {
        let began = Instant::now();
        let mut read = Vec::new();
        for sale in wanted.take_while(|_| budget.is_none_or(|budget| began.elapsed() < budget)) {
            let at = Instant::now();
            let figures: InSql = visit.sale(sale).await?;
            let reading = Arc::new(SqlReading { figures, at, took: at.elapsed() });
            self.ledger_figures.lock().insert(sale.id.clone(), reading.clone());
            read.push((sale, reading));
        }
        Ok(read)
    }

    async fn look_up(
        &self,
        visit: &mut LedgerSession<'_>,
        sale: &Listed,
        lookup: Lookup,
        stores: &mut Stores,
    ) -> Result<()> {
        let began = Instant::now();
        if !lookup.rows.is_empty() {
            stores.rows.insert(sale.id.clone(), visit.rows(sale, lookup.rows).await?);
        }
        if let Some(ledger) = stores.ledger.get_mut(&sale.id) {
            ledger.cost += millis(began.elapsed());
        }
        let buyers: Vec<&str> = lookup.buyers.iter().map(String::as_str).collect();
        // An error in reading the buyers is ignored here, because the scan reports it.
        if !buyers.is_empty()
            && let Ok(held) = self.buyers_among(sale, &buyers).await
        {
            stores.markers.insert(
                sale.id.clone(),
                buyers.iter().map(|buyer| (buyer.to_string(), held.contains(buyer))).collect(),
            );
        }
        Ok(())
    }

    /// Returns whether a verdict waits for the next round.
    pub(super) async fn round(&self, rounds: &mut Rounds, only_focus: bool) -> Result<bool> {
        let focus = self.collector.focus();
        self.prepare(rounds, focus.keys().any(|id| !rounds.sales.contains_key(id))).await?;
        let was_behind = !self.model.lock().has_caught_up();
        if was_behind {
            self.read_messages().await?;
        }
        let is_behind = !self.model.lock().has_caught_up();
        let questions =
            if is_behind { Questions::default() } else { self.model.lock().questions(&focus, only_focus, now()) };
        let sales = &rounds.sales;
        let listed = |ids: &[SaleId]| -> Vec<&Listed> { ids.iter().filter_map(|id| sales.get(id)).collect() };
        self.verify_messages(questions.verify).await?;
        self.reread(&listed(&questions.history)).await?;
        if let Some(lost) = questions.safeguards {
            let is_for_a_cure = focus.values().any(|focus| focus.aim == Aim::Cure);
            let names = self.model.lock().names_to_seek_events_for();
            if !names.is_subset(&rounds.sought) {
                self.seek_events(&names).await?;
                rounds.sought = names;
            }
            self.observe(Observation::Safeguards(self.safeguards(sales, lost, is_for_a_cure).await?));
        }

        self.read_depths().await?;
        let mut stores =
            Stores { at: now(), replica: rounds.replica.clone().and_then(|(_, replica)| replica), ..Stores::default() };
        let mut visit = self.visit().await?;
        visit.is_asked_for = only_focus;
        let in_ledger = self
            .read_ledger(&mut visit, listed(&questions.ledger).into_iter(), (!only_focus).then_some(LEDGER_BUDGET))
            .await?;
        if !is_behind {
            for (queue, _, log) in self.logs() {
                self.observe(Observation::Positions { queue, extents: self.extents(queue, log).await? });
            }
            let wanted: Vec<Listed> = match only_focus {
                true => in_ledger.iter().map(|(sale, _)| (*sale).clone()).collect(),
                false => sales.values().cloned().collect(),
            };
            let mut in_redis: HashMap<&SaleId, _> =
                wanted.iter().map(|sale| &sale.id).zip(self.in_redis(&wanted).await?).collect();
            for (sale, reading) in &in_ledger {
                let mut meanwhile = 0;
                if questions.scans.contains_key(&sale.id)
                    && let Ok((at_once, buyers)) = self.in_redis_at_once(sale).await
                {
                    in_redis.insert(&sale.id, at_once);
                    meanwhile = buyers;
                }
                let Some(redis) = in_redis.remove(&sale.id) else { continue };
                let ledger = reading.figures.observed(Some(&redis));
                stores.ledger.insert(sale.id.clone(), InLedger { cost: millis(reading.took), ..ledger });
                stores.redis.insert(sale.id.clone(), InRedis { buyers_meanwhile: meanwhile, ..redis.observed() });
            }
            stores.redis.extend(in_redis.into_iter().map(|(id, redis)| (id.clone(), redis.observed())));
            self.read_messages().await?;
            self.read_depths().await?;
        }

        let read: HashSet<SaleId> = stores.ledger.keys().cloned().collect();
        let lookups = self.model.lock().lookups(&read, now());
        for (id, lookup) in lookups {
            let Some(sale) = sales.get(&id) else { continue };
            self.look_up(&mut visit, sale, lookup, &mut stores).await?;
        }
        for (sale, _) in &in_ledger {
            if let Some(seeks_forgotten) = questions.scans.get(&sale.id) {
                stores.scans.insert(sale.id.clone(), self.scan(&mut visit, sale, *seeks_forgotten).await?);
            }
        }
        visit.end().await?;
        self.observe(Observation::Stores(stores));
        if rounds.kept_at.is_none_or(|at| at.elapsed() >= KEEP_EVERY) {
            self.keep_memory();
            rounds.kept_at = Some(Instant::now());
        }
        Ok(questions.is_urgent)
    }
}
