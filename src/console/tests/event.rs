//! The console with an event of many sales.

use super::{
    fixture::{self, blank, press, receive},
    picture::{render, text},
};
use crate::{
    actions::Instruction,
    console::{alert_rows::AlertRow, commands::Screen, messages::Effect, state::State},
    domain::{
        diagnosis::Triage,
        sale::{Phase, labels::Labels},
        snapshot::{SaleView, Snapshot},
    },
};

/// Three waves of 100 sales, of which the first is selling. With `is_stalled`, each of those has two units waiting.
fn snapshot(second: i64, is_stalled: bool) -> Snapshot {
    let mut snapshot = fixture::snapshot(second.min(30));
    snapshot.taken_at = fixture::snapshot(second).taken_at;
    let start = fixture::snapshot(0).taken_at;
    let sale = |n: i64| {
        let wave = (n - 1) / 100;
        let total = 40 + n * 37 % 23 * 20;
        let waiting = if wave == 0 && is_stalled { 2 } else { 0 };
        let sold = if wave == 0 { (second * (n * 7 % 11) / 2).min(total - waiting) } else { 0 };
        let labels = Labels {
            name: Some(format!("Phone {n}")),
            event: Some("double-11".into()),
            tags: vec![format!("wave{}", wave + 1)],
            owner: Some(["electronics", "home"][n as usize % 2].into()),
            price: "59.90".parse().ok(),
        };
        SaleView {
            labels,
            phase: if wave == 0 { Phase::Open } else { Phase::Scheduled },
            opens_at: Some(start + chrono::TimeDelta::minutes(wave * 5)),
            unpersisted_age_ms: Some(waiting * 6_000),
            ..fixture::sale(&format!("sku-{n}"), total, sold, waiting, 1)
        }
    };
    snapshot.sales = (1..=300).map(sale).collect();
    snapshot.processes.iter_mut().flatten().for_each(|process| {
        process.roles.retain(|role| !is_stalled || *role != crate::domain::snapshot::process::Role::Writer)
    });
    snapshot
}

fn running(is_stalled: bool) -> State {
    let mut state = blank();
    let mut triage = Triage::default();
    (52..=60).step_by(2).for_each(|second| receive(&mut state, &mut triage, snapshot(second, is_stalled)));
    state
}

pub fn event_day() -> State {
    running(false)
}

fn planned(state: &mut State, keys: &str) -> (&'static str, usize) {
    match press(state, keys).pop() {
        Some(Effect::Plan(Instruction::Action(request), _)) => (request.name(), request.sales().len()),
        other => panic!("{other:?}"),
    }
}

#[test]
fn it_opens_on_the_event_with_a_cell_for_every_sale() {
    let mut state = event_day();
    assert_eq!(state.screen, Screen::Event);
    let shown = text(&render(&mut state, 80, 24));
    // One of these is in the legend.
    assert_eq!(shown.matches('~').count(), 201, "{shown}");
    assert!(shown.contains("wave2 opens in 4:00"), "{shown}");
}

#[test]
fn a_stopped_writer_is_one_row_and_one_banner_with_the_totals() {
    let state = running(true);
    let banner = "100 sales: The writers have stopped. Orders for 200 units worth 11,980.00 are waiting";
    assert!(state.live.diagnosis.text.starts_with(banner), "{}", state.live.diagnosis.text);
    let rows = state.alerts().items;
    let firing: Vec<_> = rows
        .iter()
        .filter_map(|row| if let AlertRow::Alert(alert) = row { Some(alert) } else { None })
        .filter(|alert| alert.is_firing())
        .map(|alert| (alert.sale_count, alert.at_risk.units_at_risk))
        .collect();
    assert_eq!(firing, [(Some(100), Some(200))]);
    assert_eq!(state.history.alert_changes.len(), 1);
}

#[test]
fn actions_take_the_marks_or_else_the_filter_or_else_the_chosen_sale() {
    assert_eq!(planned(&mut event_day(), "pwhy\r"), ("pause", 1));
    assert_eq!(planned(&mut event_day(), "/tag:wave2\rpwhy\r"), ("pause", 100));
    assert_eq!(planned(&mut event_day(), "MMM/tag:wave2\rowhy\r"), ("replay", 3));
    assert_eq!(planned(&mut event_day(), "/wave3 home\r*\x1b\x1bMM1c\r"), ("reconcile", 2));
    // Once a sale is opened, an action applies to that sale alone, and not to all that match the filter.
    assert_eq!(planned(&mut event_day(), "/tag:wave2\r\rpwhy\r"), ("pause", 1));
    let mut state = event_day();
    assert!(press(&mut state, "MMr").is_empty() && state.notice.unwrap().0.contains("for one sale"));
}
