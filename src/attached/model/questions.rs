//! The readings that the model wants next. A sale whose counters do not add up comes before any that do.

use std::collections::{HashMap, HashSet};

use super::{
    Context, Model,
    key::Key,
    observation::Position,
    order::{Copy, Fate, Order, Stage},
    sale::Sale,
    shop::Shop,
    tally::Vote,
    trend::Interval,
};
use crate::{
    config::attach::Identity,
    domain::{Millis, ids::SaleId, sorting::MergeSort},
};

/// The wait between readings, as a multiple of the time that one took. It is longer while nothing seems amiss, and
/// shorter while a verdict waits.
const REST: Millis = 30;
const ROUTINE_REST: Millis = 60;
const URGENT_REST: Millis = 3;
const ROUTINE_EVERY: Millis = 2_000;
const IDLE_EVERY: Millis = 10_000;
const ROUTINE_PER_ROUND: usize = 40;
const SCANS_PER_ROUND: usize = 16;
/// An uncommitted order is looked up from this age, as a consumer that commits periodically may have placed it.
const LOOK_EARLY_AFTER: Millis = 2_000;
const EARLY_PER_ROUND: usize = 1_000;
const NAMED_PER_ROUND: usize = 5_000;
const VERIFIED_PER_ROUND: usize = 1_000;
const VERIFY_EVERY: Millis = 5_000;
const SAFEGUARDS_EVERY: Millis = 15_000;
const BUYERS_FOR_FLOW: usize = 20;

/// What somebody is waiting to know of a sale, as of a time.
#[derive(Debug, Clone, Copy)]
pub struct Focus {
    pub since: Millis,
    pub aim: Aim,
}

/// How much a caller needs to be read. Each variant includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aim {
    /// A verdict from the sale's counters and messages.
    Verdict,
    /// The same, but read in every round for as long as the caller waits.
    Outcome,
    /// Also Redis's buyers, even if the counters add up.
    Audit,
    /// Also fresh safeguards.
    Cure,
    /// Also the messages that were dealt with earlier, whose rows may have been deleted since.
    Listing,
}

#[derive(Debug, Default)]
pub struct Questions {
    /// The sales to read from the ledger, most urgent first. A collector may stop early.
    pub ledger: Vec<SaleId>,
    /// The sales among them whose buyers to scan, each with whether to also look for buyers missing from Redis.
    pub scans: HashMap<SaleId, bool>,
    /// The sales whose messages to read again from the start.
    pub history: Vec<SaleId>,
    /// Messages that may have been deleted.
    pub verify: Vec<Position>,
    /// If safeguards are wanted: the lost orders whose rows an open transaction may hold.
    pub safeguards: Option<HashMap<SaleId, Vec<Key>>>,
    /// Whether a verdict is waiting for the next round.
    pub is_urgent: bool,
}

#[derive(Debug, Default)]
pub struct Lookup {
    pub rows: Vec<Key>,
    /// The buyers to look up in Redis.
    pub buyers: Vec<String>,
}

impl Sale {
    fn has_losses(&self) -> bool {
        self.orders.values().any(Order::is_lost)
    }

    fn is_off(&self) -> bool {
        self.excess.latest_difference() != 0 || self.short_since.is_some()
    }

    /// Whether the sale's verdict needs further readings.
    fn is_in_question(&self, context: &Context<'_>) -> bool {
        let has_balance = self.last.as_ref().is_some_and(|last| last.balance.is_some());
        let is_idle = self.last.as_ref().is_some_and(|last| last.at - last.still_since >= context.shop.grace);
        let awaits_second_vote =
            is_idle && self.poll.in_a_row == 1 && self.poll.latest.is_some_and(|vote| vote != Vote::Back);
        let is_seeking_flow = context.flow().is_none() && self.flow_evidence > 0;
        (has_balance && (self.excess.is_pending() || self.reported_excess(context).is_none()))
            || (self.books.latest_difference() != 0 && self.books.is_pending())
            || (self.has_undecided() && self.id_doubt.is_none())
            || is_seeking_flow
            || awaits_second_vote
            // A reload would hide for good that the orders which seem returned are lost.
            || (has_balance && self.poll.latest == Some(Vote::Missing) && self.id_doubt.is_none())
            || self.awaits_stillness(context)
            || self.orders.values().any(|order| order.is_suspect() && order.passed.is_some())
    }

