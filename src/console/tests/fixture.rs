//! A minute of a sale whose writer is falling behind, as the console would have received it.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use crossterm::event::{self, KeyCode};
use serde_json::{from_value, json};

use crate::{
    console::{
        appearance::Appearance,
        keymap::Keymap,
        messages::{Effect, Event},
        state::{Session, State},
        theme::Theme,
        update::update,
    },
    domain::{
        accountability::{lifecycle::Outcome, preview::Preview},
        alerts::policy::{AlertSetting, Notes},
        diagnosis::Triage,
        drift::{
            case,
            finding::{Cure, Finding, Occasion, Origin, Report, Statement},
        },
        queue::lag::{Member, Partition, QueueView},
        snapshot::{
            Backlog, Health, SaleView, Snapshot, Source, Sources,
            process::{Process, Role},
        },
        text::{self, sentence::sentence},
    },
    records::audit::{AuditView, Detail, Heading, Operation, Verification},
};

/// 2027-01-31 10:02:12 UTC.
const START: i64 = 1_801_389_732_000;

pub fn sale(id: &str, total: i64, sold: i64, in_flight: i64, buckets: i64) -> SaleView {
    let stock = total - sold - in_flight;
    let deducted = sold + in_flight;
    let weight = |bucket: i64| 3 + bucket * 7 % 5;
    let share = |bucket: i64| (0..bucket).map(weight).sum::<i64>() * stock / (0..buckets).map(weight).sum::<i64>();
    let bucket = |n: i64| {
        let stock = share(n + 1) - share(n);
        let in_flight = in_flight / buckets;
        json!({ "bucket": n, "state": "ok", "epoch": 1, "redis_stock": stock, "ledger_stock": stock + in_flight, "in_flight": in_flight,
            "deducted": deducted / buckets, "published": deducted / buckets, "persisted": sold / buckets, "lost": 0, "holes": [] })
    };
    let layer = |passed: i64, refused: i64| json!({ "passed": passed * deducted, "refused": refused * deducted });
    from_value(json!({
        "id": id, "phase": "open", "closes_at": text::time(START + 1_680_000), "total": total, "sold": sold, "in_flight": in_flight,
        "deducted": deducted, "persisted": sold, "returning": 0, "in_redis": stock, "drifted": 0, "paid": sold * 7 / 10, "redis_stock": stock, "ledger_stock": total - sold,
        "oversold": 0, "refused_orders": 0, "stranded": 0, "lost": 0, "unpersisted_age_ms": in_flight * 5, "outbox": Backlog::EMPTY,
        "deduction_outbox": Backlog::EMPTY, "primary_changed": false, "verdict": "balanced", "drift": [],
        "funnel": { "rate_limit": layer(9, 3), "filter": layer(2, 7), "redis": layer(1, 1) },
        "buckets": (0..buckets).map(bucket).collect::<Vec<_>>(),
    }))
    .unwrap()
}

pub fn snapshot(second: i64) -> Snapshot {
    let behind = (second - 35).max(0) * 48;
    let up = |ms| Source { state: Health::Up, age_ms: Some(200), latency_ms: Some(ms), ..Source::default() };
    let partition = |n: i32| {
        let end = second * 54;
        let lag = behind / 4 + i64::from(n) * behind / 60;
        Partition {
            rate_in: Some(54.0),
            rate_out: Some(42.0),
            stalled_ms: Some(0),
            ..Partition::new(n, Some(end - lag), Some(0), Some(end))
        }
    };
    let members = Some(vec![Member { client: "stockroom".into(), host: "192.0.2.14".into() }]);
    let roles = vec![Role::Gateway, Role::Relay, Role::Writer, Role::Keeper];
    Snapshot {
        offers: crate::domain::snapshot::offer::of_own_sales(),
        taken_at: text::time(START + second * 1_000),
        sources: Sources { redis: up(0.4), ledger: up(2.0), queue: up(3.0) },
        sales: vec![
            sale("console-drop", 20_000, second * 216 - behind, behind, 8),
            sale("sneaker-41", 500, 500, 0, 4),
            sale("限量款手办", 6_000, second * 3, 0, 16),
        ],
        queues: vec![QueueView {
            members,
            ..QueueView::new("stockroom.journal", "stockroom-writer", (0..4).map(partition).collect())
        }],
        outbox: Backlog::EMPTY,
        deduction_outbox: Backlog::EMPTY,
        set_aside: Some(0),
        processes: Some(vec![Process { roles, ..Process::default() }]),
        ..Snapshot::default()
    }
}

