//! The one model of an attached shop's orders. It does no I/O and reads no clock. Collectors give it observations, and
//! it gives orders by state, verdicts, what a cure may safely do, and the readings that it wants next.

mod advice;
mod assessment;
mod balance;
mod ballot;
mod confidence;
mod counts;
mod erasure;
mod examination;
mod fate;
mod flow;
mod forgotten;
mod headcount;
mod holds;
mod intake;
mod key;
mod memory;
mod noise;
pub mod notes;
pub mod observation;
mod open_orders;
mod order;
mod other_events;
mod past_events;
mod questions;
mod queues;
mod repair;
mod replay;
mod returning;
mod returns;
mod sale;
mod searches;
mod selling;
mod settling;
mod shop;
mod surplus;
mod suspects;
mod tally;
#[cfg(test)]
mod tests;
mod trend;
mod unbooked;
mod voting;

use std::collections::{BTreeMap, HashSet};

pub use self::{
    advice::{oversold, oversold_units},
    assessment::Assessment,
    holds::{HeldBack, Scope},
    key::{Key, Slot, canonical},
    memory::{Bookmark, Memory, QueueMemory},
    order::Evidence,
    questions::{Aim, Focus, Lookup, Questions},
    repair::{Freed, Repair},
    replay::{Outcome, Replay, Resend},
    sale::COMMITS_WITHIN,
    shop::{STALLED_AFTER, Shop},
};
use self::{
    notes::{Event, Note},
    observation::{
        Batch, Collection, Content, Extent, History, MessageSummary, Observation, Position, Purpose, Range, Replica,
        Safeguards, Stores,
    },
    order::{Copy, Stage},
    queues::Queues,
    sale::Sale,
    shop::Habits,
};
use crate::{
    config::attach::Flow,
    domain::{Millis, ids::SaleId, text::sentence::Sentence},
};

/// How long a sale that has messages may take to be listed.
const LISTED_WITHIN: Millis = 60_000;
const NOTE_OUTAGE_EVERY: Millis = 30_000;

pub struct Model {
    shop: Shop,
    habits: Habits,
    queues: Queues,
    sales: BTreeMap<SaleId, Sale>,
    listed: HashSet<SaleId>,
    replica: Option<Replica>,
    safeguards: Option<Safeguards>,
    /// Why the latest round failed.
    failure: Option<Sentence>,
    /// When any process last saw a store down.
    down_at: Option<Millis>,
    down_noted_at: Option<Millis>,
    /// When the latest whole round began.
    read_at: Option<Millis>,
    /// The notes that this process has made and not yet handed over to be stored.
    unsaved: Vec<Note>,
}

/// Everything that is needed to judge a sale, apart from the sale's own state.
#[derive(Clone, Copy)]
struct Context<'a> {
    shop: &'a Shop,
    habits: &'a Habits,
    queues: &'a Queues,
    now: Millis,
}

impl Context<'_> {
    fn flow(&self) -> Option<Flow> {
        self.shop.flow(self.habits)
    }

    /// Whether a consumer holds the message but is gone, or has left it idle while later orders were placed.
    fn is_abandoned(&self, copy: &Copy) -> bool {
        let has_waited = |delivery: observation::Delivery| {
            let is_passed = self.queues.is_passed(copy) && delivery.idle >= 3 * self.shop.grace;
            is_passed || queues::is_consumer_gone(copy, self.shop)
        };
        copy.delivery().is_some_and(has_waited)
    }
}

impl Model {
    pub fn new(shop: Shop) -> Self {
        Self {
            queues: Queues::new(&shop),
            shop,
            habits: Habits::default(),
            sales: BTreeMap::new(),
            listed: HashSet::new(),
            replica: None,
            safeguards: None,
            failure: None,
            down_at: None,
            down_noted_at: None,
            read_at: None,
            unsaved: Vec::new(),
        }
    }

