//! A ledger that went back.

use serde_json::json;

use super::{assert_green, diagnosed, doctor, order, pay, sell_and_pay};
use crate::{
    harness::{Database, World, kafka::KAFKA, pause, proxy, screen::Screen, until},
    shop::{exported, latest},
};

on_every_ledger!(every_order_that_was_paid_is_paid_after_a_restore);

fn assert_paid(world: &World, orders: &[String]) {
    let rows = exported(world);
    let unpaid: Vec<&String> = orders.iter().filter(|id| rows.get(*id).is_none_or(|row| row.0 != "paid")).collect();
    assert!(unpaid.is_empty(), "{} were answered as paid, and are not", unpaid.len());
}

fn published(world: &World) {
    world.status_when("the changes in Kafka", |status| status["unpublished_changes"]["pending"].as_i64() <= Some(0));
}

pub fn every_order_that_was_paid_is_paid_after_a_restore(database: Database) {
    let world = World::new(database);
    world.create(900, 4);
    let serve = world.serve_all();
    let shop = &serve.shop;
    let mut paid = sell_and_pay(&world, shop, "a", 300);
    let paid_later = order(shop, "b", 20);
    world.settled();
    world.back_up_ledger();
    paid.extend(pay(shop, &paid_later));
    let (read_early, early) = shop.changes("");
    paid.extend(sell_and_pay(&world, shop, "c", 280));
    assert_eq!(paid.len(), 600);
    let (feed, late) = shop.changes("");
    published(&world);
    // Time has run out for the orders that only look unpaid.
    world.sql("UPDATE saved_stockroom_orders SET due_at = -1");
    world.restore_ledger();

    let status = diagnosed(&world, "ledger_went_back");
    assert_eq!(json!([status["diagnosis"]["action"], status["halt"]["changes"]]), json!(["recover", 580]));
    until("a halt", || shop.get(&format!("/v1/orders/{}", paid[599])).code == 503);
    assert_eq!(
        [shop.order("late").code, shop.post(&format!("/v1/orders/{}/cancel", paid_later[0]), "").code],
        [503; 2]
    );
    for action in ["repair drop", "replay drop", "restock drop 5"] {
        world.try_act(action).fails(1, "The ledger went back");
    }
    assert_eq!(world.findings().1["findings"][0]["action"], "recover");
    assert!(doctor(&world, "problem")[0].starts_with("continuity: The ledger went back"));
    pause(500);
    assert_eq!(world.count("SELECT COUNT(*) FROM stockroom_orders WHERE status = 'released'"), 0);

    let result = world.act("recover")["result"].take();
    assert_eq!(json!([result["orders"], result["changes_not_found"], result["doubts"]]), json!([280, 0, []]));
    assert_paid(&world, &paid);
    assert_eq!([read_early, shop.changes(&early).0].concat(), feed);
    assert_eq!((shop.changes("").0, shop.changes(&late).0), (feed, Vec::new()));
    assert_green(&world);
    for round in 0.. {
        if world.sale()["sold"] == 900 {
            break;
        }
        assert!(round < 20, "the last unit does not sell");
        paid.extend(sell_and_pay(&world, shop, &format!("d{round}-"), 400));
    }
    assert_eq!((paid.len(), shop.order("c7").code), (900, 409));
    assert_paid(&world, &paid);
    assert!(world.act("recover")["summary"].as_str().unwrap().contains("lacks nothing"));
    assert_eq!(world.count("SELECT generation FROM stockroom_head"), 1);
}

