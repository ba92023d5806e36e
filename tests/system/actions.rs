//! The action path: previews, refusals, exactly once, and the audit log.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::harness::{
    Database, Output, World,
    buyers::numbered,
    kafka::KAFKA,
    proxy::{Wire, through},
    unique, until,
};

on_every_ledger!(
    a_restock_killed_at_any_step_counts_once,
    a_changed_or_cut_audit_log_is_caught,
    warm_up_happens_once_however_many_race
);

fn outcomes(world: &World) -> Vec<String> {
    let brief =
        |record: &Value| format!("{} {}", record["action"].as_str().unwrap(), record["outcome"].as_str().unwrap());
    world.json("audit list").as_array().unwrap().iter().map(brief).collect()
}

/// Kills the command after each of its requests to a store in turn, and then repeats it. Returns how many runs there were.
fn killed_at_every_step(
    world: &mut World,
    stride: usize,
    line: impl Fn(usize) -> String,
    check: impl Fn(&World, usize),
) -> usize {
    let wire = Arc::<Wire>::default();
    world.configure(&format!(
        "redis.url = '{}'\nledger.url = '{}'",
        through(&world.redis.url(), &wire),
        through(&world.ledger, &wire)
    ));
    for run in 1.. {
        let line = format!("{} --op-id {}", line(run), unique("op-"));
        let was_cut = world.kill_after(&wire, run * stride, &line);
        world.act(&line);
        check(world, run);
        if !was_cut {
            return run;
        }
    }
    unreachable!()
}

fn a_restock_killed_at_any_step_counts_once(database: Database) {
    let mut world = World::new(database);
    world.create(10, 2);
    let check = |world: &World, run: usize| assert_eq!(world.redis.stock("drop", 2), 10 + 7 * run as i64);
    let runs = killed_at_every_step(&mut world, 1, |_| "restock drop 7".into(), check);
    let _serve = world.serve_all();
    assert!(runs > 3 && world.assert_sound()["total"] == 10 + 7 * runs, "{runs} runs");
    assert_eq!(outcomes(&world)[1..=runs], vec!["restock done"; runs]);
    assert_eq!(world.json("audit verify")["intact"], true);
}

#[test]
fn a_repair_a_withdrawal_and_a_warm_up_survive_being_killed() {
    let mut world = World::new(Database::Postgres);
    world.create(100, 1);
    let serve = world.serve_all();
    serve.shop.rush(numbered("u", 10));
    world.settled();
    let stock_is = |world: &World, sale: &str, units: i64| assert_eq!(world.redis.stock(sale, 1), units);
    killed_at_every_step(&mut world, 17, |_| "repair drop --bucket 0".into(), |world, _| stock_is(world, "drop", 90));
    assert_eq!(serve.shop.order("u3").code, 409);
    killed_at_every_step(
        &mut world,
        7,
        |_| "withdraw drop 1".into(),
        |world, run| stock_is(world, "drop", 90 - run as i64),
    );
    killed_at_every_step(
        &mut world,
        9,
        |run| format!("sale create s{run} --stock 5 --buckets 1"),
        |world, run| stock_is(world, &format!("s{run}"), 5),
    );
    world.assert_sound();
    world.status_when("every sale balanced", |status| {
        status["sales"].as_array().unwrap().iter().all(|sale| sale["verdict"] == "balanced")
    });
}

fn warm_up_happens_once_however_many_race(database: Database) {
    let world = World::new(database);
    let codes = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| world.try_act("sale create drop --stock 100").code))
            .map(|run| run.join().unwrap())
    });
    assert!(codes.contains(&0) && world.redis.stock("drop", 8) == 100, "{codes:?}");
    let serve = world.serve_all();
    serve.shop.rush(numbered("u", 30));
    world.settled();
    drop(serve);
    world.json("init");
    world.try_act("sale create drop --stock 100").fails(1, "exists already");
    let _restarted = world.serve_all();
    assert_eq!(world.assert_sound()["redis_stock"], 70);
}

