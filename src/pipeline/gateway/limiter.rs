//! One sale's rate limits in one process.

use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroU32,
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use crate::domain::sale::rules::Rates;

/// Keys are hashed and are forgotten once their allowance is full again, so memory follows the
/// last two seconds of requests and not the number of buyers.
pub struct Limiter {
    pub rates: Rates,
    by_key: [Option<DefaultKeyedRateLimiter<u64>>; 4],
    hasher: RandomState,
}

impl Limiter {
    pub fn new(rates: Rates) -> Self {
        let limiter = |rate: u32| NonZeroU32::new(rate).map(|rate| RateLimiter::keyed(Quota::per_second(rate)));
        Self {
            rates,
            by_key: [rates.buyer, rates.device, rates.ip, rates.sale].map(limiter),
            hasher: RandomState::new(),
        }
    }

    /// The sale's limit comes last, so that a buyer who is over theirs does not use it up.
    pub fn admits(&self, buyer: &str, device: Option<&str>, ip: Option<&str>) -> bool {
        self.by_key.iter().zip([Some(buyer), device, ip, Some("")]).all(|pair| match pair {
            (Some(limiter), Some(key)) => limiter.check_key(&self.hasher.hash_one(key)).is_ok(),
            _ => true,
        })
    }

    pub fn forget_idle(&self) {
        for limiter in self.by_key.iter().flatten().filter(|limiter| !limiter.is_empty()) {
            limiter.retain_recent();
            if limiter.is_empty() {
                limiter.shrink_to_fit();
            }
        }
    }
}
