//! `demo`, `load` and `drill`.

use std::{net::TcpStream, process::Command};

use serde_json::json;

use crate::harness::{
    BINARY, Database, Output, World,
    daemon::{Daemon, folder, words},
    kafka::KAFKA,
    screen::Screen,
    until,
};

#[test]
fn a_newcomer_breaks_the_demo_and_cures_it() {
    let home = folder("demo");
    let mut demo = Screen::start(&home, "demo", &[("TMPDIR", home.to_str().unwrap())]);
    demo.shows("built-in cluster");
    let mut demo = demo.resized(80, 24);
    demo.shows("Every unit is accounted for").shows("sells out in");
    for (fault, diagnosis) in [("L", "Messages were lost"), ("E", "Redis was edited"), ("F", "Redis lost data")] {
        demo.press(fault).shows(diagnosis);
        crate::harness::pause(1_000);
        demo.press("x")
            .shows("y confirm")
            .press("y")
            .shows("Audit record")
            .press("\r")
            .shows("Every unit is accounted for");
    }
    demo.press("S").shows("The writers have stopped").press("S").shows("Every unit is accounted for");
    let mut demo = demo.resized(180, 48);
    assert_eq!(demo.press("q").exit_code(), 0);

    let farewell = demo.shows("Report on it").text().replace(BINARY, "");
    let command = |label: &str| farewell.lines().find_map(|line| line.strip_prefix(label)).unwrap().to_owned();
    let review = command("Review it:");
    let report = command("Report on it:");
    Screen::start(&home, &review, &[]).shows("REVIEW").press("]]]]").shows("console-drop");
    assert_eq!(Output::of(Command::new(BINARY).args(words(&report)).current_dir(&home)).code, 0);
    let page = std::fs::read_to_string(home.join("report.html")).unwrap();
    assert!(
        ["The books balance", "The audit log is intact", "Resolved after", "<svg"]
            .iter()
            .all(|part| page.contains(part)),
        "{page}"
    );
}

#[test]
fn a_headless_demo_can_be_joined_and_leaves_no_child() {
    let folder = folder("demo");
    let run = |line: &str| {
        Output::of(Command::new(BINARY).args(words(line)).current_dir(&folder).env_remove("STOCKROOM_CONFIG"))
    };
    let line =
        [vec![BINARY.into()], words(&format!("demo --headless --no-traffic --dir . --kafka {}", KAFKA.brokers()))]
            .concat();
    for killed in [true, false] {
        let mut demo = Daemon::start(&line, &folder, "KILL", |_| {});
        until("a ready demo", || demo.log().contains("Ready"));
        run("demo --headless --dir .").fails(1, "running");
        run("restock sneaker-41 5 --reason test --yes --json").json(0);
        assert_eq!(run("status sneaker-41 --json").json(0)["sales"][0]["redis_stock"], 505);
        let config: toml::Table = std::fs::read_to_string(folder.join("stockroom.toml")).unwrap().parse().unwrap();
        if killed {
            drop(demo);
        } else {
            assert_eq!(demo.terminate(), 0);
        }
        until("no Redis", || {
            TcpStream::connect(config["redis"]["url"].as_str().unwrap().trim_start_matches("redis://")).is_err()
        });
    }
}

#[test]
fn the_demo_leaves_a_teams_own_config_alone() {
    let world = World::new(Database::Sqlite);
    world.run("demo --headless --dir .").fails(1, "not a demo's");
    assert_eq!(world.json("status")["sources"]["ledger"]["state"], "up");
}

#[test]
fn load_reports_what_the_ledger_then_holds() {
    let mut world = World::new(Database::Postgres);
    world.create(300, 2);
    let serve = world.serve_all();
    world.configure("gateway.listen = '192.0.2.1:8080'");
    world.run("load").fails(2, "not on loopback");
    world.configure(&format!("gateway.listen = '127.0.0.1:{}'", serve.shop.port));
    let result = world.json("load --requests 1000 --rate 500");
    assert_eq!(
        json!([result["requests"], result["answers"]["accepted"], result["funnel"]["redis"]["passed"]]),
        json!([1_000, 300, 300])
    );
    assert!(
        result["answers"]["duplicate"].as_i64() > Some(0)
            && result["latency_ms"]["p99"].as_f64() >= result["latency_ms"]["p50"].as_f64()
    );
    let sale = world.assert_sound();
    assert!(sale["paid"] == result["paid"] && (1..300).contains(&sale["paid"].as_i64().unwrap()), "{sale}");
    assert!(world.json("load --requests 1000000 --rate 100 --duration 500ms")["requests"].as_i64() < Some(100));
}

#[test]
fn every_drill_alerts_and_ends_balanced() {
    let results = Output::of(Command::new(BINARY).args(["drill", "--json"])).json(0);
    let wanted = [
        ("source_down", "Redis lost data"),
        ("unpersisted_age", "writers have stopped"),
        ("unpersisted_age", "ledger is slow"),
        ("halted", "The ledger went back"),
        ("primary_changed", "selling resumes by itself"),
        ("process_frozen", "is frozen"),
    ];
    for (index, (rule, diagnosis)) in wanted.into_iter().enumerate() {
        let result = &results[index];
        assert!(
            result["balanced"] == true
                && result["alerts"].to_string().contains(rule)
                && result["diagnosis"].to_string().contains(diagnosis),
            "{result}"
        );
    }
}
