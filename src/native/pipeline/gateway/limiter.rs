//! The rate limits. Each gateway tracks every allowance itself, and reads the others' usage several times a second.
//! An allowance is one second, and a request costs 1/rate seconds. Between two syncs a gateway uses only its share
//! of what is left. If the gateways together still exceed the allowance, requests are refused until it has refilled.

use std::{
    collections::HashMap,
    hash::{Hash, Hasher},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use siphasher::sip::SipHasher13;

use crate::domain::{ids::SaleId, sale::rules::Rates};

type Nanos = u64;

pub const SYNC_EVERY: Duration = Duration::from_millis(100);
const ALLOWANCE: Nanos = 1_000_000_000;
const DEEPEST_DEBT: Nanos = 10 * ALLOWANCE;
/// With a smaller share, a gateway that gets all the requests could not reach the rate between two syncs.
const MOST_SHARES: usize = 8;
const SHARDS: usize = 16;

/// Hashed keys, each with what was spent of it.
pub type Spending = Vec<(u64, Nanos)>;

#[derive(Default)]
struct Account {
    /// When the allowance is full again. The entry can then be dropped, so memory depends only on recent requests.
    full_at: Nanos,
    /// What this gateway has used and not yet reported to the others.
    unreported: Nanos,
}

pub struct Limiter {
    shards: [Mutex<HashMap<u64, Account>>; SHARDS],
    gateways: AtomicU64,
    started: Instant,
}

impl Limiter {
    pub fn new() -> Self {
        Self { shards: Default::default(), gateways: AtomicU64::new(1), started: Instant::now() }
    }

    pub fn now(&self) -> Nanos {
        self.started.elapsed().as_nanos() as Nanos
    }

    pub fn share_among(&self, gateways: usize) {
        self.gateways.store(gateways.min(MOST_SHARES) as u64, Relaxed);
    }

    fn spend(&self, key: u64, rate: u32, now: Nanos) -> bool {
        let cost = ALLOWANCE / Nanos::from(rate);
        let gateways = self.gateways.load(Relaxed);
        let mut shard = self.shards[key as usize % SHARDS].lock();
        let account = shard.entry(key).or_default();
        let left = ALLOWANCE.saturating_sub(account.full_at.saturating_sub(now));
        let is_in_share =
            account.unreported == 0 || (account.unreported + cost) * gateways <= left + account.unreported;
        let admits = cost <= left && is_in_share;
        if admits {
            account.full_at = account.full_at.max(now) + cost;
            account.unreported += if gateways > 1 { cost } else { 0 };
        }
        admits
    }

    /// The sale's limit comes last, so that a buyer who is over theirs does not use it up.
    pub fn admits(&self, sale: &SaleId, rates: Rates, [buyer, device, ip]: [Option<&str>; 3], now: Nanos) -> bool {
        let limits = [(rates.buyer, buyer), (rates.device, device), (rates.ip, ip), (rates.sale, Some(""))];
        (0_u8..).zip(limits).all(|(kind, (rate, who))| {
            who.filter(|_| rate > 0).is_none_or(|who| {
                // This hasher gives the same hash in every process.
                let mut hasher = SipHasher13::new();
                (sale.as_str(), kind, who).hash(&mut hasher);
                self.spend(hasher.finish(), rate, now)
            })
        })
    }

    /// Returns the usage not yet reported to the other gateways, and drops the allowances that are full.
    pub fn tell(&self, now: Nanos) -> Spending {
        let mut spending = Spending::new();
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.retain(|key, account| {
                spending.extend((account.unreported > 0).then(|| (*key, std::mem::take(&mut account.unreported))));
                account.full_at > now
            });
            if shard.is_empty() {
                shard.shrink_to_fit();
            }
        }
        spending
    }

    pub fn hear(&self, spending: &Spending, now: Nanos) {
        for (key, spent) in spending {
            let mut shard = self.shards[*key as usize % SHARDS].lock();
            let account = shard.entry(*key).or_default();
            account.full_at = account.full_at.max(now).saturating_add(*spent).min(now + DEEPEST_DEBT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a flood's requests get through in ten seconds, when `busy` of the gateways get one each millisecond.
    fn admitted(rate: u32, gateways: usize, busy: usize) -> u32 {
        let sale: SaleId = "drop".parse().unwrap();
        let rates = Rates { buyer: rate, device: 0, ip: 0, sale: 0 };
        let limiters: Vec<Limiter> = (0..gateways).map(|_| Limiter::new()).collect();
        limiters.iter().for_each(|limiter| limiter.share_among(gateways));
        let mut unheard: Vec<Vec<Spending>> = vec![Vec::new(); gateways];
        let mut admitted = 0;
        for milli in 0..10_000 {
            let now = milli * 1_000_000;
            for (n, limiter) in limiters.iter().enumerate() {
                if (milli as usize + 7 * n).is_multiple_of(100) {
                    let told = limiter.tell(now);
                    (0..gateways).filter(|other| *other != n).for_each(|other| unheard[other].push(told.clone()));
                    unheard[n].drain(..).for_each(|spending| limiter.hear(&spending, now));
                }
                admitted += u32::from(n < busy && limiter.admits(&sale, rates, [Some("ann"), None, None], now));
            }
        }
        admitted
    }

    #[test]
    fn one_gateway_admits_a_burst_of_one_second_and_then_the_rate() {
        assert_eq!([2, 10, 100].map(|rate| admitted(rate, 1, 1)), [21, 109, 1_099]);
    }

    #[test]
    fn many_gateways_admit_about_what_one_does_however_the_flood_is_spread() {
        for (rate, gateways, busy) in [
            (10, 2, 2),
            (10, 10, 10),
            (100, 3, 3),
            (500, 10, 10),
            (10, 10, 1),
            (500, 4, 1),
            (100, 20, 1),
            (100, 20, 20),
        ] {
            let admitted = admitted(rate, gateways, busy);
            assert!(
                (9 * rate..=13 * rate).contains(&admitted),
                "{admitted} at {rate} a second, on {busy} of {gateways}"
            );
        }
    }
}
