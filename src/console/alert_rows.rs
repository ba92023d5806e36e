//! The Alerts screen's rows: each incident with its alerts under it, then the past incidents, then the other rules.

use std::{borrow::Cow, cmp::Reverse};

use super::{commands::Screen, rows::Rows, state::State};
use crate::domain::{
    alerts::groups,
    snapshot::{Alert, Snapshot, Tone, incident::Incident},
    sorting::MergeSort,
};

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly every row is an alert, so a box would only add an allocation")]
pub enum AlertRow<'a> {
    Incident(&'a Incident),
    Alert(Cow<'a, Alert>),
}

impl<'a> AlertRow<'a> {
    /// The incident of this row, or the one that its alert belongs to.
    pub fn incident(&self, snapshot: &'a Snapshot) -> Option<&'a Incident> {
        match self {
            Self::Incident(incident) => Some(incident),
            Self::Alert(alert) => snapshot.incident_of(alert),
        }
    }

    /// The alert that an action on this row is about. For an incident, that is the one which measures its cause.
    pub fn alert(self, snapshot: &'a Snapshot) -> Option<Cow<'a, Alert>> {
        let incident = match self {
            Self::Incident(incident) => incident,
            Self::Alert(alert) => return Some(alert),
        };
        let is_own = |alert: &&Alert| {
            let is_its_sale = || alert.sale.as_ref().is_some_and(|sale| incident.sales().contains(sale));
            alert.is_firing() && (alert.incident.as_ref() == Some(&incident.id) || is_its_sale())
        };
        let of_rule = |rule: &String| -> Vec<&Alert> {
            snapshot.alerts.iter().filter(|alert| alert.rule == *rule).filter(is_own).collect()
        };
        match incident.rules.iter().map(of_rule).find(|alerts| !alerts.is_empty())?.as_slice() {
            [only] => Some(Cow::Borrowed(*only)),
            many => groups::as_one(many).map(Cow::Owned),
        }
    }

    fn key(&self) -> String {
        match self {
            Self::Incident(incident) => format!("{} {}", incident.id, incident.first_seen_at),
            Self::Alert(alert) => {
                format!(
                    "{} {:?} {:?}",
                    alert.rule,
                    alert.sale,
                    alert.sale_count.map(|_| (alert.state, &alert.incident))
                )
            }
        }
    }

    fn matches(&self, word: &str) -> bool {
        let Self::Alert(alert) = self else { return false };
        if let Some(rule) = word.strip_prefix("rule:") {
            return alert.rule == rule;
        }
        let sale = alert.sale.as_ref().map_or("", |sale| sale.as_str());
        [&alert.rule, alert.label(), sale, alert.owner.as_deref().unwrap_or_default(), <&str>::from(alert.state)]
            .iter()
            .any(|text| text.to_lowercase().contains(word))
    }
}

impl State {
    /// The same alert on many sales is one row. A filter shows single alerts, and no incidents.
    pub fn alerts(&self) -> Rows<AlertRow<'_>> {
        let snapshot = self.snapshot();
        let mut alerts = match self.filters.contains_key(&Screen::Alerts) {
            true => snapshot.alerts.iter().map(Cow::Borrowed).collect(),
            false => groups::grouped(&snapshot.alerts),
        };
        alerts.merge_sort_by_key(|alert| Reverse((alert.state, Tone::of(alert))));
        let mut rows = Vec::new();
        for incident in &snapshot.incidents {
            let mut own: Vec<_> =
                alerts.extract_if(.., |alert| alert.incident.as_ref() == Some(&incident.id)).collect();
            own.merge_sort_by_key(|alert| !incident.is_led_by(&alert.rule));
            rows.push(AlertRow::Incident(incident));
            rows.extend(own.into_iter().map(AlertRow::Alert));
        }
        rows.extend(snapshot.past_incidents.iter().map(AlertRow::Incident));
        rows.extend(alerts.into_iter().map(AlertRow::Alert));
        self.rows(Screen::Alerts, rows, AlertRow::key, AlertRow::matches)
    }

    /// The alert that an action is about: the selected one on the Alerts screen, or else the worst that nobody has taken.
    pub fn alert(&self) -> Option<Cow<'_, Alert>> {
        let rows = self.alerts();
        if self.screen == Screen::Alerts {
            return rows.chosen()?.alert(self.snapshot());
        }
        let mut alerts = rows.items.into_iter().filter_map(|row| row.alert(self.snapshot()));
        alerts.find(|alert| alert.is_firing() && alert.acknowledged_by.is_none())
    }
}
