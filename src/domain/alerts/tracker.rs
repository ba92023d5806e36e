//! Follows each rule from one snapshot to the next: hold time, hysteresis and acknowledgements.

use std::collections::HashMap;

use super::{
    policy::{Field, Notes},
    rules::{LOST, MS, Measure, ORDERS, RULES, Rule},
};
use crate::domain::{
    Millis,
    ids::SaleId,
    snapshot::{Alert, AlertState, AtRisk, Level, SaleView, Snapshot, offer::Offer},
    text,
};

#[derive(Debug, Default)]
struct Episode {
    above_since: Option<Millis>,
    firing: Option<Level>,
    unknown_since: Option<Millis>,
    /// The time of an acknowledgement whose alert has cleared. It must not apply when the alert fires again.
    spent_ack: Option<Millis>,
}

#[derive(Debug, Default)]
pub struct Tracker(HashMap<(&'static str, Option<SaleId>), Episode>);

/// A level that is firing ends only at four fifths of its threshold, so a value near it does not flap.
fn is_above(value: i64, threshold: Option<i64>, firing: bool) -> bool {
    threshold.is_some_and(|threshold| value > if firing { threshold - threshold / 5 } else { threshold })
}

struct Reading<'a> {
    sale: Option<&'a SaleView>,
    value: Option<i64>,
    now: Millis,
    /// The age of the backlog. On the first reading, it is the only way to know whether the hold time has passed.
    backlog_age: Millis,
}

impl Tracker {
    pub fn evaluate(&mut self, snapshot: &Snapshot, notes: &Notes) -> Vec<Alert> {
        let now = snapshot.taken_at.timestamp_millis();
        let mut alerts = Vec::new();
        let is_gone = snapshot.delisted();
        self.0.retain(|(_, sale), _| !sale.iter().any(&is_gone));
        for rule in RULES.iter().filter(|rule| snapshot.offers(rule.needs)) {
            match rule.measure {
                Measure::System(measure) => {
                    let backlog_age =
                        snapshot.sales.iter().filter_map(|sale| sale.unpersisted_age_ms).max().unwrap_or(0);
                    alerts.push(self.follow(
                        rule,
                        notes,
                        Reading { sale: None, value: measure(snapshot), now, backlog_age },
                    ));
                }
                Measure::Blindness => {
                    let value = Some(self.blind_for(&alerts, snapshot, now));
                    alerts.push(self.follow(rule, notes, Reading { sale: None, value, now, backlog_age: 0 }));
                }
                Measure::Sale(measure) => alerts.extend(snapshot.sales.iter().map(|sale| {
                    let value = measure(sale, &snapshot.sources);
                    let backlog_age = sale.unpersisted_age_ms.unwrap_or(0);
                    self.follow(rule, notes, Reading { sale: Some(sale), value, now, backlog_age })
                })),
            }
        }
        // A journal's lost entries hold many orders each. Without a journal, the orders themselves are counted.
        if !snapshot.offers(Offer::Journal) {
            alerts.iter_mut().filter(|alert| alert.rule == LOST).for_each(|alert| alert.unit = ORDERS.into());
        }
        alerts
    }

    fn blind_for(&self, alerts: &[Alert], snapshot: &Snapshot, now: Millis) -> Millis {
        let since = |alert: &Alert| {
            let rule = RULES.iter().find(|rule| rule.name == alert.rule)?;
            self.0.get(&(rule.name, alert.sale.clone()))?.unknown_since
        };
        alerts.iter().filter(|alert| alert.is_blind(snapshot)).filter_map(since).min().map_or(0, |since| now - since)
    }

    fn follow(&mut self, rule: &'static Rule, notes: &Notes, reading: Reading<'_>) -> Alert {
        let Reading { sale: view, value, now, backlog_age } = reading;
        let sale = view.map(|view| &view.id);
        let mut policy = notes.policy(rule, sale);
        if let Some(owner) =
            view.and_then(|view| view.labels.owner.as_ref()).filter(|_| !notes.names_own_owner(rule, sale))
        {
            policy.owner = Some(owner.clone());
        }
        let key = (rule.name, sale.cloned());
        let head_start = match value {
            _ if !rule.of_backlog || policy.hold == 0 || self.0.contains_key(&key) => 0,
            Some(age) if rule.unit == MS => age - policy.warning.or(policy.critical).unwrap_or(age),
            _ => backlog_age,
        };
        let episode = self.0.entry(key).or_default();
        let level = value.and_then(|value| {
            let critical = is_above(value, policy.critical, episode.firing == Some(Level::Critical));
            let warning = is_above(value, policy.warning, episode.firing.is_some());
            critical.then_some(Level::Critical).or(warning.then_some(Level::Warning))
        });
        let ack = notes.running(rule, sale, Field::Ack, now).map(|found| found.0);
        episode.unknown_since = value.is_none().then(|| episode.unknown_since.unwrap_or(now));
        let state = match (value, level) {
            (None, _) => AlertState::Unknown,
            (_, None) => {
                *episode = Episode { spent_ack: ack.map(|ack| ack.at), ..Episode::default() };
                AlertState::Ok
            }
            _ if now - *episode.above_since.get_or_insert(now - head_start) < policy.hold => AlertState::Pending,
            _ => {
                episode.firing = level;
                AlertState::Firing
            }
        };
        let level = level.unwrap_or(if policy.warning.is_some() { Level::Warning } else { Level::Critical });
        Alert {
            rule: rule.name.into(),
            sale: sale.cloned(),
            state,
            level,
            value,
            threshold: if level == Level::Warning { policy.warning } else { policy.critical },
            unit: rule.unit.into(),
            warning: policy.warning,
            critical: policy.critical,
            hold_ms: policy.hold,
            since: episode.above_since.map(text::time),
            owner: policy.owner,
            at_risk: view
                .filter(|_| state >= AlertState::Pending)
                .map(|view| AtRisk::of((rule.at_risk)(view), &view.labels))
                .unwrap_or_default(),
            incident: None,
            sale_count: None,
            sales: Vec::new(),
            acknowledged_by: ack.filter(|ack| episode.spent_ack != Some(ack.at)).map(|ack| ack.by.clone()),
            silenced_until: notes.running(rule, sale, Field::Silence, now).map(|found| text::time(found.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use AlertState::*;

    use super::*;
    use crate::domain::alerts::{
        policy::{AlertSetting, Note, Subject},
        rules::known_rule,
    };

    fn follow(notes: &Notes, readings: &[(Millis, Option<i64>)]) -> Vec<Alert> {
        let mut tracker = Tracker::default();
        let rule = known_rule("queue_lag").unwrap();
        let step = |&(now, value)| tracker.follow(rule, notes, Reading { sale: None, value, now, backlog_age: 0 });
        readings.iter().map(step).collect()
    }

    fn states(readings: &[(Millis, Option<i64>)]) -> Vec<AlertState> {
        follow(&Notes::default(), readings).iter().map(|alert| alert.state).collect()
    }

    #[test]
    fn a_spike_shorter_than_the_hold_never_fires() {
        assert_eq!(states(&[(0, Some(9_000)), (2_000, Some(0)), (4_000, Some(9_000))]), [Pending, Ok, Pending]);
    }

    #[test]
    fn a_value_near_the_threshold_does_not_flap() {
        let readings = [(0, Some(5_001)), (3_000, Some(5_001)), (4_000, Some(4_900)), (5_000, Some(4_000))];
        assert_eq!(states(&readings), [Pending, Firing, Firing, Ok]);
    }

    #[test]
    fn missing_data_is_unknown_and_does_not_restart_the_hold() {
        assert_eq!(states(&[(0, Some(9_000)), (2_000, None), (3_000, Some(9_000))]), [Pending, Unknown, Firing]);
    }

    #[test]
    fn a_first_reading_of_an_age_counts_its_time_above_the_threshold() {
        let notes = Notes::new(&[AlertSetting::read("unpersisted_age.hold", "2s").unwrap()], []);
        let rule = known_rule("unpersisted_age").unwrap();
        let first = |age| {
            Tracker::default()
                .follow(rule, &notes, Reading { sale: None, value: Some(age), now: 0, backlog_age: age })
                .state
        };
        assert_eq!([6_000, 7_000].map(first), [Pending, Firing]);
    }

    #[test]
    fn the_level_rises_with_the_value() {
        let alerts = follow(&Notes::default(), &[(0, Some(9_000)), (3_000, Some(200_000)), (4_000, Some(9_000))]);
        assert_eq!(
            alerts.iter().map(|a| a.level).collect::<Vec<_>>(),
            [Level::Warning, Level::Critical, Level::Warning]
        );
    }

    #[test]
    fn an_acknowledgement_does_not_cover_the_next_episode() {
        let subject = Subject { sale: None, rule: "queue_lag".into(), field: Field::Ack };
        let notes = Notes::new(&[], &[Note { subject, value: "99000".into(), by: "op".into(), at: 1 }]);
        let alerts = follow(&notes, &[(0, Some(9_000)), (1_000, Some(0)), (2_000, Some(9_000))]);
        assert_eq!(alerts.iter().map(|a| a.acknowledged_by.is_some()).collect::<Vec<_>>(), [true, false, false]);
    }
}
