//! The model's assessment of one sale: its counts of orders, its findings with advice, and what is unknown.

use std::collections::HashSet;

use super::{
    Model,
    holds::Scope,
    observation::Purpose,
    order::{Copy, Fate, Order, Stage},
    queues::hidden,
    repair::Repair,
    sale::{COMMITS_WITHIN, Sale},
    trend::Interval,
};
use crate::{
    config::attach::Flow,
    domain::{
        Millis, Units,
        drift::finding::{Finding, Origin},
        ids::SaleId,
        sorting::MergeSort,
        text::{
            self, count,
            sentence::{Sentence, sentence},
        },
    },
};

/// A round that is older than this is too stale to rely on.
const ROUND_LASTS: Millis = 30_000;

#[derive(Debug, Clone, Default)]
pub struct Assessment {
    /// Findings about the stock counters.
    pub drift: Vec<Finding>,
    pub losses: Vec<Finding>,
    /// The reasons why the verdict is incomplete.
    pub doubts: Vec<Sentence>,
    /// The figures behind the verdict, for a report.
    pub evidence: Vec<Sentence>,
    pub is_proved: bool,
    pub has_verdict: bool,
    /// The messages are being read for the first time, so it is not known yet which of them have their rows.
    pub is_starting: bool,
    pub lost: Option<i64>,
    pub lost_units: Units,
    pub unsent: i64,
    pub returned: i64,
    /// The units in messages that the group has not finished, if messages are followed.
    pub in_flight: Option<Units>,
    /// The send time of the oldest order that has no row and is neither lost nor delayed on purpose.
    pub oldest_sent_at: Option<Millis>,
    pub stock_missing: Option<Units>,
    pub pause_broken: Option<bool>,
    pub not_selling: Option<Millis>,
    pub not_booking: Option<Millis>,
}

impl Model {
    /// Why nothing about a sale's orders can be relied on now.
    pub(super) fn blind_reason(&self, id: &SaleId, now: Millis) -> Option<Sentence> {
        let sale = self.sales.get(id);
        (self.failure.clone())
            .or_else(|| self.read_at.and_then(|_| self.queues.doubt(&self.shop, now)))
            .or_else(|| {
                sale.and_then(|sale| sale.last.as_ref())
                    .is_none()
                    .then(|| sentence!("its orders have not been examined yet"))
            })
            .or_else(|| {
                self.read_at
                    .filter(|at| now - at > ROUND_LASTS)
                    .map(|_| sentence!("the messages have not been read lately"))
            })
            .or_else(|| sale?.id_doubt.clone())
            .or_else(|| self.lagging_replica(sale?, now))
    }

    /// Reports a replica that lags so far that it may be hiding the rows of recent orders.
    fn lagging_replica(&self, sale: &Sale, now: Millis) -> Option<Sentence> {
        let replica = self.replica.as_ref()?;
        let context = self.context(now);
        let is_hidden = |order: &Order| {
            let due = sale.overdue_at(order, &context).filter(|due| Some(*due) <= self.read_at);
            !order.is_placed() && !order.is_overdue && due.is_some_and(|due| replica.has_passed < Some(due))
        };
        let is_short = sale.excess.latest_difference() < 0
            && sale.excess.is_pending()
            && replica.has_passed < self.read_at.map(|at| at - self.shop.grace / 2)
            && sale.short_since.is_some_and(|since| Some(since + self.shop.grace) <= self.read_at);
        (is_short || sale.orders.values().any(is_hidden)).then(|| {
            sentence!(
                "the ledger at {name} is a replica that may lack the latest orders: let it catch up, or point [ledger] at the primary",
                name = replica.name
            )
        })
    }

    /// Reports the orders whose consumer hangs, on a queue that does not show it. They keep their group from committing.
    fn left_behind(&self, sale: &Sale) -> Option<Sentence> {
        let is_stuck = |order: &&Order| {
            self.read_at.is_some_and(|at| order.left_behind_at(at).is_some_and(|since| at - since >= COMMITS_WITHIN))
        };
        let mut names: Vec<&str> = sale.orders.values().filter(is_stuck).map(Order::name).collect();
        names.merge_sort();
        (!names.is_empty()).then(|| {
            sentence!(
                "later orders have rows, but the consumer has not finished these, so restart it: {names}",
                names = text::some_of(names)
            )
        })
    }

