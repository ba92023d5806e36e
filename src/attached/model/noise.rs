//! Orders that have left Redis and have no message yet make its surplus look smaller than it is. In a rush, they can hide
//! the units of an order that the shop took back in every reading, so that it looks lost.

use super::trend::{BETWEEN_QUICK_STEPS, Interval};
use crate::domain::{Millis, Units};

/// Noise is remembered for this long, and a decision waits no longer for it to end.
pub const NOISY_FOR: Millis = 60_000;
const LEAD_TO_AGREE: u32 = 12;

/// The most units that such orders have lately been seen to hide.
#[derive(Debug, Default)]
pub struct Noise {
    pub units: Units,
    seen_at: Millis,
    /// The most that they can hide, since only units that were sold a moment ago can lack a message.
    pub limit: Units,
    /// The units that the previous reading showed to have come back so far.
    previous: Option<Units>,
}

impl Noise {
    /// `surplus` leaves out the units of the orders that were `decided` to be returned. Without noise it would be exact,
    /// and never below zero, and the two together would never fall.
    pub fn follow(&mut self, surplus: Interval, decided: Units, just_sold: Units, now: Millis) {
        let back = surplus.least + decided;
        let fallen = self.previous.replace(back).map_or(0, |previous| previous - back);
        let units = (surplus.most.max(0) - surplus.least).max(fallen).min(just_sold);
        if units >= self.units || now - self.seen_at >= NOISY_FOR {
            (self.units, self.seen_at) = (units, now);
        }
        self.limit = just_sold;
    }

    /// Whether noise is unlikely to hide so many units, although the readings may not have shown all of it.
    pub fn is_exceeded_by(&self, units: Units) -> bool {
        units > 2 * self.units + BETWEEN_QUICK_STEPS
    }
}

/// The most units that any reading has shown to be back, and how the readings since then compare with that.
#[derive(Debug, Default)]
pub struct Peak {
    units: Option<Units>,
    level: u32,
    lower: u32,
}

impl Peak {
    pub fn follow(&mut self, back: Interval) {
        if Some(back.least) > self.units {
            *self = Self { units: Some(back.least), level: 0, lower: 0 };
        }
        self.level += u32::from(Some(back.most) == self.units);
        self.lower += u32::from(Some(back.most) < self.units);
    }

    /// Orders come at random, so if two readings in three find the same number without a message, that number is zero.
    pub fn is_true_figure(&self) -> bool {
        self.level >= 2 * self.lower + LEAD_TO_AGREE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(readings: &[(Units, Units)], just_sold: Units) -> Units {
        let mut noise = Noise::default();
        readings
            .iter()
            .for_each(|(surplus, decided)| noise.follow(Interval::exactly(*surplus), *decided, just_sold, 0));
        noise.units
    }

    #[test]
    fn noise_shows_as_a_shortfall_or_as_a_surplus_that_falls() {
        assert_eq!(measured(&[(-3, 0), (-1, 0)], 50), 3);
        assert_eq!(measured(&[(40, 0), (36, 0), (41, 0)], 50), 4);
        assert_eq!(measured(&[(40, 0), (0, 40)], 50), 0, "orders that are decided leave the surplus");
        assert_eq!(measured(&[(-500, 0)], 6), 6, "an edit of Redis is no noise");
    }

    #[test]
    fn a_peak_is_trusted_only_if_two_readings_in_three_reach_it() {
        let is_trusted = |pattern: &[Units], times: usize| {
            let mut peak = Peak::default();
            pattern.repeat(times).into_iter().for_each(|back| peak.follow(Interval::exactly(back)));
            peak.is_true_figure()
        };
        assert!(is_trusted(&[0], 12) && is_trusted(&[0, 0, 0, 0, -1], 6));
        assert!(!is_trusted(&[0], 11) && !is_trusted(&[0, 0, -1], 100));
    }
}
