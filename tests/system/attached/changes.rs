//! A restock of another system counts once, wherever it is cut off.

use std::sync::Arc;

use serde_json::json;

use super::{VOUCHER, dianping, figures};
use crate::harness::{
    Database, World, databases,
    proxy::{Wire, through},
    screen::Screen,
    until,
};

fn stocks(world: &World) -> (i64, i64) {
    (
        world.redis.ask(&format!("GET seckill:stock:{VOUCHER}")),
        world.count(&format!("SELECT stock FROM tb_seckill_voucher WHERE voucher_id = {VOUCHER}")),
    )
}

#[test]
fn cut_off_at_any_step_it_is_finished_or_settled_and_never_sent_twice() {
    let mut world = dianping(Database::MariaDb);
    let wire = Arc::<Wire>::default();
    world.configure(&format!(
        "redis.url = '{}'\nledger.urls = ['{}']",
        through(&world.redis.url(), &wire),
        through(&world.ledger, &wire)
    ));
    let mut needed_a_person = 0;
    for run in 1.. {
        let line = format!("restock {VOUCHER} 1 --op-id op-{run}");
        let was_cut = world.kill_after(&wire, run as usize, &line);
        let repeat = world.try_act(&line);
        if repeat.code != 0 {
            repeat.fails(1, "stockroom settle");
            let seq = world.json("audit list").as_array().unwrap().last().unwrap()["seq"].clone();
            world.try_act(&format!("settle {seq}")).fails(1, "Say whether the ledger has the change");
            world.act(&format!(
                "settle {seq} --ledger-has-it {}",
                if stocks(&world).1 == 98 + run { "yes" } else { "no" }
            ));
            world.act(&line);
            needed_a_person += 1;
        }
        assert_eq!(stocks(&world), (98 + run, 98 + run), "run {run}");
        if !was_cut {
            break;
        }
    }
    assert_eq!((needed_a_person, world.json("audit verify")["intact"].take()), (1, json!(true)));
}

#[test]
fn a_restock_that_redis_refuses_is_in_doubt_until_the_console_settles_it() {
    let world = dianping(Database::Postgres);
    world.redis.run("ACL SETUSER default -set (+set ~stockroom:lease:*)");
    world.try_act(&format!("restock {VOUCHER} 10")).fails(1, "in doubt");
    assert_eq!((stocks(&world), world.json("audit list")[0]["outcome"].take()), ((98, 108), json!("in_doubt")));
    world.redis.run("ACL SETUSER default +set");
    let mut console = Screen::open(&world, "");
    console.shows("Run settle on each such action").press("6").shows("in doubt").press("z").press("\r\rfinishing\r");
    console.shows("110.").press("y").shows("Added 10 units").press("\r").shows("Every unit is accounted for.");
    assert_eq!((stocks(&world), world.json("audit list")[0]["outcome"].take()), ((108, 108), json!("done")));
}

#[test]
fn a_restock_that_redis_refuses_halfway_leaves_no_trace_and_the_repeat_adds_it() {
    let world = dianping(Database::Sqlite);
    let only_the_marker = "-set (+set ~stockroom:*)";
    let only_the_counter = "-set (+set ~seckill:* ~stockroom:lease:*)";
    for (run, rights) in (1..).zip([only_the_marker, only_the_counter]) {
        let line = format!("restock {VOUCHER} 10 --op-id op-{run}");
        world.redis.run(&format!("ACL SETUSER default {rights}"));
        world.try_act(&line).fails(1, "in doubt");
        world.redis.run("ACL SETUSER default clearselectors allkeys +set");
        assert_eq!(stocks(&world), (88 + 10 * run, 98 + 10 * run));
        world.act(&line);
        assert_eq!(stocks(&world), (98 + 10 * run, 98 + 10 * run));
    }
}

#[test]
fn a_marker_of_the_first_release_is_not_taken_for_the_units() {
    let world = dianping(Database::Sqlite);
    let marker = format!("stockroom:op:{{seckill:stock:{VOUCHER}}}:old");
    let line = format!("restock {VOUCHER} 10 --op-id old");
    world.redis.run(&format!("SET {marker} 10"));
    world.try_act(&line).fails(1, "otherwise delete that key");
    world.redis.run(&format!("DEL {marker}"));
    world.act(&line);
    assert_eq!(stocks(&world), (108, 108));
}

