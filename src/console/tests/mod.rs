//! The console without a terminal. `scripts/pictures` accepts changed screens and pictures.

mod event;
mod fixture;
mod orders;
mod picture;
mod review;
mod shop;
mod truth;

use std::{path::Path, sync::Arc, time::Instant};

use crossterm::event::{KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};

use self::{
    fixture::{blank, press, receive, sale, snapshot, war_room},
    picture::{render, svg, text},
};
use super::{
    commands::{COMMANDS, Entry, Screen},
    messages::{Effect, Event},
    state::{Overlay, State},
    update::update,
};
use crate::{
    actions::{Planned, kinds::Restock},
    domain::{
        accountability::{lifecycle::Outcome, preview::Preview, team::Duty},
        diagnosis::Triage,
        snapshot::{
            Snapshot,
            offer::{self, Offer},
        },
        text::{
            language::{IN_THIS_TEST, Language, tr},
            sentence::sentence,
        },
    },
    records::audit::Operation,
};

const VIEWS: [(&str, &str); 10] = [
    ("overview", "1"),
    ("buckets", "2"),
    ("queue", "3"),
    ("alerts", "4"),
    ("reconcile", "5"),
    ("audit", "6"),
    ("orders", "7"),
    ("evidence", "7\r"),
    ("wall", "W"),
    ("help", "?"),
];

/// Presses the keys, and gives the console the orders and the message that it then asks for.
fn answering(mut state: State, keys: &str) -> State {
    let is_native = state.live.offers(Offer::Journal);
    for key in keys.chars() {
        match press(&mut state, &key.to_string()).pop() {
            Some(Effect::FollowOrders(Some(_))) if is_native => {
                let mut found = shop::orders(&state, 0, 1_200);
                (1_471..).zip(&mut found.orders).for_each(|(seq, order)| {
                    order.message = Some(tr!("entry {seq} of bucket {bucket}", seq, bucket = 0))
                });
                shop::list(&mut state, found);
            }
            Some(Effect::FollowOrders(Some(_))) => {
                let found = shop::orders(&state, 3, 14);
                shop::list(&mut state, found);
            }
            Some(Effect::ReadMessage(order)) => {
                let body = format!(r#"{{"id":"{}","user":"{}"}}"#, order.name(), order.buyer.as_ref().unwrap());
                update(&mut state, Event::Message(order.name().into(), Ok(Some(body))));
            }
            _ => {}
        }
    }
    state
}

fn showing(keys: &str) -> State {
    let mut state = war_room();
    press(&mut state, keys);
    state
}

fn confirming() -> State {
    let mut state = war_room();
    let Some(Effect::Plan(request, op)) = press(&mut state, "r2000\rthird pallet counted\r").pop() else {
        panic!("no plan")
    };
    let preview = Preview::new(sentence!(
        "Restock {sale} with {units}",
        sale = "console-drop",
        units = crate::domain::text::units(2_000)
    ))
    .count(sentence!("total"), Some(20_000), 2_000)
    .buckets((0..8).map(|bucket| (bucket, Some(880), 250)));
    update(&mut state, Event::Planned(op.clone(), Ok(Planned::new(request, op, preview).into())));
    state
}

fn asked() -> State {
    let mut state = showing("6");
    let mut audit_view = fixture::audit_view();
    let mut request = Operation {
        seq: 6,
        verified: true,
        outcome: Outcome::AwaitingApproval,
        ..Operation::clone(&audit_view.operations[0])
    };
    (request.heading.operator, request.expires_at) =
        ("stock".into(), Some(state.live.taken_at + chrono::TimeDelta::minutes(4)));
    request.detail.preview = Some(request.preview().titled(sentence!(
        "Restock {sale} with {units}",
        sale = "console-drop",
        units = crate::domain::text::units(2_000)
    )));
    Arc::make_mut(&mut audit_view.operations[0]).emergency = Some("the approver is away".into());
    audit_view.operations.insert(0, request.into());
    audit_view.team.duties.insert(Duty::Engineer, "duty".into());
    update(&mut state, Event::AuditView(audit_view.into()));
    state
}

fn views() -> Vec<(String, State)> {
    let native = VIEWS.map(|(name, keys)| (name.into(), answering(war_room(), keys)));
    // This shop keeps each sale's stock in one key, and so has no Buckets screen.
    let attached = VIEWS.into_iter().filter(|view| view.0 != "buckets").chain([("event", "0")]);
    let attached = attached.map(|(name, keys)| (format!("shop-{name}"), answering(shop::incident(), keys)));
    let others = [
        ("restock", confirming()),
        ("approval", asked()),
        ("review", review::at_the_end()),
        ("event", event::event_day()),
    ];
    native.into_iter().chain(attached).chain(others.map(|(name, state)| (name.into(), state))).collect()
}

#[test]
fn every_screen_of_both_systems_at_both_sizes_in_both_languages() {
    for (language, tag) in [(Language::English, "en"), (Language::Chinese, "zh")] {
        IN_THIS_TEST.set(language);
        for (name, mut state) in views() {
            let sizes: &[_] = if matches!(state.overlay, Overlay::None) { &[(80, 24), (200, 60)] } else { &[(80, 24)] };
            for (width, height) in sizes {
                insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
                    insta::assert_snapshot!(format!("{name}-{width}-{tag}"), text(&render(&mut state, *width, *height)));
                });
            }
        }
    }
}

