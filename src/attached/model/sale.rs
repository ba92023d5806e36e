//! One sale's open orders, and what each reading does to them.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use super::{
    Context,
    balance::Balance,
    fate::Poll,
    notes::{Ending, Event},
    observation::{InLedger, InRedis, Offset, Placement, Purpose, Rows, Scan},
    order::{Copy, Fate, Key, Order, Passed, Slot, canonical},
    queues::Queues,
    selling::Selling,
    shop::{Habits, Shop},
    trend::{Interval, Patience, Reading, Trend},
};
use crate::{
    config::attach::{Flow, Identity},
    domain::{
        BucketNo, Millis, Units,
        ids::SaleId,
        text::sentence::{Sentence, sentence},
    },
};

/// How long a sale must stand still for an excess to count.
const AT_REST: Millis = 1_500;
/// Longer than a consumer waits between two commits.
pub const COMMITS_WITHIN: Millis = 7_000;
/// From a buyer's acceptance to their message, for telling which messages are later.
const SENT_WITHIN: Millis = 1_000;
const READINGS_FOR_FLOW: u32 = 3;
const READINGS_FOR_SEARCH: usize = 3;
const READINGS_KEPT: usize = 256;

#[derive(Default)]
pub struct Sale {
    pub orders: HashMap<Slot, Order>,
    /// The highest number in any of their slots.
    pub highest_slot: u32,
    /// The latest of those that the shop took back.
    pub returned: BTreeMap<(Millis, Slot), Order>,
    /// Buyers who may be in Redis without a row, and who are no news. They are in canonical form.
    pub ended_buyers: HashSet<String>,
    pub ended_messages: HashSet<(usize, Offset)>,
    pub ended_at: HashMap<Slot, Millis>,
    pub has_notes: bool,
    pub repair_failed_at: Option<Millis>,
    pub largest_order: Units,
    pub excess: Trend,
    /// The ledger's stock column against its own rows.
    pub books: Trend,
    /// An excess that was proved while no order could have caused it.
    pub standing: Units,
    pub poll: Poll,
    pub last: Option<Examined>,
    /// When it was first examined. It has no count of lost orders until those of that time are decided.
    pub first_examined_at: Option<Millis>,
    /// When its latest readings began and ended.
    readings: VecDeque<(Millis, Millis)>,
    /// Since when Redis seems to hold too little.
    pub short_since: Option<Millis>,
    /// Each size that a shortfall has been recorded at, oldest first.
    pub shortfalls: Vec<(Millis, Units)>,
    pub scan: Option<Scanned>,
    pub history: Option<Reread>,
    /// When a buyer who had no message last got a row.
    pub suspect_placed_at: Millis,
    /// Readings in a row whose counters fit only a shop that deducts in Redis first.
    pub flow_evidence: u32,
    /// Why its ids cannot be compared with the ledger's.
    pub id_doubt: Option<Sentence>,
    has_strays: bool,
    pub selling: Selling,
    /// The units in its messages, and how many of those may be later than the latest reading of Redis.
    sent: Interval,
    /// Redis's stock plus `sent`, which a healthy sale keeps.
    accounted: Interval,
    /// The same, as of the last examination.
    anchor: Option<Interval>,
    pub is_suspect: bool,
    pub has_moved: bool,
}

pub struct Examined {
    pub at: Millis,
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
    /// Buyers whom Redis lacked in this scan, and whether it lacked them in the one before too.
    pub forgotten: BTreeMap<String, bool>,
    pub has_sought_forgotten: bool,
    pub repeated: Vec<String>,
    pub doubt: Option<Sentence>,
}

#[derive(Clone, Copy)]
pub struct Reread {
    pub at: Millis,
    pub cost: Millis,
    pub buyers: Option<i64>,
}

#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub sale: &'a SaleId,
    pub units: Units,
    pub placement: &'a Placement,
}

