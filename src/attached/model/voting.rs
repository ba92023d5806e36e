//! Decides whether orders whose grace is over were lost, or were taken back by the shop. The counters say how many of
//! their units are back in Redis, and Redis's buyers help to say whose.

use super::{
    Context,
    ballot::Ballot,
    confidence::{Count, DECIDED_WITHIN},
    notes::{Event, Named},
    order::{Evidence, Fate, Order},
    sale::{COMMITS_WITHIN, Sale},
    shop::Habits,
    tally::{Balance, Vote},
};
use crate::{config::attach::Flow, domain::text::sentence::sentence};

/// If this many orders all lack a row, mismatched id formats are more likely than a run of refusals.
const FEWEST_FOR_ID_DOUBT: usize = 5;

impl Sale {
    pub(super) fn decide_fates(&mut self, is_scanned: bool, context: &Context<'_>, habits: &mut Habits) -> Vec<Event> {
        let mut events = self.confirm(context);
        self.follow_noise(context.now);
        if !self.has_undecided() {
            self.poll.close();
        }
        if self.pool().next().is_none() {
            (self.poll.latest, self.poll.outgrown_since) = (None, None);
        }
        if self.pool().next().is_some() && self.id_doubt.is_none() {
            let letters = self.unhandled_letters(context, habits);
            events.extend(self.decide_pool(is_scanned, context, habits));
            let letters = letters.into_iter().filter_map(|key| self.returned.remove_entry(&key));
            let named = letters.map(|((_, slot), order)| Named::of(&slot, &order, Evidence::UnitsMissing, 0, context));
            events.extend(Event::named(named.collect()));
        }
        events
    }

