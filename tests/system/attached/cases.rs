//! Faults that people reported against such systems, and a healthy one under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;

use super::{VOUCHER, dianping, figures, findings};
use crate::harness::{Database, World, databases, pause};

fn after(redis: &[&str], sql: &str) -> World {
    let world = dianping(Database::MariaDb);
    redis.iter().for_each(|line| world.redis.run(&line.replace("<sale>", VOUCHER)));
    world.sql(&sql.replace("<sale>", VOUCHER));
    world
}

#[test]
fn repeated_clicks_that_drained_redis_are_undersell() {
    assert_eq!(findings(&after(&["SET seckill:stock:<sale> 0"], "SELECT 1"), VOUCHER), json!([["undersell", 98, []]]));
}

#[test]
fn early_requests_that_used_up_only_redis_are_undersell() {
    assert_eq!(
        findings(&after(&["DECRBY seckill:stock:<sale> 7"], "SELECT 1"), VOUCHER),
        json!([["undersell", 7, []]])
    );
}

#[test]
fn sql_stock_below_zero_is_oversell() {
    let world =
        after(&["SET seckill:stock:<sale> 0"], "UPDATE tb_seckill_voucher SET stock = -6 WHERE voucher_id = <sale>");
    assert_eq!(
        (findings(&world, VOUCHER), figures(&world, VOUCHER)[5].take()),
        (json!([["oversell", 6, []]]), json!(6))
    );
    assert_eq!(world.json("status")["diagnosis"]["cause"], "oversold");
}

#[test]
fn a_crash_before_publishing_names_the_buyer_who_is_in_redis_only() {
    let world = after(&["DECR seckill:stock:<sale>", "SADD seckill:order:<sale> 9007199254740995"], "SELECT 1");
    assert_eq!(findings(&world, VOUCHER), json!([["undersell", 1, ["9007199254740995"]]]));
}

#[test]
fn a_cancellation_that_restocked_twice_is_oversell_in_redis_and_in_the_stock_column() {
    let cancel = "UPDATE tb_voucher_order SET status = 4 WHERE user_id = 2; UPDATE tb_seckill_voucher SET stock = 100 WHERE voucher_id = <sale>";
    let mut world = after(&["SET seckill:stock:<sale> 100", "SREM seckill:order:<sale> 2"], cancel);
    world.config["attach"]["ledger"].as_table_mut().unwrap().insert("total".into(), "SELECT 100".into());
    world.configure("");
    assert_eq!(findings(&world, VOUCHER), json!([["oversell", 1, []], ["oversell", 1, []]]));
}

#[test]
fn redis_reloaded_mid_sale_is_oversell() {
    let world = after(&["SET seckill:stock:<sale> 100", "DEL seckill:order:<sale>"], "SELECT 1");
    assert_eq!(findings(&world, VOUCHER), json!([["other", 0, ["1", "2"]], ["oversell", 2, []]]));
}

#[test]
fn a_buyer_with_two_orders_is_evidence_and_no_drift() {
    let twice = "INSERT INTO tb_voucher_order VALUES (4, 1, <sale>, 1); UPDATE tb_seckill_voucher SET stock = 97 WHERE voucher_id = <sale>";
    let report = after(&["DECR seckill:stock:<sale>"], twice).json(&format!("reconcile {VOUCHER}"));
    assert_eq!(report["evidence"][1], "these buyers have more than one order: 1");
}

#[test]
fn a_serialized_java_object_is_unknown_with_its_cause() {
    let world = after(&[r#"EVAL redis.call('SET',KEYS[1],'\172\237\0\5sr') 1 seckill:stock:<sale>"#], "SELECT 1");
    let sale = world.json(&format!("status {VOUCHER}"))["sales"][0].take();
    assert!(sale["redis_stock"].is_null() && sale["ledger_stock"] == 98, "{sale}");
    assert!(
        sale["unread"][0]
            .as_str()
            .unwrap()
            .contains(&format!("seckill:stock:{VOUCHER}: it holds a serialized Java object"))
    );
    assert_eq!(world.run(&format!("reconcile {VOUCHER} --json")).json(1)["verdict"], "incomplete");
}

#[test]
fn a_healthy_system_under_load_with_a_backlog_gives_no_drift_in_100_reconciliations() {
    let world = after(
        &["SET seckill:stock:<sale> 100000"],
        "UPDATE tb_seckill_voucher SET stock = 100000 WHERE voucher_id = <sale>",
    );
    let stop = AtomicBool::new(false);
    let url = world.redis.url();
    let ledger = &world.ledger;
    let run = |redis: &mut redis::Connection, line: String| {
        redis::Cmd::new().arg(crate::harness::daemon::words(&line)).query::<redis::Value>(redis).unwrap()
    };
    let connect = || redis::Client::open(url.as_str()).unwrap().get_connection().unwrap();
    std::thread::scope(|scope| {
        // No step is atomic with the next, so every gap that a real system has is open.
        scope.spawn(|| {
            let mut redis = connect();
            let mut sql = databases::connect(ledger).unwrap();
            for buyer in (100..90_000).take_while(|_| !stop.load(Relaxed)) {
                run(&mut redis, format!("DECR seckill:stock:{VOUCHER}"));
                run(&mut redis, format!("SADD seckill:order:{VOUCHER} {buyer}"));
                pause(5);
                run(&mut redis, format!("XADD stream.orders {buyer}-0 userId {buyer}"));
                if let Some(due) = Some(buyer - 40).filter(|due| *due >= 100) {
                    run(&mut redis, "XREADGROUP GROUP g1 c1 COUNT 1 STREAMS stream.orders >".into());
                    databases::execute(
                        &mut sql,
                        &format!("UPDATE tb_seckill_voucher SET stock = stock - 1 WHERE voucher_id = {VOUCHER}"),
                    );
                    databases::execute(
                        &mut sql,
                        &format!("INSERT INTO tb_voucher_order VALUES ({due}, {due}, {VOUCHER}, 1)"),
                    );
                    run(&mut redis, format!("XACK stream.orders g1 {due}-0"));
                }
            }
        });
        pause(600);
        let check = || {
            (0..10)
                .map(|_| world.run(&format!("reconcile {VOUCHER}")))
                .filter(|output| output.code != 0)
                .collect::<Vec<_>>()
        };
        let failures = [(); 10].map(|()| scope.spawn(check)).map(|checker| checker.join().unwrap());
        stop.store(true, Relaxed);
        assert!(failures.iter().all(Vec::is_empty), "{failures:#?}");
    });
    assert_eq!(figures(&world, VOUCHER)[2], 40);
}

#[test]
fn a_backlog_too_long_to_count_is_not_taken_for_drift() {
    let world = after(&["SET seckill:stock:<sale> 0"], "UPDATE tb_seckill_voucher SET stock = 1500");
    (1..=1_501).for_each(|id| world.redis.run(&format!("XADD stream.orders {id}-0 userId {id}")));
    // After a deletion, Redis no longer reports a group's lag.
    world.redis.run("XDEL stream.orders 700-0");
    let report = world.run(&format!("reconcile {VOUCHER} --json")).json(1);
    assert!(report["findings"] == json!([]) && report["unread"].to_string().contains("cannot be counted"), "{report}");
}
