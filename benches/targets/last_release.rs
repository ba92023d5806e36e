//! The hot paths of this build and of the last release, in alternating rounds on the same servers.

use crate::{
    gateway::{ORDERS, STOCK, rate_to_ledger, rush},
    harness::{BINARY, pause, screen::Screen},
    rig::{MARIADB, Rig, cpu_seconds, in_turn, megabytes, seconds},
    table::{Table, Target},
    writer::book_backlog,
};

const ROUNDS: usize = 5;
const BACKLOG: u32 = 150_000;
const LEVEL: Target = Target::AtLeast(0.95);

/// Orders a second: through the writer alone, and from HTTP to the ledger.
fn rates(binary: &str) -> [f64; 2] {
    let mut rig = Rig::of_binary(binary, &MARIADB, STOCK, 8, 8);
    rig.sell(0..BACKLOG, 32);
    [book_backlog(&mut rig, BACKLOG), rate_to_ledger(&mut rig, 1, 4)]
}

/// Orders a second through a gateway alone.
fn deducting(rig: &Rig) -> f64 {
    let [_, refused, rate] = rush(&rig.world.serve("gateway"), ORDERS, 2);
    assert_eq!(refused, 0.0);
    rate
}

pub fn binary() -> String {
    std::env::var("STOCKROOM_LAST_RELEASE")
        .expect("run the benchmarks with scripts/bench, which builds the last release")
}

pub fn measure(table: &mut Table) {
    let released = binary();
    let medians: [f64; 4] = in_turn(ROUNDS, || [rates(BINARY), rates(&released)].concat().try_into().unwrap());
    table.add("Writer, against commit efdd712", medians[0], medians[2], "/s", LEVEL);
    table.add("HTTP to ledger, against it", medians[1], medians[3], "/s", LEVEL);

    let rigs = [BINARY, &released].map(|binary| Rig::of_binary(binary, &MARIADB, STOCK, 8, 8));
    // Many short rounds, because a shared machine's speed drifts within seconds.
    let [ours, theirs] = in_turn(25, || rigs.each_ref().map(deducting));
    table.add("Deducting over HTTP, against it", ours, theirs, "/s", LEVEL);
}

/// The share of one core that a console takes, in percent, and its megabytes, on a sale that nobody buys from.
pub fn idle_console(table: &mut Table) {
    let released = binary();
    let rigs = [BINARY, &released].map(|binary| Rig::of_binary(binary, &MARIADB, STOCK, 8, 8));
    let _serving = rigs.each_ref().map(|rig| rig.world.serve_all());
    let mut consoles = rigs.each_ref().map(|rig| Screen::open(&rig.world, ""));
    consoles.iter_mut().for_each(|console| _ = console.shows("Every unit is accounted for"));
    let pids = consoles.each_ref().map(|console| console.child.process_id().unwrap());
    // CPU time is counted in steps of 10 ms, so a round must be long.
    let [ours, theirs] = in_turn(3, || {
        let before = pids.map(cpu_seconds);
        let took = seconds(|| pause(40_000));
        [0, 1].map(|index| (cpu_seconds(pids[index]) - before[index]) * 100.0 / took)
    });
    table.add("An idle console's CPU, against commit efdd712", ours, theirs, "%", Target::AtMost(1.0));
    let [ours, theirs] = pids.map(|pid| megabytes(pid, "RssAnon").unwrap());
    table.add("… its memory", ours, theirs, "MB", Target::AtMost(1.0));
}
