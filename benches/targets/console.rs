//! The console's memory and its answer to a key, on a large sale against a small one.

use std::{thread::sleep, time::Duration};

use rustix::process::Signal;

use crate::{
    harness::{kafka::KAFKA, pause, screen::Screen},
    rig::{BEHIND_GATEWAY, MARIADB, Rig, megabytes, percentile, seconds},
    table::{Table, Target},
};

const PRESSES: u32 = 900;
const SOLD_PER_PRESS: u32 = 4;
const ONE_FRAME_MS: f64 = 16.7;

/// A frame ends by hiding the cursor or, while a text is being typed, by showing it and moving it into place.
fn is_between_frames(console: &Screen) -> bool {
    let raw = console.raw.lock().unwrap();
    let tail = String::from_utf8_lossy(&raw[raw.len().saturating_sub(16)..]);
    tail.ends_with("\x1b[?25l") || (tail.contains("\x1b[?25h") && tail.ends_with('H'))
}

/// Milliseconds from a key to the end of the frame that shows its effect.
pub fn time_key(console: &mut Screen, key: &str, shows_effect: impl Fn(&Screen) -> bool) -> f64 {
    pause(15);
    let took = seconds(|| {
        console.send(key);
        while !(shows_effect(console) && is_between_frames(console)) {
            sleep(Duration::from_micros(100));
        }
    });
    took * 1e3
}

pub fn switch_screen(console: &mut Screen, number: u32) -> f64 {
    let tab = format!("[{number} ");
    let has_tab =
        |console: &Screen| console.parser.lock().unwrap().screen().rows(0, 120).next().unwrap().contains(&tab);
    time_key(console, &number.to_string(), has_tab)
}

/// The 99th percentile for each console.
fn press_keys(consoles: &mut [Screen; 2], mut between: impl FnMut(u32)) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for press in 0..PRESSES {
        between(press);
        consoles
            .iter_mut()
            .zip(&mut times)
            .for_each(|(console, times)| times.push(switch_screen(console, (press + 1) % 6 + 1)));
    }
    times.map(|times| percentile(times, 99))
}

pub fn measure(table: &mut Table, large: &mut Rig, sold: u32) {
    let mut small = Rig::new(&MARIADB, 100_000_000, 16, 8);
    let _serving = [&*large, &small].map(|rig| rig.world.serve(BEHIND_GATEWAY));
    let mut consoles = [&*large, &small].map(|rig| Screen::open(&rig.world, ""));
    consoles.iter_mut().for_each(|console| _ = console.shows("100,000,000 total"));
    let sell = |press: u32| {
        let first = sold + press * SOLD_PER_PRESS;
        [&*large, &small].iter().for_each(|rig| rig.sell(first..first + SOLD_PER_PRESS, 1));
    };
    let [key, usual_key] = press_keys(&mut consoles, sell);
    let [memory, usual] =
        consoles.each_ref().map(|console| megabytes(console.child.process_id().unwrap(), "VmHWM").unwrap());
    table.add("Console memory, against 16 buckets", memory, usual, "MB", Target::AtMost(3.0));
    table.add("… in all", memory, None, "MB", Target::AtMost(100.0));
    table.add("Key to frame, p99, against 16 buckets", key, usual_key, "ms", Target::AtMost(2.0));
    table.add("… against a 60 Hz frame", key, None, "ms", Target::AtMost(ONE_FRAME_MS));
    small.check_books((PRESSES * SOLD_PER_PRESS).into());
    large.check_books((sold + PRESSES * SOLD_PER_PRESS).into());

    let stores = [&large.world.redis.daemon, &MARIADB.daemon, &KAFKA.daemon];
    stores.into_iter().flatten().for_each(|store| store.signal(Signal::STOP));
    consoles[0].shows("Cannot read");
    let [hung, _] = press_keys(&mut consoles, |_| {});
    stores.into_iter().flatten().for_each(|store| store.signal(Signal::CONT));
    table.add("… with every store hung", hung, usual_key, "ms", Target::AtMost(2.0));
    // The broker's own session has run out meanwhile.
    large.world.status_when("Kafka to be back", |status| status["queues"][0]["lag"] == 0);
}