fn a_changed_or_cut_audit_log_is_caught(database: Database) {
    let world = World::new(database);
    world.create(10, 1);
    Output::of(world.command("restock drop 5 --yes --json --reason").arg("补货 🙂 'x' \x1b[2J")).json(0);
    assert_eq!(world.json("audit list")[1]["reason"], "补货 🙂 'x' \x1b[2J");
    assert!(!world.run("audit list").out.contains('\x1b'));
    assert_eq!(world.json("audit verify")["records"], 4);
    world.sql("DELETE FROM stockroom_audit WHERE seq = 4");
    assert_eq!(world.run("audit verify --json").json(3)["first_bad"], 4);
    assert_eq!(outcomes(&world)[1], "restock in_doubt");
    world.sql("UPDATE stockroom_audit SET reason = 'other' WHERE seq = 2");
    assert_eq!(world.run("audit verify --json").json(3)["first_bad"], 2);
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let world = World::new(Database::Sqlite);
    world.create(10, 2);
    for (line, code, cause) in [
        ("restock drop 0", 2, "from 1 to"),
        ("restock drop -5", 2, "from 1 to"),
        ("restock drop 1.5", 2, "not a whole number"),
        ("restock none 5", 1, "no sale none"),
        ("restock drop 5 --bucket 2", 1, "buckets 0 to 1"),
        ("restock drop 1000000000", 1, "at most"),
        ("withdraw drop 11", 1, "only 10"),
        ("sale create a{b} --stock 5", 2, "would break"),
        ("sale create b --stock 5 --buckets 4097", 2, "4,096"),
        ("sale create b --stock 5 --opens-at 01/02/2030", 2, "year first"),
        ("sale create b --stock 5 --closes-at 2001-01-01T00:00Z", 1, "has passed"),
        ("set drop speed=1", 2, "no setting"),
        ("set drop alert.queue_lag=1", 2, "--all"),
        ("pause none", 1, "no sale none"),
        ("undo 99", 1, "no action"),
        ("--record r.rec pause drop", 2, "for the console and for watch"),
        ("--read-only restock drop 5", 1, "read-only"),
    ] {
        world.try_act(line).fails(code, cause);
    }
    Output::of(world.command("restock drop 5 --yes --reason").arg("  ")).fails(2, "reason is empty");
    world.run("restock drop 5 --reason test").fails(1, "--yes");
    world.run("status none").fails(1, "no sale none");
    assert_eq!(
        world.act("restock drop 5 --dry-run")["preview"]["changes"][0],
        json!({ "what": "total", "before": "10", "after": "15" })
    );
    assert_eq!((world.redis.stock("drop", 2), &world.sale()["total"]), (10, &json!(10)));
    assert_eq!(outcomes(&world).iter().filter(|outcome| outcome.ends_with("refused")).count(), 9);
}

#[test]
fn an_operation_id_is_for_one_request() {
    let world = World::new(Database::Sqlite);
    world.create(10, 2);
    assert_eq!([(); 2].map(|()| world.act("restock drop 5 --op-id a")["repeated"].take()), [false, true]);
    world.try_act("restock drop 6 --op-id a").fails(1, "other arguments");
    world.try_act("withdraw drop 5 --op-id a").fails(1, "other arguments");
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| world.act("restock drop 100 --op-id b")))));
    assert_eq!((world.redis.stock("drop", 2), &world.sale()["total"]), (115, &json!(115)));
}

#[test]
fn a_read_only_reconciliation_stores_nothing() {
    let world = World::new(Database::Sqlite);
    world.create(10, 2);
    assert_eq!(world.json("reconcile drop --read-only")["verdict"], "balanced");
    assert_eq!((outcomes(&world).len(), world.json("reconcile drop --history")), (1, json!([])));
}

