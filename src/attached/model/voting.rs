//! Decides whether orders whose grace is over were lost, or were taken back by the shop. The counters say how many of
//! their units are back in Redis, and Redis's buyers help to say whose.

use super::{
    Context,
    key::Slot,
    notes::Event,
    order::{Evidence, Fate, Order},
    sale::{COMMITS_WITHIN, Sale},
    shop::{Habits, SENT_WITHIN},
    tally::{Balance, Vote},
    trend::Interval,
};
use crate::{
    config::attach::Flow,
    domain::{Millis, Units, text::sentence::sentence},
};

/// Overdue orders are reported as lost after this long, even if the readings do not agree yet.
const DECIDED_WITHIN: Millis = 3_000;
const NOISY_FOR: Millis = 60_000;
/// An order that has seemed returned for this long is treated as returned.
const SEEMS_FOR: Millis = 600_000;
/// If this many orders all lack a row, mismatched id formats are more likely than a run of refusals.
const FEWEST_FOR_ID_DOUBT: usize = 5;

impl Sale {
    pub(super) fn decide_fates(&mut self, is_scanned: bool, context: &Context<'_>, habits: &mut Habits) -> Vec<Event> {
        let mut events = self.confirm(context);
        self.poll.short_at = self.short_since.map(|_| context.now).or(self.poll.short_at);
        if !self.has_undecided() {
            self.poll.since = None;
            self.poll.exact_votes = 0;
        }
        if self.pool().next().is_none() {
            self.poll.latest = None;
        }
        if self.pool().next().is_some() && self.id_doubt.is_none() {
            events.extend(self.decide_pool(is_scanned, context, habits));
        }
        events
    }

