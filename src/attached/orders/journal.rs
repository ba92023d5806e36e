//! An application's own messages as its journal, with no I/O. A message that the group has not finished is in flight.
//! One that it has finished is forgotten once its row is seen, and is lost if none comes. So what is held follows the
//! backlog, and not the sale.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{
    attached::queues::message::{Extent, Offset, Order, Range},
    domain::{Millis, Units, ids::SaleId},
};

/// A consumer that commits now and then has placed much of what it has not finished. That is looked up from this age.
const LOOK_EARLY_AFTER: Millis = 2_000;
const HIDDEN_AT_FIRST: Millis = 5_000;
const LOST_PER_SECOND: usize = 5_000;
/// How long a sale that has messages may take to be listed.
const LISTED_WITHIN: Millis = 60_000;

/// Where a message is.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub queue: usize,
    pub partition: String,
    pub offset: Offset,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum State {
    Unfinished,
    /// It has its row already, and waits only for the group to say so.
    Placed,
    /// With when that was first seen, and when a later order was first seen to have its row.
    Finished {
        at: Millis,
        overtaken_at: Option<Millis>,
    },
    Lost,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Open {
    pub order: Order,
    pub state: State,
    sent_at: Millis,
    /// The queue has deleted it, so it cannot be sent again.
    pub is_gone: bool,
    #[serde(skip)]
    looked_up_at: Millis,
}

#[serde_with::serde_as]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Partition {
    /// The next message to read.
    cursor: Offset,
    passed: Offset,
    #[serde_as(as = "Vec<(_, _)>")]
    open: BTreeMap<Offset, Open>,
    /// The latest message that is behind the group, with its time. A queue that was made anew has another there.
    landmark: Option<(Offset, Option<Millis>)>,
    /// Unreadable messages that the group has not passed.
    #[serde(skip)]
    unreadable: Vec<Offset>,
    #[serde(skip)]
    is_delay: bool,
    /// How far it reached at a time, until all of that has been read.
    #[serde(skip)]
    awaited: Option<(Offset, Millis)>,
    #[serde(skip)]
    seen_up_to: Millis,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct QueueJournal {
    partitions: BTreeMap<String, Partition>,
    pub readable: i64,
    /// Of those that the group has passed.
    unreadable: i64,
    /// When a message that was finished first was last seen to get its row.
    last_placed_at: Millis,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Journal {
    pub queues: Vec<QueueJournal>,
}

/// What the journal holds of one sale.
#[derive(Debug, Clone, Default)]
pub struct Outstanding {
    /// The units of messages that the group has not finished.
    pub in_flight: Units,
    /// When the oldest order was sent that has no row, and is neither lost nor held back on purpose.
    pub oldest_sent_at: Option<Millis>,
    /// Buyers whose every message is lost, each with one of those.
    pub lost: BTreeMap<String, (Position, Open)>,
    /// The earliest time at which a message was finished that is neither placed nor lost yet.
    pub undecided_since: Option<Millis>,
    /// A wait for those to be decided was cut short.
    pub is_cut_short: bool,
}

impl QueueJournal {
    pub fn unreadable(&self) -> i64 {
        self.unreadable + self.unreadable_backlog()
    }

    /// An order could be on its way in one of these.
    pub fn unreadable_backlog(&self) -> i64 {
        self.partitions.values().map(|partition| partition.unreadable.len() as i64).sum()
    }

    /// No open transaction hides a message from before this time.
    pub fn seen_up_to(&self) -> Option<Millis> {
        self.partitions
            .values()
            .filter(|partition| partition.awaited.is_some())
            .map(|partition| partition.seen_up_to)
            .min()
    }

    pub fn landmarks(&self) -> impl Iterator<Item = (&str, Offset, Option<Millis>)> {
        self.partitions
            .iter()
            .filter_map(|(name, partition)| partition.landmark.map(|(offset, at)| (name.as_str(), offset, at)))
    }

    /// What is left to read of each extent.
    pub fn unread(&mut self, extents: &[Extent]) -> Vec<Range> {
        let range = |extent: &Extent| {
            let partition = self.partitions.entry(extent.partition.clone()).or_default();
            // It was made anew, or lost its tail.
            if partition.cursor > extent.end.max(extent.passed) && extent.start <= extent.end {
                *partition = Partition::default();
            }
            let earliest = if extent.is_delay { extent.passed } else { extent.start };
            partition.cursor = partition.cursor.max(earliest.min(extent.end));
            partition.is_delay = extent.is_delay;
            Range { partition: extent.partition.clone(), from: partition.cursor, to: extent.end }
        };
        extents.iter().map(range).collect()
    }

    /// `messages` are positions, times and the orders in them, up to `next`.
    pub fn add(
        &mut self,
        extent: &Extent,
        messages: Vec<(Offset, Option<Millis>, Option<Order>)>,
        next: Offset,
        now: Millis,
    ) {
        let partition = self.partitions.entry(extent.partition.clone()).or_default();
        for (offset, sent_at, order) in messages {
            if partition.landmark.is_none_or(|(at, _)| at < extent.start || offset < extent.passed) {
                partition.landmark = Some((offset, sent_at));
            }
            let Some(order) = order else {
                partition.unreadable.push(offset);
                continue;
            };
            self.readable += 1;
            let sent_at = sent_at.unwrap_or(now).min(now);
            partition
                .open
                .insert(offset, Open { order, state: State::Unfinished, sent_at, is_gone: false, looked_up_at: 0 });
        }
        partition.cursor = partition.cursor.max(next);
        for (horizon, at) in partition.awaited.take().into_iter().chain([(extent.horizon, now)]) {
            if partition.cursor < horizon {
                // A transaction that was open at the first look has hidden nothing for long yet.
                partition.seen_up_to =
                    if partition.seen_up_to == 0 { at - HIDDEN_AT_FIRST } else { partition.seen_up_to };
                partition.awaited = Some((horizon, at));
                break;
            }
            partition.seen_up_to = at;
        }
        partition.passed = extent.passed;
        let is_finished =
            |offset: &Offset| *offset < extent.start || (*offset < extent.passed && !extent.pending.contains(offset));
        self.unreadable += partition.unreadable.extract_if(.., |offset| is_finished(offset)).count() as i64;
        partition.open.retain(|offset, open| {
            open.is_gone = *offset < extent.start;
            match (open.state, is_finished(offset)) {
                (State::Placed, true) => return false,
                (State::Unfinished, true) => open.state = State::Finished { at: now, overtaken_at: None },
                // The group was set back, and will be given it again.
                (State::Finished { .. } | State::Lost, false) => open.state = State::Unfinished,
                _ => {}
            }
            true
        });
    }

    fn each_mut(&mut self) -> impl Iterator<Item = &mut Open> {
        self.partitions.values_mut().flat_map(|partition| partition.open.values_mut())
    }

    /// `has_row` answers for the orders that were looked up, in a search that began at `now`.
    fn note_rows(&mut self, has_row: &impl Fn(&Order) -> Option<bool>, now: Millis, grace: Millis) {
        let mut latest_finish = None;
        let mut furthest = HashMap::new();
        for (name, partition) in &mut self.partitions {
            partition.open.retain(|offset, open| match (has_row(&open.order), open.state) {
                (Some(true), State::Unfinished | State::Placed) => {
                    open.state = State::Placed;
                    true
                }
                (Some(true), State::Finished { at, .. }) => {
                    latest_finish = latest_finish.max(Some(at));
                    furthest.insert(name.clone(), *offset);
                    false
                }
                (Some(true), State::Lost) => false,
                (looked_up, _) => {
                    open.looked_up_at = looked_up.map_or(open.looked_up_at, |_| now);
                    true
                }
            });
        }
        self.last_placed_at = latest_finish.map_or(self.last_placed_at, |_| now);
        // A consumer that acknowledges first may be far behind with its rows. An order is late only once the
        // consumer has gone past it, or has stopped placing any.
        for (name, partition) in &mut self.partitions {
            for (offset, open) in &mut partition.open {
                let State::Finished { at, overtaken_at } = open.state else { continue };
                let is_overtaken = latest_finish > Some(at) || furthest.get(name).is_some_and(|placed| placed > offset);
                let overtaken_at = overtaken_at.or(is_overtaken.then_some(now));
                let is_late = open.looked_up_at - overtaken_at.unwrap_or(self.last_placed_at).max(at) >= grace;
                open.state = if is_late { State::Lost } else { State::Finished { at, overtaken_at } };
            }
        }
    }
}

impl Journal {
    pub fn each(&self) -> impl Iterator<Item = (usize, &str, Offset, &Open)> {
        self.queues.iter().enumerate().flat_map(|(index, queue)| {
            queue.partitions.iter().flat_map(move |(name, partition)| {
                partition.open.iter().map(move |(offset, open)| (index, name.as_str(), *offset, open))
            })
        })
    }

    pub fn forget(&mut self, is_over: impl Fn(&Open) -> bool) {
        let partitions = self.queues.iter_mut().flat_map(|queue| queue.partitions.values_mut());
        partitions.for_each(|partition| partition.open.retain(|_, open| !is_over(open)));
    }

    /// Messages that are finished and that nothing can be learnt about: their sale is not one of ours.
    pub fn forget_unless_listed(&mut self, is_listed: impl Fn(&SaleId) -> bool, now: Millis) {
        self.forget(|open| {
            open.state != State::Unfinished && now - open.sent_at > LISTED_WITHIN && !is_listed(&open.order.sale)
        });
    }

    /// The buyers whose rows should be looked up now, by sale. `most_early` bounds those that are still in flight.
    pub fn due(&mut self, now: Millis, most_early: usize) -> HashMap<SaleId, HashSet<String>> {
        let mut due: HashMap<SaleId, HashSet<String>> = HashMap::new();
        for queue in &mut self.queues {
            let mut early = Vec::new();
            let mut lost = Vec::new();
            let mut finished = Vec::new();
            for open in queue.each_mut() {
                match open.state {
                    State::Unfinished if now - open.sent_at >= LOOK_EARLY_AFTER => early.push(&*open),
                    State::Lost if now - open.looked_up_at >= 1_000 => lost.push(&*open),
                    State::Finished { .. } => finished.push(&*open),
                    _ => {}
                }
            }
            early.sort_by_key(|open| open.sent_at);
            lost.sort_by_key(|open| open.looked_up_at);
            for open in early.into_iter().take(most_early).chain(lost.into_iter().take(LOST_PER_SECOND)).chain(finished)
            {
                due.entry(open.order.sale.clone()).or_default().insert(open.order.buyer.clone());
            }
        }
        due
    }

    pub fn note_rows(&mut self, has_row: impl Fn(&Order) -> Option<bool>, now: Millis, grace: Millis) {
        self.queues.iter_mut().for_each(|queue| queue.note_rows(&has_row, now, grace));
    }

    pub fn outstanding(&self) -> HashMap<SaleId, Outstanding> {
        let mut sales: HashMap<SaleId, Outstanding> = HashMap::new();
        for (queue, partition, offset, open) in self.each() {
            let sale = match sales.get_mut(&open.order.sale) {
                Some(sale) => sale,
                None => sales.entry(open.order.sale.clone()).or_default(),
            };
            let earliest = |known: Option<Millis>, at: Millis| Some(known.map_or(at, |known| known.min(at)));
            match open.state {
                State::Placed => sale.in_flight += open.order.units,
                State::Unfinished => {
                    sale.in_flight += open.order.units;
                    if !self.queues[queue].partitions[partition].is_delay {
                        sale.oldest_sent_at = earliest(sale.oldest_sent_at, open.sent_at);
                    }
                }
                State::Finished { at, .. } => sale.undecided_since = earliest(sale.undecided_since, at),
                State::Lost if sale.lost.get(&open.order.buyer).is_none_or(|(_, other)| other.is_gone) => {
                    let position = Position { queue, partition: partition.into(), offset };
                    sale.lost.insert(open.order.buyer.clone(), (position, open.clone()));
                }
                State::Lost => {}
            }
        }
        // A second copy, a retry or a replay is on its way.
        for (.., open) in self.each().filter(|(.., open)| open.state != State::Lost) {
            sales.get_mut(&open.order.sale).map(|sale| sale.lost.remove(&open.order.buyer));
        }
        sales
    }

    /// Without what the group has yet to be given, which can be read again.
    pub fn checkpoint(&self) -> Self {
        let partition = |(name, partition): (&String, &Partition)| {
            let cursor = partition.cursor.min(partition.passed);
            let open = partition.open.range(..cursor).map(|(offset, open)| (*offset, open.clone())).collect();
            (
                name.clone(),
                Partition {
                    cursor,
                    passed: partition.passed,
                    open,
                    landmark: partition.landmark,
                    ..Partition::default()
                },
            )
        };
        let queue = |queue: &QueueJournal| QueueJournal {
            partitions: queue.partitions.iter().map(partition).collect(),
            ..*queue
        };
        Self { queues: self.queues.iter().map(queue).collect() }
    }
}
