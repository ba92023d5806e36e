//! Identifiers and positions. Each is checked once, where it enters the program.

use std::{
    fmt,
    hash::{BuildHasher, RandomState},
    str::FromStr,
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::domain::{BucketNo, limits};

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = InvalidId;
            fn try_from(text: String) -> Result<Self, InvalidId> {
                let check: fn(&str) -> Result<(), String> = $check;
                check(&text).map_err(InvalidId)?;
                Ok(Self(text))
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;
            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }
    };
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidId(String);

fn plain(what: &str, text: &str, max_bytes: usize) -> Result<(), String> {
    if text.is_empty() {
        Err(format!("{what} is empty"))
    } else if text.len() > max_bytes {
        Err(format!("{what} has {} bytes, and the limit is {max_bytes}", text.len()))
    } else if text.contains('\0') {
        Err(format!("{what} contains a NUL character"))
    } else {
        Ok(())
    }
}

checked_text!(
    /// Names a sale. An attached system's ids are taken as they are.
    #[derive(Default)]
    SaleId,
    |text| plain("the sale id", text, limits::SALE_ID_BYTES)
);
checked_text!(
    /// The shop's own id for a buyer, compared byte for byte.
    Buyer,
    |text| plain("the buyer id", text, limits::BUYER_BYTES)
);
checked_text!(OrderId, |text| plain("the order id", text, 64));
checked_text!(
    /// Tells a buyer's orders apart, in a sale that allows several.
    OrderKey,
    |text| plain("the order's key", text, 32)
);
checked_text!(EntryId, |text| plain("the entry id", text, 64));
checked_text!(CreditId, |text| plain("the credit id", text, 64));
checked_text!(
    /// Makes a repeated action count once.
    OpId,
    |text| plain("the operation id", text, limits::OP_ID_BYTES)
);
checked_text!(
    /// Why an operator acted.
    Reason,
    |text| match text.chars().count() {
        _ if text.trim().is_empty() => Err("the reason is empty: say why, for whoever reads the audit log".into()),
        n if n > limits::REASON_CHARS => {
            Err(format!("the reason has {n} characters, and the limit is {}", limits::REASON_CHARS))
        }
        _ => plain("the reason", text, usize::MAX),
    }
);

fn unique() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}

impl OpId {
    pub fn random() -> Self {
        Self(unique())
    }
}

impl CreditId {
    pub fn random() -> Self {
        Self(unique())
    }
}

impl EntryId {
    pub fn random() -> Self {
        Self(unique())
    }
}

impl OrderKey {
    /// From the shop's idempotency key, which may be long, or absent.
    pub fn digest(idempotency_key: &[u8]) -> Self {
        Self(hex::encode(&Sha256::digest(idempotency_key)[..8]))
    }
}

/// Avoids `Uuid::now_v7`, which makes a system call for each id. After the timestamp come 32 random bits that are fixed
/// per process and millisecond, a 16-bit counter, and 32 more random bits.
fn time_ordered() -> uuid::Uuid {
    static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static COUNT: AtomicU16 = AtomicU16::new(0);
    let millis = chrono::Utc::now().timestamp_millis().unsigned_abs();
    let mut rest = [0; 10];
    rest[..8].copy_from_slice(&SECRET.hash_one(millis).to_be_bytes());
    rest[4..6].copy_from_slice(&COUNT.fetch_add(1, Relaxed).to_be_bytes());
    rest[6..].copy_from_slice(&rand::random::<[u8; 4]>());
    uuid::Builder::from_unix_timestamp_millis(millis, &rest).into_uuid()
}

impl OrderId {
    /// The prefix leads back to the bucket, so an order can be found before the ledger has it.
    pub fn random(key: &BucketKey) -> Self {
        let tag = key.sale.tag().to_be_bytes();
        let unique = time_ordered();
        let mut digits = [0; 44];
        // This cannot fail, as the lengths match. `hex::encode` works per character, which is too slow under load.
        hex::encode_to_slice([&tag[..], &key.bucket.to_be_bytes(), unique.as_bytes()].concat(), &mut digits).ok();
        Self(String::from_utf8_lossy(&digits).into_owned())
    }

