//! A sale: one item on offer in a time window, split into buckets.

pub mod funnel;
pub mod labels;
pub mod rules;
pub mod selection;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo, Millis,
    ids::{BucketKey, SaleId},
    sale::rules::Rules,
    text::sentence::{Sentence, sentence},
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Scheduled,
    Open,
    Paused,
    Closed,
    /// Another system runs the sale, so its phase is not known.
    #[default]
    Unknown,
}

impl Phase {
    pub fn of(rules: &Rules, pauses: Pauses, now: Millis) -> Self {
        if rules.is_closed() || rules.closes_at.is_some_and(|at| now >= at) {
            Self::Closed
        } else if pauses.paused() {
            Self::Paused
        } else if rules.opens_at.is_some_and(|at| now < at) {
            Self::Scheduled
        } else {
            Self::Open
        }
    }

    pub fn name(self) -> Sentence {
        match self {
            Self::Scheduled => sentence!("scheduled"),
            Self::Open => sentence!("open"),
            Self::Paused => sentence!("paused"),
            Self::Closed => sentence!("closed"),
            Self::Unknown => "".into(),
        }
    }
}

pub fn no_such_sale(id: &SaleId) -> Sentence {
    sentence!("there is no sale {id}; `stockroom status` lists the sales", id)
}

pub fn is_archived(id: &SaleId) -> Sentence {
    sentence!("sale {id} is archived, and only its orders, records and report are left", id)
}

pub fn check_bucket(id: &SaleId, buckets: BucketNo, bucket: Option<BucketNo>) -> anyhow::Result<()> {
    let last = buckets - 1;
    anyhow::ensure!(bucket <= Some(last), sentence!("sale {id} has only the buckets 0 to {last}", id, last));
    Ok(())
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

    /// Sorts buyers into their home buckets.
    pub fn by_home<'a, T>(&self, buyers: &'a [(String, T)]) -> BTreeMap<BucketNo, Vec<(&'a str, &'a T)>> {
        let mut homes: BTreeMap<BucketNo, Vec<(&str, &T)>> = BTreeMap::new();
        for (buyer, held) in buyers {
            homes.entry(home_bucket(buyer, self.buckets)).or_default().push((buyer, held));
        }
        homes
    }

    pub fn phase(&self, now: Millis) -> Phase {
        Phase::of(&self.rules, self.pauses, now)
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
