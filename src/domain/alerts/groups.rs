//! Combines the alerts of one rule across many sales into one alert with their totals.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use crate::domain::{
    alerts::rules::MS,
    snapshot::{Alert, AlertState, AtRisk},
    sorting::CollectOrdered,
    text,
};

/// Alerts are grouped from this many sales. Fewer are shown one by one.
pub const GROUP_FROM: usize = 4;

/// The alerts of one rule as one. It is acknowledged or silenced only if all of them are.
pub fn as_one(alerts: &[&Alert]) -> Option<Alert> {
    let worst = *alerts.iter().max_by_key(|alert| (alert.state, alert.level, alert.value))?;
    let all = || alerts.iter();
    let owners: BTreeSet<&str> = all().filter_map(|alert| alert.owner.as_deref()).collect_ordered();
    let is_raised = worst.state >= AlertState::Pending;
    Some(Alert {
        sale: None,
        sale_count: Some(all().map(|alert| alert.sale_count.unwrap_or(1)).sum()),
        sales: all().filter(|_| is_raised).flat_map(|alert| alert.sale.iter().chain(&alert.sales)).cloned().collect(),
        value: if worst.unit == MS {
            all().map(|alert| alert.value).max()?
        } else {
            all().map(|alert| alert.value).sum()
        },
        since: all().filter_map(|alert| alert.since).min(),
        owner: (!owners.is_empty()).then(|| text::some_of(owners).to_string()),
        acknowledged_by: worst.acknowledged_by.clone().filter(|_| all().all(|alert| alert.acknowledged_by.is_some())),
        silenced_until: all().map(|alert| alert.silenced_until).min()?,
        at_risk: all().map(|alert| alert.at_risk).fold(AtRisk::default(), AtRisk::plus),
        ..worst.clone()
    })
}

/// Groups similar alerts. The alerts of each rule must be adjacent, as they are in a snapshot.
pub fn grouped<'a>(alerts: impl IntoIterator<Item = &'a Alert>) -> Vec<Cow<'a, Alert>> {
    let alerts: Vec<&Alert> = alerts.into_iter().collect();
    let mut rows = Vec::new();
    for of_rule in alerts.chunk_by(|a, b| a.rule == b.rule) {
        let mut by_state: BTreeMap<(AlertState, bool, &Option<String>), Vec<&Alert>> = BTreeMap::new();
        for alert in of_rule {
            by_state.entry((alert.state, alert.silenced_until.is_some(), &alert.incident)).or_default().push(alert);
        }
        for alike in by_state.into_values() {
            match alike.len() {
                GROUP_FROM.. => rows.extend(as_one(&alike).map(Cow::Owned)),
                _ => rows.extend(alike.into_iter().map(Cow::Borrowed)),
            }
        }
    }
    rows
}
