//! `attach suggest` on shops that would mislead a guess from names, and `attach` on a terminal.

use serde_json::json;

use super::shapes::shop;
use crate::harness::{Database, World, daemon::folder, foreign::brief, screen::Screen, until};

/// Replaces the world's mappings by the unedited draft, which must have these lines in force and pass `doctor`.
#[track_caller]
pub fn adopt(world: &mut World, lines: &[&str]) -> String {
    world.config.remove("attach");
    world.configure("");
    let draft = world.run("attach suggest").out;
    for line in lines {
        assert!(draft.lines().any(|found| found == *line), "no line {line} in:\n{draft}");
    }
    world.configure(&draft);
    world.configure("attach = { grace = '300ms', free_after = '300ms' }");
    let doctor = world.run("doctor");
    assert_eq!(doctor.code, 0, "{}\n{draft}", doctor.out);
    draft
}

fn findings(world: &World, sale: &str) -> serde_json::Value {
    let output = world.run(&format!("reconcile {sale} --json"));
    assert!([0, 3].contains(&output.code), "{output:#?}");
    brief(&output.json(output.code))
}

fn lua(world: &World, script: &str) {
    let mut link = redis::Client::open(world.redis.url()).unwrap().get_connection().unwrap();
    redis::cmd("EVAL").arg(script).arg(0).exec(&mut link).unwrap();
}

on_every_ledger!(a_draft_is_misled_neither_by_one_off_keys_nor_by_a_catalogue);

fn a_draft_is_misled_neither_by_one_off_keys_nor_by_a_catalogue(database: Database) {
    let mut world = shop(database, &[]);
    let rows: Vec<String> = (1..=9)
        .map(|n| format!("({n}, 'k-{n}00000', {}, 1, 3, '{}')", 500 + n, if n == 9 { "Cancelled" } else { "Paid" }))
        .collect();
    world.sql(&format!(
        "DROP TABLE promo; DROP TABLE orders;
         CREATE TABLE goods (id BIGINT PRIMARY KEY, stock INT, price INT);
         CREATE TABLE users (id BIGINT PRIMARY KEY, password VARCHAR(40), login_count INT);
         CREATE TABLE offer (id BIGINT PRIMARY KEY, goods_id BIGINT, per_user INT, issued INT, rest INT);
         CREATE TABLE purchase (id BIGINT PRIMARY KEY, request_no VARCHAR(20), member_id BIGINT, offer_id BIGINT, goods_id BIGINT, state VARCHAR(12));
         CREATE UNIQUE INDEX once ON purchase (request_no);
         INSERT INTO goods VALUES (1, 95, 91), (2, 40, 5), (3, 91, 5); INSERT INTO users VALUES (1, 'hunter2', 91);
         INSERT INTO offer VALUES (1, 3, 1, 100, 92), (2, 1, 1, 40, 40); INSERT INTO purchase VALUES {}",
        rows.join(", ")
    ));
    lua(
        &world,
        "redis.call('MSET', 'o:n1', 91, 'o:n2', 40, 'price:1', 91)
         for n = 1, 600 do redis.call('SET', 'stock_session:' .. redis.sha1hex(n), n) end
         for n = 1, 10 do
           local id = 'k-' .. n .. '00000'
           redis.call('MSET', 'got:1:' .. (500 + n), n == 9 and 0 or 1, 'rate:1:' .. (500 + n), 1, 'mq:processed:' .. id, 1)
           redis.call('XADD', 'q', '*', 'body', cjson.encode({ type = 'new', req = id, item = 3, which = 1, who = 500 + n }))
         end
         redis.call('XADD', 'q', '*', 'body', cjson.encode({ type = 'undo', req = 'k-900000', item = 3, which = 1, who = 509 }))",
    );
    world.redis.run("XREADGROUP GROUP g c NOACK STREAMS q >");
    world.redis.run("XGROUP CREATE q stats 0");
    let draft = adopt(
        &mut world,
        &[
            r#"stock = { key = "o:n<sale>" }"#,
            r#"buyers = { key = "got:<sale>:<buyer>" }"#,
            r#"clear_before_replay = [{ key = "mq:processed:<order>" }]"#,
            r#"stock = "SELECT rest FROM offer WHERE id = <sale>""#,
            r#"total = "SELECT issued FROM offer WHERE id = <sale>""#,
            r#"placed = "SELECT request_no FROM purchase WHERE request_no IN (<orders>)""#,
            r#"order = { id = "body.req", sale = "body.which", buyer = "body.who", where = { "body.type" = "new" } }"#,
            r#"# group = "stats""#,
            "# o:n1 holds 91, and the ledger has 92 left of sale 1.",
        ],
    );
    assert!(!draft.contains("hunter2") && !draft.contains("stock_session"), "{draft}");
    assert_eq!((findings(&world, "1")[0][2].take(), findings(&world, "2")), (json!(["510"]), json!([])));
}

