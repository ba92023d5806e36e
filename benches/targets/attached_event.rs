//! An attached shop at the size of an event: many sales, or a sale of many buyers.

use std::{
    collections::{BTreeSet, HashMap},
    sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    time::{Duration, Instant},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use redis::cmd;

use crate::{
    harness::{
        databases,
        foreign::{Kind, SALE, Shop, metrics},
        pause, until,
    },
    rig::{MARIADB, cpu_seconds},
    table::{Table, Target},
};

const SALES: u32 = 2_000;
/// With `TICK`, 500 orders a second.
const PER_TICK: u32 = 25;
const TICK: Duration = Duration::from_millis(50);
const HEALTHY_FOR: u64 = 30_000;
const GIVE_UP_AFTER: f64 = 60.0;
const BUY: &str = "redis.call('DECR', KEYS[1]); redis.call('SADD', KEYS[2], ARGV[2])
    if ARGV[3] == '1' then redis.call('XADD', 'orders', '*', 'voucherId', ARGV[1], 'userId', ARGV[2]) end";
/// The consumer drops the orders of buyers from here on.
const DOOMED: u32 = 2_000_000_000;

type Entries = Vec<(String, HashMap<String, String>)>;

fn buy(sale: &str, buyer: u32, sends: bool) -> redis::Cmd {
    let keys = ["stock", "order"].map(|name| format!("seckill:{name}:{sale}"));
    cmd("EVAL").arg(BUY).arg(2).arg(&keys).arg(sale).arg(buyer).arg(sends).to_owned()
}

fn connect(shop: &Shop) -> redis::Connection {
    redis::Client::open(shop.world.redis.url()).unwrap().get_connection().unwrap()
}

fn consume(redis: &mut redis::Connection, ledger: &mut sqlx::AnyConnection) {
    let mut read = cmd("XREADGROUP");
    read.arg(&["GROUP", "orders", "c1", "COUNT", "500", "STREAMS", "orders", ">"]);
    let streams: Option<Vec<(String, Entries)>> = read.query(redis).unwrap();
    let Some((_, entries)) = streams.into_iter().flatten().next() else { return };
    let book = |(_, fields): &(String, HashMap<String, String>)| {
        let (sale, buyer) = (&fields["voucherId"], &fields["userId"]);
        (buyer.parse::<u32>().unwrap() < DOOMED).then(|| {
            format!(
                "UPDATE tb_seckill_voucher SET stock = stock - 1 WHERE voucher_id = {sale};
                 INSERT INTO tb_voucher_order VALUES ({buyer}, {sale}, 1);"
            )
        })
    };
    databases::execute(ledger, &format!("BEGIN; {} COMMIT", entries.iter().filter_map(book).collect::<String>()));
    cmd("XACK")
        .arg(&["orders", "orders"])
        .arg(Vec::from_iter(entries.iter().map(|entry| &entry.0)))
        .exec(redis)
        .unwrap();
}

/// Runs `meanwhile` while buyers come to the sales that `choose` gives.
fn under_traffic<T>(shop: &Shop, choose: fn(&mut StdRng) -> String, meanwhile: impl FnOnce() -> T) -> T {
    static NEXT_BUYER: AtomicU32 = AtomicU32::new(10_000_000);
    let is_running = AtomicBool::new(true);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut dice = StdRng::seed_from_u64(1);
            let mut redis = connect(shop);
            let mut ledger = databases::connect(&shop.world.ledger).unwrap();
            let started = Instant::now();
            for tick in (1..).take_while(|_| is_running.load(SeqCst)) {
                consume(&mut redis, &mut ledger);
                let mut orders = redis::pipe();
                (0..PER_TICK).for_each(|_| {
                    _ = orders.add_command(buy(&choose(&mut dice), NEXT_BUYER.fetch_add(1, SeqCst), true))
                });
                orders.exec(&mut redis).unwrap();
                std::thread::sleep((TICK * tick).saturating_sub(started.elapsed()));
            }
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        is_running.store(false, SeqCst);
        result.unwrap()
    })
}

/// The rules that fire, each with its sale.
fn firing(port: u16) -> Vec<(String, String)> {
    let label = |line: &str, name: &str| line.split(&format!("{name}=\"")).nth(1)?.split('"').next().map(String::from);
    let text = metrics(port).unwrap();
    let lines = text.lines().filter(|line| line.starts_with("stockroom_alert_level{") && !line.ends_with(" 0"));
    lines.map(|line| (label(line, "rule").unwrap(), label(line, "sale").unwrap_or_default())).collect()
}