    /// Whether units are out of Redis for half messages that may have been rolled back unseen.
    fn may_hide_rollbacks(&self, sale: &Sale) -> bool {
        let Some(last) = &sale.last else { return false };
        let is_doubtful =
            |copy: &Copy| copy.stage == Stage::Delayed && self.queues.partitions[copy.partition].extent.hides_decisions;
        last.balance.is_some_and(|balance| balance.excess.least < 0)
            && sale.orders.values().any(|order| {
                !order.is_placed()
                    && last.at - order.accepted_at >= self.shop.grace
                    && order.copies.iter().any(is_doubtful)
            })
    }

    fn count_orders(&self, sale: &Sale, assessment: &mut Assessment) {
        let mut in_flight = 0;
        for order in sale.orders.values() {
            if order.is_lost() {
                assessment.lost_units += order.units;
                assessment.unsent += i64::from(self.resendable(order).is_none());
                continue;
            }
            assessment.returned += i64::from(order.fate == Fate::SeemsReturned);
            let unfinished = || order.copies.iter().filter(|copy| !copy.is_finished());
            let waiting = unfinished().filter(|copy| self.queues.purpose(copy) == Purpose::Delivery);
            let waiting: Units = waiting.map(|copy| copy.units).sum();
            let is_delayed = !order.is_placed() && unfinished().next().is_some();
            let waiting = if order.id.is_some() { waiting.min(order.units) } else { waiting };
            in_flight += if waiting == 0 && is_delayed { order.units } else { waiting };
            let is_unplaced = !order.is_placed() || self.shop.flow == Some(Flow::SqlFirst);
            let waits_since = |copy: &Copy| {
                let allowed = self.queues.partitions[copy.partition].extent.decided_within;
                let due = allowed.map(|allowed| order.accepted_at + allowed).filter(|due| Some(*due) <= self.read_at);
                if copy.stage == Stage::Delayed { due } else { Some(copy.sent_at) }
            };
            let sent = unfinished().filter(|_| is_unplaced).filter_map(waits_since);
            let awaits_event =
                !order.is_placed() && order.fate == Fate::Open && self.queues.other_events.name_order(order);
            let sent = sent.chain(awaits_event.then_some(order.accepted_at));
            let resent_at = order.loss().and_then(|loss| loss.resent_at).unwrap_or(0);
            let oldest = sent.min().map(|at| at.max(resent_at));
            assessment.oldest_sent_at = [assessment.oldest_sent_at, oldest].into_iter().flatten().min();
        }
        assessment.returned += sale.returned.len() as i64;
        assessment.in_flight = Some(in_flight);
    }

