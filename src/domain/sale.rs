//! A sale: one item on offer in a time window, split into buckets.

use serde::{Deserialize, Serialize};

use super::{
    BucketNo, Millis,
    ids::{BucketKey, SaleId},
    language::{phrase, say},
    rules::Rules,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sale {
    pub id: SaleId,
    pub buckets: BucketNo,
    pub rules: Rules,
    pub rules_version: i64,
    pub pauses: Pauses,
}

/// Counts pauses and resumes, so odd means paused. A pause must work while the ledger is down;
/// as a counter, the copies in Redis and the ledger merge afterwards by taking the larger.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pauses(pub i64);

impl Pauses {
    pub fn paused(self) -> bool {
        self.0 % 2 == 1
    }

    pub fn switched_to(self, paused: bool) -> Self {
        Self(self.0 + i64::from(self.paused() != paused))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Scheduled,
    Open,
    Paused,
    Closed,
    /// Of a sale that another system runs.
    Unknown,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Scheduled => say(phrase!("scheduled")),
            Self::Open => say(phrase!("open")),
            Self::Paused => say(phrase!("paused")),
            Self::Unknown => "",
            Self::Closed => say(phrase!("closed")),
        }
    }
}

/// CRC-32 (IEEE) of the buyer id's UTF-8 bytes, modulo the bucket count. Stored data depends on it.
pub fn home_bucket(buyer: &str, buckets: BucketNo) -> BucketNo {
    (crc32fast::hash(buyer.as_bytes()) % u32::from(buckets.max(1))) as BucketNo
}

impl Sale {
    pub fn keys(&self) -> impl Iterator<Item = BucketKey> + '_ {
        (0..self.buckets).map(|bucket| self.id.bucket(bucket))
    }

    pub fn home(&self, buyer: &str) -> BucketKey {
        self.id.bucket(home_bucket(buyer, self.buckets))
    }

    pub fn phase(&self, now: Millis) -> Phase {
        if self.rules.closed || self.rules.closes_at.is_some_and(|at| now >= at) {
            Phase::Closed
        } else if self.pauses.paused() {
            Phase::Paused
        } else if self.rules.opens_at.is_some_and(|at| now < at) {
            Phase::Scheduled
        } else {
            Phase::Open
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_home_bucket_hash_is_crc32() {
        // 0xCBF43926 is CRC-32's published check value.
        assert_eq!(home_bucket("123456789", 4096), 0x926);
    }

    #[test]
    fn pausing_twice_counts_once() {
        let once = Pauses(0).switched_to(true);
        assert_eq!(once.switched_to(true), once);
        assert!(once.switched_to(false) > once);
    }
}