#[test]
fn undo_compensates_once_and_refuses_a_conflict() {
    let world = World::new(Database::Sqlite);
    world.create(10, 2);
    let serve = world.serve_all();
    let seq = |line: &str| world.act(line)["seq"].take();
    for line in ["restock drop 5", "withdraw drop 4", "pause --all", "set drop max_quantity=2 alert.lost.owner=ops"] {
        let done = seq(line);
        world.act(&format!("undo {done}"));
        world.try_act(&format!("undo {done}")).fails(1, "undone already");
    }
    let sale = world.assert_sound();
    assert_eq!((&sale["total"], &sale["phase"]), (&json!(10), &json!("open")));
    until("the old limit", || serve.shop.order_with(json!({ "buyer": "ann", "quantity": 3 })).code == 202);

    let set = seq("set drop pay_within=1h");
    let restock = seq("restock drop 5");
    world.act("set drop pay_within=2h");
    world.act("withdraw drop 10");
    world.try_act(&format!("undo {set}")).fails(1, "conflicts");
    world.try_act(&format!("undo {restock}")).fails(1, "only 2");

    let silences = ["drift", "lost", "lost --for 0s"].map(|rule| seq(&format!("alerts silence {rule}")));
    assert!(world.act(&format!("undo {}", silences[0]))["summary"].as_str().unwrap().contains("Ended the silence"));
    world.try_act(&format!("undo {}", silences[1])).fails(1, "conflicts");
    world.try_act(&format!("undo {}", silences[2])).fails(1, "silence the alert again");
}

#[test]
fn a_warm_up_is_not_finished_under_other_rules() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    world.redis.run("HSET stockroom:{drop:0}:state fence 1");
    world.try_act("sale create drop --stock 10 --buckets 1 --pay-within 1h").fails(1, "exists already");
    world.create(10, 1);
    assert_eq!(world.sale()["verdict"], "balanced");
}

#[test]
fn pause_rebalance_and_close_do_what_they_say() {
    let mut world = World::new(Database::Sqlite);
    world.configure("keeper.rebalance = false");
    world.create(8, 4);
    let serve = world.serve_all();
    world.act("pause drop");
    assert_eq!(serve.shop.order("ann").is(), (403, "not_open"));
    world.act("resume drop");
    let order = serve.shop.order("ann").id();
    world.act("restock drop 93 --bucket 1");
    world.act("rebalance drop");
    assert!(world.settled()["buckets"].as_array().unwrap().iter().all(|bucket| bucket["redis_stock"] == 25));
    let statement = world.act("sale close drop")["result"]["statement"].take();
    assert_eq!((&statement["total"], &statement["sold"], &statement["unsold"]), (&json!(101), &json!(1), &json!(100)));
    assert_eq!((serve.shop.order("bob").code, serve.shop.settle(&order, "pay").code), (403, 200));
}

#[test]
fn a_wrong_address_is_named_and_its_password_is_not() {
    let closed = crate::harness::daemon::free_port();
    let mut world = World::uninitialised(format!("postgres://app:hunter2@127.0.0.1:{closed}/sale"), &KAFKA.brokers());
    world.configure(&format!("redis.url = 'redis://:hunter2@127.0.0.1:{closed}'"));
    for (line, code) in [
        ("init", 1),
        ("status", 0),
        ("status --json", 0),
        ("doctor", 3),
        ("reconcile drop", 1),
        ("pause drop --reason x -y", 1),
    ] {
        let Output { code: exit, out, err } = world.run(line);
        let said = out + &err;
        assert!(
            exit == code && said.contains(&format!("127.0.0.1:{closed}")) && !said.contains("hunter2"),
            "{line}: {exit} {said}"
        );
    }
    let spooled = std::process::Command::new("grep")
        .args(["-r", "hunter2", "spool"])
        .current_dir(&world.folder)
        .status()
        .unwrap();
    assert_eq!(spooled.code(), Some(1));
    world.configure("ledger.url = 'oracle://x'");
    world.run("status").fails(2, "must start with");
}