#[test]
fn stock_changes_refunds_sales_and_rules_come_back_and_the_feed_goes_on() {
    let world = World::new(Database::Postgres);
    world.create(100, 2);
    let serve = world.serve_all();
    let shop = &serve.shop;
    let paid = sell_and_pay(&world, shop, "a", 10);
    let changed_mind = shop.buy("ann");
    world.settled();
    let (mut read, early_cursor) = shop.changes("");
    let mut read_late = read.clone();
    world.back_up_ledger();

    world.act("restock drop 30 --bucket 0 --op-id once");
    world.act("withdraw drop 7");
    world.act("rebalance drop");
    world.act("repair drop --bucket 1");
    world.act("set drop max_quantity=3");
    world.act("sale create later --stock 50 --buckets 2");
    shop.settle(&changed_mind, "cancel");
    shop.settle(&shop.buy("ann"), "pay");
    shop.settle(&paid[0], "refund");
    shop.post(&format!("/v1/orders/{}/refund", paid[1]), json!({ "restock": false }));
    shop.settle(&shop.post("/v1/sales/later/orders", json!({ "buyer": "bob" })).id(), "pay");
    let figures = || {
        ["drop", "later"]
            .map(|id| world.sale_of(id))
            .map(|sale| json!(["total", "sold", "paid", "refunded", "written_off", "in_redis"].map(|name| &sale[name])))
    };
    world.settled();
    let (before, orders) = (figures(), exported(&world));
    let (more, late_cursor) = shop.changes(&early_cursor);
    read_late.extend(more);
    published(&world);
    drop(serve);
    world.restore_ledger();

    let serve = world.serve_all();
    assert_eq!(world.run("audit verify --json").json(3)["intact"], false);
    Screen::open(&world, "").shows("The ledger went back").press("x").shows("Sales that come back: later.");
    assert_eq!(world.act("recover")["result"]["audit_records_lost"], 0);
    assert_eq!(world.count("SELECT COUNT(*) FROM stockroom_audit WHERE op_id = 'once' AND outcome = 'done'"), 1);
    assert_green(&world);
    assert_eq!((figures(), exported(&world)), (before.clone(), orders.clone()));
    assert_eq!(serve.shop.order_with(json!({ "buyer": "eve", "quantity": 4 })).code, 400);
    world.act("restock drop 30 --bucket 0 --op-id once");
    assert_eq!(figures(), before);
    read.extend(serve.shop.changes(&early_cursor).0);
    read_late.extend(serve.shop.changes(&late_cursor).0);
    for mut changes in [read, read_late] {
        changes.retain(|change| change["sale"] == "drop");
        assert_eq!(latest(&changes), orders);
    }
}

#[test]
fn payments_that_kafka_never_had_come_from_redis() {
    let world = World::new(Database::Sqlite);
    world.create(50, 1);
    let serve = world.serve("gateway,relay,writer");
    let orders = order(&serve.shop, "a", 10);
    world.settled();
    world.back_up_ledger();
    let paid = pay(&serve.shop, &orders[..6]);
    order(&serve.shop, "b", 10);
    world.settled();
    let (feed, cursor) = serve.shop.changes("");
    world.restore_ledger();
    assert_eq!(serve.shop.post(&format!("/v1/orders/{}/cancel", paid[0]), "").code, 503);
    assert_eq!(world.act("recover")["result"]["doubts"], json!([]));
    assert_paid(&world, &paid);
    assert_green(&world);
    assert_eq!((serve.shop.changes("").0, serve.shop.changes(&cursor).0), (feed, Vec::new()));
}

#[test]
fn a_payment_is_confirmed_only_once_a_second_store_has_it() {
    let world = World::new(Database::Sqlite);
    world.create(50, 1);
    let serve = world.serve("gateway,relay,writer");
    let orders = order(&serve.shop, "a", 3);
    world.settled();
    world.back_up_ledger();
    world.redis.run("ACL SETUSER default -zadd");
    assert_eq!(serve.shop.post(&format!("/v1/orders/{}/pay", orders[0]), "").is(), (503, "unavailable"));
    drop(serve);

    // The repeat changes nothing in the ledger, and must still make the copy.
    world.redis.run("ACL SETUSER default +zadd");
    let serve = world.serve("gateway");
    let mut paid = pay(&serve.shop, &orders[..1]);
    world.restore_ledger();
    world.act("recover");
    assert_paid(&world, &paid);

    let _rest = world.serve("relay,writer,keeper");
    world.redis.run("ACL SETUSER default -zadd");
    paid.push(serve.shop.settle(&orders[1], "pay").id());
    world.redis.run("ACL SETUSER default +zadd");
    assert_eq!(paid.len(), 2);
    assert!(world.topic.changes().messages().iter().any(|message| {
        let text = String::from_utf8_lossy(rdkafka::Message::payload(message).unwrap()).into_owned();
        text.contains(&orders[1]) && text.contains("\"paid\"")
    }));
}

