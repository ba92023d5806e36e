//! Judges by how much Redis's stock is off, from readings in which the orders on their way cancel out.
//! An application's steps are not always atomic, so under load a reading can be off by the orders between two steps.

use std::collections::VecDeque;

use crate::domain::{Millis, Units};

const READINGS_AT_REST: usize = 3;
const READINGS_UNDER_LOAD: usize = 5;
const SHORTEST_RUN: Millis = 1_000;
/// Under load, less than this could be the same few orders between two steps in each reading.
const LEAST_UNDER_LOAD: Units = 3;
const LEAST_IF_UNSTEADY: Units = 10;
/// Of the spread between the readings.
const MARGIN: Units = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Reading {
    pub at: Millis,
    /// Redis holds from `least` to `most` units too many. Below zero, it holds too few.
    pub least: Units,
    pub most: Units,
    /// Units that may be on their way without having been counted, and that would look like a shortfall.
    pub unseen: Units,
    /// The two stores' stocks, which tell whether anything has moved.
    pub stocks: (Units, Units),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Excess {
    pub units: Units,
    pub is_proved: bool,
}

#[derive(Debug, Default)]
pub struct Difference {
    /// The latest readings, while all of them are off in one direction.
    run: VecDeque<Reading>,
    /// It stands until the readings say otherwise.
    pub verdict: Option<Excess>,
    pub wants_another_reading: bool,
}

impl Reading {
    fn nearest_to_zero(&self) -> Units {
        0.clamp(self.least, self.most.max(self.least))
    }
}

impl Difference {
    /// `rest` is how long the stores must have stood still for any difference at all to count.
    pub fn follow(&mut self, reading: Reading, rest: Millis) {
        if reading.most < 0 && reading.unseen > 0 {
            // A few units are orders between two steps, and more are left to the estimate.
            let verdict = (-reading.most < LEAST_IF_UNSTEADY).then_some(Excess { units: 0, is_proved: false });
            *self = Self { verdict, ..Self::default() };
            return;
        }
        let sign = reading.nearest_to_zero().signum();
        self.run.retain(|earlier| earlier.nearest_to_zero().signum() == sign && sign != 0);
        self.run.push_back(reading);
        let same = |earlier: &&Reading| Reading { at: reading.at, unseen: reading.unseen, ..**earlier } == reading;
        let still: Vec<&Reading> = self.run.iter().rev().take_while(same).collect();
        let verdict = match still.last() {
            _ if sign == 0 => Some(Excess { units: 0, is_proved: true }),
            Some(first) if still.len() >= READINGS_AT_REST => (reading.at - first.at >= rest)
                .then_some(Excess { units: reading.nearest_to_zero(), is_proved: reading.least == reading.most }),
            _ => self.under_load(),
        };
        while self.run.len() > READINGS_UNDER_LOAD && reading.at - self.run[1].at >= rest.max(SHORTEST_RUN) {
            self.run.pop_front();
        }
        self.verdict = verdict.or(self.verdict);
        self.wants_another_reading = verdict.is_none();
    }

    fn under_load(&self) -> Option<Excess> {
        if self.run.len() < READINGS_UNDER_LOAD || self.run.back()?.at - self.run.front()?.at < SHORTEST_RUN {
            return None;
        }
        let least = self.run.iter().map(|reading| reading.least).max()?;
        let most = self.run.iter().map(|reading| reading.most).min()?;
        let nearest = || self.run.iter().map(Reading::nearest_to_zero);
        let units = nearest().min_by_key(|units| units.abs())?;
        let spread = nearest().max()? - nearest().min()?;
        Some(if least == most && least.abs() >= LEAST_UNDER_LOAD {
            Excess { units: least, is_proved: true }
        } else if units.abs() >= LEAST_IF_UNSTEADY.max(MARGIN * spread) {
            Excess { units, is_proved: false }
        } else if spread >= LEAST_IF_UNSTEADY {
            // It is changing, as when somebody edits Redis again.
            return None;
        } else {
            Excess { units: 0, is_proved: false }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(readings: &[(Units, Units)], is_moving: bool) -> Option<(Units, bool)> {
        let mut difference = Difference::default();
        for (n, (least, most)) in (0..).zip(readings) {
            difference.follow(
                Reading { at: n * 500, least: *least, most: *most, unseen: 0, stocks: (n * Units::from(is_moving), 0) },
                1_000,
            );
        }
        difference.verdict.map(|excess| (excess.units, excess.is_proved))
    }

    #[test]
    fn a_steady_difference_is_proved_under_load_and_even_one_unit_is_at_rest() {
        assert_eq!(verdict(&[(40, 40); 5], true), Some((40, true)));
        assert_eq!(verdict(&[(38, 41), (40, 42), (37, 40), (39, 43), (38, 42)], true), Some((40, true)));
        assert_eq!(verdict(&[(-1, -1); 3], false), Some((-1, true)));
        assert_eq!(verdict(&[(40, 40); 2], false), None);
    }

    #[test]
    fn orders_between_two_steps_are_no_difference_and_hide_no_large_one() {
        assert_eq!(verdict(&[(1, 1); 5], true), Some((0, false)));
        assert_eq!(verdict(&[-7, -3, -9, -4, -6].map(|units| (units, units)), true), Some((0, false)));
        assert_eq!(verdict(&[41, 40, 42, 40, 41].map(|units| (units, units)), true), Some((40, false)));
    }
}
