//! The local filter: refuses, without asking Redis, requests that a bucket is known to turn away.
//! A buyer who holds an order must hear "duplicate" instead, so it refuses only while it knows them all.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use crate::{
    arbiter::Refusal,
    domain::{
        BucketNo, Millis, Units,
        ids::{Epoch, Seq},
        limits,
        sale::Phase,
        stock::entry::Change,
    },
    pipeline::sale_cache::Standing,
};

/// Older knowledge refuses nobody, which bounds how long a restock can go unnoticed.
const TRUSTED_FOR: Duration = Duration::from_millis(700);
/// Close to the opening, Redis's clock decides.
const CLOCK_MARGIN: Millis = 100;

pub type Position = (Epoch, Seq);

/// Everyone who may hold an order in the bucket as of a position. One too many only costs a call to Redis.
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

    /// Takes in the entry that follows its position.
    pub fn follow(&mut self, change: &Change) {
        change.deductions().iter().for_each(|order| self.add(order.1.as_str()));
        self.position.1 = self.position.1.next();
    }
}

/// What was last seen of a bucket.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub stock: Units,
    pub position: Position,
    pub open: bool,
    pub at: Instant,
}

#[derive(Default)]
pub struct Filter {
    /// From this lane's own last call.
    pub decided: Option<Sighting>,
    pub winners: Option<Winners>,
}

fn polled(standing: &Standing, bucket: BucketNo) -> Option<Sighting> {
    let sale = standing.sale();
    let state = standing.slots.get(usize::from(bucket))?.state()?;
    if !state.is_sound() {
        return None;
    }
    let now = standing.now + standing.read_at.elapsed().as_millis() as Millis;
    let may_be_open = [now - CLOCK_MARGIN, now + CLOCK_MARGIN]
        .iter()
        .any(|now| Phase::of(&sale.rules, state.pauses, *now) == Phase::Open);
    let open = may_be_open || state.rules_version != sale.rules_version;
    Some(Sighting { stock: state.stock, position: (state.epoch, state.seq), open, at: standing.read_at })
}

impl Filter {
    pub fn latest(&self, standing: Option<&Standing>, bucket: BucketNo) -> Option<Sighting> {
        let polled = polled(standing?, bucket)?;
        let latest = self.decided.filter(|decided| decided.at > polled.at).unwrap_or(polled);
        (latest.at.elapsed() < TRUSTED_FOR).then_some(latest)
    }

    pub fn knows_winners(&self, sighting: &Sighting) -> bool {
        self.winners.as_ref().is_some_and(|winners| winners.position == sighting.position)
    }

    /// What Redis would answer, if that is a refusal and is certain.
    pub fn refusal(&self, sighting: &Sighting, buyer: &str, quantity: Units) -> Option<Refusal> {
        let refusal = sighting.refusal(quantity)?;
        let is_winner = self.winners.as_ref()?.hashes.contains(&hash(buyer));
        (self.knows_winners(sighting) && !is_winner).then_some(refusal)
    }
}

impl Sighting {
    pub fn refusal(&self, quantity: Units) -> Option<Refusal> {
        if self.open { (quantity > self.stock).then_some(Refusal::Short) } else { Some(Refusal::NotOpen) }
    }

    /// How many requests go to Redis in the next call: a few times what it can still accept.
    pub fn batch_size(&self) -> usize {
        if self.stock > 0 { (self.stock as usize).saturating_mul(2).min(limits::BATCH) } else { limits::BATCH }
    }
}
