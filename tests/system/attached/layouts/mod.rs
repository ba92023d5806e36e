//! Shops with the layouts of public ones, each with its config beside this file.

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use serde_json::json;

use super::{VOUCHER, assert_balanced, attach, dianping, figures, findings, on};
use crate::harness::{Database, block, screen::Screen};

on_every_ledger!(hm_dianping);

fn hm_dianping(database: Database) {
    let world = dianping(database);
    for buyer in 3..6 {
        world.redis.run(&format!("DECR seckill:stock:{VOUCHER}"));
        world.redis.run(&format!("SADD seckill:order:{VOUCHER} {buyer}"));
        world.redis.run(&format!("XADD stream.orders * userId {buyer}"));
    }
    world.redis.run("XREADGROUP GROUP g1 c1 COUNT 1 STREAMS stream.orders >");
    assert_eq!(figures(&world, VOUCHER), json!([null, 2, 3, 95, 98, 0]));
    let queue = world.json("status")["queues"][0].take();
    assert_eq!(json!([queue["lag"], queue["pending"], queue["members"][0]["client"]]), json!([2, 1, "c1"]));
    assert_balanced(&world, VOUCHER);
    world.act(&format!("restock {VOUCHER} 10"));
    assert_eq!(figures(&world, VOUCHER), json!([null, 2, 3, 105, 108, 0]));
    assert_eq!(figures(&world, "9007199254740992"), json!([null, 0, 0, 5, 5, 0]));
}

#[test]
fn buckets_in_sharded_tables_of_two_databases() {
    let tables = (0..3).map(|n| {
        format!(
            "CREATE TABLE flash_bucket_{n} (item_id BIGINT UNSIGNED, serial_no TINYINT, total_stocks_amount INT, available_stocks_amount INT, status INT);
             CREATE TABLE flash_order_{n} (item_id BIGINT UNSIGNED, user_id BIGINT, quantity INT, status TINYINT(1));"
        )
    });
    let shards = [(); 2].map(|()| Database::MariaDb.fresh());
    let item = u64::MAX.to_string();
    let world = attach(include_str!("buckets.toml"), &shards, &tables.collect::<String>());
    on(
        &shards[0],
        &format!(
            "INSERT INTO flash_bucket_1 VALUES ({item}, 0, 50, 47, 1); INSERT INTO flash_order_2 VALUES ({item}, 1, 3, 1), ({item}, 2, 9, 3)"
        ),
    );
    on(
        &shards[1],
        &format!(
            "INSERT INTO flash_bucket_2 VALUES ({item}, 1, 50, 48, 1); INSERT INTO flash_order_0 VALUES ({item}, 3, 2, 2)"
        ),
    );
    let key = format!("ITEM_BUCKET_AVAILABLE_STOCKS_KEY_{item}");
    world.redis.run(&format!("MSET ITEM_BUCKETS_QUANTITY_KEY_{item} 2 {key}_0 47 {key}_1 48"));
    assert_eq!(figures(&world, &item), json!([100, 5, 0, 95, 95, 0]));
    assert_eq!(world.json("status")["sales"][0]["buckets"][1]["ledger_stock"], 48);
    assert_balanced(&world, &item);
    world.try_act(&format!("restock {item} 5")).fails(1, "set [attach.ledger] restock");
    world.redis.run(&format!("MSET {key}_0 51 {key}_1 44"));
    assert_eq!(findings(&world, &item), json!([["oversell", 4, []], ["undersell", 4, []]]));
}

#[test]
fn miaosha() {
    let tables = "CREATE TABLE miaosha_goods (goods_id BIGINT, stock_count INT); CREATE TABLE miaosha_order (user_id BIGINT, goods_id BIGINT, order_id BIGINT);
        INSERT INTO miaosha_goods VALUES (1, 0); INSERT INTO miaosha_order VALUES (7, 1, 1), (8, 1, 2)";
    let world = attach(include_str!("miaosha.toml"), &[Database::MariaDb.fresh()], tables);
    world.redis.run("SET GoodsKey:gs1 -37 EX 1000");
    assert_eq!(figures(&world, "1"), json!([null, 2, 0, 0, 0, 0]));
    assert_balanced(&world, "1");
    let status = world.json("status");
    assert!(status["queues"] == json!([]) && !status["alerts"].to_string().contains("queue_lag"), "{status}");

    let mut console = Screen::open(&world, "");
    let text = console.shows("balanced, by estimate").shows("sold out").text();
    assert!(
        ["total", "returning", "Funnel", "lag", "outbox", "paid", "relay"].iter().all(|absent| !text.contains(absent)),
        "{text}"
    );
    console.press("r10\rmore\r").shows("0 → 10").press("y").shows("Added 10 units").press("\r").shows("10 in Redis");
    assert!(world.redis.ask::<i64>("GET GoodsKey:gs1") == 10 && world.redis.ask::<i64>("TTL GoodsKey:gs1") > 0);
    world.sql("INSERT INTO miaosha_goods VALUES (2, 40)");
    console.shows("Redis key GoodsKey:gs2: it is missing");
    world.redis.run("SET GoodsKey:gs2 90");
    console.shows("2: Redis holds 50 units more than the ledger allows");
    for (key, title) in
        [("2", "nothing to show there"), ("4", "Incidents and rules"), ("7", "cannot name orders"), ("W", "oversold")]
    {
        console.press(key).shows(title);
    }
}

