//! What is left, for the product page.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{
    Database, World, block,
    buyers::{Shop, numbered},
    eventually,
};

fn shows(shop: &Shop, sale: &str, state: &str, left: Value) -> Value {
    eventually(state, || {
        let page = shop.get(&format!("/v1/sales/{sale}")).body;
        if page["state"] == state && page["left"] == left { Ok(page) } else { Err(page) }
    })
}

#[test]
fn the_page_follows_a_sale_through_every_state_and_says_what_it_does_not_know() {
    let mut world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 4 --buckets 1 --opens-at 2999-01-01T00:00:00Z --set max_quantity=2");
    let front = world.serve("gateway");
    let rest = world.serve_all();
    let shop = &front.shop;
    let page = shows(shop, "drop", "upcoming", json!(4));
    assert_eq!(
        json!([page["opens_at"], page["closes_at"], page["max_quantity"]]),
        json!(["2999-01-01T00:00:00Z", null, 2])
    );
    let time: chrono::DateTime<chrono::Utc> = page["server_time"].as_str().unwrap().parse().unwrap();
    assert!((time - chrono::Utc::now()).num_minutes() == 0);

    let etag = rest.shop.get("/v1/sales/drop").headers["etag"].to_str().unwrap().to_owned();
    let asked_again = || {
        block(shop.send_with(
            Method::GET,
            "/v1/sales/drop",
            String::new(),
            Some(("if-none-match", &format!("\"x\", {etag}"))),
        ))
        .code
    };
    assert_eq!(asked_again(), 304);
    world.act("set drop opens_at=none");
    shows(shop, "drop", "open", json!(4));
    assert_eq!(asked_again(), 200);

    let orders = Vec::from_iter(numbered("u", 4).iter().map(|buyer| rest.shop.buy(buyer)));
    shows(shop, "drop", "sold_out", json!(0));
    rest.shop.settle(&orders[0], "cancel");
    shows(shop, "drop", "open", json!(1));
    world.act("pause drop");
    shows(shop, "drop", "paused", json!(1));
    world.act("resume drop");

    world.act("set drop hide_left=on");
    assert_eq!(shows(shop, "drop", "open", Value::Null)["left_hidden"], true);
    let hidden = shop.get("/v1/sales/drop").headers["etag"].clone();
    world.act("restock drop 5");
    world.settled();
    assert_eq!(shop.get("/v1/sales/drop").headers["etag"], hidden);
    world.act("set drop hide_left=off");
    shows(shop, "drop", "open", json!(6));
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 9");
    assert_eq!(shows(shop, "drop", "open", Value::Null)["left_hidden"], false);
    world.act("sale close drop");
    shows(shop, "drop", "closed", Value::Null);

    world.redis.daemon = None;
    eventually("no stale figure", || {
        Some(()).filter(|()| shop.get("/v1/sales/drop").is() == (503, "unavailable")).ok_or("")
    });
}

#[test]
fn an_event_is_listed_from_memory() {
    let world = World::new(Database::Sqlite);
    let rows: String =
        (1..=12).map(|n| format!("sku-{n},{n},1,wave{},{}\n", n % 2, if n == 3 { "yes" } else { "" })).collect();
    std::fs::write(world.folder.join("event.csv"), format!("sale,stock,buckets,tags,hide_left\n{rows}")).unwrap();
    world.act("event apply spring event.csv");
    world.create(5, 1);
    let serve = world.serve_all();
    let listed = |query: &str, field: &str| {
        Value::from_iter(
            serve.shop.get(&format!("/v1/sales{query}")).body["sales"]
                .as_array()
                .unwrap()
                .iter()
                .map(|sale| sale[field].clone()),
        )
    };
    assert_eq!(listed("?event=spring&tag=wave1", "left"), json!([1, null, 5, 7, 9, 11]));
    assert_eq!([listed("?event=spring", "id"), listed("", "id")].map(|ids| ids.as_array().unwrap().len()), [12, 13]);
    assert_eq!(
        ["?event=autumn", "/none", "?evnt=spring"].map(|rest| serve.shop.get(&format!("/v1/sales{rest}")).code),
        [404, 404, 400]
    );
    assert_eq!(serve.shop.post("/v1/sales/sku-1/orders", json!({ "buyer": "ann" })).code, 202);
    eventually("the order", || Some(()).filter(|()| listed("?event=spring", "state")[0] == "sold_out").ok_or(""));
}
