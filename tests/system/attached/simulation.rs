//! A seeded shop whose consumer drops, duplicates and acknowledges early, held against what really happened.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::{Value, json};
use stockroom::internals::Attached;

use crate::harness::{
    Database, block,
    foreign::{Kind, SALE, Shop, brief},
};

const STEPS: usize = 60;

struct Simulation {
    shop: Shop,
    stockroom: Attached,
    dice: StdRng,
    /// A buyer for each message that the consumer has yet to take.
    waiting: Vec<u32>,
    booked: BTreeSet<u32>,
    /// Accepted, with whether a message was sent.
    accepted: std::collections::BTreeMap<u32, bool>,
    excess: i64,
    total: i64,
}

impl Simulation {
    fn act(&self, action: &str, mut request: Value) -> Value {
        request["sale"] = SALE.into();
        block(self.stockroom.act(action, &request)).unwrap()
    }

    fn missing(&self, was_sent: bool) -> Vec<u32> {
        let accepted = self.accepted.iter().filter(|(_, sent)| **sent == was_sent).map(|(buyer, _)| *buyer);
        accepted.filter(|buyer| !self.booked.contains(buyer) && !self.waiting.contains(buyer)).collect()
    }

    /// It looks for a row before it writes one, so the shop's own duplicates count once.
    fn consume(&mut self, most: usize, is_faulty: bool) {
        let mut consumer = self.shop.consumer.lock().unwrap();
        let mut buyers = consumer.take(most);
        assert_eq!(
            buyers,
            self.waiting.drain(..buyers.len()).collect::<Vec<u32>>(),
            "a message that nobody should have sent"
        );
        buyers.retain(|buyer| !(is_faulty && self.dice.random_bool(0.15)) && self.booked.insert(*buyer));
        if is_faulty && self.dice.random_bool(0.4) {
            consumer.acknowledge();
            block(self.stockroom.follow()).unwrap();
        }
        self.shop.book(&buyers);
        block(self.stockroom.follow()).unwrap();
        consumer.acknowledge();
    }

    fn check(&self) {
        let named = |buyers: Vec<u32>, cure: &str| {
            let names: BTreeSet<String> = buyers.iter().map(u32::to_string).collect();
            (!names.is_empty()).then(|| json!(["undersell", names.len(), names, cure]))
        };
        let kind = if self.excess > 0 { "oversell" } else { "undersell" };
        let off = (self.excess != 0).then(|| json!([kind, self.excess.abs(), [], "repair"]));
        let truth: Value = [off, named(self.missing(true), "replay"), named(self.missing(false), "repair")]
            .into_iter()
            .flatten()
            .collect();
        assert_eq!(brief(&self.act("reconcile", json!({ "occasion": "manual" }))["result"]), truth);
    }

    fn replay(&mut self) {
        let lost = self.missing(true);
        assert_eq!(self.act("replay", json!({}))["result"]["messages"], lost.len());
        self.waiting.extend(lost);
    }

    fn repair(&mut self) {
        self.act("repair", json!({}));
        self.missing(false).iter().for_each(|buyer| _ = self.accepted.remove(buyer));
        self.excess = 0;
    }

    fn step(&mut self) {
        let some = self.dice.random_range(1..6);
        match self.dice.random_range(0..30) {
            0..9 => {
                let buyers = self.shop.sell(some);
                self.accepted.extend(buyers.iter().map(|buyer| (*buyer, true)));
                self.waiting.extend(buyers);
            }
            9..19 => self.consume(some as usize, true),
            19 => self.accepted.extend(self.shop.accept(1).into_iter().map(|buyer| (buyer, false))),
            20..22 => {
                let again: Vec<u32> = self
                    .accepted
                    .iter()
                    .rev()
                    .filter(|(_, sent)| **sent)
                    .take(some as usize)
                    .map(|(buyer, _)| *buyer)
                    .collect();
                self.shop.send(&again);
                self.waiting.extend(again);
            }
            22 => {
                // While an edit stands, a new loss may look like a return, and is held back. The drawn shops cover that.
                self.check();
                let units = self.dice.random_range(-9..10);
                self.shop.add_to_redis(units);
                self.excess += units;
                self.check();
                self.repair();
            }
            23..25 => {
                let is_restock = self.dice.random_bool(0.5);
                self.act(if is_restock { "restock" } else { "withdraw" }, json!({ "units": some }));
                self.total += i64::from(some) * if is_restock { 1 } else { -1 };
            }
            25 => self.replay(),
            26 => self.repair(),
            _ => self.check(),
        }
    }
}

fn simulate(seed: u64) {
    println!("seed {seed}");
    let total = 400;
    let mut shop = Shop::new(Kind::Stream, Database::Postgres.fresh(), total);
    shop.world.configure("attach = { grace = '100ms', free_after = '100ms', flow = 'redis-first' }");
    shop.map_queue("idempotent = true");
    let stockroom =
        block(async { Attached::open(&shop.world.folder.join("stockroom.toml"), &shop.world.folder) }).unwrap();
    let dice = StdRng::seed_from_u64(seed);
    let mut run = Simulation {
        shop,
        stockroom,
        dice,
        waiting: Vec::new(),
        booked: BTreeSet::new(),
        accepted: Default::default(),
        excess: 0,
        total,
    };
    (0..STEPS).for_each(|_| run.step());
    run.check();
    run.replay();
    run.repair();
    run.waiting.extend(run.shop.sell(1_000));
    run.consume(10_000, false);
    assert_eq!((run.booked.len() as i64, run.shop.stock(), run.shop.ledger_stock()), (run.total, 0, 0));
}

#[test]
/// No finding is false, no loss is missed, and no cure oversells.
fn the_invariants_hold_for_an_attached_shop() {
    crate::simulation::seeds(2).for_each(simulate);
}
