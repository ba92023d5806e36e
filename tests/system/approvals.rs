//! Operators, roles and the second person, from the command line and from keys.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{
    Database, Output, World,
    daemon::{Daemon, own_home, succeed, words},
    screen::Screen,
    until,
};

on_every_ledger!(a_large_restock_waits_for_another_person_and_counts_once, small_restocks_add_up_for_each_operator);

pub fn team(database: Database) -> World {
    let world = World::new(database);
    world.create(1_000, 4);
    world.enrol(&[("ada", "admin"), ("ben", "approver"), ("cai", "operator"), ("dee", "viewer")]);
    world.act("approvals set restock=100 withdraw=0 repair=on loosen=on --key ada");
    world
}

/// Returns the request's number.
pub fn ask(world: &World, line: &str) -> i64 {
    let receipt = world.try_act(line).json(1);
    assert_eq!(receipt["outcome"], "awaiting_approval");
    receipt["seq"].as_i64().unwrap()
}

pub fn latest(world: &World) -> Value {
    world.json("audit list --limit 1")[0].take()
}

fn assert_refused(world: &World, operator: &str, action: &str) {
    let record = latest(world);
    assert_eq!(json!([record["operator"], record["action"], record["outcome"]]), json!([operator, action, "refused"]));
}

fn a_large_restock_waits_for_another_person_and_counts_once(database: Database) {
    let world = team(database);
    world.act("restock drop 100 --key cai");
    let seq = ask(&world, "restock drop 500 --key ben --op-id big");
    assert_eq!(ask(&world, "restock drop 500 --key ben --op-id big"), seq);
    assert_eq!(
        (world.redis.stock("drop", 4), &world.json("approvals list")["waiting"][0]["seq"]),
        (1_100, &json!(seq))
    );
    for (who, cause) in [("ben", "their own request"), ("cai", "needs the role approver")] {
        world.try_act(&format!("approve {seq} --key {who}")).fails(1, cause);
        assert_refused(&world, who, "approve");
    }
    world.act(&format!("approve {seq} --key ada"));
    world.try_act(&format!("approve {seq} --key ada")).fails(1, "an approval counts once");
    assert_refused(&world, "ada", "approve");
    assert_eq!(world.act("restock drop 500 --key ben --op-id big")["repeated"], true);
    world.try_act("restock drop 900 --key ben --op-id big").fails(1, "other arguments");
    assert_eq!(world.redis.stock("drop", 4), 1_600);
    let record = world.json("audit list").as_array().unwrap().iter().find(|op| op["seq"] == seq).unwrap().clone();
    assert_eq!(json!([record["operator"], record["verified"], record["approved_by"]]), json!(["ben", true, "ada"]));
    assert_eq!(world.json("audit verify")["credits"]["unmatched"], json!([]));
}

fn small_restocks_add_up_for_each_operator(database: Database) {
    let world = team(database);
    for line in ["restock drop 60 --key cai", "restock drop 100 --key ben", "restock drop 40 --key cai"] {
        world.act(line);
    }
    ask(&world, "restock drop 1 --key cai");
    assert_eq!(world.redis.stock("drop", 4), 1_200);
}

#[test]
fn nobody_acts_beyond_their_role_or_without_a_key() {
    let world = team(Database::Sqlite);
    for (line, who, action) in [
        ("pause drop", "dee", "pause"),
        ("operators remove dee", "ben", "operators remove"),
        ("approvals set restock=off", "cai", "approvals set"),
    ] {
        world.try_act(&format!("{line} --key {who}")).fails(1, "needs the role");
        assert_refused(&world, who, action);
    }
    world.make_key("stranger", "ed25519");
    for key in ["", "--key stranger"] {
        assert_eq!(world.try_act(&format!("restock drop 1 {key}")).code, 1);
        let record = latest(&world);
        assert!(record["operator"].as_str().unwrap().starts_with("os:") && record["outcome"] == "refused", "{record}");
    }
    let removal = ask(&world, "operators remove cai --key ada");
    world.act(&format!("approve {removal} --key ben"));
    assert_eq!(world.try_act("pause drop --key cai").code, 1);
    assert_eq!((world.redis.stock("drop", 4), &world.json("audit verify")["intact"]), (1_000, &json!(true)));
}

#[test]
fn a_request_can_be_rejected_or_expire_and_a_pause_or_an_emergency_does_not_wait() {
    let world = team(Database::Postgres);
    let rejected = ask(&world, "withdraw drop 5 --key cai");
    world.act(&format!("reject {rejected} --key ben"));
    world.try_act(&format!("approve {rejected} --key ada")).fails(1, "decided already");
    world.act("pause drop --key cai");
    let urgent = world.act("restock drop 200 --key cai --emergency nobody-answers")["seq"].clone();
    let shorter = ask(&world, "approvals set expires=1s --key ada");
    world.act(&format!("approve {shorter} --key ben"));
    let late = ask(&world, "restock drop 300 --key cai");
    until("it to expire", || latest(&world)["outcome"] == "refused");
    world.try_act(&format!("approve {late} --key ben")).fails(1, "expired");
    assert_eq!((world.redis.stock("drop", 4), &world.json("audit verify")["emergencies"]), (1_200, &json!([urgent])));
    assert!(world.run("audit list").out.contains("EMERGENCY: nobody-answers"));
}

