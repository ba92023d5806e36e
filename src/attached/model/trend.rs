//! Turns readings of a difference into a verdict. A shop's steps are seldom atomic, so a single reading can be off by
//! the orders that are between two steps. Only a difference that outlasts those counts.

use std::collections::VecDeque;

use crate::domain::{Millis, Units};

const READINGS_UNDER_LOAD: usize = 5;
/// Orders that are sent during a reading widen its interval by chance, so such readings get more tries.
const READINGS_IF_OVERLAPPING: usize = 15;
const READINGS_WITH_BUYERS: usize = 3;
const SHORTEST_RUN: Millis = 1_000;
/// In a busy sale, this many orders can be between two non-atomic steps in every reading.
pub const BETWEEN_QUICK_STEPS: Units = 2;
/// Readings that disagree must be at least this far from zero.
pub const LEAST_IF_UNSTEADY: Units = 10;
/// Readings that disagree must also be this many times their spread away from zero.
const MARGIN: Units = 4;
/// An exact verdict is kept for this long while later readings are wider but still include it.
const PROOF_LASTS: Millis = 10_000;
const RUN_BREAKS_AFTER: Millis = 3_000;

/// All the values that a figure may have. It is proved when there is only one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Interval {
    pub least: Units,
    pub most: Units,
}

impl Interval {
    pub fn exactly(units: Units) -> Self {
        Self { least: units, most: units }
    }

    pub fn is_exact(self) -> bool {
        self.least == self.most
    }

    /// The part that is certain: the value in the interval that is nearest to zero.
    pub fn certain(self) -> Units {
        0.clamp(self.least, self.most)
    }

    pub fn less(self, units: Units) -> Self {
        Self { least: self.least - units, most: self.most - units }
    }

    fn meet(self, other: Self) -> Option<Self> {
        Some(Self { least: self.least.max(other.least), most: self.most.min(other.most) })
            .filter(|both| both.least <= both.most)
    }

    fn with_zero(self) -> Self {
        Self { least: self.least.min(0), most: self.most.max(0) }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub at: Millis,
    /// The ledger had every commit up to this time.
    pub as_of: Millis,
    pub difference: Interval,
    /// The two figures that are compared, which tell whether anything has moved.
    pub figures: (Units, Units),
    pub buyers: Option<i64>,
    /// Redis's buyers were counted, so an order that has no message yet is no shortfall.
    pub counts_buyers: bool,
    /// Whether orders were sent during the reading.
    pub overlaps_sends: bool,
}

/// How long a difference must last.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    pub excess: Millis,
    pub shortfall: Millis,
}

#[derive(Debug, Default)]
pub struct Trend {
    /// The latest readings that are off in one direction.
    run: VecDeque<Reading>,
    /// The intersection of the run's last reading and the wide readings since.
    allowed: Option<Interval>,
    /// The current verdict, which is kept until readings contradict it.
    pub verdict: Option<Interval>,
    proved_at: Millis,
    pub changed_at: Option<Millis>,
    /// When a reading last confirmed the verdict. It is `None` while readings disagree with it.
    pub confirmed_at: Option<Millis>,
    decided_at: Millis,
    /// Readings in a row that allow zero and are not exact.
    wide_readings: usize,
    /// When a reading that allowed zero last showed that the sale was not at rest.
    stirred_at: Option<Millis>,
    /// Redis's stock at the latest reading.
    stock: Option<Units>,
}

fn meet<'a>(readings: impl IntoIterator<Item = &'a Reading>) -> Option<Interval> {
    let all = Interval { least: Units::MIN, most: Units::MAX };
    readings.into_iter().try_fold(all, |so_far, reading| so_far.meet(reading.difference))
}

impl Trend {
    /// Whether further readings could change the verdict soon.
    pub fn is_pending(&self) -> bool {
        self.confirmed_at.is_none()
    }

    /// There has been a verdict since then, and no reading since has found an excess. Under load there are always
    /// readings that seem short, by the orders that are yet to be sent.
    pub fn has_stood_since(&self, since: Millis) -> bool {
        self.decided_at >= since && self.latest_difference() <= 0
    }

    /// The certain difference in the latest reading of the run, whatever the verdict.
    pub fn latest_difference(&self) -> Units {
        self.run.back().map_or(0, |reading| reading.difference.certain())
    }

    /// A reading has proved the verdict, or enough of them have failed to narrow it.
    pub fn is_as_narrow_as_it_gets(&self) -> bool {
        self.wide_readings == 0 || self.wide_readings >= READINGS_IF_OVERLAPPING
    }

    /// Asks for further readings, because something that widened the latest ones is gone.
    pub fn expect_narrower(&mut self) {
        self.wide_readings = self.wide_readings.min(1);
    }

    /// Once a buyer has ordered twice, the earlier counts of buyers turn out not to have been counts of orders.
    pub fn distrust_buyers(&mut self) {
        self.run.iter_mut().for_each(|reading| reading.counts_buyers = false);
    }

