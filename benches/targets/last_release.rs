//! The hot paths of this build and of the last release, in alternating rounds on the same servers.

use crate::{
    gateway::{ORDERS, STOCK, rate_to_ledger, rush},
    harness::BINARY,
    rig::{MARIADB, Rig, in_turn},
    table::{Table, Target},
    writer::book_backlog,
};

const ROUNDS: usize = 5;
const BACKLOG: u32 = 150_000;
const LEVEL: Target = Target::AtLeast(0.95);

/// Orders a second: through the writer alone, from HTTP to the ledger, and through a gateway alone.
fn rates(binary: &str) -> [f64; 3] {
    let mut rig = Rig::of_binary(binary, &MARIADB, STOCK, 8, 8);
    rig.sell(0..BACKLOG, 32);
    let writer = book_backlog(&mut rig, BACKLOG);

    let http = rate_to_ledger(&mut rig, 1, 4);
    let [_, refused, deduct] = rush(&rig.world.serve("gateway"), ORDERS, 3);
    assert_eq!(refused, 0.0);
    [writer, http, deduct]
}

pub fn measure(table: &mut Table) {
    let released = std::env::var("STOCKROOM_LAST_RELEASE")
        .expect("run the benchmarks with scripts/bench, which builds the release");
    let medians: [f64; 6] = in_turn(ROUNDS, || [rates(BINARY), rates(&released)].concat().try_into().unwrap());
    let works = ["Writer, against commit efdd712", "HTTP to ledger, against it", "Deducting over HTTP, against it"];
    for (index, work) in works.into_iter().enumerate() {
        table.add(work, medians[index], medians[index + 3], "/s", LEVEL);
    }
}
