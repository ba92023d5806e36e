//! Refunds, and an operator's hand on orders.

use std::fs;

use futures::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::harness::{Database, World, block, buyers::numbered, screen::Screen};

on_every_ledger!(a_refund_counts_once_in_every_book);

fn a_refund_counts_once_in_every_book(database: Database) {
    let world = World::new(database);
    fs::write(world.folder.join("event.csv"), "sale,stock,buckets,price\ndrop,10,1,2.50\n").unwrap();
    world.act("event apply spring event.csv");
    let front = world.serve("gateway");
    let shop = &front.shop;
    let [back, scrap, late] = [("ann", 2), ("bob", 3), ("cy", 1)]
        .map(|(buyer, quantity)| shop.order_with(json!({ "buyer": buyer, "quantity": quantity })).id());
    let refund = |order: &str, body: &str| shop.post(&format!("/v1/orders/{order}/refund"), body);
    assert_eq!(refund(&back, "").is(), (409, "pending"));
    let rest = world.serve_all();
    world.settled();
    assert_eq!(
        [refund(&back, "").is(), refund(&back, r#"{"restok":false}"#).is()],
        [(409, "unpaid"), (400, "invalid")]
    );
    [&back, &scrap, &late].iter().for_each(|order| assert_eq!(shop.settle(order, "pay").code, 200));

    let path = format!("/v1/orders/{back}/refund");
    let at_once = block(join_all(
        [shop, &rest.shop].repeat(20).into_iter().map(|shop| shop.send(Method::POST, &path, String::new(), None)),
    ));
    assert!(at_once.iter().all(|answer| answer.is() == (200, "refunded") && answer.body["restocked"] == true));
    assert_eq!([r#"{"restock":false}"#, ""].map(|body| refund(&scrap, body).body["restocked"].take()), [false, false]);
    assert_eq!([shop.settle(&back, "pay").is(), shop.settle(&scrap, "cancel").is()], [(409, "refunded"); 2]);

    let figures = || {
        let sale = world.assert_sound();
        ["total", "sold", "paid", "refunded", "written_off", "redis_stock"].map(|name| sale[name].as_i64().unwrap())
    };
    assert_eq!(figures(), [7, 1, 1, 5, 3, 6]);
    assert_eq!(world.redis.ask::<Vec<String>>("HKEYS stockroom:{drop:0}:buyers"), ["cy"]);
    assert!(world.json("trace drop bob")["answer"].as_str().unwrap().contains("Written off: 3 units"));
    world.act("event apply spring event.csv");
    world.act("repair drop --bucket 0");
    assert_eq!(figures(), [7, 1, 1, 5, 3, 6]);

    world.act("sale close drop");
    world.act("event archive spring");
    assert_eq!(refund(&late, "").is(), (200, "refunded"));
    crate::harness::until("a void credit", || {
        world.count("SELECT COUNT(*) FROM stockroom_credits WHERE state = 'pending'") == 0
    });
    assert_eq!(world.redis.ask::<i64>("EXISTS stockroom:{drop:0}:state"), 0);
    assert_eq!(world.json("trace drop cy")["status"], "refunded");
    let report = world.json("report --event spring");
    assert_eq!(
        json!([report["verdict"], report["totals"]["refunded"], report["totals"]["money_refunded"]]),
        json!(["balanced", 6, "15.00"])
    );
    assert_eq!(world.json("audit verify")["intact"], true);
    world.sql("UPDATE stockroom_orders SET refund = 'restocked' WHERE buyer = 'bob'");
    assert_eq!(world.run("audit verify").code, 3);
}

#[test]
fn an_operator_cancels_and_refunds_by_id_or_by_buyer() {
    let world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 50 --buckets 2 --set event=spring --set price=3");
    let serve = world.serve_all();
    let orders = Vec::from_iter(numbered("u", 8).iter().map(|buyer| serve.shop.buy(buyer)));
    orders[..5].iter().for_each(|order| assert_eq!(serve.shop.settle(order, "pay").code, 200));
    world.settled();
    world.try_act(&format!("orders refund drop {} {}", orders[0], orders[7])).fails(1, "only a paid order");
    world.try_act("orders cancel drop nonsense").fails(1, "no such order");
    assert_eq!(world.sale()["refunded"], 0);

    fs::write(world.folder.join("bots.csv"), "\u{feff}Bots\r\nscore;User ID\r\n9;u0\r\n9;u6\r\n8;u7\r\n8;nobody\r\n")
        .unwrap();
    let notes = world.act("orders cancel --event spring --buyers bots.csv --dry-run")["preview"]["notes"].to_string();
    assert!(["worth 6.00", "which stay: 1", "1 (nobody)"].iter().all(|note| notes.contains(note)), "{notes}");
    for repeated in [false, true] {
        let receipt = world.act("orders cancel --event spring --buyers bots.csv --op-id ban");
        assert_eq!(
            json!([receipt["repeated"], receipt["result"]]),
            json!([repeated, { "orders": 2, "units": 2, "missed": 0 }])
        );
    }
    assert_eq!(serve.shop.settle(&orders[7], "pay").body["message"], "cancelled by an operator");
    assert_eq!(world.act("orders refund drop --buyers bots.csv --write-off")["result"]["orders"], 1);
    assert_eq!(
        [1, 0].map(|_| world.act(&format!("orders refund drop {}", orders[1]))["result"]["orders"].take()),
        [1, 0]
    );

    let mut console = Screen::open(&world, "");
    console.shows("written off 1").press(":refund\r").shows("Order ids").press(&format!("{}\t\t\tbroken\r", orders[2]));
    console.shows("Refund orders of drop").press("y").shows("refunded 3");
    assert_eq!(world.assert_sound()["redis_stock"], 46);
    world.sql("DELETE FROM stockroom_orders WHERE refund = 'written_off'");
    world.act("repair drop");
    assert_eq!(world.assert_sound()["redis_stock"], 46);

    world.enrol(&[("first", "admin"), ("second", "approver")]);
    world.act("approvals set restock=1 --key first");
    let asked = world.try_act(&format!("orders refund drop {} {} --key first", orders[3], orders[4])).json(1);
    assert_eq!(json!([asked["outcome"], world.sale()["paid"]]), json!(["awaiting_approval", 2]));
    world.act(&format!("approve {} --key second", asked["seq"]));
    assert_eq!(world.assert_sound()["paid"], 0);
    let unmatched = world.run("audit verify --json").json(3)["credits"]["unmatched"].take();
    assert!(unmatched.as_array().unwrap().len() == 1 && unmatched.to_string().contains(&orders[0]), "{unmatched}");
}

#[test]
fn an_export_keeps_buyers_as_text_and_reads_back_as_them() {
    let world = World::new(Database::Sqlite);
    world.create(50, 1);
    let serve = world.serve_all();
    let buyers = ["=1+1", "-2", "@a", "007", "9223372036854775807", "1e5", "买家", "a,\"b\"\nc", "'=x", "plain"];
    let orders = buyers.map(|buyer| serve.shop.buy(buyer));
    orders[1..].iter().for_each(|order| assert_eq!(serve.shop.settle(order, "pay").code, 200));
    assert_eq!(world.run("orders export drop --status PAID,refunded --output paid.csv").code, 0);
    let mut file = csv::Reader::from_path(world.folder.join("paid.csv")).unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> = file.deserialize().map(Result::unwrap).collect();
    let cell = |order: &String| rows.iter().find(|row| row["order_id"] == *order).map_or("", |row| &row["buyer"]);
    assert_eq!(
        orders.each_ref().map(cell),
        ["", "'-2", "'@a", "'007", "'9223372036854775807", "'1e5", "买家", "a,\"b\"\nc", "''=x", "plain"]
    );
    assert_eq!(world.act("orders refund drop --buyers paid.csv")["result"]["orders"], 9);

    let whole = fs::read(world.folder.join("paid.csv")).unwrap();
    world.run("orders export none --output paid.csv").fails(1, "no sale none");
    world.run("orders export drop --status shipped").fails(2, "unpaid, paid");
    drop(serve);
    world.sql("UPDATE stockroom_orders SET quantity = 'many' WHERE buyer = 'plain'");
    world.run("orders export drop --output paid.csv").fails(1, "paid.csv was not written");
    assert_eq!(fs::read(world.folder.join("paid.csv")).unwrap(), whole);
}
