//! A Redis, a topic or a group that went back, and what a repair may free afterwards.

use serde_json::json;

use super::{assert_green, diagnosed, doctor, order};
use crate::harness::{Database, World, kafka::KAFKA, screen::Screen, until};

#[test]
fn a_redis_from_an_old_snapshot_sells_nothing_twice() {
    let mut world = World::new(Database::Sqlite);
    world.create(30, 1);
    let serve = world.serve_all();
    world.settled();
    world.redis.run("SAVE");
    assert_eq!(order(&serve.shop, "a", 30).len(), 30);
    world.settled();
    world.redis.restart();
    diagnosed(&world, "redis_lost_data");
    until("a gateway that has read Redis", || serve.shop.get("/readyz").code == 200);
    assert!(order(&serve.shop, "b", 10).is_empty());
    // The keeper is at work on it too.
    world.act("repair drop");
    assert_eq!(world.assert_sound()["refused_orders"], 0);
}

#[test]
fn a_repair_books_what_waits_in_kafka_and_stops_without_it() {
    let mut world = World::new(Database::Sqlite);
    world.create(30, 1);
    let serve = world.serve("gateway,relay");
    order(&serve.shop, "a", 12);
    world.status_when("everything published", |status| status["deduction_outbox"]["pending"] == 0);
    drop(serve);
    world.redis.restart();
    world.configure("kafka.brokers = '127.0.0.1:1'");
    world.try_act("repair drop").fails(1, "Kafka may hold accepted orders");
    world.configure(&format!("kafka.brokers = '{}'", KAFKA.brokers()));
    world.act("repair drop");
    assert_eq!((world.live_orders(), world.redis.stock("drop", 1)), (12, 18));
}

#[test]
fn a_repair_frees_no_more_than_its_preview_said() {
    let world = World::new(Database::Postgres);
    world.create(30, 1);
    let serve = world.serve_all();
    order(&serve.shop, "a", 6);
    world.settled();
    drop(serve);
    world.sql("DELETE FROM stockroom_orders WHERE buyer = 'a0'");
    world.enrol(&[("ann", "admin"), ("bob", "approver")]);
    world.act("approvals set repair=on --key ann");
    let request = world.try_act("repair drop --key ann").json(1)["seq"].take();
    assert!(world.run("repair drop --key ann --reason test --dry-run").out.contains("told that they had them: 1."));
    world.sql("UPDATE stockroom_orders SET status = 'released' WHERE buyer IN ('a1', 'a2')");
    world.try_act(&format!("approve {request} --key bob")).fails(1, "told that they had them: 3. The preview said 1");
    assert_eq!(world.count("SELECT epoch FROM stockroom_buckets"), 1);
    world.act("repair drop --key ann --emergency seen");
    assert_eq!(world.redis.stock("drop", 1), 27);
}

#[test]
fn a_reset_group_and_a_new_topic_are_named() {
    let world = World::new(Database::Sqlite);
    world.create(100, 4);
    let mut serve = world.serve_all();
    order(&serve.shop, "a", 40);
    world.settled();
    let noted = "SELECT COUNT(*) FROM stockroom_queue_marks WHERE marks LIKE '%commits%' AND marks NOT LIKE '%\"commits\":[null,null,null,null]%'";
    until("a keeper's look", || world.count(noted) == 1);
    serve.daemon.terminate();
    let front = world.serve("gateway,relay");
    order(&front.shop, "b", 20);
    world.skip_messages();
    let text = diagnosed(&world, "lost_messages")["diagnosis"]["text"].take();
    assert!(text.as_str().unwrap().contains("somebody moved the group's offsets past"), "{text}");

    world.topic.delete();
    world.json("init");
    let _rest = world.serve("keeper");
    let text = diagnosed(&world, "lost_messages")["diagnosis"]["text"].take();
    assert!(text.as_str().unwrap().contains("the Kafka topic was recreated"), "{text}");
    let _writer = world.serve("writer");
    world.act("replay drop");
    assert_eq!(world.assert_sound()["sold"], 60);
    diagnosed(&world, "topic_recreated");
}

#[test]
fn an_audit_log_that_lost_its_tail_halts_until_that_is_on_record() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    let _serve = world.serve_all();
    world.settled();
    world.back_up_ledger();
    world.act("set drop max_quantity=2");
    world.restore_ledger();
    world.redis.run("DEL stockroom:{deployment}:audit");
    assert_eq!(
        diagnosed(&world, "ledger_went_back")["halt"],
        json!({ "cause": "went_back", "changes": 0, "records": 2, "went_on": false })
    );
    // Other records take the lost ones' numbers.
    world.act("pause drop");
    world.act("alerts ack halted");
    Screen::open(&world, "--language zh-CN").shows("账本回退到了较早的状态");
    assert_eq!(world.act("recover")["result"]["audit_records_lost"].as_i64().map(|lost| lost > 0), Some(true));
    assert_green(&world);
}

#[test]
fn doctor_warns_when_kafka_keeps_less_than_a_sale_needs() {
    let world = World::uninitialised(Database::Sqlite.fresh(), &KAFKA.brokers());
    world.topic.create(1, &[("retention.ms", "7200000")]);
    world.topic.changes().create(1, &[("retention.bytes", "1000000")]);
    world.json("init");
    let of_kafka = || Vec::from_iter(doctor(&world, "warning").into_iter().filter(|found| found.contains("retention")));
    world.act("sale create short --stock 10 --opens-at 2099-01-01T00:00Z --closes-at 2099-01-01T01:00Z");
    assert_eq!(of_kafka(), [""; 0]);
    world.act("sale create long --stock 9990 --opens-at 2099-01-01T00:00Z --closes-at 2099-01-01T02:45Z");
    let found = of_kafka();
    assert!(
        found.len() == 2 && found[0].contains("the sales need 3") && found[1].contains("may need 4000000"),
        "{found:?}"
    );
}