impl Line<'_> {
    fn order(&self, copy: Copy) -> Order {
        let others = self.placement.lines.iter().filter(|(sale, _)| sale != self.sale);
        Order {
            id: self.placement.id.clone(),
            buyer: self.placement.buyer.clone(),
            units: self.units,
            other_sales: others.map(|(sale, _)| sale.clone()).collect(),
            accepted_at: copy.sent_at,
            copies: vec![copy],
            ..Order::default()
        }
    }
}

impl Order {
    /// Returns whether the message is news.
    fn add_copy(&mut self, copy: Copy, queues: &Queues) -> bool {
        let is_same = |known: &Copy| (known.partition, known.offset) == (copy.partition, copy.offset) && !known.is_gone;
        // The broker has moved a delayed message on, and may list it for a while yet.
        let replaces = |delivered: &Copy, delayed: &Copy| {
            [queues.purpose(delivered), queues.purpose(delayed)] == [Purpose::Delivery, Purpose::Delay]
                && delivered.digest == delayed.digest
                && delivered.sent_at >= delayed.sent_at
        };
        if self.copies.iter().any(|known| is_same(known) || replaces(known, &copy)) {
            return false;
        }
        self.copies.retain(|known| !replaces(&copy, known));
        self.copies.push(copy);
        true
    }

    /// A buyer who was found in Redis, and has not been named.
    pub fn is_suspect(&self) -> bool {
        self.copies.is_empty() && self.fate == Fate::Open
    }
}

impl Sale {
    pub fn awaits_freeing(&self) -> bool {
        self.shortfall() > 0 || self.orders.values().any(|order| order.loss().is_some())
    }

    /// As it was last recorded.
    pub fn shortfall(&self) -> Units {
        self.shortfalls.last().map_or(0, |(_, units)| *units)
    }

    /// Where a buyer's message belongs. Only an id, or a replay that is awaited, tells their orders apart.
    fn slot_number(&self, key: &Key, line: &Line<'_>, copy: &Copy) -> u32 {
        let at = |number: &u32| self.orders.get(&(key.clone(), *number));
        let is_its_own = |order: &Order| match (&order.id, &line.placement.id) {
            (Some(known), Some(id)) => known == id,
            _ => order.loss().is_some() && order.copies.iter().any(|known| known.digest == copy.digest),
        };
        if line.placement.id.is_none() && self.highest_slot == 0 {
            return 0;
        }
        let own = (0..=self.highest_slot).find(|number| at(number).is_some_and(is_its_own));
        let is_free = |order: &Order| order.id.is_none() || line.placement.id.is_none();
        own.or_else(|| (0..).find(|number| at(number).is_none_or(is_free))).unwrap_or(0)
    }

    /// A buyer who was named for having no message stops being so once it comes, which is the event that it returns.
    pub fn add_message(
        &mut self,
        line: Line<'_>,
        copy: Copy,
        shop: &Shop,
        queues: &Queues,
        habits: &mut Habits,
    ) -> Option<Event> {
        if self.ended_messages.contains(&(copy.partition, copy.offset)) {
            return None;
        }
        self.largest_order = self.largest_order.max(line.units);
        let Placement { id, buyer, .. } = line.placement;
        let mut ended = None;
        let slot = match (shop.identity(), id, buyer) {
            (Identity::Buyer, _, Some(buyer)) => {
                let key = Key::Buyer(buyer.clone());
                let number = self.slot_number(&key, &line, &copy);
                habits.allows_repeats |= number > 0;
                self.highest_slot = self.highest_slot.max(number);
                (key, number)
            }
            (_, Some(id), _) => {
                let as_buyer = buyer.as_ref().filter(|_| shop.has_buyers).map(|buyer| (Key::Buyer(buyer.clone()), 0));
                let found = as_buyer.and_then(|slot| self.orders.remove_entry(&slot));
                ended = found.filter(|(_, order)| order.loss().is_some()).map(|(slot, _)| Event::placed(vec![slot]));
                (Key::Order(id.clone()), 0)
            }
            _ => return None,
        };
        if let Some(buyer) = buyer.as_ref().filter(|_| !self.ended_buyers.is_empty()) {
            self.ended_buyers.remove(&canonical(buyer));
        }
        match self.orders.get_mut(&slot) {
            None => drop(self.orders.insert(slot, line.order(copy))),
            Some(order) if order.copies.is_empty() => {
                let mut fate = std::mem::take(&mut order.fate);
                match &mut fate {
                    Fate::Lost(loss) => loss.reserved = line.units,
                    _ => fate = Fate::Open,
                }
                *order = Order { fate, was_without_row: true, ..line.order(copy) };
            }
            Some(order) => {
                self.selling.resent.extend(order.loss().map(|_| copy.digest));
                if order.add_copy(copy, queues) {
                    order.is_overdue = false;
                    order.is_from_history = false;
                    if order.fate == Fate::SeemsReturned {
                        order.fate = Fate::Open;
                    }
                }
            }
        }
        ended
    }

