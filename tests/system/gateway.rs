//! The HTTP API and the funnel.

use reqwest::Method;
use serde_json::json;

use crate::harness::{
    Database, World, block,
    buyers::{accepted, numbered},
    until,
};

on_every_ledger!(ids_stay_distinct_and_intact);

fn ids_stay_distinct_and_intact(database: Database) {
    let world = World::new(database);
    world.create(50, 1);
    let shop = &world.serve_all();
    let long = "长".repeat(42);
    let buyers = [
        "Ab",
        "ab",
        "ab ",
        "é",
        "e\u{301}",
        "买家",
        "🙂",
        "9223372036854775807",
        "9223372036854775806",
        "'; DROP TABLE x;--",
        "a\"\\/\n{b}?",
        &long,
    ];
    let orders = buyers.map(|buyer| shop.shop.order(buyer).id());
    assert_eq!(shop.shop.order_with(json!({ "buyer": 9_223_372_036_854_775_807_u64 })).id(), orders[7]);
    assert_eq!(world.assert_sound()["sold"], buyers.len());
    for (buyer, order) in buyers.iter().zip(orders) {
        assert_eq!(shop.shop.get(&format!("/v1/orders/{order}")).body["buyer"], *buyer);
    }
    world.act("sale create DROP --stock 3");
    world.act("sale create 限量款 --stock 7 --buckets 1");
    assert_eq!(shop.shop.post("/v1/sales/限量款/orders", json!({ "buyer": "Ab" })).code, 202);
    assert_eq!((&world.json("status DROP")["sales"][0]["total"], &world.sale()["total"]), (&json!(3), &json!(50)));
}

#[test]
fn five_hundred_clicks_take_one_unit() {
    let world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 100 --set rate.buyer=off");
    let serve = world.serve_all();
    let answers = serve.shop.rush(vec!["eager".to_owned(); 500]);
    assert_eq!((accepted(&answers), answers.iter().filter(|answer| answer.id() == answers[0].id()).count()), (1, 500));
    assert_eq!(world.assert_sound()["redis_stock"], 99);
}

#[test]
fn a_request_outside_the_window_takes_nothing() {
    let world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 5 --buckets 1 --opens-at 2999-01-01T00:00:00Z");
    let serve = world.serve_all();
    assert!(serve.shop.rush(numbered("early", 300)).iter().all(|answer| answer.is() == (403, "not_open")));
    assert_eq!(world.redis.stock("drop", 1), 5);
    let soon = |seconds| (chrono::Utc::now() + chrono::Duration::seconds(seconds)).to_rfc3339();
    world.act(&format!("set drop opens_at={}", soon(1)));
    let first = serve.shop.buy("first");
    world.act(&format!("set drop closes_at={}", soon(1)));
    until("the close", || world.sale()["phase"] == "closed");
    assert_eq!((serve.shop.order("late").code, serve.shop.order("first").id()), (403, first));
    until("a closing statement", || world.json("reconcile drop --history")[0]["occasion"] == "closing");
    assert_eq!(world.json("audit list").as_array().unwrap().last().unwrap()["operator"], "system");
}

#[test]
fn sold_out_and_insufficient_speak_of_the_whole_sale() {
    let world = World::new(Database::Sqlite);
    world.create(4, 4);
    let serve = world.serve_all();
    let order = |buyer: &str, quantity: i64| serve.shop.order_with(json!({ "buyer": buyer, "quantity": quantity }));
    assert_eq!(order("big", 5).is(), (410, "insufficient"));
    let answer = order("big", 4);
    assert!(answer.is() == (503, "retry") && answer.retry_after, "{answer:?}");
    until("four units in one bucket", || (crate::harness::pause(200), order("big", 4).code == 202).1);
    world.settled();
    until("sold out", || order("other", 1).is() == (410, "sold_out"));
    assert_eq!(order("big", 1).is(), (409, "duplicate"));
}

#[test]
fn the_filter_spares_redis_knows_other_gateways_winners_and_opens_after_a_restock() {
    let world = World::new(Database::Sqlite);
    world.create(100, 2);
    let first = world.serve_all();
    let second = world.serve("gateway");
    let winners: Vec<_> = numbered("u", 3_000)
        .into_iter()
        .zip(first.shop.rush(numbered("u", 3_000)))
        .filter(|pair| pair.1.code == 202)
        .collect();
    world.settled();
    let mixed = second.shop.rush(numbered("v", 2_000).into_iter().chain(winners.iter().map(|pair| pair.0.clone())));
    assert!(mixed[..2_000].iter().all(|answer| answer.is() == (410, "sold_out")));
    assert!(mixed[2_000..].iter().zip(&winners).all(|(again, pair)| again.code == 409 && again.id() == pair.1.id()));
    let funnel =
        world.status_when("both gateways' counts", |status| {
            status["sales"][0]["funnel"]["rate_limit"]["passed"] == 5_100
        })["sales"][0]["funnel"]
            .take();
    assert_eq!(funnel["redis"]["passed"], 100);
    assert!(funnel["filter"]["refused"].as_i64().unwrap() > 4_000, "{funnel}");
    world.act("restock drop 10");
    second.shop.buy("after");
}

