//! One sale's open orders, and what is known of its stock.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::{
    Context,
    headcount::Headcount,
    key::{Key, Slot},
    notes::{Ending, Event},
    observation::{InLedger, InRedis, Offset, Rows, Scan},
    order::{Evidence, Fate, Order},
    other_events::Unreached,
    queues::Queues,
    returns::Returns,
    selling::Selling,
    shop::{Habits, Shop},
    tally::{Balance, Poll},
    trend::{Interval, Trend},
};
use crate::{
    config::attach::Missing,
    domain::{BucketNo, Millis, Units, text::sentence::Sentence},
};

/// Longer than a consumer waits between two commits.
pub const COMMITS_WITHIN: Millis = 7_000;
const READINGS_FOR_SEARCH: usize = 3;

#[derive(Default)]
pub struct Sale {
    pub orders: HashMap<Slot, Order>,
    /// The highest order index in any `Slot` of `orders`.
    pub highest_slot: u32,
    /// The most recent orders that the shop took back.
    pub returned: BTreeMap<(Millis, Slot), Order>,
    /// Buyers whose order has ended, but who may still be in Redis without a row. The ids are in canonical form.
    pub ended_buyers: HashSet<String>,
    pub ended_messages: HashSet<(usize, Offset)>,
    pub ended_at: HashMap<Slot, Millis>,
    pub has_notes: bool,
    /// Its counter has been seen, in a shop that loads it only once.
    pub has_had_key: bool,
    pub repair_failed_at: Option<Millis>,
    pub cleared_before: Millis,
    /// When the units of lost orders were last on sale.
    pub on_sale_at: Option<Millis>,
    pub repaired_at: Option<Millis>,
    /// A buyer left Redis only after their order's units had come back, which suggests a reload.
    pub may_have_forgotten: bool,
    /// Maps the checksums of the first buyers to those of their order ids, to detect a second order.
    pub first_orders: HashMap<u32, u32>,
    pub largest_order: Units,
    pub excess: Trend,
    /// The difference between the ledger's stock column and its total minus sold.
    pub books: Trend,
    /// An excess that was proved while no order could have caused it.
    pub standing: Units,
    pub headcount: Option<Headcount>,
    pub poll: Poll,
    pub returns: Returns,
    pub last: Option<Examined>,
    /// When the sale was first examined. It has no count of lost orders until the orders of that time are decided.
    pub first_examined_at: Option<Millis>,
    /// When its latest readings began and ended, and Redis's stock in each.
    pub readings: VecDeque<(Millis, Millis, Units)>,
    /// Since when Redis seems to hold too little.
    pub short_since: Option<Millis>,
    /// Since when the orders that were sent during each reading have kept it from ruling a shortfall out.
    pub blurred_since: Option<Millis>,
    /// The time and size of each recorded shortfall, oldest first.
    pub shortfalls: Vec<(Millis, Units)>,
    pub scan: Option<Scanned>,
    pub history: Option<Reread>,
    /// When a buyer who had no message last got a row.
    pub suspect_placed_at: Millis,
    /// The number of consecutive readings that fit only a shop that deducts in Redis first.
    pub flow_evidence: u32,
    /// Why its ids cannot be compared with the ledger's.
    pub id_doubt: Option<Sentence>,
    /// The ledger's stock when its ids were first doubted.
    pub left_at_id_doubt: Option<Units>,
    pub has_strays: bool,
    /// This sale's share of the queues' other events, as of the latest round.
    pub unreached: Unreached,
    pub selling: Selling,
    /// The units in the sale's messages. `most` includes those that may have been sent after Redis was last read.
    pub sent: Interval,
    /// Redis's stock plus `sent`, which stays constant in a healthy sale.
    pub accounted: Interval,
    /// The value of `accounted` at the last examination.
    pub anchor: Option<Interval>,
    pub is_suspect: bool,
    pub has_moved: bool,
}

pub struct Examined {
    pub at: Millis,
    /// The ledger had every commit up to this time.
    pub as_of: Millis,
    pub redis: InRedis,
    pub ledger: InLedger,
    pub balance: Option<Balance>,
    /// Since when neither store's stock has changed.
    pub still_since: Millis,
}

impl Examined {
    /// Whether an earlier reading had the same stocks.
    pub fn is_repeated(&self) -> bool {
        self.still_since < self.at
    }

    /// Each bucket that differs, with its stock in Redis and in the ledger, if the two have the same buckets.
    pub fn uneven_buckets(&self) -> impl Iterator<Item = (BucketNo, Units, Units)> {
        let column =
            self.ledger.column.iter().filter(|column| column.len() > 1 && column.len() == self.redis.buckets.len());
        let pairs = (0..).zip(self.redis.buckets.iter().zip(column.flatten()));
        pairs
            .map(|(bucket, (redis, ledger))| (bucket, redis.unwrap_or(0).max(0), *ledger.max(&0)))
            .filter(|(_, a, b)| a != b)
    }
}

pub struct Read {
    pub at: Millis,
    pub as_of: Millis,
    pub redis: InRedis,
    pub ledger: InLedger,
    pub scan: Option<Scan>,
}

