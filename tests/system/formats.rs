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
    what_format_2_stored_opens_whole,
    a_ledger_of_a_later_format_is_refused_by_name,
    init_leaves_an_old_ledger_alone_if_redis_is_another_deployments,
    what_the_first_rules_left_unfinished_is_taken_up
);

/// In a frame of a recording: where its version is, and how long its header is without the checksum.
const VERSION_AT: usize = 4;
const HEADER: usize = 23;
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

/// A ledger with the tables of a released format, whatever migrations have been added since.
fn ledger_of_format(format: usize, database: Database, rows: &str) -> String {
    let (dialect, digests) = match database {
        Database::MariaDb | Database::MySql => ("mysql", ["e2f5bc1079b4f1d7", "6511a2681200b397"]),
        Database::Postgres => ("postgres", ["e7b26b9c7b2f9ea9", "bb7d4d78473bbb2b"]),
        Database::Sqlite => ("sqlite", ["ed4297fa1d7a62d1", "80b136cf2f3efd26"]),
    };
    let migration = |(version, (name, digest)): (i64, (&'static str, &str))| {
        let tables = fs::read_to_string(format!("{ROOT}/migrations/{dialect}/{name}.sql")).unwrap();
        assert_eq!(hex::encode(&Sha256::digest(&tables)[..8]), digest, "a released migration must never change");
        Migration::new(version, name.into(), MigrationType::Simple, AssertSqlSafe(tables).into_sql_str(), false)
    };
    let released = (1..).zip(["0001_ledger", "0002_order_changes"].into_iter().zip(digests));
    let url = database.fresh();

    let create = if database == Database::Sqlite { "?mode=rwc" } else { "" };
    let mut ledger = databases::connect(&format!("{url}{create}")).unwrap();
    let mut migrator = Migrator::with_migrations(released.take(format).map(migration).collect());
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
    let mut world = World::uninitialised(ledger_of_format(1, database, &read("ledger.sql")), &KAFKA.brokers());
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
            json!([found["signed"], found["emergencies"], found["intact"]]),
            json!([records, emergencies, true])
        );
    }
}