    /// Whether the buckets differ though the total is right, the sold-out flag is set though there is stock, or
    /// uncommitted messages may hide an excess, and the sale has not been idle for long enough to report it.
    pub(super) fn awaits_stillness(&self, context: &Context<'_>) -> bool {
        self.last.as_ref().is_some_and(|last| {
            let is_uneven = self.orders.is_empty()
                && last.balance.is_some_and(|balance| balance.excess == Interval::exactly(0))
                && last.uneven_buckets().next().is_some();
            (is_uneven || last.redis.behind_flag > 0 || self.may_hide_excess(Stage::Uncommitted, context))
                && last.at - last.still_since < context.shop.grace
        })
    }

    /// Whether a forgotten buyer has yet to be confirmed. A shop that keeps cancelling always has a new one.
    pub(super) fn awaits_second_scan(&self, shop: &Shop) -> bool {
        self.scan.as_ref().is_some_and(|scan| {
            scan.forgotten.values().any(|buyer| !buyer.has_lasted && buyer.since <= scan.forgets_since + shop.grace)
        })
    }

    pub(super) fn has_lost_data(&self) -> bool {
        self.excess.verdict.is_some_and(|verdict| verdict.least > 0)
            || self.last.as_ref().is_some_and(|last| last.redis.missing.is_some() && last.ledger.left() > Some(0))
    }

    /// Returns `Some` if a scan of buyers is due, with `true` if it should also look for buyers missing from Redis.
    fn wants_scan(&self, focus: Option<&Focus>, context: &Context<'_>) -> Option<bool> {
        let scanned_at = self.scan.as_ref().map(|scan| scan.at);
        let rested = |times: Millis, least: Millis| {
            self.scan.as_ref().is_none_or(|scan| context.now - scan.at >= (scan.cost * times).max(least))
        };
        let is_audited = focus.is_some_and(|focus| focus.aim >= Aim::Audit);
        let seeks_forgotten = self.has_lost_data() || (is_audited && context.shop.lists_buyers);
        let has_sought = self.scan.as_ref().is_some_and(|scan| scan.has_sought_forgotten);
        let is_asked =
            focus.is_some_and(|focus| is_audited && scanned_at < Some(focus.since)) || (seeks_forgotten && !has_sought);
        let has_unseen =
            self.last.as_ref().is_some_and(|last| last.balance.is_none_or(|balance| balance.has_unseen_orders));
        let has_lasted = self.short_since.zip(self.last.as_ref()).is_some_and(|(since, last)| last.at > since);
        // A scan that finds the same shortfall shows that it is no mere delay in sending.
        let is_confirmed = has_lasted && scanned_at >= self.short_since && self.excess.is_pending();
        let is_urgent = self.has_undecided()
            || self.returns.awaits_scan
            || (self.poll.in_a_row >= 2 && self.may_hide_a_buyer(context))
            || (self.awaits_left_out(context) && !self.has_waiting_suspects() && self.can_scan_quickly(context))
            || self.awaits_second_scan(context.shop)
            || is_confirmed
            || (has_lasted
                && self.awaits_scan(context.shop)
                && (focus.is_some() || self.excess.verdict.is_some_and(|verdict| verdict.most < 0)))
            || (has_unseen
                && focus.is_some_and(|focus| scanned_at < Some(focus.since) || !self.excess.is_as_narrow_as_it_gets()))
            || (has_unseen && self.excess.latest_difference() != 0 && self.excess.is_pending());
        let is_routine = has_lasted
            || has_unseen
            || self.has_stayed_blurred(context)
            || self.has_lost_data()
            || self.awaits_left_out(context);
        let every = if context.shop.has_key_for_each_buyer { IDLE_EVERY } else { ROUTINE_EVERY };
        let is_due = is_asked || (is_urgent && rested(URGENT_REST, 0)) || (is_routine && rested(REST, every));
        (is_due && context.shop.can_scan_buyers()).then_some(seeks_forgotten)
    }