pub struct Scanned {
    pub at: Millis,
    pub cost: Millis,
    pub with_row: i64,
    /// The number of buyers without a row whom no open order accounted for.
    pub strangers: i64,
    pub forgotten: BTreeMap<String, Forgotten>,
    /// Since when every scan has found some buyer forgotten.
    pub forgets_since: Millis,
    /// The ledger lists a row for each unit sold, so the rows say what a buyer's count should be.
    pub lists_single_orders: bool,
    pub has_sought_forgotten: bool,
    pub repeated: Vec<String>,
    /// It found buyers who are not followed yet, because an earlier batch was still being followed.
    pub has_left_out: bool,
    pub doubt: Option<Sentence>,
}

/// A buyer whom a scan did not find in Redis, or found with too low a count.
pub struct Forgotten {
    /// The number of their orders that Redis lacks.
    pub orders: i64,
    pub since: Millis,
    /// It has lasted for a grace, so it is no cancellation that is between its two steps.
    pub has_lasted: bool,
    /// A waiting event that names only its order may be the cancellation of theirs.
    pub may_be_cancelled: bool,
}

#[derive(Clone, Copy)]
pub struct Reread {
    pub at: Millis,
    pub cost: Millis,
    pub buyers: Option<i64>,
}

impl Sale {
    pub fn awaits_freeing(&self) -> bool {
        self.shortfall() > 0 || self.orders.values().any(|order| order.loss().is_some())
    }

    /// Whether a loss has mixed evidence, and so counts with only a guess of its units.
    pub fn has_mixed_loss(&self) -> bool {
        self.orders.values().filter_map(Order::loss).any(|loss| loss.evidence == Evidence::Mixed)
    }

    /// The units that the shop's sold-out flag has kept from buyers for a whole grace.
    pub fn behind_flag(&self, grace: Millis) -> Option<Units> {
        let last = self.last.as_ref().filter(|last| last.at - last.still_since >= grace)?;
        Some(last.redis.behind_flag).filter(|units| *units > 0)
    }

    /// The units by which the stock column is below total minus sold. The consumer would refuse to book them.
    pub fn beyond_column(&self) -> Units {
        let ledger = self.last.as_ref().map(|last| &last.ledger);
        ledger.and_then(|ledger| Some(ledger.left()? - ledger.column_sum()?)).unwrap_or(0).max(0)
    }

    /// The most recently recorded shortfall.
    pub fn shortfall(&self) -> Units {
        self.shortfalls.last().map_or(0, |(_, units)| *units)
    }

    pub fn note_rows(&mut self, rows: Rows, at: Millis, queues: &mut Queues, habits: &mut Habits) {
        self.has_strays = rows.has_strays;
        for ((key, number), order) in &mut self.orders {
            let Some(count) = rows.counts.get(key).copied() else { continue };
            habits.allows_repeats |= count > 1 && matches!(key, Key::Buyer(_));
            habits.ids_match |= count > 0 && !order.copies.is_empty();
            if count > *number && !order.is_placed() {
                queues.note_placed(order, at);
                self.selling.activity.unbooked.begin_after(order.accepted_at);
                if order.copies.is_empty() {
                    self.suspect_placed_at = at;
                }
            }
            order.has_row = Some(count > *number);

            order.was_without_row |= count <= *number;
            order.looked_up_at = at;
            // Its buyer was in Redis before this snapshot, which has no row.
            let was_in_redis = order.marker.is_some_and(|(is_there, read_at)| is_there && read_at <= at);
            habits.deducts_in_redis_first |= count == 0 && was_in_redis && !order.is_overdue;
        }
    }

    pub fn note_markers(&mut self, markers: &HashMap<String, bool>, now: Millis) {
        for order in self.orders.values_mut() {
            let is_there = order.buyer.as_ref().and_then(|buyer| markers.get(buyer));
            let was_kept = order.fate == Fate::SeemsReturned && order.is_in_redis() == Some(true);
            self.may_have_forgotten |= was_kept && is_there == Some(&false);
            order.marker = is_there.map(|is_there| (*is_there, now)).or(order.marker);
            order.was_released |= is_there == Some(&false);
        }
        self.orders.retain(|_, order| !(order.is_suspect() && order.is_in_redis() == Some(false)));
    }

    /// A counter that the shop has yet to load will hold what the ledger has, which is right unless an order is open.
    pub fn or_as_loaded(&mut self, redis: InRedis, ledger: Option<&InLedger>, shop: &Shop) -> InRedis {
        self.has_had_key |= shop.missing == Some(Missing::NotLoaded) && redis.buckets.iter().any(Option::is_some);
        let may_be_missing = matches!(shop.missing, Some(Missing::NotLoaded | Missing::Reloaded)) && !self.has_had_key;
        let is_unloaded = may_be_missing && redis.unread.is_none() && redis.buckets.iter().all(Option::is_none);
        let left = ledger.or(self.last.as_ref().map(|last| &last.ledger)).and_then(InLedger::left);
        match left.filter(|_| is_unloaded && self.orders.values().all(Order::is_placed)) {
            Some(left) => InRedis { buckets: vec![Some(left)], missing: None, ..redis },
            None => redis,
        }
    }

