//! What the databases and Redis really show of a harm that a cure could do.

use serde_json::json;

use super::cures::{shop, unkeyed};
use crate::harness::{
    Database,
    databases::{self, Server},
    foreign::{Kind, SALE, Shop},
    until,
};

fn entries(shop: &Shop) -> i64 {
    shop.world.redis.ask("XLEN orders")
}

fn only_a_unique_key_on_the_orders_identity_lets_a_replay_go_ahead(database: Database) {
    let shop = unkeyed(database);
    shop.sell_and_lose(10, &[3, 4]);
    shop.world.sql("CREATE UNIQUE INDEX too_wide ON tb_voucher_order (voucher_id, user_id, status)");
    assert_eq!(shop.findings(), json!([["undersell", 2, ["3", "4"], "by_hand"]]));
    shop.try_act("replay $").fails(1, "no unique key");
    assert_eq!(entries(&shop), 10);

    let receipt = shop.act_while_consuming("replay $ --order 3 --accept-risk restarted", 1).json(0);
    assert_eq!(receipt["summary"], "Messages sent again: 1. Placed since, each once: 1.");
    assert!(shop.world.json("audit list").to_string().contains("restarted"));
    let shop = shop.keyed();
    assert_eq!(shop.findings(), json!([["undersell", 1, ["4"], "replay"]]));
    shop.act_while_consuming("replay $", 1).json(0);
    assert_eq!((shop.findings(), shop.ledger_stock()), (json!([]), 90));
}

fn an_open_transaction_keeps_its_orders_from_every_cure(database: Database) {
    let shop = shop(database);
    shop.sell_and_lose(5, &[5]);
    let mut slow = databases::connect(&shop.world.ledger).unwrap();
    databases::execute(&mut slow, &format!("BEGIN; INSERT INTO tb_voucher_order VALUES (5, {SALE}, 1)"));
    for cure in ["replay $", "repair $ --free"] {
        let refusal = shop.try_act(cure);
        assert!(
            refusal.code == 1 && ["transaction", "locked"].iter().any(|why| refusal.err.contains(why)),
            "{refusal:?}"
        );
    }
    databases::execute(&mut slow, "UPDATE tb_seckill_voucher SET stock = stock - 1; COMMIT");
    assert_eq!((shop.findings(), entries(&shop), shop.stock()), (json!([]), 5, 95));
}

on_every_ledger!(
    only_a_unique_key_on_the_orders_identity_lets_a_replay_go_ahead,
    an_open_transaction_keeps_its_orders_from_every_cure
);

#[test]
fn a_standby_whose_replay_is_paused_is_named_and_nothing_is_sent() {
    let primary = Server::start(Database::Postgres);
    let mut shop = Shop::new(Kind::Stream, primary.new_database(), 100);
    shop.sell_and_lose(5, &[]);
    let standby = primary.standby();
    let url = shop.world.ledger.replace(&primary.port.to_string(), &standby.port.to_string());
    shop.world.configure(&format!("ledger.url = '{url}'\nattach.grace = '400ms'"));
    shop.map_queue("idempotent = true");
    super::on(&url, "SELECT pg_wal_replay_pause()");
    shop.sell_and_lose(20, &[]);
    let report = shop.world.run(&format!("reconcile {SALE} --json")).json(1);
    let is_named = report["unread"].to_string().contains(&format!("127.0.0.1:{}", standby.port));
    assert!(is_named && report["findings"] == json!([]), "{report}");
    shop.try_act("replay $ --accept-risk hurry").fails(1, "is a replica");
    assert_eq!((shop.world.sale_of(SALE)["lost"].take(), entries(&shop)), (json!(null), 25));
    super::on(&url, "SELECT pg_wal_replay_resume()");
    until("the standby", || shop.world.run(&format!("reconcile {SALE}")).code == 0);
}