#[test]
fn a_loosened_limit_cites_a_load_and_shows_the_way_back() {
    let world = team(Database::Sqlite);
    let serve = world.serve_all();
    world.act("set drop rate.sale=500 --key cai");
    world.json(&format!("load --requests 50 --rate 200 --url http://127.0.0.1:{} --save load.json", serve.shop.port));
    world
        .try_act("set drop rate.sale=900 --evidence stockroom.toml --key cai")
        .fails(2, "is not what `load --save` writes");
    let seq = ask(&world, "set drop rate.sale=900 --evidence load.json --key cai");
    let seen = world.run(&format!("approve {seq} --key ben --reason test --dry-run")).out;
    assert!(
        seen.contains("Evidence: a load of 50 requests on drop") && seen.contains("set drop rate.sale=500"),
        "{seen}"
    );
    world.act(&format!("approve {seq} --key ben"));
    world.act(&format!("undo {seq} --key cai"));
}

#[test]
fn keys_of_each_kind_sign_from_a_file_and_from_an_agent() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    assert_eq!(latest(&world)["verified"], false);
    world.enrol(&[("ada", "admin")]);
    let socket = &own_home(&world.folder)[1].1;
    let _agent = Daemon::start(&words(&format!("ssh-agent -D -a {socket}")), &world.folder, "TERM", |_| {});
    until("the agent", || std::path::Path::new(socket).exists());
    let ssh_add = |argument: &str| {
        succeed(Command::new("ssh-add").arg(argument).current_dir(&world.folder).env("SSH_AUTH_SOCK", socket))
    };
    for kind in ["ed25519", "ecdsa", "rsa"] {
        world.make_key(kind, kind);
        world.try_act(&format!("operators enrol {kind} {kind} --role operator --key ada")).fails(2, "a private key");
        world.act(&format!("operators enrol {kind} {kind}.pub --role operator --key ada"));
        Output::of(world.command("restock drop 1 --reason test --yes --json").env("STOCKROOM_KEY", kind)).json(0);
        ssh_add("-D");
        ssh_add(kind);
        world.act("restock drop 1");
        assert_eq!(json!([latest(&world)["operator"], latest(&world)["verified"]]), json!([kind, true]));
    }
    assert_eq!(world.json("audit verify")["intact"], true);
}

#[test]
fn a_finding_stays_open_after_its_cure_until_it_is_signed_off() {
    let world = team(Database::MariaDb);
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 50");
    (0..2).for_each(|_| drop(world.run("reconcile drop --json --key dee").json(3)));
    let repair = ask(&world, "repair drop --key cai");
    world.act(&format!("approve {repair} --key ben"));
    world.json("reconcile drop --key dee");
    let open = world.json("findings list");
    assert_eq!(json!([open.as_array().unwrap().len(), open[0]["units"]]), json!([1, 50]));
    let sign_off = format!("findings sign-off {}", open[0]["id"].as_str().unwrap());
    world.try_act(&format!("{sign_off} --key dee")).fails(1, "needs the role");
    world.act("operators assign signer dee --key ada");
    let mut console = Screen::open(&world, "--key dee");
    console.press("5").shows("Not signed off: 1").press("Z").press("\rcounted again\r").shows("y confirm");
    console.press("y").shows("Signed off finding");
    assert_eq!(world.json("findings list"), json!([]));
    assert_eq!(world.json("findings list --all")[0]["signed_off"]["by"], "dee");
    world.try_act(&format!("{sign_off} --key ben")).fails(1, "signed off by dee already");
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 50");
    assert!(world.json("report drop")["concerns"].to_string().contains("nobody has signed off: 1"));
    assert!(world.run("reconcile drop").err.contains("not kept"));
    world.run("reconcile drop --json --key dee").json(3);
    world.act(&format!("findings sign-off {} --key dee", world.json("findings list")[0]["id"].as_str().unwrap()));
    assert_eq!(world.json("report drop")["concerns"], json!([]));
}

#[test]
fn a_request_made_in_one_console_is_approved_in_another() {
    let world = team(Database::MariaDb);
    let [mut ben, mut ada, mut dee] = ["ben", "ada", "dee"].map(|who| Screen::open(&world, &format!("--key {who}")));
    // The audit log names ben too, and may be drawn before the console has found whose key it holds.
    until("ben's name in the header", || ben.text().lines().next().is_some_and(|header| header.contains(" ben ")));
    ben.shows("1,000 total").press("d").press("\rmy shift\r").shows("y confirm").press("y");
    ben.shows("Audit record").press("\r");
    dee.shows("on duty: ben").shows("1,000 total").press("p").press("a hunch\r").shows("y confirm").press("y");
    dee.shows("needs the role operator");
    assert_refused(&world, "dee", "pause");

    ben.press("r").press("500\r\rsecond pallet\r").shows("A second person must approve").press("y");
    ben.shows("Nothing has changed yet").press("\r").shows("1 TO APPROVE");
    ben.press("Y").press("mine\r").shows("y confirm").press("y").shows("nobody approves their own request").press("\r");
    assert_refused(&world, "ben", "approve");

    let mut late = Screen::open(&world, "--key ada");
    for console in [&mut ada, &mut late] {
        console.shows("ben: Restock drop with 500 units").press("Y").press("counted\r").shows("1,000 → 1,500");
    }
    ada.press("y").shows("Added 500 units");
    late.press("y").shows("an approval counts once");
    assert_refused(&world, "ada", "approve");

    ben.shows("1,500 total").press("w").press("40\r\rdamaged\r").shows("emergency, press !").press("!");
    ben.shows("Why it cannot wait")
        .press("ada is away\r\r")
        .shows("EMERGENCY: it goes ahead")
        .press("y")
        .shows("Withdrew 40");
    ada.press("\r").press("6").shows("EMERGENCY, with no second person: ada is away");
    assert_eq!(world.redis.stock("drop", 4), 1_460);
}
