//! An order's life: pending, unpaid, and then paid or released, once.

use futures::{StreamExt, stream};
use reqwest::Method;

use crate::harness::{Database, World, block, buyers::numbered, pause, until};

on_every_ledger!(an_order_is_paid_or_released_once, a_thousand_payments_racing_their_expiry_each_have_one_winner);

fn an_order_is_paid_or_released_once(database: Database) {
    let world = World::new(database);
    world.create(5, 1);
    let gateway = world.serve("gateway");
    let shop = &gateway.shop;
    let paid = gateway.shop.buy("ann");
    let cancelled = gateway.shop.buy("bob");
    assert_eq!(shop.get(&format!("/v1/orders/{paid}")).is(), (200, "pending"));
    assert_eq!(shop.post(&format!("/v1/orders/{paid}/pay"), "").is(), (503, "retry"));
    assert!(world.json("trace drop ann")["answer"].as_str().unwrap().contains("waits for the relay"));
    assert_eq!(world.json(&format!("trace drop {paid}"))["buyer"], "ann");

    let _rest = world.serve("relay,writer,keeper");
    for _ in 0..2 {
        assert_eq!(shop.settle(&paid, "pay").is(), (200, "paid"));
        assert_eq!(shop.settle(&cancelled, "cancel").is(), (200, "released"));
    }
    assert_eq!(
        (shop.settle(&paid, "cancel").is(), shop.settle(&cancelled, "pay").is()),
        ((409, "paid"), (409, "released"))
    );
    assert_eq!(world.assert_sound()["redis_stock"], 4);
    assert_eq!(world.count(&format!("SELECT units FROM stockroom_credits WHERE cause = '{cancelled}'")), 1);
    assert!(world.json("trace drop bob")["answer"].as_str().unwrap().contains("Back in stock: 1 unit"));

    let again = shop.order("bob");
    assert!(again.code == 202 && again.id() != cancelled);
    assert_eq!(world.assert_sound()["sold"], 2);
    assert_eq!(
        ["bob", &cancelled].map(|wanted| world.json(&format!("trace drop {wanted}"))["status"].take()),
        ["unpaid", "released"]
    );
}

fn a_thousand_payments_racing_their_expiry_each_have_one_winner(database: Database) {
    let world = World::new(database);
    world.act("sale create drop --stock 2000 --buckets 4 --pay-within 700ms");
    let serve = world.serve_all();
    world.settled();
    let shop = &serve.shop;
    // Each pays after a delay of its own, on either side of the deadline and of the keeper's round.
    let race = |(n, buyer): (u64, String)| async move {
        let order =
            shop.send(Method::POST, "/v1/sales/drop/orders", format!(r#"{{"buyer":"{buyer}"}}"#), None).await.id();
        tokio::time::sleep(std::time::Duration::from_millis(n * 37 % 1_800)).await;
        loop {
            match shop.send(Method::POST, &format!("/v1/orders/{order}/pay"), String::new(), None).await.code {
                503 => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
                code => return code,
            }
        }
    };
    let codes: Vec<u16> =
        block(stream::iter((0..).zip(numbered("u", 1_000))).map(race).buffer_unordered(150).collect());
    let [paid, late] = [200, 409].map(|code| codes.iter().filter(|answer| **answer == code).count() as i64);
    assert!(paid + late == 1_000 && paid > 0 && late > 0, "{paid} paid, {late} late");
    let with = |status: &str| world.count(&format!("SELECT COUNT(*) FROM stockroom_orders WHERE status = '{status}'"));
    assert_eq!((with("paid"), with("released")), (paid, late));
    assert_eq!(world.assert_sound()["redis_stock"], 2_000 - paid);
}

#[test]
fn time_without_a_keeper_does_not_count_against_the_deadline() {
    let world = World::new(Database::Sqlite);
    world.act("sale create drop --stock 5 --buckets 1 --pay-within 5s");
    let serve = world.serve("gateway,relay,writer");
    let order = serve.shop.buy("ann");
    world.settled();
    pause(5_500);
    let _keeper = world.serve("keeper");
    pause(600);
    let status = || serve.shop.get(&format!("/v1/orders/{order}")).is().1.to_owned();
    assert_eq!(status(), "unpaid");
    until("the release", || status() == "released");
    assert_eq!(world.assert_sound()["redis_stock"], 5);
}
