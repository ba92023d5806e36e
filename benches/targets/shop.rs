//! Paying, expiring and following orders, against ordering them.

use std::{
    fs,
    sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::future::join_all;
use rustix::process::Signal;
use serde::{Deserialize, de::IgnoredAny};
use sqlx::{AnyConnection, Connection};

use crate::{
    gateway::{ORDERS, STOCK, deducted, rush, rush_with},
    harness::{Serve, block, databases::connect, pause},
    rig::{MARIADB, Rig, in_turn, seconds},
    table::{Table, Target},
};

const PUBLISHED: &str = "SELECT seq FROM stockroom_change_marks WHERE mark = 'published'";
const EXPIRING: u32 = 500_000;

/// The order goes first, so that the bucket's row is locked for as short a time as can be.
async fn payment_after_payment(mut connection: AnyConnection, client: usize) -> i64 {
    let started = Instant::now();
    let mut paid = 0;
    while started.elapsed() < Duration::from_secs(2) {
        let mut payment = connection.begin().await.unwrap();
        let order = sqlx::query("UPDATE usual_orders SET status = 'paid' WHERE id = ? AND status = 'unpaid'")
            .bind(paid * 32 + client as i64);
        assert_eq!(order.execute(&mut *payment).await.unwrap().rows_affected(), 1);
        sqlx::query("UPDATE usual_stock SET paid = paid + 1 WHERE sale = 1").execute(&mut *payment).await.unwrap();
        payment.commit().await.unwrap();
        paid += 1;
    }
    paid
}

fn usual_payments(rig: &Rig) -> f64 {
    rig.world
        .sql("CREATE OR REPLACE TABLE usual_stock (sale INT PRIMARY KEY, paid BIGINT) SELECT 1 AS sale, 0 AS paid");
    rig.world.sql("CREATE OR REPLACE TABLE usual_orders (id BIGINT PRIMARY KEY, status VARCHAR(32)) SELECT seq AS id, 'unpaid' AS status FROM seq_0_to_60000");
    let clients =
        Vec::from_iter((0..32).map(|client| payment_after_payment(connect(&rig.world.ledger).unwrap(), client)));
    let mut paid = 0;
    let took = seconds(|| paid = block(join_all(clients)).iter().sum());
    paid as f64 / took
}

pub fn wait_for_kafka(rig: &Rig) {
    while rig
        .world
        .count("SELECT last_change - seq FROM stockroom_head, stockroom_change_marks WHERE mark = 'published'")
        > 0
    {
        pause(20);
    }
}

/// Payments are counted in the ledger, so a repeat gains nothing.
pub fn paying(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, STOCK, 8, 8);
    let serve = rig.world.serve_all();
    rig.sell(0..150_000, 32);
    let file = rig.world.folder.join("unpaid");
    let [ordering, paying, usual] = in_turn(5, || {
        let ordering = rush(&serve, ORDERS, 4)[2];
        pause(100);
        rig.wait_for_ledger(deducted(&rig));
        let unpaid = rig.world.run("orders export drop --status unpaid").out;
        let mut ids = Vec::from_iter(unpaid.lines().skip(1).map(|row| row.split(',').nth(1).unwrap()));
        // Oldest first, over all buckets.
        ids.sort_by_key(|id| &id[12..]);
        fs::write(&file, ids.join("\n")).unwrap();
        wait_for_kafka(&rig);
        let before = rig.sum("paid", "drop");
        let took = seconds(|| assert_eq!(rush_with(&serve, "/pay", 3, file.to_str().unwrap())[1], 0.0));
        let paying = (rig.sum("paid", "drop") - before) as f64 / took;
        wait_for_kafka(&rig);
        [ordering, paying, usual_payments(&rig)]
    });
    table.add("Paying, against ordering", paying, ordering, "/s", Target::AtLeast(0.5));
    table.add("… against a transaction per payment", paying, usual, "/s", Target::AtLeast(4.0));
    rig.check_books(deducted(&rig));
}

/// The payment clock jumps past every deadline of one sale. The time runs until Redis has its last unit back.
fn expire(rig: &Rig, sale: &str) -> f64 {
    rig.world.sql("UPDATE stockroom_clock SET elapsed = elapsed + 7200000");
    f64::from(EXPIRING)
        / seconds(|| {
            while rig.world.redis.stock(sale, 8) < STOCK {
                pause(100)
            }
        })
}

