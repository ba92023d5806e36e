//! Each alert from when it fires until it clears, as one observer saw it.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::rules::LOST;
use crate::domain::{
    ids::SaleId,
    snapshot::{
        Alert, AlertKey, AlertState, AtRisk, Level, Snapshot,
        incident::{BACKLOG, LOST_ORDERS, UNSENT_ORDERS},
    },
    sorting::MergeSort,
};

/// An unchanged episode is reported this often, so that little is lost if its observer stops.
const REPORT_EVERY: TimeDelta = TimeDelta::seconds(10);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    pub rule: String,
    pub sale: Option<SaleId>,
    /// The highest level that the alert reached.
    pub level: Level,
    pub peak: i64,
    pub unit: String,
    /// The most that was at risk during the episode.
    #[serde(flatten)]
    pub at_risk: AtRisk,
    pub fired_at: DateTime<Utc>,
    pub last_seen_at: DateTime<Utc>,
    pub acknowledged_at: Option<DateTime<Utc>>,
    pub acknowledged_by: Option<String>,
    /// None if it still fires, or if nobody was watching when it cleared.
    pub resolved_at: Option<DateTime<Utc>>,
    /// The id of the incident that it belonged to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    /// Whether it measured an effect of that incident, and not its cause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_effect: bool,
}

#[derive(Default)]
pub struct Episodes(BTreeMap<Subject, Episode>);

/// An alert, and whether the episode is about unsent orders. They raise the same alert as dropped ones, for another cause.
pub type Subject = (AlertKey, bool);

impl Episodes {
    /// Returns the episodes that changed or are due to be reported again.
    pub fn follow(&mut self, snapshot: &Snapshot) -> Vec<Episode> {
        let now = snapshot.taken_at;
        let is_gone = snapshot.delisted();
        // Delisting a sale fixes nothing, so its episodes do not count as resolved.
        let gone = self.0.extract_if(.., |((_, sale), _), _| sale.iter().any(&is_gone));
        let mut news: Vec<Episode> = gone.map(|(_, episode)| Episode { last_seen_at: now, ..episode }).collect();
        for alert in &snapshot.alerts {
            if !alert.is_firing() && self.0.is_empty() {
                continue;
            }
            let causes = if alert.rule == LOST { &[false, true][..] } else { &[false] };
            news.extend(causes.iter().filter_map(|is_unsent| self.follow_one(alert, *is_unsent, snapshot)));
        }
        news
    }

    fn follow_one(&mut self, alert: &Alert, is_unsent: bool, snapshot: &Snapshot) -> Option<Episode> {
        let now = snapshot.taken_at;
        let sale = alert.sale.as_ref().filter(|_| alert.rule == LOST && alert.is_firing());
        let losses = sale.and_then(|sale| snapshot.sale(sale)).map_or(&[][..], |sale| &sale.losses);
        let has_cause = match losses {
            [] => !is_unsent || !alert.is_firing(),
            _ => losses.iter().any(|finding| finding.is_unsent == is_unsent),
        };
        let key = (alert.key(), is_unsent);
        if alert.state == AlertState::Ok || !has_cause {
            return self.0.remove(&key).map(|episode| Episode { last_seen_at: now, resolved_at: Some(now), ..episode });
        }
        let seen = Episode {
            rule: alert.rule.clone(),
            sale: alert.sale.clone(),
            level: if alert.is_firing() { alert.level } else { Level::Warning },
            peak: alert.value.unwrap_or(0),
            unit: alert.unit.clone(),
            at_risk: alert.at_risk,
            fired_at: now,
            last_seen_at: now,
            acknowledged_at: alert.acknowledged_by.as_ref().map(|_| now),
            acknowledged_by: alert.acknowledged_by.clone(),
            resolved_at: None,
            incident: match losses {
                [] => alert.incident.clone(),
                _ => Some(if is_unsent { UNSENT_ORDERS } else { LOST_ORDERS }.into()),
            },
            is_effect: snapshot.incident_of(alert).is_some_and(|incident| !incident.is_led_by(&alert.rule)),
        };
        let Some(episode) = self.0.get_mut(&key) else {
            return alert.is_firing().then(|| self.0.entry(key).or_insert(seen).clone());
        };
        let before = episode.clone();
        episode.absorb(seen);
        let is_news = (episode.level, episode.acknowledged_at) != (before.level, before.acknowledged_at)
            || episode.incident != before.incident;
        if is_news || now - before.last_seen_at >= REPORT_EVERY {
            return Some(episode.clone());
        }
        episode.last_seen_at = before.last_seen_at;
        None
    }
}

