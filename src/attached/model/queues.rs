//! What is known of the queues: how far each partition has been read, and how far its group has got.

use std::collections::{BTreeSet, HashMap};

use super::{
    observation::{Batch, Content, Depth, Extent, Offset, Position, Purpose, Range},
    order::{Copy, Order, Stage},
    other_events::{OtherEvent, OtherEvents},
    shop::Shop,
};
use crate::domain::{
    Millis,
    sorting::CollectOrdered,
    text::sentence::{Sentence, sentence},
};

/// Longer than a healthy producer keeps a transaction open.
const HIDDEN_FOR: Millis = 10_000;
/// A consumer that holds a message and has been idle for this long is treated as gone.
const GONE_AFTER: Millis = 30_000;

#[derive(Debug, Clone, Default)]
pub struct Partition {
    pub queue: usize,
    pub extent: Extent,
    /// The extent just before Redis was read.
    before: Extent,
    /// The next message to read.
    pub cursor: Offset,
    /// The offset and time of the latest consumed message. If the message there changes, the queue was recreated.
    pub landmark: Option<(Offset, Option<Millis>)>,
    /// Unreadable messages that the group has not finished.
    unreadable: Vec<Offset>,
    /// Its unfinished messages that are other events about an order or a buyer.
    other_events: Vec<OtherEvent>,
    /// An end offset and when it was seen. It is kept until every message below it has been read.
    awaited: Option<(Offset, Millis)>,
    seen_up_to: Option<Millis>,
    /// The furthest message whose row has been seen.
    pub furthest_placed: Option<Offset>,
    is_listed: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Queue {
    is_moved_from: bool,
    pub readable: i64,
    /// The number of unreadable messages that the group has finished.
    pub unreadable: i64,
    pub brokers: BTreeSet<String>,
    missing_broker: Option<String>,
    has_caught_up: bool,
    /// When a row last came for a message that had been finished without one.
    pub late_row_at: Millis,
    /// Like `late_row_at`, but also set on restart, because it takes a grace to see whether late rows still come.
    pub progress_at: Millis,
    /// The latest finish time of any message whose row came late.
    latest_finish_placed: Millis,
    /// The backlog before and after Redis was read, if the queue's messages are not read.
    pub depths: [Option<Depth>; 2],
}

#[derive(Debug, Default)]
pub struct Queues {
    pub all: Vec<Queue>,
    pub partitions: Vec<Partition>,
    by_name: HashMap<(usize, String), usize>,
    /// When the queues whose messages cannot be read were last all empty.
    empty_at: Option<Millis>,
    /// The unfinished orders of sales that are not listed.
    pub strays: i64,
    pub other_events: OtherEvents,
}

impl Extent {
    fn stage(&self, offset: Offset, now: Millis) -> Stage {
        let delivery = self.pending.as_ref().and_then(|pending| pending.get(&offset));
        match delivery {
            _ if offset < self.start || self.purpose == Purpose::DeadLetters => Stage::Finished(now),
            Some(delivery) => Stage::Held(*delivery),
            None if offset < self.passed || self.decided.contains(&offset.number()) => Stage::Finished(now),
            None if self.purpose == Purpose::Delay => Stage::Delayed,
            None if self.pending.is_some() => Stage::Undelivered,
            None => Stage::Uncommitted,
        }
    }
}

impl Partition {
    /// The offset at which the next run resumes reading.
    pub fn resume_at(&self) -> Offset {
        if self.extent.purpose == Purpose::DeadLetters { self.cursor } else { self.cursor.min(self.extent.passed) }
    }
}

impl Queues {
    pub fn new(shop: &Shop) -> Self {
        let all = shop.queues.iter().map(|queue| Queue { is_moved_from: queue.is_moved_from(), ..Queue::default() });
        Self { all: all.collect(), ..Self::default() }
    }

    pub fn index(&mut self, queue: usize, name: &str) -> usize {
        *self.by_name.entry((queue, name.into())).or_insert_with(|| {
            let purpose = if self.all[queue].is_moved_from { Purpose::DeadLetters } else { Purpose::Delivery };
            let extent = Extent { partition: name.into(), purpose, ..Extent::default() };
            self.partitions.push(Partition { queue, extent, ..Partition::default() });
            self.partitions.len() - 1
        })
    }

    pub fn position(&self, copy: &Copy) -> Position {
        let partition = &self.partitions[copy.partition];
        Position { queue: partition.queue, partition: partition.extent.partition.clone(), offset: copy.offset }
    }

