//! Recordings, and the console that plays them.

use std::fs;

use chrono::{DateTime, TimeDelta, Utc};
use rustix::process::Signal;

use crate::harness::{BINARY, Database, Output, World, buyers::numbered, daemon::folder, pause, screen::Screen, until};

fn line_with(screen: &Screen, part: &str) -> String {
    screen.text().lines().find(|line| line.contains(part)).unwrap().into()
}

#[test]
fn a_review_with_no_store_shows_what_the_console_showed() {
    let world = World::new(Database::MariaDb);
    let elsewhere = folder("review");
    world.create(1_000, 4);
    let serve = world.serve_all();
    let mut live = Screen::open(&world, "--record live.rec");
    live.shows("1,000 total = 0 sold");
    serve.shop.rush(numbered("u", 40));
    live.shows("40 sold + 0 in flight");
    pause(1_000);
    world.act("restock drop 250");
    live.shows("1,250 total = 40 sold + 0 in flight + 0 returning + 1,210 in Redis").shows("restock +250");
    pause(2_000);
    let statement = line_with(&live, "1,250 total");
    let ended = Utc::now();
    assert_eq!(live.press("q").exit_code(), 0);
    fs::copy(world.folder.join("live.rec"), elsewhere.join("live.rec")).unwrap();
    drop((serve, world));

    let mut review = Screen::start(&elsewhere, "review live.rec", &[("TZ", "UTC")]);
    review.shows("REVIEW").shows("space plays").press("r").shows("This is a recording");
    until("the first figures", || review.press(".").text().contains(" total = "));
    review.press("t").press("1999-01-01 10:00\r").shows("Give a time from");
    review.press("t").press(&format!("{}\r", (ended - TimeDelta::seconds(1)).format("%Y-%m-%d %H:%M:%S")));
    assert_eq!(line_with(review.shows("1,250 total").shows("restock +250"), "1,250 total"), statement);
    // This may be the very snapshot that the restock marks, from which `[` would go to the mark before it.
    review.press(".").press("[");
    until("the moment before the restock", || {
        review.press(",");
        // Keys that are pressed before the screen is drawn would go on past that moment.
        pause(1_000);
        review.text().contains("1,000 total")
    });
    review.press(">>").press(" ").shows("1,250 total").shows("space plays  5x").press("6").shows("1,000 → 1,250");
    assert_eq!(review.press("q").exit_code(), 0);
    fs::write(elsewhere.join("notes.txt"), "not a recording").unwrap();
    let mut command = std::process::Command::new(BINARY);
    Output::of(command.args(["review", "notes.txt"]).current_dir(&elsewhere)).fails(1, "is not a recording");
}

#[test]
fn a_recorder_that_is_killed_loses_at_most_two_seconds_and_the_next_goes_on_in_its_file() {
    let world = World::new(Database::Sqlite);
    world.create(100, 4);
    let mut first = None;
    for lasts in [2_700, 3_350] {
        let mut watch = world.watch("--record w.rec");
        pause(lasts);
        let killed_at = Utc::now();
        watch.signal(Signal::KILL);
        until("its end", || watch.exit_code().is_some());
        let readings = world.json("report drop --kept --recording w.rec")["course"]["readings"].take();
        let times: Vec<DateTime<Utc>> =
            readings.as_array().unwrap().iter().map(|r| r["at"].as_str().unwrap().parse().unwrap()).collect();
        assert!(killed_at - *times.last().unwrap() <= TimeDelta::seconds(2), "{killed_at} {times:?}");
        assert_eq!(*first.get_or_insert(times[0]), times[0]);
    }
}
