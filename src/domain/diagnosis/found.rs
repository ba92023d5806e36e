//! What a check finds, and how the findings of single sales are added up.

use std::{cmp::Reverse, collections::HashSet};

use crate::domain::{
    Units,
    ids::SaleId,
    snapshot::{Alert, AtRisk, Diagnosis, Level, SaleView, Snapshot},
    sorting::MergeSort,
    text::language::tr,
};

/// One cause of trouble.
pub struct Found {
    /// The id of its incident.
    pub id: &'static str,
    pub diagnosis: Diagnosis,
    /// The sales whose alerts it explains, or `None` for all of them.
    pub sales: Option<HashSet<SaleId>>,
}

impl Found {
    /// A cause that is not confined to some sales.
    pub fn everywhere(diagnosis: Diagnosis) -> Self {
        Self { id: diagnosis.cause.map_or("", Into::into), diagnosis, sales: None }
    }

    pub fn in_sales(diagnosis: Diagnosis, sales: &[&SaleView]) -> Self {
        Self { sales: Some(sales.iter().map(|sale| sale.id.clone()).collect()), ..Self::everywhere(diagnosis) }
    }

    pub fn named(self, id: &'static str) -> Self {
        Self { id, ..self }
    }

    /// An alert with no sale is about the whole system, and so about every sale.
    pub fn covers(&self, sale: Option<&SaleId>) -> bool {
        self.sales.as_ref().zip(sale).is_none_or(|(sales, sale)| sales.contains(sale))
    }
}

/// The alerts that fire and are not silenced.
pub fn heard(snapshot: &Snapshot) -> impl Iterator<Item = &Alert> {
    snapshot.alerts.iter().filter(|alert| alert.is_firing() && alert.silenced_until.is_none())
}

pub fn at_risk(sales: &[&SaleView], units: fn(&SaleView) -> Option<Units>) -> AtRisk {
    sales.iter().map(|sale| AtRisk::of(units(sale), &sale.labels)).fold(AtRisk::default(), AtRisk::plus)
}

/// A sentence that gives the money at risk, or an empty string if the sales have no prices.
pub fn worth(sales: &[&SaleView], units: fn(&SaleView) -> Option<Units>) -> String {
    at_risk(sales, units)
        .money_at_risk
        .map(|money| tr!(" At risk: {money}.", money = money.shown()))
        .unwrap_or_default()
}

/// The diagnosis of the worst sale, with totals that include the other sales that need the same action.
fn added_up(hit: &[(&SaleView, Diagnosis)], units: fn(&SaleView) -> Option<Units>) -> Option<Found> {
    let (worst, found) = hit.first()?.clone();
    let needs_the_same = |other: &Diagnosis| (other.action, other.free) == (found.action, found.free);
    let alike: Vec<&SaleView> = hit.iter().filter(|(_, other)| needs_the_same(other)).map(|(sale, _)| *sale).collect();
    let text = match alike.len() {
        1 => found.text + &worth(&alike, units),
        _ => {
            let in_all = at_risk(&alike, units).shown().map(|all| tr!("{all} in all. ", all)).unwrap_or_default();
            tr!("{in_all}The worst is {sale}: {text}", in_all, sale = worst.id, text = found.text)
        }
    };
    let all: Vec<&SaleView> = hit.iter().map(|(sale, _)| *sale).collect();
    Some(Found::in_sales(Diagnosis { text, ..found }.about_all(&alike), &all))
}

/// Checks each sale, and returns one result for each cause, the worst first.
pub fn by_cause(
    snapshot: &Snapshot,
    sales: &[&SaleView],
    check: impl Fn(&SaleView) -> Option<Diagnosis>,
    units: fn(&SaleView) -> Option<Units>,
) -> Vec<Found> {
    let mut hit: Vec<(&SaleView, Diagnosis)> = sales.iter().filter_map(|sale| Some((*sale, check(sale)?))).collect();
    if hit.is_empty() {
        return Vec::new();
    }
    let critical = heard(snapshot).filter(|alert| alert.level == Level::Critical);
    let critical: HashSet<&SaleId> = critical.filter_map(|alert| alert.sale.as_ref()).collect();
    hit.merge_sort_by_key(|(sale, _)| Reverse((critical.contains(&sale.id), units(sale))));
    let mut found = Vec::new();
    while let Some(cause) = hit.first().map(|(_, worst)| worst.cause) {
        let alike: Vec<(&SaleView, Diagnosis)> = hit.extract_if(.., |(_, other)| other.cause == cause).collect();
        found.extend(added_up(&alike, units));
    }
    found
}
