//! Twenty minutes of buyers, payments and expiries, with each role, a watch and a console in its own process.

use std::process::Stdio;

use crate::{
    harness::{pause, screen::Screen},
    rig::{MARIADB, Rig, megabytes},
    table::{Table, Target},
};

const MINUTES: usize = 20;
const RATE: usize = 300;
const SAMPLES_A_MINUTE: usize = 12;
const ROLES: [&str; 4] = ["gateway", "relay", "writer", "keeper"];

pub fn measure(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, 100_000_000, 8, 8);
    let world = &rig.world;
    world.act("set drop pay_within=20s max_unpersisted=200000");
    let roles = ROLES.map(|role| world.serve(role));
    let watch = world.watch("--record w.rec");
    let mut console = Screen::open(world, "");
    let daemons = roles.iter().map(|role| &role.daemon).chain([&watch]);
    let pids = Vec::from_iter(daemons.map(|daemon| daemon.pid.as_raw_pid() as u32).chain(console.child.process_id()));
    let load = format!(
        "load --rate {RATE} --requests 9000000 --duration {MINUTES}m --url http://127.0.0.1:{}",
        roles[0].shop.port
    );
    let mut load = world.command(&load).stdout(Stdio::from(std::io::stderr())).spawn().unwrap();

    let mut samples: Vec<Vec<f64>> = Vec::new();
    while load.try_wait().unwrap().is_none() {
        let journals =
            (0..8).map(|bucket| world.redis.ask::<f64>(&format!("XLEN stockroom:{{drop:{bucket}}}:journal")));
        samples.push(pids.iter().map(|pid| megabytes(*pid, "RssAnon").unwrap()).chain([journals.sum()]).collect());
        console.press("\t");
        pause(60_000 / SAMPLES_A_MINUTE as u64);
    }
    let early = &samples[2 * SAMPLES_A_MINUTE..][..5 * SAMPLES_A_MINUTE];
    let late = &samples[samples.len() - 5 * SAMPLES_A_MINUTE..];
    for (column, name) in ROLES.into_iter().chain(["watch", "console", "journals"]).enumerate() {
        let [late, early] =
            [late, early].map(|span| span.iter().map(|sample| sample[column]).sum::<f64>() / span.len() as f64);
        table.add(
            &format!("Soak: {name}"),
            late,
            early,
            if name == "journals" { "entries" } else { "MB" },
            Target::AtMost(1.2),
        );
    }
    let unpaid = "SELECT COUNT(*) FROM stockroom_orders WHERE status = 'unpaid'";
    crate::harness::until("the last orders to expire", || world.count(unpaid) == 0);
    let orders = rig.booked();
    rig.check_books(orders);
}