    /// `since` is when a caller asked for a verdict, if one did. All orders from that time must then be decided.
    pub fn assess(&self, id: &SaleId, since: Option<Millis>, now: Millis) -> Assessment {
        let context = self.context(now);
        let blind_reason = self.blind_reason(id, now);
        let mut assessment = Assessment { doubts: blind_reason.iter().cloned().collect(), ..Assessment::default() };
        assessment.is_starting = self.shop.follows_messages()
            && self.failure.is_none()
            && self.sales.get(id).is_none_or(|sale| sale.last.is_none())
            && (self.read_at.is_none() || !self.has_caught_up());
        let Some(sale) = self.sales.get(id) else { return assessment };
        self.count_orders(sale, &mut assessment);
        let has_read = self.failure.is_none() && self.read_at.is_some() && self.queues.doubt(&self.shop, now).is_none();
        let is_hidden = since.is_some_and(|since| self.queues.seen_up_to() < since);
        assessment.in_flight.take_if(|_| !has_read || is_hidden || !self.shop.follows_messages());
        assessment.pause_broken = sale.selling.pause_broken(self.shop.grace, now).filter(|_| self.failure.is_none());
        assessment.not_selling = sale.selling.not_selling(now).filter(|_| self.failure.is_none());
        assessment.not_booking = self.failure.is_none().then(|| sale.selling.activity.unbooked.span(now));

        let lost = sale.orders.values().filter(|order| order.is_lost()).count() as i64;
        let excess = sale.reported_excess(&context).filter(|_| has_read);
        let needs_plan = lost > 0
            || excess.is_some_and(|excess| excess.certain() != 0)
            || sale.scan.as_ref().is_some_and(|scan| !scan.forgotten.is_empty())
            || sale.behind_flag(self.shop.grace).is_some()
            || !self.stuck(sale).is_empty();
        let repair = if needs_plan { self.plan_repair(id, &Scope::default(), now) } else { Repair::default() };
        if lost > 0 {
            assessment.losses = self.loss_findings(id, &repair, now);
        }
        let Some(last) = sale.last.as_ref().filter(|_| has_read) else {
            assessment.lost = Some(lost).filter(|lost| *lost > 0);
            return assessment;
        };
        let may_be_half_cancelled = sale.may_be_half_cancelled(&context);
        let drift = excess.filter(|_| !may_be_half_cancelled);
        assessment.drift.extend(drift.and_then(|excess| self.stock_finding(sale, excess, &repair)));
        assessment.drift.extend(self.other_findings(sale, &repair));

        let asked_at = since.map_or(sale.first_examined_at.unwrap_or(now), |since| sale.first_reading_since(since));
        let is_early = sale.orders.values().any(|order| self.is_awaited(sale, order, asked_at, now));
        let is_sought = sale.excess.verdict.is_some() && excess.is_none();
        let is_moving = last.at - last.still_since < self.shop.grace;
        let is_pending = |since: Millis| sale.excess.is_pending() && !(is_moving && sale.excess.has_stood_since(since));
        let is_undecided = last.balance.is_some() && (excess.is_none() || since.is_some_and(is_pending));
        let scan = sale.scan.as_ref().filter(|scan| {
            since.is_some_and(|since| scan.at >= since) || scan.at == last.at || sale.short_since.is_some()
        });
        let flow_doubt = sale.flow_doubt(&context);
        let may_hide_rollbacks = self.may_hide_rollbacks(sale);
        let mut drowned: Vec<&str> = sale.drowned_orders(&self.shop).collect();
        drowned.merge_sort();
        let doubts = [
            is_hidden.then(hidden),
            is_early.then(|| sentence!("some orders have no row, and it is too early to call them lost")),
            (!drowned.is_empty()).then(|| {
                sentence!(
                    "these orders have no row, and the sale is too busy to show whether the shop took them back: {names}",
                    names = text::some_of(&drowned)
                )
            }),
            is_undecided.then(|| sentence!("the stores differ, and their readings do not agree yet")),
            scan.and_then(|scan| scan.doubt.clone()),
            scan.filter(|scan| scan.forgotten.values().any(|buyer| buyer.has_lasted && buyer.may_be_cancelled)).map(
                |_| {
                    sentence!(
                        "Redis lacks buyers who have an order, and events wait in the queue that may be cancellations"
                    )
                },
            ),
            since.and_then(|_| self.left_behind(sale)),
            may_hide_rollbacks
                .then(|| sentence!("half messages may have been rolled back, and RocketMQ's record of that is unread: check the right to read it")),
            flow_doubt.clone(),
            may_be_half_cancelled
                .then(|| sentence!("the stores differ, and other events wait in the queue that may be cancellations")),
        ];
        assessment.doubts.extend(doubts.into_iter().flatten().filter(|_| blind_reason.is_none()));
        let is_first = sale.excess.verdict.is_none() && sale.excess.latest_difference() < 0;
        let is_known =
            blind_reason.is_none() && flow_doubt.is_none() && !is_hidden && !is_early && !is_sought && !is_first;
        assessment.lost =
            Some(lost).filter(|lost| *lost > 0 || (is_known && drowned.is_empty() && !may_hide_rollbacks));
        assessment.has_verdict = excess.is_some();
        assessment.is_proved = excess.is_some_and(Interval::is_exact)
            && self.shop.has_queue()
            && self.queues.depths(&self.shop).all(|depth| depth.is_complete)
            && assessment.drift.iter().all(|finding| finding.origin != Origin::Estimate)
            && sale.orders.values().all(|order| {
                !order.is_lost() || order.passed.is_none_or(|passed| passed.is_certain) || !order.copies.is_empty()
            });
        assessment.stock_missing = match (&last.redis.missing, last.balance) {
            (None, _) => last.redis.unread.is_none().then_some(0),
            (Some(_), balance) => balance.map(|balance| (-balance.excess.most).max(0)),
        };
        let figures = [Some(last.redis.stock()), last.ledger.left(), last.ledger.sold, assessment.in_flight];
        let [redis, ledger, sold, backlog] = figures.map(|figure| figure.map_or("-".into(), count));
        if since.is_some() {
            assessment.evidence.push(sentence!(
                "left in Redis {redis}, left in the ledger {ledger}, sold {sold}, backlog {backlog}",
                redis,
                ledger,
                sold,
                backlog
            ));
            assessment.evidence.extend(excess.filter(|excess| !excess.is_exact()).map(|excess| {
                sentence!("Redis's excess is between {a} and {b}", a = count(excess.least), b = count(excess.most))
            }));
            assessment.evidence.extend(
                (assessment.returned > 0).then(|| {
                    sentence!("orders that have no row and hold no stock: {n}", n = count(assessment.returned))
                }),
            );
            let letters = sale.returned.values().filter(|order| order.is_dead_lettered(&context));
            let letters: Vec<&str> = letters.map(Order::name).collect();
            assessment.evidence.extend((!letters.is_empty()).then(|| {
                sentence!(
                    "these are dead letters, so check that the shop has told their buyers: {names}",
                    names = text::some_of(letters)
                )
            }));
            assessment.evidence.extend(scan.filter(|scan| !scan.repeated.is_empty()).map(|scan| {
                sentence!("these buyers have more than one order: {buyers}", buyers = text::some_of(&scan.repeated))
            }));
        }
        assessment
    }

