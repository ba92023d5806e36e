//! Describes actions, incidents and findings in sentences for the report.

use chrono::{DateTime, Utc};

use super::{
    document::{Row, Section, row, section, when},
    incidents::{Fired, Incident},
};
use crate::{
    actions::{
        Action,
        kinds::{Ack, Reconcile},
    },
    domain::{
        accountability::{lifecycle::Outcome, preview::Change, team::SYSTEM},
        alerts::{
            episodes::Episode,
            rules::{MS, known_rule, label},
        },
        drift::{case::Case, finding::Finding},
        sale::rules,
        snapshot::{Level, Tone, incident},
        text::{
            self, count,
            language::{phrase, say, tr},
            local_time,
            sentence::Sentence,
        },
    },
    records::audit::{Operation, Repeat},
};

const CHANGES_SHOWN: usize = 4;

fn shown(value: &Sentence) -> Option<String> {
    let value = value.to_string();
    let is_set = !["", "-", "none"].contains(&value.as_str());
    is_set.then(|| text::parse_time(&value).map_or(value, |at| local_time(text::time(at))))
}

fn subject(key: &str) -> String {
    let mut parts = key.split('.');
    match (parts.next(), parts.next().and_then(|rule| known_rule(rule).ok()), parts.next()) {
        (Some("alert"), Some(rule), Some(field)) => {
            let rule = say(rule.label);
            match field {
                "warning" => tr!("the warning on {rule}", rule),
                "critical" => tr!("the critical threshold of {rule}", rule),
                "hold" => tr!("the hold time of {rule}", rule),
                _ => tr!("the owner of {rule}", rule),
            }
        }
        _ => rules::name_of(key).unwrap_or(key).into(),
    }
}

/// Describes a change, or returns `None` if nothing changes.
fn sentence_of(change: &Change) -> Option<String> {
    let what = subject(&change.what.to_string());
    let what = change.sale.as_ref().map_or(what.clone(), |sale| tr!("{what} of {sale}", what, sale));
    Some(match (shown(&change.before), shown(&change.after)) {
        (Some(before), Some(after)) if before != after => {
            tr!("Changes {what} from {before} to {after}.", what, before, after)
        }
        (None, Some(after)) => tr!("Sets {what} to {after}.", what, after),
        (Some(before), None) => tr!("Clears {what}, which was {before}.", what, before),
        _ => return None,
    })
}

/// Describes an action's changes. One on many sales is described by its notes, as its changes would fill pages.
fn changes(action: &Operation) -> Vec<String> {
    let preview = action.preview();
    let is_notified = |change: &Change| change.what.english() != "new";
    let all: Vec<String> = preview.changes().filter(is_notified).filter_map(|change| sentence_of(&change)).collect();
    let mut told = all[..all.len().min(CHANGES_SHOWN)].join(" ");
    if all.len() > CHANGES_SHOWN {
        told += &tr!(" There are more changes.");
    }
    let is_wide = action.detail.sales.is_some() && all.len() > CHANGES_SHOWN;
    let notes = preview.notes().take(if is_wide { 1 } else { usize::MAX }).map(|note| note.to_string());
    (!is_wide).then_some(told).into_iter().chain(notes).collect()
}

pub fn action_row(action: &Operation) -> Row {
    let mut what = vec![format!("#{} {}", action.seq, action.title())];
    what.extend((!action.heading.reason.is_empty()).then(|| tr!("Reason: {reason}", reason = action.heading.reason)));
    what.extend(changes(action));
    let mut who = vec![action.author()];
    if let (Some(by), Some(at), Some(reason)) = (&action.approved_by, action.approved_at, &action.approval_reason) {
        who.push(tr!("Approved by {by} at {at}: {reason}", by, at = when(at)[0], reason));
    }
    let repeat = |again: &Repeat| {
        tr!("Repeated by {by} at {at}: {reason}", by = again.by, at = when(again.at)[0], reason = again.reason)
    };
    who.extend(action.repeats.iter().map(repeat));
    let (tone, outcome) = match action.outcome {
        Outcome::Done => (None, tr!("Done")),
        Outcome::Refused => (Some(Tone::Warning), tr!("Refused")),
        Outcome::AwaitingApproval => (Some(Tone::Warning), tr!("Waiting for approval")),
        Outcome::Partial => (Some(Tone::Critical), tr!("Partly done")),
        Outcome::Failed => (Some(Tone::Critical), tr!("Failed")),
        Outcome::InDoubt => (Some(Tone::Critical), tr!("In doubt")),
    };
    let emergency = action.emergency.iter().map(|why| tr!("EMERGENCY, with no second person: {why}", why));
    let outcome = emergency.chain([outcome, action.summary().to_string()]).collect();
    row(action.emergency.as_ref().map_or(tone, |_| Some(Tone::Critical)), [when(action.at), what, who, outcome])
}