    fn decide_pool(&mut self, is_scanned: bool, context: &Context<'_>, habits: &mut Habits) -> Vec<Event> {
        let Some(last) = &self.last else { return Vec::new() };
        let has_buyers = last.redis.buyers > Some(0);
        let balance = last.balance.filter(|_| last.redis.missing.is_none());
        let still_for = last.at - last.still_since;
        let replicated_to = Some(last.as_of).filter(|as_of| *as_of < last.at);
        let still_since = last.still_since;
        let is_above_ledger = last.ledger.left().is_some_and(|left| last.redis.stock() > left);
        let has_orders = last.ledger.sold > Some(0);
        let lacks_figures = last.ledger.unread.is_some() || last.redis.unread.is_some();
        let has_key = last.redis.missing.is_none();
        let with_message =
            self.pool().filter(|(_, order)| order.copies.iter().any(|copy| !context.queues.is_movable(copy))).count();
        // A counter that was wiped to zero says nothing of which orders have taken their units.
        let is_emptied = |balance: Balance| last.redis.stock() == 0 && balance.if_none_returned.most < 0;
        // Orders whose ids match no row look just like orders that were taken back.
        let may_be_booked = !habits.ids_match
            && with_message > 0
            && balance.map_or(has_orders || with_message >= FEWEST_FOR_ID_DOUBT, |balance| {
                (balance.if_none_returned.least + balance.may_be_back.min(balance.further_orders) > 0
                    || is_emptied(balance)
                    || context.flow() == Some(Flow::SqlFirst))
                    && last.ledger.sold != Some(0)
            });
        let all = self.units(&self.slots(|_, _| true));
        let fits_refusals = !has_orders
            && with_message < FEWEST_FOR_ID_DOUBT
            && balance.is_some_and(|balance| balance.if_none_returned.least == all);
        if may_be_booked && !fits_refusals {
            self.id_doubt = Some(sentence!(
                "no message has a row, though the ledger has orders: the two may write their ids differently"
            ));
        }
        if may_be_booked {
            let fate = if fits_refusals { Fate::SeemsReturned } else { Fate::Open };
            self.orders.values_mut().filter(|order| order.is_undecided()).for_each(|order| order.fate = fate.clone());
            return Vec::new();
        }
        if context.flow() == Some(Flow::SqlFirst) {
            // These orders took nothing from Redis. Only a dead letter shows that the shop did not turn one down.
            self.take_as_returned(&self.slots(|_, order| !order.is_dead_lettered(context)), habits);
            return self.name(&self.slots(|_, _| true), context, |_| (Evidence::UnitsMissing, 0));
        }
        let waited = match self.has_undecided() {
            true => context.now - *self.poll.since.get_or_insert(context.now),
            false => 0,
        };
        let is_late = waited >= DECIDED_WITHIN;
        let Some(balance) = balance else {
            return match lacks_figures {
                // The counters may be readable in the next round.
                true if !is_late => Vec::new(),
                true => self.name(&self.slots(|_, order| order.fate == Fate::Open), context, |order| {
                    (Evidence::Unclear, order.units)
                }),
                false => self.decide_by_buyers(has_buyers && has_key, context, habits),
            };
        };

        // If a search found orders, they explain the earlier shortfall, so it is no longer subtracted.
        let was_found = self
            .orders
            .values()
            .any(|order| order.loss().is_none() && (order.copies.is_empty() || order.is_from_history));
        let standing = if was_found { self.standing.max(0) } else { self.standing };
        let has_mixed =
            self.orders.values().any(|order| order.loss().is_some_and(|loss| loss.evidence == Evidence::Mixed));
        // A loss with mixed evidence keeps an excess from being proved, so that it never becomes `standing`.
        let not_theirs = standing + if has_mixed { self.returns.unexplained } else { 0 };
        let mut back = Interval {
            least: balance.if_none_returned.least - not_theirs,
            most: balance.if_none_returned.most - not_theirs,
        };
        let allows_repeats = habits.allows_repeats;
        let was_dealt_with = |slot: &Slot, order: &Order| order.is_from_history && (slot.1 == 0 || !allows_repeats);
        let is_released = |order: &Order| has_buyers && order.is_in_redis() == Some(false);
        let mut hinted = self.slots(|slot, order| was_dealt_with(slot, order) || is_released(order));
        let may_be_reload = back.least > all + balance.may_be_back && !habits.returns_orders && !is_above_ledger;
        if back.least < self.units(&hinted) || may_be_reload {
            hinted = self.slots(|slot, order| was_dealt_with(slot, order) && back != Interval::exactly(0));
        }
        let released = self.units(&hinted);
        back = Interval { least: back.least - released, most: back.most - released };
        self.take_as_returned(&hinted, habits);
        let pool = self.slots(|_, _| true);
        if pool.is_empty() {
            return Vec::new();
        }

        let units = self.units(&pool);
        // Orders that were read again take their share of the returned units first, so the others need not wait.
        let reread = self.orders.iter().filter(|(slot, order)| {
            was_dealt_with(slot, order) && !order.is_overdue && order.has_row == Some(false) && order.fate == Fate::Open
        });
        let theirs: Units = reread.map(|(_, order)| order.units).sum();
        let theirs = if theirs <= back.least.min(balance.may_be_back) { theirs } else { 0 };
        back = Interval { least: back.least - theirs, most: back.most - theirs };
        let spare = balance.may_be_back - theirs;
        let is_marked = pool.iter().all(|slot| Self::is_still_marked(&self.orders[slot], habits));
        // The shop removes the buyer when it takes an order back, so any returned units belong to another order.
        let is_firm =
            is_marked && habits.removes_returned_buyers && pool.iter().all(|slot| self.orders[slot].fate == Fate::Open);
        let vote = match back.least {
            // A consumer may have turned down others too, and not have committed yet.
            least
                if least > units + spare && least <= units + spare + balance.uncommitted && waited < COMMITS_WITHIN =>
            {
                return Vec::new();
            }
            least if least > units + spare => Vote::MoreBack,
            least if least >= units && !(is_firm && least <= spare) => Vote::Back,
            _ if balance.has_unseen_orders => Vote::Silent,
            least if least > 0 && !(is_firm && least <= spare) => Vote::SomeBack,
            _ if back.most < 0 => Vote::MoreMissing,
            _ if back.most < units || is_firm => Vote::Missing,
            _ => Vote::Silent,
        };
        // Such a reading gets no vote, for as long as the alert can wait.
        let is_blurred = !habits.returns_orders
            && !matches!(vote, Vote::Back | Vote::MoreBack)
            && self.may_be_uncounted(units - back.most, context);
        if is_blurred && waited < NOISY_FOR {
            return Vec::new();
        }
        if self.poll.latest != Some(vote) {
            (self.poll.in_a_row, self.poll.run_since, self.poll.all_back_since) = (0, context.now, None);
        }
        self.poll.in_a_row += 1;
        self.poll.latest = Some(vote);
        self.poll.exact_votes += u32::from(vote == Vote::Missing);
        let open = self.slots(|_, order| order.fate == Fate::Open);
        // Where orders are taken back, units that seem missing may only be those of orders between two steps.
        let was_back = |order: &Order| order.is_from_history || order.seen_back > self.returns.at_most;
        let may_be_returned = ((habits.returns_orders || self.returns.has_ledger_risen) && !is_firm)
            || pool.iter().any(|slot| was_back(&self.orders[slot]));
        // A scan counts each buyer as one order of one unit.
        let is_counted = is_scanned && !habits.allows_repeats && self.largest_order <= 1 && balance.further_orders == 0;
        let is_quiet = still_for
            >= if may_be_returned { context.shop.grace } else { SENT_WITHIN.min(context.shop.grace / 2) }
            || is_counted;
        let may_be_noise = may_be_returned && !is_quiet;
        let is_agreed = match may_be_noise {
            true => self.poll.in_a_row >= 5 && context.now - self.poll.run_since >= context.shop.grace,
            false => self.poll.in_a_row >= if is_quiet { 2 } else { 3 },
        };

        if vote == Vote::Back
            || (may_be_noise && is_late && !(is_agreed && vote == Vote::Missing) && vote != Vote::MoreBack)
        {
            for slot in &open {
                self.orders.entry(slot.clone()).and_modify(|order| order.fate = Fate::SeemsReturned);
                self.poll.returned_at = context.now;
            }
            // The next order to become overdue gets a wait of its own, even if that is in the very next reading.
            (self.poll.since, self.poll.exact_votes) = (None, 0);
            habits.returns_orders = true;
            // The returned units may belong to a later order, which will show when that order's grace ends.
            if back.least > units {
                self.poll.returned_at = context.now;
            }
            let has_rivals = self
                .orders
                .values()
                .any(|order| !order.is_overdue && !order.is_placed() && (order.is_suspect() || order.is_from_history));
            // Any other order whose units were back at that time has become overdue since, and has restarted the wait.
            self.poll.back_at.take_if(|at| *at < self.poll.returned_at);
            if vote == Vote::Back && self.poll.in_a_row >= 2 {
                self.poll.back_at.get_or_insert(context.now);
            }
            // Every cancellation looks like a return until it reaches the replica, so only a still sale shows one.
            let is_level = replicated_to.is_none_or(|as_of| as_of >= still_since.max(self.poll.run_since));
            let has_lasted =
                self.poll.back_at.is_some_and(|at| context.now - at >= COMMITS_WITHIN.max(2 * context.shop.grace));
            let is_all_back = back.least == units + spare && balance.uncommitted == 0;
            self.poll.all_back_since = is_all_back.then(|| self.poll.all_back_since.unwrap_or(context.now));
            // A reading may have caught another order's cancellation between its two steps.
            let may_cancel = self.returns.has_ledger_risen
                || self.orders.values().any(|order| order.copies.is_empty() || order.is_from_history);
            let settles_within = if may_cancel { SENT_WITHIN } else { 0 };
            let is_settled = self.poll.all_back_since.is_some_and(|since| context.now - since >= settles_within);
            let is_final = (is_settled || (has_lasted && !has_rivals)) && is_level && self.poll.in_a_row >= 2;
            let old = self.slots(|_, order| is_final || context.now - order.finished_at() >= SEEMS_FOR);
            self.take_as_returned(&old, habits);
            return Vec::new();
        }
        // Orders that are not sent yet can hide a return in several consecutive readings.
        let is_noisy = !is_quiet && self.poll.short_at.is_some_and(|at| context.now - at < NOISY_FOR);
        if !is_late && (!is_agreed || is_noisy || self.awaits_evidence(theirs > 0, context)) {
            return Vec::new();
        }
        let is_exact = is_agreed || self.poll.exact_votes >= 3;
        // The sum counts on the earlier losses, so it is no firmer than the least firm of them.
        let losses = self.orders.values().filter_map(Order::loss);
        let weakest = losses.map(|loss| loss.evidence).min().filter(|_| !is_firm);
        let whole = |evidence: Evidence| {
            let evidence = weakest.map_or(evidence, |weakest| weakest.min(evidence));
            move |order: &Order| (evidence, order.units)
        };
        let may_take_orders_back = habits.returns_orders
            || self.returns.has_ledger_risen
            || self.orders.values().any(|order| order.is_from_history || order.has_seemed_back);
        let events = match vote {
            Vote::Missing if is_agreed => self.name(&pool, context, whole(Evidence::UnitsMissing)),
            Vote::SomeBack if spare > 0 && !is_late && still_for < COMMITS_WITHIN => Vec::new(),
            Vote::SomeBack if is_quiet || !may_be_noise => {
                let mut missing = units - back.least;
                self.name(&pool, context, |order| {
                    let reserved = order.units.min(missing);
                    missing -= reserved;
                    (Evidence::Mixed, reserved)
                })
            }
            _ if may_be_noise && vote != Vote::MoreBack => Vec::new(),
            // Redis holds more than the whole ledger, which no return can cause.
            Vote::MoreBack if is_marked && is_above_ledger && !may_take_orders_back => {
                self.name(&open, context, whole(Evidence::UnitsMissing))
            }
            Vote::MoreMissing if (is_quiet || self.poll.exact_votes >= 2) && (is_firm || !habits.returns_orders) => {
                // A shortfall that nothing explains could have swallowed the units of an order that was taken back.
                let is_shown = self.poll.exact_votes >= 2 || is_marked;
                self.name(&open, context, |order| {
                    let is_lost = is_shown || order.copies.is_empty() || order.is_dead_lettered(context);
                    whole(if is_lost { Evidence::UnitsMissing } else { Evidence::Unclear })(order)
                })
            }
            // The sale is idle and the units are missing, so the orders that seemed returned were not.
            Vote::MoreMissing if open.is_empty() && still_for >= context.shop.grace => {
                self.name(&pool, context, whole(Evidence::Unclear))
            }
            Vote::MoreMissing if !is_quiet && !is_late => Vec::new(),
            Vote::Missing | Vote::Silent if is_exact && self.poll.exact_votes >= 3 => {
                self.name(&open, context, whole(Evidence::UnitsMissing))
            }
            Vote::Silent if !is_late => Vec::new(),
            _ => self.name(&open, context, whole(Evidence::Unclear)),
        };
        if was_found && !events.is_empty() {
            self.standing = standing;
        }
        events
    }
}