    fn context(&self, now: Millis) -> Context<'_> {
        Context { shop: &self.shop, habits: &self.habits, queues: &self.queues, now }
    }

    pub fn observe(&mut self, observation: Observation, now: Millis) {
        match observation {
            Observation::Sales(listed) => self.note_sales(listed, now),
            Observation::Down(why) => {
                self.failure = Some(why);
                self.note_outage(now, NOTE_OUTAGE_EVERY);
            }
            Observation::Positions { queue, extents } => self.queues.note_positions(queue, extents),
            Observation::Messages { queue, batches } => self.note_messages(queue, batches, now),
            Observation::Deleted { asked, gone } => self.note_deletions(&asked, &gone, now),
            Observation::Depth { queue, depth } => {
                let depths = &mut self.queues.all[queue].depths;
                *depths = [depths[1].take(), Some(depth)];
            }
            Observation::LedgerPoll { sale, left } => self.sales.entry(sale).or_default().note_ledger_poll(left),
            Observation::History { sale, history } => self.note_history(sale, history, now),
            Observation::OtherEvents(Some(events)) => self.note_events(&events),
            Observation::OtherEvents(None) => {
                self.overdue_mut().for_each(|(_, order)| order.has_had_event |= order.loss().is_some());
            }
            Observation::Safeguards(safeguards) => self.safeguards = Some(safeguards),
            Observation::Stores(stores) => self.note_stores(stores, now),
        }
    }

    pub fn unread(&self, queue: usize, extent: &Extent) -> Range {
        self.queues.unread(queue, extent)
    }

    pub fn has_caught_up(&self) -> bool {
        self.queues.has_caught_up(&self.shop)
    }

    /// The number of messages that could not be parsed, or `None` if the queue's messages have not been read.
    pub fn unreadable(&self, queue: usize) -> Option<i64> {
        (self.shop.queues[queue].is_followed && self.read_at.is_some()).then(|| self.queues.unreadable(queue))
    }

    /// Why a queue's backlog may be larger than its brokers say.
    pub fn missing_broker(&self, queue: usize) -> Option<Sentence> {
        self.queues.missing_broker(queue, &self.shop)
    }

    /// The buyers whom only Redis knows, and who are not reported as lost.
    pub fn suspects(&self, id: &SaleId) -> Vec<String> {
        let orders = self.sales.get(id).into_iter().flat_map(|sale| sale.orders.values());
        let suspects = orders.filter(|order| order.copies.is_empty() && order.loss().is_none());
        suspects.filter_map(|order| order.buyer.clone()).collect()
    }

    /// The type to give the key of buyers if it has to be created.
    pub fn collection_of_buyers(&self) -> Collection {
        self.habits.buyers_are_in.unwrap_or(Collection::Set)
    }

    fn note_sales(&mut self, listed: Vec<SaleId>, now: Millis) {
        self.listed = listed.into_iter().collect();
        self.listed.iter().for_each(|id| _ = self.sales.entry(id.clone()).or_default());
        self.sales.retain(|id, sale| {
            if !self.listed.contains(id) {
                sale.orders.retain(|_, order| {
                    order.loss().is_some() || !order.is_finished() || now - order.accepted_at < LISTED_WITHIN
                });
            }
            self.listed.contains(id) || !sale.orders.is_empty() || sale.has_notes
        });
    }

    /// Records an outage. Other processes need a note of it only while a loss or a shortfall is open.
    fn note_outage(&mut self, now: Millis, every: Millis) {
        self.down_at = Some(now);
        if self.down_noted_at.is_none_or(|at| now - at >= every) && self.sales.values().any(Sale::awaits_freeing) {
            self.down_noted_at = Some(now);
            self.record(Note::new(None, now, Event::Outage));
        }
    }

    fn copy(&self, partition: usize, message: &MessageSummary, now: Millis) -> Copy {
        let mut copy = Copy {
            partition,
            offset: message.offset,
            sent_at: message.sent_at.unwrap_or(now).min(now),
            due_at: message.due_at,
            digest: message.digest,
            units: 0,
            stage: Stage::Undelivered,
            overtaken_at: None,
            is_gone: false,
            may_be_rolled_back: false,
            moved_at: None,
            verified_at: now,
        };
        self.queues.advance(&mut copy, now);
        copy
    }

    fn each_copy(&mut self, mut change: impl FnMut(&mut Copy, &Queues)) {
        let orders = self.sales.values_mut().flat_map(|sale| sale.orders.values_mut());
        orders.flat_map(|order| &mut order.copies).for_each(|copy| change(copy, &self.queues));
    }

    fn note_messages(&mut self, queue: usize, batches: Vec<Batch>, now: Millis) {
        batches.iter().for_each(|batch| self.note_restart(queue, &batch.extent));
        self.queues.begin_batches(queue, &batches);
        let partitions: Vec<usize> = batches.iter().map(|batch| self.queues.note_batch(queue, batch, now)).collect();
        self.each_copy(|copy, queues| {
            if queues.partitions[copy.partition].queue == queue {
                queues.advance(copy, now);
            }
        });
        let mut events = Vec::new();
        for (partition, batch) in partitions.into_iter().zip(batches) {
            for message in batch.messages {
                let copy = self.copy(partition, &message, now);
                let placement = match message.content {
                    Content::Order(ref placement) => placement,
                    Content::OtherEvent(about) if batch.extent.purpose != Purpose::Delay => {
                        events.push((copy.sent_at, about));
                        continue;
                    }
                    _ => continue,
                };
                for (id, units) in &placement.lines {
                    let sale = match self.sales.get_mut(id) {
                        Some(sale) => sale,
                        None => self.sales.entry(id.clone()).or_default(),
                    };
                    let line = intake::Line { sale: id, placement };
                    let copy = Copy { units: *units, ..copy };
                    sale.note_message(&copy, message.sent_at, &self.queues);
                    let ended = sale.add_message(line, copy, &self.shop, &self.queues, &mut self.habits);
                    if let Some(event) = ended {
                        self.record(Note::new(Some(id), now, event));
                    }
                }
            }
        }
        self.note_events(&events);
    }

    fn note_deletions(&mut self, asked: &[Position], gone: &[Position], now: Millis) {
        let mut places = |positions: &[Position]| -> HashSet<_> {
            positions.iter().map(|at| (self.queues.index(at.queue, &at.partition), at.offset)).collect()
        };
        let asked = places(asked);
        let gone = places(gone);
        self.each_copy(|copy, queues| {
            if asked.contains(&(copy.partition, copy.offset)) {
                copy.verified_at = now;
                copy.is_gone |= gone.contains(&(copy.partition, copy.offset));
                copy.may_be_rolled_back &= copy.is_gone;
                queues.advance(copy, now);
            }
        });
    }

    fn note_history(&mut self, id: SaleId, history: History, now: Millis) {
        self.habits.allows_repeats |= history.has_repeats;
        let mut found = Vec::new();
        for (key, messages) in history.unmatched {
            let mut read = Vec::new();
            for (position, message) in messages {
                let partition = self.queues.index(position.queue, &position.partition);
                // Messages at or after the cursor are read in the next round.
                if message.offset < self.queues.partitions[partition].cursor {
                    let copy = self.copy(partition, &message, now);
                    if let Content::Order(placement) = message.content {
                        read.push((placement, copy));
                    }
                }
            }
            found.push((key, read));
        }
        let sale = self.sales.entry(id.clone()).or_default();
        let context = Context { shop: &self.shop, habits: &self.habits, queues: &self.queues, now };
        found.into_iter().for_each(|(key, messages)| sale.add_from_history(&id, key, messages, &context));
        for buyer in history.earlier_buyers {
            let suspect = sale.orders.get_mut(&(Key::Buyer(buyer), 0)).filter(|order| order.copies.is_empty());
            suspect.into_iter().for_each(|order| order.is_from_history |= order.loss().is_none());
        }
        sale.history = Some(sale::Reread { at: now, cost: history.cost, buyers: history.buyers });
    }

    fn note_stores(&mut self, stores: Stores, now: Millis) {
        let Stores { at, replica, mut redis, mut ledger, rows, markers, mut scans } = stores;
        if self.failure.take().is_some() {
            self.note_outage(now, 0);
        }
        let as_of = replica.as_ref().map_or(at, |replica| replica.has_passed.map_or(0, |passed| passed.min(at)));
        self.replica = replica;
        self.read_at = Some(at);
        let mut events = Vec::new();
        for (id, rows) in rows {
            let Some(sale) = self.sales.get_mut(&id) else { continue };
            sale.renumber_letters(&rows, &self.shop, &self.queues);
            sale.note_rows(rows, at, &mut self.queues, &mut self.habits);
        }
        self.queues.note_depths(&self.shop, at);
        self.queues.gather_other_events();
        self.each_copy(|copy, queues| queues.advance(copy, now));
        let unlisted =
            self.sales.iter().filter(|(id, _)| !self.listed.contains(*id)).flat_map(|(_, sale)| sale.orders.values());
        self.queues.strays = unlisted.filter(|order| !order.is_finished()).count() as i64;
        let doubt = self.queues.doubt(&self.shop, now);
        if self.queues.lacks_a_broker() {
            self.note_outage(now, NOTE_OUTAGE_EVERY);
        }
        for (id, sale) in &mut self.sales {
            let habits = self.habits.clone();
            let context = Context { shop: &self.shop, habits: &habits, queues: &self.queues, now };
            let redis = redis.remove(id).map(|redis| sale.or_as_loaded(redis, ledger.get(id), &self.shop));
            redis.iter().for_each(|redis| sale.note_stock(redis, at));
            markers.get(id).into_iter().for_each(|markers| sale.note_markers(markers, now));
            sale.unreached = self.queues.other_events.unreached(id);
            let mut new = Vec::new();
            if doubt.is_none() {
                let reading = redis.zip(ledger.remove(id));
                sale.follow_suspects(reading.as_ref().map(|(_, ledger)| ledger), at, &context);
                sale.find_overdue(at, as_of, &context);
                if let Some((redis, ledger)) = reading {
                    let read = sale::Read { at, as_of, redis, ledger, scan: scans.remove(id) };
                    new = sale.examine(read, &context, &mut self.habits);
                }
            }
            new.extend(sale.share_erased(&context));
            new.extend(sale.forget_placed(&context));
            events.extend(new.into_iter().map(|event| Note::new(Some(id), now, event)));
        }
        events.into_iter().for_each(|note| self.record(note));
    }
}