#[test]
fn a_draft_finds_sharded_tables_keys_by_code_and_messages_of_plain_text() {
    let mut world = shop(Database::MariaDb, &[]);
    world.sql("DROP TABLE orders; INSERT INTO promo VALUES (8, 'SPRING', 'base', 0), (9, 'FALL', 'vip', 30)");
    for n in ["00", "01"] {
        world.sql(&format!(
            "CREATE TABLE `order_{n}` (user_id BIGINT, promo_id BIGINT, status INT COMMENT '0=new, 1=paid, 2=cancelled', UNIQUE (promo_id, user_id));
             INSERT INTO order_{n} VALUES (1{n}, 7, 0), (2{n}, 7, 1)"
        ));
    }
    world.redis.run("HSET stock SPRING:vip 9 FALL:vip 30");
    world.redis.run("SET soldout:8 true");
    for buyer in [100, 101, 200, 201, 300] {
        world.redis.run(&format!("XADD q * m {buyer}|SPRING|vip"));
        world.redis.run(&format!("ZADD buyers:7 1 {buyer}"));
    }
    world.redis.run("XREADGROUP GROUP g c NOACK STREAMS q >");
    adopt(
        &mut world,
        &[
            r#"sales = "SELECT id, code, tier FROM promo""#,
            r#"stock = { key = "stock", field = "<code>:<tier>", missing = "sold-out" }"#,
            r#"sold_out = { key = "soldout:<sale>" }"#,
            r#"tables = ["00", "01"]"#,
            r#"sold = "SELECT COUNT(*) FROM order_<table> WHERE promo_id = <sale> AND status >= 0 AND status NOT IN (2)""#,
        ],
    );
    assert_eq!(
        (findings(&world, "7"), findings(&world, "8")),
        (json!([["undersell", 1, ["300"], "replay"]]), json!([]))
    );
}

#[test]
fn a_draft_finds_buckets_and_comments_out_what_it_cannot_confirm() {
    let mut world = shop(Database::Sqlite, &[]);
    world.config.remove("attach");
    world.configure("");
    let draft = world.run("attach suggest").out;
    assert!(draft.contains("no number is named after a row") && !draft.contains("\nstock ="), "{draft}");
    world.redis.run("MSET stock:7:0 4 stock:7:1 6 buckets:7 2");
    let lines = [r#"stock = { key = "stock:<sale>:<bucket>" }"#, r#"buckets = { key = "buckets:<sale>" }"#];
    let draft = adopt(&mut world, &lines);
    assert!(draft.contains("# orders has no order yet, so only the names suggest this.\n# sold = "), "{draft}");
}

#[test]
fn attach_asks_for_the_addresses_tries_a_changed_line_and_opens_the_console() {
    let world = shop(Database::Postgres, &[]);
    world.sql("INSERT INTO orders VALUES (101, 7, 1); UPDATE promo SET stock = 9");
    [
        "SET stock:7 9",
        "SADD bought:7 1",
        "XADD q * orderId 101 promoId 7 userId 1",
        "XREADGROUP GROUP g c NOACK STREAMS q >",
    ]
    .iter()
    .for_each(|line| world.redis.run(line));
    world.redis.run("CONFIG SET requirepass p%40ss/w@rd");
    world.run("attach").fails(2, "needs a terminal");
    let home = folder("newcomer");
    let mut terminal = Screen::start(&home, "attach", &[]);
    terminal.shows("Redis's URL [").press(&format!("redis://:hunter2@127.0.0.1:1/?{}\r", "x".repeat(200)));
    terminal.shows("The database's URL [");
    assert!(!terminal.text().contains("hunter2"), "{}", terminal.text());
    drop(terminal);
    let mut terminal = Screen::start(&home, "attach", &[]);
    terminal.shows("Redis's URL [").press(&format!("{}\r", world.redis.url()));
    terminal.shows("Its password").press("p%40ss/w@rd\r");
    terminal.shows("The database's URL").press(&format!("{}\r", world.ledger));
    terminal.shows("Its password").press("\r").shows("The queue that carries").press("\r");
    let mut choose = |shown: &str, keys: &str| {
        until(shown, || terminal.text().rsplit_once(shown).is_some_and(|(_, below)| below.contains("Change it")));
        terminal.press(keys);
    };
    for shown in ["have a stock key", "stock:7 holds 9", "the buyers of 1 of 1", "fits Redis best", "it was not tried"]
    {
        choose(shown, "\r");
    }
    choose("It gives 1 for sale 7", "j\r");
    choose("It gives 1 for sale 7", "\x7f AND user_id > 5\"\r");
    for shown in ["ok ledger sold: 0 in", "who were found in Redis", "by their ids", "a row with the same values"] {
        choose(shown, "\r");
    }
    terminal.shows("It can name: each order that is lost.").shows("Add [attach.ledger] restock next");
    terminal.shows("Open the console?").press("y").shows("9 in Redis").press("q");
    assert_eq!(terminal.exit_code(), 0);
    assert!(!String::from_utf8_lossy(&terminal.raw.lock().unwrap()).contains("w@rd"));
    assert!(std::fs::read_to_string(home.join("stockroom.toml")).unwrap().contains("AND user_id > 5"));
    assert_eq!(Screen::start(&home, "attach", &[]).shows("already has [attach]").exit_code(), 2);
}
