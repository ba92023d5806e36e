//! The cures of an attached system, at rest.

use serde_json::json;

use crate::harness::{
    Database,
    foreign::{Kind, SALE, Shop},
    proxy::{Wire, through},
    screen::Screen,
};

/// It has no unique key, and Stockroom waits only briefly before it names or frees an order.
pub fn unkeyed(database: Database) -> Shop {
    let mut shop =
        Shop::new(Kind::Stream, database.fresh() + if database == Database::Sqlite { "?mode=rwc" } else { "" }, 100);
    shop.world.configure("attach = { grace = '400ms', free_after = '400ms' }");
    shop
}

pub fn shop(database: Database) -> Shop {
    unkeyed(database).keyed()
}

fn a_replay_sends_the_same_bytes_once_and_only_for_those_still_lost(database: Database) {
    let shop = shop(database);
    shop.sell_and_lose(10, &[2, 3, 4, 5]);
    // Booked by hand, cancelled since, and sent again by the application itself.
    shop.book(&[2]);
    shop.world.sql(&format!("INSERT INTO tb_voucher_order VALUES (3, {SALE}, 4)"));
    shop.add_to_redis(1);
    shop.send(&[4]);
    let preview = shop.world.run(&format!("replay {SALE} --dry-run --reason look"));
    assert!(preview.out.contains("sent again: 5."), "{preview:?}");
    assert_eq!(shop.act("replay $")["result"]["messages"], 1);
    assert_eq!(shop.act("replay $")["summary"], "There was nothing to send again.");
    let entries: Vec<(String, Vec<String>)> = shop.world.redis.ask("XRANGE orders - +");
    assert_eq!((entries.len(), &entries[11].1), (12, &entries[4].1));
    shop.drain(1);
    assert_eq!((shop.findings(), shop.stock(), shop.ledger_stock()), (json!([]), 91, 91));
}

fn a_withdrawal_and_the_undo_of_a_restock_change_both_stores(database: Database) {
    let shop = shop(database);
    shop.act("withdraw $ 30");
    let restock = shop.act("restock $ 5")["seq"].clone();
    assert_eq!((shop.stock(), shop.ledger_stock()), (75, 75));
    shop.act(&format!("undo {restock}"));
    shop.sell(68);
    shop.world.try_act(&format!("withdraw {SALE} 3")).fails(1, "Redis has only 2 to give");
    assert_eq!((shop.stock(), shop.ledger_stock(), shop.findings()), (2, 70, json!([])));
}

on_every_ledger!(
    a_replay_sends_the_same_bytes_once_and_only_for_those_still_lost,
    a_withdrawal_and_the_undo_of_a_restock_change_both_stores
);

#[test]
fn a_withdrawal_that_is_cut_off_anywhere_counts_once_or_not_at_all() {
    let mut shop = shop(Database::Postgres);
    let wire = std::sync::Arc::new(Wire::default());
    shop.world.configure(&format!("ledger.url = '{}'", through(&shop.world.ledger, &wire)));
    let mut settled = 0;
    for step in 1.. {
        let before = shop.ledger_stock();
        let was_cut = shop.world.kill_after(&wire, step, &format!("withdraw {SALE} 1 --op-id w{step}"));
        assert!(shop.stock() <= shop.ledger_stock());
        let records = shop.world.json("audit list");
        if let Some(record) = records.as_array().unwrap().iter().find(|record| record["outcome"] == "in_doubt") {
            shop.world.try_act(&format!("repair {SALE}")).fails(1, "is between the two stores");
            shop.act(&format!("settle {} --ledger-has-it {}", record["seq"], shop.ledger_stock() < before));
            settled += 1;
        }
        assert_eq!(shop.stock(), shop.ledger_stock(), "cut after {step}");
        if !was_cut {
            break;
        }
    }
    assert!(settled >= 2, "{settled}");
}