    pub(super) fn wants_history(&self, focus: Option<&Focus>, context: &Context<'_>) -> bool {
        let Context { shop, now, .. } = *context;
        let read_at = self.history.map(|history| history.at);
        let is_short = self.excess.verdict.is_some_and(|verdict| verdict.most < 0);
        // The reading that finds a shortfall to have grown may also note it, so the note before that is what counts.
        let earlier = self.shortfalls.iter().rfind(|(noted_at, _)| Some(*noted_at) < self.excess.changed_at);
        let has_grown = is_short
            && self.excess.verdict.is_some_and(|verdict| -verdict.most > earlier.map_or(0, |(_, units)| *units))
            && read_at < self.excess.changed_at;
        let is_unexplained = |order: &Order| {
            order.is_suspect()
                && order.passed.is_some()
                && now - order.accepted_at >= shop.grace / 2
                && read_at < Some(order.accepted_at)
        };
        let has_key = self.last.as_ref().is_some_and(|last| last.redis.missing.is_none());
        // Under load, a shortfall may be too small to be proved. The row of a buyer's earlier order can hide its cause.
        let may_be_second_order = shop.identity() == Identity::Buyer
            && context.habits.allows_repeats
            && self.short_since.is_some_and(|since| now - since >= shop.grace)
            && self.history.is_none_or(|history| now - history.at >= (history.cost * REST).max(IDLE_EVERY));
        let has_shrunk = self.returns.awaits_history && read_at < self.last.as_ref().map(|last| last.at);
        let is_wanted = (is_short && self.awaits_history(shop) && has_key)
            || (may_be_second_order && has_key && self.shortfall() == 0)
            || ((has_grown || has_shrunk) && has_key)
            || self.orders.values().any(is_unexplained)
            || self.awaits_habits(context)
            // Earlier orders that have no row would show that the shop takes orders back.
            || (read_at < self.poll.since && self.drowned_orders(shop).next().is_some())
            || focus.is_some_and(|focus| focus.aim == Aim::Listing && read_at < Some(focus.since));
        let has_rested = self.history.is_none_or(|history| now - history.at >= history.cost * URGENT_REST);
        is_wanted && has_rested && shop.follows_messages() && shop.placed_by.is_some()
    }

    /// The priority for reading this sale, where 0 is first. Returns `None` if no reading is due.
    fn urgency(&self, is_focused: bool, context: &Context<'_>) -> Option<u8> {
        let Some(last) = &self.last else { return Some(if is_focused { 0 } else { 2 }) };
        let rested = |times: Millis, least: Millis| context.now - last.at >= (last.ledger.cost * times).max(least);
        let is_overdue = |order: &Order| {
            order.fate == Fate::Open
                && self.overdue_at(order, context).is_some_and(|at| at <= context.now)
                && !order.is_placed()
        };
        let is_open = self.is_off() || self.orders.values().any(|order| order.fate != Fate::Open || order.is_suspect());
        match () {
            () if is_focused => Some(0),
            () if !rested(URGENT_REST, 0) => None,
            () if self.is_in_question(context) || self.awaits_second_scan(context.shop) => Some(0),
            () if self.id_doubt.is_none() && self.orders.values().any(is_overdue) => Some(0),
            () if last.balance.is_some() && self.returns.may_be_steady() && rested(REST, 0) => Some(0),
            () if (self.is_suspect || self.returns.has_risen) && rested(REST, 0) => Some(1),
            () if is_open && rested(REST, ROUTINE_EVERY / 2) => Some(1),
            () if (self.has_moved || !self.orders.is_empty()) && rested(ROUTINE_REST, ROUTINE_EVERY) => Some(3),
            () => rested(ROUTINE_REST, IDLE_EVERY).then_some(4),
        }
    }
}

