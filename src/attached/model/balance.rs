//! Computes Redis's excess: its stock, minus the ledger's, plus the units of the orders between the two. The excess is
//! zero in a healthy sale. Anything unknown about an order widens it into an interval.

use std::collections::HashSet;

use super::{
    Context,
    key::{Slot, canonical},
    observation::{InLedger, InRedis, Purpose, Scan},
    order::{Evidence, Fate, Order, Stage},
    sale::Sale,
    tally::Balance,
    trend::Interval,
};
use crate::{
    config::attach::{Flow, Identity},
    domain::Units,
};

/// What one order adds to the equation.
#[derive(Default)]
struct Share {
    least: Units,
    most: Units,
    likely: Units,
    may_be_back: Units,
}

impl Share {
    fn exactly(units: Units) -> Self {
        Self { least: units, most: units, likely: units, may_be_back: 0 }
    }

    fn perhaps(units: Units) -> Self {
        Self { most: units, likely: units, may_be_back: units, least: 0 }
    }
}

/// The share of an order that has a row in the ledger snapshot.
fn share_of_placed(order: &Order, context: &Context<'_>) -> Share {
    let unfinished = order
        .copies
        .iter()
        .filter(|copy| !context.queues.was_finished_before_redis(copy) && !context.is_abandoned(copy));
    let units: Units =
        unfinished.filter(|copy| context.queues.purpose(copy) == Purpose::Delivery).map(|copy| copy.units).sum();
    let is_redis_first = context.flow() == Some(Flow::RedisFirst);
    // A row that existed at the first lookup may be another order's, or precede the change to the ledger's stock.
    let not_booked = match context.shop.identity() {
        Identity::Buyer if order.copies.len() > 1 => units,
        _ if order.was_without_row => 0,
        _ => units.min(order.units),
    };
    let not_deducted = if is_redis_first { 0 } else { units };
    let is_undelivered = order.copies.iter().any(|copy| copy.stage == Stage::Undelivered);
    let is_another = context.habits.allows_repeats && context.shop.identity() == Identity::Buyer && is_undelivered;
    Share {
        least: -not_deducted,
        most: if context.flow() == Some(Flow::SqlFirst) { 0 } else { not_booked },
        likely: if is_another && is_redis_first { not_booked } else { 0 },
        may_be_back: not_deducted,
    }
}

fn share_of_unplaced(order: &Order, context: &Context<'_>) -> Share {
    let units = order.units;
    if let Some(loss) = order.loss() {
        return match loss.evidence {
            Evidence::Mixed => Share { least: 0, most: units, ..Share::exactly(loss.reserved) },
            _ => Share::exactly(loss.reserved),
        };
    }
    if context.flow() == Some(Flow::SqlFirst) {
        // Its row may have come after the snapshot, and Redis have changed since.
        let is_undelivered = order.copies.iter().all(|copy| copy.stage == Stage::Undelivered);
        return Share { most: if is_undelivered || order.is_overdue { 0 } else { units }, ..Share::default() };
    }
    let is_waiting = |copy: &super::order::Copy| match copy.stage {
        Stage::Undelivered => true,
        Stage::Uncommitted => copy.overtaken_at.is_none() && context.habits.ids_match,
        _ => false,
    };
    match order.copies.as_slice() {
        _ if order.is_overdue || order.fate == Fate::SeemsReturned => Share { may_be_back: 0, ..Share::perhaps(units) },
        [first, ..] if is_waiting(first) && order.has_row.is_some() && context.flow().is_some() => {
            Share::exactly(units)
        }
        [first, ..] if first.stage == Stage::Undelivered && context.flow().is_some() => Share::exactly(units),
        _ => Share::perhaps(units),
    }
}

/// Without an id, a buyer's further messages are either copies or further orders.
fn further_orders(order: &Order, context: &Context<'_>) -> Units {
    let is_open = |copy: &&super::order::Copy| {
        context.queues.purpose(copy) == Purpose::Delivery && (!copy.is_finished() || !order.is_overdue)
    };
    let is_named = order.id.is_some() || order.loss().is_some_and(|loss| loss.resent_at.is_some());
    if is_named || context.flow() == Some(Flow::SqlFirst) {
        return 0;
    }
    order.copies.iter().skip(1).filter(is_open).map(|copy| copy.units).sum()
}

impl Sale {
    /// The most that a message which cannot be read may hold.
    fn units_per_message(&self, redis: &InRedis, ledger: &InLedger, backlog: i64, context: &Context<'_>) -> Units {
        let booked_buyers = redis.buyers.map(|buyers| buyers - backlog).filter(|buyers| *buyers > 0);
        let average = ledger.sold.zip(booked_buyers).map_or(1, |(sold, buyers)| (sold + buyers - 1) / buyers);
        context.shop.units_per_message.max(self.largest_order).max(average)
    }

