//! A seeded simulation of the whole pipeline, on the real scripts, ledger code and stores. docs/testing.md has the method.

mod actor;
mod checkers;
mod corruptions;
mod network;
mod reader;
mod recovery;
mod roles;
mod rollbacks;
mod run;
mod storm;
mod witness;

use std::time::{Duration, Instant};

use rand::RngExt;
use serde_json::json;
use stockroom::internals::KeeperJob;

use self::{
    roles::Job,
    run::{Run, Tally},
};
use crate::harness::buyers_of;

fn simulate(seed: u64) -> Run {
    let mut run = Run::new(seed);
    for may_lose_data in [false, run.random.random_bool(0.7)] {
        run.storm(300, may_lose_data);
        run.recover();
        run.corrupt();
    }
    run.sell_out();
    for order in run.checkers.rows.orders.values() {
        *run.tally.entry(format!("order: {} {}", order.status, order.refund)).or_default() += 1;
    }
    run
}

/// Those that the environment names, for as long as it says, or else the first few.
pub fn seeds(few: u64) -> impl Iterator<Item = u64> {
    let setting = |name: &str| std::env::var(name).ok();
    let seeds = setting("STOCKROOM_SEEDS").unwrap_or(format!("0-{}", few - 1));
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let limit =
        setting("STOCKROOM_SIMULATE_FOR").map_or(Duration::MAX, |span| humantime::parse_duration(&span).unwrap());
    let started = Instant::now();
    (first.parse().unwrap()..=last.parse().unwrap()).take_while(move |_| started.elapsed() < limit)
}

#[test]
fn the_invariants_hold_through_every_fault() {
    let mut tally = Tally::new();
    for seed in seeds(6) {
        simulate(seed).tally.iter().for_each(|(what, count)| *tally.entry(what.clone()).or_default() += count);
        println!("seed {seed} passed");
    }
    tally.iter().for_each(|(what, count)| println!("{count:>9} {what}"));
    assert!(
        ["steps", "order: refunded restocked", "order: refunded written_off"]
            .iter()
            .all(|what| tally.contains_key(*what))
    );
}

#[test]
fn a_seed_gives_the_same_run_twice() {
    let [first, second] = [6, 6].map(|seed| simulate(seed).trace.clone());
    let parting = first.iter().zip(&second).position(|(first, second)| first != second);
    assert_eq!(parting.map(|at| (&first[at.saturating_sub(5)..=at], &second[at])), None);
    assert_eq!(first.len(), second.len());
}

#[test]
fn a_repair_that_was_overtaken_does_not_open_its_bucket() {
    let mut run = Run::new(0);
    for epoch in [2, 3] {
        let repair = run.operation("repair", json!({ "bucket": 0 }));
        let index = run.start(Job::Act(repair));
        run.step_until(index, |rows| rows.epochs[0] == epoch);
    }
    for fence_and_epoch in [[2, 2], [0, 3]] {
        run.step_until(0, |_| false);
        assert_eq!(["fence", "epoch"].map(|field| run.checkers.buckets[0].state[field]), fence_and_epoch);
    }
    run.expect_balance();
}

#[test]
fn a_sale_under_repair_is_not_taken_for_one_that_is_warming_up() {
    let mut run = Run::new(0);
    let repair = run.operation("repair", json!({ "bucket": 0 }));
    let index = run.start(Job::Act(repair));
    while run.checkers.buckets[0].state["fence"] == 0 {
        run.step(index);
    }
    let stock = run.checkers.opening_stock;
    let buckets = run.buckets;
    let again = format!("sale create drop --stock {stock} --buckets {buckets} --reason again --yes");
    run.world.run(&again).fails(1, "exists already");
}

/// A storm seldom gets further ahead of a lost message than the tail that a journal keeps anyway.
#[test]
fn a_lost_message_outlasts_a_long_run_of_trimming() {
    let mut run = Run::new(1);
    run.act("restock", json!({ "units": 40, "bucket": 0 }));
    run.deliver();
    let lost = run.random.random_range(0..10);
    for (nth, buyer) in buyers_of(0, run.buckets as u32).take(40).enumerate() {
        run.alone(Job::Deduct(0, vec![run.attempt(&buyer, 1)], false));
        run.publish();
        if nth == lost {
            run.network.drop_one(&mut run.random).unwrap();
        }
        // The keeper comes late, so that it finds much to trim at once.
        if nth % 30 == 29 {
            run.alone(Job::Keep(KeeperJob::Trim));
        }
        run.deliver();
    }
    run.recover();
}
