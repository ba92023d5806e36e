//! Opens an action's form on what is chosen on screen.

use anyhow::Result;

use super::{
    commands::{Screen, shortcut},
    dialog::Dialog,
    state::State,
};
use crate::{
    actions::{
        Focus, Picked, Shortcut,
        kinds::{Decide, Rebalance, Recover, Repair, Replay, Restock},
    },
    domain::{
        drift::{case::Case, finding::Cure},
        snapshot::offer::Offer,
        sorting::MergeSort,
        text::language::say,
    },
};

fn dialog(shortcut: &Shortcut, focus: &Focus<'_>) -> Result<Dialog> {
    let form = (shortcut.form)(focus)?;
    let title = format!("{} · {}", say(shortcut.about), form.target);
    Ok(Dialog::new(title.trim_end_matches([' ', '·']).into(), form))
}

/// Opens the dialog for a suggested cure. With `frees`, a repair gives up lost orders.
pub fn remedy(cure: Cure, frees: bool, focus: Focus<'_>) -> Option<Dialog> {
    let shortcut = match cure {
        Cure::ByHand => return None,
        Cure::Repair if frees => Repair::FREEING,
        Cure::Repair => shortcut::<Repair>(),
        Cure::Replay => shortcut::<Replay>(),
        Cure::Restock => shortcut::<Restock>(),
        Cure::Rebalance => shortcut::<Rebalance>(),
        Cure::Recover => shortcut::<Recover>(),
        Cure::Decide => shortcut::<Decide>(),
    };
    dialog(shortcut, &focus).ok()
}

/// Opens a shortcut's dialog. The error says what the user must select first.
pub fn open(shortcut: &Shortcut, state: &State) -> Result<Dialog> {
    let shows = |screen: Screen| state.screen == screen && !state.appearance.wall;
    let report = state.report().filter(|_| shows(Screen::Reconcile));
    let finding = report.zip(state.findings().chosen());
    let mut cases: Vec<&Case> = state.open_cases().collect();
    cases.merge_sort_by_key(|case| !finding.is_some_and(|(run, row)| case.is_about(run.sale.as_str(), row.1)));
    let alert = state.alert();
    let focus = Focus {
        marked: state.targets(),
        event: state.sale().and_then(|sale| sale.labels.event.as_deref()),
        operator: &state.session.operator,
        sale: report.map(|report| &report.sale).or(state.sale().map(|sale| &sale.id)),
        bucket: state.buckets().chosen().filter(|_| shows(Screen::Buckets)).map(|bucket| bucket.bucket),
        units: None,
        alert: alert.as_deref(),
        record: state.audit().chosen().filter(|_| state.screen == Screen::Audit),
        request: state.request(),
        cases,
        orders: if shows(Screen::Orders) { state.orders.picked() } else { Picked::default() },
        cures_orders: [Offer::ReplayOrders, Offer::RepairOrders]
            .into_iter()
            .any(|offer| state.snapshot().offers(offer)),
    };
    dialog(shortcut, &focus)
}
