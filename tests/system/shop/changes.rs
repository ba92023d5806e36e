//! The feed of order changes, over HTTP and in Kafka, and the batches that make them.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::{StreamExt, stream};
use rdkafka::{
    Message, Offset,
    consumer::{BaseConsumer, Consumer},
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{exported, latest};
use crate::harness::{
    Database, World, block,
    buyers::numbered,
    kafka::{PATIENCE, Topic},
    until,
};

on_every_ledger!(a_reader_misses_nothing_while_many_commit_at_once);

fn published(world: &World, count: usize) -> Vec<Value> {
    let topic = Topic { name: format!("{}.changes", world.topic.name), ..world.topic.clone() };
    let consumer: BaseConsumer = topic.settings().create().unwrap();
    let mut partitions = topic.offsets((0..4).map(|partition| (partition, 0)));
    partitions.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let mut messages: Vec<Value> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    while messages.len() < count {
        let message = consumer.poll(PATIENCE).unwrap().unwrap();
        let mut change: Value = serde_json::from_slice(message.payload().unwrap()).unwrap();
        assert_eq!(message.key(), change["order_id"].as_str().map(str::as_bytes));
        assert_eq!(change.as_object_mut().unwrap().remove("v"), Some(json!(1)));
        messages.extend(seen.insert(change["seq"].as_i64()).then_some(change));
    }
    messages
}

fn lives(changes: &[Value]) -> HashMap<&str, Vec<&str>> {
    let mut lives: HashMap<&str, Vec<&str>> = HashMap::new();
    changes.iter().for_each(|change| {
        lives.entry(change["order_id"].as_str().unwrap()).or_default().push(change["status"].as_str().unwrap())
    });
    lives
}

/// Four sales share no lock but the feed's, so their transactions commit in any order.
fn a_reader_misses_nothing_while_many_commit_at_once(database: Database) {
    let world = World::new(database);
    let sales = ["drop", "b", "c", "d"];
    std::fs::write(
        world.folder.join("event.csv"),
        format!("sale,stock,buckets,pay_within\n{}", sales.map(|sale| format!("{sale},500,2,2s\n")).concat()),
    )
    .unwrap();
    world.act("event apply spring event.csv");
    let servers = [world.serve_all(), world.serve_all()];
    let life = async |(n, buyer): (usize, String)| {
        let shop = &servers[n / 4 % 2].shop;
        let order = shop
            .send(
                Method::POST,
                &format!("/v1/sales/{}/orders", sales[n % 4]),
                json!({ "buyer": buyer }).to_string(),
                None,
            )
            .await
            .id();
        for step in [&["pay"][..], &["cancel"], &["pay", "refund"], &["pay", "cancel", "pay"], &[]][n % 5] {
            while shop.send(Method::POST, &format!("/v1/orders/{order}/{step}"), String::new(), None).await.code == 503
            {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        }
    };
    let is_over = AtomicBool::new(false);
    let follow = || {
        let (mut changes, mut cursor) = (Vec::new(), String::new());
        for turn in 0.. {
            let was_over = is_over.load(Relaxed);
            let mut page = servers[turn % 2]
                .shop
                .get(&format!("/v1/order-changes?after={cursor}&limit={}&wait=100ms", 1 + turn * 7 % 90))
                .body;
            cursor = page["next"].as_str().unwrap().into();
            match page["changes"].as_array_mut().unwrap() {
                none if none.is_empty() && was_over => break,
                some => changes.append(some),
            }
        }
        changes
    };
    let changes = std::thread::scope(|scope| {
        let reader = scope.spawn(follow);
        let sold = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            block(stream::iter(numbered("u", 600).into_iter().enumerate()).for_each_concurrent(100, life));
            until("every order to be settled", || {
                world.count("SELECT COUNT(*) FROM stockroom_orders WHERE status <> 'unpaid'") == 600
            });
        }));
        is_over.store(true, Relaxed);
        sold.unwrap();
        reader.join().unwrap()
    });

    assert!(changes.iter().map(|change| change["seq"].as_u64().unwrap()).eq(1..=changes.len() as u64));
    assert_eq!(latest(&changes), latest(world.json("orders export --event spring").as_array().unwrap()));
    let courses = [&["unpaid", "paid"][..], &["unpaid", "released"], &["unpaid", "paid", "refunded"]];
    assert!(lives(&changes).values().all(|life| courses.contains(&&life[..])));
    let mut in_kafka = published(&world, changes.len());
    assert_eq!(lives(&in_kafka), lives(&changes));
    in_kafka.sort_by_key(|change| change["seq"].as_i64());
    assert_eq!(in_kafka, changes);
    world.status_when("empty outboxes", |status| {
        status["unpublished_changes"]["pending"] == 0 && status["outbox"]["pending"] == 0
    });
    assert_eq!(
        json!([world.json("reconcile --event spring")["verdict"], world.json("audit verify")["intact"]]),
        json!(["balanced", true])
    );
}

