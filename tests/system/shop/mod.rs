//! The shop's side: what is left, refunds, the feed of changes, exports and limits.

mod changes;
#[allow(dead_code)]
#[path = "../../../examples/shop.rs"]
mod example;
mod limits;
mod refunds;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::{Database, World, block, contract};

/// By order, its last status and its units.
pub type Orders = BTreeMap<String, (String, i64)>;

pub fn latest(changes: &[Value]) -> Orders {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    changes
        .iter()
        .map(|change| (text(&change["order_id"]), (text(&change["status"]), change["quantity"].as_i64().unwrap())))
        .collect()
}

pub fn exported(world: &World) -> Orders {
    latest(world.json("orders export drop").as_array().unwrap())
}

#[test]
fn the_example_shop_uses_every_route_and_the_contract_has_them_all() {
    let mut world = World::new(Database::Sqlite);
    world.configure("gateway.token = 's3cret'");
    world.act("sale create drop --stock 10 --buckets 1 --set event=spring");
    let serve = world.serve_all();
    let mut shop = example::Shop::new(&format!("http://127.0.0.1:{}", serve.shop.port), Some("s3cret")).unwrap();
    let to_ship = block(shop.day("drop", "spring")).unwrap();
    assert_eq!(
        to_ship,
        Vec::from_iter(latest(world.json("orders export drop --status paid").as_array().unwrap()).into_keys())
    );
    let sale = world.assert_sound();
    assert_eq!(
        ["total", "paid", "refunded", "written_off", "redis_stock"].map(|name| sale[name].as_i64().unwrap()),
        [9, 1, 2, 1, 8]
    );

    let paths = contract::CONTRACT["paths"].as_object().unwrap();
    let documented: BTreeSet<&str> = paths.keys().map(String::as_str).collect();
    let used = shop.calls.iter().map(|(_, path)| contract::template(path).unwrap().as_str());
    assert_eq!(used.collect::<BTreeSet<&str>>(), documented);
    let routed = regex::Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    let routed = routed
        .captures_iter(include_str!("../../../src/native/pipeline/gateway/http.rs"))
        .map(|found| found.extract::<1>().1[0]);
    assert_eq!(routed.collect::<BTreeSet<&str>>(), documented);
    for (path, operations) in paths {
        let [get, post] = [serve.shop.get(path), serve.shop.post(path, "")].map(|answer| answer.code);
        let open = if path.starts_with("/v1") { 401 } else { 200 };
        assert_eq!(
            [get, post],
            ["get", "post"].map(|method| if operations[method].is_object() { open } else { 405 }),
            "{path}"
        );
    }
}
