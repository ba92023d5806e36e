//! A run says what it came to, over however many sales, in whichever language it is read.

use serde_json::{Value, json};

use super::{assert_log_is_sound, operation, team};
use crate::{
    approvals::ask,
    harness::{Database, World, screen::Screen},
};

/// A withdrawal of 10 that got 5 from bucket 0, and none from bucket 1. Returns its number.
fn half_a_withdrawal(world: &World) -> i64 {
    let seq = ask(world, "withdraw drop 10 --key cai --op-id take");
    world.redis.run("HINCRBY stockroom:{drop:1}:state stock 3");
    world.try_act(&format!("approve {seq} --key ben")).fails(1, "repeat it with --op-id take");
    let record = operation(world, "take");
    assert_eq!(json!([record["outcome"], record["detail"]["result"]["units"]]), json!(["partial", 5]));
    seq
}

#[test]
fn a_partial_withdrawal_is_finished_after_a_repair_and_takes_no_unit_twice() {
    for repairs_both in [false, true] {
        let world = team(Database::MariaDb, "withdraw=5 loosen=on");
        let _serve = world.serve_all();
        half_a_withdrawal(&world);
        assert_eq!(world.try_act("withdraw drop 10 --key cai --op-id take").json(1)["result"]["units"], 5);
        assert!(world.json("report drop")["concerns"].to_string().contains("only partly carried out"));
        if repairs_both {
            world.redis.run("HINCRBY stockroom:{drop:0}:state stock 1");
        }
        world.act("repair drop --key cai");
        assert_eq!(world.act("withdraw drop 10 --key cai --op-id take")["result"]["units"], 10);
        assert_eq!((world.assert_sound()["total"].take(), world.redis.stock("drop", 2)), (json!(10), 10));
        assert_log_is_sound(&world);
    }
}

#[test]
fn a_partial_withdrawal_is_undone_by_what_it_took_and_is_then_not_finished_too() {
    let world = team(Database::Sqlite, "withdraw=5 loosen=on");
    let seq = half_a_withdrawal(&world);
    world.redis.run("HINCRBY stockroom:{drop:1}:state stock -3");
    assert_eq!(world.act(&format!("undo {seq} --key cai"))["summary"], "Added 5 units to drop.");
    world.try_act("withdraw drop 10 --key cai --op-id take").fails(1, "undone already");
    let _serve = world.serve_all();
    assert_eq!((world.assert_sound()["total"].take(), world.redis.stock("drop", 2)), (json!(20), 20));
    assert_log_is_sound(&world);
}

#[test]
fn a_withdrawal_that_redis_lost_before_it_was_booked_is_not_put_back() {
    let world = World::new(Database::Sqlite);
    world.create(20, 1);
    let seq = world.act("withdraw drop 5")["seq"].take();
    world.redis.run("FLUSHALL");
    world.act("repair drop");
    world.try_act(&format!("undo {seq}")).fails(1, "neither store shows");
    assert_eq!(world.redis.stock("drop", 1), 20);
}

#[test]
fn a_pause_that_redis_refused_is_not_called_paused() {
    let world = World::new(Database::Sqlite);
    world.create(20, 2);
    world.redis.run("ACL SETUSER default -hset");
    let refused = world.try_act("pause drop --op-id halt");
    refused.fails(1, "Redis can go on selling");
    assert!(!refused.out.contains("Paused") && operation(&world, "halt")["outcome"] == "partial", "{refused:?}");
    assert!(world.act("set drop max_quantity=2")["summary"].as_str().unwrap().contains("Redis does not have"));
    world.redis.run("ACL SETUSER default +hset");
    assert_eq!(world.act("pause drop")["summary"], "Paused drop.");
    assert_eq!(world.redis.ask::<i64>("HGET stockroom:{drop:1}:state pauses"), 1);
}

#[test]
fn one_operation_names_many_sales_and_is_listed_under_each() {
    let world = World::new(Database::Sqlite);
    ["a", "b", "c"].iter().for_each(|sale| drop(world.act(&format!("sale create {sale} --stock 5 --buckets 1"))));
    let phases = || -> Vec<Value> {
        let mut sales = world.json("status")["sales"].as_array().unwrap().clone();
        sales.sort_by_key(|sale| sale["id"].to_string());
        sales.iter().map(|sale| sale["phase"].clone()).collect()
    };
    world.try_act("pause a none").fails(1, "no sale none");
    let seq = world.act("pause c a a --op-id two")["seq"].take();
    assert_eq!(world.act("pause a c --op-id two")["repeated"], true);
    assert_eq!(phases(), ["paused", "open", "paused"]);
    world.act(&format!("undo {seq}"));
    assert_eq!(phases(), ["open"; 3]);
    for (sale, is_listed) in [("a", true), ("b", false), ("c", true)] {
        let listed = world.json(&format!("audit list --sale {sale}")).to_string();
        assert_eq!([listed.contains("Paused a, c."), listed.contains("Resumed a, c.")], [is_listed; 2], "{sale}");
        let reported = world.json(&format!("report {sale}"))["actions"].take();
        let has = |action: &str| {
            reported.as_array().unwrap().iter().any(|one| one["action"] == action && one["outcome"] == "done")
        };
        assert_eq!([has("pause"), has("undo")], [is_listed; 2], "{sale}");
    }
    assert_eq!(operation(&world, "two")["detail"]["sales"], json!(["a", "c"]));
    assert_log_is_sound(&world);
}

#[test]
fn what_a_chinese_console_records_reads_in_english_elsewhere_and_the_other_way_round() {
    let world = team(Database::Sqlite, "withdraw=5");
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 3");
    let mut console = Screen::open(&world, "--key cai --language zh-CN");
    console.shows("总览").shows("drop");
    for (keys, preview, result) in [
        (["r", "7\rwhy\r"], "补货 7 件", "审计记录"),
        (["w", "6\rwhy\r"], "另一人", "approve"),
        (["p", "why\r"], "→", "已暂停 drop"),
        (["n", "drop2\r5\r\r\rwhy\r"], "→", "审计记录"),
        (["c", "\r"], "→", "审计记录"),
    ] {
        console.press(keys[0]).press(keys[1]).shows(preview).press("y").shows(result).press("\r").press("1");
    }
    let mut viewer = Screen::open(&world, "--key dee --language zh-CN");
    viewer.shows("drop2").press("p").press("why\r").shows("y ").press("y").shows("✖");

    let written =
        ["audit export", "audit list", "report drop --kept --format md", "findings list", "reconcile drop --history"];
    for text in written.map(|line| world.run(line).out) {
        assert!(!text.chars().any(|c| ('\u{3000}'..='\u{9fff}').contains(&c)), "{text}");
    }
    let page = world.run("report drop --kept --format md").out;
    assert!(page.contains("Added 7 units to drop") && page.contains("Redis was edited"), "{page}");
    world.act("restock drop 1234 --key ada");
    console.press("6").shows("1,234 件");
}
