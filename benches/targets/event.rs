//! An event of 2,000 sales of 4 buckets, against a small one.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::{
    console::switch_screen,
    gateway::{ORDERS, STOCK, deducted, rush},
    harness::{Serve, World, block, databases, kafka::KAFKA, pause, screen::Screen, unique},
    rig::{MARIADB, Rig, in_turn, percentile, seconds},
    table::{Table, Target},
};

const SALES: usize = 2_000;

/// Returns the seconds that applying the file took.
fn import(world: &World, sales: usize) -> f64 {
    let row = |n: usize| format!("sku-{n},Item {n},1000,4,wave{},team{},19.90\n", n % 10, n % 7);
    let rows: String = (0..sales).map(row).collect();
    fs::write(world.folder.join("event.csv"), format!("sale,name,stock,buckets,tags,owner,price\n{rows}")).unwrap();
    seconds(|| drop(world.act("event apply big event.csv")))
}

fn world() -> World {
    World::on(MARIADB.new_database(), &KAFKA.brokers(), "")
}

fn settle(world: &World) {
    world.status_when("every load to be booked", |status| status["outbox"]["pending"] == 0);
    pause(10_000);
}

fn actions(table: &mut Table) {
    let run = |sales: usize| {
        let world = world();
        let applied = import(&world, sales);
        let _serve = world.serve_all();
        world.status_when("every load to be booked", |status| status["outbox"]["pending"] == 0);
        pause(5_000);
        let paused =
            seconds(|| assert_eq!(world.act("pause --event big")["result"]["sales"].as_array().unwrap().len(), sales));
        [applied, paused]
    };
    let [applied, paused, few_applied, few_paused] =
        in_turn(3, || [run(SALES), run(SALES / 10)].concat().try_into().unwrap());
    table.add("Applying 2,000 sales, against 200", applied, few_applied, "s", Target::AtMost(12.0));
    table.add("Pausing them", paused, few_paused, "s", Target::AtMost(12.0));
}

/// Redis's commands and bytes, and the ledger's statements and rows, a second.
fn idle_cost(sales: usize) -> [f64; 4] {
    let world = world();
    import(&world, sales);
    let _serve = world.serve_all();
    let mut console = Screen::open(&world, "");
    console.shows("Every unit is accounted for");
    settle(&world);
    let mut ledger = databases::connect(&world.ledger).unwrap();
    let mut counters = || {
        let redis: redis::InfoDict = world.redis.ask("INFO stats");
        let status = block(
            sqlx::raw_sql("SHOW GLOBAL STATUS WHERE Variable_name IN ('Questions', 'Rows_read')")
                .fetch_all(&mut ledger),
        )
        .unwrap();
        let [commands, bytes] =
            ["total_commands_processed", "total_net_output_bytes"].map(|name| redis.get::<f64>(name).unwrap());
        let [statements, rows] = [0, 1].map(|row| databases::text(&status[row], 1).parse::<f64>().unwrap());
        [commands, bytes / 1e3, statements, rows]
    };
    let before = counters();
    pause(20_000);
    let after = counters();
    std::array::from_fn(|index| (after[index] - before[index]) / 20.0)
}

fn idle(table: &mut Table) {
    let costs = idle_cost(SALES).into_iter().zip(idle_cost(10));
    let names = [
        ("Idle, against 10 sales: Redis commands", "/s"),
        ("… Redis's answers", "kB/s"),
        ("… ledger statements", "/s"),
        ("… ledger rows", "/s"),
    ];
    for ((name, unit), (many, few)) in names.into_iter().zip(costs) {
        table.add(name, many, few, unit, Target::AtMost(2.0));
    }
}

/// Each side's server is stopped while the other is measured.
fn hot_sale(table: &mut Table) {
    let mut rigs = [(); 2].map(|()| Rig::new(&MARIADB, STOCK, 8, 8));
    import(&rigs[0].world, SALES);
    let servers = rigs.each_ref().map(|rig| rig.world.serve_all());
    settle(&rigs[0].world);
    let mut rate = |side: usize| {
        servers[1 - side].daemon.signal(Signal::STOP);
        let rate = rush(&servers[side], ORDERS, 3)[2];
        pause(100);
        let sold = deducted(&rigs[side]);
        rigs[side].wait_for_ledger(sold);
        servers[1 - side].daemon.signal(Signal::CONT);
        pause(1_500);
        rate
    };
    let [among, alone] = in_turn(9, || [0, 1].map(&mut rate));
    table.add("One hot sale among them, against alone", among, alone, "/s", Target::AtLeast(0.9));

    let [mut rig, _] = rigs;
    let mut console = Screen::open(&rig.world, "");
    console.shows("Every unit is accounted for");
    pause(6_000);
    let press = |press: u32| {
        rig.sell(press * 4..press * 4 + 4, 1);
        switch_screen(&mut console, (press + 1) % 7)
    };
    table.add(
        "Key to frame among them, p99",
        percentile((0..900).map(press).collect(), 99),
        None,
        "ms",
        Target::AtMost(16.0),
    );
    rig.check_books(deducted(&rig));
    assert_eq!(rig.world.json("reconcile --event big")["verdict"], "balanced");
}

/// Milliseconds from sending an order until the ledger has it.
fn wait_for_order(serve: &Serve, sale: &str) -> f64 {
    1e3 * seconds(|| {
        let order = serve.shop.post(&format!("/v1/sales/{sale}/orders"), json!({ "buyer": unique("u") })).id();
        while serve.shop.get(&format!("/v1/orders/{order}")).is().1 != "unpaid" {
            pause(2);
        }
    })
}

/// The usual wait is that of the first order of another new sale, once the event has been idle for a while.
pub fn first_order(table: &mut Table) {
    let [applied, first, usual] = in_turn(3, || {
        let world = world();
        let serve = world.serve_all();
        import(&world, 1);
        wait_for_order(&serve, "sku-0");
        let applied = import(&world, 5_000);
        let first = wait_for_order(&serve, "sku-4999");
        settle(&world);
        let usual = (1..10).map(|n| wait_for_order(&serve, &format!("sku-{n}")));
        let usual = percentile(usual.collect(), 50);
        assert_eq!(world.json("reconcile sku-4999")["verdict"], "balanced");
        [applied, first, usual]
    });
    table.add("The first order after applying 5,000 sales", first, usual, "ms", Target::AtMost(2.0));
    table.add("… applying them, until their stock is booked", applied, None, "s", Target::AtMost(30.0));
}

pub fn measure(table: &mut Table) {
    actions(table);
    idle(table);
    hot_sale(table);
}
