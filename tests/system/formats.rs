//! What is stored keeps its meaning: any buyer id through every store, and the files that a release wrote.

use std::{fs, path::Path, process::Command};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::json;
use sha2::{Digest, Sha256};
use sqlx::{
    AssertSqlSafe, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};
use stockroom::internals::{Attempt, Limit, Message, OrderId, OrderKey, SaleId, Steps};

use crate::harness::{BINARY, Database, Output, World, block, databases, kafka::KAFKA, redis::Redis, screen::Screen};

on_every_ledger!(
    any_buyer_comes_through_lua_and_the_ledger_unchanged,
    what_format_1_stored_opens_whole,
    what_the_first_rules_left_unfinished_is_taken_up
);

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn any_buyer_comes_through_lua_and_the_ledger_unchanged(database: Database) {
    let world = World::new(database);
    let sale = "drop".parse::<SaleId>().unwrap();
    world.act("sale create drop --stock 1000000000 --buckets 1 --set max_unpersisted=1000000000");
    let steps = block(async { Steps::open(&world.folder.join("stockroom.toml")) }).unwrap();
    let key = sale.bucket(0);
    let buyers = prop::collection::btree_map(r#"[^\x00]{1,32}|[aA 0-9e."'\\/%\n]{1,4}"#, 1..=1_000_000_i64, 1..20);
    let config = Config { cases: 20, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let round_trip = TestRunner::new(config).run(&buyers, |buyers| {
        let attempt = |(buyer, quantity): (&String, &i64)| Attempt {
            order: OrderId::random(&key),
            buyer: buyer.parse().unwrap(),
            quantity: *quantity,
            limit: (quantity % 2 == 0).then(|| Limit(OrderKey::digest(b""), *quantity)),
        };
        let attempts: Vec<Attempt> = buyers.iter().map(attempt).collect();
        block(steps.pipeline.deduct(&key, &attempts)).unwrap();
        let newest: Vec<(String, Vec<String>)> = world.redis.ask("XREVRANGE stockroom:{drop:0}:journal + - COUNT 1");
        let payload = newest[0].1.last().unwrap().clone().into_bytes();
        block(steps.pipeline.book(&[Message { partition: 0, offset: 0, sender: None, payload }])).unwrap();
        let mut ledger = databases::connect(&world.ledger).unwrap();
        for Attempt { order, buyer, quantity, .. } in &attempts {
            let query = format!("SELECT buyer, quantity FROM stockroom_orders WHERE order_id = '{order}'");
            let row = block(sqlx::query(AssertSqlSafe(query)).fetch_one(&mut ledger)).unwrap();
            prop_assert_eq!((databases::text(&row, 0), sqlx::Row::get(&row, 1)), (buyer.to_string(), *quantity));
            block(steps.pipeline.settle(&[(order.as_str(), stockroom::internals::Settlement::Cancel)])).unwrap();
        }
        prop_assert_eq!(world.redis.ask::<i64>("HLEN stockroom:{drop:0}:buyers"), 0);
        Ok(())
    });
    round_trip.unwrap();
}

/// A ledger with the tables of format 1, whatever migrations have been added since.
fn ledger_of_format_1(database: Database, rows: &str) -> String {
    let (dialect, digest) = match database {
        Database::MariaDb | Database::MySql => ("mysql", "e2f5bc1079b4f1d7"),
        Database::Postgres => ("postgres", "e7b26b9c7b2f9ea9"),
        Database::Sqlite => ("sqlite", "ed4297fa1d7a62d1"),
    };
    let tables = fs::read_to_string(format!("{ROOT}/migrations/{dialect}/0001_ledger.sql")).unwrap();
    assert_eq!(hex::encode(&Sha256::digest(&tables)[..8]), digest, "a released migration must never change");
    let url = database.fresh();
    let tables = AssertSqlSafe(tables).into_sql_str();
    let create = if database == Database::Sqlite { "?mode=rwc" } else { "" };
    let mut ledger = databases::connect(&format!("{url}{create}")).unwrap();
    let mut migrator =
        Migrator::with_migrations(vec![Migration::new(1, "0001_ledger".into(), MigrationType::Simple, tables, false)]);
    migrator.dangerous_set_table_name("stockroom_migrations");
    block(migrator.run_direct(None, &mut ledger, false)).unwrap();
    if database == Database::MariaDb {
        databases::execute(&mut ledger, "SET sql_mode = 'NO_BACKSLASH_ESCAPES'");
    }
    databases::execute(&mut ledger, rows);
    url
}

/// tests/fixtures/README.md says what the files hold.
fn what_format_1_stored_opens_whole(database: Database) {
    let fixtures = Path::new(ROOT).join("tests/fixtures/format-1");
    let read = |name: &str| fs::read_to_string(fixtures.join(name)).unwrap();
    let mut world = World::uninitialised(ledger_of_format_1(database, &read("ledger.sql")), &KAFKA.brokers());
    world.redis = Redis::loading(&fixtures.join("redis.rdb"));
    world.configure(&format!("redis.url = '{}'", world.redis.url()));
    for name in ["event.rec", "audit.jsonl"] {
        fs::copy(fixtures.join(name), world.folder.join(name)).unwrap();
    }
    world.run("reconcile drop").fails(1, "run `stockroom init`");
    world.run("serve --roles writer").fails(1, "run `stockroom init`");
    world.json("init");
    let figures =
        |sale: serde_json::Value| json!(["total", "sold", "paid", "in_flight", "in_redis"].map(|name| &sale[name]));
    assert_eq!(figures(world.sale()), json!([150, 7, 2, 8, 135]));

    let log = world.json("audit verify --checkpoint event.rec");
    assert!(log["signed"].as_i64() > Some(10), "{log}");
    assert_eq!(world.json("audit verify --file audit.jsonl")["head"], log["head"]);
    let account = world.json("report drop --kept --recording event.rec");
    assert!(account["actions"].as_array().unwrap().iter().any(|action| action["approved_by"] == "second"));
    assert_eq!(json!([account["findings"][0]["units"], account["alerts"][0]["rule"]]), json!([50, "drift"]));
    Screen::open(&world, "review event.rec").shows("REVIEW").press(">>>>> ").shows("150 total = 7 sold");

    world.topic.produce(0, &Vec::from_iter(read("kafka.jsonl").lines().map(str::as_bytes)));
    let serve = world.serve("gateway,writer");
    assert_eq!(figures(world.assert_sound()), json!([145, 10, 2, 0, 135]));

    world.json("init");
    let changes = serve.shop.changes("").0;
    assert_eq!(changes.len() as i64, world.count("SELECT COUNT(*) FROM stockroom_orders"));
    assert_eq!(crate::shop::latest(&changes), crate::shop::exported(&world));
    let paid = changes.iter().find(|change| change["status"] == "paid").unwrap();
    assert_eq!(serve.shop.settle(paid["order_id"].as_str().unwrap(), "refund").is(), (200, "refunded"));
    let _relay = world.serve("relay");
    assert_eq!(world.assert_sound()["refunded"], paid["quantity"]);
    assert_eq!(world.json("audit verify")["intact"], true);

    // Every transaction in which the release changes an order also saves a bucket with these columns.
    let columns = "bucket, epoch, loaded, allotted, sold, paid, refused_orders, issued, settled, booked, refused, moved, conflicts, highest, holes, persisted_entry";
    let save = format!(
        "INSERT INTO stockroom_buckets (sale_id, {columns}) SELECT 'new', {columns} FROM stockroom_buckets WHERE sale_id = 'drop'"
    );
    let saved = block(sqlx::raw_sql(AssertSqlSafe(save)).execute(&mut databases::connect(&world.ledger).unwrap()));
    assert!(saved.unwrap_err().to_string().contains("refunded"));
}

#[test]
fn logs_written_under_the_first_rules_verify_though_todays_would_refuse_them() {
    for (name, records, emergencies) in [("team", 61, json!([14, 41])), ("attached", 17, json!([]))] {
        let mut command = Command::new(BINARY);
        command.args(["audit", "verify", "--json", "--file", &format!("{ROOT}/tests/fixtures/rules-1/{name}.jsonl")]);
        let found = Output::of(&mut command).json(0);
        assert_eq!(
            json!([found["signed"], found["emergencies"], found["under_old_rules"]]),
            json!([records, emergencies, []])
        );
    }
}

fn what_the_first_rules_left_unfinished_is_taken_up(database: Database) {
    let fixtures = Path::new(ROOT).join("tests/fixtures/rules-1");
    let rows = fs::read_to_string(fixtures.join("ledger.sql")).unwrap();
    let mut world = World::uninitialised(ledger_of_format_1(database, &rows), &KAFKA.brokers());
    world.redis = Redis::loading(&fixtures.join("redis.rdb"));
    world.configure(&format!("redis.url = '{}'", world.redis.url()));
    world.json("init");
    world.json("operators list");
    let spool = fs::read_dir(world.folder.join("spool")).unwrap().next().unwrap().unwrap().path();
    fs::copy(fixtures.join("spooled.json"), spool.join("spooled.json")).unwrap();

    assert_eq!(world.redis.stock("drop", 2), 15);
    assert_eq!(world.act("undo 3 --dry-run")["preview"]["title"], "Undo record 3: Restock drop with 5 units");
    assert_eq!(world.act("withdraw drop 10 --op-id take")["result"]["units"], 10);
    assert_eq!(world.act("pause drop --op-id halt")["repeated"], true);
    world.act(&format!("undo {}", world.json("audit list --limit 1")[0]["seq"]));
    let _serve = world.serve_all();
    let sale = world.assert_sound();
    assert_eq!(json!([sale["total"], sale["redis_stock"], sale["phase"]]), json!([10, 10, "open"]));
    assert_eq!(world.json("audit verify")["under_old_rules"], json!([]));
}
