//! The audit log against those who would change it.

use std::{fs, thread};

use serde_json::{Value, json};

use crate::{
    approvals::team,
    harness::{BINARY, Database, Output, World, daemon::folder, screen::Screen},
};

on_every_ledger!(each_kind_of_tampering_is_caught_at_its_record, eight_consoles_acting_at_once_keep_one_chain);

fn each_kind_of_tampering_is_caught_at_its_record(database: Database) {
    let world = team(database);
    let seq = world.act("restock drop 50 --key cai")["seq"].as_i64().unwrap();
    world.act("pause drop --key ben");
    let sound = world.json("audit verify");
    let checkpoint = format!("{}:{}", sound["records"], sound["head"].as_str().unwrap());
    world.sql("CREATE TABLE honest AS SELECT * FROM stockroom_audit");
    let swap = format!(
        "UPDATE stockroom_audit SET seq = 0 WHERE seq = {seq}; UPDATE stockroom_audit SET seq = {seq} WHERE seq = {next}; \
         UPDATE stockroom_audit SET seq = {next} WHERE seq = 0",
        next = seq + 1
    );
    for tampering in [
        format!("UPDATE stockroom_audit SET reason = 'another' WHERE seq = {seq}"),
        format!("UPDATE stockroom_audit SET operator = 'ben' WHERE seq = {seq}"),
        format!("DELETE FROM stockroom_audit WHERE seq = {seq}"),
        format!("DELETE FROM stockroom_audit WHERE seq >= {seq}"),
        swap,
    ] {
        tampering.split(';').for_each(|statement| world.sql(statement));
        assert_eq!(world.run("audit verify --json").json(3)["first_bad"], seq, "{tampering}");
        world.sql("DELETE FROM stockroom_audit");
        world.sql("INSERT INTO stockroom_audit SELECT * FROM honest");
    }
    assert_eq!(world.json(&format!("audit verify --checkpoint {checkpoint}"))["checkpoints"], 1);
}

#[test]
fn an_export_is_checked_offline_and_a_tidily_cut_tail_is_caught_by_a_report_or_a_recording() {
    let world = team(Database::Sqlite);
    let export = |name: &str| assert_eq!(world.run(&format!("audit export --output {name}")).code, 0);
    export("short.jsonl");
    let seq = world.act("restock drop 50 --key cai")["seq"].clone();
    export("whole.jsonl");
    let mut watch = world.watch("--record w.rec");
    let is_recorded = || world.run("audit verify --file short.jsonl --checkpoint w.rec").code == 3;
    crate::harness::until("the recording to hold the restock", is_recorded);
    watch.terminate();
    let elsewhere = folder("auditor");
    let offline = |file: &str, more: &[&str]| {
        let mut command = std::process::Command::new(BINARY);
        command.args(["audit", "verify", "--json", "--file"]).arg(world.folder.join(file)).args(more);
        Output::of(command.current_dir(&elsewhere).env_remove("STOCKROOM_CONFIG"))
    };
    assert_eq!(offline("short.jsonl", &[]).json(0)["intact"], true);
    for report in ["r.html", "r.md", "r.csv", "r.json"] {
        assert_eq!(world.run(&format!("report drop --output {report}")).code, 0);
        let path = world.folder.join(report).display().to_string();
        assert_eq!(offline("short.jsonl", &["--checkpoint", &path]).json(3)["first_bad"], seq);
        offline("whole.jsonl", &["--checkpoint", &path]).json(0);
    }
    let whole = fs::read_to_string(world.folder.join("whole.jsonl")).unwrap();
    fs::write(world.folder.join("mailed.jsonl"), format!("\u{feff}{}", whole.replace('\n', "\r\n"))).unwrap();
    offline("mailed.jsonl", &[]).json(0);
    fs::write(world.folder.join("framed.jsonl"), whole.replace(r#""operator":"cai""#, r#""operator":"ben""#)).unwrap();
    assert_eq!(offline("framed.jsonl", &[]).json(3)["first_bad"], seq);
    offline("whole.jsonl", &["--checkpoint", "3:abc123"]).fails(2, "all 64 digits");
    offline("stockroom.toml", &[]).fails(2, "does not begin as");
}

#[test]
fn every_honest_credit_is_matched_and_one_made_by_hand_is_not() {
    let world = World::new(Database::MariaDb);
    world.create(8, 4);
    let serve = world.serve_all();
    let orders: Vec<String> = crate::harness::buyers_of(0, 4).take(2).map(|buyer| serve.shop.buy(&buyer)).collect();
    world.settled();
    serve.shop.settle(&orders[0], "cancel");
    let restock = world.act("restock drop 40 --bucket 1")["seq"].clone();
    ["rebalance drop", "withdraw drop 3", "restock drop 9"].iter().for_each(|line| drop(world.act(line)));
    world.settled();
    let credits = world.json("audit verify")["credits"].take();
    assert!(credits["checked"].as_i64() > Some(8) && credits["unmatched"] == json!([]), "{credits}");
    world.sql("UPDATE stockroom_credits SET units = units + 500 WHERE units = 40");
    let found: Value = world.run("audit verify --json").json(3);
    assert!(found["problem"].as_str().unwrap().contains("540 units"), "{restock} {found}");
}

fn eight_consoles_acting_at_once_keep_one_chain(database: Database) {
    let world = team(database);
    thread::scope(|scope| {
        let consoles: Vec<Screen> = (0..8).map(|n| Screen::open(&world, ["--key ben", "--key cai"][n % 2])).collect();
        let together = std::sync::Arc::new(std::sync::Barrier::new(consoles.len()));
        for (mut console, together) in consoles.into_iter().zip(std::iter::repeat(together)) {
            console.shows("1,000 total").press("r").press("1\r\rrush\r").shows("y confirm");
            scope.spawn(move || {
                together.wait();
                console.press("y").shows("Audit record").press("\rr1\r\rrush\r").shows("y confirm");
                console.press("y").shows("Audit record");
            });
        }
    });
    let restocks = world.json("audit list").as_array().unwrap().iter().filter(|op| op["action"] == "restock").count();
    assert_eq!((restocks, world.redis.stock("drop", 4)), (16, 1_016));
    assert_eq!(world.json("audit verify")["intact"], true);
}