fn operations() -> Vec<Operation> {
    let operation = |seq: i64, second: i64, operator: &str, action: &str, reason: &str, outcome, detail| {
        let operator = operator.into();
        let action = action.into();
        let reason = reason.into();
        let sale = Some("console-drop".into());
        Operation {
            seq,
            at: text::time(START + second * 1_000),
            heading: Heading { operator, action, sale, op_id: format!("op-{seq}"), reason },
            outcome,
            detail,
            ..Operation::default()
        }
    };
    let preview = Preview::default().count(sentence!("total"), Some(18_000), 2_000).count(
        sentence!("in Redis"),
        Some(12_600),
        2_000,
    );
    let added = sentence!("Added {units} to {sale}.", units = text::units(2_000), sale = "console-drop");
    let request = Some(json!({ "sale": "console-drop", "units": 2_000 }));
    let restock = Detail { request, preview: Some(preview), ..Detail::default() }.summarised(added);
    let refusal = Detail::default().summarised(sentence!("{action} is refused in read-only mode", action = "pause"));
    let created = Detail::default().summarised(sentence!(
        "Created {id} with {units}.",
        id = "console-drop",
        units = text::units(18_000)
    ));
    vec![
        operation(4, 25, "duty", "restock", "second pallet counted", Outcome::Done, restock),
        operation(3, 9, "wall", "pause", "testing the key", Outcome::Refused, refusal),
        operation(1, -900, "duty", "sale create", "launch", Outcome::Done, created),
    ]
}

fn reports() -> Vec<Report> {
    let statement = Some(Statement {
        total: 500,
        sold: 500,
        paid: Some(350),
        refunded: Some(0),
        written_off: Some(0),
        unpaid: Some(150),
        unsold: 0,
        refused_orders: Some(0),
    });
    let report = |second: i64, occasion, findings| {
        let sale = "sneaker-41".parse().unwrap();
        let at = text::time(START + second * 1_000);
        let mut report = Report::new(sale, at, occasion);
        report.findings = findings;
        report.statement = statement.clone();
        report.concluded()
    };
    let lost = sentence!("Kafka never delivered {entries}, so the ledger lacks them.", entries = text::entries(3));
    let edited =
        sentence!("Redis was edited: its stock is {stock}, but should be {allowed}.", stock = "62", allowed = "12");
    let findings = vec![
        Finding::new(Origin::LostMessages, 1, -3, lost)
            .naming(["u104", "u871", "u902"])
            .cured_by(Cure::Replay, sentence!("Run replay, which sends them again from Redis.")),
        Finding::new(Origin::RedisEdited, 3, 50, edited),
    ];
    vec![report(-60, Occasion::Manual, findings), report(-600, Occasion::Scheduled, Vec::new())]
}

pub fn audit_view() -> AuditView {
    let reports = reports();
    let mut audit_view = AuditView { environment: Some("east".into()), ..AuditView::default() };
    case::open(&mut audit_view.cases, (3, 0), "console-drop", reports[0].at, reports[0].findings[..1].to_vec());
    (audit_view.head.seq, audit_view.head.hash) = (5, "9c".repeat(32));
    audit_view.operations = operations().into_iter().map(Arc::new).collect();
    audit_view.reports = reports.into_iter().map(Arc::new).collect();
    audit_view
}

pub fn blank() -> State {
    let theme = Theme::load("dark").unwrap();
    let keymap = Keymap::new(&BTreeMap::new()).unwrap();
    let appearance = Appearance { theme, keymap, ascii: false, bell: false, mouse: true, wall: false };
    let session = Session { environment: Some("east".into()), operator: "duty".into(), ..Session::default() };
    State::new(appearance, session, Arc::default())
}

pub fn receive(state: &mut State, triage: &mut Triage, mut snapshot: Snapshot) {
    let settings = [("unpersisted_units", "300"), ("unpersisted_units.owner", "duty")]
        .map(|(key, value)| AlertSetting::read(key, value).unwrap());
    triage.judge(&mut snapshot, &Notes::new(&settings, []));
    update(state, Event::Snapshot(snapshot.into()));
}

pub fn war_room() -> State {
    let mut state = blank();
    let mut triage = Triage::default();
    (0..=60).for_each(|second| receive(&mut state, &mut triage, snapshot(second)));
    let entry = |n: i64| {
        let orders = (0..=n % 3).map(|k| json!(["o", format!("u{}", 7_000 - n * 37 + k), 1])).collect::<Vec<_>>();
        let entry = json!({ "v": 1, "id": "e", "sale": "s", "bucket": 0, "epoch": 1, "seq": 1_620 - n, "at": START + 60_000 - n * 40, "change": { "deduct": orders } });
        from_value(entry).unwrap()
    };
    let journal = Event::Journal(state.live.sales[0].id.bucket(0), Ok((0..40).map(entry).collect()));
    let chain = Verification { intact: true, records: 5, head: "9c1185a5c5e9fc54".into(), ..Verification::default() };
    for event in [Event::AuditView(audit_view().into()), journal, Event::Verified(Ok(chain))] {
        update(&mut state, event);
    }
    state
}

/// Presses the keys at a person's typing speed.
pub fn press(state: &mut State, keys: &str) -> Vec<Effect> {
    let code = |key| match key {
        '\r' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        '\t' => KeyCode::Tab,
        key => KeyCode::Char(key),
    };
    let press = |key| {
        state.last_key_at = None;
        update(state, Event::Input(event::Event::Key(code(key).into()), Instant::now()))
    };
    keys.chars().flat_map(press).collect()
}
