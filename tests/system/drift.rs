//! Each kind of damage is found with its kind and units, and its remedy works.

use serde_json::json;

use crate::harness::{Database, World, buyers::numbered, buyers_of, until};

on_every_ledger!(
    each_hand_edit_is_found_and_repaired,
    lost_messages_are_not_backlog_and_replay_closes_the_gap_once,
    a_malformed_message_is_set_aside_and_blocks_nothing,
);

fn found(kind: &str, units: i64) -> Vec<(String, i64)> {
    vec![(kind.into(), units)]
}

fn each_hand_edit_is_found_and_repaired(database: Database) {
    let world = World::new(database);
    world.create(400, 4);
    let serve = world.serve_all();
    serve.shop.rush(numbered("u", 40));
    serve.shop.order_with(json!({ "buyer": "bulk", "quantity": 3 }));
    let repaired = |sold: i64| {
        world.act("repair drop");
        let sale = world.assert_sound();
        assert_eq!((&sale["sold"], &sale["redis_stock"]), (&json!(sold), &json!(400 - sold)));
    };
    world.settled();

    world.redis.run("HINCRBY stockroom:{drop:3}:state stock 50");
    let (brief, report) = world.findings();
    assert_eq!((brief, &report["findings"][0]["bucket"]), (found("oversell", 50), &json!(3)));
    assert_eq!(serve.shop.order(&buyers_of(3, 4).next().unwrap()).is(), (503, "unavailable"));
    assert_eq!(world.json("status")["diagnosis"]["cause"], "redis_edited");
    world.redis.run("HINCRBY stockroom:{drop:3}:state stock -57");
    assert_eq!(world.findings().0, found("undersell", 7));
    repaired(43);
    assert_eq!(serve.shop.order("bulk").code, 409);

    world.sql("DELETE FROM stockroom_orders WHERE buyer = 'bulk'");
    let (brief, report) = world.findings();
    assert_eq!((brief, &report["findings"][0]["buyers"]), (found("undersell", 3), &json!(["bulk"])));
    repaired(40);

    world.sql("INSERT INTO stockroom_orders (sale_id, buyer, quantity, status) VALUES ('drop', 'ghost', 2, 'paid')");
    let (brief, report) = world.findings();
    assert_eq!((brief, &report["findings"][0]["buyers"]), (found("oversell", 2), &json!(["ghost"])));
    repaired(42);

    world.redis.run(&format!("HDEL stockroom:{{drop:{}}}:buyers u7", crc32fast::hash(b"u7") % 4));
    world.redis.run("HSET stockroom:{drop:0}:buyers nobody order-1");
    let named: Vec<_> = world.findings().1["findings"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|f| f["buyers"].as_array().unwrap().clone())
        .collect();
    assert!(named.len() == 2 && named.contains(&json!("u7")) && named.contains(&json!("nobody")), "{named:?}");
    repaired(42);
}

fn lost_messages_are_not_backlog_and_replay_closes_the_gap_once(database: Database) {
    let world = World::new(database);
    world.create(100, 2);
    let front = world.serve("gateway,relay");
    let mut writer = world.serve("writer");
    world.settled();
    writer.daemon.terminate();
    numbered("u", 12).iter().for_each(|buyer| drop(front.shop.buy(buyer)));
    let backlog = world.status_when("a backlog", |status| status["queues"][0]["lag"] == 12);
    assert_eq!((&backlog["sales"][0]["in_flight"], backlog["sales"][0]["lost"].as_i64().unwrap_or(0)), (&json!(12), 0));
    assert_eq!(world.json("reconcile drop")["verdict"], "balanced");

    world.skip_messages();
    let _writer = world.serve("writer");
    front.shop.buy("later");
    let status =
        world.status_when("lost entries", |status| status["sales"][0]["lost"] == 12 && status["sales"][0]["sold"] == 1);
    assert_eq!((&status["queues"][0]["lag"], &status["diagnosis"]["cause"]), (&json!(0), &json!("lost_messages")));
    let (brief, report) = world.findings();
    assert!(
        brief.iter().all(|finding| finding.0 == "undersell")
            && brief.iter().map(|finding| finding.1).sum::<i64>() == 12,
        "{report}"
    );
    assert!(world.json("trace drop u3")["answer"].as_str().unwrap().contains("lost"));

    assert_eq!(world.act("replay drop")["result"]["entries"], 12);
    assert_eq!(world.assert_sound()["sold"], 13);
    assert_eq!(world.act("replay drop")["result"], json!({ "entries": 0, "credits": 0 }));
    assert_eq!(world.live_orders(), 13);
}