pub fn expiring(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, STOCK, 8, 8);
    let hot = rig.sale.clone();
    for (sale, pay_within) in [("early", "1h"), ("late", "3h")] {
        rig.world.act(&format!(
            "sale create {sale} --stock {STOCK} --pay-within {pay_within} --set max_unpersisted=1000000000"
        ));
        rig.sale = sale.parse().unwrap();
        rig.sell(0..EXPIRING, 32);
    }
    rig.sale = hot;
    let relay = rig.world.serve("relay");
    rig.world.status_when("everything published", |status| status["deduction_outbox"]["pending"] == 0);
    drop(relay);
    let mut writer = rig.world.serve("writer");
    let mut booked_at_least = |orders: i64| loop {
        match rig.sum("sold", "early") + rig.sum("sold", "late") {
            booked if booked >= orders => return booked,
            _ => pause(20),
        }
    };
    let all = 2 * i64::from(EXPIRING);
    let booking = (all - booked_at_least(1)) as f64 / seconds(|| _ = booked_at_least(all));
    writer.daemon.terminate();

    let serve = rig.world.serve_all();
    wait_for_kafka(&rig);
    table.add("500,000 expiring, against the writer", expire(&rig, "early"), booking, "/s", Target::AtLeast(0.5));
    let alone = |rig: &mut Rig| {
        wait_for_kafka(rig);
        let rate = rush(&serve, ORDERS, 5)[2];
        pause(100);
        rig.wait_for_ledger(deducted(rig));
        rate
    };
    alone(&mut rig);
    let before = alone(&mut rig);
    let is_over = AtomicBool::new(false);
    let (released, rates) = std::thread::scope(|scope| {
        let buyers = scope.spawn(|| {
            Vec::from_iter(std::iter::from_fn(|| Some(rush(&serve, ORDERS, 2)[2]).filter(|_| !is_over.load(Relaxed))))
        });
        let released = expire(&rig, "late");
        is_over.store(true, Relaxed);
        (released, buyers.join().unwrap())
    });
    let sold = deducted(&rig);
    rig.wait_for_ledger(sold);
    let usual = (before + alone(&mut rig)) / 2.0;
    table.add("… while another sale is rushed", released, booking, "/s", Target::AtLeast(0.5));
    table.add(
        "… that sale, against alone",
        rates.iter().sum::<f64>() / rates.len() as f64,
        usual,
        "/s",
        Target::AtLeast(0.5),
    );
    rig.wait_for_ledger(deducted(&rig));
    for sale in ["drop", "early", "late"] {
        assert_eq!(rig.world.json(&format!("reconcile {sale}"))["verdict"], "balanced");
    }
}

fn follow(serve: &Serve, followed: &AtomicI64, is_over: &AtomicBool) {
    #[derive(Deserialize)]
    struct Page {
        changes: Vec<IgnoredAny>,
        next: String,
    }
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut cursor = String::new();
    while !is_over.load(Relaxed) {
        let url = format!("http://127.0.0.1:{}/v1/order-changes?after={cursor}&limit=10000&wait=1s", serve.shop.port);
        let page: Page = block(async { client.get(url).send().await?.json().await }).unwrap();
        followed.fetch_add(page.changes.len() as i64, Relaxed);
        cursor = page.next;
    }
}

/// Each side's server is stopped while the other is measured. The clock runs until the ledger, the reader and Kafka have the last order.
pub fn with_feed(table: &mut Table) {
    let mut rigs = [(); 2].map(|()| Rig::new(&MARIADB, STOCK, 8, 8));
    rigs[1].world.configure("kafka.changes_topic = ''");
    let servers = rigs.each_ref().map(|rig| rig.world.serve_all());
    let (followed, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
    let mut rate = |side: usize| {
        let rig = &mut rigs[side];
        servers[1 - side].daemon.signal(Signal::STOP);
        let before = rig.booked();
        let took = seconds(|| {
            assert_eq!(rush(&servers[side], ORDERS, 4)[1], 0.0);
            let sold = deducted(rig);
            rig.wait_for_ledger(sold);
            while side == 0 && (followed.load(Relaxed) < sold || rig.world.count(PUBLISHED) < sold) {
                pause(10);
            }
        });
        let sold = rig.booked();
        servers[1 - side].daemon.signal(Signal::CONT);
        pause(1_200);
        (sold - before) as f64 / took
    };
    let [ours, usual] = std::thread::scope(|scope| {
        scope.spawn(|| follow(&servers[0], &followed, &is_over));
        let rates = in_turn(9, || [0, 1].map(&mut rate));
        is_over.store(true, Relaxed);
        rates
    });
    table.add("Ordering, with the feed followed and published", ours, usual, "/s", Target::AtLeast(0.85));
    rigs.iter_mut().for_each(|rig| rig.check_books(deducted(rig)));
}