/// Describes an alert episode's peak and level, and what was at risk.
fn severity(episode: &Episode) -> String {
    let peak = if episode.unit == MS { text::span(episode.peak) } else { count(episode.peak) };
    let level = if episode.level == Level::Critical { tr!("critical") } else { tr!("warning") };
    let at_risk = episode.at_risk.shown().map(|risk| tr!(", with {risk} at risk", risk)).unwrap_or_default();
    tr!("Peak {peak}, {level}", peak, level) + &at_risk
}

fn ending(episode: &Episode) -> Vec<String> {
    match episode.resolved_at {
        Some(at) => vec![tr!("Resolved after {span}", span = text::span((at - episode.fired_at).num_milliseconds()))],
        None => vec![tr!("Not seen to resolve"), tr!("Still firing at {at}", at = local_time(episode.last_seen_at))],
    }
}

fn incident_row(incident: &Incident, actions: &[Operation]) -> Row {
    let Fired { episode, sales } = &incident.whole;
    let place = match sales.as_slice() {
        [] => tr!("the whole system"),
        [only] => only.to_string(),
        many => text::sales(many.len()).to_string(),
    };
    let label = |episode: &Episode| label(&episode.rule, &episode.unit).to_owned();
    let title = episode.incident.as_deref().and_then(incident::title).map_or_else(|| label(episode), Into::into);
    let mut what = vec![tr!("{label}, in {place}", label = title, place)];
    let alert = |Fired { episode, .. }: &Fired| {
        format!("{}. {}", tr!("Alert: {label}", label = label(episode)), severity(episode))
    };
    what.extend(incident.alerts.iter().map(alert));
    what.extend(
        (!incident.findings.is_empty()).then(|| tr!("Findings: {ids}", ids = text::some_of(&incident.findings))),
    );

    let after = |at: DateTime<Utc>| text::span((at - episode.fired_at).num_milliseconds());
    let acknowledged = episode.acknowledged_at.zip(episode.acknowledged_by.as_ref());
    let mut response =
        vec![acknowledged.map_or(tr!("Not acknowledged"), |(at, by)| {
            tr!("Acknowledged after {span} by {by}", span = after(at), by)
        })];
    let own = actions.iter().filter(|action| incident.actions.contains(&action.seq));
    response.extend(own.filter(|action| action.heading.action != Ack::NAME).map(|action| {
        tr!(
            "After {span}, {by} ran {name} (#{seq}). {result}",
            span = after(action.acted_at()),
            by = action.heading.operator,
            name = action.heading.action,
            seq = action.seq,
            result = action.summary()
        )
    }));
    row(Some(episode.level.into()), [when(episode.fired_at), what, response, ending(episode)])
}

pub fn incidents(incidents: &[Incident], actions: &[Operation]) -> Section {
    let about = match incidents.len() {
        0 => tr!("No keeper, watch or console saw an alert."),
        _ => tr!("Each row is one cause, with the alerts that a keeper, a watch or a console saw."),
    };
    let headings = [phrase!("When"), phrase!("What"), phrase!("Response"), phrase!("Outcome")];
    let rows = incidents.iter().map(|incident| incident_row(incident, actions)).collect();
    section("incidents", phrase!("Incidents"), vec![about], &headings, rows)
}

/// Returns a finding's description and its cause.
pub fn finding(finding: &Finding) -> [String; 2] {
    let place = finding.bucket.map(|bucket| tr!(", bucket {bucket}", bucket)).unwrap_or_default();
    [format!("{}, {}{place}", finding.kind.name(), text::units(finding.units)), finding.cause().to_string()]
}

pub fn signing(case: &Case) -> Vec<String> {
    case.signed_off.as_ref().map_or(vec![tr!("Not signed off")], |signing| {
        let by = if signing.verified { signing.by.clone() } else { tr!("{name} (unverified)", name = signing.by) };
        vec![by, local_time(signing.at), signing.reason.clone()]
    })
}

/// Whether it is the keeper's own reconciliation, of which there are many.
pub fn is_routine(action: &Operation) -> bool {
    (action.heading.operator.as_str(), action.heading.action.as_str(), action.outcome)
        == (SYSTEM, Reconcile::NAME, Outcome::Done)
}
