//! The whole pipeline in one process, under wrk.

use regex::Regex;
use rustix::process::Signal;

use crate::{
    harness::{Serve, daemon::words, pause, screen::Screen, unique},
    rig::{MARIADB, Rig, cpu_seconds, in_turn, output_of, seconds},
    table::{Table, Target},
    writer,
};

const CONNECTIONS: usize = 256;
pub const ORDERS: &str = "/v1/sales/drop/orders";
pub const STOCK: i64 = 100_000_000;

/// Returns how many requests were answered, how many of them with a refusal, and the rate.
pub fn rush(serve: &Serve, path: &str, lasts_s: u32) -> [f64; 3] {
    rush_with(serve, path, lasts_s, "")
}

/// The path `/pay` pays the orders that `file` lists.
pub fn rush_with(serve: &Serve, path: &str, lasts_s: u32, file: &str) -> [f64; 3] {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/targets/buyers.lua");
    let port = serve.shop.port;
    let mut line = words(&format!("wrk -t1 -c{CONNECTIONS} -d{lasts_s}s http://127.0.0.1:{port}{path} -s"));
    line.extend([script.into(), "--".into(), unique("u"), file.into()]);
    let report = output_of(&line);
    let number =
        |pattern: &str| Regex::new(pattern).unwrap().captures(&report).map_or(0.0, |found| found[1].parse().unwrap());
    [r"(\d+) requests in", r"responses: (\d+)", r"Requests/sec: +([\d.]+)"].map(number)
}

pub fn deducted(rig: &Rig) -> i64 {
    STOCK - rig.world.redis.stock("drop", 8)
}

/// Orders a second, after a warm-up. The clock runs until the ledger has the last order, so a backlog gains nothing.
pub fn rate_to_ledger(rig: &mut Rig, warm_up_s: u32, lasts_s: u32) -> f64 {
    let serve = rig.world.serve_all();
    rush(&serve, ORDERS, warm_up_s);
    pause(100);
    let before = deducted(rig);
    rig.wait_for_ledger(before);
    let took = seconds(|| {
        assert_eq!(rush(&serve, ORDERS, lasts_s)[1], 0.0);
        rig.wait_for_ledger(deducted(rig));
    });
    let rate = (rig.booked() - before) as f64 / took;
    rig.check_books(deducted(rig));
    rate
}

pub fn to_ledger(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, STOCK, 8, 8);
    let usual = writer::baseline(&rig.world);
    table.add("HTTP to ledger", rate_to_ledger(&mut rig, 3, 20), usual, "/s", Target::AtLeast(7.0));
}

/// For a route that is answered from memory. Returns the share of requests that it refused.
fn against_healthz(table: &mut Table, work: &str, rig: &Rig, serve: &Serve, path: &str) -> f64 {
    let commands =
        || rig.world.redis.ask::<redis::InfoDict>("INFO stats").get::<f64>("total_commands_processed").unwrap();
    // Many short rounds, because a shared machine's speed drifts within seconds.
    let [ours, calls, refused, usual] = in_turn(25, || {
        let before = commands();
        let [answered, refused, rate] = rush(serve, path, 1);
        assert!(refused == 0.0 || refused == answered);
        [rate, (commands() - before) * 100.0 / answered, refused / answered, rush(serve, "/healthz", 1)[2]]
    });
    table.add(work, ours, usual, "/s", Target::AtLeast(0.85));
    table.add("… Redis commands in 100 requests", calls, None, "calls", Target::AtMost(1.0));
    refused
}

pub fn sold_out(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, 1_000, 8, 8);
    let serve = rig.world.serve_all();
    rush(&serve, ORDERS, 3);
    rig.check_books(1_000);
    assert_eq!(against_healthz(table, "Refusing when sold out", &rig, &serve, ORDERS), 1.0);
    rig.check_books(1_000);
}

pub fn left(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, 1_000, 8, 8);
    rig.world.act("set drop opens_at=2020-01-01T00:00:00Z closes_at=2999-01-01T00:00:00Z name=Phone");
    let serve = rig.world.serve_all();
    rig.sell(0..400, 32);
    rig.check_books(400);
    assert_eq!(against_healthz(table, "What is left", &rig, &serve, "/v1/sales/drop"), 0.0);
    assert_eq!(serve.shop.get("/v1/sales/drop").body["left"], 600);
}

/// The consoles are stopped and continued, so that all sides see the same growing ledger.
pub fn with_consoles(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, STOCK, 8, 8);
    let serve = rig.world.serve_all();
    let rooms = ["500ms", "2s"].map(|refresh| {
        rig.world.configure(&format!("console.refresh = '{refresh}'"));
        let mut consoles = Vec::from_iter((0..10).map(|_| Screen::open(&rig.world, "")));
        consoles.iter_mut().for_each(|console| _ = console.shows("100,000,000 total"));
        consoles
    });
    // With the percentage of the machine that the consoles took.
    let mut rate = |open: Option<usize>| {
        for (room, consoles) in rooms.iter().enumerate() {
            consoles
                .iter()
                .for_each(|console| console.signal(if open == Some(room) { Signal::CONT } else { Signal::STOP }));
        }
        rig.wait_for_ledger(deducted(&rig));
        pause(700);
        let used =
            || rooms.iter().flatten().map(|console| cpu_seconds(console.child.process_id().unwrap())).sum::<f64>();
        let before = used();
        let rate = rush(&serve, ORDERS, 2)[2];
        [rate, (used() - before) * 100.0 / 2.0 / std::thread::available_parallelism().unwrap().get() as f64]
    };
    let [usual, share, slower, _, none, _] =
        in_turn(11, || [Some(0), Some(1), None].map(&mut rate).concat().try_into().unwrap());
    table.add("Deducting with ten consoles open", usual, none, "/s", Target::AtLeast(0.95));
    table.add("… their own share of the machine", share, None, "%", Target::AtMost(5.0));
    table.add("… with `refresh = \"2s\"`", slower, none, "/s", Target::AtLeast(0.95));
    pause(100);
    rig.check_books(deducted(&rig));
}
