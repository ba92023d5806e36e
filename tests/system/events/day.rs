//! An event from the check before it opens to its archive.

use std::fs;

use serde_json::{Value, json};

use super::{buy, field_of};
use crate::{
    harness::{Database, World, screen::Screen, until},
    watch::StandIn,
};

fn problems(world: &World) -> Vec<String> {
    let found: Value = world.run("doctor --event big --json").out.parse().unwrap();
    let failed = found["checks"].as_array().unwrap().iter().filter(|check| check["state"] == "problem");
    failed.map(|check| check["check"].as_str().unwrap().into()).collect()
}

#[test]
fn a_stopped_writer_is_one_page_for_each_owner_and_one_incident() {
    let mut world = World::new(Database::Sqlite);
    world.configure("[alerts]\nunpersisted_age = '2s'\noutbox_age = '1h'");
    let stand_in = StandIn::start(&mut world, &["webhook", "slack"]);
    world.config["notify"][1].as_table_mut().unwrap().insert("owners".into(), vec!["ODD"].into());
    world.configure("");
    world.import(14);
    world.act("set sku-2 owner=");
    assert_eq!(problems(&world), ["owners", "roles", "paging"]);
    world.act("set sku-2 owner=even");
    let (front, mut writer) = (world.serve("gateway,relay,keeper"), world.serve("writer"));
    world.all_settled();
    let _watch = world.watch("--record event.rec");
    until("readiness", || problems(&world).is_empty());

    let mut console = Screen::open(&world, "");
    console.shows("big · 14 sales");
    writer.daemon.terminate();
    let orders: Vec<String> = (1..=14).map(|n| buy(&front.shop, &format!("sku-{n}"), "u")).collect();
    console.shows("14 sales: The writers have stopped. Orders for 14 units worth 35.00 are waiting");
    console.press("4").shows("14 sales").press("aon it\r").shows("y confirm").press("y").shows("Acknowledged");
    let _writer = world.serve("writer");
    let pages = |service: &str| {
        stand_in
            .bodies(service)
            .into_iter()
            .filter(|body| body.to_string().contains("oldest in flight") || body.to_string().contains("unpersisted"))
            .collect::<Vec<Value>>()
    };
    until("the all-clear", || {
        pages("slack").last().is_some_and(|page| page.to_string().contains("RESOLVED oldest in flight, 7 sales"))
    });
    until("the other", || {
        pages("webhook")
            .last()
            .is_some_and(|page| page["alerts"][0]["sale_count"] == 14 && page["alerts"][0]["state"] == "ok")
    });
    assert_eq!([pages("slack").len(), pages("webhook").len()], [2, 2], "{:#?}", pages("webhook"));

    world.act("sale close --event big");
    world.try_act("event archive big").fails(1, "14 sales with unpaid orders");
    orders.iter().for_each(|order| assert_eq!(front.shop.settle(order, "pay").code, 200));
    world.all_settled();
    world.act("event archive big");
    assert_eq!(world.redis.ask::<Vec<String>>("KEYS *sku-*"), [""; 0]);
    console.press("\r0").shows("No sales yet");
    assert_eq!(front.shop.get(&format!("/v1/orders/{}", orders[0])).is(), (200, "paid"));
    assert_eq!(front.shop.post("/v1/sales/sku-1/orders", json!({ "buyer": "late" })).is(), (403, "not_open"));
    world.try_act("restock sku-1 5").fails(1, "is archived");
    assert_eq!(world.json("event list")[0]["states"], json!({ "archived": 14 }));

    let report = world.json("report --event big --recording event.rec");
    assert_eq!(
        json!([report["verdict"], report["totals"]["sold"], report["totals"]["money_paid"]]),
        json!(["balanced", 14, "35.00"])
    );
    assert_eq!(field_of(&report["incidents"], "rule"), json!(["unpersisted_age"]), "{:#}", report["incidents"]);
    let incident = &report["incidents"][0];
    assert_eq!(json!([incident["sales"][13], incident["money_at_risk"]]), json!(["sku-14", "35.00"]));
    assert!(
        incident["notice_ms"].as_i64() > Some(0) && incident["cure_ms"].as_i64() > incident["notice_ms"].as_i64(),
        "{incident}"
    );
    for (language, wanted) in [("en", "Clears the owner, which was even."), ("zh-CN", "谁做了什么")] {
        assert_eq!(
            world.run(&format!("report --event big --recording event.rec --language {language} -o r.html")).code,
            0
        );
        assert!(fs::read_to_string(world.folder.join("r.html")).unwrap().contains(wanted), "{language}");
    }
    assert_eq!(world.json("report sku-3")["verdict"], "balanced");
    crate::harness::until("no copy of a sale", || world.redis.ask::<i64>("HLEN stockroom:sales") == 0);
}
