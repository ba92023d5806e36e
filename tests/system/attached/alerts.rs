//! Silence is never health: what is not known, and a pause or a resume that does not hold.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::cures::shop;
use crate::harness::{
    Database,
    databases::Server,
    eventually,
    foreign::{Kind, SALE, Shop, metric},
    pause,
};

#[track_caller]
fn level_becomes(port: u16, rule: &str, is_firing: bool) {
    eventually(rule, || {
        let level = metric(port, "level", rule);
        level.filter(|level| (*level > 0) == is_firing).ok_or(format!("{level:?}"))
    });
}

#[test]
fn a_stock_key_that_is_gone_alerts_until_it_is_loaded() {
    let shop = shop(Database::Sqlite);
    let (_watch, port) = shop.watched();
    level_becomes(port, "stock_missing", false);
    shop.world.redis.run(&format!("DEL seckill:stock:{SALE}"));
    level_becomes(port, "stock_missing", true);
    assert_eq!(shop.world.json("status")["diagnosis"]["tone"], "critical");
    assert_eq!(shop.act("repair $")["summary"], "Put 100 units back in Redis.");
    level_becomes(port, "stock_missing", false);
}

#[test]
fn a_figure_that_stays_unknown_alerts() {
    let shop = shop(Database::Sqlite);
    let (_watch, port) = shop.watched();
    level_becomes(port, "blind", false);
    shop.world.sql("ALTER TABLE tb_voucher_order RENAME TO moved");
    level_becomes(port, "blind", true);
    shop.world.sql("ALTER TABLE moved RENAME TO tb_voucher_order");
    level_becomes(port, "blind", false);
}

#[test]
fn a_pause_that_the_shop_undoes_by_a_reload_alerts() {
    let shop = shop(Database::Sqlite);
    shop.sell_and_lose(5, &[]);
    assert!(shop.act("pause $ --dry-run").to_string().contains("pause_broken"));
    shop.act("pause $");
    let (_watch, port) = shop.watched();
    level_becomes(port, "pause_broken", false);
    shop.add_to_redis(95);
    level_becomes(port, "pause_broken", true);
    assert_eq!(shop.world.json("status")["diagnosis"]["tone"], "critical");
}

#[test]
fn a_shop_that_ignores_its_pause_switch_alerts() {
    let mut shop = shop(Database::Sqlite);
    let switch = "pause = { key = 'off:<sale>', value = '1' }".parse::<toml::Table>().unwrap();
    shop.world.config["attach"]["redis"].as_table_mut().unwrap().extend(switch);
    shop.world.configure("");
    shop.act("pause $");
    let (_watch, port) = shop.watched();
    level_becomes(port, "pause_broken", false);
    pause(500);
    shop.sell_and_lose(3, &[]);
    level_becomes(port, "pause_broken", true);
}

#[test]
fn a_sale_that_takes_no_order_after_a_resume_alerts_until_it_does() {
    let mut shop = shop(Database::Sqlite);
    shop.world.configure("alerts.not_selling = { warning = '1s', hold = '0s' }");
    let (_watch, port) = shop.watched();
    shop.sell_and_lose(5, &[]);
    shop.act("pause $");
    shop.act("resume $");
    level_becomes(port, "not_selling", true);
    shop.sell_and_lose(1, &[]);
    level_becomes(port, "not_selling", false);
}

#[test]
fn among_many_sales_the_one_with_an_unsent_order_is_never_given_as_having_lost_none() {
    let mut shop = shop(Database::Postgres);
    shop.world.configure("attach.grace = '2s'");
    shop.world.sql("INSERT INTO tb_seckill_voucher SELECT n, 5 FROM generate_series(1, 1999) n");
    shop.world.redis.run(&(1..2_000).fold("MSET".into(), |line: String, n| format!("{line} seckill:stock:{n} 5")));
    shop.accept(1);
    let status = shop.world.json("status");
    let sale = status["sales"].as_array().unwrap().iter().find(|sale| sale["id"] == SALE).unwrap();
    assert!([json!(null), json!(1)].contains(&sale["lost"]), "{sale}");
    assert_ne!(status["diagnosis"]["tone"], "ok");
}

#[test]
fn a_commit_past_the_end_is_an_unknown_lag_with_its_cause() {
    for kind in [Kind::Kafka, Kind::RocketMq] {
        let shop = super::queues::shop(kind);
        shop.sell(20);
        match kind {
            Kind::Kafka => shop.world.topic.commit([(0, 5_000), (1, 5_000)]),
            _ => crate::harness::rocketmq::Client::to(crate::harness::rocketmq::ROCKETMQ.port).commit(
                &shop.queue,
                &shop.queue,
                0,
                5_000,
            ),
        }
        let status = shop.world.json("status");
        let queue = &status["queues"][0];
        assert!(queue["lag"].is_null() || queue["partial"] == true, "{queue}");
        assert!(status.to_string().contains("past its end") && status["diagnosis"]["tone"] != "ok", "{status}");
    }
}

fn outbox_age(shop: &Shop) -> Value {
    let mut status = shop.world.json("status");
    let alerts = status["alerts"].as_array_mut().unwrap();
    alerts.iter_mut().find(|alert| alert["rule"] == "outbox_age").unwrap()["state"].take()
}