#[test]
fn the_feed_waits_for_news_and_refuses_a_cursor_that_it_cannot_honour() {
    let world = World::new(Database::Sqlite);
    world.create(50, 1);
    let mut serve = world.serve("gateway,relay,writer");
    let shop = serve.shop.clone();
    let ask = |query: &str| shop.get(&format!("/v1/order-changes?{query}"));
    assert_eq!(ask("wait=0.1").body, json!({ "changes": [], "next": "0" }));
    assert_eq!(["after=x", "after=-1", "limit=0", "wait=soon", "cursor=1"].map(|query| ask(query).code), [400; 5]);
    let (news, order) = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| ask("wait=25s"));
        let order = shop.buy("ann");
        (waiting.join().unwrap().body, order)
    });
    assert_eq!(news["changes"][0]["order_id"], order);
    shop.settle(&order, "pay");
    let (_, paid) = shop.changes("");
    assert_eq!(world.json("status")["unpublished_changes"]["pending"], 2);
    world.act("set --all alert.unpublished_age=1ms");
    assert_eq!(world.json("status")["diagnosis"]["cause"], "changes_unpublished");

    // Cursors from another ledger: one beyond this one's end, and one whose number another change has here.
    assert_eq!(
        ["9", &format!("{paid}1")[..], "2-1"].map(|cursor| ask(&format!("after={cursor}")).is() == (409, "rewound")),
        [true; 3]
    );
    shop.settle(&order, "refund");
    assert_eq!(latest(&shop.changes("1").0), exported(&world));
    world.sql("DELETE FROM stockroom_order_changes WHERE last_seq = 1");
    assert_eq!(ask("").is(), (409, "gap"));

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| ask("after=3&wait=25s"));
        crate::harness::pause(500);
        assert_eq!((serve.daemon.terminate(), waiting.join().unwrap().code), (0, 200));
    });
}

#[test]
fn payments_that_wait_for_one_commit_share_the_next() {
    let world = World::new(Database::Postgres);
    world.create(500, 2);
    let serve = world.serve_all();
    let orders = serve.shop.rush(numbered("u", 200));
    world.settled();
    let transactions = || world.count("SELECT COUNT(*) FROM stockroom_order_changes");
    let before = transactions();
    let mut blocker = crate::harness::databases::connect(&world.ledger).unwrap();
    crate::harness::databases::execute(&mut blocker, "BEGIN; SELECT * FROM stockroom_buckets FOR UPDATE");
    let paths = Vec::from_iter(orders.iter().map(|order| format!("/v1/orders/{}/pay", order.id())));
    std::thread::scope(|scope| {
        let paying = scope.spawn(|| {
            block(futures::future::join_all(
                paths.iter().map(|path| serve.shop.send(Method::POST, path, String::new(), None)),
            ))
        });
        until("a waiting payment", || {
            world.count(
                "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
            ) > 0
        });
        crate::harness::pause(1_500);
        assert!(!paying.is_finished());
        crate::harness::databases::execute(&mut blocker, "COMMIT");
        assert!(paying.join().unwrap().iter().all(|answer| answer.is() == (200, "paid")));
    });
    assert!(transactions() - before < 20);
    assert_eq!(world.assert_sound()["paid"], 200);
}
