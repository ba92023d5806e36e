//! What the report on a sale and the report on an event have in common, and how each gets its headline.

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{sources::Sources, timeline::Timeline};
use crate::{
    actions::{Changes, Request},
    domain::{
        accountability::{lifecycle::Outcome, team::Team},
        drift::finding::Verdict,
        snapshot::Tone,
        text::{self, language::tr},
    },
    records::audit::{Operation, Verification},
};

const FORMAT_VERSION: u32 = 1;

/// The data that a report is made from. The JSON format serializes it directly.
#[derive(Debug, Serialize, derive_more::Deref)]
pub struct Account<T> {
    pub version: u32,
    pub environment: Option<String>,
    pub made_at: DateTime<Utc>,
    /// The worst verdict of the reconciliations. `tone` and `headline` also reflect the audit check and open items.
    pub verdict: Verdict,
    pub tone: Tone,
    pub headline: String,
    pub concerns: Vec<String>,
    /// Notes on the sources that were not available to the report.
    pub notes: Vec<String>,
    #[deref]
    #[serde(flatten)]
    pub subject: T,
    pub actions: Vec<Operation>,
    pub team: Team,
    #[serde(rename = "course")]
    pub timeline: Option<Timeline>,
    pub audit: Option<Verification>,
    /// The audit checkpoint. It comes last in every format, so that text from a user cannot be mistaken for it.
    pub checkpoint: Option<String>,
}

/// What the reconciliations of a report's sales came to.
pub struct Checks {
    pub verdict: Verdict,
    pub is_estimate: bool,
    /// How many findings nobody has signed off.
    pub open: usize,
    /// The last audit record that changed a sale's stock after the sale was reconciled.
    pub outdated_by: Option<i64>,
}

/// Finds the last action that changed stock, among those that `is_after_check` accepts.
pub fn last_change(actions: &[Operation], is_after_check: impl Fn(&Operation) -> bool) -> Option<i64> {
    let changes_stock = |action: &Operation| {
        action.took_effect() && Request::changes_of(&action.heading.action) == Some(Changes::Stock)
    };
    actions.iter().rfind(|action| changes_stock(action) && is_after_check(action)).map(|action| action.seq)
}

/// Lists what a reviewer should look into.
fn concerns(checks: &Checks, actions: &[Operation], audit: Option<&Verification>) -> Vec<String> {
    let mut concerns = Vec::from_iter(audit.filter(|audit| !audit.intact).map(Verification::summary));
    for action in actions {
        let (seq, title, by, at) = (action.seq, action.title(), action.author(), text::local_time(action.at));
        let overridden = |why: &String| {
            tr!("EMERGENCY override by {by} at {at} (record {seq}): {title}. Why: {why}", by, at, seq, title, why)
        };
        concerns.extend(action.emergency.as_ref().map(overridden));
        match action.outcome {
            Outcome::InDoubt => concerns.push(tr!("Record {seq} has no outcome: {title}.", seq, title)),
            Outcome::Partial => concerns.push(tr!("Record {seq} was only partly carried out: {title}.", seq, title)),
            _ => {}
        }
    }
    concerns.extend((checks.open > 0).then(|| tr!("Findings that nobody has signed off: {open}.", open = checks.open)));
    concerns.extend(checks.outdated_by.map(|seq| tr!("Record {seq} came after the books were checked.", seq)));
    concerns
}

impl<T> Account<T> {
    pub fn new(subject: T, checks: &Checks, actions: Vec<Operation>, sources: Sources) -> Self {
        let Sources { audit_view, audit, notes, timeline, .. } = sources;
        let is_broken = audit.as_ref().is_some_and(|audit| !audit.intact);
        let concerns = concerns(checks, &actions, audit.as_ref());
        let estimate = if checks.is_estimate { tr!(", by estimate") } else { String::new() };
        let (tone, headline) = match checks.verdict {
            Verdict::Drift => (Tone::Critical, tr!("The books do not balance{estimate}.", estimate)),
            _ if is_broken => (Tone::Critical, tr!("The audit log failed verification.")),
            Verdict::Incomplete => (Tone::Warning, tr!("The books have not been checked in full.")),
            Verdict::Balanced if concerns.is_empty() => (Tone::Ok, tr!("The books balance{estimate}.", estimate)),
            Verdict::Balanced => (Tone::Warning, tr!("The books balance{estimate}, with matters to note.", estimate)),
        };
        Self {
            version: FORMAT_VERSION,
            environment: audit_view.environment,
            made_at: Utc::now(),
            verdict: checks.verdict,
            tone,
            headline,
            concerns,
            notes,
            subject,
            actions,
            team: audit_view.team,
            timeline,
            audit,
            checkpoint: (audit_view.head.seq > 0 && !is_broken).then(|| audit_view.head.to_string()),
        }
    }
}