#[test]
fn a_zero_date_does_not_hide_an_old_row_of_the_outbox() {
    for (database, column) in [(Database::MariaDb, "DATETIME"), (Database::MySql, "TIMESTAMP")] {
        let mut shop = shop(database);
        shop.world.sql(&format!(
            "SET sql_mode = ''; CREATE TABLE outbox (at {column});
             INSERT INTO outbox VALUES ('0000-00-00 00:00:00'), (NOW() - INTERVAL 1 HOUR)"
        ));
        shop.world.configure("attach.outbox.pending = 'SELECT COUNT(*), MIN(at) FROM outbox'");
        assert!([json!("firing"), json!("unknown")].contains(&outbox_age(&shop)), "{column}");
    }
}

#[test]
fn a_time_zone_on_the_servers_command_line_is_the_one_that_the_teams_sql_runs_in() {
    let server = Server::with(Database::Postgres, "-c timezone=Asia/Shanghai");
    let mut shop = Shop::new(Kind::Stream, server.new_database(), 100);
    shop.world.sql(
        "CREATE TABLE outbox (at TIMESTAMP); INSERT INTO outbox VALUES (now() AT TIME ZONE 'Asia/Shanghai' - interval '5 minutes')",
    );
    shop.world.configure("attach.outbox.pending = 'SELECT COUNT(*), MIN(at) FROM outbox WHERE at < now()'");
    let outbox = shop.world.json("status")["outbox"].take();
    assert_eq!((&outbox["pending"], outbox["oldest_ms"].as_i64().map(|age| age / 100_000)), (&json!(1), Some(3)));
}

#[test]
fn queued_orders_that_redis_loses_with_their_messages_are_named_though_later_ones_are_placed() {
    let shop = shop(Database::Sqlite);
    shop.sell_and_lose(3, &[]);
    let keys = [shop.queue.clone(), format!("seckill:stock:{SALE}"), format!("seckill:order:{SALE}")];
    let with_each = |call: &str| {
        let script = format!("for _, key in ipairs(KEYS) do redis.call({call}) end");
        let mut redis = redis::Client::open(shop.world.redis.url()).unwrap();
        redis::cmd("EVAL").arg(script).arg(keys.len()).arg(&keys).exec(&mut redis).unwrap();
    };
    with_each("'COPY', key, 'old' .. key");
    shop.sell(2);
    let (_watch, port) = shop.watched();
    level_becomes(port, "unpersisted_age", true);
    with_each("'RENAME', 'old' .. key, key");
    let later = shop.accept_these(20..22);
    shop.send(&later);
    shop.consume(2);
    level_becomes(port, "lost", true);
    assert_eq!((shop.open_orders(), shop.stock()), (vec!["4 unsent".to_owned(), "5 unsent".to_owned()], 95));
    pause(1_000);
    assert!(shop.act("repair $ --dry-run").to_string().contains("Redis gets 0 of their 2 units back."));
    shop.act("repair $");
    assert_eq!((shop.findings(), shop.stock()), (json!([]), 95));
}

#[test]
fn queued_orders_are_named_when_redis_restarts_without_them_and_with_an_empty_stream() {
    let mut shop = shop(Database::Sqlite);
    shop.sell_and_lose(3, &[]);
    shop.world.redis.run("XTRIM orders MAXLEN 0");
    shop.world.redis.run("SAVE");
    shop.sell(2);
    let (watch, port) = shop.watched();
    level_becomes(port, "unpersisted_age", true);
    // By the time that the watch reads it again, the stream looks as if it had only been trimmed.
    watch.signal(Signal::STOP);
    shop.world.redis.restart();
    shop.world.redis.run("XADD orders MAXLEN 0 * any thing");
    watch.signal(Signal::CONT);
    level_becomes(port, "lost", true);
    assert_eq!((shop.open_orders(), shop.stock()), (vec!["4 unsent".to_owned(), "5 unsent".to_owned()], 97));
}

#[test]
fn a_consumer_that_books_nothing_alerts_though_no_unit_is_missing() {
    let mut shop = shop(Database::Sqlite);
    shop.world.configure("attach.flow = 'sql-first'\nalerts.not_booking = { warning = '1s' }");
    shop.sell_and_lose(3, &[]);
    let (_watch, port) = shop.watched();
    level_becomes(port, "not_booking", false);
    shop.to_drop.lock().unwrap().extend(100..112);
    for buyer in 100..112 {
        pause(150);
        shop.send(&[buyer]);
        shop.drain(0);
    }
    level_becomes(port, "not_booking", true);
    let status = shop.world.json("status");
    assert_eq!((&status["diagnosis"]["cause"], &status["sales"][0]["lost"]), (&json!("not_booking"), &json!(0)));
    shop.sell_and_lose(1, &[]);
    level_becomes(port, "not_booking", false);
}

#[test]
fn old_messages_that_have_their_rows_and_await_a_commit_raise_nothing_as_a_watch_starts() {
    let shop = Shop::new(Kind::Kafka, Database::Sqlite.fresh() + "?mode=rwc", 100);
    shop.book(&shop.sell(3));
    pause(5_500);
    let (watch, port) = shop.watched();
    level_becomes(port, "unpersisted_age", false);
    level_becomes(port, "lost", false);
    assert!(!watch.log().contains("oldest in flight"), "{}", watch.log());
}
