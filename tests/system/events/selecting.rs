//! `--event` and `--tag`.

use serde_json::json;

use super::{buy, field_of};
use crate::harness::{Database, World, buyers::Shop};

#[test]
fn a_selection_is_one_operation_with_a_result_for_each_sale() {
    let world = World::new(Database::MariaDb);
    let _serve = world.serve_all();
    world.import(4);
    world.act("sale create lone --stock 1 --set tags=wave1 --set alert.drift.owner=duty");
    let drift =
        world.json("alerts list lone").as_array().unwrap().iter().find(|alert| alert["rule"] == "drift").cloned();
    assert_eq!(drift.unwrap()["owner"], "duty");
    assert_eq!(world.column("--tag WAVE1", "id"), json!(["lone", "sku-1", "sku-3"]));

    let paused = world.act("pause --event big --tag wave1");
    assert_eq!(field_of(&paused["result"]["results"], "sale"), json!(["sku-1", "sku-3"]));
    assert_eq!(world.column("", "phase"), json!(["open", "paused", "open", "paused", "open"]));
    world.act("resume --event big");
    let set = world.act("set --tag wave2 max_quantity=2 owner=someone");
    assert_eq!(world.column("--event big", "owner"), json!(["odd", "someone", "odd", "someone"]));
    world.act(&format!("undo {}", set["seq"]));
    assert_eq!(world.column("--tag wave2", "owner"), json!(["even", "even"]));

    world.all_settled();
    ["sku-2", "sku-4"]
        .iter()
        .for_each(|sale| world.redis.run(&format!("HINCRBY stockroom:{{{sale}:0}}:state stock 3")));
    let found = world.run("reconcile --event big --json").json(3);
    assert_eq!(
        json!([found["verdict"], field_of(&found["sales"], "verdict")]),
        json!(["drift", ["balanced", "drift", "balanced", "drift"]])
    );
    let cases = world.json("findings list");
    assert_eq!(field_of(&cases, "sale"), json!(["sku-2", "sku-4"]));
    assert_ne!(cases[0]["id"], cases[1]["id"]);
    assert_eq!(world.json("reconcile sku-3 --history")[0]["verdict"], "balanced");
    world.act("repair --event big");
    world.act("replay --event big");
    world.act("sale close --tag wave2");
    assert_eq!(world.json("reconcile --event big --read-only")["verdict"], "balanced");
    let actions = ["event apply", "resume", "set", "undo", "reconcile", "repair", "replay", "sale close"];
    let mut logged = world.json("audit list --event big --tag wave2");
    logged.as_array_mut().unwrap().retain(|operation| operation["operator"] != "system");
    assert_eq!(field_of(&logged, "action"), json!(actions));
    world.json("audit verify");

    for line in [
        "status sku-1 --event big",
        "pause sku-1 --event big --reason x",
        "set sku-1 max_quantity=2 --event big --reason x",
    ] {
        assert_eq!(world.run(line).code, 2, "{line}");
    }
    world.try_act("pause --event nothing").fails(1, "no sale has event nothing");
}

#[test]
fn a_restock_from_a_file_has_one_approval_and_counts_once() {
    let world = World::new(Database::Sqlite);
    let _serve = world.serve_all();
    world.import(3);
    world.enrol(&[("first", "admin"), ("second", "approver")]);
    world.act("approvals set restock=100 --key first");
    world.write("more.csv", "SKU;补货数量\nsku-1;60\nsku-3;70\nsku-2;0\n");
    let asked = world.try_act("restock --from more.csv --key first --op-id pallets").json(1);
    assert_eq!(asked["outcome"], "awaiting_approval");
    world.act(&format!("approve {} --key second", asked["seq"]));
    assert_eq!(world.act("restock --from more.csv --key first --op-id pallets")["repeated"], true);
    assert_eq!(world.column("", "total"), json!([70, 10, 80]));
    world.all_settled();
    world.act(&format!("undo {} --key first", asked["seq"]));
    world.all_settled();
    assert_eq!(world.column("", "total"), json!([10, 10, 10]));
    world.json("audit verify");
}

#[test]
fn a_restock_that_was_cut_off_is_finished_by_asking_again() {
    let mut world = World::new(Database::Sqlite);
    world.import(20);
    world.write("more.csv", "sale,units\n".to_owned() + &(1..=20).map(|n| format!("sku-{n},5\n")).collect::<String>());
    let wire = std::sync::Arc::<crate::harness::proxy::Wire>::default();
    world.configure(&format!("redis.url = '{}'", crate::harness::proxy::through(&world.redis.url(), &wire)));
    let mut requests = 0;
    while world.count("SELECT COUNT(*) FROM stockroom_credits WHERE kind = 'restock'") == 0 {
        requests += 2;
        assert!(world.kill_after(&wire, requests, "restock --from more.csv"));
    }
    world.act("restock --from more.csv");
    assert_eq!(world.column("", "total"), json!(vec![15; 20]));
}

#[test]
fn a_wave_is_paused_while_the_ledger_is_down() {
    let mut world = World::new(Database::Postgres);
    let serve = world.serve_all();
    world.import(2);
    let shop: &Shop = &serve.shop;
    buy(shop, "sku-1", "early");
    world.configure("ledger.url = 'postgres://nobody@127.0.0.1:1/none'");
    assert_eq!(world.act("pause --tag wave1")["result"]["sales"], json!(["sku-1"]));
    assert_eq!(shop.post("/v1/sales/sku-1/orders", json!({ "buyer": "late" })).code, 403);
    buy(shop, "sku-2", "late");
}
