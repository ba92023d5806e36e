//! A minute of an attached shop whose consumer has dropped three orders, and the words that its screens may use.

use std::sync::Arc;

use regex::Regex;
use serde_json::{from_value, json};
use strum::VariantArray;

use super::{
    fixture::{self, blank, press, receive},
    picture::{render, text},
};
use crate::{
    config::attach::Attach,
    console::{commands::Screen, messages::Event, order_table::Listing, state::State, update::update},
    domain::{
        accountability::lifecycle::Outcome,
        diagnosis::Triage,
        drift::finding::{Cure, Finding, Origin, Verdict},
        queue::{
            Broker,
            lag::{Member, Partition, QueueView},
        },
        snapshot::{SaleView, Snapshot},
        stock::open_order::{self, OpenOrder, OpenOrders, ReadAt, Remedy},
        text::{self, sentence::sentence},
    },
    records::audit::{AuditView, Detail, Heading, Operation},
};

const LOST_AT: i64 = 44;

const MAPPINGS: &str = r#"
    sales = "SELECT id, name FROM items"
    redis = { stock = { key = "stock:<sale>" }, buyers = { key = "buyers:<sale>" } }
    ledger.stock = "SELECT stock FROM items WHERE id = <sale>"
    ledger.sold = "SELECT COUNT(*) FROM orders WHERE item = <sale>"
    ledger.placed = "SELECT id FROM orders WHERE id IN (<orders>)"
    ledger.restock = "UPDATE items SET stock = stock + <units> WHERE id = <sale>"
    queues = [{ stream = "orders", group = "order-service", order = { id = "id", sale = "item", buyer = "user" } }]
"#;

fn sale(id: &str, name: &str, [total, sold, in_flight, lost]: [i64; 4]) -> SaleView {
    let stock = total - sold - in_flight - lost;
    let mut sale: SaleView = from_value(json!({
        "id": id, "name": name, "phase": "unknown", "sold": sold, "in_flight": in_flight, "in_redis": stock, "redis_stock": stock,
        "ledger_stock": total - sold, "deducted": total - stock, "persisted": sold, "oversold": 0, "lost": lost, "unsent": 0,
        "stock_missing": 0, "pause_broken": false, "not_selling_ms": 0, "not_booking_ms": 0, "unpersisted_age_ms": in_flight * 20, "outbox": {},
        "deduction_outbox": {}, "verdict": "balanced", "drift": [],
        "buckets": [{ "bucket": 0, "state": "ok", "redis_stock": stock, "holes": [] }],
    }))
    .unwrap();
    if lost > 0 {
        let cause = sentence!(
            "Orders were lost ({certainty}): the consumer took {orders} and wrote no row to the ledger.",
            certainty = sentence!("confirmed"),
            orders = text::orders(lost as usize)
        );
        let finding = Finding::new(Origin::LostMessages, 0, -lost, cause).in_bucket(None);
        sale.losses.push(finding.cured_by(Cure::Replay, sentence!("Run replay, which sends their messages again.")));
        sale.verdict = Verdict::Drift;
    }
    sale
}

pub fn snapshot(second: i64, broker: Broker) -> Snapshot {
    let in_flight = 9 + second * 7 % 11;
    let partition = Partition {
        rate_in: Some(61.0),
        rate_out: Some(60.0),
        stalled_ms: Some(0),
        ..Partition::new(0, Some(second * 61), Some(0), Some(second * 61 + in_flight))
    };
    let native = fixture::snapshot(second);
    Snapshot {
        offers: toml::from_str::<Attach>(MAPPINGS).unwrap().offers(),
        taken_at: native.taken_at,
        sources: native.sources,
        sales: vec![
            sale("101", "Phone, 128 GB", [50_000, second * 54, in_flight, if second >= LOST_AT { 3 } else { 0 }]),
            sale("102", "限量款手办", [8_000, second * 7, 0, 0]),
        ],
        queues: vec![QueueView {
            broker,
            members: Some(vec![Member { client: "worker-1".into(), host: String::new() }]),
            stalled_ms: Some(0),
            oldest_ms: Some(0),
            ..QueueView::new("orders", "order-service", vec![partition])
        }],
        in_doubt: Some(0),
        ..Snapshot::default()
    }
}

/// The first `lost` of `all` orders are lost, and the last of those is held back. The others wait in the queue.
pub fn orders(state: &State, lost: usize, all: usize) -> OpenOrders {
    let listed_at = state.live.taken_at;
    let held_back = sentence!("An open transaction holds their rows. Wait until it commits or rolls back.");
    let order = |n: usize| OpenOrder {
        order: Some(format!("A-{}", 52_210 + n * 3)),
        sale: state.live.sales[0].id.clone(),
        buyer: Some(format!("u{}", 10_480 + n * 37)),
        units: 1,
        state: if n < lost { open_order::State::Lost } else { open_order::State::Queued },
        age_ms: if n < lost { 21_000 } else { 300 },
        has_row: false,
        deliveries: None,
        message: Some(format!("orders 1801389771{:03}-0", n % 1_000)),
        in_redis: Some(true),
        read_at: ReadAt { redis: Some(listed_at), queue: Some(listed_at), ledger: Some(listed_at) },
        remedy: (n + 1 < lost).then_some(Remedy::Replay),
        held_back: (n + 1 == lost).then(|| held_back.to_string().into()),
    };
    OpenOrders { orders: (0..all).map(order).collect(), listed_at, ..OpenOrders::default() }
}

