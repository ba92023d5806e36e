//! Each layer fails under load and comes back, with no restart of Stockroom and no accepted order lost.

use std::collections::HashMap;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;

use crate::harness::{
    Database, World,
    buyers::{Traffic, accepted, numbered},
    databases::Server,
    kafka::{KAFKA, Kafka},
    pause, until,
};

#[track_caller]
pub fn assert_all_placed(world: &World, orders: &HashMap<String, String>) {
    world.assert_sound();
    let ids = orders.keys().map(|id| format!("'{id}'")).collect::<Vec<_>>().join(",");
    assert!(orders.len() > 50, "only {} orders were accepted", orders.len());
    assert_eq!(
        world.count(&format!("SELECT COUNT(*) FROM stockroom_orders WHERE status = 'unpaid' AND order_id IN ({ids})")),
        orders.len() as i64
    );
}

#[test]
fn killing_each_role_at_random_moments_loses_no_accepted_order() {
    let world = World::new(Database::MariaDb);
    let mut random = StdRng::seed_from_u64(7);
    world.create(100_000, 8);
    let roles = ["gateway,relay,writer,keeper", "gateway", "relay", "writer", "keeper"];
    let mut processes = roles.map(|roles| Some(world.serve(roles)));
    let shops = processes.each_ref().map(|process| process.as_ref().unwrap().shop.clone());
    let traffic = Traffic::start(&[&shops[0], &shops[1]], 300);
    for victim in (0..5).cycle().take(15) {
        pause(random.random_range(50..700));
        processes[victim] = None;
        world.act("restock drop 3");
        processes[victim] = Some(world.serve_at(roles[victim], shops[victim].port));
    }
    assert_all_placed(&world, &traffic.stop());
    assert_eq!(world.sale()["total"], 100_045);
}

#[test]
fn kafka_stops_and_restarts() {
    let mut kafka = Kafka::start(None);
    let world = World::on(Database::Postgres.fresh(), &kafka.brokers(), "");
    world.act("sale create drop --stock 100000 --buckets 4 --set max_unpersisted=400");
    let serve = world.serve_all();
    world.settled();
    let traffic = Traffic::start(&[&serve.shop], 200);
    pause(500);
    kafka.daemon.as_mut().unwrap().terminate();
    let status = world.status_when("the cap", |status| status["sales"][0]["in_flight"] == 400);
    assert_eq!((&status["sources"]["queue"]["state"], &status["queues"][0]["lag"]), (&json!("down"), &json!(null)));
    assert!(status["deduction_outbox"]["pending"].as_i64() > Some(0));
    assert_eq!(serve.shop.order("capped").is(), (503, "unavailable"));
    assert_eq!(world.run("reconcile drop --json").json(1)["verdict"], "incomplete");
    kafka.restart();
    serve.shop.buy("capped");
    assert_all_placed(&world, &traffic.stop());
}

