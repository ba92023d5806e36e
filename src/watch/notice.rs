//! Decides when to notify people: when an alert fires, gets worse or clears, unless it is silenced.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use crate::domain::{
    alerts::{
        groups::{self, GROUP_FROM},
        rules::known_rule,
    },
    snapshot::{Alert, AlertKey, AlertState, AtRisk, Level, Snapshot},
    text,
};

/// After a grouped notice for many sales, more affected sales cause a new notice only after this long.
const RENOTIFY_GROUP_AFTER: TimeDelta = TimeDelta::seconds(60);

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Notice {
    /// The latest reading in which it fired, or the one in which it cleared.
    #[serde(flatten)]
    pub alert: Alert,
    /// The highest severity sent so far. It never falls, so that a value near a threshold pages only once.
    pub severity: Level,
    /// Whether the alert was sent as a warning before it became critical.
    #[serde(skip)]
    pub has_risen: bool,
    pub fired_at: DateTime<Utc>,
    pub resolved_at: Option<DateTime<Utc>>,
    /// When the last notice was sent, and how many sales it covered.
    #[serde(skip)]
    pub(super) told: (DateTime<Utc>, Option<usize>),
}

impl Notice {
    pub fn key(&self) -> AlertKey {
        self.alert.key()
    }

    pub fn line(&self) -> String {
        let alert = &self.alert;
        let what = alert.subject().map_or(alert.label().into(), |sale| format!("{}, {sale}", alert.label()));
        let owner = alert.owner.as_ref().map(|owner| format!(", owner {owner}")).unwrap_or_default();
        let reading = alert.reading() + &alert.at_risk.shown().map(|risk| format!(" ({risk})")).unwrap_or_default();
        let since = text::clock(self.fired_at);
        text::harmless(&match (self.resolved_at, self.severity) {
            (Some(at), _) => format!("RESOLVED {what}, after {}", text::span((at - self.fired_at).num_milliseconds())),
            (None, Level::Critical) => format!("CRITICAL {what}: {reading} since {since}{owner}"),
            (None, Level::Warning) => format!("WARNING {what}: {reading} since {since}{owner}"),
        })
    }
}

/// Returns the firing alerts. A rule firing for many sales is one alert until the last clears, and replaces their notices.
fn firing(alerts: &[&Alert], told: &mut BTreeMap<AlertKey, Notice>) -> Vec<Alert> {
    let all: Vec<&Alert> = alerts.iter().copied().filter(|alert| alert.is_firing()).collect();
    let of_rule = |of_rule: &[&Alert]| {
        let rule = &of_rule[0].rule;
        let heard: Vec<&Alert> = of_rule.iter().copied().filter(|alert| alert.silenced_until.is_none()).collect();
        let was_many = told.get(&(rule.clone(), None)).is_some_and(|notice| notice.alert.sale_count.is_some());
        if !was_many && heard.len() < GROUP_FROM {
            return of_rule.iter().copied().cloned().collect();
        }
        told.retain(|(other, sale), _| other != rule || sale.is_none());
        Vec::from_iter(groups::as_one(if heard.is_empty() { of_rule } else { &heard }))
    };
    all.chunk_by(|a, b| a.rule == b.rule).flat_map(of_rule).collect()
}

#[derive(Default)]
pub struct Notices(BTreeMap<AlertKey, Notice>);

impl Notices {
    /// Returns the notices to send. An alert with no reading keeps its state, because unknown does not mean resolved.
    pub fn follow(&mut self, snapshot: &Snapshot, is_wanted: impl Fn(&Alert) -> bool) -> Vec<Notice> {
        let mut news = Vec::new();
        let now = snapshot.taken_at;
        let mut told = std::mem::take(&mut self.0);
        let alerts: Vec<&Alert> = snapshot.alerts.iter().filter(|alert| is_wanted(alert)).collect();
        for alert in firing(&alerts, &mut told) {
            let key = alert.key();
            let is_heard = alert.silenced_until.is_none();
            let is_worse = |earlier: &Notice| {
                let has_spread = alert.sale_count > earlier.told.1 && now - earlier.told.0 >= RENOTIFY_GROUP_AFTER;
                alert.level > earlier.severity
                    || (has_spread && known_rule(&alert.rule).is_ok_and(|rule| !rule.of_backlog))
            };
            let notice = match told.remove(&key) {
                Some(earlier) if !is_worse(&earlier) || !is_heard => Notice { alert, ..earlier },
                None if !is_heard => continue,
                earlier => {
                    let has_risen = earlier.as_ref().is_some_and(|earlier| alert.level > earlier.severity);
                    let (fired_at, severity) = earlier
                        .map_or((now, alert.level), |earlier| (earlier.fired_at, earlier.severity.max(alert.level)));
                    let notice = Notice {
                        told: (now, alert.sale_count),
                        alert,
                        severity,
                        has_risen,
                        fired_at,
                        resolved_at: None,
                    };
                    news.push(notice.clone());
                    notice
                }
            };
            self.0.insert(key, notice);
        }
        for (key, mut notice) in told {
            let is_many = notice.alert.sale_count.is_some();
            let of_rule = alerts.iter().filter(|alert| alert.rule == key.0 && (is_many || alert.sale == key.1));
            let present = of_rule
                .max_by_key(|alert| alert.state == AlertState::Unknown || (!is_many && alert.state != AlertState::Ok));
            // An alert that is no longer listed ended with its sale, provided that the list of sales could be read.
            let is_over =
                |alert: &&Alert| alert.state == AlertState::Ok || (is_many && alert.state == AlertState::Pending);
            if present.map_or(snapshot.sources.ledger.is_up(), is_over) {
                let cleared = Alert { state: AlertState::Ok, value: None, at_risk: AtRisk::default(), ..notice.alert };
                let alert = present.filter(|_| !is_many).map_or(cleared, |alert| Alert::clone(alert));
                news.push(Notice { alert, resolved_at: Some(now), ..notice });
            } else {
                notice.alert.silenced_until = present.map_or(notice.alert.silenced_until, |alert| alert.silenced_until);
                self.0.insert(key, notice);
            }
        }
        news
    }

    /// Returns the alerts that were sent, are still firing, and are not silenced.
    pub fn standing(&self) -> impl Iterator<Item = &Notice> {
        self.0.values().filter(|notice| notice.alert.silenced_until.is_none())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn seeing(state: &str, value: Option<i64>, silenced_until: Option<DateTime<Utc>>) -> Snapshot {
        let alert = json!({ "rule": "queue_lag", "state": state, "level": "warning", "value": value, "unit": "", "hold_ms": 0, "silenced_until": silenced_until });
        Snapshot { alerts: vec![serde_json::from_value(alert).unwrap()], ..Snapshot::default() }
    }

    #[test]
    fn an_alert_without_a_reading_can_be_silenced_and_one_that_clears_has_its_new_value() {
        let mut notices = Notices::default();
        notices.follow(&seeing("firing", Some(9_000), None), |_| true);
        for (silenced_until, repeated) in [(Some(text::time(1)), 0), (None, 1)] {
            notices.follow(&seeing("unknown", None, silenced_until), |_| true);
            assert_eq!(notices.standing().count(), repeated);
        }
        assert_eq!(notices.follow(&seeing("ok", Some(3), None), |_| true)[0].alert.value, Some(3));
    }
}
