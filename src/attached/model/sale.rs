//! One sale's open orders, and what each reading does to them.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::{
    Context,
    headcount::Headcount,
    key::{Key, Slot},
    notes::{Ending, Event},
    observation::{Collection, InLedger, InRedis, Offset, Rows, Scan},
    order::{Copy, Fate, Order, Stage},
    queues::Queues,
    returns::Returns,
    selling::Selling,
    shop::{Habits, Shop},
    tally::{Balance, Poll},
    trend::{Interval, Patience, Reading, Trend},
};
use crate::{
    config::attach::{Flow, Missing},
    domain::{
        BucketNo, Millis, Units,
        text::sentence::{Sentence, sentence},
    },
};

/// How long a sale must be idle for an excess to count.
const AT_REST: Millis = 1_500;
/// Longer than a consumer waits between two commits.
pub const COMMITS_WITHIN: Millis = 7_000;
/// By how much the number of orders that are turned down may differ from one moment to the next, as a factor.
const RETURNS_VARY_BY: Units = 4;
const READINGS_FOR_FLOW: u32 = 3;
const READINGS_FOR_SEARCH: usize = 3;
const NOTE_CLEARED_EVERY: Millis = 20_000;
const READINGS_KEPT: usize = 256;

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
    pub reloaded_at: Option<Millis>,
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
    readings: VecDeque<(Millis, Millis, Units)>,
    /// Since when Redis seems to hold too little.
    pub short_since: Option<Millis>,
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
    has_strays: bool,
    pub selling: Selling,
    /// The units in the sale's messages. `most` includes those that may have been sent after Redis was last read.
    pub sent: Interval,
    /// Redis's stock plus `sent`, which stays constant in a healthy sale.
    accounted: Interval,
    /// The value of `accounted` at the last examination.
    anchor: Option<Interval>,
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
    /// The buyers missing from Redis in this scan, each with whether they were missing in the previous scan too.
    pub forgotten: BTreeMap<String, bool>,
    pub has_sought_forgotten: bool,
    pub repeated: Vec<String>,
    /// It found buyers who are not followed yet, because an earlier batch was still being followed.
    pub has_left_out: bool,
    pub doubt: Option<Sentence>,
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

    /// The units that the shop's sold-out flag has kept from buyers for a whole grace.
    pub fn behind_flag(&self, grace: Millis) -> Option<Units> {
        let last = self.last.as_ref().filter(|last| last.at - last.still_since >= grace)?;
        Some(last.redis.behind_flag).filter(|units| *units > 0)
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

    fn follow_trends(&mut self, read: &Read, balance: &Balance, counts_buyers: bool, context: &Context<'_>) {
        let grace = context.shop.grace;
        let left = read.ledger.left().unwrap_or(0);
        let reading = |difference: Interval, figures: (Units, Units)| Reading {
            at: read.at,
            as_of: read.as_of,
            difference,
            figures,
            buyers: read.redis.buyers,
            overlaps_sends: !balance.has_unseen_orders
                && (!balance.if_none_returned.is_exact() || balance.buyers_without_row > 0),
            counts_buyers,
        };
        // A consumer may have turned those orders down, and not have committed yet.
        let may_be_returns = balance.excess.least <= balance.uncommitted;
        let excess = if may_be_returns { COMMITS_WITHIN.max(grace) } else { AT_REST.min(grace) };
        // A ledger that lags is behind Redis and never ahead of it, so an excess needs no later commit.
        // Under load, such orders keep coming. The units that are back for finished orders show how many to expect.
        let lately = (balance.if_none_returned.least - balance.excess.least).max(0);
        let is_usual = lately > 0 || self.returns.decided > 0;
        let usual = if is_usual { balance.uncommitted.min(RETURNS_VARY_BY * (lately + 1)) } else { 0 };
        let has_moved = self.last.as_ref().is_some_and(|last| last.ledger.left() != read.ledger.left());
        let is_fresh = |copy: &Copy| copy.stage == Stage::Uncommitted && read.at - copy.sent_at < COMMITS_WITHIN;
        let are_coming = has_moved || self.orders.values().any(|order| order.copies.iter().any(is_fresh));
        let least = if are_coming && (1..=usual).contains(&balance.excess.least) { 0 } else { balance.excess.least };
        let of_stock = reading(Interval { least, ..balance.excess }, (read.redis.stock(), left));
        let of_stock = if least > 0 { Reading { as_of: read.at, ..of_stock } } else { of_stock };
        self.excess.follow(of_stock, Patience { excess, shortfall: grace });
        if let Some((column, unsold)) = read.ledger.column_sum().zip(read.ledger.unsold()) {
            let gap = column - unsold.max(0);
            let difference = Interval { least: gap - balance.ledger_in_flight, most: gap + balance.ledger_in_flight };
            let of_books =
                Reading { as_of: read.at, counts_buyers: false, buyers: None, ..reading(difference, (column, unsold)) };
            self.books.follow(of_books, Patience { excess: grace, shortfall: grace });
        }
        let is_short = balance.if_none_returned.most < 0 || self.excess.latest_difference() < 0;
        self.short_since = is_short.then(|| self.short_since.unwrap_or(read.at));
        let proved = self.excess.verdict.filter(|verdict| verdict.is_exact() && *verdict == balance.excess);
        self.standing = proved.map_or(self.standing, |verdict| verdict.least);
    }

    /// Whether Redis, with orders lost, has jumped to what the ledger had left at some moment since the last reading.
    fn is_reloaded(&self, read: &Read) -> bool {
        let jumped = || {
            let (last, anchor) = self.last.as_ref().zip(self.anchor)?;
            let stock = read.redis.stock();
            let sent = (self.accounted.most - stock) - (anchor.least - last.redis.stock());
            Some(stock > last.redis.stock() && (read.ledger.left()? - sent..=last.ledger.left()?).contains(&stock))
        };
        jumped() == Some(true) && self.orders.values().any(|order| order.loss().is_some())
    }

    fn clearance(&self, at: Millis, context: &Context<'_>) -> Option<Event> {
        let open = self.orders.values().filter(|order| !order.is_placed() && !order.is_from_history);
        let open = open.filter(|order| order.loss().is_none()).map(|order| order.accepted_at);
        let before = open.fold(at - context.shop.grace, Millis::min);
        let is_off = self.excess.verdict.is_some_and(|verdict| verdict.certain() != 0);
        let is_news = self.excess.changed_at > Some(self.cleared_before + NOTE_CLEARED_EVERY);
        let is_due = before > self.cleared_before + NOTE_CLEARED_EVERY;
        (is_off && is_news && is_due && context.shop.follows_messages()).then_some(Event::Cleared { before })
    }

    pub fn examine(&mut self, mut read: Read, context: &Context<'_>, habits: &mut Habits) -> Vec<Event> {
        let scan = read.scan.take();
        let had_suspects = scan.is_some() && self.orders.values().any(Order::is_suspect);
        let suspects = scan.as_ref().and_then(|scan| self.note_scan(scan, &read, context, habits));
        // A scan makes a reading exact only if the buyers were counted together with the stock.
        let scan = scan.filter(|scan| suspects.is_some() && !scan.is_by_messages && read.redis.buyers.is_some());
        let is_whole = read.redis.unread.is_none() && read.ledger.unread.is_none();
        let mut balance = self.balance(&read.redis, &read.ledger, scan.as_ref(), context).filter(|_| is_whole);
        if let Some(balance) = &mut balance {
            match scan.is_some() && !had_suspects {
                true => self.headcount = Headcount::of(&read.redis, balance, context.now),
                false => {
                    let counted =
                        self.headcount.and_then(|count| count.excess(&read.redis, self.orders.values(), context));
                    balance.excess = counted.unwrap_or(balance.excess);
                }
            }
        }
        // These buyers may have arrived after the stock was read, so they count only from the next reading.
        self.orders.extend(suspects.into_iter().flatten());
        let is_reloaded = self.is_reloaded(&read);
        // Orders may have been returned unseen during a gap in the readings.
        if self.last.as_ref().is_some_and(|last| read.at - last.at > COMMITS_WITHIN.max(2 * context.shop.grace)) {
            (self.poll.back_at, self.poll.since) = (None, None);
        }
        let is_still = |last: &&Examined| {
            last.redis.buckets == read.redis.buckets
                && last.redis.behind_flag == read.redis.behind_flag
                && last.ledger.left() == read.ledger.left()
        };
        let still_since = self.last.as_ref().filter(is_still).map_or(read.at, |last| last.still_since);
        // Reread orders widen the interval until they are decided, which should not change the verdict.
        let is_rereading = self.orders.values().any(|order| {
            order.is_from_history && order.fate == Fate::Open && !order.is_placed() && self.id_doubt.is_none()
        });
        if habits.allows_repeats {
            self.excess.distrust_buyers();
        }
        let counts_buyers = scan.is_some() && !habits.allows_repeats;
        match &balance {
            Some(_) if is_rereading && self.excess.verdict.is_some() => {}
            Some(balance) => self.follow_trends(&read, balance, counts_buyers, context),
            None => (self.excess, self.books, self.short_since) = Default::default(),
        }
        self.follow_returns(&read, balance.as_ref(), still_since, context);
        let fits_redis_first = balance.is_some_and(|balance| {
            balance.queued > 0 && balance.if_none_returned == Interval::exactly(0) && read.redis.missing.is_none()
        });
        // In a shop that writes SQL first, an uncommitted order whose row has not reached a replica looks the same.
        let may_be_lag = read.as_of < read.at && balance.is_some_and(|balance| balance.uncommitted > 0);
        let is_evidence = fits_redis_first && !may_be_lag && context.flow().is_none();
        self.flow_evidence = if is_evidence { self.flow_evidence + 1 } else { 0 };
        habits.deducts_in_redis_first |= self.flow_evidence >= READINGS_FOR_FLOW;
        // If the counters add up only when further messages are orders, the shop allows repeat orders.
        habits.allows_repeats |= balance.is_some_and(|balance| {
            balance.further_orders > 0
                && balance.if_none_returned == Interval::exactly(-balance.further_orders)
                && still_since < read.at
        });
        habits.keeps_buyers_in_a_set |= read.redis.buyers_are_in.is_some_and(|kind| kind != Collection::Hash);
        habits.sorts_buyers =
            read.redis.buyers_are_in.map_or(habits.sorts_buyers, |kind| kind == Collection::SortedSet);
        if self.first_examined_at.is_none() {
            let cleared = self.orders.values_mut().filter(|order| order.accepted_at < self.cleared_before);
            cleared.for_each(|order| order.is_from_history |= order.loss().is_none() && order.is_finished());
        }
        self.first_examined_at.get_or_insert(context.now);
        self.readings.drain(..self.readings.len().saturating_sub(READINGS_KEPT));
        self.readings.push_back((read.at, context.now, read.redis.stock()));
        (self.is_suspect, self.has_moved) = (false, false);
        self.anchor = Some(self.accounted);
        let is_scanned = scan.is_some();
        let Read { at, as_of, redis, ledger, .. } = read;
        self.last = Some(Examined { at, as_of, redis, ledger, balance, still_since });
        self.id_doubt = self.has_strays.then(|| {
            sentence!("[attach.ledger] placed gave rows whose ids were not asked for, so the ids cannot be compared")
        });
        let mut events = self.decide_fates(is_scanned, context, habits);
        events.extend(is_reloaded.then_some(Event::Reloaded));
        events.extend(self.clearance(at, context));
        let shortfall = self.reported_excess(context).map(|excess| (-excess.certain()).max(0));
        let is_news = |units: &Units| *units != self.shortfall() && !self.excess.is_pending();
        let has_key = self.last.as_ref().is_some_and(|last| last.redis.missing.is_none());
        let is_due = self.shortfalls.last().is_none_or(|(noted_at, _)| at - noted_at >= context.shop.grace);
        events.extend(
            shortfall.filter(|units| is_news(units) && has_key && is_due).map(|units| Event::Shortfall { units }),
        );
        events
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

    pub fn awaits_scan(&self, shop: &Shop) -> bool {
        shop.can_scan_buyers()
            && self.short_since.is_some_and(|since| self.scan.as_ref().is_none_or(|scan| scan.at < since))
    }

    pub fn awaits_history(&self, shop: &Shop) -> bool {
        let is_readable = shop.follows_messages() && shop.placed_by.is_some() && shop.flow != Some(Flow::SqlFirst);
        is_readable && self.short_since.is_some_and(|since| self.history.is_none_or(|history| history.at < since))
    }

    fn awaits_search(&self, shop: &Shop) -> bool {
        if self.last.as_ref().is_some_and(|last| last.redis.missing.is_some()) {
            return false;
        }
        let is_reread = self.history.zip(self.last.as_ref()).is_some_and(|(history, last)| last.at < history.at);
        self.shortfall() == 0 && (self.awaits_scan(shop) || self.awaits_history(shop) || is_reread)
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