#[test]
fn the_ledger_stops_and_restarts() {
    for kind in [Database::MariaDb, Database::Postgres] {
        let mut server = Server::start(kind);
        let world = World::on(server.new_database(), &KAFKA.brokers(), "");
        world.create(100_000, 4);
        let serve = world.serve_all();
        let first = serve.shop.buy("first");
        world.settled();
        let traffic = Traffic::start(&[&serve.shop], 200);
        pause(500);
        server.daemon = None;

        let started_meanwhile = world.serve("gateway");
        started_meanwhile.shop.buy("meanwhile");
        assert_eq!(serve.shop.post(&format!("/v1/orders/{first}/pay"), "").is(), (503, "unavailable"));
        let sale = world.sale();
        assert!(sale["sold"].is_null() && sale["redis_stock"].is_i64() && sale["verdict"] == "incomplete", "{sale}");
        world.try_act("restock drop 5").fails(1, "cannot be reached");
        assert_eq!(world.act("pause drop --op-id halt")["seq"], json!(null));
        world.try_act("pause drop --op-id halt --read-only").fails(1, "read-only");
        world.act("alerts ack source_down");
        assert_eq!(serve.shop.order("paused").code, 403);

        server.restart();
        assert_all_placed(&world, &traffic.stop());
        assert_eq!(serve.shop.settle(&first, "pay").code, 200);
        until("the pause in the ledger", || world.count("SELECT pauses FROM stockroom_sales") == 1);
        let log = world.json("audit list").to_string();
        assert_eq!(world.count("SELECT COUNT(*) FROM stockroom_audit WHERE op_id = 'halt' AND outcome = 'done'"), 1);
        assert!(
            log.contains(r#""action":"pause""#)
                && log.contains(r#""action":"alerts ack""#)
                && !log.contains("in_doubt"),
            "{log}"
        );
        assert_eq!(world.json("audit verify")["intact"], true);
    }
}

#[test]
fn partitions_are_added_and_offsets_reset_mid_sale() {
    let world = World::new(Database::Postgres);
    world.create(100_000, 16);
    let front = world.serve("gateway,relay,keeper");
    let mut writer = world.serve("writer");
    let traffic = Traffic::start(&[&front.shop], 300);
    world.status_when("orders", |status| status["sales"][0]["sold"].as_i64() > Some(100));
    (0..2).for_each(|_| drop(world.act("queue add-partitions 3 --op-id once")));
    let grown = world.status_when("a new partition in use", |status| {
        (4..7).any(|n| status["queues"][0]["partitions"][n]["committed"].as_i64() > Some(0))
    });
    assert_eq!(grown["queues"][0]["partitions"].as_array().unwrap().len(), 7);
    writer.daemon.terminate();
    world.topic.commit((0..7).map(|partition| (partition, 0)));
    let _writer = world.serve("writer");
    pause(1_000);
    assert_all_placed(&world, &traffic.stop());
}

/// Repairs, and then sells whatever is left.
fn repair_and_sell_out(world: &World, shop: &crate::harness::buyers::Shop, total: i64) {
    world.act("repair drop");
    until("the last unit", || {
        shop.rush(numbered(&crate::harness::unique("last"), 600));
        world.live_orders() == total
    });
    assert_eq!(world.assert_sound()["redis_stock"], 0);
    assert_eq!(world.json("status")["diagnosis"]["cause"], json!(null));
}

#[test]
fn after_a_flush_stock_comes_back_from_the_ledger() {
    let world = World::new(Database::MariaDb);
    world.create(3_000, 4);
    let serve = world.serve_all();
    let first = serve.shop.buy("first");
    world.settled();
    let traffic = Traffic::start(&[&serve.shop], 200);
    pause(700);
    world.redis.run("FLUSHALL");
    let status = world.json("status");
    assert_eq!(
        (&status["diagnosis"]["cause"], &status["sales"][0]["redis_stock"]),
        (&json!("redis_lost_data"), &json!(null))
    );
    assert_eq!(accepted(&serve.shop.rush(numbered("flushed", 20))), 0);
    repair_and_sell_out(&world, &serve.shop, 3_000);
    traffic.stop();
    assert_eq!(serve.shop.order("first").id(), first);
}

#[test]
fn without_redis_buyers_are_turned_away_and_a_restock_waits() {
    let mut world = World::new(Database::Sqlite);
    world.create(50, 2);
    let serve = world.serve_all();
    serve.shop.buy("first");
    world.settled();
    world.redis.daemon = None;
    assert_eq!((serve.shop.order("ann").is(), serve.shop.get("/readyz").code), ((503, "unavailable"), 503));
    world.act("restock drop 10");
    let status = world.json("status");
    assert_eq!((&status["sales"][0]["total"], &status["sales"][0]["redis_stock"]), (&json!(60), &json!(null)));
    assert!(
        status["alerts"]
            .as_array()
            .unwrap()
            .iter()
            .any(|alert| alert["rule"] == "drift" && alert["state"] == "unknown")
    );
    world.redis.restart();
    repair_and_sell_out(&world, &serve.shop, 60);
}

#[test]
fn no_stock_is_moved_while_it_could_not_arrive() {
    let world = World::new(Database::Sqlite);
    world.create(1, 2);
    let serve = world.serve("gateway,relay,keeper");
    pause(2_500);
    assert_eq!(serve.shop.order(&crate::harness::buyers_of(1, 2).next().unwrap()).is(), (503, "retry"));
    pause(1_000);
    assert_eq!(serve.shop.order(&crate::harness::buyers_of(0, 2).next().unwrap()).code, 202);
}
