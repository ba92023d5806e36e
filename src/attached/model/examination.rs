//! Takes in one reading of a sale's two stocks: follows their difference, learns the shop's habits, and makes notes.

use super::{
    Context,
    headcount::Headcount,
    notes::Event,
    order::{Copy, Fate, Order, Stage},
    sale::{COMMITS_WITHIN, Examined, Read, Sale},
    shop::Habits,
    tally::Balance,
    trend::{BETWEEN_QUICK_STEPS, Interval, Patience, Reading},
};
use crate::domain::{Millis, Units, text::sentence::sentence};

/// How long a sale must be idle for an excess to count.
const AT_REST: Millis = 1_500;
/// By how much the number of orders that are turned down may differ from one moment to the next, as a factor.
const RETURNS_VARY_BY: Units = 4;
const NOTE_CLEARED_EVERY: Millis = 20_000;
const READINGS_KEPT: usize = 256;

impl Sale {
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
        let has_returns = lately > 0 || self.returns.decided > 0;
        let usual = if has_returns { balance.uncommitted.min(RETURNS_VARY_BY * (lately + 1)) } else { 0 };
        let has_moved = self.last.as_ref().is_some_and(|last| last.ledger.left() != read.ledger.left());
        let is_fresh = |copy: &Copy| copy.stage == Stage::Uncommitted && read.at - copy.sent_at < COMMITS_WITHIN;
        let are_coming = has_moved || self.orders.values().any(|order| order.copies.iter().any(is_fresh));
        // No return can lift Redis above the ledger.
        let above_ledger = (read.redis.stock() - left).max(0);
        let is_usual = are_coming && (1..=usual).contains(&balance.excess.least);
        let least = balance.excess.least.min(if is_usual { above_ledger } else { Units::MAX });
        let of_stock = reading(Interval { least, ..balance.excess }, (read.redis.stock(), left));
        let of_stock = if least > 0 { Reading { as_of: read.at, ..of_stock } } else { of_stock };
        // A new order and a cancellation between two readings leave both stocks as they were. With no messages and no
        // buyers to show that, only a longer wait tells such a sale from one at rest.
        let may_move_unseen = read.redis.buyers.is_none() && !context.shop.follows_messages();
        let is_small = balance.excess.most >= -BETWEEN_QUICK_STEPS;
        let shortfall = if may_move_unseen && is_small { 2 * grace } else { grace };
        self.excess.follow(of_stock, Patience { excess, shortfall });
        if let Some((column, unsold)) = read.ledger.column_sum().zip(read.ledger.unsold()) {
            let gap = column - unsold.max(0);
            let difference = Interval { least: gap - balance.ledger_in_flight, most: gap + balance.ledger_in_flight };
            let of_books =
                Reading { as_of: read.at, counts_buyers: false, buyers: None, ..reading(difference, (column, unsold)) };
            self.books.follow(of_books, Patience { excess: grace, shortfall: grace });
        }
        let is_short = balance.if_none_returned.most < 0 || self.excess.latest_difference() < 0;
        self.short_since = is_short.then(|| self.short_since.unwrap_or(read.at));
        let is_blurred = balance.if_none_returned.least < self.standing.min(0);
        self.blurred_since = is_blurred.then(|| self.blurred_since.unwrap_or(read.at));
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
        let by_rows = scan.as_ref().filter(|scan| suspects.is_some() && !scan.is_by_messages);
        // A scan makes a reading exact only if the buyers were counted together with the stock.
        let scan = by_rows.filter(|_| read.redis.buyers.is_some());
        let is_whole = read.redis.unread.is_none() && read.ledger.unread.is_none();
        let mut balance = self.balance(&read.redis, &read.ledger, scan, context).filter(|_| is_whole);
        if let Some(balance) = &mut balance {
            match scan.is_some() && !had_suspects {
                true => self.headcount = Headcount::of(&read.redis, &read.ledger, balance, context),
                false => {
                    let counted =
                        self.headcount.and_then(|count| count.excess(&read.redis, self.orders.values(), context));
                    balance.excess = counted.unwrap_or(balance.excess);
                }
            }
        }
        // These buyers may have arrived after the stock was read, so they count only from the next reading.
        self.orders.extend(suspects.into_iter().flatten());
        if let Some((by_rows, balance)) = by_rows.zip(balance) {
            self.suspect_counted(by_rows, &read, &balance, context, habits);
        }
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
            let is_decided_soon = !order.copies.is_empty() && !context.queues.other_events.name_order(order);
            order.is_from_history
                && order.fate == Fate::Open
                && !order.is_placed()
                && is_decided_soon
                && self.id_doubt.is_none()
        });
        if habits.allows_repeats {
            self.excess.distrust_buyers();
        }
        let counts_buyers = scan.is_some() && !habits.allows_repeats;
        match &balance {
            Some(_) if is_rereading && self.excess.verdict.is_some() => {}
            Some(balance) => self.follow_trends(&read, balance, counts_buyers, context),
            None => (self.excess, self.books, self.short_since, self.blurred_since) = Default::default(),
        }
        self.follow_returns(&read, balance.as_ref(), still_since, context);
        self.learn_flow(&read, balance, context, habits);
        // If the counters add up only when further messages are orders, the shop allows repeat orders.
        habits.allows_repeats |= balance.is_some_and(|balance| {
            balance.further_orders > 0
                && balance.if_none_returned == Interval::exactly(-balance.further_orders)
                && still_since < read.at
        });
        habits.buyers_are_in = read.redis.buyers_are_in.or(habits.buyers_are_in);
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
        let (left, is_first_reading) = (ledger.left(), self.last.is_none());
        self.last = Some(Examined { at, as_of, redis, ledger, balance, still_since });
        self.id_doubt = self.has_strays.then(|| {
            sentence!("[attach.ledger] placed gave rows whose ids were not asked for, so the ids cannot be compared")
        });
        let mut events = self.decide_fates(is_scanned, context, habits);
        self.follow_unbooked(left, is_first_reading, at, context.queues);
        events.extend(is_reloaded.then_some(Event::UnitsWereOnSale));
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
}