pub fn list(state: &mut State, found: OpenOrders) {
    let sale = state.orders.sale.clone().unwrap();
    update(state, Event::Orders(sale, Ok(Listing::new(found.into()).into())));
}

fn on(broker: Broker, change: impl Fn(&mut Snapshot)) -> State {
    let mut state = blank();
    let mut triage = Triage::default();
    for second in 0..=60 {
        let mut reading = snapshot(second, broker);
        change(&mut reading);
        receive(&mut state, &mut triage, reading);
    }
    state
}

pub fn incident() -> State {
    let mut state = on(Broker::Stream, |_| {});
    let heading = |action: &str| Heading {
        operator: "duty".into(),
        action: action.into(),
        sale: Some("101".into()),
        ..Heading::default()
    };
    let paused = Operation {
        seq: 1,
        at: snapshot(LOST_AT + 9, Broker::Stream).taken_at,
        heading: heading("reconcile"),
        outcome: Outcome::Done,
        detail: Detail::default().summarised(sentence!(
            "The stores disagree. Findings: {n}. Oversell {over}, undersell {under}.",
            n = 1_usize,
            over = text::units(0),
            under = text::units(3)
        )),
        ..Operation::default()
    };
    update(
        &mut state,
        Event::AuditView(Arc::new(AuditView { operations: vec![paused.into()], ..AuditView::default() })),
    );
    state
}

/// Everything that the console can show of a state: each screen, the help and every command in the palette.
fn all_text(state: &mut State) -> String {
    let mut shown = String::new();
    for keys in ["0", "1", "2", "3", "4", "5", "6", "7", "1W", "1?", "\x1b7"] {
        press(state, keys);
        if state.screen == Screen::Orders {
            list(state, orders(state, 3, 9));
        }
        shown += &text(&render(state, 200, 60));
    }
    press(state, "\r");
    shown += &text(&render(state, 200, 60));
    state.commands().fold(shown, |shown, entry| format!("{shown}\n{} {}", entry.name, entry.about()))
}

#[test]
fn no_screen_names_a_part_that_the_shop_lacks() {
    let of_native = "outbox|journal|entr(y|ies)|writer|relay|keeper|gateway|rebalance|bucket|epoch|credit|funnel|Kafka|set.aside|serve`";
    let stall = |all: &mut Snapshot| all.queues[0].stalled_ms = Some(30_000);
    let fall_behind = |all: &mut Snapshot| {
        all.sales.iter_mut().for_each(|sale| sale.unpersisted_age_ms = Some(70_000));
        all.queues[0].partitions[0].stalled_ms = Some(9_000);
    };
    let troubles: [&dyn Fn(&mut Snapshot); 4] = [&|_| {}, &stall, &fall_behind, &|all| all.queues[0].expired = 2];
    for (broker, lacks) in [
        (Broker::Stream, "partition|topic"),
        (Broker::RabbitMq, "partition|topic|stream"),
        (Broker::RocketMq, "partition|stream"),
        (Broker::Kafka, "stream"),
    ] {
        let forbidden = Regex::new(&format!("(?i).*({of_native}|{lacks}).*")).unwrap();
        for trouble in troubles {
            let mut state = on(broker, trouble);
            state.session.demo = Some(String::new());
            let shown = all_text(&mut state);
            assert_eq!(forbidden.find(&shown).map(|line| line.as_str()), None, "{broker:?}");
        }
    }
}

#[test]
fn a_shop_is_offered_only_the_commands_that_its_mappings_allow() {
    let names = |state: &State| Vec::from_iter(state.commands().map(|entry| entry.name));
    let whole = names(&incident());
    assert!(["replay", "repair-free", "sign-off-orders", "restock", "orders"].iter().all(|name| whole.contains(name)));
    let only_redis = toml::from_str::<Attach>("sales = [1]\nredis.stock.key = 'stock'").unwrap().offers();
    let state = on(Broker::Stream, |all| all.offers = only_redis.clone());
    let absent = [
        "replay",
        "repair",
        "repair-free",
        "sign-off-orders",
        "save-orders",
        "restock",
        "create",
        "close",
        "set",
        "queue",
    ];
    assert_eq!(Vec::from_iter(absent.into_iter().filter(|name| names(&state).contains(name))), [""; 0]);
    assert!(state.screens().len() < Screen::VARIANTS.len() - 2);
}

#[test]
fn enter_on_a_sale_says_why_its_orders_cannot_be_listed() {
    let only_redis = toml::from_str::<Attach>("sales = [1]\nredis.stock.key = 'stock'").unwrap().offers();
    let mut state = on(Broker::Stream, |all| all.offers = only_redis.clone());
    press(&mut state, "1\r");
    assert!(text(&render(&mut state, 120, 30)).contains("This config cannot name orders."));
}