fn a_malformed_message_is_set_aside_and_blocks_nothing(database: Database) {
    let world = World::new(database);
    world.create(100, 8);
    let foreign =
        br#"{"v":1,"id":"x","sale":"later","bucket":0,"epoch":1,"seq":2,"at":0,"change":{"deduct":[["o","ann",1]]}}"#;
    (0..4).for_each(|partition| {
        world.topic.produce(partition, &[[&b"\xff\0\x1b[2J"[..], b"", br#"{"v":9}"#, foreign][partition as usize]])
    });
    let serve = world.serve_all();
    serve.shop.rush(numbered("u", 30));
    assert_eq!(world.assert_sound()["sold"], 30);
    world.status_when("four set aside", |status| status["set_aside"] == 4);
    let listed = world.run("set-aside list").out;
    assert!(
        ["not a journal entry", "format version 9", "no sale later"].iter().all(|cause| listed.contains(cause))
            && !listed.contains('\x1b'),
        "{listed}"
    );

    world.act("sale create later --stock 5 --buckets 1");
    world.try_act("set-aside retry --all").fails(1, "3 of 4 still cannot be booked");
    world.act("set-aside discard --all");
    assert_eq!((world.json("set-aside list"), world.live_orders()), (json!([]), 31));
}

#[test]
fn the_keeper_replays_a_gap_and_reconciles_by_itself() {
    let mut world = World::new(Database::Sqlite);
    let day_end = (chrono::Local::now() + chrono::Duration::seconds(9)).format("%H:%M:%S");
    world.configure(&format!("keeper = {{ replay_after = '1s', reconcile_every = '2s', day_ends_at = '{day_end}' }}"));
    world.create(100, 2);
    let front = world.serve("gateway,relay,keeper");
    front.shop.rush(numbered("u", 20));
    world.skip_messages();
    let _writer = world.serve("writer");
    assert_eq!(world.assert_sound()["sold"], 20);
    for occasion in ["scheduled", "day_end"] {
        until(occasion, || {
            world
                .json("reconcile drop --history")
                .as_array()
                .unwrap()
                .iter()
                .any(|report| report["occasion"] == occasion)
        });
    }
    assert!(
        world
            .json("audit list")
            .as_array()
            .unwrap()
            .iter()
            .any(|record| record["action"] == "replay" && record["operator"] == "system")
    );
}

#[test]
fn a_day_that_ended_without_a_keeper_gets_its_statement_once_the_rows_can_be_read() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    world.sql("UPDATE stockroom_sales SET created_at = created_at - 86400000");
    world.sql("ALTER TABLE stockroom_movements RENAME COLUMN body TO hidden");
    let _keeper = world.serve("keeper");
    until("a failed try", || world.count("SELECT COUNT(*) FROM stockroom_audit WHERE outcome = 'failed'") > 0);
    world.sql("ALTER TABLE stockroom_movements RENAME COLUMN hidden TO body");
    until("the statement", || world.json("reconcile drop --history")[0]["occasion"] == "day_end");
    assert_eq!(world.json("reconcile drop --history")[0]["statement"]["total"], 10);
}

#[test]
fn buyers_beyond_those_that_are_named_are_still_counted() {
    let world = World::new(Database::Sqlite);
    world.create(10, 1);
    let strangers = String::from_iter((0..1_700).map(|n| format!(" u{n} o{n}")));
    world.redis.run(&format!("HSET stockroom:{{drop:0}}:buyers{strangers}"));
    let finding = world.findings().1["findings"][0].take();
    assert!(finding["cause"].as_str().unwrap().contains("1,700"), "{finding}");
    assert_eq!(finding["buyers"].as_array().unwrap().len(), 1_000);
    assert!(world.act("repair drop --dry-run").to_string().contains("would be lost: 1,700"));
    world.redis.run("SET stockroom:{drop:0}:buyers gone");
    assert!(world.act("repair drop --dry-run").to_string().contains("could not be read"));
}

#[test]
fn the_ledger_refuses_what_redis_should_not_have_sold() {
    let world = World::new(Database::MariaDb);
    world.create(4, 1);
    let serve = world.serve_all();
    world.settled();
    ["stock", "credited"]
        .iter()
        .for_each(|field| world.redis.run(&format!("HINCRBY stockroom:{{drop:0}}:state {field} 6")));
    let orders: Vec<String> = numbered("=u", 10).iter().map(|buyer| serve.shop.buy(buyer)).collect();
    let sale = world.settled();
    assert_eq!(
        (world.live_orders(), &sale["oversold"], &sale["refused_orders"], &sale["verdict"]),
        (4, &json!(0), &json!(6), &json!("drift"))
    );
    assert_eq!(serve.shop.settle(&orders[9], "pay").is(), (409, "refused"));
    let csv = world.run("refused drop").out;
    assert!(csv.lines().count() == 7 && csv.contains(",'=u9,1,"), "{csv}");
    world.act("repair drop");
    assert_eq!(world.assert_sound()["redis_stock"], 0);
}

#[test]
fn a_ledger_oversold_by_hand_is_cured_by_a_restock() {
    let world = World::new(Database::Sqlite);
    world.create(2, 2);
    let _serve = world.serve_all();
    world.sql("INSERT INTO stockroom_orders (sale_id, buyer, quantity, status) VALUES ('drop', 'ghost', 5, 'paid')");
    world.act("repair drop");
    world.status_when("oversold", |status| {
        status["sales"][0]["oversold"] == 3 && status["diagnosis"]["cause"] == "oversold"
    });
    world.settled();
    world.act("restock drop 3");
    until("level buckets", || {
        world.sale()["buckets"].as_array().unwrap().iter().all(|bucket| bucket["redis_stock"] == 0)
    });
    assert_eq!(world.assert_sound()["total"], 5);
}

#[test]
fn a_hole_does_not_count_later_orders_against_the_cap() {
    let mut world = World::new(Database::Sqlite);
    world.configure("keeper.replay_after = '1h'");
    world.act("sale create drop --stock 100 --buckets 1 --set max_unpersisted=3");
    let front = world.serve("gateway,relay,keeper");
    let mut writer = world.serve("writer");
    world.settled();
    writer.daemon.terminate();
    front.shop.buy("lost");
    world.skip_messages();
    let mut writer = world.serve("writer");
    numbered("u", 8).iter().for_each(|buyer| drop(front.shop.buy(buyer)));
    until("their rows", || world.live_orders() == 8);
    writer.daemon.terminate();
    front.shop.buy("waiting");
    world.status_when("a backlog", |status| status["queues"][0]["lag"] == 1);
    assert_eq!(world.run("reconcile drop --json").json(1)["verdict"], "incomplete");
}