#[test]
fn a_repair_frees_who_was_never_sent_and_changes_the_stock_by_a_difference() {
    let mut shop = shop(Database::MariaDb);
    shop.sell_and_lose(5, &[1]);
    // An order that is first seen beside an excess could have been cancelled.
    assert_eq!(shop.findings(), json!([["undersell", 1, ["1"], "replay"]]));
    shop.accept(2);
    shop.sell(4);
    shop.add_to_redis(40);
    assert_eq!(
        shop.findings(),
        json!([
            ["oversell", 40, [], "repair"],
            ["undersell", 1, ["1"], "replay"],
            ["undersell", 2, ["6", "7"], "repair"]
        ])
    );
    shop.world.redis.run("ACL SETUSER careful on >pw ~* +@all -set (+set ~stockroom:*)");
    shop.world.configure(&format!("redis.url = '{}'", shop.world.redis.url().replace("//", "//careful:pw@")));
    assert_eq!(shop.act("repair $")["summary"], "Took 38 units out of Redis. Buyers who may order again: 2.");
    assert_eq!(shop.act("repair $")["summary"], "Nothing needs repair.");
    assert_eq!((shop.stock(), shop.accept_these(1..8)), (91, vec![6, 7]));
}

#[test]
fn a_repair_never_takes_redis_below_zero_and_says_what_would_prove_more() {
    let mut shop = shop(Database::Sqlite);
    shop.add_to_redis(10);
    shop.sell(106);
    assert_eq!(
        shop.act("repair $")["summary"],
        "Took 4 units out of Redis. Redis has sold 6 units too many already: restock, or cancel orders."
    );
    assert_eq!(shop.stock(), 0);
    shop.world.config["attach"]["ledger"].as_table_mut().unwrap().remove("placed");
    shop.world.configure("");
    assert_eq!((shop.act("repair $")["summary"].take(), shop.stock()), (json!("Nothing needs repair."), 0));
    assert_eq!(shop.world.sale_of(SALE)["to_prove"], "[attach.ledger] placed");
}

#[test]
fn a_pause_parks_the_stock_and_a_resume_never_doubles_it() {
    let shop = shop(Database::MariaDb);
    shop.sell_and_lose(10, &[]);
    let pause = shop.act("pause $")["seq"].clone();
    shop.act("restock $ 5");
    shop.act("withdraw $ 2");
    let sale = shop.world.sale_of(SALE);
    assert_eq!(
        (shop.sell(1), &sale["phase"], &sale["parked"], shop.findings()),
        (vec![], &json!("paused"), &json!(93), json!([]))
    );
    Screen::open(&shop.world, "").shows("parked 93");
    shop.act(&format!("undo {pause}"));
    assert_eq!((shop.stock(), &shop.world.sale_of(SALE)["parked"]), (93, &json!(null)));

    shop.act("pause --all");
    // The application restarts, and loads its stock from the ledger.
    shop.add_to_redis(93);
    assert!(shop.act("resume $")["summary"].as_str().unwrap().contains("not have 93 units that were parked"));
    assert_eq!(shop.stock(), 93);

    // This time buyers take all that it loaded, and their orders are still in the queue.
    shop.act("pause $");
    shop.add_to_redis(93);
    shop.sell(93);
    shop.act("resume $");
    assert_eq!(shop.stock(), 0);
}

#[test]
fn a_replay_holds_back_what_was_sold_again_or_may_be_on_its_way_unseen() {
    let mut shop = shop(Database::MariaDb);
    shop.sell_and_lose(100, &[1, 2, 3]);
    assert_eq!(shop.findings(), json!([["undersell", 3, ["1", "2", "3"], "replay"]]));
    shop.add_to_redis(2);
    shop.sell(2);
    let queues = shop.world.config["attach"]["queues"].clone();
    shop.world.config["attach"]["queues"]
        .as_array_mut()
        .unwrap()
        .push("stream = 'retries'\ngroup = 'g'".parse::<toml::Table>().unwrap().into());
    shop.world.configure("");
    shop.world.try_act(&format!("replay {SALE}")).fails(1, "the backlog of retries cannot be counted");
    ["XGROUP CREATE retries g 0 MKSTREAM", "XADD retries * opaque 1"]
        .iter()
        .for_each(|line| shop.world.redis.run(line));
    shop.try_act("replay $").fails(1, "in a queue whose messages cannot be read");
    shop.world.config["attach"]["queues"] = queues;
    shop.world.configure("");
    let replay = shop.act_while_consuming("replay $", 1);
    replay.fails(1, "Held back: 2, 3. The ledger has no stock for them.");
    assert_eq!(replay.json(1)["outcome"], "partial");
    assert_eq!(shop.ledger_stock(), 0);
}

