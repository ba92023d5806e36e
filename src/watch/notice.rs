//! Decides when to notify people: when an alert fires, gets worse or clears, unless it is silenced.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use crate::domain::{
    alerts::{
        groups::{self, GROUP_FROM},
        rules::known_rule,
    },
    snapshot::{Alert, AlertKey, AlertState, AtRisk, Level, Snapshot, incident::Incident},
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
    /// The ids of the incidents that it has been sent for, the first one first.
    #[serde(skip)]
    pub incidents: Vec<String>,
    /// Another alert now speaks for its incident, so it is not repeated.
    #[serde(skip)]
    pub(super) is_spoken_for: bool,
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
fn firing(alerts: &[&Alert], told: &mut BTreeMap<AlertKey, Notice>, is_heard: impl Fn(&Alert) -> bool) -> Vec<Alert> {
    let all: Vec<&Alert> = alerts.iter().copied().filter(|alert| alert.is_firing()).collect();
    let of_rule = |of_rule: &[&Alert]| {
        let rule = &of_rule[0].rule;
        let heard: Vec<&Alert> = of_rule.iter().copied().filter(|alert| is_heard(alert)).collect();
        let was_many = told.get(&(rule.clone(), None)).is_some_and(|notice| notice.alert.sale_count.is_some());
        if !was_many && heard.len() < GROUP_FROM {
            return of_rule.iter().copied().cloned().collect();
        }
        told.retain(|(other, sale), _| other != rule || sale.is_none());
        Vec::from_iter(groups::as_one(if heard.is_empty() { of_rule } else { &heard }))
    };
    all.chunk_by(|a, b| a.rule == b.rule).flat_map(of_rule).collect()
}

/// The incidents that an alert tells of: its own, and any other cause that raises the same alert.
pub fn incidents_of<'a>(alert: &Alert, open: &'a [Incident]) -> impl Iterator<Item = &'a Incident> {
    open.iter().filter(|incident| {
        let is_its_sale = || alert.sale.as_ref().is_none_or(|sale| incident.sales().contains(sale));
        alert.incident.as_ref() == Some(&incident.id) || (incident.is_led_by(&alert.rule) && is_its_sale())
    })
}

#[derive(Default)]
pub struct Notices {
    told: BTreeMap<AlertKey, Notice>,
    /// Whether an incident is told through one of its alerts only. People want that, and programs want every alert.
    is_by_incident: bool,
}

impl Notices {
    pub fn new(is_by_incident: bool) -> Self {
        Self { is_by_incident, ..Self::default() }
    }

