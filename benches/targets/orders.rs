//! The Orders screen's answer to a key, with 100,000 orders listed.

use crate::{
    console::time_key,
    harness::screen::Screen,
    rig::{MARIADB, Rig, percentile},
    table::{Table, Target},
};

const ORDERS: u32 = 100_000;
const ROUNDS: usize = 70;
/// They move, mark one order and all of them, and type a filter. Each changes the list's title or the last row.
const KEYS: [&str; 13] = ["j", "\x04", "M", "G", "g", "*", "\x1b", "/", "u", "1", "7", "\x7f", "\x1b"];

fn title_and_hints(console: &Screen) -> [Option<String>; 2] {
    let parser = console.parser.lock().unwrap();
    let screen = parser.screen();
    let hints = screen.contents_between(47, 0, 47, 20);
    [screen.rows(0, 180).take(5).find(|row| row.contains("not placed")), Some(hints)]
}

pub fn measure(table: &mut Table) {
    let mut rig = Rig::new(&MARIADB, 100_000_000, 16, 8);
    let _relay = rig.world.serve("relay,keeper");
    rig.sell(0..ORDERS, 32);
    let mut console = Screen::open(&rig.world, "");
    console.shows("100,000,000 total").press("7").shows("100,000 queued");
    let press = |key: &&str| {
        let before = title_and_hints(&console);
        time_key(&mut console, key, |console| title_and_hints(console) != before)
    };
    let times = KEYS.iter().cycle().take(ROUNDS * KEYS.len()).map(press).collect();
    table.add("Key to frame with 100,000 orders listed, p99", percentile(times, 99), None, "ms", Target::AtMost(16.0));
    let _writer = rig.world.serve("writer");
    rig.check_books(ORDERS.into());
}