#[test]
fn a_replay_whose_commit_gets_no_answer_is_in_doubt() {
    let mut world = dianping(Database::Postgres);
    // The trigger runs during COMMIT, and waits there for a lock that the test holds.
    world.sql(
        "CREATE TABLE outbox (state TEXT); INSERT INTO outbox VALUES ('failed');
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER stall AFTER UPDATE ON outbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()",
    );
    world.configure(r#"attach.outbox.replay = "UPDATE outbox SET state = 'new' WHERE state = 'failed'""#);
    let mut holder = databases::connect(&world.ledger).unwrap();
    databases::execute(&mut holder, "SELECT pg_advisory_lock(7)");
    world.try_act(&format!("replay {VOUCHER}")).fails(1, "in doubt");
    assert_eq!(world.json("audit list")[0]["outcome"], "in_doubt");
    databases::execute(&mut holder, "SELECT pg_advisory_unlock(7)");
    until("the commit to land", || world.count("SELECT COUNT(*) FROM outbox WHERE state = 'new'") == 1);
}

#[test]
fn settling_credits_nothing_to_a_redis_that_was_reloaded_meanwhile() {
    let world = dianping(Database::Sqlite);
    world.redis.run("ACL SETUSER default -set (+set ~stockroom:lease:*)");
    world.try_act(&format!("restock {VOUCHER} 10")).fails(1, "in doubt");
    world.redis.run("ACL SETUSER default +set");
    world.redis.run(&format!("SET seckill:stock:{VOUCHER} 108"));
    assert!(world.act("settle 1 --dry-run").to_string().contains("Redis has 108 left, and the ledger 108."));
    world.act("settle 1 --redis-has-it");
    assert_eq!((stocks(&world), world.json("audit list")[0]["outcome"].take()), ((108, 108), json!("done")));
}

#[test]
fn a_restock_creates_no_key_and_other_actions_say_what_they_need() {
    let world = dianping(Database::Sqlite);
    world.redis.run(&format!("DEL seckill:stock:{VOUCHER}"));
    for (action, cause) in [
        ("restock <sale> 5", "never creates"),
        ("replay <sale>", "set [attach.outbox] replay"),
        ("pause <sale>", "it is missing"),
        ("rebalance <sale>", "without [attach]"),
    ] {
        world.try_act(&action.replace("<sale>", VOUCHER)).fails(1, cause);
    }
    world.run("serve").fails(2, "without [attach]");
    assert_eq!(figures(&world, VOUCHER), json!([null, 2, 0, null, 98, 0]));
    world.act(&format!("set {VOUCHER} alert.unpersisted_units=5"));
    world.act("alerts silence queue_lag");
    assert_eq!(world.redis.ask::<Vec<String>>("KEYS seckill:stock:*"), ["seckill:stock:9007199254740992"]);
}

#[test]
fn it_is_approved_watched_reviewed_and_reported_like_our_own() {
    let world = dianping(Database::MariaDb);
    world.enrol(&[("ada", "admin"), ("cai", "operator")]);
    world.act("approvals set restock=10 --key ada");
    let mut watch = world.watch("--record w.rec");
    let before = stocks(&world);
    let seq = crate::approvals::ask(&world, &format!("restock {VOUCHER} 50 --key cai"));
    assert_eq!(stocks(&world), before);
    world.act(&format!("approve {seq} --key ada"));
    assert_eq!(stocks(&world), (before.0 + 50, before.1 + 50));
    let report = format!("report {VOUCHER} --recording w.rec");
    until("the recording to show it", || {
        let mut without_config = world.command(&format!("report {VOUCHER} --json --recording"));
        without_config.arg(world.folder.join("w.rec")).current_dir(crate::harness::daemon::folder("elsewhere"));
        let account = crate::harness::Output::of(&mut without_config).out;
        account.contains(&format!(r#""in_redis": {}"#, before.0 + 50)) && account.contains("Added 50 units")
    });
    watch.terminate();
    let page = world.run(&report).out;
    for part in ["The books balance.", "Approved by ada", "The audit log is intact", "<svg"] {
        assert!(page.contains(part), "{part} is not in {page}");
    }
    Screen::open(&world, "review w.rec").shows("REVIEW").press(">>>> ").press("6").shows("Approved by ada");
}