    /// The rule that speaks for each incident: the gravest, and of equals one that was told already.
    fn speakers<'a>(&self, alerts: &[&'a Alert], snapshot: &'a Snapshot) -> HashMap<&'a str, &'a str> {
        let speaker = |incident: &'a Incident| {
            let own = alerts.iter().filter(|alert| alert.incident.as_ref() == Some(&incident.id));
            let told: HashSet<&str> = (self.told.values())
                .filter(|notice| notice.incidents.contains(&incident.id))
                .map(|notice| notice.alert.rule.as_str())
                .collect();
            let speaker = own.filter(|alert| alert.silenced_until.is_none()).min_by_key(|alert| {
                (Reverse(alert.level), !told.contains(alert.rule.as_str()), !incident.is_led_by(&alert.rule))
            })?;
            Some((incident.id.as_str(), speaker.rule.as_str()))
        };
        snapshot.incidents.iter().filter(|_| self.is_by_incident).filter_map(speaker).collect()
    }

    /// Returns the notices to send. An alert with no reading keeps its state, because unknown does not mean resolved.
    pub fn follow(&mut self, snapshot: &Snapshot, is_wanted: impl Fn(&Alert) -> bool) -> Vec<Notice> {
        let mut news = Vec::new();
        let now = snapshot.taken_at;
        let alerts: Vec<&Alert> = snapshot.alerts.iter().filter(|alert| is_wanted(alert)).collect();
        let speakers = self.speakers(&alerts, snapshot);
        let is_spoken_for = |alert: &Alert| {
            alert.incident.as_ref().and_then(|id| speakers.get(id.as_str())).is_some_and(|rule| *rule != alert.rule)
        };
        let is_heard = |alert: &Alert| alert.silenced_until.is_none() && !is_spoken_for(alert);
        let mut told = std::mem::take(&mut self.told);
        for alert in firing(&alerts, &mut told, is_heard) {
            let key = alert.key();
            let is_heard = is_heard(&alert);
            let is_spoken_for = is_spoken_for(&alert);
            let mut incidents = told.get(&key).map(|earlier| earlier.incidents.clone()).unwrap_or_default();
            let causes = incidents_of(&alert, &snapshot.incidents).filter(|incident| {
                let is_news = self.is_by_incident || incidents.is_empty() || incident.is_led_by(&alert.rule);
                is_news && !incidents.contains(&incident.id)
            });
            let causes: Vec<String> = causes.map(|incident| incident.id.clone()).collect();
            let has_new_cause = !causes.is_empty();
            incidents.extend(causes);
            let is_worse = |earlier: &Notice| {
                let has_spread = alert.sale_count > earlier.told.1 && now - earlier.told.0 >= RENOTIFY_GROUP_AFTER;
                alert.level > earlier.severity
                    || has_new_cause
                    || (has_spread && known_rule(&alert.rule).is_ok_and(|rule| !rule.of_backlog))
            };
            let notice = match told.remove(&key) {
                Some(earlier) if !is_worse(&earlier) || !is_heard => Notice { alert, is_spoken_for, ..earlier },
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
                        incidents,
                        is_spoken_for,
                    };
                    news.push(notice.clone());
                    notice
                }
            };
            self.told.insert(key, notice);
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
                self.told.insert(key, notice);
            }
        }
        news
    }

    /// Returns the alerts that were sent, are still firing, and are not silenced.
    pub fn standing(&self) -> impl Iterator<Item = &Notice> {
        self.told.values().filter(|notice| notice.alert.silenced_until.is_none() && !notice.is_spoken_for)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::{
        alerts::policy::Notes,
        diagnosis::Triage,
        snapshot::{Health, SaleView, offer},
    };

    fn seeing(state: &str, value: Option<i64>, silenced_until: Option<DateTime<Utc>>) -> Snapshot {
        let alert = json!({ "rule": "queue_lag", "state": state, "level": "warning", "value": value, "unit": "", "hold_ms": 0, "silenced_until": silenced_until });
        Snapshot { alerts: vec![serde_json::from_value(alert).unwrap()], ..Snapshot::default() }
    }

    /// The rules that are told as lost orders, and then a delay, raise their alerts in a sale that Stockroom runs.
    fn told(is_by_incident: bool, readings: &[(i64, i64)]) -> Vec<Vec<String>> {
        let mut triage = Triage::default();
        let mut notices = Notices::new(is_by_incident);
        let follow = |&(lost, age): &(i64, i64)| {
            let mut snapshot = Snapshot { offers: offer::of_own_sales(), ..Snapshot::default() };
            snapshot.sources.redis.state = Health::Up;
            snapshot.sources.ledger.state = Health::Up;
            let sale = SaleView::unknown("drop".parse().unwrap());
            snapshot.sales.push(SaleView { lost: Some(lost), unpersisted_age_ms: Some(age), ..sale });
            triage.judge(&mut snapshot, &Notes::default());
            let line =
                |notice: Notice| format!("{} {}", notice.alert.rule, notice.resolved_at.map_or("fires", |_| "ends"));
            notices.follow(&snapshot, |_| true).into_iter().map(line).collect()
        };
        readings.iter().map(follow).collect()
    }

    #[test]
    fn people_get_one_page_for_a_cause_and_programs_get_each_alert() {
        let readings = [(3, 1_000), (3, 9_000), (3, 70_000), (0, 0)];
        assert_eq!(told(true, &readings), [vec!["lost fires"], vec![], vec![], vec!["lost ends"]]);
        assert_eq!(told(false, &readings).concat().len(), 5);
    }

    #[test]
    fn an_effect_that_outlasts_its_cause_is_told() {
        assert_eq!(
            told(true, &[(3, 9_000), (0, 9_000)]),
            [vec!["lost fires"], vec!["unpersisted_age fires", "lost ends"]]
        );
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
