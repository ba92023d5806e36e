//! Booking a backlog from Kafka, against the usual transaction per order.

use std::time::{Duration, Instant};

use futures::future::join_all;
use sqlx::{AnyConnection, Connection};

use crate::{
    harness::{World, block, databases::connect, pause, unique},
    rig::{MARIADB, POSTGRES, Rig, seconds},
    table::{Table, Target},
};

const CLIENTS: usize = 32;
const BASELINE_LASTS: Duration = Duration::from_secs(8);
const ORDERS: u32 = 400_000;
const PER_ENTRY: usize = 32;

/// The order goes in first, so that the stock row is locked for as short a time as can be.
async fn order_after_order(mut connection: AnyConnection, insert: &'static str) -> i64 {
    let started = Instant::now();
    let client = unique("u");
    let mut placed = 0;
    while started.elapsed() < BASELINE_LASTS {
        let id = uuid::Uuid::now_v7().simple().to_string();
        let buyer = format!("{client}-{placed}");
        let mut order = connection.begin().await.unwrap();
        sqlx::query(insert).bind(id).bind(buyer).execute(&mut *order).await.unwrap();
        let deduct = "UPDATE usual_stock SET units = units - 1 WHERE sale = 1 AND units > 0";
        sqlx::query(deduct).execute(&mut *order).await.unwrap();
        order.commit().await.unwrap();
        placed += 1;
    }
    placed
}

/// Orders a second, in the same database as the world's ledger.
pub fn baseline(world: &World) -> f64 {
    world.sql("CREATE TABLE usual_stock (sale INT PRIMARY KEY, units BIGINT)");
    world.sql("INSERT INTO usual_stock VALUES (1, 100000000)");
    world.sql(
        "CREATE TABLE usual_orders (id VARCHAR(64) PRIMARY KEY, sale INT, buyer VARCHAR(128), UNIQUE (sale, buyer))",
    );
    let insert = match world.ledger.starts_with("postgres") {
        true => "INSERT INTO usual_orders VALUES ($1, 1, $2)",
        false => "INSERT INTO usual_orders VALUES (?, 1, ?)",
    };
    let clients = Vec::from_iter((0..CLIENTS).map(|_| order_after_order(connect(&world.ledger).unwrap(), insert)));
    let mut placed = 0;
    let took = seconds(|| placed = block(join_all(clients)).iter().sum());
    assert_eq!(world.count("SELECT 100000000 - units FROM usual_stock"), placed);
    placed as f64 / took
}

pub fn measure(table: &mut Table) {
    for (work, server) in [("Writer, MariaDB", &MARIADB), ("Writer, PostgreSQL", &POSTGRES)] {
        let mut rig = Rig::new(server, 100_000_000, 8, 8);
        let usual = baseline(&rig.world);
        rig.sell(0..ORDERS, PER_ENTRY);
        table.add(work, book_backlog(&mut rig, ORDERS), usual, "/s", Target::AtLeast(10.0));
        let _writer = rig.world.serve("writer");
        rig.check_books(ORDERS.into());
    }
}

/// Orders a second, from Kafka into an empty ledger.
pub fn book_backlog(rig: &mut Rig, orders: u32) -> f64 {
    let relay = rig.world.serve("relay");
    rig.world.status_when("everything published", |status| status["deduction_outbox"]["pending"] == 0);
    drop(relay);
    let mut writer = rig.world.serve("writer");
    // Joining the group is not counted.
    rig.wait_for_ledger(1);
    let left = i64::from(orders) - rig.booked();
    let took = seconds(|| rig.wait_for_ledger(orders.into()));
    // So that Redis is told of the last commit.
    pause(200);
    writer.daemon.terminate();
    left as f64 / took
}
