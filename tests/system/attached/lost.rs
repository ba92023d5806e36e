//! Lost orders are named and cured in the middle of a rush, and a healthy one raises nothing.

use serde_json::json;

use crate::harness::{
    Database, eventually,
    foreign::{Kind, SALE, Shop, metric},
    pause,
    screen::Screen,
    until,
};

/// Two rushes at once would starve two cores.
fn alone() -> parking_lot::MutexGuard<'static, ()> {
    static RUSH: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    RUSH.lock()
}

fn shop(kind: Kind) -> Shop {
    Shop::new(kind, Database::MariaDb.fresh(), 1_000_000).keyed()
}

/// At 250 orders a second. A broker's JVM, the shop and two debug builds cannot all keep up with more on two cores.
fn shop_on_a_jvm(kind: Kind) -> Shop {
    let mut shop = shop(kind);
    shop.tick *= 4;
    shop
}

fn a_rush_is_judged_exactly_and_cured(shop: &Shop) {
    let (watch, port) = shop.watched();
    let lost = shop.rush(|| {
        let levels = || ["lost", "drift", "stalled", "blind"].map(|rule| metric(port, "level", rule));
        // A rule has no metric until its first reading. From then on, it must have one.
        until("the first verdict", || levels().iter().all(Option::is_some));
        for _ in 0..3 {
            assert_eq!(shop.findings(), json!([]));
            assert_eq!(levels(), [Some(0); 4], "{}", watch.log());
        }
        let lost = shop.doom_three();
        eventually("the alert", || (metric(port, "value", "lost") == Some(3)).then_some(()).ok_or_else(|| watch.log()));
        shop.add_to_redis(40);
        assert_eq!(shop.findings(), json!([["oversell", 40, [], "repair"], ["undersell", 3, lost, "replay"]]));

        let replays = std::thread::scope(|threads| {
            [(); 2].map(|()| threads.spawn(|| shop.act("replay $"))).map(|replay| replay.join().unwrap())
        });
        assert_eq!(
            replays.iter().map(|receipt| receipt["result"]["messages"].as_i64().unwrap()).sum::<i64>(),
            3,
            "{replays:?}"
        );
        assert_eq!(shop.act("repair $")["summary"], "Took 40 units out of Redis.");
        until("the alert's end", || metric(port, "value", "lost") == Some(0));
        lost
    });
    shop.drain(3);
    assert_eq!((shop.rows_of(&lost), shop.stock()), (3, shop.ledger_stock()));
    let report = shop.world.json(&format!("reconcile {SALE}"));
    assert_eq!((&report["verdict"], &report["estimate"]), (&json!("balanced"), &json!(false)));
}

#[test]
fn on_a_redis_stream() {
    let _turn = alone();
    a_rush_is_judged_exactly_and_cured(&shop(Kind::Stream));
}

#[test]
fn on_kafka() {
    let _turn = alone();
    a_rush_is_judged_exactly_and_cured(&shop_on_a_jvm(Kind::Kafka));
}

#[test]
fn on_rocketmq_5() {
    let _turn = alone();
    a_rush_is_judged_exactly_and_cured(&shop_on_a_jvm(Kind::RocketMq));
}

#[test]
fn a_healthy_rush_keeps_a_steady_banner_without_the_mappings_for_a_proof() {
    let _turn = alone();
    let mut shop = shop(Kind::Stream);
    shop.world.config["attach"]["ledger"].as_table_mut().unwrap().remove("placed");
    shop.world.config["attach"]["queues"][0].as_table_mut().unwrap().remove("order");
    shop.world.configure("");
    let mut console = Screen::open(&shop.world, "");
    console.shows("Every unit is accounted for.");
    shop.rush(|| {
        for _ in 0..200 {
            pause(50);
            assert!(
                !["stores differ", "ledger differ", "CRIT"].iter().any(|words| console.text().contains(words)),
                "{}",
                console.text()
            );
        }
    });
}

#[test]
fn on_rabbitmq_the_buyers_are_named_once_the_queue_has_passed_them() {
    let mut shop = shop(Kind::RabbitMq);
    let lost = shop.rush(|| {
        assert_eq!(shop.findings(), json!([]));
        let lost = shop.doom_three();
        assert_eq!(shop.findings(), json!([["undersell", 3, lost, "by_hand"]]));
        lost
    });
    shop.drain(0);
    shop.try_act("repair $").fails(1, "Wait until");
    shop.world.configure("attach.free_after = '1s'");
    assert_eq!(shop.findings(), json!([["undersell", 3, lost, "repair"]]));
    assert_eq!(shop.act("repair $")["summary"], "Put 3 units back in Redis. Buyers who may order again: 3.");
    assert_eq!((shop.findings(), shop.stock()), (json!([]), shop.ledger_stock()));
}