fn what_the_first_rules_left_unfinished_is_taken_up(database: Database) {
    let fixtures = Path::new(ROOT).join("tests/fixtures/rules-1");
    let rows = fs::read_to_string(fixtures.join("ledger.sql")).unwrap();
    let mut world = World::uninitialised(ledger_of_format(1, database, &rows), &KAFKA.brokers());
    world.redis = Redis::loading(&fixtures.join("redis.rdb"));
    world.configure(&format!("redis.url = '{}'", world.redis.url()));
    world.json("init");
    // In a real upgrade, the same Redis keeps running.
    let server: String = world.redis.ask::<redis::InfoDict>("INFO server").get("run_id").unwrap();
    world.sql(&format!(r#"UPDATE stockroom_sales SET primaries = '["{server}"]'"#));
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
    assert_eq!(world.json("audit verify")["intact"], true);
}

/// Its ledger is a backup from before the last orders and payments, so that each of the other formats must be read.
fn what_format_2_stored_opens_whole(database: Database) {
    let fixtures = Path::new(ROOT).join("tests/fixtures/format-2/native");
    let read = |name: &str| fs::read_to_string(fixtures.join(name)).unwrap();
    let mut world = World::uninitialised(ledger_of_format(2, database, &read("ledger.sql")), &KAFKA.brokers());
    world.redis = Redis::loading(&fixtures.join("redis.rdb"));
    world.configure(&format!("redis.url = '{}'", world.redis.url()));
    let deployment = world.json("init")["deployment"]["id"].take();
    assert_eq!(deployment, world.redis.ask::<String>("HGET stockroom:{deployment}:stamp id"));
    for (topic, name) in [(world.topic.clone(), "kafka.jsonl"), (world.topic.changes(), "changes.jsonl")] {
        topic.produce_as(deployment.as_str(), 0, &Vec::from_iter(read(name).lines().map(str::as_bytes)));
    }
    world.try_act("restock drop 1").fails(1, "The ledger went back");

    let recovered = world.act("recover")["result"].take();
    assert_eq!(json!([recovered["orders"], recovered["changes_not_found"]]), json!([2, 0]));
    // This Redis was started from a dump, so it cannot vouch that the one unpaid order was never paid.
    assert_eq!(recovered["doubts"], json!([{"sale": "drop", "orders": 1, "units": 0, "entries": 0}]));
    let serve = world.serve_all();
    let sale = world.settled();
    assert_eq!(world.json("reconcile drop")["verdict"], "balanced");
    assert_eq!(
        json!(["total", "sold", "paid", "refunded", "in_redis"].map(|name| &sale[name])),
        json!([115, 6, 5, 1, 109])
    );
    assert_eq!(crate::shop::latest(&serve.shop.changes("").0), crate::shop::exported(&world));
    assert_eq!(world.act("undo 3 --dry-run")["preview"]["title"], "Undo record 3: Withdraw 20 units from drop");
    assert_eq!(world.json("audit verify")["intact"], true);
}

fn init_leaves_an_old_ledger_alone_if_redis_is_another_deployments(database: Database) {
    let production = World::new(Database::Sqlite);
    for (format, rows) in [(1, "format-1"), (2, "format-2/native")] {
        let rows = fs::read_to_string(format!("{ROOT}/tests/fixtures/{rows}/ledger.sql")).unwrap();
        let mut world = World::uninitialised(ledger_of_format(format, database, &rows), &KAFKA.brokers());
        world.configure(&format!("redis.url = '{}'", production.redis.url()));
        world.run("init").fails(1, "belongs to another deployment");
        assert_eq!(world.count("SELECT MAX(version) FROM stockroom_migrations"), format as i64);
    }
}

fn a_ledger_of_a_later_format_is_refused_by_name(database: Database) {
    let world = World::new(database);
    world.create(5, 1);
    world.sql("UPDATE stockroom_migrations SET version = 99 WHERE version = 3");
    for command in ["init", "serve --roles writer", "restock drop 1 --yes --reason test", "audit verify"] {
        world.run(command).fails(1, "has format version 99");
    }
    assert!(world.run("status --json").out.contains("has format version 99"));
}

#[test]
fn every_other_format_of_a_later_version_is_refused_by_name() {
    let world = World::new(Database::Sqlite);
    world.create(5, 1);
    let names = |command: &str, what: &str| {
        let output = world.run(command);
        assert!(format!("{}{}", output.out, output.err).contains(what), "wanted {what:?}: {output:?}");
    };
    world.json("reconcile drop");
    world.sql(r#"UPDATE stockroom_reconciliations SET report = '{"version":9}'"#);
    names("reconcile drop --history", "report has format version 9");

    world.redis.run("HSET stockroom:{deployment}:stamp v 9");
    world.try_act("restock drop 1").fails(1, "stamp has format version 9");
    world.run("init").fails(1, "stamp has format version 9");
    world.redis.run("HSET stockroom:{deployment}:stamp v 1");

    world.redis.run("HSET stockroom:{drop:0}:state v 9");
    names("reconcile drop", "has format version 9");
    world.redis.run("HSET stockroom:{drop:0}:state v 1");

    // A recovery reads the order changes in Redis, and before those the ones in Kafka.
    world.redis.run("HSET stockroom:{deployment}:stamp commits 999");
    world.redis.run(r#"ZADD stockroom:{deployment}:changes 5 {"v":9}"#);
    world.try_act("recover").fails(1, "order change in Redis has format version 9");
    let deployment: String = world.redis.ask("HGET stockroom:{deployment}:stamp id");
    world.topic.changes().produce_as(Some(&deployment), 0, &[br#"{"v":9}"#]);
    world.try_act("recover").fails(1, "order change in Kafka has format version 9");

    world.run("audit export --output log.jsonl");
    let export = fs::read_to_string(world.folder.join("log.jsonl")).unwrap();
    fs::write(world.folder.join("log.jsonl"), export.replacen("export\":1", "export\":9", 1)).unwrap();
    names("audit verify --file log.jsonl", "has format 9");
    world.sql(" UPDATE stockroom_audit SET version = 9 WHERE seq = 1");
    names("audit verify", "has format 9");

    let mut recording = fs::read(format!("{ROOT}/tests/fixtures/format-1/event.rec")).unwrap();
    recording[VERSION_AT] = 9;
    let checksum = crc32fast::hash(&recording[..HEADER]).to_le_bytes();
    recording[HEADER..HEADER + 4].copy_from_slice(&checksum);
    fs::write(world.folder.join("event.rec"), recording).unwrap();
    names("report drop --recording event.rec", "has format 9");
}
