//! Rebuilding a ledger that lost a whole sale's orders and payments, against the writer that booked them.

use stockroom::internals::Settlement;

use crate::{
    rig::{MARIADB, Rig, seconds, with_peak_memory},
    shop::wait_for_kafka,
    table::{Table, Target},
};

/// The writer's and the recovery's orders a second, and the recovery's peak megabytes.
fn lose_and_recover(orders: u32, pays: bool) -> [f64; 3] {
    let mut rig = Rig::new(&MARIADB, 100_000_000, 8, 8);
    rig.world.back_up_ledger();
    rig.sell(0..orders, 32);
    let booking = crate::writer::book_backlog(&mut rig, orders);
    let export = rig.world.run("orders export drop").out;
    let ids = export.lines().skip(1).filter_map(|line| line.split(',').nth(1)).filter(|_| pays);
    for some in Vec::from_iter(ids.map(|id| (id, Settlement::Pay))).chunks(1_000) {
        rig.runtime.block_on(rig.steps.pipeline.settle(some)).unwrap();
    }
    let keeper = rig.world.serve("keeper");
    wait_for_kafka(&rig);
    drop(keeper);
    rig.world.restore_ledger();
    // The database purges the deleted rows, which a real restore would not leave.
    rig.world.sql("OPTIMIZE TABLE stockroom_orders, stockroom_movements, stockroom_order_changes");
    let mut memory = 0.0;
    let took = seconds(|| memory = with_peak_memory(&mut rig.world.command("recover --reason bench --yes")).1);
    let _serve = rig.world.serve_all();
    rig.check_books(orders.into());
    assert_eq!(rig.sum("paid", "drop"), if pays { orders.into() } else { 0 });
    [booking, f64::from(orders) / took, memory]
}

pub fn measure(table: &mut Table) {
    let [booking, recovering, _] = lose_and_recover(400_000, false);
    table.add("Recovering 400,000 orders, against the writer", recovering, booking, "/s", Target::AtLeast(0.5));
    let [booking, recovering, memory] = lose_and_recover(400_000, true);
    table.add("… all of them paid", recovering, booking, "/s", Target::AtLeast(0.5));
    table.add("… memory, against 100,000", memory, lose_and_recover(100_000, true)[2], "MB", Target::AtMost(1.2));
}