    pub fn purpose(&self, copy: &Copy) -> Purpose {
        self.partitions[copy.partition].extent.purpose
    }

    /// Whether it is a dead letter that a replay moves, and does not copy.
    pub fn is_movable(&self, copy: &Copy) -> bool {
        self.all[self.partitions[copy.partition].queue].is_moved_from
    }

    /// Whether the group lists it as a consumer's, which it does even after the entry is deleted.
    pub fn is_pending(&self, copy: &Copy) -> bool {
        let pending = self.partitions[copy.partition].extent.pending.as_ref();
        !copy.may_be_rolled_back && pending.is_some_and(|pending| pending.contains_key(&copy.offset))
    }

    /// Whether a later run needs to know how far this partition was read. Dead letters are all read again.
    pub fn needs_bookmark(&self, partition: &Partition) -> bool {
        !self.all[partition.queue].is_moved_from
    }

    /// Takes note of the depths of a round that began at `at`.
    pub fn note_depths(&mut self, shop: &Shop, at: Millis) {
        let stale = self.depths(shop).try_fold(0, |stale, depth| (depth.backlog == 0).then(|| depth.stale.max(stale)));
        self.empty_at = stale.map(|stale| at - stale).or(self.empty_at);
    }

    /// Delayed events are left out, because a shop may schedule a check of the payment for every order.
    pub fn gather_other_events(&mut self) {
        let delivered = self.partitions.iter().filter(|partition| partition.extent.purpose == Purpose::Delivery);
        self.other_events = OtherEvents::of(delivered.flat_map(|partition| {
            partition.other_events.iter().map(|event| (event, partition.furthest_placed > Some(event.offset)))
        }));
    }

    /// The events that are yet to be delivered, such as the check of a payment that gives an order's units back.
    pub fn delayed_events(&self) -> OtherEvents {
        let delayed = self.partitions.iter().filter(|partition| partition.extent.purpose == Purpose::Delay);
        OtherEvents::of(delayed.flat_map(|partition| &partition.other_events).map(|event| (event, true)))
    }

    pub fn note_positions(&mut self, queue: usize, extents: Vec<Extent>) {
        for extent in extents {
            let index = self.index(queue, &extent.partition);
            self.partitions[index].before = extent;
        }
    }

    /// The partition and its index, if it has been seen before.
    pub fn known(&self, queue: usize, extent: &Extent) -> Option<(usize, &Partition)> {
        self.by_name.get(&(queue, extent.partition.clone())).map(|index| (*index, &self.partitions[*index]))
    }

    pub fn unread(&self, queue: usize, extent: &Extent) -> Range {
        let known = self.known(queue, extent).map(|(_, partition)| partition);
        // A half message that is rolled back between two rounds is the only trace of its order.
        let follows_halves = extent.decided_within.is_some() && known.is_some_and(|known| known.seen_up_to.is_some());
        let skips_passed = extent.purpose == Purpose::Delay && !follows_halves;
        let earliest = if skips_passed { extent.passed.max(extent.start) } else { extent.start };
        let from = known
            .map(|known| known.cursor)
            .filter(|cursor| *cursor <= extent.end)
            .unwrap_or_default()
            .max(earliest.min(extent.end));
        Range { partition: extent.partition.clone(), from, to: extent.end }
    }

    pub fn begin_batches(&mut self, queue: usize, batches: &[Batch]) {
        let answering: BTreeSet<String> =
            batches.iter().filter_map(|batch| batch.extent.broker.clone()).collect_ordered();
        let state = &mut self.all[queue];
        state.missing_broker = state.brokers.difference(&answering).next().cloned();
        state.brokers.extend(answering);
        state.has_caught_up = batches.iter().all(|batch| batch.next >= batch.extent.end);
        self.partitions.iter_mut().filter(|partition| partition.queue == queue).for_each(|one| one.is_listed = false);
    }

