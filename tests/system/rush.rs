//! The opening rush: exactly the stock sells, and nothing raises a false alarm meanwhile.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::harness::{
    Database, World,
    buyers::{accepted, numbered},
    buyers_of, pause,
    proxy::{Wire, through},
    screen::Screen,
    until,
};

on_every_ledger!(twenty_thousand_attempts_on_five_thousand_units_give_five_thousand_orders);

fn attempts() -> Vec<String> {
    (0..20_000).map(|n| format!("u{}", if n % 10 == 9 { n - 4 } else { n })).collect()
}

fn twenty_thousand_attempts_on_five_thousand_units_give_five_thousand_orders(database: Database) {
    let world = World::new(database);
    world.create(5_000, 16);
    let serve = world.serve_all();
    let answers = serve.shop.rush(attempts());
    let mut orders = HashMap::new();
    for (buyer, answer) in attempts().into_iter().zip(&answers) {
        assert!(
            matches!(answer.is(), (202, "accepted") | (409, "duplicate") | (410, "sold_out") | (503, "retry")),
            "{answer:?}"
        );
        if matches!(answer.code, 202 | 409) {
            assert_eq!(*orders.entry(buyer).or_insert(answer.id()), answer.id());
        }
    }
    assert_eq!((accepted(&answers), orders.len()), (5_000, 5_000));
    world.assert_sound();
    assert_eq!((world.live_orders(), world.redis.stock("drop", 16)), (5_000, 0));
    world.status_when("every request counted", |status| status["sales"][0]["funnel"]["rate_limit"]["passed"] == 20_000);
    until("trimmed journals", || {
        (0..16).all(|b| world.redis.ask::<i64>(&format!("XLEN stockroom:{{drop:{b}}}:journal")) <= 16)
    });
}

#[test]
fn two_hundred_reconciliations_during_a_rush_find_no_drift() {
    let world = World::new(Database::MariaDb);
    world.create(5_000, 16);
    let serve = world.serve_all();
    let runs = AtomicUsize::new(0);
    let mut console = Screen::open(&world, "");
    console.shows("Every unit is accounted for");
    std::thread::scope(|scope| {
        let reconcile = || {
            while runs.fetch_add(1, Relaxed) < 200 {
                assert_eq!(world.json("reconcile drop")["verdict"], "balanced");
            }
        };
        let checkers = [scope.spawn(reconcile), scope.spawn(reconcile)];
        // The rush is paced by the checks, so that every one of them runs while stock is moving.
        let mut waiting = attempts().into_iter();
        for (round, buyer) in
            numbered("c", 100_000).iter().enumerate().take_while(|_| checkers.iter().any(|c| !c.is_finished()))
        {
            let due = (runs.load(Relaxed) * 30).saturating_sub(20_000 - waiting.len());
            serve.shop.rush(waiting.by_ref().take(due.max(1)));
            if let Some(answer) = Some(serve.shop.order(buyer)).filter(|answer| answer.code == 202 && round % 3 == 0) {
                serve.shop.settle(&answer.id(), "cancel");
            }
            let verdict = console.text().lines().nth(1).unwrap().to_owned();
            assert!(!verdict.contains("CRIT"), "{verdict}");
            pause(20);
        }
        serve.shop.rush(waiting);
    });
    assert_eq!(world.assert_sound()["sold"], 5_000);
    assert!(world.count("SELECT COUNT(*) FROM stockroom_reconciliations") >= 200);
}

#[test]
fn ten_units_in_32_buckets_go_to_ten_buyers() {
    let world = World::new(Database::Postgres);
    world.create(10, 32);
    let serve = world.serve_all();
    let mut waiting: Vec<String> = (22..32).map(|bucket| buyers_of(bucket, 32).next().unwrap()).collect();
    assert_eq!(serve.shop.order(&waiting[0]).is(), (503, "retry"));
    until("ten orders", || {
        pause(1_000);
        waiting.retain(|buyer| match serve.shop.order(buyer).is() {
            (202, _) => false,
            other => (assert_eq!(other, (503, "retry")), true).1,
        });
        waiting.is_empty()
    });
    assert_eq!(world.assert_sound()["sold"], 10);
    until("sold out", || serve.shop.order("late").is() == (410, "sold_out"));
}

#[test]
fn a_refresh_makes_no_more_round_trips_for_more_buckets_and_reads_no_order() {
    let round_trips = |buckets: u32| {
        let mut world = World::new(Database::Postgres);
        let redis = Default::default();
        let ledger = Default::default();
        world.create(10_000, buckets);
        world.sql("ALTER TABLE stockroom_orders RENAME TO elsewhere");
        world.configure(&format!(
            "redis.url = '{}'\nledger.url = '{}'",
            through(&world.redis.url(), &redis),
            through(&world.ledger, &ledger)
        ));
        assert_eq!(world.sale()["redis_stock"], 10_000);
        (Wire::requests(&redis), Wire::requests(&ledger))
    };
    let few = round_trips(2);
    let many = round_trips(512);
    // A large pipeline can arrive in a few more packets, and the pool may open one more connection.
    assert!(many.0 <= few.0 + 20 && many.1 <= few.1 + 20, "{few:?} {many:?}");
}
