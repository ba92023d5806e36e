//! Systems that someone else wrote, as small fixtures in the shapes of public ones.

mod alerts;
mod brokers;
mod cases;
mod changes;
mod cures;
mod dead_letters;
mod drafts;
mod field;
mod layouts;
mod lost;
mod orders;
mod queues;
mod reading;
mod released;
mod rights;
mod safeguards;
mod shapes;
mod simulation;

use serde_json::{Value, json};

use crate::harness::{Database, World, databases, kafka::KAFKA};

/// Past what a double holds exactly.
const VOUCHER: &str = "9007199254740993";

fn on(url: &str, statements: &str) {
    databases::execute(&mut databases::connect(url).unwrap(), statements);
}

/// A config with only its addresses changed. `tables` are made in each shard.
fn attach(config: &str, shards: &[String], tables: &str) -> World {
    let mut world = World::uninitialised(shards[0].clone(), &KAFKA.brokers());
    world.config = config.parse().unwrap();
    world.config.remove("ledger");
    let kafka = if world.config.contains_key("kafka") {
        format!("kafka.brokers = '{}'", KAFKA.brokers())
    } else {
        String::new()
    };
    world.configure(&format!("redis.url = '{}'\nledger.urls = {}\n{kafka}", world.redis.url(), json!(shards)));
    shards.iter().for_each(|url| on(url, tables));
    world
}

/// 100 units, of which buyers 1 and 2 have one each. Its messages and rows are not mapped, so only a shop at rest gets a proof.
fn dianping(database: Database) -> World {
    let tables = format!(
        "CREATE TABLE tb_seckill_voucher (voucher_id BIGINT PRIMARY KEY, stock INT);
         CREATE TABLE tb_voucher_order (id BIGINT, user_id BIGINT, voucher_id BIGINT, status SMALLINT);
         INSERT INTO tb_seckill_voucher VALUES ({VOUCHER}, 98), (9007199254740992, 5);
         INSERT INTO tb_voucher_order VALUES (1, 1, {VOUCHER}, 1), (2, 2, {VOUCHER}, 2), (3, 9, {VOUCHER}, 4)"
    );
    let fresh = database.fresh() + if database == Database::Sqlite { "?mode=rwc" } else { "" };
    let mut world = attach(include_str!("../../../examples/hm-dianping.toml"), &[fresh], &tables);
    world.config["attach"]["ledger"].as_table_mut().unwrap().remove("placed");
    world.config["attach"]["queues"][0].as_table_mut().unwrap().remove("order");
    world.configure("");
    world.redis.run(&format!("MSET seckill:stock:{VOUCHER} 98 seckill:stock:9007199254740992 5"));
    world.redis.run(&format!("SADD seckill:order:{VOUCHER} 1 2"));
    world.redis.run("XGROUP CREATE stream.orders g1 0 MKSTREAM");
    world
}

/// A sale's total, sold, in flight, stock in Redis, stock in the ledger, and oversold.
fn figures(world: &World, id: &str) -> Value {
    let sale = world.json(&format!("status {id}"))["sales"][0].take();
    json!(["total", "sold", "in_flight", "redis_stock", "ledger_stock", "oversold"].map(|name| &sale[name]))
}

fn findings(world: &World, id: &str) -> Value {
    let report = world.run(&format!("reconcile {id} --json")).json(3);
    // At rest, only a queue that is not mapped leaves a doubt.
    let has_queue = world.config["attach"].get("queues").is_some();
    assert!(report["estimate"] != has_queue && report["evidence"][0].is_string(), "{report}");
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| json!([finding["kind"], finding["units"], finding["buyers"]]))
        .collect()
}

#[track_caller]
fn assert_balanced(world: &World, id: &str) {
    assert_eq!(world.json(&format!("reconcile {id}"))["verdict"], "balanced");
    assert_eq!(world.json("doctor")["healthy"], true);
}