    fn decide(&mut self, verdict: Interval, at: Millis) {
        let is_still_proved = self.verdict.is_some_and(|proved| {
            proved.is_exact() && proved.meet(verdict).is_some() && at - self.proved_at < PROOF_LASTS
        });
        if verdict.is_exact() {
            self.proved_at = at;
        }
        if !is_still_proved {
            if self.verdict.map(Interval::certain) != Some(verdict.certain()) {
                self.changed_at = Some(at);
            }
            self.verdict = Some(verdict);
        }
        (self.confirmed_at, self.decided_at) = (Some(at), at);
    }

    pub fn follow(&mut self, reading: Reading, patience: Patience) {
        let sold = self.stock.replace(reading.figures.0).map_or(0, |stock| stock - reading.figures.0);
        if self.is_dip(&reading, sold) {
            return;
        }
        let sign = reading.difference.certain().signum();
        if sign == 0 {
            return self.follow_balanced(reading);
        }
        self.wide_readings = 0;
        let outgrown = self.allowed.take().filter(|allowed| allowed.meet(reading.difference).is_none());
        // Runs that keep ending like this are orders on their way, and must not leave the sale without a verdict.
        self.verdict = self.verdict.or(outgrown.map(Interval::with_zero));
        self.run.retain(|earlier| outgrown.is_none() && earlier.difference.certain().signum() == sign);
        if reading.difference.least >= LEAST_IF_UNSTEADY {
            self.run.retain(|earlier| earlier.difference.most + BETWEEN_QUICK_STEPS >= reading.difference.least);
        }
        self.run.push_back(reading);
        let lasts = if sign > 0 { patience.excess } else { patience.shortfall };
        let is_standing = self.verdict.is_some_and(|verdict| verdict.is_exact() && verdict == reading.difference);
        let verdict = match self.at_rest(&reading, lasts) {
            _ if is_standing => self.verdict,
            Some(verdict) => Some(verdict),
            None => self.under_load(&reading, lasts.max(SHORTEST_RUN)),
        };
        let kept_for = lasts.max(SHORTEST_RUN);
        while self.run.len() > 2 * READINGS_UNDER_LOAD && reading.at - self.run[1].at >= 2 * kept_for {
            self.run.pop_front();
        }
        match verdict {
            Some(verdict) => self.decide(verdict, reading.at),
            None => self.confirmed_at = None,
        }
    }

    /// Whether a large excess only looks smaller because of orders that are deducted in Redis and not yet sent.
    fn is_dip(&self, reading: &Reading, sold: Units) -> bool {
        let recent = self.run.iter().filter(|earlier| reading.at - earlier.at < RUN_BREAKS_AFTER);
        let excess = recent.map(|earlier| earlier.difference.least).max().unwrap_or(0);
        let most = reading.difference.most;
        excess >= LEAST_IF_UNSTEADY && (most + BETWEEN_QUICK_STEPS + 1..=most + sold).contains(&excess)
    }

    /// Handles a reading that allows zero. If it also fits the run, it does not end the run.
    fn follow_balanced(&mut self, reading: Reading) {
        let last = self.run.back().filter(|last| reading.at - last.at < RUN_BREAKS_AFTER);
        // At rest, only a count of the buyers can make one reading narrower than the next.
        if last.is_some_and(|last| last.figures != reading.figures || !last.counts_buyers) {
            self.stirred_at = Some(reading.at);
        }
        self.allowed = last.and_then(|last| self.allowed.unwrap_or(last.difference).meet(reading.difference));
        if self.allowed.is_none() {
            self.run.clear();
            let weight = if reading.overlaps_sends { 1 } else { READINGS_IF_OVERLAPPING / READINGS_UNDER_LOAD };
            self.wide_readings = if reading.difference.is_exact() { 0 } else { self.wide_readings + weight };
            self.verdict.take_if(|verdict| verdict.certain() != 0);
            self.decide(reading.difference, reading.at);
        }
    }

    /// What the latest readings agree on, if the sale has been at rest for `lasts`. A cancellation raises both figures
    /// alike, and sends no order on its way. So it does not end the rest before a shortfall, but its time does not count.
    fn at_rest(&self, latest: &Reading, lasts: Millis) -> Option<Interval> {
        let (mut later, mut agreed, mut since) = (latest, latest.difference, latest.as_of - lasts);
        for earlier in self.run.iter().rev().skip(1).take_while(|earlier| Some(earlier.at) > self.stirred_at) {
            let risen = (later.figures.0 - earlier.figures.0, later.figures.1 - earlier.figures.1);
            if latest.difference.most < 0 && risen.0 > 0 && risen.0 == risen.1 && later.buyers <= earlier.buyers {
                since -= later.at - earlier.at;
            // A new buyer and a return can leave both figures as they were, with another order on its way.
            } else if risen != (0, 0) || (earlier.buyers != later.buyers && latest.difference.least <= 0) {
                return None;
            }
            (later, agreed) = (earlier, agreed.meet(earlier.difference)?);
            if earlier.at <= since {
                return Some(agreed);
            }
        }
        None
    }

