//! Groups a snapshot's alerts and findings into incidents, and says what happened and what to do next.

mod backlog;
mod calm;
mod causes;
mod found;
mod losses;
mod processes;
mod stock;
mod stores;
#[cfg(test)]
mod tests;
mod unexplained;

use std::cmp::Reverse;

use chrono::TimeDelta;

use self::causes::Explanation;
use super::{
    alerts::{policy::Notes, tracker::Tracker},
    snapshot::{Alert, Diagnosis, Snapshot, Tone, incident::Incident},
};
use crate::domain::sorting::MergeSort;

const PAST_INCIDENTS: usize = 10;
const PAST_LASTS: TimeDelta = TimeDelta::hours(1);
/// A past incident is repeated in every snapshot, so with more sales than this it stands for the whole system.
const PAST_SALES: usize = 100;

/// Follows alerts and incidents from one snapshot to the next.
#[derive(Debug, Default)]
pub struct Triage {
    alerts: Tracker,
    open: Vec<Incident>,
    /// The latest to end comes first.
    past: Vec<Incident>,
}

impl Triage {
    /// Fills in the snapshot's alerts, its incidents and its diagnosis.
    pub fn judge(&mut self, snapshot: &mut Snapshot, notes: &Notes) {
        snapshot.alerts = self.alerts.evaluate(snapshot, notes);
        let earlier = std::mem::take(&mut self.open);
        diagnose(snapshot, &earlier);
        self.open = snapshot.incidents.clone();
        let now = snapshot.taken_at;
        for mut ended in earlier.into_iter().filter(|incident| has_ended(incident, &self.open)) {
            if ended.diagnosis.sales.len() > PAST_SALES {
                ended.diagnosis = Diagnosis { sale: None, sales: Vec::new(), ..ended.diagnosis };
            }
            self.past.insert(0, Incident { ended_at: Some(now), ..ended });
        }
        self.past.retain(|incident| incident.ended_at.is_some_and(|at| now - at < PAST_LASTS));
        self.past.truncate(PAST_INCIDENTS);
        snapshot.past_incidents = self.past.clone();
    }
}

/// An incident that fired no alert leaves no trace, and nor does one that turned out to be an effect of another.
fn has_ended(incident: &Incident, open: &[Incident]) -> bool {
    incident.rules.first().is_some_and(|rule| {
        !open.iter().any(|other| other.id == incident.id || (other.rules.contains(rule) && !other.is_led_by(rule)))
    })
}

/// Diagnoses another process's snapshot again, to get the text in this one's language.
pub fn reword(snapshot: &mut Snapshot) {
    let earlier = std::mem::take(&mut snapshot.incidents);
    diagnose(snapshot, &earlier);
}

fn incident(Explanation { found, mut rules }: Explanation, snapshot: &Snapshot, earlier: &[Incident]) -> Incident {
    let was_firing_for_another = earlier.iter().any(|incident| incident.is_led_by(rules[0]));
    let earlier = earlier.iter().find(|incident| incident.id == found.id);
    // Two causes can raise the same alert, as lost and unsent orders do. It then counts for both.
    let is_own = |alert: &&Alert| {
        let is_shared = || alert.rule == rules[0] && found.covers(alert.sale.as_ref());
        alert.incident.as_ref().is_some_and(|id| id == found.id || is_shared())
    };
    let alerts: Vec<&Alert> = snapshot.alerts.iter().filter(is_own).collect();
    let heard = alerts.iter().filter(|alert| alert.silenced_until.is_none());
    let tone = heard.map(|alert| Tone::of(alert)).fold(found.diagnosis.tone, Tone::max);
    let starts = alerts.iter().filter(|_| !was_firing_for_another).filter_map(|alert| alert.since);
    let acknowledged_by = alerts.iter().find_map(|alert| alert.acknowledged_by.as_ref());
    let has_fired = |rule: &&str| earlier.is_some_and(|earlier| earlier.rules.iter().any(|fired| fired == rule));
    rules.retain(|rule| has_fired(rule) || alerts.iter().any(|alert| alert.rule == *rule));
    Incident {
        id: found.id.into(),
        diagnosis: Diagnosis { tone, ..found.diagnosis },
        rules: rules.into_iter().map(Into::into).collect(),
        first_seen_at: earlier.map_or_else(|| starts.fold(snapshot.taken_at, Ord::min), |known| known.first_seen_at),
        acknowledged_by: acknowledged_by.or(earlier.and_then(|earlier| earlier.acknowledged_by.as_ref())).cloned(),
        ended_at: None,
    }
}

fn diagnose(snapshot: &mut Snapshot, earlier: &[Incident]) {
    let causes = causes::find(snapshot);
    for alert in snapshot.alerts.iter_mut().filter(|alert| alert.is_firing()) {
        alert.incident = causes.iter().find(|cause| cause.explains(alert)).map(|cause| cause.found.id.into());
    }
    let mut incidents: Vec<Incident> = causes.into_iter().map(|cause| incident(cause, snapshot, earlier)).collect();
    incidents.merge_sort_by_key(|incident| Reverse(incident.diagnosis.tone));
    snapshot.diagnosis = incidents.first().map_or_else(|| calm::diagnose(snapshot), |worst| worst.diagnosis.clone());
    snapshot.incidents = incidents;
}
