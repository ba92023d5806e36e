//! An action and `audit verify`, on a short audit log and on one that is ten times as long.

use serde_json::json;
use stockroom::internals::Steps;

use crate::{
    harness::unique,
    rig::{MARIADB, Rig, in_turn, seconds},
    table::{Table, Target},
};

/// A log of restocks by one operator. All lie within the window in which they count towards an approval threshold.
fn with_restocks(restocks: usize) -> Rig {
    let mut rig = Rig::new(&MARIADB, 1_000, 8, 8);
    rig.world.enrol(&[("ada", "admin"), ("ben", "approver")]);
    rig.world.act("approvals set restock=1000000 --key ada");
    rig.world.configure(&format!("audit.key = {:?}", rig.world.folder.join("ada")));
    let steps = rig.runtime.block_on(async { Steps::open(&rig.world.folder.join("stockroom.toml")) }).unwrap();
    let request = json!({ "sale": "drop", "units": 1, "bucket": 0 });
    for _ in 0..restocks {
        rig.runtime.block_on(steps.act("restock", &request, unique("op").parse().unwrap())).unwrap();
    }
    rig.runtime.block_on(async { drop(steps) });
    rig
}

pub fn measure(table: &mut Table) {
    let rigs = [5_000, 500].map(with_restocks);
    let _servers = rigs.each_ref().map(|rig| rig.world.serve_all());
    let act = |rig: &Rig| 1e3 * seconds(|| drop(rig.world.act("restock drop 1")));
    let [long, short] = in_turn(15, || rigs.each_ref().map(act));
    table.add("An action, after 10,000 audit records against 1,000", long, short, "ms", Target::AtMost(1.2));
    let verify = |rig: &Rig| 1e3 * seconds(|| assert_eq!(rig.world.json("audit verify")["intact"], true));
    let [long, short] = in_turn(5, || rigs.each_ref().map(verify));
    table.add("… `audit verify`", long, short, "ms", Target::AtMost(12.0));
}
