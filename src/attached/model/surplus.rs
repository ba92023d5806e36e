//! Works out from each reading how many units may have come back to Redis, and tells the sale's `Returns`.

use super::{
    Context,
    order::{Evidence, Fate, Order, Stage},
    sale::{Read, Sale},
    shop::SENT_WITHIN,
    tally::Balance,
    trend::Interval,
};
use crate::{
    config::attach::Identity,
    domain::{Millis, Units},
};

impl Sale {
    pub(super) fn follow_returns(
        &mut self,
        read: &Read,
        balance: Option<&Balance>,
        still_since: Millis,
        context: &Context<'_>,
    ) {
        let units = |counted: fn(&Order) -> Option<Units>| self.orders.values().filter_map(counted).sum::<Units>();
        let overdue = units(|order| order.is_undecided().then_some(order.units));
        let reread = units(|order| {
            (order.is_from_history && order.has_row == Some(false) && order.fate == Fate::Open).then_some(order.units)
        });
        let without_row = units(|order| (!order.is_placed()).then_some(order.units_sent().max(order.units)));
        let guessed = units(|order| Some(order.loss().filter(|loss| loss.evidence == Evidence::Mixed)?.reserved));
        let before = self.last.as_ref().filter(|last| self.selling.adjusted_at < Some(last.at));
        let booked = before.and_then(|last| Some(last.ledger.left()? - read.ledger.left()?));
        let returns = &mut self.returns;
        returns.has_ledger_risen |= booked.is_some_and(|units| units < 0);
        let Some(balance) = balance.filter(|_| read.redis.missing.is_none()) else {
            returns.follow_back(Interval::exactly(0), 0);
            return;
        };
        let surplus = balance.if_none_returned;
        let is_at_rest = read.at - still_since >= SENT_WITHIN;
        let known_shortfall = self.standing.min(0);
        // The units of orders that were read again are expected to be back, and must not hide a shortfall.
        let is_short = surplus.most - reread < known_shortfall;
        let clean_scan = self.scan.as_ref().filter(|scan| scan.strangers == 0);
        returns.follow_shortfall(surplus, is_at_rest, clean_scan.map(|scan| scan.at), read.at);

        // A new process cannot know whether the units of an earlier loss with mixed evidence have come back.
        if self.last.is_none() {
            returns.unexplained = guessed;
        }
        let open = balance.may_be_back + balance.uncommitted + overdue;
        // A surplus that has shrunk may have gone to a buyer whose order was never sent.
        // The buyers whom this reading's scan has found count only from the next reading.
        let is_scanned = self.scan.as_ref().is_some_and(|scan| scan.at >= still_since)
            && !self.orders.values().any(|order| order.is_suspect() && order.accepted_at == context.now);
        let has_shrunk = is_at_rest && guessed > 0 && surplus.most - self.standing < returns.unexplained;
        returns.awaits_scan = has_shrunk && context.shop.can_scan_buyers() && !is_scanned;
        let is_reread = self.history.is_some_and(|history| history.at >= still_since);
        let may_be_second_order = context.shop.placed_by == Some(Identity::Buyer) && context.shop.follows_messages();
        returns.awaits_history = has_shrunk && may_be_second_order && !is_reread;
        let was_adjusted = self.last.is_some() && before.is_none();
        let is_settled = (is_at_rest && !returns.awaits_scan && !returns.awaits_history) || was_adjusted;
        let at_most = is_settled.then_some(surplus.most - self.standing);
        returns.follow_unexplained(surplus.least - self.standing - open, at_most);

        // A consumer may lower the stock column a moment before it writes the row, which looks like a return. That
        // cannot be so of every open order, if one of them never gets a row.
        let may_be_half_booked = read.ledger.unsold().is_none() && returns.decided == 0;
        let half_booked = booked.filter(|_| may_be_half_booked).unwrap_or(0);
        let half_booked = half_booked.min((balance.may_be_back + balance.queued).min(without_row) - 1).max(0);
        let shown =
            Interval { least: surplus.least - known_shortfall - half_booked, most: surplus.most - known_shortfall };
        let risen = before
            .filter(|last| last.balance.is_some() && last.redis.missing.is_none())
            .map_or(0, |last| read.redis.stock() - last.redis.stock() + booked.unwrap_or(0).min(0));
        let grown = returns.decided + shown.least - returns.previous_back;
        let back = returns.follow_back(shown, risen);
        let seen_back = self.orders.values().filter(|order| order.is_undecided()).map(|order| order.seen_back).max();
        // Units that came back and went again are a shortfall too, though the surplus may never have been negative.
        returns.follow_dip(is_short || seen_back > Some(returns.at_most), read.at);
        // The shop cannot have turned down an order that no consumer has been given.
        let is_undelivered = |order: &Order| order.copies.first().is_some_and(|copy| copy.stage == Stage::Undelivered);
        // One reading is enough to doubt a finished order, since an order that is not sent may hide it from the next.
        let at_once = if before.is_some() { back.max(returns.decided + shown.least) } else { back };
        let fits_returns = [shown.least, grown, risen].iter().any(|units| (1..=open).contains(units));
        for order in self.orders.values_mut().filter(|order| !is_undelivered(order)) {
            order.seen_back = order.seen_back.max(if order.is_finished() { at_once } else { back });
            order.has_seemed_back |= fits_returns;
        }
    }
}
