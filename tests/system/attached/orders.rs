//! Orders as shops have them, and `orders list`.

use serde_json::json;

use super::cures::unkeyed;
use crate::harness::{
    Database, World,
    foreign::{Kind, SALE, Shop, lines::body},
    screen::Screen,
    until,
};

#[test]
fn orders_with_ids_and_lines_are_named_and_sent_again_once() {
    let mut shop = unkeyed(Database::Postgres);
    shop.world.sql(
        "INSERT INTO tb_seckill_voucher VALUES (8, 100); CREATE TABLE orders (code VARCHAR(20) PRIMARY KEY);
         INSERT INTO orders VALUES ('A-1'); UPDATE tb_seckill_voucher SET stock = 98",
    );
    shop.world.config["attach"]["ledger"]["placed"] = "SELECT code FROM orders WHERE code IN (<orders>)".into();
    ["buyers", "sold"].iter().for_each(|key| shop.unmap("ledger", key));
    shop.unmap("redis", "buyers");
    shop.map_queue(
        "order = { id = 'body.code', sale = 'body.items.*.sku', units = 'body.items.*.n', where = { 'body.type' = 'placed' } }",
    );
    let send = |code: &str, event: &str| {
        let items = json!([{ "sku": SALE, "n": 2 }, { "sku": 8, "n": 2 }]);
        shop.world.redis.run(&format!("XADD orders * body {}", json!({ "code": code, "type": event, "items": items })));
    };
    [("A-1", "placed"), ("A-2", "placed"), ("A-3", "viewed")].iter().for_each(|(code, event)| send(code, event));
    shop.world.redis.run("XGROUP SETID orders orders $");
    send("A-4", "placed");
    shop.world.redis.run(&format!("MSET seckill:stock:{SALE} 94 seckill:stock:8 94"));
    for sale in [SALE, "8"] {
        let listed = shop.world.json(&format!("orders list {sale}"))["orders"].take();
        let brief = |order: &serde_json::Value| json!([order["order"], order["buyer"], order["units"], order["state"]]);
        assert_eq!(
            listed.as_array().unwrap().iter().map(brief).collect::<Vec<_>>(),
            [json!(["A-2", null, 2, "lost"]), json!(["A-4", null, 2, "queued"])]
        );
    }
    assert_eq!(shop.world.run("reconcile 8 --json").json(3)["findings"][0]["orders"], json!(["A-2"]));
    assert_eq!(shop.act("replay 8 --order A-2")["result"]["messages"], 1);
    assert_eq!(shop.act("replay $")["result"]["messages"], 0);
}

#[test]
fn a_unique_key_on_the_buyer_and_the_sale_guards_an_order_that_is_found_by_its_id() {
    let shop = shop_with_lines(Database::Sqlite);
    shop.world.sql("DROP TABLE orders; CREATE TABLE orders (code VARCHAR(20), sku BIGINT, buyer VARCHAR(20))");
    take_order(&shop, "A-1", "ann");
    shop.try_act("replay $").fails(1, "no unique key");
    shop.world.sql("CREATE UNIQUE INDEX one_each ON orders (buyer, sku)");
    assert_eq!(shop.act("replay $")["result"]["messages"], 1);
}

/// `orders` has a row for each line, and is written by the test.
fn shop_with_lines(database: Database) -> Shop {
    let mut shop = unkeyed(database);
    shop.world.sql("CREATE TABLE orders (code VARCHAR(20), sku BIGINT, buyer VARCHAR(20), PRIMARY KEY (code, sku))");
    for (key, query) in [
        ("placed", "SELECT code FROM orders WHERE code IN (<orders>)"),
        ("sold", "SELECT COUNT(*) FROM orders WHERE sku = <sale>"),
        ("buyers", "SELECT buyer FROM orders WHERE sku = <sale>"),
    ] {
        shop.world.config["attach"]["ledger"][key] = query.into();
    }
    shop.map_queue("order = { id = 'code', sale = 'sku', buyer = 'buyer', where = { type = 'new' } }");
    shop
}

fn take_order(shop: &Shop, code: &str, buyer: &str) {
    shop.add_to_redis(-1);
    shop.world.redis.run(&format!("SADD seckill:order:{SALE} {buyer}"));
    shop.world.redis.run(&format!("XADD orders * type new code {code} sku {SALE} buyer {buyer}"));
    shop.world.redis.run("XGROUP SETID orders orders $");
}