#[test]
fn the_same_backup_is_restored_twice() {
    let world = World::new(Database::Postgres);
    world.create(100, 2);
    let serve = world.serve_all();
    let mut paid = sell_and_pay(&world, &serve.shop, "a", 10);
    world.back_up_ledger();
    for round in ["b", "c"] {
        paid.extend(sell_and_pay(&world, &serve.shop, round, 10));
        let (feed, cursor) = serve.shop.changes("");
        world.restore_ledger();
        assert_eq!(world.act("recover")["result"]["doubts"], json!([]));
        assert_paid(&world, &paid);
        assert_green(&world);
        assert_eq!((serve.shop.changes("").0, serve.shop.changes(&cursor).0), (feed, Vec::new()));
    }
    assert_eq!((paid.len(), world.redis.stock("drop", 2)), (30, 70));
}

#[test]
fn what_cannot_be_found_stays_off_sale_and_unpaid_orders_wait_for_a_decision() {
    let world = World::new(Database::MariaDb);
    world.create(100, 1);
    let serve = world.serve_all();
    let early = order(&serve.shop, "a", 5);
    world.settled();
    world.back_up_ledger();
    pay(&serve.shop, &early[..2]);
    (0..30).for_each(|n| _ = serve.shop.buy(&format!("b{n}")));
    world.settled();
    until("a trimmed journal", || world.redis.ask::<i64>("XLEN stockroom:{drop:0}:journal") == 16);
    drop(serve);
    world.restore_ledger();
    world.topic.delete();
    world.topic.changes().delete();
    world.redis.run("DEL stockroom:{deployment}:changes");
    world.json("init");

    let result = world.act("recover")["result"].take();
    assert_eq!(result["doubts"], json!([{ "sale": "drop", "orders": 21, "units": 14, "entries": 14 }]));
    assert_eq!(
        json!([result["changes_not_found"], result["buyers_not_found"].as_array().unwrap().len()]),
        json!([32, 14])
    );
    let serve = world.serve_all();
    assert_eq!(json!([world.settled()["total"], world.redis.stock("drop", 1)]), json!([86, 65]));
    assert_eq!(diagnosed(&world, "undecided")["diagnosis"]["action"], "decide");
    world.sql("UPDATE stockroom_clock SET elapsed = elapsed + 3600000");
    pause(1_000);
    assert_eq!(world.live_orders(), 21);

    assert_eq!(pay(&serve.shop, &early[..2]).len(), 2);
    world.act("decide drop");
    world.try_act("decide").fails(1, "no recovery has left");
    world.sql("UPDATE stockroom_clock SET elapsed = elapsed + 3600000");
    until("the unpaid to expire", || world.live_orders() == 2);
    assert_eq!(world.assert_sound()["redis_stock"], 84);
}

#[test]
fn with_redis_restored_too_kafka_shows_it() {
    let mut world = World::new(Database::Postgres);
    world.create(60, 2);
    let serve = world.serve_all();
    let mut paid = sell_and_pay(&world, &serve.shop, "a", 10);
    world.back_up_ledger();
    world.redis.run("SAVE");
    paid.extend(sell_and_pay(&world, &serve.shop, "b", 20));
    order(&serve.shop, "c", 3);
    world.settled();
    published(&world);
    drop(serve);
    world.restore_ledger();
    world.redis.restart();

    diagnosed(&world, "ledger_went_back");
    let serve = world.serve_all();
    assert_eq!(serve.shop.order("late").code, 503);
    assert_eq!(
        world.act("recover")["result"]["doubts"],
        json!([{ "sale": "drop", "orders": 3, "units": 0, "entries": 0 }])
    );
    assert_paid(&world, &paid);
    assert_eq!(world.assert_sound()["redis_stock"], 27);
}

