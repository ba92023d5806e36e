//! Follows docs/walkthroughs.md at 80×24: it runs each command, presses each row's keys, and waits for its text.

use std::{path::Path, process::Command};

use crate::harness::{
    BINARY, Output,
    daemon::{folder, own_home, words},
    screen::Screen,
};

fn quoted(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

/// Returns the number of commands and rows that it followed.
fn follow(title: &str, home: &Path) -> usize {
    let manual = include_str!("../../docs/walkthroughs.md");
    let section = manual.split("\n## ").find(|section| section.starts_with(title)).unwrap();
    let mut screen = None;
    let mut steps = 0;
    for line in section.lines() {
        if let Some(typed) = line.strip_prefix("stockroom ") {
            if typed.starts_with("demo") || typed.starts_with("review") {
                screen = Some(Screen::start(home, typed, &[]).resized(80, 24));
            } else {
                let mut command = Command::new(BINARY);
                let output = Output::of(command.args(words(typed)).current_dir(home).envs(own_home(home)));
                assert_eq!(output.code, 0, "{typed}: {}", output.err);
            }
        } else if let ["", keys, wanted, ..] = Vec::from_iter(line.split('|'))[..]
            && line.contains('`')
        {
            let screen = screen.as_mut().unwrap();
            for keys in quoted(keys) {
                screen.press(&keys.replace("enter", "\r").replace("esc", "\x1b"));
            }
            quoted(wanted).for_each(|wanted| _ = screen.shows(wanted));
        } else {
            continue;
        }
        steps += 1;
    }
    assert_eq!(screen.unwrap().exit_code(), 0);
    steps
}

#[test]
fn watching_an_event() {
    assert_eq!(follow("Watch", &folder("walk")), 10);
}

#[test]
fn curing_an_incident_and_reviewing_it() {
    let home = folder("walk");
    assert_eq!([follow("Cure", &home), follow("Review", &home)], [11, 7]);
    let read = |name: &str| std::fs::read_to_string(home.join(name)).unwrap();
    assert_eq!(read("orders-101.csv").matches(",lost\n").count(), 3);
    let report = read("report.html");
    assert!(report.matches("Orders were lost, in 101").count() == 1 && report.contains("ran replay"), "{report}");
}