    /// Returns the latest readings: at least `fewest` of them, spanning at least `lasts`.
    fn window<'a>(readings: &[&'a Reading], fewest: usize, lasts: Millis) -> Option<Vec<&'a Reading>> {
        let latest = readings.last()?;
        let first =
            (0..=readings.len().checked_sub(fewest)?).rev().find(|n| latest.as_of - readings[*n].at >= lasts)?;
        Some(readings[first..].to_vec())
    }

    fn under_load(&self, latest: &Reading, lasts: Millis) -> Option<Interval> {
        let is_shortfall = latest.difference.certain() < 0;
        let all: Vec<&Reading> = self.run.iter().collect();
        let with_buyers: Vec<&Reading> = self.run.iter().filter(|reading| reading.counts_buyers).collect();
        let by_buyers = Self::window(&with_buyers, READINGS_WITH_BUYERS, lasts).filter(|_| is_shortfall);
        let window = by_buyers.clone().or_else(|| Self::window(&all, READINGS_UNDER_LOAD, lasts))?;
        let step = |two: &[&Reading]| {
            (two[1].figures.0 - two[0].figures.0).abs() + (two[1].figures.1 - two[0].figures.1).abs()
        };
        let moved: Units = window.windows(2).map(step).sum();
        if moved == 0 {
            return None;
        }
        let nearest = || window.iter().map(|reading| reading.difference.certain());
        let spread = nearest().max()? - nearest().min()?;
        let hull = Interval {
            least: window.iter().map(|reading| reading.difference.least).min()?,
            most: window.iter().map(|reading| reading.difference.most).max()?,
        };
        let agreed = meet(window.iter().copied()).filter(|agreed| agreed.is_exact());
        let noise = match agreed {
            // Any order that left Redis within the grace may have no message yet.
            _ if is_shortfall && by_buyers.is_none() => moved,
            Some(_) => BETWEEN_QUICK_STEPS.min(moved / window.len() as Units),
            None => LEAST_IF_UNSTEADY.max(MARGIN * spread) - 1,
        };
        let found = agreed.unwrap_or(hull);
        let has_jumped = window.windows(2).any(|two| 2 * step(two) > moved) && spread > 0;
        match found.certain().abs() > noise {
            // One large step is an edit, and not the flow of orders: the readings after it will tell.
            _ if has_jumped && agreed.is_none() && spread >= LEAST_IF_UNSTEADY => None,
            true if agreed.is_some() => agreed,
            true if is_shortfall => Some(Interval { most: found.most + noise, ..found }),
            true => Some(found),
            // Noise can hide a shortfall that was found earlier, so it does not show that the shortfall is gone.
            false
                if is_shortfall
                    && self.verdict.is_some_and(|earlier| earlier.most < 0 && earlier.most >= found.least) =>
            {
                self.verdict
            }
            false => Some(found.with_zero()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates a reading every half second, with `rate` orders between readings.
    fn verdict(readings: &[(Units, Units)], rate: Units) -> Option<(Units, Units)> {
        let mut trend = Trend::default();
        for (n, (least, most)) in (0..).zip(readings) {
            let difference = Interval { least: *least, most: *most };
            let reading = Reading {
                at: n * 500,
                as_of: n * 500,
                difference,
                figures: (-n * rate, 0),
                buyers: None,
                counts_buyers: false,
                overlaps_sends: false,
            };
            trend.follow(reading, Patience { excess: 1_000, shortfall: 2_000 });
        }
        trend.verdict.map(|verdict| (verdict.least, verdict.most))
    }

    #[test]
    fn a_steady_difference_is_proved_under_load_and_even_one_unit_is_at_rest() {
        assert_eq!(verdict(&[(40, 40); 5], 50), Some((40, 40)));
        assert_eq!(verdict(&[(38, 41), (40, 42), (37, 40), (39, 43), (38, 42)], 50), Some((40, 40)));
        assert_eq!(verdict(&[(-1, -1); 5], 0), Some((-1, -1)));
        assert_eq!(verdict(&[(40, 40); 2], 0), None);
    }

    #[test]
    fn orders_between_two_steps_are_no_difference_and_hide_no_large_one() {
        assert_eq!(verdict(&[(1, 1); 5], 50), Some((0, 1)));
        assert_eq!(verdict(&[(-6, -6); 5], 2), Some((-6, 0)));
        assert_eq!(verdict(&[-7, -3, -9, -4, -6].map(|units| (units, units)), 50), Some((-9, 0)));
        assert_eq!(verdict(&[41, 40, 42, 40, 41].map(|units| (units, units)), 50), Some((40, 42)));
    }

    #[test]
    fn a_wide_reading_does_not_hide_what_the_exact_ones_show() {
        let readings = [(40, 40), (-10, 40), (40, 40), (40, 40), (-10, 40), (40, 40), (40, 40)];
        assert_eq!(verdict(&readings, 50), Some((40, 40)));
        let readings = [15, 40, -10, 40, 0, 22, 40, 40, -10, 40].map(|units| (units, units));
        assert_eq!(verdict(&readings, 50), Some((40, 40)));
    }
}
