//! A recording, played in the console that made it.

use std::{path::Path, sync::Arc, time::Duration};

use super::{
    fixture::{audit_view, blank, press, receive, snapshot},
    picture::{render, text},
    shop,
};
use crate::{
    console::{
        messages::{Effect, Event, Seek},
        player::Player,
        state::State,
        update::update,
    },
    domain::diagnosis::Triage,
    records::recorder::{Recording, Writer},
};

/// Calls `look` after each second, and returns the player of what was recorded.
fn live(path: &Path, seconds: i64, mut look: impl FnMut(i64, &mut State)) -> (Player, State) {
    let mut state = blank();
    let mut triage = Triage::default();
    let mut writer = Writer::open(path, u64::MAX).unwrap().unwrap();
    for second in 0..=seconds {
        receive(&mut state, &mut triage, snapshot(second));
        if second == 26 {
            update(&mut state, Event::AuditView(Arc::new(audit_view())));
            writer.audit_view(state.now(), state.audit_view.clone()).unwrap();
        }
        writer.snapshot(&state.live).unwrap();
        let waiting = (second >= 40)
            .then(|| (state.live.sales[0].id.clone(), shop::orders(&state, 2, second as usize * 2).into()));
        writer.orders(state.now(), &Arc::new(waiting.into_iter().collect())).unwrap();
        look(second, &mut state);
    }
    Player::open(Recording::open(path).unwrap(), blank().appearance).unwrap()
}

fn keys(player: &mut Player, state: &mut State, keys: &str) {
    for key in keys.chars() {
        if let Some(Effect::Seek(seek)) = press(state, &key.to_string()).pop() {
            player.seek(state, seek).unwrap();
        }
    }
}

pub fn at_the_end() -> State {
    let (mut player, mut state) = live(&tempfile::tempdir().unwrap().path().join("a.rec"), 60, |_, _| {});
    player.seek(&mut state, Seek::Time(i64::MAX)).unwrap();
    state
}

/// The diagnosis and the body of the screens that show figures. A review has one more row, its bar.
fn figures(state: &mut State) -> Vec<String> {
    let height = 50 + u16::from(state.playback.is_some());
    let screen = |key: &str| {
        press(state, key);
        text(&render(state, 200, height)).lines().take(49).skip(1).collect::<Vec<&str>>().join("\n")
    };
    ["3", "4", "1"].map(screen).into()
}

#[test]
fn a_replayed_moment_draws_what_the_live_screen_drew_however_it_is_reached() {
    let folder = tempfile::tempdir().unwrap();
    let mut seen = Vec::new();
    let (mut player, mut state) = live(&folder.path().join("a.rec"), 150, |second, state| {
        seen.extend([10, 26, 59, 60, 61, 150].contains(&second).then(|| (state.now(), figures(state))));
    });
    for index in [5, 0, 3, 2, 4, 1] {
        player.seek(&mut state, Seek::Time(seen[index].0 + 400)).unwrap();
        figures(&mut state)
            .iter()
            .zip(&seen[index].1)
            .for_each(|(replayed, live)| assert!(replayed == live, "{replayed}\n{live}"));
    }
    keys(&mut player, &mut state, ">>> ");
    player.play(&mut state, Duration::from_millis(3_400)).unwrap();
    assert_eq!((state.now(), figures(&mut state)), seen[3]);
    keys(&mut player, &mut state, "..,");
    assert_eq!((state.now(), figures(&mut state)), seen[4]);
}

#[test]
fn the_jump_keys_visit_every_alert_and_action_in_both_directions() {
    let (mut player, mut state) = live(&tempfile::tempdir().unwrap().path().join("a.rec"), 60, |_, _| {});
    let marks = state.playback.as_ref().unwrap().marks.clone();
    assert!(marks.len() >= 2 && marks.contains(&snapshot(26).taken_at.timestamp_millis()));
    let mut visit = |key: &str| {
        keys(&mut player, &mut state, key);
        state.now()
    };
    let start = visit(",");
    marks.iter().filter(|mark| **mark > start).for_each(|mark| assert_eq!(visit("]"), *mark));
    marks.iter().rev().skip(1).for_each(|mark| assert_eq!(visit("["), *mark));
}

#[test]
fn a_review_shows_the_orders_as_they_stood_at_each_moment() {
    let (mut player, mut state) = live(&tempfile::tempdir().unwrap().path().join("a.rec"), 60, |_, _| {});
    press(&mut state, "7");
    for (second, wanted) in [
        (45, "2 lost   88 queued"),
        (39, "No list was recorded"),
        (60, "no room for 18 orders"),
        (41, "2 lost   80 queued"),
    ] {
        player.seek(&mut state, Seek::Time(snapshot(second).taken_at.timestamp_millis())).unwrap();
        let shown = text(&render(&mut state, 80, 24));
        assert!(shown.contains(wanted), "{shown}");
    }
    assert_eq!(press(&mut state, "\r"), []);
    assert!(text(&render(&mut state, 80, 24)).contains("A recording does not hold the messages."));
}
