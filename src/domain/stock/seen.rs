//! Which sequence numbers of a bucket the ledger has, as a highest number and the holes below it.

use crate::domain::ids::Seq;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Seen {
    pub highest: Seq,
    /// Inclusive ranges, in order.
    pub holes: Vec<(Seq, Seq)>,
}

impl Seen {
    /// The highest number with no hole below it.
    pub fn persisted(&self) -> Seq {
        self.holes.first().map_or(self.highest, |hole| Seq(hole.0.0 - 1))
    }

    fn hole_at(&self, seq: Seq) -> Option<usize> {
        let index = self.holes.partition_point(|hole| hole.1 < seq);
        self.holes.get(index).is_some_and(|hole| hole.0 <= seq).then_some(index)
    }

    pub fn contains(&self, seq: Seq) -> bool {
        seq <= self.highest && self.hole_at(seq).is_none()
    }

    /// Returns false if the number was taken already.
    pub fn insert(&mut self, seq: Seq) -> bool {
        let before = Seq(seq.0 - 1);
        if seq > self.highest {
            if before > self.highest {
                self.holes.push((self.highest.next(), before));
            }
            self.highest = seq;
            return true;
        }
        let Some(index) = self.hole_at(seq) else { return false };
        let (first, last) = self.holes[index];
        let rest = [(first, before), (seq.next(), last)].into_iter().filter(|hole| hole.0 <= hole.1);
        self.holes.splice(index..=index, rest);
        true
    }

    pub fn missing_up_to(&self, last: Seq) -> i64 {
        let in_holes: i64 = self.holes.iter().map(|hole| hole.1.min(last).next().lead_over(hole.0)).sum();
        in_holes + last.lead_over(self.highest)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn any_arrival_order_agrees_with_a_plain_set() {
        for seed in 0..50 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut seen = Seen::default();
            let mut set = BTreeSet::new();
            for _ in 0..120 {
                let seq = rng.random_range(1..40);
                let probe = rng.random_range(1..45);
                assert_eq!(seen.insert(Seq(seq)), set.insert(seq), "seed {seed}");
                assert_eq!(seen.persisted().0, (1..).find(|n| !set.contains(n)).unwrap() - 1);
                assert_eq!(seen.contains(Seq(probe)), set.contains(&probe));
                assert_eq!(seen.missing_up_to(Seq(probe)), probe - set.range(..=probe).count() as i64);
            }
        }
    }
}