pub fn many_sales(table: &mut Table) {
    let shop = Shop::new(Kind::Stream, MARIADB.new_database(), 100_000).keyed();
    shop.world.sql(&format!("INSERT INTO tb_seckill_voucher SELECT seq, 100000 FROM seq_1_to_{}", SALES - 1));
    shop.world.redis.run(&(1..SALES).fold("MSET".into(), |line: String, n| format!("{line} seckill:stock:{n} 100000")));
    let (_watch, port) = shop.watched();
    // Half of all buyers come to the first ten sales.
    let choose = |dice: &mut StdRng| {
        let sales = if dice.random_bool(0.5) { 11 } else { SALES };
        dice.random_range(1..sales).to_string()
    };
    let faults = [
        ("a dropped order", "lost", [1, 500, 1_500], 10.0),
        ("an unsent order", "lost", [2, 600, 1_600], 20.0),
        ("40 units added to Redis", "drift", [3, 700, 1_700], 20.0),
        ("40 units taken from Redis", "drift", [4, 800, 1_800], 20.0),
    ];
    let mut seen: HashMap<(String, String), f64> = HashMap::new();
    let mut false_alarms = BTreeSet::new();
    under_traffic(&shop, choose, || {
        for _ in 0..HEALTHY_FOR / 500 {
            pause(500);
            false_alarms.extend(firing(port));
        }
        let mut redis = connect(&shop);
        for (index, sale) in (0..3).flat_map(|n| (0..).zip(faults.map(|fault| fault.2[n].to_string()))) {
            match index {
                0 | 1 => buy(&sale, DOOMED, index == 0).exec(&mut redis).unwrap(),
                _ => {
                    shop.world.redis.run(&format!("INCRBY seckill:stock:{sale} {}", if index == 2 { 40 } else { -40 }))
                }
            }
        }
        let started = Instant::now();
        while seen.len() < 12 && started.elapsed().as_secs_f64() < GIVE_UP_AFTER {
            pause(250);
            for (rule, sale) in firing(port) {
                match faults.iter().any(|fault| fault.1 == rule && fault.2.iter().any(|n| n.to_string() == sale)) {
                    true => _ = seen.entry((rule, sale)).or_insert(started.elapsed().as_secs_f64()),
                    false => _ = false_alarms.insert((rule, sale)),
                }
            }
        }
    });
    eprintln!("  Alerts: {seen:.1?}. False alarms: {false_alarms:?}");
    for (fault, rule, sales, most) in faults {
        let after = |sale: i32| seen.get(&(rule.into(), sale.to_string())).copied().unwrap_or(GIVE_UP_AFTER);
        let slowest = sales.map(after).into_iter().fold(0.0, f64::max);
        table.add(&format!("Among 2,000 sales, {fault} alerts"), slowest, None, "s", Target::AtMost(most));
    }
    table.add("… false alarms", false_alarms.len() as f64, None, "alarms", Target::AtMost(0.0));
}

/// The share of a core that watching a sale of so many buyers adds to Redis and the database.
fn cost_of_watching(buyers: u32) -> f64 {
    let shop = Shop::new(Kind::Stream, MARIADB.new_database(), 100_000_000).keyed();
    shop.world.sql(&format!(
        "INSERT INTO tb_voucher_order SELECT seq, {SALE}, 1 FROM seq_1_to_{buyers};
         UPDATE tb_seckill_voucher SET stock = stock - {buyers}; ANALYZE TABLE tb_voucher_order"
    ));
    (0..buyers / 10_000).for_each(|_| drop(shop.accept(10_000)));
    let stores =
        [&shop.world.redis.daemon, &MARIADB.daemon].map(|daemon| daemon.as_ref().unwrap().pid.as_raw_pid() as u32);
    let share = || {
        let used = || stores.map(cpu_seconds).iter().sum::<f64>();
        let before = used();
        pause(HEALTHY_FOR);
        (used() - before) / (HEALTHY_FOR as f64 / 1_000.0) * 100.0
    };
    under_traffic(
        &shop,
        |_| SALE.into(),
        || {
            pause(5_000);
            let alone = share();
            let (_watch, port) = shop.watched();
            until("a verdict", || {
                metrics(port).is_some_and(|text| text.contains("stockroom_alert_level{rule=\"lost\""))
            });
            let watched = share();
            assert_eq!(firing(port), []);
            eprintln!("  {buyers} buyers: the stores use {alone:.1}% of a core alone, and {watched:.1}% watched");
            watched - alone
        },
    )
}

pub fn many_buyers(table: &mut Table) {
    let [large, small] = [1_000_000, 100_000].map(cost_of_watching);
    table.add("What watching 1M buyers costs the stores, against 100k", large, small, "%", Target::AtMost(2.0));
}
