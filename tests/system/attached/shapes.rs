//! The ways in which shops keep their buyers, keys, tables and flags. Each test plays its own shop, step by step.

use std::{io::Write, process::Command};

use rdkafka::{
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use redis::cmd;
use serde_json::{Value, json};

use crate::harness::{
    Database, World, block,
    daemon::{folder, succeed},
    foreign::{Kind, SALE, brief, lines::body},
    rocketmq::{Client, ROCKETMQ},
    until,
};

const CONFIG: &str = r#"
    [attach]
    sales = "SELECT id, code, tier FROM promo"
    grace = "300ms"
    free_after = "300ms"
    redis.stock = { key = "stock:<sale>" }
    ledger.stock = "SELECT stock FROM promo WHERE id = <sale>"
    ledger.sold = "SELECT COUNT(*) FROM orders WHERE promo_id = <sale>"
    ledger.buyers = "SELECT user_id FROM orders WHERE promo_id = <sale>"
    ledger.placed = "SELECT id FROM orders WHERE id IN (<orders>)"
    ledger.restock = "UPDATE promo SET stock = stock + <units> WHERE id = <sale>"
    queues = [{ stream = "q", group = "g", order = { id = "n", sale = "s", buyer = "u" } }]"#;

/// Sale 7 has ten units in the ledger, and nothing in Redis.
pub fn shop(database: Database, mappings: &[(&str, &str)]) -> World {
    let mut world =
        World::uninitialised(database.fresh() + if database == Database::Sqlite { "?mode=rwc" } else { "" }, "");
    world.config.remove("kafka");
    world.configure(CONFIG);
    mappings.iter().for_each(|(table, settings)| map(&mut world, table, settings));
    world.sql(
        "CREATE TABLE promo (id BIGINT PRIMARY KEY, code VARCHAR(20), tier VARCHAR(20), stock INT);
         CREATE TABLE orders (id BIGINT PRIMARY KEY, promo_id BIGINT, user_id BIGINT);
         INSERT INTO promo VALUES (7, 'SPRING', 'vip', 10)",
    );
    world.redis.run("XGROUP CREATE q g 0 MKSTREAM");
    world
}

fn map(world: &mut World, table: &str, settings: &str) {
    let table =
        if table == "queue" { &mut world.config["attach"]["queues"][0] } else { &mut world.config["attach"][table] };
    table.as_table_mut().unwrap().extend(settings.parse::<toml::Table>().unwrap());
    world.configure("");
}

fn redis(world: &World, lines: &str) {
    lines.split(';').for_each(|line| world.redis.run(line));
}

fn book(world: &World, order: u32, buyer: u32) {
    world.sql(&format!(
        "INSERT INTO orders VALUES ({order}, 7, {buyer}); UPDATE promo SET stock = stock - 1 WHERE id = 7"
    ));
}

/// The consumer takes every message, and acknowledges it.
fn consume(world: &World) {
    world.redis.run("XREADGROUP GROUP g c NOACK STREAMS q >");
}

/// Sends an order's message, and books it.
fn place(world: &World, order: u32, buyer: u32) {
    world.redis.run(&format!("XADD q * n {order} s 7 u {buyer}"));
    book(world, order, buyer);
    consume(world);
}

#[track_caller]
fn findings(world: &World) -> Value {
    let output = world.run("reconcile 7 --json");
    assert!([0, 3].contains(&output.code), "{output:#?}");
    brief(&output.json(output.code))
}

/// Replays one order, which the consumer then books if `accepts` says so.
fn replay(world: &World, order: u32, buyer: u32, accepts: impl Fn() -> bool) {
    let before: i64 = world.redis.ask("XLEN q");
    std::thread::scope(|threads| {
        let replay = threads.spawn(|| world.try_act("replay 7"));
        until("the message", || world.redis.ask::<i64>("XLEN q") > before || replay.is_finished());
        if accepts() {
            book(world, order, buyer);
        }
        consume(world);
        assert_eq!(replay.join().unwrap().json(0)["result"]["placed"], 1);
    });
}

fn scans(world: &World) -> bool {
    world.redis.ask::<String>("INFO commandstats").contains("cmdstat_scan:")
}

#[test]
fn a_key_for_each_buyer_is_sought_only_when_units_are_missing_and_a_counter_loses_only_the_freed_order() {
    let world = shop(Database::Sqlite, &[("redis", "buyers = { key = 'stock:<sale>:<buyer>' }")]);
    redis(&world, "SET stock:7 8;SET stock:7:1 2;SET stock:7:5 0;SET stock:77:9 1");
    place(&world, 101, 1);
    place(&world, 102, 1);
    assert_eq!((&world.sale_of("7")["verdict"], scans(&world)), (&json!("balanced"), false));

    redis(&world, "DECR stock:7;INCR stock:7:2");
    until("the advice", || findings(&world) == json!([["undersell", 1, ["2"], "repair"]]));
    redis(&world, "DECR stock:7;INCR stock:7:1;EXPIRE stock:7:1 900;XADD q * n 103 s 7 u 1");
    consume(&world);
    until("both losses", || world.sale_of("7")["lost"] == 2);
    until("the repair", || world.try_act("repair 7 --free").code == 0);
    let left: Vec<Option<i64>> = world.redis.ask("MGET stock:7 stock:7:1 stock:7:2 stock:77:9");
    assert_eq!((left, findings(&world)), (vec![Some(8), Some(2), None, Some(1)], json!([])));
    assert!(world.redis.ask::<i64>("TTL stock:7:1") > 0);
}

#[test]
fn a_sorted_set_of_buyers_works_as_a_set_does() {
    let world = shop(Database::Sqlite, &[("redis", "buyers = { key = 'b:<sale>' }")]);
    redis(&world, "SET stock:7 7;ZADD b:7 50 1 50 2 0 3");
    place(&world, 101, 1);
    place(&world, 102, 2);
    until("the advice", || findings(&world) == json!([["undersell", 1, ["3"], "repair"]]));
    world.act("repair 7");
    world.redis.run("ZREM b:7 1");
    world.act("repair 7");
    let buyers: Vec<String> = world.redis.ask("ZRANGE b:7 0 -1 WITHSCORES");
    assert_eq!((buyers.join(" ").as_str(), world.redis.ask::<i64>("GET stock:7")), ("1 50 2 50", 8));
}

#[test]
fn keys_and_messages_need_not_hold_the_sales_id() {
    let mappings = [
        (
            "redis",
            "stock = { key = 'stock:<Code>:<token>' }\nlookup.token = { key = 'skus', field = '<sale>', path = 'random' }",
        ),
        ("ledger", "stock = 'SELECT stock FROM promo WHERE code = <code> AND tier = <tier>'"),
        ("queue", "order = { id = 'n', match = { code = 'promo', tier = 'seat' } }"),
    ];
    let mut world = shop(Database::Postgres, &mappings);
    world.sql("INSERT INTO promo VALUES (8, 'SPRING', 'it''s', 4)");
    redis(&world, r#"HSET skus 7 {"random":"a1"} 8 {"random":"b2"};MSET stock:SPRING:a1 8 stock:SPRING:b2 4"#);
    redis(
        &world,
        "XADD q * n 101 promo SPRING seat vip;XADD q * n 102 promo SPRING seat vip;XADD q * n 9 promo OLD seat vip",
    );
    book(&world, 101, 1);
    consume(&world);
    assert_eq!(
        (findings(&world), &world.sale_of("8")["verdict"]),
        (json!([["undersell", 1, [], "replay"]]), &json!("balanced"))
    );
    replay(&world, 102, 2, || true);
    world.act("restock 7 5");
    assert_eq!((world.redis.ask::<i64>("GET stock:SPRING:a1"), findings(&world)), (13, json!([])));

    world.redis.run("HDEL skus 7");
    assert_eq!(world.sale_of("7")["unread"][0], "Redis key skus [7]: it is missing");
    map(&mut world, "redis", "stock = { key = 'stock:<kode>' }");
    let doctor = world.run("doctor");
    let line = 1 + world.config.to_string().lines().position(|line| line == "[attach.redis.stock]").unwrap();
    let wanted = format!(
        "stockroom.toml, line {line}: <kode> is neither a lookup nor a column of [attach] sales, which gave: code, id, tier"
    );
    assert!(doctor.code != 0 && doctor.out.contains(&wanted), "{doctor:#?}");
}

#[test]
fn a_mapping_that_gives_orders_to_the_wrong_sale_is_named_and_calls_nothing_lost() {
    let mappings =
        [("redis", "buyers = { key = 'b:<sale>' }"), ("queue", "order = { id = 'n', sale = 'item', buyer = 'u' }")];
    let world = shop(Database::Sqlite, &mappings);
    redis(&world, "SET stock:7 8;SADD b:7 1 2;XADD q * n 101 s 7 u 1 item 55;XADD q * n 102 s 7 u 2 item 55");
    assert_eq!(findings(&world), json!([]));
    let doctor = world.run("doctor").out;
    assert!(
        doctor.contains(", line ") && doctor.contains("name no listed sale, but 55. Their fields are: item, n, s, u"),
        "{doctor}"
    );
}

on_every_ledger!(sharded_tables_add_up_and_a_restock_finds_its_row);

fn sharded_tables_add_up_and_a_restock_finds_its_row(database: Database) {
    let ledger = "tables = 3
        stock = 'SELECT stock FROM stock_<table> WHERE id = <sale>'
        sold = 'SELECT COUNT(*) FROM orders_<table> WHERE promo_id = <sale>'
        placed = 'SELECT id FROM orders_<table> WHERE id IN (<orders>)'
        restock = 'UPDATE stock_<table> SET stock = stock + <units> WHERE id = <sale>'";
    let world = shop(database, &[("ledger", ledger)]);
    for n in 0..3 {
        world.sql(&format!(
            "CREATE TABLE stock_{n} (id BIGINT, stock INT); CREATE TABLE orders_{n} (id BIGINT PRIMARY KEY, promo_id BIGINT);
             INSERT INTO stock_{n} VALUES ({}, 7); INSERT INTO orders_{n} VALUES (10{n}, 7)",
            n + 6
        ));
    }
    world.redis.run("SET stock:7 6");
    (0..4).for_each(|n| world.redis.run(&format!("XADD q * n 10{n} s 7 u {n}")));
    consume(&world);
    assert_eq!(
        (findings(&world), &world.sale_of("7")["sold"]),
        (json!([["undersell", 1, ["3"], "replay"]]), &json!(3))
    );
    world.act("restock 7 5");
    assert_eq!([0, 1, 2].map(|n| world.count(&format!("SELECT stock + 0 FROM stock_{n}"))), [7, 12, 7]);
    world.sql("INSERT INTO stock_2 VALUES (7, 0)");
    world.try_act("restock 7 5").fails(1, "changed 2 rows");
}

#[test]
fn a_counter_that_is_deleted_at_zero_is_sold_out_and_the_flag_is_cleared_whenever_stock_comes_back() {
    let redis_mappings = "stock = { key = 'stock:<sale>', missing = 'sold-out' }\nsold_out = { key = 'over:<sale>' }";
    let world = shop(Database::Sqlite, &[("redis", redis_mappings)]);
    let keys = || world.redis.ask::<Vec<Option<i64>>>("MGET stock:7 over:7");
    world.sql("UPDATE promo SET stock = 0");
    world.redis.run("SET over:7 1");
    let sale = world.sale_of("7");
    assert_eq!((&sale["redis_stock"], &sale["verdict"]), (&json!(0), &json!("balanced")));
    world.act("restock 7 5");
    assert_eq!(keys(), [Some(5), None]);
    world.act("pause 7");
    world.redis.run("SET over:7 1");
    assert_eq!(keys(), [None, Some(1)]);
    world.act("resume 7");
    assert_eq!(keys(), [Some(5), None]);
    world.redis.run("SET over:7 1");
    assert_eq!(findings(&world), json!([["undersell", 5, [], "repair"]]));
    assert_eq!(world.act("repair 7")["summary"], "Cleared the shop's sold-out flag.");
    redis(&world, "DEL stock:7;SET over:7 1");
    until("the repair", || world.try_act("repair 7").code == 0);
    assert_eq!(keys(), [Some(5), None]);
}

#[test]
fn a_counter_may_be_missing_before_it_is_loaded_and_afterwards_only_if_the_shop_reloads_it() {
    let mut world = shop(Database::Sqlite, &[("redis", "stock = { key = 'stock:<sale>', missing = 'not-loaded' }")]);
    let sale = world.sale_of("7");
    assert_eq!(json!([sale["redis_stock"], sale["stock_missing"], sale["verdict"]]), json!([null, 0, "balanced"]));
    assert_eq!(world.json("doctor")["healthy"], true);
    for (line, missing) in [("SET stock:7 10", 0), ("DEL stock:7", 10)] {
        world.redis.run(line);
        assert_eq!(world.sale_of("7")["stock_missing"], missing);
    }
    map(&mut world, "redis", "stock = { key = 'stock:<sale>', missing = 'reloaded' }");
    assert_eq!(world.sale_of("7")["stock_missing"], 0);
    world.redis.run("XADD q * n 101 s 7 u 1");
    assert_eq!(world.sale_of("7")["stock_missing"], 9);
}

#[test]
fn a_guard_is_cleared_only_for_an_order_that_is_safe_to_send() {
    let guards = "clear_before_replay = [{ key = 'seen:<order>' }, { key = 'done:<sale>', field = '<buyer>' }]";
    let mut world = shop(Database::Sqlite, &[("redis", guards), ("queue", "idempotent = true")]);
    redis(&world, "SET stock:7 8;MSET seen:101 1 seen:102 1;SADD done:7 1 2;XADD q * n 102 s 7 u 2");
    place(&world, 101, 1);
    world.sql("CREATE TABLE unkeyed AS SELECT id FROM orders");
    map(&mut world, "ledger", "placed = 'SELECT id FROM unkeyed WHERE id IN (<orders>)'");
    world.try_act("replay 7").fails(1, "with its guard cleared, only a unique key");
    assert_eq!(world.redis.ask::<i64>("EXISTS seen:101 seen:102"), 2);

    map(&mut world, "ledger", "placed = 'SELECT id FROM orders WHERE id IN (<orders>)'");
    replay(&world, 102, 2, || {
        world.redis.ask::<i64>("EXISTS seen:102") + world.redis.ask::<i64>("SISMEMBER done:7 2") == 0
    });
    assert_eq!((world.redis.ask::<i64>("EXISTS seen:101"), world.redis.ask::<i64>("SCARD done:7")), (1, 1));
}

/// What Java's own serializer writes for each expression.
pub fn serialized<const N: usize>(expressions: [&str; N]) -> [Vec<u8>; N] {
    let source = folder("java").join("Write.java");
    let program = "import java.io.*; class Write { public static void main(String[] a) throws Exception {
        for (Object value : new Object[] { VALUES }) {
            var bytes = new ByteArrayOutputStream();
            try (var out = new ObjectOutputStream(bytes)) { out.writeObject(value); }
            System.out.println(java.util.HexFormat.of().formatHex(bytes.toByteArray()));
        } } }";
    std::fs::write(&source, program.replace("VALUES", &expressions.join(", "))).unwrap();
    let written = succeed(Command::new("java").arg(source));
    written.lines().map(|line| hex::decode(line).unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn keys_and_buyers_in_javas_serialization_are_drafted_read_and_cured() {
    let mut world = shop(Database::Sqlite, &[("redis", "buyers = { key = 'bought:<sale>' }")]);
    let [stock, bought, one, two, three] = serialized([r#""stock:7""#, r#""bought:7""#, "1L", "2", r#""3""#]);
    let mut link = redis::Client::open(world.redis.url()).unwrap().get_connection().unwrap();
    cmd("SET").arg(&stock).arg(7).exec(&mut link).unwrap();
    cmd("SADD").arg(&bought).arg(&one).arg(&two).arg(&three).exec(&mut link).unwrap();
    place(&world, 101, 1);
    place(&world, 102, 2);
    until("the advice", || findings(&world) == json!([["undersell", 1, ["3"], "repair"]]));
    ["repair 7", "restock 7 5", "pause 7", "resume 7"].iter().for_each(|cure| drop(world.act(cure)));
    let found = redis::pipe().get(&stock).scard(&bought).exists("stock:7").query(&mut link);
    assert_eq!(found, Ok((13, 2, false)));

    super::drafts::adopt(&mut world, &[r#"buyers = { key = "bought:<sale>" }"#, r#"serializer = "java""#]);
    cmd("DEL").arg(&stock).exec(&mut link).unwrap();
    world.act("repair 7");
    assert_eq!(cmd("GET").arg(&stock).query(&mut link), Ok(13));
}

#[test]
fn protobuf_with_its_ids_in_kafkas_key_and_headers_is_named_and_sent_again_whole() {
    let mut shop = super::queues::shop(Kind::Kafka);
    shop.map_queue("order = { sale = '@key', buyer = '@header.user', units = '2.1' }");
    let producer: FutureProducer = shop.world.topic.settings().create().unwrap();
    for buyer in shop.accept(2) {
        let headers = OwnedHeaders::new().insert(Header { key: "user", value: Some(&buyer.to_string()) });
        let key = SALE.parse::<i64>().unwrap().to_be_bytes();
        let record = FutureRecord::to(&shop.queue).partition(0).key(&key).headers(headers);
        block(producer.send_result(record.payload(b"\0\0\0\0\x01\0\x12\x02\x08\x01")).unwrap()).unwrap().unwrap();
    }
    shop.book(&[1]);
    shop.world.topic.commit([(0, 2)]);
    assert_eq!(shop.findings(), json!([["undersell", 1, ["2"], "replay"]]));
    std::thread::scope(|threads| {
        let replay = threads.spawn(|| shop.act("replay $"));
        until("the copy", || shop.open_orders() == ["2 queued"]);
        shop.book(&[2]);
        shop.world.topic.commit([(0, 3)]);
        replay.join().unwrap();
    });
    assert_eq!(shop.findings(), json!([]));
}

#[test]
fn plain_text_in_lz4_on_rocketmq_is_read_by_a_pattern() {
    const LZ4: u32 = 0x101;
    let mut shop = super::queues::shop(Kind::RocketMq);
    shop.map_queue(r#"order = { pattern = 'voucherId":(?<sale>\d+),"userId":(?<buyer>\d+)' }"#);
    let mut client = Client::to(ROCKETMQ.port);
    for buyer in shop.accept(2) {
        let mut frame = lz4_flex::frame::FrameEncoder::new(Vec::new());
        write!(frame, "order {}", body(buyer)).unwrap();
        client.send(&shop.queue, 0, LZ4, &frame.finish().unwrap());
    }
    shop.book(&[1]);
    client.commit(&shop.queue, &shop.queue, 0, 2);
    assert_eq!(shop.findings(), json!([["undersell", 1, ["2"], "replay"]]));
}