    /// Takes in a batch's extent and counts its messages. Returns the partition's index.
    pub fn note_batch(&mut self, queue: usize, batch: &Batch, now: Millis) -> usize {
        let Batch { extent, messages, next } = batch;
        let index = self.index(queue, &extent.partition);
        let partition = &mut self.partitions[index];
        if partition.cursor > extent.end {
            *partition = Partition { queue, before: partition.before.clone(), ..Partition::default() };
        }
        let state = &mut self.all[queue];
        for message in messages {
            if partition.landmark.is_none_or(|(at, _)| at < extent.start || message.offset < extent.passed) {
                partition.landmark = Some((message.offset, message.sent_at));
            }
            match &message.content {
                Content::Order(_) => state.readable += 1,
                Content::Unreadable => partition.unreadable.push(message.offset),
                Content::OtherEvent(about) if about.id.is_some() || about.buyer.is_some() => {
                    let sent_at = message.sent_at.unwrap_or(now);
                    partition.other_events.push(OtherEvent { offset: message.offset, sent_at, about: about.clone() });
                }
                Content::OtherEvent(_) => {}
            }
        }
        let is_finished = |offset: &mut Offset| matches!(extent.stage(*offset, now), Stage::Finished(_));
        partition.other_events.retain_mut(|event| !is_finished(&mut event.offset));
        state.unreadable += partition.unreadable.extract_if(.., is_finished).count() as i64;
        partition.cursor = partition.cursor.max(*next);
        for (horizon, at) in partition.awaited.take().into_iter().chain([(extent.horizon.max(extent.end), now)]) {
            if partition.cursor < horizon {
                partition.awaited = Some((horizon, at));
                break;
            }
            partition.seen_up_to = Some(at);
        }
        partition.extent = extent.clone();
        partition.is_listed = true;
        index
    }

    /// Brings a message's stage up to date.
    pub fn advance(&self, copy: &mut Copy, now: Millis) {
        let partition = &self.partitions[copy.partition];
        let queue = &self.all[partition.queue];
        if !partition.is_listed && queue.missing_broker.is_some() {
            return;
        }
        if queue.is_moved_from {
            return self.advance_letter(copy, partition.is_listed, now);
        }
        copy.is_gone |= !partition.is_listed || copy.offset < partition.extent.start;
        let stage = match copy.due_at {
            _ if copy.is_gone => Stage::Finished(now),
            Some(due) if now >= due && partition.extent.purpose == Purpose::Delay => Stage::Finished(now),
            _ => partition.extent.stage(copy.offset, now),
        };
        if !(copy.is_finished() && matches!(stage, Stage::Finished(_))) {
            copy.stage = stage;
        }
        let was_finished_earlier = matches!(copy.stage, Stage::Finished(at) if at < queue.latest_finish_placed);
        if copy.overtaken_at.is_none() && (was_finished_earlier || partition.furthest_placed > Some(copy.offset)) {
            copy.overtaken_at = Some(now);
        }
    }

    /// A dead letter that is gone may have been moved back to its queue, by a replay or by hand.
    fn advance_letter(&self, copy: &mut Copy, is_listed: bool, now: Millis) {
        if !is_listed && !copy.is_gone {
            (copy.is_gone, copy.moved_at, copy.overtaken_at) = (true, Some(now), None);
        }
        if !copy.is_finished() {
            copy.stage = Stage::Finished(now);
        }
        if copy.moved_at.is_none() || self.empty_at >= copy.moved_at {
            copy.overtaken_at.get_or_insert(now);
        }
    }

    /// Records that an order got its row. That counts as progress even long after the grace.
    pub fn note_placed(&mut self, order: &Order, now: Millis) {
        for copy in order.copies.iter().filter(|copy| !matches!(copy.stage, Stage::Undelivered | Stage::Delayed)) {
            let partition = &mut self.partitions[copy.partition];
            let queue = &mut self.all[partition.queue];
            // The row of an order with two messages does not say which of them was consumed.
            if order.copies.len() == 1 && !order.is_from_history {
                partition.furthest_placed = partition.furthest_placed.max(Some(copy.offset));
                if let Stage::Finished(at) = copy.stage {
                    (queue.late_row_at, queue.progress_at) = (now, now);
                    queue.latest_finish_placed = queue.latest_finish_placed.max(at);
                }
            }
        }
    }

    /// Whether a later message in the same partition has its row.
    pub fn is_passed(&self, copy: &Copy) -> bool {
        self.partitions[copy.partition].furthest_placed > Some(copy.offset)
    }

    pub fn was_sent_before_redis(&self, copy: &Copy) -> bool {
        copy.is_gone || copy.offset < self.partitions[copy.partition].before.end
    }

    pub fn was_finished_before_redis(&self, copy: &Copy) -> bool {
        copy.is_gone || matches!(self.partitions[copy.partition].before.stage(copy.offset, 0), Stage::Finished(_))
    }