#[test]
fn a_uuid_is_the_same_id_however_each_store_writes_it() {
    let buyers = [1, 2, 3, 4, 5, 6].map(|n| format!("0f8fad5bd9cb469fa16570867728950{n}"));
    for (database, column, literal) in [
        (Database::Postgres, "UUID", "'ID'"),
        (Database::MySql, "BINARY(16)", "UNHEX('ID')"),
        (Database::MariaDb, "UUID", "'ID'"),
    ] {
        let shop = unkeyed(database);
        shop.world.sql(&format!(
            "DROP TABLE tb_voucher_order; CREATE TABLE tb_voucher_order (user_id {column}, voucher_id BIGINT, status SMALLINT);
             UPDATE tb_seckill_voucher SET stock = 94"
        ));
        for buyer in &buyers {
            shop.world
                .sql(&format!("INSERT INTO tb_voucher_order VALUES ({}, {SALE}, 1)", literal.replace("ID", buyer)));
            shop.world.redis.run(&format!("SADD seckill:order:{SALE} {buyer}"));
            shop.world.redis.run(&format!("XADD orders * voucherId {SALE} userId {buyer}"));
        }
        shop.add_to_redis(-6);
        shop.world.redis.run("XGROUP SETID orders orders $");
        assert_eq!((shop.findings(), shop.open_orders()), (json!([]), vec![]), "{column}");
    }
}

#[test]
fn buyers_in_a_serializers_marks_are_unknown_and_never_lost() {
    let shop = shop(Database::MariaDb);
    shop.book(&[1, 2, 3, 4, 5, 6]);
    shop.add_to_redis(-6);
    (1..=6).for_each(|buyer| shop.world.redis.run(&format!("SADD seckill:order:{SALE} user#{buyer}")));
    let report = shop.world.run(&format!("reconcile {SALE} --json")).json(1);
    assert!(report["findings"] == json!([]) && report["unread"].to_string().contains("ids differently"), "{report}");
}

#[test]
fn another_group_gets_no_second_copy_unless_it_is_listed() {
    for kind in [Kind::Stream, Kind::Kafka] {
        let mut shop = super::queues::shop(kind);
        shop.sell_and_lose(5, &[2]);
        match kind {
            Kind::Stream => shop.world.redis.run("XGROUP CREATE orders billing $"),
            _ => shop.world.topic.commit_as("billing", [(0, 1)]),
        }
        assert_eq!(shop.findings(), json!([["undersell", 1, ["2"], "by_hand"]]));
        shop.try_act("replay $ --accept-risk hurry").fails(1, "second copy: billing");
        shop.map_queue("other_groups = ['billing']");
        shop.act_while_consuming("replay $", 1).json(0);
    }
}

#[test]
fn a_message_that_a_dead_consumer_holds_is_named_and_handed_over() {
    let shop = unkeyed(Database::MariaDb);
    shop.sell(1);
    shop.world.redis.run("XREADGROUP GROUP orders dead COUNT 1 STREAMS orders >");
    shop.consumed.store(1, std::sync::atomic::Ordering::SeqCst);
    shop.sell_and_lose(35, &[]);
    until("its name", || shop.findings()[0][2] == json!(["1"]));
    until("its consumer to count as gone", || shop.findings() == json!([["undersell", 1, ["1"], "replay"]]));
    shop.act_while_consuming("replay $", 1).json(0);
    let pending: Vec<redis::Value> = shop.world.redis.ask("XPENDING orders orders - + 10");
    assert_eq!((shop.findings(), pending.len(), shop.ledger_stock()), (json!([]), 0, 64));
}

#[test]
fn a_message_that_has_its_row_and_fails_on_every_delivery_is_acknowledged() {
    let shop = shop(Database::Postgres);
    shop.book(&shop.sell(1));
    shop.world.redis.run("XREADGROUP GROUP orders c1 STREAMS orders >");
    (0..6).for_each(|_| shop.world.redis.run("XREADGROUP GROUP orders c1 STREAMS orders 0"));
    assert_eq!(shop.world.json(&format!("orders list {SALE}"))["orders"][0]["deliveries"], 7);
    assert_eq!(shop.findings(), json!([["other", 0, ["1"], "repair"]]));
    assert_eq!(shop.act("repair $")["summary"], "Messages acknowledged: 1.");
    assert_eq!((shop.findings(), shop.stock()), (json!([]), 99));
}

