//! Groups the alerts that a report found by their cause, with the findings and the actions that belong to each.

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::{
    actions::responses_to,
    domain::{
        Millis,
        accountability::team::SYSTEM,
        alerts::{
            episodes::Episode,
            rules::{LOST, MS, RULES},
        },
        drift::{case::Case, finding::Origin},
        ids::SaleId,
        sorting::MergeSort,
    },
    records::audit::Operation,
};

/// The rules that fire for a finding about the stock.
const OF_STOCK: [&str; 4] = ["halted", "oversold", "drift", "stock_missing"];

/// One rule that fired for any number of sales in one stretch of time.
#[derive(Debug, Clone, Serialize)]
pub struct Fired {
    #[serde(flatten)]
    pub episode: Episode,
    /// The affected sales. It is empty for a system-wide alert.
    pub sales: Vec<SaleId>,
}

/// One cause, from its first alert until its last cleared.
#[derive(Debug, Serialize)]
pub struct Incident {
    /// The rule and the peak of the alert that measured the cause, with the level, the times and the sales of all.
    #[serde(flatten)]
    pub whole: Fired,
    pub alerts: Vec<Fired>,
    /// The ids of the findings, and the audit records of the actions, oldest first.
    pub findings: Vec<String>,
    pub actions: Vec<i64>,
    /// The first acknowledgement, or else the first action by a person while it lasted.
    pub noticed_by: Option<String>,
    pub notice_ms: Option<Millis>,
    pub cure_ms: Option<Millis>,
}

impl Fired {
    fn end(&self) -> DateTime<Utc> {
        self.episode.resolved_at.unwrap_or(self.episode.last_seen_at)
    }

    /// An alert that an earlier release recorded names no incident, and so stands for its own.
    fn cause(&self) -> &str {
        self.episode.incident.as_ref().unwrap_or(&self.episode.rule)
    }

    /// Takes in the other's level and times.
    fn widen(&mut self, other: &Episode) {
        let own = &mut self.episode;
        own.level = own.level.max(other.level);
        own.fired_at = own.fired_at.min(other.fired_at);
        own.last_seen_at = own.last_seen_at.max(other.last_seen_at);
        own.resolved_at = own.resolved_at.zip(other.resolved_at).map(|(a, b)| a.max(b));
        if other.acknowledged_at.is_some_and(|at| own.acknowledged_at.is_none_or(|first| at < first)) {
            own.acknowledged_at = other.acknowledged_at;
            own.acknowledged_by = other.acknowledged_by.clone();
        }
    }

    /// Adds the same rule's alert for one more sale.
    fn take_in(&mut self, other: &Episode) {
        self.widen(other);
        let own = &mut self.episode;
        let is_new = other.sale.as_ref().is_some_and(|sale| !self.sales.contains(sale));
        own.peak = if is_new && own.unit != MS { own.peak + other.peak } else { own.peak.max(other.peak) };
        own.at_risk = if is_new { own.at_risk.plus(other.at_risk) } else { own.at_risk };
        self.sales.extend(other.sale.clone().filter(|_| is_new));
    }
}

fn by_rule(episodes: &[Episode]) -> Vec<Fired> {
    let mut all: Vec<Fired> = Vec::new();
    for episode in episodes {
        let is_alike =
            |open: &&mut Fired| (&open.episode.rule, &open.episode.incident) == (&episode.rule, &episode.incident);
        match all.iter_mut().rfind(is_alike).filter(|open| episode.fired_at <= open.end()) {
            Some(open) => open.take_in(episode),
            None => all.push(Fired {
                sales: Vec::from_iter(episode.sale.clone()),
                episode: Episode { sale: None, ..episode.clone() },
            }),
        }
    }
    all.iter_mut().for_each(|fired| fired.sales.merge_sort_by(SaleId::natural));
    all
}