fn book(shop: &Shop, code: &str, buyer: &str) {
    shop.world.sql(&format!("INSERT INTO orders VALUES ('{code}', {SALE}, '{buyer}')"));
    shop.world.sql("UPDATE tb_seckill_voucher SET stock = stock - 1");
}

#[test]
fn a_key_of_the_order_and_its_sale_allows_a_replay_until_the_order_is_replaced() {
    let shop = shop_with_lines(Database::Postgres);
    take_order(&shop, "A-1", "ada");
    book(&shop, "A-1", "ada");
    take_order(&shop, "A-2", "bo");
    assert_eq!(shop.findings(), json!([["undersell", 1, ["bo"], "replay"]]));
    book(&shop, "by hand", "bo");
    shop.act("repair $");
    shop.try_act("replay $").fails(1, "may have replaced them");
}

#[test]
fn two_rows_for_two_lines_of_one_sale_are_no_second_booking() {
    let mut shop = shop_with_lines(Database::Sqlite);
    shop.world.sql("DROP TABLE orders; CREATE TABLE orders (code VARCHAR(20), sku BIGINT, buyer VARCHAR(20))");
    shop.map_queue("order = { id = 'code', sale = 'items.*.sku', buyer = 'buyer' }\nidempotent = true");
    let items = json!([{ "sku": SALE }, { "sku": SALE }]);
    shop.add_to_redis(-2);
    shop.world.redis.run(&format!("SADD seckill:order:{SALE} bo"));
    shop.world.redis.run(&format!("XADD orders * code A-2 buyer bo items {items}"));
    shop.world.redis.run("XGROUP SETID orders orders $");
    let replayed = std::thread::scope(|threads| {
        let replay = threads.spawn(|| shop.act("replay $"));
        until("the order is sent again", || shop.world.redis.ask::<i64>("XLEN orders") == 2);
        shop.world.sql(&format!(
            "INSERT INTO orders VALUES ('A-2', {SALE}, 'bo'), ('A-2', {SALE}, 'bo');
             UPDATE tb_seckill_voucher SET stock = stock - 2"
        ));
        shop.world.redis.run("XGROUP SETID orders orders $");
        replay.join().unwrap()
    });
    assert_eq!(replayed["result"]["placed"], 1);
}

#[test]
fn no_cure_overtakes_a_cancellation_that_waits_in_the_queue() {
    let shop = shop_with_lines(Database::Sqlite);
    take_order(&shop, "A-1", "ada");
    book(&shop, "A-1", "ada");
    take_order(&shop, "A-2", "bo");
    assert_eq!(shop.findings(), json!([["undersell", 1, ["bo"], "replay"]]));
    take_order(&shop, "A-3", "cy");
    ["A-2", "A-3"].iter().for_each(|code| shop.world.redis.run(&format!("XADD orders * type cancel code {code}")));
    assert_eq!(shop.open_orders(), ["bo lost", "cy held"]);
    assert!(shop.world.json("status")["sales"][0]["unpersisted_age_ms"].as_i64() > Some(0));
    for cure in ["replay $", "repair $ --free"] {
        shop.try_act(cure).fails(1, "one may be a cancellation");
    }
    assert_eq!((shop.stock(), shop.world.redis.ask::<i64>("XLEN orders")), (97, 5));
}

#[test]
fn an_order_whose_cancellation_was_consumed_is_not_sent_again_unasked() {
    let shop = shop_with_lines(Database::Sqlite);
    take_order(&shop, "A-1", "ada");
    book(&shop, "A-1", "ada");
    take_order(&shop, "A-2", "bo");
    shop.world.redis.run("XADD orders * type cancel code A-2");
    take_order(&shop, "A-3", "cy");
    assert_eq!(shop.open_orders(), ["bo lost", "cy lost"]);
    shop.try_act("replay $").fails(1, "Held back: A-2. The queue has had other events about them");
    assert_eq!(shop.open_orders(), ["bo lost", "cy queued"]);
}

#[test]
fn a_refund_that_reaches_redis_before_its_waiting_cancellation_is_no_excess() {
    let shop = shop_with_lines(Database::Sqlite);
    take_order(&shop, "A-1", "ada");
    book(&shop, "A-1", "ada");
    shop.add_to_redis(1);
    shop.world.redis.run(&format!("SREM seckill:order:{SALE} ada"));
    for event in ["viewed", "viewed", "cancel"] {
        shop.world.redis.run(&format!("XADD orders * type {event} code A-1"));
    }
    let report = shop.world.run(&format!("reconcile {SALE} --json")).json(1);
    assert_eq!(report["findings"], json!([]));
    shop.try_act("repair $").fails(1, "one may be a cancellation");
    assert_eq!((shop.stock(), shop.world.redis.ask::<i64>(&format!("SCARD seckill:order:{SALE}"))), (100, 0));
    shop.add_to_redis(1);
    assert_eq!(shop.findings(), json!([["oversell", 2, [], "repair"]]));
}

