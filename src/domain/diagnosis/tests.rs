use super::*;
use crate::domain::{
    alerts::episodes::{Episodes, merge},
    drift::finding::{Cure, Finding, Origin, Verdict},
    snapshot::{
        Backlog, Health, SaleView, offer,
        process::{Process, Role},
    },
    text::{self, sentence::sentence},
};

fn healthy(second: i64) -> Snapshot {
    let sale = |id: &str| SaleView {
        verdict: Verdict::Balanced,
        in_flight: Some(0),
        lost: Some(0),
        unpersisted_age_ms: Some(0),
        outbox: Backlog::EMPTY,
        ..SaleView::unknown(id.parse().unwrap())
    };
    let roles = vec![Role::Gateway, Role::Relay, Role::Writer, Role::Keeper];
    let mut snapshot = Snapshot {
        taken_at: text::time(second * 1_000),
        offers: offer::of_own_sales(),
        sales: vec![sale("a"), sale("b")],
        processes: Some(vec![Process { roles, ..Process::default() }]),
        ..Snapshot::default()
    };
    let sources = &mut snapshot.sources;
    [&mut sources.redis, &mut sources.ledger, &mut sources.queue]
        .into_iter()
        .for_each(|source| source.state = Health::Up);
    snapshot
}

/// Judges one snapshot for each second, after `change` has been applied to it, and returns the last.
fn after(seconds: i64, change: impl Fn(i64, &mut Snapshot)) -> Snapshot {
    let mut triage = Triage::default();
    let judged = (0..seconds).map(|second| {
        let mut snapshot = healthy(second);
        change(second, &mut snapshot);
        triage.judge(&mut snapshot, &Notes::default());
        snapshot
    });
    Vec::from_iter(judged).pop().unwrap()
}

fn brief(incidents: &[Incident]) -> Vec<String> {
    incidents.iter().map(|incident| format!("{}: {}", incident.id, incident.rules.join(" "))).collect()
}

fn delay(sale: &mut SaleView, second: i64) {
    sale.in_flight = Some(3 + second);
    sale.unpersisted_age_ms = Some(second * 1_000);
    sale.outbox.oldest_ms = Some(second * 1_000);
}

fn lose(sale: &mut SaleView, second: i64) {
    delay(sale, second);
    sale.lost = Some(1 + second);
}

fn stop_writers(snapshot: &mut Snapshot) {
    snapshot.processes.iter_mut().flatten().for_each(|process| process.roles.retain(|role| *role != Role::Writer));
}

#[test]
fn a_lost_message_is_one_incident_with_all_its_alerts_while_the_figures_change() {
    let snapshot = after(12, |second, all| lose(&mut all.sales[0], second));
    assert_eq!(brief(&snapshot.incidents), ["lost_orders: lost unpersisted_age outbox_age"]);
    assert_eq!(snapshot.incidents[0].first_seen_at, text::time(0));
    assert!(heard_are_in_incidents(&snapshot));
}

fn heard_are_in_incidents(snapshot: &Snapshot) -> bool {
    found::heard(snapshot).all(|alert| snapshot.incident_of(alert).is_some())
}

#[test]
fn two_causes_stay_two_incidents() {
    let edit = |sale: &mut SaleView, origin| {
        sale.verdict = Verdict::Drift;
        sale.drift.push(Finding::new(origin, 0, 50, sentence!("oversell")));
    };
    type SecondCause<'a> = &'a dyn Fn(&mut Snapshot);
    let cases: [(SecondCause, [&str; 2]); 5] = [
        (&|all| edit(&mut all.sales[0], Origin::RedisEdited), ["redis_edited", "lost_orders"]),
        (&stop_writers, ["lost_orders", "backlog"]),
        (&|all| delay(&mut all.sales[1], 6), ["lost_orders", "backlog"]),
        (&|all| all.set_aside = Some(2), ["lost_orders", "set_aside"]),
        (
            &|all| {
                all.sales[0] = healthy(0).sales.remove(0);
                edit(&mut all.sales[0], Origin::RedisEdited);
                edit(&mut all.sales[1], Origin::RedisLostData);
            },
            ["redis_edited", "redis_lost_data"],
        ),
    ];
    for (second_cause, wanted) in cases {
        let snapshot = after(8, |second, all| {
            lose(&mut all.sales[0], second);
            second_cause(all);
        });
        assert_eq!(Vec::from_iter(snapshot.incidents.iter().map(|incident| incident.id.as_str())), wanted);
        assert!(heard_are_in_incidents(&snapshot));
    }
}

#[test]
fn dropped_and_unsent_orders_of_one_sale_are_two_incidents_each_with_its_own_times() {
    let mut triage = Triage::default();
    let mut episodes = Episodes::default();
    let mut seen = Vec::new();
    for second in 0..10 {
        let mut all = healthy(second);
        all.offers.remove(&offer::Offer::Journal);
        let loss = Finding::new(Origin::LostMessages, 0, -1, sentence!("undersell"));
        all.sales[0].losses.extend((second < 5).then(|| loss.clone().cured_by(Cure::Replay, sentence!("replay"))));
        all.sales[0].losses.extend((3..8).contains(&second).then(|| loss.unsent()));
        all.sales[0].lost = Some(all.sales[0].losses.len() as i64);
        triage.judge(&mut all, &Notes::default());
        seen.extend(episodes.follow(&all));
        if second == 4 {
            assert_eq!(brief(&all.incidents), ["lost_orders: lost", "unsent_orders: lost"]);
        }
    }
    let wanted = [("lost_orders".to_owned(), 0, 5), ("unsent_orders".to_owned(), 3, 8)];
    let live = triage
        .past
        .into_iter()
        .rev()
        .map(|one| (one.id, one.first_seen_at.timestamp(), one.ended_at.unwrap().timestamp()));
    assert_eq!(Vec::from_iter(live), wanted);
    let stored = merge(seen)
        .into_iter()
        .map(|one| (one.incident.unwrap(), one.fired_at.timestamp(), one.resolved_at.unwrap().timestamp()));
    assert_eq!(Vec::from_iter(stored), wanted);
}

#[test]
fn a_backlog_keeps_its_identity_when_its_diagnosis_changes() {
    let snapshot = after(9, |second, all| {
        delay(&mut all.sales[0], second);
        if second > 7 {
            stop_writers(all);
        }
    });
    assert_eq!((snapshot.incidents[0].first_seen_at, snapshot.past_incidents.len()), (text::time(4_000), 0));
    assert!(snapshot.diagnosis.text.contains("The writers have stopped"), "{}", snapshot.diagnosis.text);
}

#[test]
fn a_delay_that_turns_out_to_be_a_loss_leaves_one_past_incident() {
    let snapshot = after(12, |second, all| match second {
        ..8 => delay(&mut all.sales[0], second),
        8..10 => lose(&mut all.sales[0], second),
        _ => {}
    });
    assert_eq!(brief(&snapshot.past_incidents), ["lost_orders: lost unpersisted_age"]);
    let past = &snapshot.past_incidents[0];
    assert_eq!((past.first_seen_at, past.ended_at), (text::time(6_000), Some(text::time(10_000))));
    assert_eq!(snapshot.diagnosis.tone, Tone::Ok);
}

#[test]
fn a_store_that_is_down_explains_the_backlog_behind_it() {
    let snapshot = after(20, |second, all| {
        all.sources.queue.state = Health::Down;
        delay(&mut all.sales[0], second);
    });
    assert_eq!(brief(&snapshot.incidents), ["source_down: source_down unpersisted_age outbox_age blind"]);
}