impl Incident {
    fn of(mut alerts: Vec<Fired>, cases: &[Case], actions: &[Operation]) -> Option<Self> {
        let gravity = |fired: &Fired| RULES.iter().position(|rule| rule.name == fired.episode.rule);
        alerts.merge_sort_by_key(|fired| (fired.episode.is_effect, gravity(fired)));
        let mut whole = alerts.first()?.clone();
        alerts.iter().for_each(|fired| whole.widen(&fired.episode));
        whole.sales = alerts.iter().flat_map(|fired| fired.sales.clone()).collect();
        whole.sales.merge_sort_by(SaleId::natural);
        whole.sales.dedup();

        let episode = &whole.episode;
        let rules: Vec<String> = alerts.iter().map(|fired| fired.episode.rule.clone()).collect();
        let is_response = responses_to(&whole.sales, &rules, episode.fired_at..=whole.end());
        let responses: Vec<&Operation> = actions.iter().filter(|action| is_response(action)).collect();
        drop(is_response);
        let by_person = responses.iter().find(|action| action.heading.operator != SYSTEM);
        let acted = by_person.map(|action| (action.at.max(episode.fired_at), action.heading.operator.clone()));
        let noticed = [episode.acknowledged_at.zip(episode.acknowledged_by.clone()), acted].into_iter().flatten().min();
        let after = |at: DateTime<Utc>| (at - episode.fired_at).num_milliseconds();
        let is_own = |case: &&Case| {
            let is_its_kind = match case.finding.origin {
                Origin::LostMessages => episode.rule == LOST,
                _ => OF_STOCK.contains(&episode.rule.as_str()),
            };
            is_its_kind
                && case.found_at <= whole.end()
                && case.last_seen_at >= episode.fired_at
                && (whole.sales.is_empty() || whole.sales.iter().any(|sale| sale.as_str() == case.sale))
        };
        Some(Self {
            findings: cases.iter().filter(is_own).map(|case| case.id.clone()).collect(),
            actions: responses.iter().map(|action| action.seq).collect(),
            notice_ms: noticed.as_ref().map(|(at, _)| after(*at)),
            noticed_by: noticed.map(|(_, by)| by),
            cure_ms: episode.resolved_at.map(after),
            whole,
            alerts,
        })
    }
}

/// `episodes` are in order of firing.
pub fn group(episodes: &[Episode], cases: &[Case], actions: &[Operation]) -> Vec<Incident> {
    let mut groups: Vec<Vec<Fired>> = Vec::new();
    for fired in by_rule(episodes) {
        let overlaps = |other: &Fired| other.cause() == fired.cause() && fired.episode.fired_at <= other.end();
        match groups.iter_mut().rfind(|group| group.iter().any(overlaps)) {
            Some(group) => group.push(fired),
            None => groups.push(vec![fired]),
        }
    }
    groups.into_iter().filter_map(|alerts| Incident::of(alerts, cases, actions)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::text;

    fn episode(rule: &str, incident: Option<&str>, is_effect: bool, [from, to]: [i64; 2]) -> Episode {
        let [from, to] = [from, to].map(|second| text::time(second * 1_000));
        let episode = json!({ "rule": rule, "sale": "drop", "level": "warning", "peak": 1, "unit": "", "fired_at": from,
            "last_seen_at": to, "resolved_at": to, "incident": incident, "is_effect": is_effect });
        serde_json::from_value(episode).unwrap()
    }

    fn rules(episodes: &[Episode]) -> Vec<(String, usize, Option<Millis>)> {
        let brief = |one: Incident| (one.whole.episode.rule, one.alerts.len(), one.cure_ms);
        group(episodes, &[], &[]).into_iter().map(brief).collect()
    }

    #[test]
    fn a_cause_and_its_effects_are_one_incident_and_another_cause_is_another() {
        let episodes = [
            episode("unpersisted_age", Some("lost_orders"), true, [1, 21]),
            episode("lost", Some("lost_orders"), false, [2, 20]),
            episode("drift", Some("redis_edited"), false, [3, 9]),
            episode("outbox_age", Some("lost_orders"), true, [11, 20]),
            episode("lost", Some("lost_orders"), false, [40, 41]),
        ];
        let wanted = [("lost", 3, 20_000), ("drift", 1, 6_000), ("lost", 1, 1_000)];
        assert_eq!(rules(&episodes), wanted.map(|(rule, alerts, ms)| (rule.into(), alerts, Some(ms))));
    }

    #[test]
    fn the_alerts_of_an_earlier_release_stay_apart() {
        assert_eq!(rules(&[episode("lost", None, false, [1, 5]), episode("drift", None, false, [2, 5])]).len(), 2);
    }
}
