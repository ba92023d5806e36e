//! Thresholds, acknowledgements and silences are audited, and shared by every open console.

use serde_json::{Value, json};

use crate::harness::{Database, World, buyers::numbered, screen::Screen, until};

on_every_ledger!(a_threshold_comes_from_the_sale_then_all_sales_then_the_config);

fn alert(world: &World, sale: &str) -> Value {
    world
        .json(&format!("alerts list {sale}"))
        .as_array()
        .unwrap()
        .iter()
        .find(|alert| alert["rule"] == "unpersisted_units")
        .unwrap()
        .clone()
}

fn a_threshold_comes_from_the_sale_then_all_sales_then_the_config(database: Database) {
    let mut world = World::new(database);
    world.configure("alerts.unpersisted_units = { warning = 3, hold = '1h', owner = 'ops' }");
    world.create(100, 1);
    world.act("sale create other --stock 5");
    world.serve("gateway").shop.rush(numbered("u", 10));
    let brief =
        |sale: &str| ["state", "level", "value", "threshold", "owner"].map(|field| alert(&world, sale)[field].take());
    assert_eq!(json!(brief("drop")), json!(["pending", "warning", 10, 3, "ops"]));
    world.act("set --all alert.unpersisted_units=5 alert.unpersisted_units.hold=0s");
    world.act("set drop alert.unpersisted_units.critical=8 alert.unpersisted_units.owner=值班");
    assert_eq!(
        json!([brief("drop"), brief("other")]),
        json!([["firing", "critical", 10, 8, "值班"], ["ok", "warning", 0, 5, "ops"]])
    );
    world.try_act("alerts ack unpersisted_units other").fails(1, "not firing");
}

#[test]
fn what_one_console_does_to_an_alert_shows_in_another() {
    let mut world = World::new(Database::Sqlite);
    world.configure("console.bell = true");
    world.create(100, 1);
    let _serve = world.serve_all();
    let mut first = Screen::open(&world, "");
    let mut second = Screen::open(&world, "");
    second.shows("Every unit is accounted for").press("4");
    assert!(!second.raw.lock().unwrap().contains(&7));
    world.redis.run("HINCRBY stockroom:{drop:0}:state stock 1");
    first
        .shows("Redis was edited")
        .press("4a")
        .press("looking\r")
        .shows("y confirm")
        .press("y")
        .shows("Acknowledged")
        .press("\r");
    second.shows("acknowledged by");
    assert!(second.raw.lock().unwrap().contains(&7));
    first.press("m").press("\rknown\r").shows("y confirm").press("y").shows("Silenced").press("\r");
    second.shows("silenced until");
    first.press("e").press("\t\t\tstock-team\rhanding over\r").shows("y confirm").press("y").shows("Audit record");
    second.shows("stock-team");
    assert_eq!(world.count("SELECT COUNT(*) FROM stockroom_audit WHERE outcome = 'done' AND action IN ('alerts ack', 'alerts silence', 'set')"), 3);

    world.redis.run("HINCRBY stockroom:{drop:0}:state stock -1");
    until("the acknowledgement's end", || {
        !world.json("alerts list").as_array().unwrap().iter().any(|alert| alert["acknowledged_by"].is_string())
    });
}