#[test]
fn a_buyer_who_cancelled_and_ordered_again_is_no_shortfall_to_repair() {
    let shop = shop(Database::Postgres);
    shop.sell_and_lose(10, &[]);
    shop.world.sql("UPDATE tb_voucher_order SET status = 4; UPDATE tb_seckill_voucher SET stock = 100");
    shop.world.redis.run(&format!("DEL seckill:order:{SALE}"));
    shop.add_to_redis(10);
    shop.send(&shop.accept_these(1..11));
    assert_eq!(shop.findings(), json!([]));
    assert_eq!((shop.act("repair $")["summary"].take(), shop.stock()), (json!("Nothing needs repair."), 90));
}

#[test]
fn every_shape_of_counter_is_parked_and_comes_back_as_its_owner_wrote_it() {
    let mut shop = shop(Database::Sqlite);
    for (stock, set, read, parked, back) in [
        ("{ key = 'q' }", r#"SET q "7""#, "MGET q", vec![r#""0""#], vec![r#""7""#]),
        (
            "{ key = 'h', field = 's<bucket>', buckets = 2 }",
            "HSET h s0 3 s1 -2",
            "HMGET h s0 s1",
            vec!["0", "-2"],
            vec!["3", "-2"],
        ),
        (
            "{ total = { key = 't' }, sold = { key = 's' } }",
            "MSET t 10 s 4",
            "MGET t s",
            vec!["4", "4"],
            vec!["10", "4"],
        ),
    ] {
        shop.world.redis.run(set);
        shop.world.configure(&format!("attach.redis = {{ stock = {stock} }}"));
        shop.act("pause $");
        assert_eq!(shop.world.redis.ask::<Vec<String>>(read), parked);
        shop.act("resume $");
        assert_eq!(shop.world.redis.ask::<Vec<String>>(read), back);
    }
}

#[test]
fn a_pause_uses_the_applications_switch_even_while_its_database_is_down() {
    let mut shop = shop(Database::Postgres);
    shop.world.config["attach"]["redis"]
        .as_table_mut()
        .unwrap()
        .extend("pause = { key = 'off:<sale>', value = '1' }".parse::<toml::Table>().unwrap());
    shop.world
        .configure(&format!("ledger.url = 'postgres://root@127.0.0.1:{}/shop'", crate::harness::daemon::free_port()));
    let switch = || shop.world.redis.ask::<Option<String>>(&format!("GET off:{SALE}"));
    shop.act("pause $");
    assert_eq!((switch(), shop.stock()), (Some("1".into()), 100));
    shop.act("resume $");
    assert_eq!(switch(), None);
}

#[test]
fn a_trace_follows_a_buyer_through_all_three_stores() {
    let shop = shop(Database::Sqlite);
    shop.sell_and_lose(2, &[2]);
    shop.sell(1);
    shop.accept(1);
    for (buyer, answer) in
        [(1, "is placed"), (2, "was lost"), (3, "on its way"), (4, "no row and no message"), (5, "No store has")]
    {
        let trace = shop.world.json(&format!("trace {SALE} {buyer}"));
        assert!(trace["answer"].as_str().unwrap().contains(answer), "{trace}");
    }
}

#[test]
fn the_console_names_the_loss_and_cures_it() {
    let shop = shop(Database::Postgres);
    shop.sell_and_lose(10, &[3, 7]);
    let mut console = Screen::open(&shop.world, "");
    console
        .shows("Orders were lost (confirmed): the consumer took 2 orders")
        .press("o")
        .shows("Reason")
        .press("lost\r")
        .shows("sent again: 3, 7.");
    console.press("y").shows("Messages sent again: 2.");
    shop.drain(2);
    console.press("\r").shows("Every unit is accounted for.");
}
