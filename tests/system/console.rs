//! Keys typed into the real binary.

use serde_json::json;

use crate::harness::{Database, Output, World, daemon::folder, screen::Screen};

#[test]
fn a_restock_typed_into_the_console_reaches_redis_the_ledger_and_the_audit_log() {
    let world = World::new(Database::MariaDb);
    world.create(1_000, 4);
    let _serve = world.serve_all();
    let mut console = Screen::open(&world, "");
    console.shows("1,000 total").press("r").press("250\r\r").shows("the reason is empty").press("late delivery\r");
    console.shows("1,000 → 1,250");
    assert_eq!(world.redis.stock("drop", 4), 1_000);
    console.press("y").shows("Added 250 units").press("\r").shows("1,250 total").shows("restock +250");
    assert_eq!((world.redis.stock("drop", 4), &world.assert_sound()["ledger_stock"]), (1_250, &json!(1_250)));
    let record = world.json("audit list")[1].take();
    assert_eq!(
        json!([record["action"], record["reason"], record["outcome"]]),
        json!(["restock", "late delivery", "done"])
    );
    console.press("6").shows("The chain is intact").press("/action:restock\r").shows("1,000 → 1,250");
    console.press("u").press("a mistake\r").shows("1,250 → 1,000").press("y").shows("Withdrew 250 units");
    assert_eq!(console.press("\r").press("q").exit_code(), 0);
}

#[test]
fn a_finding_is_one_key_from_its_remedy_and_a_buyer_can_be_found() {
    let world = World::new(Database::Sqlite);
    world.create(100, 1);
    let serve = world.serve_all();
    let mut console = Screen::open(&world, "");
    let order = serve.shop.buy("ann\x1b[2J");
    world.settled();
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 50");
    console
        .shows("Redis was edited")
        .press("c")
        .press("\r")
        .shows("y confirm")
        .press("y")
        .shows("Oversell 50 units")
        .press("\r");
    console
        .shows("50 oversell, 0 undersell")
        .press("\r")
        .shows("149 → 99")
        .press("y")
        .shows("Buckets rebuilt: 1")
        .press("\r");
    console
        .shows("Every unit is accounted for")
        .press("f")
        .press(&format!("{order}\r"))
        .shows("ann\\u{1b}[2J · drop: The order is placed");
}

#[test]
fn production_is_named_and_needs_its_name_typed() {
    let world = World::new(Database::Sqlite);
    world.create(100, 1);
    std::fs::rename(world.folder.join("stockroom.toml"), world.folder.join("stockroom.prod-east.toml")).unwrap();
    let mut console = Screen::open(&world, "--env prod-east");
    console
        .shows("PRODUCTION prod-east")
        .shows("100 total")
        .press(":pause\r")
        .press("drill\r")
        .shows("type prod-east")
        .press("y")
        .press("\r");
    assert_eq!(world.json("--env prod-east status")["sales"][0]["phase"], "open");
    console.press("\x7fprod-east").press("\r").shows("Paused drop");

    let mut prompt = Screen::open(&world, "--env prod-east resume drop --reason over");
    assert_eq!(prompt.shows("type prod-east").press("y\r").exit_code(), 1);
}

#[test]
fn the_locale_chooses_the_language_and_no_color_sends_no_colour() {
    let world = World::new(Database::Sqlite);
    world.create(100, 2);
    Screen::start(&world.folder, "", &[("LANG", "zh_CN.UTF-8")]).shows("总览");
    let mut plain = Screen::start(&world.folder, "--ascii", &[("NO_COLOR", "1")]);
    plain.shows("100 total").press("2").shows("Heat map").press("?").shows("Keys");
    let raw = plain.raw.lock().unwrap().clone();
    assert!(raw.is_ascii() && !String::from_utf8(raw).unwrap().contains("8;5;"));
}

#[test]
fn without_a_config_it_explains_how_to_start() {
    let empty = folder("empty");
    let mut command = std::process::Command::new(crate::harness::BINARY);
    command.current_dir(&empty).env("HOME", &empty).env("XDG_CONFIG_HOME", &empty).env_remove("STOCKROOM_CONFIG");
    Output::of(&mut command).fails(2, "stockroom demo");
    assert!(Output::of(command.args(["completions", "bash"])).out.contains("restock"));
}
