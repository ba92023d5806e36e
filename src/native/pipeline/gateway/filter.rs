//! The local filter refuses, without calling Redis, requests that a bucket is known to refuse.
//! A buyer who holds an order must get "duplicate" instead, so it refuses only while it knows all such buyers.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use crate::{
    domain::{
        BucketNo, Millis, Units,
        ids::{Epoch, Seq},
        limits,
        sale::Phase,
        stock::entry::Change,
    },
    native::{pipeline::sale_cache::SaleReading, redis::Refusal},
};

/// An older reading is not used to refuse requests. This limits how long a restock can go unnoticed.
const TRUSTED_FOR: Duration = Duration::from_millis(700);
/// Close to the opening, Redis's clock decides.
const CLOCK_MARGIN: Millis = 100;

pub type Position = (Epoch, Seq);

/// The buyers who may hold an order in the bucket at a journal position. A false match only costs a Redis call.
pub struct Winners {
    pub position: Position,
    hashes: HashSet<u64>,
}

fn hash(buyer: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    buyer.hash(&mut hasher);
    hasher.finish()
}

impl Winners {
    pub fn none(position: Position) -> Self {
        Self { position, hashes: HashSet::new() }
    }

    pub fn add(&mut self, buyer: &str) {
        self.hashes.insert(hash(buyer));
    }

    /// Applies the next journal entry after `position`.
    pub fn follow(&mut self, change: &Change) {
        change.deductions().iter().for_each(|order| self.add(order.1.as_str()));
        self.position.1 = self.position.1.next();
    }
}

/// What was last seen of a bucket.
#[derive(Clone, Copy)]
pub struct BucketReading {
    pub stock: Units,
    pub position: Position,
    pub open: bool,
    pub at: Instant,
}

#[derive(Default)]
pub struct Filter {
    /// The bucket's state after this queue's last call to Redis.
    pub decided: Option<BucketReading>,
    pub winners: Option<Winners>,
}

fn polled(reading: &SaleReading, bucket: BucketNo) -> Option<BucketReading> {
    let sale = reading.sale();
    let state = reading.slots.get(usize::from(bucket))?.state()?;
    if !state.is_sound() {
        return None;
    }
    let now = reading.now + reading.read_at.elapsed().as_millis() as Millis;
    let may_be_open = [now - CLOCK_MARGIN, now + CLOCK_MARGIN]
        .iter()
        .any(|now| Phase::of(&sale.rules, state.pauses, *now) == Phase::Open);
    let open = may_be_open || state.rules_version != sale.rules_version;
    Some(BucketReading { stock: state.stock, position: (state.epoch, state.seq), open, at: reading.read_at })
}

impl Filter {
    pub fn latest(&self, reading: Option<&SaleReading>, bucket: BucketNo) -> Option<BucketReading> {
        let polled = polled(reading?, bucket)?;
        let latest = self.decided.filter(|decided| decided.at > polled.at).unwrap_or(polled);
        (latest.at.elapsed() < TRUSTED_FOR).then_some(latest)
    }

    pub fn knows_winners(&self, bucket_reading: &BucketReading) -> bool {
        self.winners.as_ref().is_some_and(|winners| winners.position == bucket_reading.position)
    }

    /// What Redis would answer, if that is a refusal and is certain.
    pub fn refusal(&self, bucket_reading: &BucketReading, buyer: &str, quantity: Units) -> Option<Refusal> {
        let refusal = bucket_reading.refusal(quantity)?;
        let is_winner = self.winners.as_ref()?.hashes.contains(&hash(buyer));
        (self.knows_winners(bucket_reading) && !is_winner).then_some(refusal)
    }
}

impl BucketReading {
    pub fn refusal(&self, quantity: Units) -> Option<Refusal> {
        if self.open { (quantity > self.stock).then_some(Refusal::Short) } else { Some(Refusal::NotOpen) }
    }

    /// How many requests go to Redis in the next call: a few times what it can still accept.
    pub fn batch_size(&self) -> usize {
        if self.stock > 0 { (self.stock as usize).saturating_mul(2).min(limits::BATCH) } else { limits::BATCH }
    }
}