#[test]
fn a_replay_that_is_dropped_too_fails_and_the_orders_can_be_given_up() {
    let shop = shop(Database::MariaDb);
    shop.sell_and_lose(6, &[2, 3]);
    shop.to_drop.lock().unwrap().extend([2, 3]);
    shop.act_while_consuming("replay $", 2).fails(1, "dropped these again: 2, 3");
    let report = shop.world.run(&format!("reconcile {SALE} --json")).json(3);
    assert!(report["findings"][0]["remedy"].as_str().unwrap().contains("repair --free"), "{report}");
    assert_eq!(shop.act("repair $ --free --order 2")["result"]["freed"], 1);
    assert_eq!(shop.open_orders(), ["3 lost"]);
    shop.act("repair $ --free");
    assert_eq!((shop.findings(), shop.stock(), shop.accept_these(1..7)), (json!([]), 96, vec![2, 3]));
}

#[test]
fn entries_deleted_from_the_middle_of_a_stream_are_missed_and_freed() {
    let shop = shop(Database::Sqlite);
    shop.sell_and_lose(5, &[3]);
    shop.sell(5);
    assert_eq!(shop.findings(), json!([["undersell", 1, ["3"], "replay"]]));
    let all: Vec<(String, Vec<String>)> = shop.world.redis.ask("XRANGE orders - +");
    [2, 6, 7, 8].into_iter().for_each(|index| shop.world.redis.run(&format!("XDEL orders {}", all[index].0)));
    assert_eq!(shop.open_orders(), ["10 queued", "3 unsent", "6 queued", "7 unsent", "8 unsent", "9 unsent"]);
    assert_eq!(shop.act("repair $")["summary"], "Put 4 units back in Redis. Buyers who may order again: 4.");
    shop.consume(10);
    assert_eq!((shop.findings(), shop.stock(), shop.ledger_stock()), (json!([]), 94, 94));
}

#[test]
fn a_replay_leaves_the_application_its_own_stream_ids() {
    let shop = shop(Database::Sqlite);
    let add = |buyer: u32| shop.world.redis.run(&format!("XADD orders {buyer}-0 voucherId {SALE} userId {buyer}"));
    shop.accept(3).into_iter().for_each(add);
    shop.to_drop.lock().unwrap().insert(2);
    shop.drain(3);
    shop.act_while_consuming("replay $", 1).json(0);
    shop.accept(1).into_iter().for_each(add);
    shop.drain(1);
    assert_eq!((shop.findings(), shop.ledger_stock()), (json!([]), 96));
}

#[test]
fn a_mysql_replica_is_noticed_by_a_user_who_may_not_see_its_status() {
    let server = Server::start(Database::MySql);
    let mut shop = Shop::new(Kind::Stream, server.new_database(), 100).keyed();
    shop.world.sql("CREATE USER watcher; GRANT SELECT ON *.* TO watcher");
    let url = shop.world.ledger.replace("root@", "watcher@");
    shop.world.configure(&format!("ledger.url = '{url}'\nattach.grace = '400ms'"));
    shop.world.sql("CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = 1");
    shop.sell_and_lose(9, &[8, 9]);
    let report = shop.world.run(&format!("reconcile {SALE} --json")).json(1);
    assert!(report["unread"].to_string().contains("is a replica") && report["findings"] == json!([]), "{report}");
    shop.world.sql("RESET REPLICA ALL");
    assert_eq!(shop.findings(), json!([["undersell", 2, ["8", "9"], "replay"]]));
}