    /// The tag of the sale, and the bucket, that issued this id.
    pub fn origin(&self) -> Option<(u32, BucketNo)> {
        u32::from_str_radix(self.0.get(..8)?, 16).ok().zip(BucketNo::from_str_radix(self.0.get(8..12)?, 16).ok())
    }
}

/// The id without the UUID's last 48 bits. A bucket's ids from one process and millisecond mostly share this prefix.
/// Redis stores the prefixes of in-flight orders, which under load is much cheaper than storing each id.
pub fn stem(order: &str) -> &str {
    order.get(..32).unwrap_or(order)
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BucketKey {
    pub sale: SaleId,
    pub bucket: BucketNo,
}

impl SaleId {
    /// For a sale that Stockroom runs, whose id goes into Redis hash tags and URL paths.
    pub fn for_new_sale(text: &str) -> Result<Self, InvalidId> {
        match text.chars().find(|c| c.is_control() || c.is_whitespace() || "{}:/\\?#%*".contains(*c)) {
            Some(c) => Err(InvalidId(format!("the sale id contains {c:?}, which would break a Redis key or a URL"))),
            None if !text.is_empty() && text.chars().all(|c| c == '.') => {
                Err(InvalidId("a sale id of dots alone would break a URL".into()))
            }
            None => text.parse(),
        }
    }

    /// The prefix of this sale's order ids. Two sales can have the same tag.
    pub fn tag(&self) -> u32 {
        crc32fast::hash(self.0.as_bytes())
    }

    /// Compares in natural order: `sku-2` comes before `sku-10`.
    pub fn natural(&self, other: &Self) -> std::cmp::Ordering {
        alphanumeric_sort::compare_str(&self.0, &other.0)
    }

    pub fn bucket(&self, bucket: BucketNo) -> BucketKey {
        BucketKey { sale: self.clone(), bucket }
    }
}

impl fmt::Display for BucketKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.sale, self.bucket)
    }
}

/// A bucket's generation, from 1. Each repair opens the next.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub i64);

/// An entry's place in its bucket's journal, gapless from 1 within an epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seq(pub i64);

impl Seq {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// How many entries this is ahead of `other`.
    pub fn lead_over(self, other: Self) -> i64 {
        (self.0 - other.0).max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sale_ids_that_would_break_a_key_are_refused() {
        for bad in ["", "a{b", "a}b", "a:1", "a b", "a/b", "a\x1b", "..", &"x".repeat(65)] {
            assert!(SaleId::for_new_sale(bad).is_err(), "{bad:?}");
        }
        assert_eq!(SaleId::for_new_sale("限量款-Drop.1").unwrap().as_str(), "限量款-Drop.1");
    }

    #[test]
    fn an_order_id_leads_back_to_its_bucket() {
        let sale: SaleId = "限量款".parse().unwrap();
        let id = OrderId::random(&sale.bucket(4095));
        assert!(id.as_str().is_ascii());
        assert_eq!(id.origin(), Some((sale.tag(), 4095)));
    }

    #[test]
    fn order_ids_differ_lead_to_their_bucket_and_share_a_stem_within_a_millisecond() {
        let sale: SaleId = "drop".parse().unwrap();
        let ids: std::collections::BTreeSet<OrderId> = (0..5_000).map(|_| OrderId::random(&sale.bucket(3))).collect();
        assert_eq!(ids.len(), 5_000);
        assert!(ids.iter().all(|id| id.as_str().len() == 44 && id.origin() == Some((sale.tag(), 3))));
        let distinct = |length: usize| {
            ids.iter().map(|id| &id.as_str()[..length]).collect::<std::collections::BTreeSet<_>>().len()
        };
        assert_eq!(distinct(stem(ids.first().unwrap().as_str()).len()), distinct(24));
    }
}
