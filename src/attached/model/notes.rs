//! Notes record which orders were reported as lost and what was done about them. They survive a restart and are shared
//! with other processes. Notes never change, so two sets merge by taking their union.

use serde::{Deserialize, Serialize};

use super::{
    Context, Model,
    key::{Slot, canonical},
    observation::Offset,
    order::{Copy, Evidence, Fate, Loss, Order, Passed, Stage},
    trend::Trend,
};
use crate::domain::{Millis, Units, ids::SaleId, sorting::MergeSort};

pub const FORMAT_VERSION: u32 = 1;
pub(super) const ORDERS_PER_NOTE: usize = 1_000;
/// After this long, an erased order that was not named as lost has had its row, which the shop may have deleted since.
const ERASED_LASTS: Millis = 600_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub version: u32,
    pub sale: Option<SaleId>,
    pub at: Millis,
    pub event: Event,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Named {
        orders: Vec<Named>,
    },
    /// Redis has lost the orders' messages, so no other process could find them. They may yet get their rows.
    Erased {
        orders: Vec<Named>,
    },
    /// The orders were replayed. The note's time is from before their messages were sent.
    Resent {
        orders: Vec<Slot>,
    },
    Ended {
        orders: Vec<Slot>,
        messages: Vec<Place>,
        by: Ending,
    },
    /// Redis holds so many units too few, and no order is known to explain it.
    Shortfall {
        units: Units,
    },
    /// The counters are off, but every order older than `before` had been placed or taken back. A process that starts
    /// later could not work that out from the counters.
    Cleared {
        before: Millis,
    },
    /// The units of lost orders were on sale: the shop loaded Redis from the ledger, or a repair took units out.
    UnitsWereOnSale,
    /// A store was down.
    Outage,
    /// A cure changed the stock in Redis.
    Adjusted,
    /// Redis was off again right after a repair.
    RepairFailed,
    Paused,
    Resumed,
    Restocked {
        was_sold_out: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Row,
    Freed,
    SignedOff,
}

/// A message's location. It names the queue, as an index could differ in another machine's config.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub queue: String,
    pub partition: String,
    pub offset: Offset,
    pub digest: u32,
    pub is_gone: bool,
    pub sent_at: Option<Millis>,
}

/// All that another process needs to go on with an order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Named {
    pub slot: Slot,
    pub id: Option<String>,
    pub buyer: Option<String>,
    pub units: Units,
    pub other_sales: Vec<SaleId>,
    pub messages: Vec<Place>,
    pub accepted_at: Millis,
    pub since: Millis,
    pub evidence: Evidence,
    pub reserved: Units,
}

impl Note {
    pub fn new(sale: Option<&SaleId>, at: Millis, event: Event) -> Self {
        Self { version: FORMAT_VERSION, sale: sale.cloned(), at, event }
    }
}

impl Event {
    pub(super) fn named(orders: Vec<Named>) -> Vec<Self> {
        orders.chunks(ORDERS_PER_NOTE).map(|some| Self::Named { orders: some.into() }).collect()
    }

    pub(super) fn placed(orders: Vec<Slot>) -> Self {
        Self::Ended { orders, messages: Vec::new(), by: Ending::Row }
    }
}

fn places(order: &Order, context: &Context<'_>) -> Vec<Place> {
    let place = |copy: &Copy| {
        let position = context.queues.position(copy);
        let queue = context.shop.queues[position.queue].name.clone();
        let Copy { offset, digest, is_gone, sent_at, .. } = *copy;
        Place { queue, partition: position.partition, offset, digest, is_gone, sent_at: Some(sent_at) }
    };
    order.copies.iter().map(place).collect()
}