#[test]
fn a_hash_of_buyers_that_is_gone_comes_back_unasked_only_if_it_held_counts() {
    for value in ["1", "A-1"] {
        let shop = shop_with_lines(Database::Sqlite);
        take_order(&shop, "A-1", "ada");
        book(&shop, "A-1", "ada");
        let key = format!("seckill:order:{SALE}");
        [format!("DEL {key}"), format!("HSET {key} ada {value}")].iter().for_each(|line| shop.world.redis.run(line));
        assert_eq!(shop.findings(), json!([]));
        shop.world.redis.run(&format!("DEL {key}"));
        if value != "1" {
            shop.try_act("repair $").fails(1, "how the shop stores these buyers");
        }
        shop.act(if value == "1" { "repair $" } else { "repair $ --accept-risk hurry" });
        assert_eq!(shop.world.redis.ask::<i64>(&format!("HINCRBY {key} ada 1")), 2);
    }
}

/// Ada has two orders, and Bo has one. The test sets their counts in Redis.
fn shop_that_counts_orders() -> Shop {
    let shop = shop_with_lines(Database::Sqlite);
    for (code, buyer) in [("A-1", "ada"), ("A-2", "ada"), ("A-3", "bo")] {
        take_order(&shop, code, buyer);
        book(&shop, code, buyer);
    }
    shop.world.redis.run(&format!("DEL seckill:order:{SALE}"));
    shop
}

#[test]
fn a_further_order_that_only_a_count_shows_is_named_and_freed() {
    for (place, set, get) in [
        ("bought:<sale>", "HSET bought:$ ada 2 bo 2", "HMGET bought:$ ada bo"),
        ("bought:<sale>:<buyer>", "MSET bought:$:ada 2 bought:$:bo 2", "MGET bought:$:ada bought:$:bo"),
    ] {
        let mut shop = shop_that_counts_orders();
        shop.world.config["attach"]["redis"]["buyers"]["key"] = place.into();
        shop.world.configure("");
        shop.world.redis.run(&set.replace('$', SALE));
        shop.add_to_redis(-1);
        assert_eq!(shop.open_orders(), ["bo unsent"]);
        assert_eq!(shop.act("repair $ --accept-risk hurry")["result"]["freed"], 1);
        assert_eq!((shop.stock(), shop.world.redis.ask::<Vec<i64>>(&get.replace('$', SALE))), (97, vec![2, 1]));
        assert_eq!(shop.findings(), json!([]));
    }
}

#[test]
fn a_repair_raises_the_counts_that_a_failover_lowered() {
    let shop = shop_that_counts_orders();
    shop.world.redis.run(&format!("HSET seckill:order:{SALE} ada 1"));
    shop.add_to_redis(2);
    assert_eq!(shop.act("repair $")["result"]["restored"], 2);
    let counts: Vec<i64> = shop.world.redis.ask(&format!("HMGET seckill:order:{SALE} ada bo"));
    assert_eq!((shop.stock(), counts), (97, vec![2, 1]));
}

#[test]
fn freeing_an_order_whose_pending_entry_was_deleted_acknowledges_it() {
    let shop = shop_with_lines(Database::Sqlite);
    take_order(&shop, "A-1", "ada");
    book(&shop, "A-1", "ada");
    shop.add_to_redis(-1);
    shop.world.redis.run(&format!("SADD seckill:order:{SALE} bo"));
    let entry: String = shop.world.redis.ask(&format!("XADD orders * type new code A-2 sku {SALE} buyer bo"));
    shop.world.redis.run("XREADGROUP GROUP orders dead STREAMS orders >");
    assert_eq!(shop.open_orders(), ["bo held"]);
    shop.world.redis.run(&format!("XDEL orders {entry}"));
    shop.act("repair $ --accept-risk gone");
    let (pending, ..): (i64, redis::Value, redis::Value, redis::Value) = shop.world.redis.ask("XPENDING orders orders");
    assert_eq!((pending, shop.stock()), (0, 99));
}

