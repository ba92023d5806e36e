//! The Orders screen, and the banner that leads to it.

use super::{
    fixture::{press, receive, war_room},
    picture::{render, text},
    shop::{self, incident, list, orders},
};
use crate::{
    actions::{Instruction, Request},
    console::{
        messages::{Effect, Event},
        state::State,
        update::update,
    },
    domain::{diagnosis::Triage, queue::Broker, snapshot::Diagnosis, stock::open_order::OpenOrders},
};

fn listing(lost: usize, all: usize) -> State {
    let mut state = incident();
    press(&mut state, "7");
    let found = orders(&state, lost, all);
    list(&mut state, found);
    state
}

fn screen(state: &mut State) -> String {
    text(&render(state, 80, 24))
}

/// The request that the keys ask a preview for, as the audit log would hold it.
fn asked(state: &mut State, keys: &str) -> Option<(&'static str, serde_json::Value)> {
    let Effect::Plan(Instruction::Action(request), _) = press(state, keys).pop()? else { return None };
    Some((Request::name(&request), serde_json::json!(request)))
}

#[test]
fn the_banners_key_lists_the_orders_of_the_banners_sale_and_leaving_stops_that() {
    let mut state = incident();
    press(&mut state, "j");
    assert!(screen(&mut state).contains("7 list the orders"));
    assert_eq!(press(&mut state, "7"), [Effect::FollowOrders(Some("101".parse().unwrap()))]);
    assert_eq!(press(&mut state, "1"), [Effect::FollowOrders(None)]);
}

#[test]
fn a_cure_takes_the_marked_orders_or_else_the_selected_one() {
    for (keys, action, wanted) in [
        ("owhy\r", "replay", vec!["A-52210"]),
        ("MMowhy\r", "replay", vec!["A-52210", "A-52213"]),
        ("/U10517\rXwhy\r", "repair", vec!["A-52213"]),
        ("/lost\r*Zwhy\r", "orders sign-off", vec!["A-52210", "A-52213", "A-52216"]),
        ("jMV\r\r", "orders save", vec!["A-52213"]),
        ("j\rowhy\r", "replay", vec!["A-52213"]),
    ] {
        let (name, request) = asked(&mut listing(3, 9), keys).unwrap();
        assert_eq!((name, &request["orders"]), (action, &serde_json::json!(wanted)), "{keys:?}");
    }
}

#[test]
fn a_risk_is_accepted_only_by_somebody_who_moves_to_its_field() {
    let risk = |keys: &str| asked(&mut listing(3, 9), keys).unwrap().1["accept_risk"].take();
    assert_eq!(risk("jjowhy\r"), serde_json::Value::Null);
    assert_eq!(risk("jjo\tasked the shop\rwhy\r"), "asked the shop");
    assert_eq!(risk("1:replay-orders\rA-52216\rwhy\r"), serde_json::Value::Null);
    assert_eq!(risk("1:replay-orders\rA-52216\tasked the shop\rwhy\r"), "asked the shop");
}

#[test]
fn a_cure_with_no_order_to_take_never_takes_the_whole_sale() {
    for keys in ["o", "X", "R", "Z", "V"] {
        let mut state = listing(3, 9);
        press(&mut state, &format!("/nobody\r{keys}"));
        assert!(state.notice.unwrap().0.contains("Choose an order"), "{keys}");
    }
}

#[test]
fn a_whole_state_is_saved_at_any_size_and_a_cure_is_limited() {
    let (_, request) = asked(&mut listing(10_001, 10_005), "/lost\rV\r\r").unwrap();
    assert_eq!((&request["states"], &request["orders"]), (&serde_json::json!(["lost"]), &serde_json::json!([])));
    let mut state = listing(10_001, 10_005);
    press(&mut state, "*o");
    assert!(state.notice.unwrap().0.contains("at most 10,000"));
}

#[test]
fn marks_and_the_selection_stay_with_their_orders_when_the_list_changes() {
    let mut state = listing(3, 9);
    press(&mut state, "jMj");
    let mut fewer = orders(&state, 3, 9);
    fewer.orders.remove(0);
    list(&mut state, fewer);
    assert_eq!(state.orders.chosen().unwrap().name(), "A-52219");
    assert_eq!(asked(&mut state, "owhy\r").unwrap().1["orders"], serde_json::json!(["A-52213"]));
}

#[test]
fn a_native_sale_is_replayed_whole() {
    let mut state = war_room();
    press(&mut state, "7");
    let found = orders(&state, 3, 9);
    list(&mut state, found);
    assert_eq!(asked(&mut state, "Mowhy\r").unwrap().1, serde_json::json!({ "sale": "console-drop" }));
}

#[test]
fn an_id_that_is_not_listed_is_looked_for_in_every_store() {
    let effects = press(&mut listing(3, 9), "/u7\r\r");
    assert_eq!(effects, [Effect::Trace("101".parse().unwrap(), "u7".parse().unwrap())]);
}

#[test]
fn a_list_that_could_not_be_read_is_not_shown_as_empty() {
    let mut state = listing(0, 0);
    assert!(screen(&mut state).contains("Every accepted order is placed."));
    let unread = OpenOrders { unread: vec!["it is down".into()], ..orders(&state, 0, 0) };
    list(&mut state, unread);
    let shown = screen(&mut state);
    assert!(shown.contains("? lost") && shown.contains("it is down") && !shown.contains("is placed"), "{shown}");
}

#[test]
fn a_hostile_buyer_and_message_stay_text() {
    let mut state = listing(1, 1);
    let mut found = orders(&state, 1, 1);
    found.orders[0].buyer = Some("\x1b[2J=1+1<b>".into());
    list(&mut state, found);
    let mut shown = text(&render(&mut state, 120, 30));
    press(&mut state, "\r");
    update(&mut state, Event::Message("A-52210".into(), Ok(Some("\x1b]0;x\x07\u{202e}<script>".into()))));
    shown += &text(&render(&mut state, 120, 30));
    assert_eq!(shown.matches(r"\u{1b}[2J=1+1<b>").count(), 3, "{shown}");
    assert!(shown.contains(r"\u{1b}]0;x\u{7}\u{202e}<script>") && !shown.contains(['\x1b', '\x07', '\u{202e}']));
}

#[test]
fn at_80_by_24_a_long_banner_keeps_its_next_step_and_the_overview_its_gap() {
    let mut state = incident();
    state.session.demo = Some(String::new());
    let mut reading = shop::snapshot(61, Broker::Stream);
    reading.sales[0].oversold = Some(1_000_000);
    receive(&mut state, &mut Triage::default(), reading);
    let text = "Some words. ".repeat(26) + "Run replay.";
    let live = std::sync::Arc::make_mut(&mut state.live);
    live.diagnosis = Diagnosis { text, ..live.diagnosis.clone() };
    let shown = screen(&mut state);
    for wanted in [
        "Run replay.",
        "4 other incidents: 1",
        "3,315 deducted - 3,294 persisted = 21 gap",
        "lost orders 3",
        "10:03:13",
    ] {
        assert!(shown.contains(wanted), "{wanted}\n{shown}");
    }
}