    /// The unfinished messages that could be this sale's, though they do not say so. If it has never had a message, a
    /// wrong mapping may be giving its orders to sales that are not listed.
    pub fn unread_backlog(&self, queues: &Queues) -> i64 {
        queues.unreadable_backlog() + if self.largest_order == 0 { queues.strays } else { 0 }
    }

    /// Records Redis's stock. If it has not fallen by the units in the messages, the sale is marked as suspect.
    pub fn note_stock(&mut self, redis: &InRedis, at: Millis) {
        let stock = redis.stock();
        let now = Interval { least: stock + self.sent.least, most: stock + self.sent.most };
        self.sent.least = self.sent.most;
        self.is_suspect |= self.anchor.is_some_and(|then| now.most < then.least || now.least > then.most);
        self.accounted = now;
        if let Some(last) = &self.last {
            self.has_moved |= last.redis != *redis;
            self.is_suspect |= last.redis.missing.is_some() != redis.missing.is_some();
        }
        self.selling.note_stock(redis, at);
    }

    pub fn note_ledger_poll(&mut self, left: Units) {
        let last = self.last.as_ref().filter(|_| !self.has_moved && self.orders.is_empty());
        self.is_suspect |= last.and_then(|last| last.ledger.left()).is_some_and(|known| known != left);
    }

    /// When an order's grace ends, or `None` while something may still place it.
    pub fn overdue_at(&self, order: &Order, context: &Context<'_>) -> Option<Millis> {
        let Context { shop, queues, now, .. } = *context;
        if order.fate == Fate::Open && queues.other_events.name_order(order) {
            return None;
        }
        if order.copies.is_empty() {
            let has_seen_its_message = queues.seen_up_to() >= order.accepted_at + shop.grace;
            return Some(order.passed.filter(|_| has_seen_its_message)?.at.max(self.suspect_placed_at) + shop.grace);
        }
        let resent = order.loss().and_then(|loss| loss.resent_at).map_or(0, |at| at + shop.grace);
        order.copies.iter().try_fold(resent, |latest, copy| Some(latest.max(queues.overdue_at(copy, shop, now)?)))
    }

    pub fn find_overdue(&mut self, at: Millis, as_of: Millis, context: &Context<'_>) {
        let is_overdue = |order: &Order| {
            let was_overdue = order.is_overdue && (order.fate != Fate::Open || order.copies.is_empty());
            match self.overdue_at(order, context) {
                _ if order.is_placed() => false,
                None => was_overdue && order.copies.is_empty(),
                Some(due) if order.looked_up_at == at => was_overdue || as_of >= due,
                Some(_) => order.is_overdue,
            }
        };
        let changed: Vec<Slot> = self
            .orders
            .iter()
            .filter(|(_, order)| is_overdue(order) != order.is_overdue)
            .map(|(slot, _)| slot.clone())
            .collect();
        for slot in changed {
            self.orders.entry(slot).and_modify(|order| order.is_overdue = !order.is_overdue);
        }
    }

    /// The time by which all orders that existed at `since` had been seen. A search for buyers takes a few readings.
    pub fn first_reading_since(&self, since: Millis) -> Millis {
        let later = self.readings.iter().filter(|(began, ..)| *began >= since);
        later.take(READINGS_FOR_SEARCH).last().map_or(Millis::MAX, |(_, ended, _)| *ended)
    }

    /// By how much Redis's stock has fallen since the last reading before `since`, or else since the first one.
    pub fn sold_since(&self, since: Millis) -> Units {
        let earlier = self.readings.iter().rfind(|(began, ..)| *began <= since).or(self.readings.front());
        earlier.zip(self.readings.back()).map_or(0, |((.., then), (.., now))| (then - now).max(0))
    }

    /// The verdict on Redis's stock. A shortfall waits until the orders that could explain it have been sought.
    pub fn reported_excess(&self, context: &Context<'_>) -> Option<Interval> {
        self.excess.verdict.filter(|verdict| verdict.most >= 0 || !self.awaits_search(context.shop))
    }

    /// Forgets orders that are placed and finished. Returns an `Ended` event for placed orders that were reported lost.
    pub fn forget_placed(&mut self, context: &Context<'_>) -> Option<Event> {
        let is_looked_up = |order: &Order| context.shop.placed_by.is_some() || order.copies.is_empty();
        let mut ended = Vec::new();
        self.orders.retain(|slot, order| {
            // Its loss stays noted until a replay has removed the dead letter that an interrupted one left.
            if order.is_placed() && order.loss().is_some() && order.leftovers().next().is_some() {
                return true;
            }
            if order.is_placed() && order.loss().is_some() {
                ended.push(slot.clone());
                order.fate = Fate::Open;
            }
            !(order.is_finished() && (order.is_placed() || !is_looked_up(order)))
        });
        if self.orders.is_empty() {
            self.orders.shrink_to(16);
        }
        (!ended.is_empty()).then(|| Event::Ended { orders: ended, messages: Vec::new(), by: Ending::Row })
    }
}