#[test]
fn the_manual_has_the_renderers_pictures() {
    let screens = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/screens");
    let of_shop = [
        ("shop-overview", "incident"),
        ("shop-orders", "orders"),
        ("shop-evidence", "evidence"),
        ("shop-alerts", "alerts"),
    ];
    for (name, mut state) in views() {
        let is_unused = name.starts_with("shop-") || name == "help" || of_shop.iter().any(|picture| picture.1 == name);
        let file = of_shop.iter().find(|picture| picture.0 == name).map(|picture| picture.1);
        let Some(file) = file.or((!is_unused).then_some(&name)) else { continue };
        let path = screens.join(format!("{file}.svg"));
        let picture = svg(&if file == name { render(&mut state, 120, 30) } else { render(&mut state, 104, 26) });
        if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
            std::fs::write(&path, &picture).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == picture, "docs/screens/{file}.svg is out of date");
    }
}

#[test]
fn the_manual_gives_every_command_its_keys() {
    let cell = |entry: &Entry| {
        let keys = if entry.keys.is_empty() { String::new() } else { format!("({}) ", entry.keys.join(" ")) };
        format!("| `{}` {keys}", entry.name)
    };
    let rows = COMMANDS.chunks(4).map(|row| String::from_iter(row.iter().map(cell)) + "|\n");
    let table = format!("| Command (keys) | | | |\n|---|---|---|---|\n{}\n", String::from_iter(rows));
    assert!(include_str!("../../../docs/console.md").contains(&table), "docs/console.md should have:\n{table}");
}

#[test]
fn every_screen_and_dialog_survives_every_size() {
    let overlays = [":re", "/限量", "f限量", "n限量款\r", "r0\r\r"].map(showing);
    let empty = ["1", "2", "3", "4", "5", "6", "7", "W"].map(|keys| {
        let mut state = blank();
        state.live = Arc::new(Snapshot { offers: offer::of_own_sales(), ..Snapshot::default() });
        press(&mut state, keys);
        state
    });
    for mut state in views().into_iter().map(|view| view.1).chain(overlays).chain(empty) {
        // Every tiny size, where the arithmetic is closest to going wrong, and a spread of the others.
        let tiny = (0..7).flat_map(|width| (0..7).map(move |height| (width, height)));
        for (width, height) in
            tiny.chain((1..30).map(|step| (step * 11 % 90, step * 7 % 26))).chain([(200, 3), (3, 60)])
        {
            assert_eq!(render(&mut state, width, height).area.area(), u32::from(width * height));
        }
    }
}

