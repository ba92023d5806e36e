//! Tests for situations in which a screen could show something false.

use super::{
    fixture::{self, blank, press, receive, snapshot, war_room},
    picture::{render, text},
};
use crate::{
    actions::kinds::Restock,
    console::{
        messages::{Effect, Event},
        state::State,
        update::update,
    },
    domain::{
        diagnosis::Triage,
        snapshot::{Cause, Condition, SaleView, Snapshot, Tone},
    },
};

/// Returns the state after these seconds, with `change` applied to the first sale in each.
fn after(seconds: std::ops::Range<i64>, change: impl Fn(i64, &mut SaleView)) -> State {
    let mut state = blank();
    let mut triage = Triage::default();
    for second in seconds {
        let mut reading = snapshot(second);
        change(second, &mut reading.sales[0]);
        receive(&mut state, &mut triage, reading);
    }
    state
}

fn screen(state: &mut State) -> String {
    text(&render(state, 160, 40))
}

#[test]
fn the_diagnosis_is_as_grave_as_the_alert_that_it_explains() {
    for (age, tone) in [(9_000, Tone::Warning), (61_000, Tone::Critical)] {
        let state = after(0..1, |_, sale| (sale.unpersisted_age_ms, sale.primary_changed) = (Some(age), Some(true)));
        let diagnosis = &state.live.diagnosis;
        assert!(diagnosis.tone == tone && diagnosis.text.contains("Orders are late"), "{diagnosis:?}");
    }
}

#[test]
fn a_bucket_that_stays_shut_raises_an_alert() {
    for (seconds, cause) in [(30, None), (31, Some(Cause::Unfinished))] {
        let state = after(0..seconds, |_, sale| sale.buckets[0].state = Condition::Repairing);
        assert_eq!(state.live.diagnosis.cause, cause);
    }
}

#[test]
fn stock_that_redis_lost_is_not_taken_for_sales() {
    let mut state = after(0..10, |second, sale| {
        if second == 9 {
            (sale.in_redis, sale.drifted) = (sale.in_redis.map(|units| units - 7_256), Some(7_256));
        }
    });
    assert!(screen(&mut state).contains("sells out in about 50 s"), "{}", screen(&mut state));
}

#[test]
fn a_sale_is_not_sold_out_while_its_last_units_may_be_moving() {
    for (in_flight, outlook) in [(3, "last units in flight"), (0, "sold out")] {
        let mut state = after(0..1, |_, sale| (sale.in_redis, sale.in_flight) = (Some(0), Some(in_flight)));
        assert!(screen(&mut state).contains(&format!("oversold 0  {outlook}")));
    }
}

#[test]
fn lost_entries_are_not_shown_as_a_backlog() {
    assert!(screen(&mut after(40..41, |_, sale| sale.lost = Some(10))).contains("Kafka ─10 lost──▶"));
}

#[test]
fn a_frozen_idle_sale_keeps_its_rates() {
    let mut state = war_room();
    let mut triage = Triage::default();
    let idle = |second| Snapshot { taken_at: snapshot(second).taken_at, ..snapshot(60) };
    (61..90).for_each(|second| receive(&mut state, &mut triage, idle(second)));
    press(&mut state, " ");
    let frozen = screen(&mut state);
    (90..300).for_each(|second| receive(&mut state, &mut triage, idle(second)));
    assert_eq!(screen(&mut state), frozen);
}

#[test]
fn an_action_from_the_wall_is_about_the_sale_on_the_wall() {
    for screen in ["2", "5"] {
        let effect = press(&mut war_room(), &format!("j{screen}Wr5\rwhy\r")).pop();
        let restock = Restock { sale: "console-drop".parse().unwrap(), units: 5, bucket: None };
        assert!(matches!(effect, Some(Effect::Plan(request, _)) if request == restock.into()));
    }
}

#[test]
fn the_diagnosis_does_not_take_another_sales_level() {
    let mut state = blank();
    let mut reading = snapshot(0);
    for (sale, age) in reading.sales.iter_mut().zip([6_000, 61_000]) {
        (sale.returning, sale.outbox.oldest_ms) = (Some(1), Some(age));
    }
    receive(&mut state, &mut Triage::default(), reading);
    assert_eq!(state.live.diagnosis.sale.as_ref().unwrap().as_str(), "sneaker-41");
}

#[test]
fn a_report_that_was_not_stored_outlasts_new_records() {
    let mut state = war_room();
    let mut unstored = (*state.reports[0]).clone();
    unstored.at += chrono::TimeDelta::seconds(1);
    state.reports.insert(0, unstored.into());
    let before = state.reports.clone();
    update(&mut state, Event::AuditView(fixture::audit_view().into()));
    assert_eq!(state.reports, before);
}

#[test]
fn nothing_is_kept_of_a_sale_that_is_no_longer_listed() {
    let mut state = war_room();
    let mut fewer = snapshot(61);
    fewer.sales.truncate(1);
    receive(&mut state, &mut Triage::default(), fewer);
    assert_eq!(state.history.sales.len(), 1);
}

#[test]
fn a_silence_of_days_shows_its_date() {
    let state = war_room();
    let mut alert = state.live.alerts[0].clone();
    let now = state.live.taken_at;
    alert.silenced_until = Some(now + chrono::TimeDelta::hours(100));
    assert!(alert.handling(now).contains(&crate::domain::text::local_time(alert.silenced_until.unwrap())));
}