impl Named {
    pub(super) fn of(slot: &Slot, order: &Order, evidence: Evidence, reserved: Units, context: &Context<'_>) -> Self {
        // If its units had seemed to be back, those that are missing now may be a much later order's.
        let is_old = order.is_finished() && order.fate != Fate::SeemsReturned;
        let since = if is_old { order.finished_at() } else { context.now };
        Self {
            slot: slot.clone(),
            id: order.id.clone(),
            buyer: order.buyer.clone(),
            units: order.units,
            other_sales: order.other_sales.clone(),
            messages: places(order, context),
            accepted_at: order.accepted_at,
            since: order.loss().map_or(since, |loss| loss.since),
            evidence,
            reserved,
        }
    }
}

impl Model {
    /// Applies a note that this process made, and queues it to be stored.
    pub fn record(&mut self, note: Note) {
        self.apply(&note, note.at);
        self.unsaved.push(note);
    }

    /// Applies notes from other processes and from earlier runs.
    pub fn learn(&mut self, mut notes: Vec<Note>, now: Millis) {
        notes.merge_sort_by_key(|note| note.at);
        notes.iter().for_each(|note| self.apply(note, now));
    }

    pub fn take_unsaved(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.unsaved)
    }

    /// Whether a sale's notes must be kept however old they are, because a loss or a shortfall is open.
    pub fn needs_notes(&self, sale: &SaleId) -> bool {
        self.sales.get(sale).is_some_and(|sale| sale.awaits_freeing())
    }

    /// Ends the loss of each of these orders that is reported as lost.
    pub fn end(&mut self, id: &SaleId, slots: &[Slot], by: Ending, now: Millis) {
        for some in slots.chunks(ORDERS_PER_NOTE) {
            let Some(sale) = self.sales.get(id) else { return };
            let named = || {
                some.iter()
                    .filter_map(|slot| Some((slot, sale.orders.get(slot).filter(|order| order.loss().is_some())?)))
            };
            let messages = named().flat_map(|(_, order)| places(order, &self.context(now))).collect();
            let orders = named().map(|(slot, _)| slot.clone()).collect();
            self.record(Note::new(Some(id), now, Event::Ended { orders, messages, by }));
        }
    }

    /// Returns the partition's index, or `None` if this config does not read the queue's messages.
    fn partition(&mut self, place: &Place) -> Option<usize> {
        let queue = self.shop.queues.iter().position(|queue| queue.name == place.queue && queue.is_followed)?;
        Some(self.queues.index(queue, &place.partition))
    }

    pub(super) fn order_from(&mut self, named: &Named) -> Order {
        let mut copy = |place: &Place| {
            Some(Copy {
                partition: self.partition(place)?,
                offset: place.offset,
                sent_at: place.sent_at.unwrap_or(named.accepted_at),
                due_at: None,
                digest: place.digest,
                units: named.units,
                stage: Stage::Finished(named.since),
                overtaken_at: Some(named.since),
                is_gone: place.is_gone,
                may_be_rolled_back: false,
                moved_at: None,
                verified_at: 0,
            })
        };
        Order {
            id: named.id.clone(),
            buyer: named.buyer.clone(),
            units: named.units,
            other_sales: named.other_sales.clone(),
            copies: named.messages.iter().filter_map(&mut copy).collect(),
            accepted_at: named.accepted_at,
            was_without_row: true,
            passed: Some(Passed { at: named.since, is_certain: false }),
            ..Order::default()
        }
    }

    fn apply_named(&mut self, id: &SaleId, named: &Named, now: Millis) {
        let fresh = self.order_from(named);
        let sale = self.sales.entry(id.clone()).or_default();
        let has_ended = |copy: &Copy| sale.ended_messages.contains(&(copy.partition, copy.offset));
        if sale.ended_at.get(&named.slot) >= Some(&named.since) || fresh.copies.iter().any(has_ended) {
            return;
        }
        self.habits.allows_repeats |= named.slot.1 > 0;
        sale.highest_slot = sale.highest_slot.max(named.slot.1);
        let order = sale.orders.entry(named.slot.clone()).or_insert(fresh);
        match &mut order.fate {
            Fate::Lost(loss) if named.evidence.overrules(loss.evidence) => {
                (loss.evidence, loss.reserved) = (named.evidence, named.reserved);
            }
            Fate::Lost(loss) => loss.since = loss.since.min(named.since),
            fate => {
                *fate = Fate::Lost(Loss {
                    since: named.since,
                    named_at: now,
                    evidence: named.evidence,
                    reserved: named.reserved,
                    resent_at: None,
                });
                order.is_overdue |= order.copies.len() <= named.messages.len();
            }
        }
    }

    /// Applying the same note twice has no further effect.
    fn apply(&mut self, note: &Note, now: Millis) {
        let Note { at, event, .. } = note;
        let Some(id) = &note.sale else {
            self.down_at = self.down_at.max(Some(*at));
            return;
        };
        let mut ended_messages = Vec::new();
        match event {
            Event::Named { orders } => orders.iter().for_each(|named| self.apply_named(id, named, now)),
            Event::Erased { orders } if now - at < ERASED_LASTS => {
                orders.iter().for_each(|named| self.adopt_erased(id, named));
            }
            Event::Ended { messages, .. } => {
                ended_messages.extend(messages.iter().filter_map(|place| Some((self.partition(place)?, place.offset))));
            }
            _ => {}
        }
        let sale = self.sales.entry(id.clone()).or_default();
        sale.has_notes = true;
        match event {
            Event::Named { .. } | Event::Erased { .. } | Event::Outage => {}
            Event::Cleared { before } => sale.cleared_before = sale.cleared_before.max(*before),
            Event::UnitsWereOnSale => sale.on_sale_at = sale.on_sale_at.max(Some(*at)),
            Event::RepairFailed => sale.repair_failed_at = sale.repair_failed_at.max(Some(*at)),
            Event::Resent { orders } => {
                for slot in orders {
                    let Some(order) = sale.orders.get_mut(slot) else { continue };
                    if let Fate::Lost(loss) = &mut order.fate
                        && loss.resent_at < Some(*at)
                    {
                        loss.resent_at = Some(*at);
                        order.is_overdue = false;
                        for copy in order.copies.iter_mut().filter(|copy| self.queues.is_movable(copy)) {
                            (copy.moved_at, copy.overtaken_at) = (Some(*at), None);
                        }
                        sale.selling.resent.extend(order.copies.iter().map(|copy| copy.digest));
                    }
                }
            }
            Event::Ended { orders, by, .. } => {
                for slot in orders {
                    sale.ended_at.entry(slot.clone()).and_modify(|known| *known = (*known).max(*at)).or_insert(*at);
                    let Some(order) = sale.orders.get_mut(slot).filter(|order| order.accepted_at <= *at) else {
                        continue;
                    };
                    if *by == Ending::Row && !order.copies.is_empty() {
                        // The equation needs the order until this process has also seen its row.
                        if order.loss().is_some() {
                            (order.fate, order.is_overdue, order.is_from_history) = (Fate::Open, false, true);
                        }
                        continue;
                    }
                    sale.ended_buyers
                        .extend(order.buyer.as_deref().filter(|_| *by == Ending::SignedOff).map(canonical));
                    sale.orders.remove(slot);
                }
                sale.ended_messages.extend(ended_messages);
                if *by != Ending::Row && sale.last.as_ref().is_some_and(|last| last.at <= *at) {
                    (sale.excess, sale.standing, sale.is_suspect) = (Trend::default(), 0, true);
                    sale.headcount = None;
                }
            }
            Event::Shortfall { units } => {
                if let Err(place) = sale.shortfalls.binary_search(&(*at, *units)) {
                    sale.shortfalls.insert(place, (*at, *units));
                }
            }
            Event::Adjusted | Event::Restocked { .. } | Event::Resumed if sale.selling.adjusted_at < Some(*at) => {
                (sale.excess, sale.standing, sale.is_suspect) = (Trend::default(), 0, true);
                (sale.scan, sale.headcount) = (None, None);
                sale.repaired_at = sale.repaired_at.max(Some(*at).filter(|_| *event == Event::Adjusted));
                sale.selling.note_event(event, *at);
            }
            _ => sale.selling.note_event(event, *at),
        }
    }
}
