//! The searches of buyers and of old messages that a verdict waits for, because they may yet explain the counters.

use super::{
    Context,
    order::{Fate, Order},
    sale::Sale,
    shop::Shop,
    tally::Vote,
};
use crate::{config::attach::Flow, domain::Millis};

/// Up to these sizes, a search is quick enough to be waited for.
const QUICK_SCAN: i64 = 100_000;
const QUICK_HISTORY: i64 = 200_000;
/// Buyers who each have a key cannot be counted, so a search of them is quick if the last one took at most this long.
const QUICK_SCAN_TAKES: Millis = 500;
/// For each this many buyers, readings must be blurred a millisecond longer to be worth a scan.
const BUYERS_PER_BLURRED_MS: i64 = 10;

impl Sale {
    /// Whether a busy sale may have been hiding an unsent order for so long that only a scan of its buyers will tell.
    pub(super) fn has_stayed_blurred(&self, context: &Context<'_>) -> bool {
        let buyers = self.last.as_ref().and_then(|last| last.redis.buyers).unwrap_or(0);
        let wait = (buyers / BUYERS_PER_BLURRED_MS).max(context.shop.grace / 2);
        self.blurred_since.is_some_and(|since| context.now - since >= wait)
    }

    pub(super) fn can_scan_quickly(&self, context: &Context<'_>) -> bool {
        let is_quick = match self.last.as_ref().and_then(|last| last.redis.buyers) {
            Some(buyers) => buyers <= QUICK_SCAN,
            None => {
                context.shop.has_key_for_each_buyer
                    && self.scan.as_ref().is_none_or(|scan| scan.cost <= QUICK_SCAN_TAKES)
            }
        };
        is_quick && context.shop.can_scan_buyers()
    }

    /// Whether overdue orders wait for buyers whom the latest scan left out, and whom only another scan can follow up.
    pub fn awaits_left_out(&self, context: &Context<'_>) -> bool {
        context.habits.returns_orders
            && self.poll.latest.is_some()
            && self.scan.as_ref().is_some_and(|scan| scan.has_left_out)
    }

    /// Whether overdue orders lack units that may be those of a buyer whom no scan has found yet.
    pub fn may_hide_a_buyer(&self, context: &Context<'_>) -> bool {
        // Further units may go missing while the vote stays the same, so a scan does not count for long.
        let since = self.poll.run_since.max(context.now - context.shop.grace);
        self.can_scan_quickly(context)
            && context.habits.returns_orders
            && self.poll.latest.is_some_and(|vote| vote != Vote::Back)
            && self.scan.as_ref().is_none_or(|scan| scan.at < since)
    }

    /// Whether a pending search of buyers or messages may still explain the counters. With `counts_reread`, the vote
    /// has already set aside the units of the orders that were read again.
    pub(super) fn awaits_evidence(&self, counts_reread: bool, context: &Context<'_>) -> bool {
        let newest = |wanted: fn(&Order) -> bool| {
            self.pool()
                .filter(|(_, order)| order.fate == Fate::Open && wanted(order))
                .map(|(_, order)| order.finished_at())
                .max()
        };
        let lacks_scan = self.can_scan_quickly(context)
            && self.scan.as_ref().map(|scan| scan.at) < newest(|order| !order.copies.is_empty());
        let lacks_history = context.shop.follows_messages()
            && context.shop.placed_by.is_some()
            && context.queues.all.iter().map(|queue| queue.readable).sum::<i64>() <= QUICK_HISTORY
            && self.history.map(|history| history.at) < newest(|order| order.copies.is_empty());
        // The missing units may belong to other buyers or messages that a search has just found.
        let has_rivals = self.orders.iter().any(|(slot, order)| {
            let is_new = context.now - order.finished_at() < 2 * context.shop.grace;
            !order.is_overdue
                && !order.is_placed()
                && is_new
                && if order.is_from_history { !counts_reread || slot.1 > 0 } else { order.is_suspect() }
        });
        lacks_scan
            || lacks_history
            || self.may_hide_a_buyer(context)
            || self.awaits_left_out(context)
            || (has_rivals && context.habits.returns_orders)
    }

    /// When the latest loss was named that only the counters tell from a cancellation. An order that was never sent
    /// can make up for a cancelled one's units, and nothing shows it unless each order leaves a buyer of its own.
    pub fn counted_loss_at(&self, context: &Context<'_>) -> Option<Millis> {
        let counted = self.orders.values().filter(|order| order.is_lost() && order.rests_on_counters(context));
        counted.filter_map(|order| Some(order.loss()?.named_at)).max()
    }

    /// Whether the old messages have yet to show if the shop takes orders back, as a cure of such a loss needs to know.
    pub fn awaits_habits(&self, context: &Context<'_>) -> bool {
        let is_readable = context.shop.follows_messages() && context.shop.placed_by.is_some();
        is_readable && self.history.map(|history| history.at) < self.counted_loss_at(context)
    }

    pub fn awaits_scan(&self, shop: &Shop) -> bool {
        shop.can_scan_buyers()
            && self.short_since.is_some_and(|since| self.scan.as_ref().is_none_or(|scan| scan.at < since))
    }

    pub fn awaits_history(&self, shop: &Shop) -> bool {
        let is_readable = shop.follows_messages() && shop.placed_by.is_some() && shop.flow != Some(Flow::SqlFirst);
        is_readable && self.short_since.is_some_and(|since| self.history.is_none_or(|history| history.at < since))
    }

    pub(super) fn awaits_search(&self, shop: &Shop) -> bool {
        if self.last.as_ref().is_some_and(|last| last.redis.missing.is_some()) {
            return false;
        }
        let is_reread = self.history.zip(self.last.as_ref()).is_some_and(|(history, last)| last.at < history.at);
        self.shortfall() == 0 && (self.awaits_scan(shop) || self.awaits_history(shop) || is_reread)
    }
}