#[test]
fn seconds_kill() {
    let tables = "CREATE TABLE stock (id INT, count INT, sale INT, version INT); CREATE TABLE stock_order (id INT, sid INT, create_time TIMESTAMP);
        INSERT INTO stock VALUES (1, 97, 3, 3); INSERT INTO stock_order (id, sid) VALUES (1, 1), (2, 1), (3, 1)";
    let world = attach(include_str!("seconds-kill.toml"), &[Database::MariaDb.fresh()], tables);
    let topic = crate::harness::kafka::Topic { name: "SECONDS-KILL-TOPIC".into(), ..world.topic.clone() };
    block(
        topic.admin().create_topics([&NewTopic::new(&topic.name, 1, TopicReplication::Fixed(1))], &AdminOptions::new()),
    )
    .unwrap();
    topic.produce(0, &[b"order" as &[u8]; 5]);
    topic.commit_as("seconds-kill", [(0, 1)]);
    world.redis.run("SET stock_count_1 99");
    assert_eq!(figures(&world, "1"), json!([100, 3, 2, 99, 97, 0]));
    let queue = world.json("status")["queues"][0].take();
    assert_eq!(json!([queue["lag"], queue["members"]]), json!([4, []]));
    assert_balanced(&world, "1");
    assert!(world.run("attach suggest").out.contains("topic = \"SECONDS-KILL-TOPIC\"\ngroup = \"seconds-kill\""));
    topic.commit_as("seconds-kill", [(0, 5)]);
    assert_eq!(findings(&world, "1"), json!([["oversell", 2, []]]));
}

#[test]
fn big_market() {
    let tables = "CREATE TABLE raffle_activity_sku (sku BIGINT, stock_count INT, stock_count_surplus INT);
        CREATE TABLE task (id INT, state VARCHAR(16), create_time DATETIME);
        INSERT INTO task VALUES (1, 'complete', NOW() - INTERVAL 1 DAY), (2, 'fail', NOW() - INTERVAL 5 MINUTE), (3, 'create', NOW())";
    let shards = [(); 2].map(|()| Database::MariaDb.fresh());
    let world = attach(include_str!("big-market.toml"), &shards, tables);
    on(&shards[1], "INSERT INTO raffle_activity_sku VALUES (9011, 100, 80)");
    world.redis.run("SET big_market_activity_sku_stock_count_key_9011 77");
    assert_eq!(figures(&world, "9011"), json!([100, null, 3, 77, 80, 0]));
    let status = world.json("status");
    assert!(
        status["outbox"]["pending"] == 4
            && (300_000..400_000).contains(&status["outbox"]["oldest_ms"].as_i64().unwrap()),
        "{status}"
    );
    assert_eq!(status["diagnosis"]["cause"], "outbox_behind");
    assert_balanced(&world, "9011");

    let failed = || world.count("SELECT COUNT(*) FROM task WHERE state = 'fail'");
    assert_eq!(
        (world.act("replay 9011 --dry-run")["preview"]["changes"][0]["before"].take(), failed()),
        (json!("2"), 1)
    );
    assert_eq!((world.act("replay 9011")["result"]["rows"].take(), failed()), (json!(2), 0));
    world.act("restock 9011 20");
    assert_eq!(figures(&world, "9011"), json!([120, null, 3, 97, 100, 0]));
    on(&shards[0], "INSERT INTO raffle_activity_sku VALUES (9011, 0, 0)");
    world.try_act("restock 9011 20").fails(1, "changed 2 rows");
    assert_eq!(figures(&world, "9011"), json!([120, null, 3, 97, 100, 0]));
}
