//! What the feed has told of each order, so that a recovery tells nothing twice.

use std::collections::{BTreeMap, HashMap};

use siphasher::sip128::SipHasher13;

use super::{change::Logged, order::OrderStatus};

/// Each order's last status in the feed, by a hash of its id that is too long to collide.
#[derive(Default)]
pub struct Told(HashMap<[u8; 16], OrderStatus>);

impl Told {
    /// Notes the change. Returns whether its status differs from the last one told.
    pub fn is_news(&mut self, change: &Logged) -> bool {
        self.0.insert(SipHasher13::new().hash(change.0.as_bytes()).as_bytes(), change.4) != Some(change.4)
    }
}

/// A set of change numbers, with one bit for each.
#[derive(Default)]
pub struct Numbers(BTreeMap<i64, u64>);

impl Numbers {
    /// Returns whether the number is new.
    pub fn insert(&mut self, number: i64) -> bool {
        let is_new = !self.contains(number);
        *self.0.entry(number.div_euclid(64)).or_default() |= 1 << number.rem_euclid(64);
        is_new
    }

    pub fn contains(&self, number: i64) -> bool {
        self.0.get(&number.div_euclid(64)).is_some_and(|bits| bits >> number.rem_euclid(64) & 1 == 1)
    }

    pub fn count(&self) -> i64 {
        self.0.values().map(|bits| i64::from(bits.count_ones())).sum()
    }

    /// The last number of the unbroken run that follows `after`, or `after` if there is none.
    pub fn run_after(&self, after: i64) -> i64 {
        (after..).find(|number| !self.contains(number + 1)).unwrap_or(after)
    }
}