#[test]
fn a_buyer_whom_the_ledger_spells_in_another_case_is_not_forgotten() {
    let shop = shop_with_lines(Database::MariaDb);
    take_order(&shop, "A-1", "Ada");
    book(&shop, "A-1", "ada");
    assert_eq!(shop.findings(), json!([]));
}

#[test]
fn the_list_gives_each_state_and_a_csv_for_customer_service() {
    let shop = unkeyed(Database::Sqlite).keyed();
    shop.sell_and_lose(4, &[2, 3]);
    shop.world.redis.run(&format!("SREM seckill:order:{SALE} 3"));
    shop.add_to_redis(1);
    shop.world.redis.run(&format!("SADD seckill:order:{SALE} =1+1"));
    shop.add_to_redis(-1);
    shop.sell(1);
    assert_eq!(shop.open_orders(), ["2 lost", "3 returned", "5 queued", "=1+1 unsent"]);
    assert_eq!(shop.world.run(&format!("orders list {SALE} --state unsent --output open.csv")).code, 0);
    let csv = std::fs::read_to_string(shop.world.folder.join("open.csv")).unwrap();
    let lines: Vec<&str> = csv.lines().collect();
    assert!(lines.len() == 2 && lines[1].contains("'=1+1,1,unsent"), "{csv}");
}

#[test]
fn a_native_sales_orders_are_listed_until_they_are_placed() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    let front = world.serve("gateway,relay,keeper");
    front.shop.buy("ada");
    let states = || world.json("orders list drop")["orders"].take();
    assert_eq!(json!([states()[0]["buyer"], states()[0]["units"], states()[0]["state"]]), json!(["ada", 1, "queued"]));
    assert!(world.json("orders show drop ada")["body"].as_str().unwrap().contains("\"ada\""));
    front.shop.buy("@x\x1b[2J");
    world.act("orders save drop --output open.csv");
    assert!(std::fs::read_to_string(world.folder.join("open.csv")).unwrap().contains(r",'@x\u{1b}[2J,1,queued"));
    let _writer = world.serve("writer");
    world.settled();
    assert_eq!(states(), json!([]));
}

#[test]
fn json_behind_a_schema_id_is_read() {
    let shop = super::queues::shop(Kind::Kafka);
    for buyer in shop.accept(3) {
        shop.world.topic.produce(0, &[&[b"\0\0\0\0\x2a", body(buyer).as_bytes()].concat()]);
    }
    assert_eq!(shop.open_orders(), ["1 queued", "2 queued", "3 queued"]);
    assert_eq!(shop.findings(), json!([]));
}

#[test]
fn an_order_is_shown_with_its_message_saved_and_signed_off() {
    let shop = unkeyed(Database::Sqlite);
    shop.sell_and_lose(4, &[2]);
    shop.world.redis.ask::<i64>(&format!("SADD seckill:order:{SALE} =1+1\u{202e}<b>"));
    shop.add_to_redis(-1);
    let shown = shop.world.json(&format!("orders show {SALE} 2"));
    assert_eq!(json!([shown["state"], shown["in_redis"], shown["remedy"]]), json!(["lost", true, null]));
    assert!(shown["held_back"].as_str().unwrap().contains("no unique key"), "{shown}");
    assert!(shown["body"] == format!("voucherId={SALE} userId=2") && shown["read_at"]["ledger"].is_string(), "{shown}");

    shop.act("orders save $ --state unsent --output open.csv");
    let csv = std::fs::read_to_string(shop.world.folder.join("open.csv")).unwrap();
    assert!(csv.lines().count() == 2 && csv.contains(r",'=1+1\u{202e}<b>,1,unsent"), "{csv}");
    shop.world.run(&format!("reconcile {SALE}"));
    shop.try_act("orders sign-off $ --order 1").fails(1, "these are neither: 1");
    assert_eq!(shop.act("orders sign-off $ --order 2")["result"]["orders"], 1);
    assert_eq!(shop.open_orders(), ["=1+1\u{202e}<b> unsent"]);

    let mut console = Screen::open(&shop.world, "");
    console.shows("7 list the orders").press("7").shows(r"=1+1\u{202e}<b>").press("Z").press("refunded\r");
    console.shows("Sign off 1 order").press("y").shows("Signed off 1 order");
    let page = shop.world.run(&format!("report {SALE} --kept")).out;
    assert!(page.contains(r"=1+1\u{202e}&lt;b&gt;") && !page.contains("}<b>") && !page.contains('\u{202e}'), "{page}");
}