#[test]
fn two_machines_with_their_own_audit_logs_cure_a_difference_once() {
    let shop = shop(Database::Postgres);
    shop.sell_and_lose(10, &[4]);
    assert_eq!(shop.findings(), json!([["undersell", 1, ["4"], "replay"]]));
    shop.add_to_redis(40);
    let elsewhere = crate::harness::daemon::folder("elsewhere");
    std::fs::copy(shop.world.folder.join("stockroom.toml"), elsewhere.join("stockroom.toml")).unwrap();
    for cure in ["repair", "replay"] {
        let line = format!("{cure} {SALE} --reason test --yes");
        let mut other = shop.world.command(&line);
        let mut other =
            other.current_dir(&elsewhere).envs(crate::harness::daemon::own_home(&elsewhere)).spawn().unwrap();
        assert_eq!((shop.world.run(&line).code, other.wait().unwrap().code()), (0, Some(0)));
    }
    assert_eq!((shop.stock(), entries(&shop)), (90, 11));

    // While another machine holds the lease, a cure changes nothing.
    shop.add_to_redis(7);
    let lease = format!("stockroom:lease:{{seckill:stock:{SALE}}}:{SALE}");
    shop.world.redis.run(&format!("SET {lease} another"));
    let mut waiting = shop.world.command(&format!("repair {SALE} --reason test --yes")).spawn().unwrap();
    shop.world.redis.run("CONFIG RESETSTAT");
    until("many tries for the lease", || {
        let stats: String = shop.world.redis.ask("INFO commandstats");
        let tries = stats.split("cmdstat_evalsha:calls=").nth(1).and_then(|rest| rest.split(',').next()?.parse().ok());
        tries > Some(10) || waiting.try_wait().unwrap().is_some()
    });
    assert_eq!(shop.stock(), 97);
    shop.world.redis.run(&format!("DEL {lease}"));
    assert_eq!((waiting.wait().unwrap().code(), shop.stock()), (Some(0), 90));
}

#[test]
fn a_replay_is_held_back_while_the_ledgers_stock_cannot_be_read() {
    let mut shop = shop(Database::Sqlite);
    shop.sell_and_lose(5, &[2]);
    assert_eq!(shop.findings(), json!([["undersell", 1, ["2"], "replay"]]));
    shop.world.config["attach"]["ledger"]["stock"] = "SELECT 'plenty'".into();
    shop.world.configure("");
    shop.try_act("replay $").fails(1, "stock cannot be read");
    assert_eq!(entries(&shop), 5);
}

#[test]
fn a_loss_outlasts_a_reload_and_a_new_machine_until_it_is_signed_off() {
    let mut shop = shop(Database::Postgres);
    shop.world.configure(&format!("audit.url = '{}'", Database::Postgres.fresh()));
    shop.world.json("init");
    shop.sell_and_lose(10, &[8, 9, 10]);
    assert_eq!(shop.world.sale_of(SALE)["lost"], 3);
    ["FLUSHALL".to_owned(), format!("SET seckill:stock:{SALE} 93"), format!("SADD seckill:order:{SALE} 1 2 3 4 5 6 7")]
        .iter()
        .for_each(|line| shop.world.redis.run(line));
    shop.world.redis.run("XGROUP CREATE orders orders 0 MKSTREAM");
    std::fs::remove_dir_all(shop.world.folder.join("state")).unwrap();
    let status = shop.world.json("status");
    assert_eq!(
        (&status["sales"][0]["lost"], &status["diagnosis"]["tone"]),
        (&json!(3), &json!("critical")),
        "{status}"
    );
    shop.findings();
    for finding in shop.world.json("findings list").as_array().unwrap() {
        shop.act(&format!("findings sign-off {}", finding["id"].as_str().unwrap()));
    }
    std::fs::remove_dir_all(shop.world.folder.join("state")).unwrap();
    assert_eq!((shop.findings(), shop.stock()), (json!([]), 93));
}

#[test]
fn a_failover_that_forgets_buyers_and_a_lost_stock_key_are_both_put_right() {
    let shop = shop(Database::MariaDb);
    shop.sell_and_lose(50, &[]);
    (21..=50).for_each(|buyer| shop.world.redis.run(&format!("SREM seckill:order:{SALE} {buyer}")));
    shop.add_to_redis(30);
    assert_eq!(shop.act("repair $")["summary"], "Took 30 units out of Redis. Buyers put back in Redis: 30.");
    assert_eq!(shop.accept_these(1..51), Vec::<u32>::new());

    shop.sell(4);
    shop.world.redis.run(&format!("DEL seckill:stock:{SALE}"));
    assert_eq!(shop.findings(), json!([["undersell", 46, [], "repair"]]));
    shop.act("repair $");
    shop.drain(0);
    assert_eq!((shop.findings(), shop.stock()), (json!([]), 46));
}