impl Episode {
    pub fn subject(&self) -> Subject {
        ((self.rule.clone(), self.sale.clone()), self.incident.as_deref() == Some(UNSENT_ORDERS))
    }

    fn absorb(&mut self, later: Self) {
        (self.level, self.peak) = (self.level.max(later.level), self.peak.max(later.peak));
        if later.acknowledged_at.is_some_and(|at| self.acknowledged_at.is_none_or(|first| at < first)) {
            (self.acknowledged_at, self.acknowledged_by) = (later.acknowledged_at, later.acknowledged_by);
        }
        if later.at_risk.units_at_risk > self.at_risk.units_at_risk {
            self.at_risk = later.at_risk;
        }
        // An alert can fire before its cause is known, and outlast it. It stays with the cause.
        let is_explained =
            later.is_effect && (later.incident.as_deref() != Some(BACKLOG) || later.incident == self.incident);
        if later.incident.is_some() && (!self.is_effect || is_explained) {
            self.incident = later.incident;
            self.is_effect = later.is_effect;
        }
        self.resolved_at = self.resolved_at.max(later.resolved_at);
        self.last_seen_at = self.last_seen_at.max(later.last_seen_at);
    }
}

/// Joins what several observers saw of the same episode. The result is in order of firing.
pub fn merge(mut all: Vec<Episode>) -> Vec<Episode> {
    all.sort_by_cached_key(|episode| (episode.subject(), episode.fired_at));
    let mut merged: Vec<Episode> = Vec::new();
    for episode in all {
        let end = |last: &Episode| last.resolved_at.unwrap_or(last.last_seen_at + REPORT_EVERY * 2);
        match merged.last_mut() {
            Some(last) if last.subject() == episode.subject() && episode.fired_at <= end(last) => last.absorb(episode),
            _ => merged.push(episode),
        }
    }
    merged.merge_sort_by_key(|episode| episode.fired_at);
    merged
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        alerts::{policy::Notes, tracker::Tracker},
        snapshot::{Health, Source, offer},
        text,
    };

    /// The episodes that an observer reports, given pairs of a second and a count of set-aside messages.
    fn observed(readings: &[(i64, Option<i64>)]) -> Vec<Episode> {
        let mut episodes = Episodes::default();
        let mut tracker = Tracker::default();
        let mut follow = |&(second, set_aside): &(i64, Option<i64>)| {
            let taken_at = text::time(second * 1_000);
            let offers = offer::of_own_sales();
            let mut snapshot = Snapshot { taken_at, offers, set_aside, ..Snapshot::default() };
            snapshot.sources.ledger = Source { state: Health::Up, ..Source::default() };
            snapshot.alerts = tracker.evaluate(&snapshot, &Notes::default());
            episodes.follow(&snapshot)
        };
        readings.iter().flat_map(&mut follow).collect()
    }

    fn spans(all: Vec<Episode>) -> Vec<(i64, Option<i64>, i64)> {
        let brief = |e: &Episode| (e.fired_at.timestamp(), e.resolved_at.map(|at| at.timestamp()), e.peak);
        merge(all).iter().map(brief).collect()
    }

    #[test]
    fn a_missing_reading_does_not_end_an_episode() {
        let readings = [(0, Some(0)), (1, Some(2)), (2, None), (3, Some(7)), (4, Some(0)), (6, Some(1))];
        assert_eq!(spans(observed(&readings)), [(1, Some(4), 7), (6, None, 1)]);
    }

    #[test]
    fn two_observers_of_one_episode_give_one() {
        let left_early = observed(&[(1, Some(2))]);
        let came_late = observed(&[(5, Some(3)), (9, Some(0))]);
        assert_eq!(spans([left_early, came_late].concat()), [(1, Some(9), 3)]);
    }
}