    /// The time by which the ledger must have this message's row, if it ever will.
    pub fn overdue_at(&self, copy: &Copy, shop: &Shop, now: Millis) -> Option<Millis> {
        let partition = &self.partitions[copy.partition];
        match copy.stage {
            _ if self.is_movable(copy) => Some(copy.overtaken_at? + shop.grace),
            // A consumer may acknowledge long before it writes, so the grace starts once it has gone past or stopped.
            Stage::Finished(at) => {
                let passed_at = copy.overtaken_at.unwrap_or(self.all[partition.queue].progress_at);
                Some(passed_at.max(at + partition.extent.redelivers_within) + shop.grace)
            }
            Stage::Held(delivery) => {
                let delivered_at = now - delivery.idle;
                let left_behind = copy.overtaken_at.map(|at| (at + shop.grace).max(delivered_at + 2 * shop.grace));
                left_behind.or(is_consumer_gone(copy, shop).then_some(delivered_at + shop.grace))
            }
            _ => None,
        }
    }

    pub fn has_caught_up(&self, shop: &Shop) -> bool {
        self.all.iter().zip(&shop.queues).all(|(queue, config)| queue.has_caught_up || !config.is_followed)
    }

    /// Every message that was sent before this time has been read.
    pub fn seen_up_to(&self) -> Millis {
        let listed = self.partitions.iter().filter(|partition| partition.is_listed);
        listed.map(|partition| partition.seen_up_to.unwrap_or(0)).min().unwrap_or(Millis::MAX)
    }

    /// Whether an open transaction hides messages now.
    pub fn hides_messages(&self) -> bool {
        self.partitions.iter().any(|partition| partition.is_listed && partition.awaited.is_some())
    }

    pub fn lacks_a_broker(&self) -> bool {
        self.all.iter().any(|queue| queue.missing_broker.is_some())
    }

    pub fn missing_broker(&self, queue: usize, shop: &Shop) -> Option<Sentence> {
        let broker = self.all[queue].missing_broker.as_ref()?;
        let name = &shop.queues[queue].name;
        Some(sentence!("the broker {broker} of {name} no longer answers, and may hold orders", broker, name))
    }

    /// Why no order can be called lost.
    pub fn doubt(&self, shop: &Shop, now: Millis) -> Option<Sentence> {
        let fits_nothing = (0..self.all.len()).find(|index| {
            !shop.queues[*index].is_dead_letters && self.all[*index].readable == 0 && self.unreadable(*index) > 0
        });
        let is_hidden = |partition: &Partition| {
            partition.is_listed && partition.awaited.is_some_and(|(_, since)| now - since >= HIDDEN_FOR)
        };
        (0..self.all.len())
            .find_map(|queue| self.missing_broker(queue, shop))
            .or_else(|| (!self.has_caught_up(shop)).then(|| sentence!("the queue is still being read from its start")))
            .or(fits_nothing.map(|index| {
                sentence!("no message in {name} has the fields that its `order` names", name = shop.queues[index].name)
            }))
            .or_else(|| self.partitions.iter().any(is_hidden).then(hidden))
    }

    pub fn unreadable(&self, queue: usize) -> i64 {
        let waiting = self.partitions.iter().filter(|partition| partition.queue == queue);
        self.all[queue].unreadable + waiting.map(|partition| partition.unreadable.len() as i64).sum::<i64>()
    }

    /// The number of unfinished messages that could not be parsed. Any of them could hold an order.
    pub fn unreadable_backlog(&self) -> i64 {
        self.partitions.iter().map(|partition| partition.unreadable.len() as i64).sum()
    }

    /// The fewest and the most messages that the queues which are not followed held while Redis was read.
    pub fn unfollowed_backlog(&self, shop: &Shop) -> (i64, i64) {
        shop.unfollowed().fold((0, 0), |(fewest, most), index| {
            let backlogs = || self.all[index].depths.iter().flatten().map(|depth| depth.backlog);
            (fewest + backlogs().min().unwrap_or(0), most + backlogs().max().unwrap_or(0))
        })
    }

    pub fn depths<'a>(&'a self, shop: &'a Shop) -> impl Iterator<Item = &'a Depth> {
        shop.unfollowed().filter_map(|index| self.all[index].depths[1].as_ref())
    }
}

pub fn hidden() -> Sentence {
    sentence!("an open transaction hides the queue's latest messages")
}

pub fn is_consumer_gone(copy: &Copy, shop: &Shop) -> bool {
    copy.delivery().is_some_and(|delivery| delivery.consumer_idle.min(delivery.idle) >= GONE_AFTER.max(5 * shop.grace))
}
