//! Remembers how a sale's surplus in Redis has moved. An order that is returned and one that is never sent cancel out,
//! so one reading cannot tell them from a dropped order. The readings before it often can.

use super::{shop::SENT_WITHIN, trend::Interval};
use crate::domain::{Millis, Units};

/// A shortfall that keeps its size for this long in a moving sale counts like one at rest.
const STEADY_FOR: Millis = 3 * SENT_WITHIN;
/// Fewer readings can agree by chance. So they are taken quickly, and must otherwise agree for this many times as long.
const STEADY_READINGS: u32 = 12;
const LONGER_IF_FEW: Millis = 3;

#[derive(Debug, Default)]
pub struct Returns {
    /// The units of all orders that were taken as returned.
    pub decided: Units,
    /// `decided`, plus the most that the latest reading shows as back for the other orders.
    pub at_most: Units,
    /// A surplus that no open order accounts for.
    pub unexplained: Units,
    /// When units that no message holds were last missing for longer than sending takes.
    pub short_at: Option<Millis>,
    /// When a shortfall that had been seen at rest last became smaller.
    pub refilled_at: Option<Millis>,
    /// The same for a shortfall that a scan had not explained, such as an edit of Redis.
    pub refilled_after_scan_at: Option<Millis>,
    /// Whether the ledger's stock has been seen to rise, as it does when the shop cancels a placed order.
    pub has_ledger_risen: bool,
    /// The latest reading showed more units back than the one before it, which another must confirm.
    pub has_risen: bool,
    /// `unexplained` has shrunk, and a scan of the buyers may say why.
    pub awaits_scan: bool,
    /// `unexplained` has shrunk, and a buyer's earlier row may hide the order that took the units.
    pub awaits_history: bool,
    /// Since when every reading has lacked units that no message holds.
    dipped_since: Option<Millis>,
    /// The units that had certainly come back by the latest reading.
    certain: Units,
    /// The previous reading's figures. One reading alone may catch a cancellation between its two steps.
    pub previous_back: Units,
    previous_unexplained: Units,
    /// `decided` plus the surplus, as of the latest reading at rest or steady, if that surplus was negative.
    short_at_rest: Option<Units>,
    /// A scan during that shortfall found no buyer who lacks a message.
    has_outlasted_scan: bool,
    steady: Option<Steady>,
}

/// The upper bound of the latest surplus, and for how long it has been that.
#[derive(Debug, Clone, Copy)]
struct Steady {
    most: Units,
    since: Millis,
    readings: u32,
}

impl Returns {
    pub fn has_seen_any(&self) -> bool {
        self.decided > 0 || self.has_ledger_risen
    }

    /// Whether a shortfall has kept its size in a few readings, and further ones would show if that was chance.
    pub fn may_be_steady(&self) -> bool {
        self.short_at_rest.is_none() && self.steady.is_some_and(|steady| steady.most < 0 && steady.readings > 1)
    }

    /// `clean_scan_at` is the time of the latest scan, if it found no buyer who lacks a message.
    pub fn follow_shortfall(&mut self, surplus: Interval, is_at_rest: bool, clean_scan_at: Option<Millis>, at: Millis) {
        if self.short_at_rest.take_if(|level| self.decided + surplus.least > *level).is_some() {
            self.refilled_at = Some(at);
            self.refilled_after_scan_at = self.has_outlasted_scan.then_some(at).or(self.refilled_after_scan_at);
        }
        // Orders that are yet to be sent come and go, so they do not leave the same shortfall for long.
        self.steady.take_if(|steady| steady.most != surplus.most);
        let steady = self.steady.get_or_insert(Steady { most: surplus.most, since: at, readings: 0 });
        steady.readings = steady.readings.saturating_add(1);
        let Steady { since, readings, .. } = *steady;
        let lasts = STEADY_FOR * if readings < STEADY_READINGS { LONGER_IF_FEW } else { 1 };
        if is_at_rest || (surplus.most < 0 && at - since >= lasts) {
            self.short_at_rest = (surplus.most < 0).then_some(self.decided + surplus.most);
            self.has_outlasted_scan = clean_scan_at >= Some(since);
        }
    }

    /// `shown` is what one reading cannot explain. Only a reading at rest, which gives `at_most`, can lower it.
    pub fn follow_unexplained(&mut self, shown: Units, at_most: Option<Units>) {
        let lasting = shown.min(std::mem::replace(&mut self.previous_unexplained, shown));
        self.unexplained = self.unexplained.max(lasting).min(at_most.unwrap_or(Units::MAX)).max(0);
    }

    /// Only a shortfall that lasts for longer than sending takes is noted.
    pub fn follow_dip(&mut self, is_short: bool, at: Millis) {
        self.dipped_since = is_short.then(|| self.dipped_since.unwrap_or(at));
        if self.dipped_since.is_some_and(|since| at - since >= SENT_WITHIN) {
            self.short_at = Some(at);
        }
    }

    /// Returns how many units have come back so far. `risen` is by how much Redis's stock alone has just gone up, which
    /// shows a return even if an order that is not sent cancels it out in the surplus.
    pub fn follow_back(&mut self, back: Interval, risen: Units) -> Units {
        self.at_most = self.decided + back.most.max(0);
        let latest = self.decided + back.least.max(0);
        let previous = std::mem::replace(&mut self.previous_back, latest);
        self.has_risen = latest > previous;
        let certain = if self.decided > 0 && !self.has_ledger_risen { latest } else { latest.min(previous) };
        let earlier = std::mem::replace(&mut self.certain, certain);
        if risen > 0 { certain.max(earlier + risen) } else { certain }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortfall_in_a_moving_sale_counts_only_after_many_readings_or_a_long_time() {
        let is_refilled_after = |readings: Millis, every: Millis| {
            let mut returns = Returns::default();
            (0..readings).for_each(|n| returns.follow_shortfall(Interval::exactly(-1), false, None, n * every));
            returns.follow_shortfall(Interval::exactly(0), false, None, readings * every);
            returns.refilled_at.is_some()
        };
        assert!(!is_refilled_after(4, 1_060) && !is_refilled_after(12, 200));
        assert!(is_refilled_after(15, 230) && is_refilled_after(4, 3_000));
    }
}
