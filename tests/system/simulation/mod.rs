//! A seeded simulation of the whole pipeline, on the real scripts, ledger code and stores. docs/testing.md has the method.

mod actor;
mod checkers;
mod corruptions;
mod network;
mod roles;
mod run;
mod witness;

use std::time::{Duration, Instant};

use rand::RngExt;

use self::run::{Run, Tally};

const QUICK_BATCH: &str = "0-5";

fn simulate(seed: u64) -> Run {
    let mut run = Run::new(seed);
    for may_lose_data in [false, run.random.random_bool(0.7)] {
        run.storm(300, may_lose_data);
        run.recover();
        run.corrupt();
    }
    run.sell_out();
    run
}

#[test]
fn the_invariants_hold_through_every_fault() {
    let setting = |name: &str| std::env::var(name).ok();
    let seeds = setting("STOCKROOM_SEEDS").unwrap_or(QUICK_BATCH.into());
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let limit =
        setting("STOCKROOM_SIMULATE_FOR").map_or(Duration::MAX, |span| humantime::parse_duration(&span).unwrap());
    let (started, mut tally) = (Instant::now(), Tally::new());
    for seed in (first.parse().unwrap()..=last.parse().unwrap()).take_while(|_| started.elapsed() < limit) {
        simulate(seed).tally.iter().for_each(|(what, count)| *tally.entry(what.clone()).or_default() += count);
        println!("seed {seed} passed");
    }
    tally.iter().for_each(|(what, count)| println!("{count:>9} {what}"));
    assert!(tally["steps"] > 0);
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
        let repair = run.operation("repair", serde_json::json!({ "bucket": 0 }));
        let index = run.start(roles::Job::Act(repair));
        run.step_until(index, |rows| rows.epochs[0] == epoch);
    }
    for fence_and_epoch in [[2, 2], [0, 3]] {
        run.step_until(0, |_| false);
        assert_eq!(["fence", "epoch"].map(|field| run.checkers.buckets[0].state[field]), fence_and_epoch);
    }
    run.expect_balance();
}
