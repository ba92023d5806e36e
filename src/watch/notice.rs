//! What people are told of: an alert that fires, gets worse or clears, unless it is silenced.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::domain::{
    snapshot::{Alert, AlertKey, AlertState, Level, Snapshot},
    text,
};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Notice {
    /// The latest reading in which it fired, or the one in which it cleared.
    #[serde(flatten)]
    pub alert: Alert,
    /// The worst that was told. It does not fall again, so that a value near a threshold pages once.
    pub severity: Level,
    /// It was told as a warning before it became critical.
    #[serde(skip)]
    pub has_risen: bool,
    pub fired_at: DateTime<Utc>,
    pub resolved_at: Option<DateTime<Utc>>,
}

impl Notice {
    pub fn key(&self) -> AlertKey {
        self.alert.key()
    }

    pub fn line(&self) -> String {
        let alert = &self.alert;
        let what = alert.sale.as_ref().map_or(alert.label().into(), |sale| format!("{}, {sale}", alert.label()));
        let owner = alert.owner.as_ref().map(|owner| format!(", owner {owner}")).unwrap_or_default();
        let reading = alert.reading();
        let since = text::clock(self.fired_at);
        text::harmless(&match (self.resolved_at, self.severity) {
            (Some(at), _) => format!("RESOLVED {what}, after {}", text::span((at - self.fired_at).num_milliseconds())),
            (None, Level::Critical) => format!("CRITICAL {what}: {reading} since {since}{owner}"),
            (None, Level::Warning) => format!("WARNING {what}: {reading} since {since}{owner}"),
        })
    }
}

#[derive(Default)]
pub struct Notices(BTreeMap<AlertKey, Notice>);

impl Notices {
    /// Returns the news. An alert with no reading stays as it was: unknown is not resolved.
    pub fn follow(&mut self, snapshot: &Snapshot) -> Vec<Notice> {
        let mut news = Vec::new();
        let now = snapshot.taken_at;
        let mut told = std::mem::take(&mut self.0);
        for alert in snapshot.alerts.iter().filter(|alert| alert.is_firing()) {
            let key = alert.key();
            let is_heard = alert.silenced_until.is_none();
            let severity = alert.level;
            let alert = alert.clone();
            let notice = match told.remove(&key) {
                Some(earlier) if severity <= earlier.severity || !is_heard => Notice { alert, ..earlier },
                None if !is_heard => continue,
                earlier => {
                    let has_risen = earlier.is_some();
                    let fired_at = earlier.map_or(now, |earlier| earlier.fired_at);
                    let notice = Notice { alert, severity, has_risen, fired_at, resolved_at: None };
                    news.push(notice.clone());
                    notice
                }
            };
            self.0.insert(key, notice);
        }
        for (key, mut notice) in told {
            let present = snapshot.alerts.iter().find(|alert| (&alert.rule, &alert.sale) == (&key.0, &key.1));
            // One that is no longer listed went with its sale, if the list of sales could be read.
            if present.map_or(snapshot.sources.ledger.is_up(), |alert| alert.state == AlertState::Ok) {
                news.push(Notice {
                    alert: present.cloned().unwrap_or(Alert { state: AlertState::Ok, value: None, ..notice.alert }),
                    resolved_at: Some(now),
                    ..notice
                });
            } else {
                notice.alert.silenced_until = present.map_or(notice.alert.silenced_until, |alert| alert.silenced_until);
                self.0.insert(key, notice);
            }
        }
        news
    }

    /// Those that were told, still fire, and are not silenced.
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
        notices.follow(&seeing("firing", Some(9_000), None));
        for (silenced_until, repeated) in [(Some(text::time(1)), 0), (None, 1)] {
            notices.follow(&seeing("unknown", None, silenced_until));
            assert_eq!(notices.standing().count(), repeated);
        }
        assert_eq!(notices.follow(&seeing("ok", Some(3), None))[0].alert.value, Some(3));
    }
}