    /// Counts buyers in Redis who had no row when the stock was read, and who match no order from before then.
    fn strangers(&self, redis: &InRedis, scan: &Scan, context: &Context<'_>) -> Option<(i64, HashSet<&Slot>)> {
        let mut unclaimed: HashSet<String> = scan.without_row.iter().map(|buyer| canonical(buyer)).collect();
        let mut count = redis.buyers? - scan.with_row;
        let mut later = HashSet::new();
        for (slot, order) in self.orders.iter().filter(|(_, order)| !order.is_placed()) {
            if order.buyer.as_ref().is_some_and(|buyer| unclaimed.remove(&canonical(buyer))) {
                match self.was_accepted_before_redis(order, context) {
                    true => count -= 1,
                    false => drop(later.insert(slot)),
                }
            }
        }
        count -= self.ended_buyers.iter().filter(|buyer| unclaimed.contains(*buyer)).count() as i64;
        Some((count.max(0), later))
    }

    fn was_accepted_before_redis(&self, order: &Order, context: &Context<'_>) -> bool {
        match order.copies.first() {
            Some(_) => order.copies.iter().any(|copy| context.queues.was_sent_before_redis(copy)),
            None => true,
        }
    }

    /// Computes the equation. Returns `None` if the ledger's stock is unknown.
    pub(super) fn balance(
        &self,
        redis: &InRedis,
        ledger: &InLedger,
        scan: Option<&Scan>,
        context: &Context<'_>,
    ) -> Option<Balance> {
        let gap = redis.stock() - ledger.left()?;
        let mut balance =
            Balance { excess: Interval::exactly(gap), if_none_returned: Interval::exactly(gap), ..Balance::default() };
        let strangers = scan.and_then(|scan| self.strangers(redis, scan, context));
        let mut without_message = 0;
        for (slot, order) in &self.orders {
            let mut share =
                if order.is_placed() { share_of_placed(order, context) } else { share_of_unplaced(order, context) };
            if !order.is_placed() {
                let further = further_orders(order, context);
                share.most += further + order.unmapped_units;
                balance.further_orders += if context.habits.allows_repeats { 0 } else { further };
                share.likely += if context.habits.allows_repeats { further } else { 0 };
                share.may_be_back += if context.habits.allows_repeats { further } else { 0 };
            }
            let is_before = self.was_accepted_before_redis(order, context);
            // `strangers` already counts this order's first unit, if Redis had deducted it by then.
            let counted = Units::from(strangers.as_ref().is_some_and(|(_, later)| later.contains(slot)));
            balance.excess.least += if is_before { share.least } else { share.least.min(0) };
            balance.excess.most += (share.most - counted).max(0);
            balance.if_none_returned.least += if is_before { share.likely } else { 0 };
            balance.if_none_returned.most += (share.likely - counted).max(0);
            balance.may_be_back += if is_before { share.may_be_back } else { 0 };
            if !order.is_finished() {
                balance.ledger_in_flight += order.units_sent();
                let is_uncommitted = order.copies.iter().any(|copy| copy.stage == Stage::Uncommitted);
                balance.uncommitted += if is_uncommitted && !order.is_placed() { order.units } else { 0 };
                balance.queued += if is_before && order.has_row == Some(false) { order.units } else { 0 };
            }
            without_message += i64::from(order.copies.is_empty() && order.fate == Fate::Open && !order.is_overdue);
        }

        let outbox = ledger.outbox.map_or(0, |outbox| outbox.pending);
        let (fewest, most) = context.queues.unfollowed_backlog(context.shop);
        let unseen = most + outbox + self.unread_backlog(context.queues);
        let per_message = self.units_per_message(redis, ledger, unseen, context);
        let strangers = strangers.map(|(count, _)| count);
        let meanwhile = strangers.map_or(0, |_| redis.buyers_meanwhile);
        match context.flow() {
            Some(Flow::RedisFirst) => balance.excess.least += fewest.min(strangers.unwrap_or(0) + without_message),
            _ => balance.excess.least -= unseen.saturating_mul(per_message),
        }
        let buyers = strangers.unwrap_or(0);
        balance.excess.most += (unseen + buyers + meanwhile + without_message).saturating_mul(per_message);
        balance.excess.most -= without_message;
        balance.buyers_without_row = buyers;
        balance.may_be_back += buyers;
        balance.if_none_returned.least += buyers;
        balance.if_none_returned.most += buyers + meanwhile;
        balance.has_unseen_orders = unseen > 0 && (strangers.is_none() || context.habits.allows_repeats);
        balance.ledger_in_flight += unseen.saturating_mul(per_message);
        balance.excess.most = balance.excess.most.max(balance.excess.least);
        Some(balance)
    }
}