impl Model {
    /// Extends `focus` with the other sales in which these sales' overdue orders have lines.
    pub(super) fn widened(&self, focus: &HashMap<SaleId, Focus>) -> HashMap<SaleId, Focus> {
        let mut all = focus.clone();
        for (id, focus) in focus {
            let lost =
                self.sales.get(id).into_iter().flat_map(|sale| sale.orders.values()).filter(|order| order.is_overdue);
            for other in lost.flat_map(|order| &order.other_sales).filter(|other| self.listed.contains(*other)) {
                all.entry(other.clone()).or_insert(Focus { aim: Aim::Verdict, ..*focus });
            }
        }
        all
    }

    pub(super) fn to_verify(&self, sale: &Sale, focus: Option<&Focus>, now: Millis) -> Vec<Position> {
        let context = self.context(now);
        let is_head = |copy: &Copy| {
            copy.stage != Stage::Undelivered
                || copy.offset <= self.queues.partitions[copy.partition].extent.deleted_up_to
        };
        let is_stale = |copy: &Copy| {
            now - copy.verified_at >= VERIFY_EVERY || focus.is_some_and(|focus| copy.verified_at < focus.since)
        };
        let mut due = Vec::new();
        for order in sale.orders.values().filter(|order| !order.is_placed()) {
            let is_doubtful = order.is_overdue || (!order.is_finished() && order.copies.iter().any(is_head));
            let is_late = order.is_overdue || now - order.finished_at() >= self.shop.grace / 2;
            let may_be_erased = is_late && context.may_be_erased(order);
            let entries = order.copies.iter().filter(|copy| context.is_on_stream(copy) && !copy.is_gone);
            due.extend(
                entries.filter(|copy| may_be_erased || copy.may_be_rolled_back || (is_doubtful && is_stale(copy))),
            );
        }
        due.into_iter().take(VERIFIED_PER_ROUND).map(|copy| self.queues.position(copy)).collect()
    }

    pub(super) fn wants_safeguards(&self, sale: &Sale, focus: Option<&Focus>, now: Millis) -> bool {
        let read_at = self.safeguards.as_ref().map(|safeguards| safeguards.at);
        let lost = sale.orders.values().filter(|order| order.is_lost());
        let named_at = lost.filter_map(|order| Some(order.finished_at().max(order.loss()?.named_at))).max();
        let lacks_key =
            sale.last.as_ref().is_some_and(|last| last.redis.missing.is_some() && last.ledger.left() > Some(0));
        let is_stale = read_at.is_none_or(|at| now - at >= SAFEGUARDS_EVERY)
            || read_at < named_at
            || focus.is_some_and(|focus| focus.aim >= Aim::Cure && read_at < Some(focus.since));
        (sale.has_losses() || lacks_key || sale.excess.verdict.is_some_and(|verdict| verdict.most < 0)) && is_stale
    }

    /// Returns the readings for the next round. With `only_focus`, sales outside `focus` are skipped.
    pub fn questions(&self, focus: &HashMap<SaleId, Focus>, only_focus: bool, now: Millis) -> Questions {
        let context = self.context(now);
        let focus = self.widened(focus);
        let mut questions = Questions::default();
        let mut due = Vec::new();
        let mut wants_safeguards = false;
        for (id, sale) in self.sales.iter().filter(|(id, _)| self.listed.contains(*id)) {
            let focus = focus.get(id);
            if only_focus && focus.is_none() {
                continue;
            }
            let is_awaited =
                focus.is_some_and(|focus| focus.aim == Aim::Outcome || !self.is_settled_alone(id, focus, now));
            if let Some(urgency) = sale.urgency(is_awaited, &context).filter(|_| is_awaited || !only_focus) {
                due.push((urgency, sale.last.as_ref().map(|last| last.at), id, sale.wants_scan(focus, &context)));
            }
            questions.history.extend(sale.wants_history(focus, &context).then(|| id.clone()));
            if questions.verify.len() < VERIFIED_PER_ROUND {
                questions.verify.extend(self.to_verify(sale, focus, now));
            }
            wants_safeguards |= self.wants_safeguards(sale, focus, now);
        }
        due.merge_sort();
        questions.is_urgent = wants_safeguards || due.first().is_some_and(|(urgency, ..)| [0, 2].contains(urgency));
        let urgent = due.iter().take_while(|(urgency, ..)| *urgency <= 2).count();
        for (_, _, id, scan) in due.into_iter().take(urgent + ROUTINE_PER_ROUND) {
            questions.ledger.push(id.clone());
            if questions.scans.len() < SCANS_PER_ROUND || focus.contains_key(id) {
                questions.scans.extend(scan.map(|seeks_forgotten| (id.clone(), seeks_forgotten)));
            }
        }
        let lost = |(id, sale): (&SaleId, &Sale)| {
            let keys: Vec<Key> = sale
                .orders
                .iter()
                .filter(|(_, order)| order.loss().is_some())
                .map(|(slot, _)| slot.0.clone())
                .collect();
            (!keys.is_empty()).then(|| (id.clone(), keys))
        };
        questions.safeguards = wants_safeguards.then(|| self.sales.iter().filter_map(lost).collect());
        questions
    }