#[test]
fn each_rate_limit_refuses_with_retry_after_and_changes_without_a_restart() {
    let world = World::new(Database::Sqlite);
    world.create(100_000, 1);
    let serve = world.serve("gateway");
    let limited = |body: &dyn Fn(String) -> serde_json::Value| {
        let answers: Vec<_> =
            numbered(&crate::harness::unique("r"), 60).into_iter().map(|n| serve.shop.order_with(body(n))).collect();
        answers.iter().any(|answer| answer.is() == (429, "rate_limited") && answer.retry_after)
    };
    assert!(limited(&|_| json!({ "buyer": "same" })) && limited(&|n| json!({ "buyer": n, "device": "same" })));
    assert!(!limited(&|n| json!({ "buyer": n, "ip": "192.0.2.1" })));
    world.act("set drop rate.ip=2");
    until("the IP limit", || limited(&|n| json!({ "buyer": n, "ip": "192.0.2.1" })));
    assert!(!limited(&|n| json!({ "buyer": n })));
    world.act("set drop rate.sale=2");
    until("the sale's limit", || limited(&|n| json!({ "buyer": n })));
}

#[test]
fn a_bad_request_gets_a_message_and_takes_nothing() {
    let world = World::new(Database::Sqlite);
    world.create(5, 1);
    let shop = &world.serve("gateway");
    for (body, code, cause) in [
        ("{".to_owned(), 400, "not an order"),
        ("{}".into(), 400, "buyer"),
        (r#"{"buyer":""}"#.into(), 400, "empty"),
        (r#"{"buyer":1.5}"#.into(), 400, "whole number"),
        (r#"{"buyer":"a","quantity":0}"#.into(), 400, "quantity"),
        (r#"{"buyer":"a","quantity":11}"#.into(), 400, "1 to 10"),
        (r#"{"buyer":"a","quantiy":2}"#.into(), 400, "quantiy"),
        (json!({ "buyer": "x".repeat(129) }).to_string(), 400, "limit is 128"),
        (json!({ "buyer": "x".repeat(20_000) }).to_string(), 413, "16 KiB"),
    ] {
        let answer = shop.shop.post("/v1/sales/drop/orders", &body);
        assert!(answer.code == code && answer.body["message"].as_str().unwrap().contains(cause), "{answer:?}");
    }
    for path in ["/v1/sales/none/orders", "/v1/sales/a%7Bb/orders", "/v1/orders/none/pay", "/v2"] {
        assert_eq!(shop.shop.post(path, json!({ "buyer": "a" })).is(), (404, "not_found"), "{path}");
    }
    assert_eq!(world.redis.stock("drop", 1), 5);
}

#[test]
fn a_sale_is_the_same_whether_or_not_its_id_is_percent_encoded() {
    let world = World::new(Database::Sqlite);
    world.create(5, 1);
    let serve = world.serve("gateway");
    let order = |sale: &str| serve.shop.post(&format!("/v1/sales/{sale}/orders"), json!({ "buyer": "a" }));
    assert_eq!([order("%64rop").is().1, order("drop").is().1], ["accepted", "duplicate"]);
    assert_eq!(world.redis.stock("drop", 1), 4);
}

#[test]
fn a_token_is_needed_beyond_loopback_and_then_checked() {
    let mut world = World::new(Database::Sqlite);
    world.create(5, 1);
    world.run("serve --listen 0.0.0.0:0").fails(2, "without [gateway] token");
    world.configure("gateway.token = 's3cret'");
    let serve = world.serve("gateway");
    let order =
        |token| block(serve.shop.send(Method::POST, "/v1/sales/drop/orders", r#"{"buyer":"a"}"#.into(), token)).code;
    assert_eq!([order(None), order(Some("s3cre")), order(Some("s3cret"))], [401, 401, 202]);
    assert_eq!(["/v1/orders/x", "/healthz", "/readyz"].map(|path| serve.shop.get(path).code), [401, 200, 200]);
}

#[test]
fn a_graceful_stop_books_what_was_accepted() {
    let world = World::new(Database::Sqlite);
    world.create(1_000, 4);
    let mut serve = world.serve_all();
    world.settled();
    let sold = accepted(&serve.shop.rush(numbered("u", 300)));
    assert_eq!((serve.daemon.terminate(), world.live_orders()), (0, sold as i64));
}

#[test]
fn a_unit_that_has_just_come_back_to_another_bucket_is_not_sold_out() {
    let mut world = World::new(Database::Sqlite);
    world.configure("keeper.rebalance = false");
    world.create(1, 2);
    let serve = world.serve_all();
    let mut elsewhere = crate::harness::buyers_of(1, 2);
    for buyer in crate::harness::buyers_of(0, 2).take(3) {
        let order = serve.shop.buy(&buyer);
        world.settled();
        assert_eq!(serve.shop.order(&elsewhere.next().unwrap()).is(), (410, "sold_out"));
        serve.shop.settle(&order, "cancel");
        assert_eq!(serve.shop.order(&elsewhere.next().unwrap()).is(), (503, "retry"));
    }
}