    fn decide_pool(&mut self, is_scanned: bool, context: &Context<'_>, habits: &mut Habits) -> Vec<Event> {
        let Some(last) = &self.last else { return Vec::new() };
        let balance = last.balance.filter(|_| last.redis.missing.is_none());
        let lacks_figures = last.ledger.unread.is_some() || last.redis.unread.is_some();
        let has_buyers = self.has_buyers_in_redis() && last.redis.missing.is_none();
        if let Some(events) = self.name_erased(balance, context, habits) {
            return events;
        }
        if self.holds_for_ids(balance, context, habits) {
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
        let Some(balance) = balance else {
            let open = self.slots(|_, order| order.fate == Fate::Open);
            return match lacks_figures {
                // The counters may be readable in the next round.
                true if waited < DECIDED_WITHIN => Vec::new(),
                true => self.name(&open, context, |order| (Evidence::Unclear, order.units)),
                false => self.decide_by_buyers(has_buyers, context, habits),
            };
        };
        let Some(ballot) = self.ballot(balance, habits) else {
            self.poll.close();
            return Vec::new();
        };
        let Some(count) = self.count(&ballot, waited, is_scanned, context, habits) else { return Vec::new() };
        if count.favours_return() {
            self.follow_returning(&ballot, context, habits);
            return Vec::new();
        }
        if self.needs_more_votes(&ballot, count, context) {
            return Vec::new();
        }
        let events = self.name_by_vote(&ballot, count, context, habits);
        self.standing = ballot.new_standing.filter(|_| !events.is_empty()).unwrap_or(self.standing);
        events
    }

    /// Orders whose ids match no row look just like orders that were taken back. Returns whether that may be so here,
    /// in which case nothing is decided.
    fn holds_for_ids(&mut self, balance: Option<Balance>, context: &Context<'_>, habits: &Habits) -> bool {
        let Some(last) = &self.last else { return false };
        let has_orders = last.ledger.sold > Some(0);
        let with_message =
            self.pool().filter(|(_, order)| order.copies.iter().any(|copy| !context.queues.is_movable(copy))).count();
        // A counter that was wiped to zero says nothing of which orders have taken their units.
        let is_emptied = |balance: Balance| last.redis.stock() == 0 && balance.if_none_returned.most < 0;
        // Once the ledger has booked orders that matched nothing, no edit of Redis can explain the doubt away.
        let has_booked_since = last.ledger.left().is_some_and(|left| Some(left) < self.left_at_id_doubt);
        let may_be_booked = !habits.ids_match
            && with_message > 0
            && balance.map_or(has_orders || with_message >= FEWEST_FOR_ID_DOUBT, |balance| {
                (balance.if_none_returned.least + balance.may_be_back.min(balance.further_orders) > 0
                    || is_emptied(balance)
                    || has_booked_since
                    || context.flow() == Some(Flow::SqlFirst))
                    && last.ledger.sold != Some(0)
            });
        if !may_be_booked {
            return false;
        }
        let all = self.units(&self.slots(|_, _| true));
        let fits_refusals = !has_orders
            && with_message < FEWEST_FOR_ID_DOUBT
            && balance.is_some_and(|balance| balance.if_none_returned.least == all);
        if !fits_refusals {
            self.left_at_id_doubt = self.left_at_id_doubt.or(last.ledger.left());
            self.id_doubt = Some(sentence!(
                "no message has a row, though the ledger has orders: the two may write their ids differently"
            ));
        }
        let fate = if fits_refusals { Fate::SeemsReturned } else { Fate::Open };
        self.orders.values_mut().filter(|order| order.is_undecided()).for_each(|order| order.fate = fate.clone());
        true
    }

    fn name_by_vote(&self, ballot: &Ballot, count: Count, context: &Context<'_>, habits: &Habits) -> Vec<Event> {
        let Ballot { ref pool, is_firm, .. } = *ballot;
        let Count { vote, still_for, is_quiet, may_be_noise, is_agreed, is_late, .. } = count;
        let exact_votes = self.poll.exact_votes;
        let open = self.slots(|_, order| order.fate == Fate::Open);
        // The sum counts on the earlier losses, so it is no firmer than the least firm of them.
        let losses = self.orders.values().filter_map(Order::loss);
        let weakest = losses.map(|loss| loss.evidence).min().filter(|_| !is_firm);
        let whole = |evidence: Evidence| {
            let evidence = weakest.map_or(evidence, |weakest| weakest.min(evidence));
            move |order: &Order| (evidence, order.units)
        };
        match vote {
            _ if count.is_drowned => self.name(&open, context, whole(Evidence::Unclear)),
            Vote::Missing if is_agreed => self.name(pool, context, whole(Evidence::UnitsMissing)),
            Vote::SomeBack if ballot.spare > 0 && !is_late && still_for < COMMITS_WITHIN => Vec::new(),
            Vote::SomeBack if !may_be_noise => {
                // A dead letter's units are the likeliest to be missing, so it has the first claim on them.
                let missing = ballot.missing().most;
                let of_letters = self.units(&self.slots(|_, order| order.is_dead_lettered(context))).min(missing);
                let mut shares = [missing - of_letters, of_letters];
                self.name(pool, context, |order| {
                    let share = &mut shares[usize::from(order.is_dead_lettered(context))];
                    let reserved = order.units.min(*share);
                    *share -= reserved;
                    (Evidence::Mixed, reserved)
                })
            }
            _ if may_be_noise && vote != Vote::MoreBack => Vec::new(),
            Vote::MoreMissing if (is_quiet || exact_votes >= 2) && (is_firm || !habits.returns_orders) => {
                // A shortfall that nothing explains could have swallowed the units of an order that was taken back.
                let is_shown = exact_votes >= 2 || is_firm;
                self.name(&open, context, |order| {
                    let is_lost = is_shown || order.copies.is_empty() || order.is_dead_lettered(context);
                    whole(if is_lost { Evidence::UnitsMissing } else { Evidence::Unclear })(order)
                })
            }
            // The units are missing beyond doubt, so the orders that seemed returned were not.
            Vote::MoreMissing if count.is_beyond_noise || (open.is_empty() && still_for >= context.shop.grace) => {
                self.name(pool, context, whole(Evidence::Unclear))
            }
            Vote::MoreMissing if !is_quiet && !is_late => Vec::new(),
            Vote::Missing | Vote::Silent if exact_votes >= 3 => {
                self.name(&open, context, whole(Evidence::UnitsMissing))
            }
            Vote::Silent if !is_late => Vec::new(),
            _ => self.name(&open, context, whole(Evidence::Unclear)),
        }
    }
}
