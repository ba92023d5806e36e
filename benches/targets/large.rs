//! Reading a sale of 1,024 buckets and 256 partitions, at 200,000 orders and at 2 million.

use futures::TryStreamExt;
use rdkafka::consumer::{BaseConsumer, Consumer};
use redis::Commands;
use serde_json::Value;
use sqlx::Row;

use crate::{
    console,
    harness::{
        block,
        databases::connect,
        kafka::{PATIENCE, java},
    },
    rig::{BEHIND_GATEWAY, MARIADB, Rig, in_turn, median_of, output_of, seconds, with_peak_memory},
    table::{Table, Target},
};

const BUCKETS: u32 = 1_024;
const PARTITIONS: u32 = 256;

fn key(bucket: u32, part: &str) -> String {
    format!("stockroom:{{drop:{bucket}}}:{part}")
}

/// Milliseconds: ours, and the usual way's. Both keep their connections.
fn refresh(rig: &Rig, orders: u32) -> [f64; 2] {
    let world = &rig.world;
    let refresher = rig.runtime.block_on(async { rig.steps.refresher() });
    let mut redis = redis::Client::open(world.redis.url()).unwrap().get_connection().unwrap();
    let mut ledger = connect(&world.ledger).unwrap();
    let kafka: BaseConsumer = world.topic.settings().create().unwrap();
    let mut usual = || {
        (0..BUCKETS).for_each(|bucket| _ = redis.hget::<_, _, i64>(key(bucket, "state"), "stock").unwrap());
        let sum = "SELECT CAST(SUM(quantity) AS SIGNED) FROM stockroom_orders WHERE sale_id = 'drop' AND status <> 'released'";
        assert_eq!(block(sqlx::query(sum).fetch_one(&mut ledger)).unwrap().get::<i64, _>(0), i64::from(orders));
        (0..PARTITIONS as i32).for_each(|n| _ = kafka.fetch_watermarks(&world.topic.name, n, PATIENCE).unwrap());
    };
    let ours = || {
        let snapshot = rig.runtime.block_on(refresher.refresh());
        assert_eq!((snapshot.sales[0].sold, snapshot.lag()), (Some(orders.into()), Some(0)));
    };
    in_turn(7, || [median_of(9, || seconds(ours)), seconds(&mut usual)].map(|took| took * 1e3))
}

/// Seconds and megabytes of the whole command.
fn reconcile(rig: &Rig) -> [f64; 2] {
    let mut command = rig.world.command("reconcile drop --json");
    let mut most = 0.0;
    let took = seconds(|| {
        let output;
        (output, most) = with_peak_memory(&mut command);
        let report: Value = serde_json::from_slice(&output).unwrap();
        assert_eq!(report["verdict"], "balanced");
    });
    [took, most]
}

/// Megabytes of the whole command.
fn export(rig: &Rig, orders: u32) -> f64 {
    let memory = with_peak_memory(&mut rig.world.command("orders export drop --output orders.csv")).1;
    assert_eq!(csv::Reader::from_path(rig.world.folder.join("orders.csv")).unwrap().records().count(), orders as usize);
    memory
}

/// Fetches the orders, the movements and Redis's buyers, and does nothing with them.
fn stream_rows(rig: &Rig, orders: u32) {
    let mut ledger = connect(&rig.world.ledger).unwrap();
    for query in
        ["SELECT order_id, buyer, quantity, status FROM stockroom_orders", "SELECT kind, body FROM stockroom_movements"]
    {
        block(sqlx::query(query).fetch(&mut ledger).try_for_each(async |_| Ok(()))).unwrap();
    }
    let mut redis = redis::Client::open(rig.world.redis.url()).unwrap().get_connection().unwrap();
    let count = |bucket: u32| redis.hgetall::<_, Vec<(String, String)>>(key(bucket, "buyers")).unwrap().len();
    assert_eq!((0..BUCKETS).map(count).sum::<usize>(), orders as usize);
}

fn read_lag(rig: &Rig) -> [f64; 2] {
    let topic = &rig.world.topic;
    let tool = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand --describe";
    let tool = java(&format!("{tool} --bootstrap-server {} --group {}", topic.brokers, topic.name));
    let ours = || assert_eq!(rig.world.json("status")["queues"][0]["lag"], 0);
    let usual = || assert!(output_of(&tool).lines().count() > PARTITIONS as usize / 2);
    in_turn(5, || [seconds(ours), seconds(usual)].map(|took| took * 1e3))
}

pub fn measure(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, 100_000_000, BUCKETS, PARTITIONS);
    let mut sold = 0;
    let [(small, [_, small_memory], small_export), (large, [took, memory], export)] =
        [200_000, 2_000_000].map(|orders| {
            let mut serve = rig.world.serve(BEHIND_GATEWAY);
            rig.sell(std::mem::replace(&mut sold, orders)..orders, 32);
            rig.check_books(orders.into());
            serve.daemon.terminate();
            (refresh(&rig, orders), in_turn(3, || reconcile(&rig)), export(&rig, orders))
        });
    table.add("Refresh, 2M orders", large[0], large[1], "ms", Target::Faster(20.0));
    table.add("… against 200k orders", large[0], small[0], "ms", Target::AtMost(1.2));
    let [ours, usual] = read_lag(&rig);
    table.add("Reading lag, whole process", ours, usual, "ms", Target::Faster(10.0));
    let usual = median_of(3, || seconds(|| stream_rows(&rig, sold)));
    table.add("Reconcile, 2M orders", took, usual, "s", Target::AtMost(2.0));
    table.add("… memory", memory, None, "MB", Target::AtMost(100.0));
    table.add("… memory at 200k orders", small_memory, None, "MB", Target::AtMost(100.0));
    table.add("Export's memory, 2M orders against 200k", export, small_export, "MB", Target::AtMost(1.2));
    console::measure(table, &mut rig, sold);
}