    /// What to look up in the round's snapshot. For the sales in `read`, that is every order that may have a row.
    pub fn lookups(&self, read: &HashSet<SaleId>, now: Millis) -> HashMap<SaleId, Lookup> {
        let seeks_flow = self.context(now).flow().is_none();
        let mut lookups = HashMap::new();
        let mut early_left = EARLY_PER_ROUND;
        for (id, sale) in self.sales.iter().filter(|(id, sale)| !sale.orders.is_empty() && self.listed.contains(*id)) {
            let is_read = read.contains(id);
            let mut lookup = Lookup::default();
            let mut early = Vec::new();
            let mut named = Vec::new();
            let mut for_flow = 0;
            for ((key, _), order) in sale.orders.iter().filter(|(_, order)| !order.is_placed()) {
                if order.copies.is_empty() || self.shop.placed_by.is_some() {
                    let is_undelivered =
                        !order.copies.is_empty() && order.copies.iter().all(|copy| copy.stage == Stage::Undelivered);
                    // With SQL first, a row can come before its message is delivered.
                    let is_known = is_undelivered && order.has_row.is_some() && !seeks_flow;
                    match () {
                        () if is_read => lookup.rows.extend((!is_known).then(|| key.clone())),
                        () if order.is_overdue || order.copies.is_empty() => {
                            named.extend(
                                (self.shop.placed_by.is_some() && !order.copies.is_empty())
                                    .then_some((order.looked_up_at, key)),
                            );
                        }
                        () if order.is_finished() => lookup.rows.push(key.clone()),
                        () if !is_undelivered && now - order.accepted_at >= LOOK_EARLY_AFTER => {
                            early.push((order.accepted_at, key))
                        }
                        () => {}
                    }
                }
                let shows_flow =
                    seeks_flow && order.marker.is_none() && !order.is_finished() && for_flow < BUYERS_FOR_FLOW;
                let is_late = order.is_finished() && now - order.finished_at() >= self.shop.grace;
                if is_read
                    && self.shop.has_buyers
                    && (shows_flow
                        || is_late
                        || order.is_overdue
                        || order.copies.iter().any(|copy| copy.overtaken_at.is_some()))
                {
                    for_flow += usize::from(shows_flow);
                    lookup.buyers.extend(order.buyer.clone());
                }
            }
            early.merge_sort();
            named.merge_sort();
            early.truncate(early_left);
            early_left -= early.len();
            let named = named.into_iter().take_while(|(at, _)| now - at >= ROUTINE_EVERY).take(NAMED_PER_ROUND);
            lookup.rows.extend(early.into_iter().chain(named).map(|(_, key)| key.clone()));
            if sale.highest_slot > 0 {
                lookup.rows.merge_sort();
                lookup.rows.dedup();
            }
            if !lookup.rows.is_empty() || !lookup.buyers.is_empty() {
                lookups.insert(id.clone(), lookup);
            }
        }
        lookups
    }
}
