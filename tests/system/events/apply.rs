//! `event apply`, and its way back.

use std::sync::Arc;

use serde_json::json;

use super::{buy, field_of};
use crate::harness::{
    Database, World,
    proxy::{Wire, through},
};

on_every_ledger!(an_event_follows_its_file_and_goes_back);

const FIRST: &str = "sale,name,stock,buckets,opens_at,tags\nsku-10,Ten,100,2,,a\nsku-2,=Two,50,2,,\"a,b\"\nsku-3,Three,5,1,2099-11-11 00:00,b\n";

fn an_event_follows_its_file_and_goes_back(database: Database) {
    let world = World::new(database);
    let serve = world.serve_all();
    world.write("1.csv", FIRST);
    let apply = "event apply big 1.csv --zone Asia/Shanghai";
    assert!(
        world.act(&format!("{apply} --dry-run"))["preview"]["notes"].to_string().contains("Asia/Shanghai, UTC+08:00")
    );
    world.act(apply);
    assert_eq!(world.column("--event big", "id"), json!(["sku-2", "sku-3", "sku-10"]));
    let third = world.sale_of("sku-3");
    assert_eq!(
        json!([third["name"], third["event"], third["tags"], third["opens_at"]]),
        json!(["Three", "big", ["b"], "2099-11-10T16:00:00Z"])
    );
    assert_eq!(world.act(&format!("{apply} --dry-run"))["preview"]["changes"], json!([]));
    buy(&serve.shop, "sku-2", "u1");

    world.write("2.csv", "sale,stock,name\nsku-10,130,Ten\nsku-2,20,Renamed\nsku-4,7,Four\n");
    let notes = world.act("event apply big 2.csv --dry-run")["preview"]["notes"].to_string();
    assert!(notes.contains("Missing from the file, and left as they are: sku-3."), "{notes}");
    let second = world.act("event apply big 2.csv");
    assert_eq!(field_of(&second["result"]["results"], "outcome"), json!(["done", "done", "done"]));
    world.all_settled();
    assert_eq!(world.column("--event big", "total"), json!([20, 5, 7, 130]));
    for file in ["out.csv", "out.xlsx"] {
        assert_eq!(world.run(&format!("event export big --output {file}")).code, 0);
        assert_eq!(world.act(&format!("event apply big {file} --dry-run"))["preview"]["changes"], json!([]), "{file}");
    }

    world.act(&format!("undo {}", second["seq"]));
    world.all_settled();
    assert_eq!(
        json!([world.column("", "total"), world.column("", "name")]),
        json!([[50, 5, 100], ["=Two", "Three", "Ten"]])
    );
    assert_eq!(serve.shop.post("/v1/sales/sku-4/orders", json!({ "buyer": "u" })).is(), (403, "not_open"));
    world.act("event apply big 2.csv");
    buy(&serve.shop, "sku-4", "u2");
    assert_eq!(world.json("reconcile --event big")["verdict"], "balanced");
    world.json("audit verify");
}

#[test]
fn rows_that_the_stores_object_to_are_all_named_and_nothing_is_applied() {
    let world = World::new(Database::Sqlite);
    let serve = world.serve_all();
    world.import(2);
    world.act("sale create other --stock 1 --set event=small");
    for buyer in ["a", "b"] {
        buy(&serve.shop, "sku-1", buyer);
    }
    world.all_settled();
    world.write(
        "bad.csv",
        "sale,stock,buckets,closes_at\nfine,1\nsku-1,1\nsku-2,10,3\nother,1\nlate,1,,2001-01-01 00:00\n",
    );
    let refused = world.try_act("event apply big bad.csv");
    for fault in [
        "line 3, column stock: 2 units are sold",
        "line 4, column buckets",
        "line 5, column sale",
        "line 6, column closes_at",
    ] {
        refused.fails(1, fault);
    }
    assert_eq!(world.column("", "id"), json!(["other", "sku-1", "sku-2"]));
    world.try_act("undo 1").fails(1, "it has sold 2 units");
}

#[test]
fn a_withdrawal_that_the_ledger_has_yet_to_book_is_not_made_twice() {
    let world = World::new(Database::Sqlite);
    world.import(1);
    world.write("less.csv", "sale,stock\nsku-1,6\n");
    world.act("event apply big less.csv");
    assert!(world.act("event apply big less.csv")["summary"].as_str().unwrap().contains("nothing changed"));
    assert_eq!(world.redis.stock("sku-1", 2), 6);
}

#[test]
fn two_people_who_apply_one_file_at_once_restock_once() {
    let world = World::new(Database::Postgres);
    world.import(12);
    world.write("more.csv", "sale,stock\n".to_owned() + &(1..=12).map(|n| format!("sku-{n},25\n")).collect::<String>());
    std::thread::scope(|scope| {
        ["one", "two"]
            .map(|id| {
                scope.spawn({
                    let world = &world;
                    move || world.act(&format!("event apply big more.csv --op-id {id}"))
                })
            })
            .map(|run| run.join().unwrap())
    });
    assert_eq!(world.column("--event big", "total"), json!(vec![25; 12]));
}

#[test]
fn killed_at_any_point_a_repeat_finishes_it() {
    let mut world = World::new(Database::Postgres);
    let _serve = world.serve("relay,writer");
    world.write("0.csv", "sale,stock,buckets\nup,10,2\ndown,500,2\n");
    world.act("event apply big 0.csv");
    let wire = Arc::<Wire>::default();
    world.configure(&format!(
        "redis.url = '{}'\nledger.url = '{}'",
        through(&world.redis.url(), &wire),
        through(&world.ledger, &wire)
    ));
    for run in 1.. {
        let (up, down) = (10 + run, 500 - run);
        world.write(
            "next.csv",
            format!("sale,stock,buckets,name\nup,{up},2,Up {run}\ndown,{down},2,\nnew-{run},7,2,\n"),
        );
        let was_cut = world.kill_after(&wire, run as usize * 17, "event apply big next.csv");
        world.act("event apply big next.csv");
        assert_eq!(
            ["up", "down", &format!("new-{run}")].map(|sale| world.redis.stock(sale, 2)),
            [up, down, 7],
            "run {run}"
        );
        if !was_cut {
            assert!(run > 8, "{run}");
            break;
        }
    }
    world.all_settled();
    assert_eq!(world.json("reconcile --event big")["verdict"], "balanced");
    assert!(field_of(&world.json("audit list"), "outcome").as_array().unwrap().iter().all(|outcome| outcome == "done"));
    world.json("audit verify");
}

#[test]
fn a_large_event_is_booked_by_the_time_that_it_is_applied() {
    let world = World::new(Database::MariaDb);
    let serve = world.serve_all();
    world.import(1);
    world.all_settled();
    world.import(600);
    assert_eq!(world.count("SELECT COUNT(*) FROM stockroom_credits WHERE state = 'pending'"), 0);
    assert_eq!(serve.shop.post("/v1/sales/sku-600/orders", r#"{"buyer":"ann"}"#).code, 202);
}
