//! Finds the causes of trouble in a snapshot, and which alerts follow from each.

use super::{
    backlog,
    found::{Found, heard},
    losses, processes, stock, stores, unexplained,
};
use crate::domain::{
    alerts::rules::{BLIND, RULES},
    snapshot::{Alert, SaleView, Snapshot, incident::BACKLOG, offer::Offer},
};

struct Check {
    /// It is given the sales in which no earlier cause explains its first rule.
    find: fn(&Snapshot, &[&SaleView]) -> Vec<Found>,
    /// The rule that measures the cause, and then those that measure its effects.
    rules: &'static [&'static [&'static str]],
    /// The further effects in a sale that Stockroom runs, where each stage waits for the one before.
    with_journal: &'static [&'static str],
}

const fn check(
    find: fn(&Snapshot, &[&SaleView]) -> Vec<Found>,
    rules: &'static [&'static [&'static str]],
    with_journal: &'static [&'static str],
) -> Check {
    Check { find, rules, with_journal }
}

/// What fires when the whole pipeline stands still.
const STANDSTILL: &[&str] = &["outbox_age", "outbox_rows", "unpublished_age", "role_failing", "unfinished", BLIND];

/// A cause comes before those that can follow from it. Of two that are equally grave, the banner shows the first.
#[rustfmt::skip]
const CHECKS: &[Check] = &[
    check(|all, _| Vec::from_iter(stores::halted(all)), &[&["halted", "drift", "lost"], &backlog::RULES, STANDSTILL], &[]),
    check(stock::oversold, &[&["oversold", "drift"]], &[]),
    check(stock::drift, &[&["drift", "stock_missing", "in_doubt", "not_selling"]], &["primary_changed", "low_bucket", "unfinished", "outbox_age", BLIND]),
    check(stock::pause_broken, &[&["pause_broken"]], &[]),
    check(|all, _| Vec::from_iter(stores::down(all)), &[&["source_down"], &backlog::RULES, STANDSTILL], &[]),
    check(losses::named, &[&["lost", "dead_letters", "expired"]], &[]),
    check(|all, sales| Vec::from_iter(processes::frozen(all, sales)), &[&["process_frozen"], &backlog::RULES], &["outbox_age"]),
    check(|all, sales| Vec::from_iter(backlog::with_evidence(all, sales)), &[&backlog::RULES], &["outbox_age", "role_failing"]),
    check(|all, sales| Vec::from_iter(losses::of_journal(all, sales)), &[&["lost", "expired", "topic_recreated"]], &["unpersisted_age", "unpersisted_units", "outbox_age"]),
    check(|all, sales| Vec::from_iter(backlog::any(all, sales)), &[&backlog::RULES], &["outbox_age", "role_failing"]),
    check(|all, _| Vec::from_iter(stores::undecided(all)), &[&["undecided"]], &[]),
    check(|all, _| Vec::from_iter(stores::team_in_doubt(all)), &[&["team_in_doubt"]], &[]),
    check(stock::primary_changed, &[&["primary_changed"]], &[]),
    check(stock::stranded, &[&["low_bucket"]], &[]),
    check(stock::keeper_behind, &[&["outbox_age", "unfinished"]], &[]),
];

/// A cause, and the rules that it explains with its own first.
pub struct Explanation {
    pub found: Found,
    pub rules: Vec<&'static str>,
}

impl Explanation {
    pub fn explains(&self, alert: &Alert) -> bool {
        self.rules.contains(&alert.rule.as_str()) && self.found.covers(alert.sale.as_ref())
    }
}

/// Adds a cause, or widens the one that has its id.
fn add(all: &mut Vec<Explanation>, found: Found, rules: Vec<&'static str>) {
    let Some(known) = all.iter_mut().find(|known| known.found.id == found.id) else {
        return all.push(Explanation { found, rules });
    };
    let new: Vec<&str> = rules.into_iter().filter(|rule| !known.rules.contains(rule)).collect();
    known.rules.extend(new);
    known.found.sales = known.found.sales.take().zip(found.sales).map(|(some, more)| &some | &more);
}

/// Every alert that is heard is explained by at least one of the results, and belongs to the first of those.
pub fn find(snapshot: &Snapshot) -> Vec<Explanation> {
    let mut all: Vec<Explanation> = Vec::new();
    for check in CHECKS {
        let further = check.with_journal.iter().filter(|_| snapshot.offers(Offer::Journal));
        let rules: Vec<&str> = check.rules.iter().copied().flatten().chain(further).copied().collect();
        let earlier: Vec<&Found> =
            all.iter().filter(|known| known.rules.contains(&rules[0])).map(|known| &known.found).collect();
        if earlier.iter().any(|found| found.sales.is_none()) {
            continue;
        }
        let is_unexplained = |sale: &&SaleView| !earlier.iter().any(|found| found.covers(Some(&sale.id)));
        let sales: Vec<&SaleView> = snapshot.sales.iter().filter(is_unexplained).collect();
        (check.find)(snapshot, &sales).into_iter().for_each(|found| add(&mut all, found, rules.clone()));
    }
    let heard: Vec<&Alert> = heard(snapshot).collect();
    for rule in RULES {
        let is_unexplained = |alert: &&Alert| alert.rule == rule.name && !all.iter().any(|known| known.explains(alert));
        let alerts: Vec<&Alert> = heard.iter().copied().filter(is_unexplained).collect();
        if let Some(found) = alerts.first().and_then(|_| unexplained::of_rule(snapshot, rule.name, &alerts)) {
            let rules = if found.id == BACKLOG { backlog::RULES.into() } else { vec![rule.name] };
            add(&mut all, found, rules);
        }
    }
    all
}