#[test]
fn a_recovery_that_is_killed_at_any_step_keeps_the_halt_until_a_repeat_finishes_it() {
    let mut world = World::on(Database::Sqlite.fresh(), &KAFKA.brokers(), "kafka.partitions = 1");
    world.create(40, 2);
    world.back_up_ledger();
    let serve = world.serve_all();
    let paid = sell_and_pay(&world, &serve.shop, "a", 12);
    drop(serve);
    world.restore_ledger();
    let wire = std::sync::Arc::<proxy::Wire>::default();
    world.configure(&format!("redis.url = '{}'", proxy::through(&world.redis.url(), &wire)));
    let mut cuts = 0;
    for requests in (4..).step_by(4) {
        if !world.kill_after(&wire, requests, "recover")
            || world.count("SELECT COUNT(*) FROM stockroom_head WHERE generation > 0 AND recovery = ''") == 1
        {
            break;
        }
        cuts += 1;
        assert_eq!(world.json("status")["diagnosis"]["action"], "recover");
    }
    assert!(cuts > 4, "{cuts}");
    let _serve = world.serve_all();
    assert_paid(&world, &paid);
    assert_green(&world);
    assert_eq!(world.redis.stock("drop", 2), 28);
}

#[test]
fn a_ledger_that_was_written_to_after_it_went_back_is_still_found_out() {
    let mut world = World::new(Database::Postgres);
    world.create(10, 1);
    let first = world.serve("gateway,relay,writer");
    let orders = order(&first.shop, "a", 4);
    world.settled();
    world.back_up_ledger();
    let mut paid = pay(&first.shop, &orders[..1]);
    let cursor = first.shop.changes("").1;
    drop(first);
    world.restore_ledger();
    // A process that cannot reach Redis knows of no loss, and writes past it.
    world.configure("redis.url = 'redis://127.0.0.1:1'");
    let blind = world.serve("gateway,keeper");
    paid.extend(orders[1..].chunks(1).flat_map(|one| pay(&blind.shop, one)));
    assert_eq!(paid.len(), 4);
    world.configure(&format!("redis.url = '{}'", world.redis.url()));
    let serve = world.serve_all();
    until("a halt of both", || blind.shop.get("/v1/order-changes").code == 503);
    assert_eq!(diagnosed(&world, "ledger_went_back")["halt"]["went_on"], true);
    world.act("recover");
    assert_paid(&world, &paid);
    assert_green(&world);
    assert_eq!(serve.shop.get(&format!("/v1/order-changes?after={cursor}")).is(), (409, "rewound"));
}

#[test]
fn a_release_that_was_lost_frees_its_unit_only_once() {
    let world = World::new(Database::Sqlite);
    world.create(20, 1);
    let serve = world.serve_all();
    let cancelled = serve.shop.buy("ann");
    world.settled();
    world.back_up_ledger();
    serve.shop.settle(&cancelled, "cancel");
    (0..20).for_each(|n| _ = serve.shop.buy(&format!("b{n}")));
    world.settled();
    until("a trimmed journal", || world.redis.ask::<i64>("XLEN stockroom:{drop:0}:journal") == 16);
    drop(serve);
    world.restore_ledger();
    [world.topic.clone(), world.topic.changes()].iter().for_each(|topic| topic.delete());
    world.redis.run("DEL stockroom:{deployment}:changes");
    world.json("init");
    assert_eq!(world.act("recover")["result"]["orders_given_up"], 1);
    let serve = world.serve_all();
    assert_eq!(serve.shop.settle(&cancelled, "cancel").is(), (200, "released"));
    assert_eq!(json!([world.assert_sound()["redis_stock"], world.live_orders()]), json!([0, 16]));
}

#[test]
fn a_sale_that_came_and_was_archived_after_the_backup_comes_back_closed() {
    let world = World::new(Database::Sqlite);
    world.back_up_ledger();
    world.act("sale create drop --stock 9 --buckets 3 --set event=spring");
    let serve = world.serve_all();
    let paid = sell_and_pay(&world, &serve.shop, "a", 3);
    world.act("sale close drop");
    world.settled();
    world.act("event archive spring");
    drop(serve);
    world.restore_ledger();
    assert_eq!(world.act("recover")["result"]["without_rules"], json!(["drop"]));
    assert_paid(&world, &paid);
    assert_eq!(["phase", "total"].map(|name| world.sale()[name].take()), [json!("closed"), json!(9)]);
}