    /// Returns the lost orders whose id is in `orders`, or that have no id and whose buyer is in `buyers`.
    pub fn lost_among(&self, id: &SaleId, orders: &[String], buyers: &[String]) -> Vec<super::Slot> {
        let orders: HashSet<&String> = orders.iter().collect();
        let buyers: HashSet<&String> = buyers.iter().collect();
        let is_named = |order: &Order| match &order.id {
            Some(id) => orders.contains(id),
            None => order.buyer.as_ref().is_some_and(|buyer| buyers.contains(buyer)),
        };
        let all = self.sales.get(id).into_iter().flat_map(|sale| &sale.orders);
        all.filter(|(_, order)| order.loss().is_some() && is_named(order)).map(|(slot, _)| slot.clone()).collect()
    }

    /// Whether the latest reading is at odds with the verdict.
    #[cfg(test)]
    pub fn is_checking(&self, id: &SaleId) -> bool {
        self.sales.get(id).is_some_and(|sale| sale.excess.is_pending())
    }

    /// The part of Redis's excess that is certain, according to the verdict.
    pub fn excess(&self, id: &SaleId) -> Option<Units> {
        Some(self.sales.get(id)?.excess.verdict?.certain())
    }

    /// Whether Stockroom paused it, and has not resumed it.
    pub fn is_paused(&self, id: &SaleId) -> bool {
        self.sales.get(id).is_some_and(|sale| sale.selling.is_paused())
    }

    /// The units that Redis certainly has too many, according to the latest reading.
    pub fn latest_excess(&self, id: &SaleId) -> Option<Units> {
        let last = self.sales.get(id)?.last.as_ref().filter(|_| self.failure.is_none())?;
        let balance = last.balance?;
        let above_ledger = last.redis.stock() - last.ledger.left()?;
        Some(
            match self.shop.flow(&self.habits) {
                Some(_) => balance.excess.least,
                // The flow is unknown. Assume that waiting orders were deducted in Redis, as too little stock is safer.
                None => above_ledger + balance.queued.max(balance.buyers_without_row),
            }
            .max(0),
        )
    }
}