#[test]
fn ascii_mode_draws_only_ascii() {
    for (name, mut state) in views() {
        state.appearance.ascii = true;
        let shown = text(&render(&mut state, 200, 60)).replace(|c| "限量款手办".contains(c), "");
        assert_eq!(shown.chars().find(|c| !c.is_ascii()), None, "{name}");
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let mut state = war_room();
    let heading = &mut Arc::make_mut(&mut Arc::make_mut(&mut state.audit_view).operations[0]).heading;
    (heading.reason, heading.operator) = ("\x1b[2J\u{9b}".into(), "\u{202e}x".into());
    press(&mut state, "6");
    let shown = text(&render(&mut state, 200, 60));
    assert!(shown.contains(r"\u{1b}[2J\u{9b}") && !shown.contains(['\x1b', '\u{9b}', '\u{202e}']));
}

#[test]
fn a_long_chinese_reason_scrolls_by_its_width() {
    let mut state = showing(&format!("o{}末尾", "补".repeat(60)));
    assert!(text(&render(&mut state, 80, 24)).lines().any(|line| line.contains("补末尾") && !line.contains('…')));
}

#[test]
fn a_key_release_does_nothing() {
    let release = KeyEvent::new_with_kind(KeyCode::Char('q'), KeyModifiers::NONE, KeyEventKind::Release);
    assert_eq!(update(&mut war_room(), Event::Input(crossterm::event::Event::Key(release), Instant::now())), []);
}

#[test]
fn with_500_sales_the_worst_is_first_and_an_open_dialog_keeps_its_target() {
    let mut state = showing("r5\r");
    let mut crowded = snapshot(61);
    crowded.sales = (0..500).map(|n| sale(&format!("s{n:03}"), 100, 10, 0, 1)).collect();
    crowded.sales[499].oversold = Some(2);
    receive(&mut state, &mut Triage::default(), crowded);
    assert_eq!(state.sales().items[0].0.id.as_str(), "s499");
    let restock = Restock { sale: "console-drop".parse().unwrap(), units: 5, bucket: None };
    assert!(matches!(press(&mut state, "why\r").pop(), Some(Effect::Plan(request, _)) if request == restock.into()));
}

#[test]
fn the_heat_map_shows_one_drifted_bucket_among_1024() {
    for buckets in [1, 1_024] {
        let mut state = blank();
        let mut wide = snapshot(0);
        wide.sales = vec![sale("wide", 90_000, 0, 0, buckets)];
        wide.sales[0].buckets.last_mut().unwrap().state = crate::domain::snapshot::Condition::Drifted;
        receive(&mut state, &mut Triage::default(), wide);
        press(&mut state, "2");
        let shown = text(&render(&mut state, 80, 24));
        assert!(shown.lines().any(|line| line.starts_with('│') && line.contains('×')), "{shown}");
    }
}

#[test]
fn freezing_holds_the_screen_while_readings_go_on() {
    let mut state = showing(" ");
    let frozen = text(&render(&mut state, 120, 30));
    receive(&mut state, &mut Triage::default(), snapshot(61));
    assert_eq!(text(&render(&mut state, 120, 30)), frozen);
    press(&mut state, " ");
    assert!(text(&render(&mut state, 120, 30)).contains("10:03:13 +00"));
}

#[test]
fn a_click_chooses_what_it_lands_on() {
    let mut state = war_room();
    for wanted in ["sneaker-41", "3 Queue"] {
        let shown = text(&render(&mut state, 120, 30));
        let (row, column) = (0..)
            .zip(shown.lines())
            .find_map(|(row, line)| Some((row, line[..line.find(wanted)?].chars().count() as u16)))
            .unwrap();
        let click =
            MouseEvent { kind: MouseEventKind::Down(MouseButton::Left), column, row, modifiers: KeyModifiers::NONE };
        update(&mut state, Event::Input(crossterm::event::Event::Mouse(click), Instant::now()));
    }
    assert_eq!((state.sale().unwrap().id.as_str(), state.screen), ("sneaker-41", Screen::Queue));
}

#[test]
fn the_audit_log_filters_by_operator_action_sale_and_time() {
    for (filter, wanted) in [
        ("operator:WALL", vec![3]),
        ("action:sale sale:drop", vec![1]),
        ("since:5m", vec![4, 3]),
        ("until:10:02:30 since:10:00", vec![3]),
    ] {
        assert_eq!(
            showing(&format!("6/{filter}\r")).audit().items.iter().map(|operation| operation.seq).collect::<Vec<i64>>(),
            wanted,
            "{filter}"
        );
    }
}

/// Runs itself again in a pseudo-terminal, where it takes the terminal and then fails.
#[test]
fn the_terminal_is_restored_after_a_panic_and_after_an_error() {
    if let Ok(how) = std::env::var("STOCKROOM_TEST_FAILS_BY") {
        let terminal = super::terminal::Terminal::take(true).unwrap();
        std::thread::spawn(move || assert!(how != "panic", "on purpose")).join().unwrap();
        return drop(terminal);
    }
    for (how, code) in [("panic", 101), ("error", 0)] {
        let pair = portable_pty::native_pty_system().openpty(portable_pty::PtySize::default()).unwrap();
        let mut command = portable_pty::CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "the_terminal_is_restored_after_a_panic"]);
        command.env("STOCKROOM_TEST_FAILS_BY", how);
        let mut child = pair.slave.spawn_command(command).unwrap();
        let mut sent = String::new();
        drop(pair.slave);
        std::io::Read::read_to_string(&mut pair.master.try_clone_reader().unwrap(), &mut sent).unwrap();
        assert_eq!(child.wait().unwrap().exit_code(), code);
        assert!(
            sent.contains("\x1b[?1049h")
                && sent.contains("\x1b[?1049l")
                && sent.contains("on purpose") == (how == "panic"),
            "{sent:?}"
        );
        assert!(format!("{:?}", pair.master.get_termios().unwrap().local_flags).contains("ICANON"));
    }
}

#[test]
fn marks_on_the_chart_never_run_into_each_other() {
    let mut state = war_room();
    let audit_view = fixture::audit_view();
    let earlier = |second: i64| {
        let at = audit_view.operations[0].at - chrono::TimeDelta::seconds(second);
        Arc::new(Operation { at, ..Operation::clone(&audit_view.operations[0]) })
    };
    let operations = (0..8).map(earlier).collect();
    update(&mut state, Event::AuditView(crate::records::audit::AuditView { operations, ..audit_view }.into()));
    let screen = text(&render(&mut state, 200, 50));
    let labels = regex::Regex::new(r"↑[a-z0-9 +,]*[a-z0-9]").unwrap();
    assert_eq!(Vec::from_iter(labels.find_iter(&screen).map(|label| label.as_str())), ["↑restock +2,000"; 4]);
}
