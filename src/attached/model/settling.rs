//! Says when further readings would tell a waiting caller no more about a sale.

use std::collections::HashMap;

use super::{
    Model,
    order::{Copy, Fate, Order},
    questions::{Aim, Focus},
    sale::{COMMITS_WITHIN, Sale},
};
use crate::domain::{Millis, ids::SaleId};

impl Model {
    /// Whether an order that was without a row at `since` still awaits its verdict, and will get one soon.
    pub(super) fn is_awaited(&self, sale: &Sale, order: &Order, since: Millis, now: Millis) -> bool {
        let context = self.context(now);
        let is_open = order.fate == Fate::Open || (order.loss().is_some() && !order.is_overdue);
        // An order that was read again counts from when it was sent, or a shop that keeps cancelling is never settled.
        let from = if order.is_from_history { order.accepted_at } else { order.accepted_at.max(order.finished_at()) };
        // A buyer who is found late in a sale at rest has been there since it came to rest.
        let from = sale.last.as_ref().filter(|_| order.is_suspect()).map_or(from, |last| from.min(last.still_since));
        if !is_open || order.is_placed() || from > since || self.queues.other_events.name_order(order) {
            return false;
        }
        if order.copies.is_empty() {
            // The queue may be stalled indefinitely, so the wait for this buyer is limited.
            let moved_at = order.accepted_at.max(sale.suspect_placed_at);
            return order.passed.is_some() || now - moved_at < self.shop.grace + 500;
        }
        if let Some(at) = order.left_behind_at(since.min(now)) {
            return at <= since && self.read_at < Some(at + COMMITS_WITHIN);
        }
        if order.copies.iter().any(Copy::is_moving) {
            return self.queues.depths(&self.shop).all(|depth| depth.backlog == 0);
        }
        // While earlier orders are still getting their rows, this one is only waiting its turn.
        let is_behind = |copy: &Copy| {
            let progress_at = self.queues.all[self.queues.partitions[copy.partition].queue].progress_at;
            let may_come_back =
                now < order.finished_at() + self.queues.partitions[copy.partition].extent.redelivers_within;
            copy.is_finished()
                && (may_come_back || (copy.overtaken_at.is_none() && progress_at > since + self.shop.grace))
        };
        self.shop.placed_by.is_some()
            && sale.overdue_at(order, &context).is_some()
            && !order.copies.iter().any(is_behind)
    }

    pub(super) fn is_settled_alone(&self, id: &SaleId, focus: &Focus, now: Millis) -> bool {
        let context = self.context(now);
        if self.read_at < Some(focus.since) || !self.has_caught_up() {
            return false;
        }
        let is_blind = self.queues.doubt(&self.shop, now).is_some();
        let Some(sale) = self.sales.get(id).filter(|_| self.listed.contains(id) && !is_blind) else { return true };
        let Some(last) = sale.last.as_ref().filter(|last| last.at >= focus.since) else { return false };
        // Wait for the orders in the first reading after `focus.since`, and for the buyers that the first scan found.
        let since = sale.first_reading_since(focus.since);
        let is_stuck = sale.id_doubt.is_some()
            || self.replica.as_ref().is_some_and(|replica| {
                now - focus.since >= 2 * self.shop.grace && replica.has_passed.is_none_or(|passed| passed < focus.since)
            });
        let has_verdict = last.balance.is_none()
            || (sale.excess.confirmed_at >= Some(focus.since)
                && sale.excess.is_as_narrow_as_it_gets()
                && sale.reported_excess(&context).is_some());
        let awaits_flow = context.flow().is_none()
            && (sale.flow_evidence > 0
                || sale.orders.values().any(|order| {
                    !order.is_overdue
                        && order.has_row == Some(false)
                        && order.marker.is_some_and(|(is_there, at)| is_there && at > order.looked_up_at)
                }));
        let has_new_scan = sale.scan.as_ref().is_some_and(|scan| scan.at >= focus.since);
        let has_sought = sale.scan.as_ref().is_some_and(|scan| scan.has_sought_forgotten);
        let needs_new_scan = sale.awaits_scan(&self.shop)
            || focus.aim >= Aim::Audit
            || last.balance.is_none_or(|balance| balance.has_unseen_orders);
        let lacks_scan = sale.awaits_second_scan(&self.shop)
            || (sale.has_lost_data() && !has_sought)
            || (needs_new_scan && !has_new_scan);
        let is_scanned = !(self.shop.can_scan_buyers() && lacks_scan);
        let is_guarded = !self.wants_safeguards(sale, Some(focus), now)
            && (focus.aim < Aim::Cure || self.safeguards.as_ref().is_none_or(|safeguards| safeguards.at <= last.at));
        let is_reread =
            !sale.wants_history(Some(focus), &context) && sale.history.is_none_or(|history| history.at <= last.at);
        is_stuck
            || (has_verdict
                && is_scanned
                && is_guarded
                && is_reread
                && !awaits_flow
                && !(sale.is_about_to_settle_returns() && last.still_since <= since)
                && !(sale.awaits_stillness(&context) && last.still_since <= since)
                && self.queues.seen_up_to() >= focus.since
                && !(sale.books.latest_difference() != 0 && sale.books.is_pending())
                && self.to_verify(sale, Some(focus), focus.since).is_empty()
                && !sale.orders.values().any(|order| self.is_awaited(sale, order, since, now)))
    }

    /// Whether further rounds would tell no more of how things stood at the time of `focus`.
    pub fn is_settled(&self, id: &SaleId, focus: &Focus, now: Millis) -> bool {
        let all = self.widened(&HashMap::from([(id.clone(), *focus)]));
        all.iter().all(|(id, focus)| self.is_settled_alone(id, focus, now))
    }
}