    pub fn note_message(&mut self, copy: &Copy, units: Units, sent_at: Option<Millis>, queues: &Queues) {
        self.sent.most += units;
        self.sent.least += if queues.was_sent_before_redis(copy) { units } else { 0 };
        self.selling.note_order(copy.digest, sent_at.filter(|_| queues.purpose(copy) == Purpose::Delivery));
    }

    /// `messages` are all that one key has. Each that is not a copy of another becomes an order, to be looked up again.
    pub fn add_from_history(&mut self, id: &SaleId, key: Key, messages: Vec<(Placement, Copy)>, context: &Context<'_>) {
        let queues = context.queues;
        let is_over = |order: &Order| order.copies.iter().all(|copy| copy.is_finished() || context.is_abandoned(copy));
        let mut orders: Vec<Order> = Vec::new();
        for (placement, copy) in messages {
            let units = placement.lines.iter().find(|line| line.0 == *id).map(|line| line.1);
            let Some(units) = units.filter(|_| !self.ended_messages.contains(&(copy.partition, copy.offset))) else {
                continue;
            };
            let is_retry = queues.purpose(&copy) != Purpose::Delivery;
            let is_same = |order: &&mut Order| (is_retry || order.id.is_some()) && order.id == placement.id;
            match orders.iter_mut().rev().find(is_same) {
                Some(order) => drop(order.add_copy(copy, queues)),
                None => orders.push(Line { sale: id, units, placement: &placement }.order(copy)),
            }
        }
        let was_returned: HashSet<&Slot> = self.returned.keys().map(|(_, slot)| slot).collect();
        for (number, order) in (0..).zip(orders) {
            let slot = (key.clone(), number);
            let as_buyer = order.buyer.clone().map(|buyer| (Key::Buyer(buyer), 0));
            if let Some(suspect) = as_buyer.filter(|slot| self.orders.get(slot).is_some_and(Order::is_suspect)) {
                self.orders.remove(&suspect);
            }
            let is_first_open = self
                .orders
                .get(&(key.clone(), 0))
                .is_some_and(|first| !is_over(first) || first.loss().is_some_and(|loss| loss.resent_at.is_some()));
            match self.orders.get_mut(&slot) {
                Some(unsent) if unsent.copies.is_empty() => unsent.copies = order.copies,
                None if is_over(&order) && !is_first_open && !was_returned.contains(&slot) => {
                    // The buyer's first order had taken this message for a copy of its own.
                    if let Some(first) = self
                        .orders
                        .get_mut(&(key.clone(), 0))
                        .filter(|first| first.copies.len() > 1 || first.is_placed())
                    {
                        first.copies.retain(|copy| {
                            order.copies.iter().all(|own| (own.partition, own.offset) != (copy.partition, copy.offset))
                        });
                    }
                    self.highest_slot = self.highest_slot.max(number);
                    self.orders.insert(slot, Order { is_from_history: true, ..order });
                }
                _ => {}
            }
        }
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
            order.rows = count;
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
        }
        self.orders.retain(|_, order| !(order.is_suspect() && order.is_in_redis() == Some(false)));
    }

    /// Redis's stock alone, which is read for every sale. If it has not fallen by what the messages hold, the sale is a suspect.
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

    pub fn note_glimpse(&mut self, left: Units) {
        let last = self.last.as_ref().filter(|_| !self.has_moved && self.orders.is_empty());
        self.is_suspect |= last.and_then(|last| last.ledger.left()).is_some_and(|known| known != left);
    }

    /// Finds out which buyers without a message the queues and the outbox have passed.
    pub fn follow_suspects(&mut self, ledger: Option<&InLedger>, at: Millis, context: &Context<'_>) {
        let Some(ledger) = ledger else { return };
        let Context { shop, queues, .. } = *context;
        let progress = |ledger: &InLedger| ledger.left().or(ledger.sold.map(|sold| -sold));
        let earlier = self.last.as_ref().and_then(|last| progress(&last.ledger));
        let has_shrunk = self.suspect_placed_at == at;
        let is_overtaken = !has_shrunk && progress(ledger).zip(earlier).is_some_and(|(now, before)| now < before);
        for order in self.orders.values_mut().filter(|order| order.copies.is_empty()) {
            let sent_by = order.accepted_at + SENT_WITHIN.min(shop.grace);
            let of_queue = |depth: &super::observation::Depth| match depth.backlog {
                0 if at - depth.stale >= order.accepted_at => Some(depth.is_complete),
                _ if depth.head_sent_at > Some(sent_by) => Some(true),
                _ => (depth.has_consumers && is_overtaken).then_some(false),
            };
            let is_out_of_the_outbox = !shop.has_outbox
                || ledger.outbox.is_some_and(|outbox| {
                    outbox.pending == 0 || outbox.oldest.is_some_and(|oldest| at - oldest > sent_by)
                });
            let passed = queues
                .depths(shop)
                .try_fold(shop.has_queue(), |is_certain, depth| Some(of_queue(depth)? && is_certain))
                .filter(|_| is_out_of_the_outbox && queues.unreadable_backlog() == 0);
            // Within the grace its message may only now be sent, so an earlier passing does not count for it.
            let may_be_sent_now = order.watched_at < order.accepted_at + shop.grace;
            let earlier = order.passed.filter(|earlier| earlier.is_certain || !has_shrunk);
            order.passed = match (earlier, passed) {
                (Some(earlier), None) if may_be_sent_now && earlier.is_certain => None,
                (Some(earlier), now) => Some(Passed { is_certain: earlier.is_certain || now == Some(true), ..earlier }),
                (None, now) => now.map(|is_certain| Passed { at, is_certain }),
            };
            order.watched_at = at;
        }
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

    /// Returns a suspect for each buyer whom nothing accounts for, or `None` if the scan cannot be trusted.
    fn note_scan(
        &mut self,
        scan: &Scan,
        read: &Read,
        context: &Context<'_>,
        habits: &mut Habits,
    ) -> Option<Vec<(Slot, Order)>> {
        let open: HashSet<String> =
            self.orders.values().filter_map(|order| order.buyer.as_deref()).map(canonical).collect();
        let without_row: HashMap<String, &String> =
            scan.without_row.iter().map(|buyer| (canonical(buyer), buyer)).collect();
        let is_stranger = |(buyer, _): &(&String, _)| !open.contains(*buyer) && !self.ended_buyers.contains(*buyer);
        let strangers: Vec<&String> = without_row.iter().filter(is_stranger).map(|(_, buyer)| *buyer).collect();
        let missing = read.ledger.left().map(|left| left - read.redis.stock());
        let are_too_many = missing.is_none_or(|missing| strangers.len() as Units > missing) && !strangers.is_empty();
        let matches_nothing = scan.with_row == 0 && strangers.len() == without_row.len();
        let has_orders = read.ledger.sold.map_or(habits.ids_match, |sold| sold > 0);
        let doubt = scan.unread.clone().or((matches_nothing && has_orders && are_too_many).then(|| {
            sentence!(
                "no buyer in Redis has a row, though the ledger has orders: the two may write their ids differently"
            )
        }));
        let is_usable = doubt.is_none() && !(scan.is_by_messages && are_too_many);
        habits.allows_repeats |= !scan.repeated.is_empty();
        habits.ids_match |= scan.with_row > 0 && context.shop.identity() == Identity::Buyer;

        let has_lost_some = !scan.forgotten.is_empty() || read.redis.buyers == Some(0);
        let on_their_way = self.orders.values().filter(|order| {
            has_lost_some && order.has_row == Some(false) && (!order.is_overdue || order.loss().is_some())
        });
        let on_their_way =
            on_their_way.filter(|order| order.accepted_at < read.at).filter_map(|order| order.buyer.as_ref());
        let earlier = self.scan.take().map(|scan| scan.forgotten).unwrap_or_default();
        let forgotten = (scan.forgotten.iter())
            .chain(on_their_way.filter(|buyer| !without_row.contains_key(&canonical(buyer))))
            .filter(|_| doubt.is_none())
            .map(|buyer| (buyer.clone(), earlier.contains_key(buyer)))
            .collect();
        let repeated = scan.repeated.clone();
        self.scan = Some(Scanned {
            at: read.at,
            cost: scan.cost,
            with_row: scan.with_row,
            forgotten,
            has_sought_forgotten: scan.has_sought_forgotten,
            repeated,
            doubt,
        });
        if !is_usable {
            return None;
        }
        // One group at a time, as the queues are watched until they have passed it.
        let has_suspects = self.orders.values().any(Order::is_suspect);
        let mut found = Vec::new();
        for buyer in strangers.into_iter().filter(|_| !has_suspects) {
            let order = Order {
                buyer: Some(buyer.clone()),
                units: 1,
                accepted_at: context.now,
                has_row: Some(false),
                looked_up_at: read.at,
                was_without_row: true,
                marker: Some((true, context.now)),
                ..Order::default()
            };
            found.push(((Key::Buyer(buyer.clone()), 0), order));
        }
        self.ended_buyers.retain(|buyer| without_row.contains_key(buyer));
        Some(found)
    }

    fn follow_trends(&mut self, read: &Read, balance: &Balance, counts_buyers: bool, context: &Context<'_>) {
        let grace = context.shop.grace;
        let left = read.ledger.left().unwrap_or(0);
        let reading = |difference: Interval, figures: (Units, Units)| Reading {
            at: read.at,
            as_of: read.as_of,
            difference,
            figures,
            counts_buyers: counts_buyers && !context.habits.allows_repeats,
        };
        // A consumer may have turned those orders down, and not have committed yet.
        let may_be_returns = balance.excess.least <= balance.uncommitted;
        let excess = if may_be_returns { COMMITS_WITHIN.max(grace) } else { AT_REST.min(grace) };
        // A ledger that lags is behind Redis and never ahead of it, so an excess needs no later commit.
        let of_stock = reading(balance.excess, (read.redis.stock(), left));
        let of_stock = if balance.excess.least > 0 { Reading { as_of: read.at, ..of_stock } } else { of_stock };
        self.excess.follow(of_stock, Patience { excess, shortfall: grace });
        if let Some((column, unsold)) = read.ledger.column_sum().zip(read.ledger.unsold()) {
            let gap = column - unsold.max(0);
            let difference = Interval { least: gap - balance.between_books, most: gap + balance.between_books };
            let of_books = Reading { as_of: read.at, counts_buyers: false, ..reading(difference, (column, unsold)) };
            self.books.follow(of_books, Patience { excess: grace, shortfall: grace });
        }
        let is_short = balance.if_none_returned.most < 0 || self.excess.leaning() < 0;
        self.short_since = is_short.then(|| self.short_since.unwrap_or(read.at));
        let proved = self.excess.verdict.filter(|verdict| verdict.is_exact() && *verdict == balance.excess);
        self.standing = proved.map_or(self.standing, |verdict| verdict.least);
    }

    pub fn examine(&mut self, mut read: Read, context: &Context<'_>, habits: &mut Habits) -> Vec<Event> {
        let scan = read.scan.take();
        let suspects = scan.as_ref().and_then(|scan| self.note_scan(scan, &read, context, habits));
        let scan = scan.filter(|scan| suspects.is_some() && !scan.is_by_messages);
        let is_whole = read.redis.unread.is_none() && read.ledger.unread.is_none();
        let balance = self.balance(&read.redis, &read.ledger, scan.as_ref(), context).filter(|_| is_whole);
        // They may have come after the stock was read, so they count from the next reading on.
        self.orders.extend(suspects.into_iter().flatten());
        let is_still =
            |last: &&Examined| last.redis.buckets == read.redis.buckets && last.ledger.left() == read.ledger.left();
        let still_since = self.last.as_ref().filter(is_still).map_or(read.at, |last| last.still_since);
        match &balance {
            Some(balance) => self.follow_trends(&read, balance, scan.is_some(), context),
            None => (self.excess, self.books, self.short_since) = Default::default(),
        }
        let fits_redis_first = balance.is_some_and(|balance| {
            balance.queued > 0 && balance.if_none_returned == Interval::exactly(0) && read.redis.missing.is_none()
        });
        self.flow_evidence = if fits_redis_first && context.flow().is_none() { self.flow_evidence + 1 } else { 0 };
        habits.deducts_in_redis_first |= self.flow_evidence >= READINGS_FOR_FLOW;
        // Only second orders make the counters add up.
        habits.allows_repeats |= balance.is_some_and(|balance| {
            balance.further_orders > 0
                && balance.if_none_returned == Interval::exactly(-balance.further_orders)
                && still_since < read.at
        });
        habits.keeps_buyers_in_a_set |= read.redis.has_set_of_buyers;
        self.first_examined_at.get_or_insert(context.now);
        self.readings.drain(..self.readings.len().saturating_sub(READINGS_KEPT));
        self.readings.push_back((read.at, context.now));
        (self.is_suspect, self.has_moved) = (false, false);
        self.anchor = Some(self.accounted);
        let is_scanned = scan.is_some();
        let Read { at, redis, ledger, .. } = read;
        self.last = Some(Examined { at, redis, ledger, balance, still_since });
        self.id_doubt = self.has_strays.then(|| {
            sentence!("[attach.ledger] placed gave rows whose ids were not asked for, so the ids cannot be compared")
        });
        let mut events = self.decide_fates(is_scanned, context, habits);
        let shortfall = self.reported_excess(context).map(|excess| (-excess.certain()).max(0));
        let is_news = |units: &Units| *units != self.shortfall() && !self.excess.is_pending();
        let has_key = self.last.as_ref().is_some_and(|last| last.redis.missing.is_none());
        let is_due = self.shortfalls.last().is_none_or(|(noted_at, _)| at - noted_at >= context.shop.grace);
        events.extend(
            shortfall.filter(|units| is_news(units) && has_key && is_due).map(|units| Event::Shortfall { units }),
        );
        events
    }

    /// By when the orders that there were at `since` had all been seen. A search for buyers takes a few readings.
    pub fn first_reading_since(&self, since: Millis) -> Millis {
        let later = self.readings.iter().filter(|(began, _)| *began >= since);
        later.take(READINGS_FOR_SEARCH).last().map_or(Millis::MAX, |(_, ended)| *ended)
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

    /// Returns the event for those of them that had been named.
    pub fn forget_placed(&mut self, context: &Context<'_>) -> Option<Event> {
        let is_looked_up = |order: &Order| context.shop.placed_by.is_some() || order.copies.is_empty();
        let mut ended = Vec::new();
        self.orders.retain(|slot, order| {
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
