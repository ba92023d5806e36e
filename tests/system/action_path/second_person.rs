//! An approval covers one plan, for those who were party to it, for a time.

use serde_json::json;

use super::{assert_log_is_sound, operation, team};
use crate::{
    approvals::{ask, latest},
    harness::{Database, World, screen::Screen, until},
};

on_every_ledger!(unapproved_units_add_up_for_each_operator_and_sale);

/// An approved withdrawal of 10 that found no stock, in a sale that has stock again. Returns the request's number.
fn failed_withdrawal(world: &World) -> i64 {
    let seq = ask(world, "withdraw drop 10 --key cai --op-id take");
    world.act("withdraw drop 20 --key ada --emergency recall");
    world.try_act(&format!("approve {seq} --key ben --op-id yes")).fails(1, "nothing was withdrawn");
    world.act("restock drop 100 --key ada");
    assert_eq!(operation(world, "take")["outcome"], "failed");
    seq
}

/// Requests expire by the ledger's clock, so a later one shows when an earlier approval has run out.
fn wait_out_approvals(world: &World) {
    ask(world, "withdraw drop 6 --key eve --op-id clock");
    until("a request to expire", || operation(world, "clock")["outcome"] == "refused");
}

#[test]
fn the_id_of_an_approval_lets_nobody_else_set_it_going() {
    let world = team(Database::Sqlite, "withdraw=5 loosen=on");
    let seq = failed_withdrawal(&world);
    for (verb, who) in [("reject", "dee"), ("approve", "dee"), ("approve", "ada"), ("reject", "ben")] {
        let refusal = world.try_act(&format!("{verb} {seq} --key {who} --op-id yes"));
        assert_eq!(world.redis.stock("drop", 2), 100, "{verb} by {who}");
        refusal.fails(1, "another decision");
        assert_eq!(json!([latest(&world)["operator"], latest(&world)["outcome"]]), json!([who, "refused"]));
    }
    world.act(&format!("approve {seq} --key ben --op-id yes"));
    assert_eq!((world.redis.stock("drop", 2), &operation(&world, "take")["repeats"][0]["by"]), (90, &json!("ben")));
    assert_log_is_sound(&world);
}

#[test]
fn an_approved_operation_that_failed_is_for_its_two_people_and_expires() {
    let world = team(Database::Sqlite, "withdraw=5 expires=15s");
    let seq = failed_withdrawal(&world);
    world.try_act("withdraw drop 10 --key eve --op-id take").fails(1, "not yours to use");
    wait_out_approvals(&world);
    for line in ["withdraw drop 10 --key cai --op-id take".into(), format!("approve {seq} --key ben --op-id yes")] {
        world.try_act(&line).fails(1, "has expired");
    }
    assert_eq!(world.redis.stock("drop", 2), 100);
    assert_log_is_sound(&world);
}

#[test]
fn what_is_half_done_when_its_approval_expires_is_finished_by_a_second_person() {
    let world = team(Database::Sqlite, "withdraw=5 expires=10s");
    let seq = ask(&world, "withdraw drop 10 --key cai --op-id take");
    world.redis.run("HINCRBY stockroom:{drop:1}:state stock 1");
    assert_eq!(world.try_act(&format!("approve {seq} --key ben")).json(1)["outcome"], "partial");
    world.redis.run("HINCRBY stockroom:{drop:1}:state stock -1");
    wait_out_approvals(&world);
    for who in ["cai", "eve"] {
        world.try_act(&format!("withdraw drop 10 --key {who} --op-id take")).fails(1, "needs a second person");
    }
    world.act("withdraw drop 10 --key ada --op-id take");
    assert_eq!(world.redis.stock("drop", 2), 10);
    assert_log_is_sound(&world);
}

#[test]
fn a_limit_that_changed_after_the_preview_is_not_loosened_by_confirming() {
    let world = team(Database::Sqlite, "withdraw=5 loosen=on");
    let mut console = Screen::open(&world, "--key cai");
    console.shows("20 total").press("s").press("max_quantity=8\rtighter\r").shows("10 → 8");
    world.act("set drop max_quantity=1 --key ada");
    console.press("y");
    until("its outcome", || latest(&world)["operator"] == "cai" && latest(&world)["outcome"] != "in_doubt");
    assert_eq!(world.act("set drop max_quantity=5 --dry-run")["preview"]["changes"][0]["before"], "1");
    console.shows("changed since the preview, from 10 to 1");
    assert_eq!(latest(&world)["outcome"], "refused");
}

#[test]
fn an_approval_is_refused_once_its_plan_is_out_of_date() {
    let world = team(Database::Sqlite, "loosen=on repair=on");
    let loosening = ask(&world, "set drop max_quantity=20 --key cai");
    world.act("set drop max_quantity=1 --key ada");
    world.try_act(&format!("approve {loosening} --key ben")).fails(1, "max_quantity changed since the preview");
    let [first, second] = [(); 2].map(|()| ask(&world, "repair drop --bucket 0 --key cai"));
    world.act(&format!("approve {first} --key ben"));
    world.try_act(&format!("approve {second} --key ben")).fails(1, "repairs changed since the preview");
    world.act(&format!("reject {second} --key ben"));
    assert_log_is_sound(&world);
}

#[test]
fn a_resume_does_not_end_a_pause_that_its_author_never_saw() {
    let world = World::new(Database::Sqlite);
    world.create(20, 2);
    world.act("pause drop");
    let mut console = Screen::open(&world, "");
    console.shows("20 total").press("P").press("all clear\r").shows("paused → open");
    ["resume drop", "pause drop"].iter().for_each(|line| drop(world.act(line)));
    console.press("y").shows("changed since the preview");
    assert_eq!(world.sale()["phase"], "paused");
}

fn unapproved_units_add_up_for_each_operator_and_sale(database: Database) {
    let world = team(database, "restock=500 withdraw=5");
    world.act("sale create other --stock 1 --key ada");
    world.act("restock drop 300 --key cai");
    world.act("restock drop 200 --key cai");
    let waiting = world.try_act("restock drop 500 --key cai");
    assert!(waiting.code == 1 && waiting.err.contains("unapproved units of drop to 1,000 within 1h"), "{waiting:?}");
    world.act(&format!("approve {} --key ben", waiting.json(1)["seq"]));
    ask(&world, "restock drop 1 --key cai");
    for line in ["restock other 500 --key cai", "restock drop 500 --key ben"] {
        world.act(line);
    }
    let withdrawal = world.act("withdraw drop 5 --key cai")["seq"].take();
    ask(&world, &format!("undo {withdrawal} --key cai"));

    let at_once = || world.try_act("restock drop 200 --key eve").code;
    let codes = std::thread::scope(|scope| [(); 5].map(|()| scope.spawn(at_once)).map(|run| run.join().unwrap()));
    assert_eq!((codes.iter().filter(|code| **code == 0).count(), world.redis.stock("drop", 2)), (2, 1_915));

    let shorter = ask(&world, "approvals set window=1s --key ada");
    world.act(&format!("approve {shorter} --key ben"));
    until("the window to pass", || world.act("restock drop 500 --key cai --dry-run")["needs_approval"].is_null());
    world.act("restock drop 500 --key cai");
    assert_log_is_sound(&world);
}
