//! The data sources that all reports use, and how they are evaluated.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;

use super::timeline::Timeline;
use crate::{
    actions::{Changes, Request, kinds::Reconcile, plan_each, verify_audit},
    domain::{
        accountability::lifecycle::Outcome,
        alerts::episodes::Episode,
        drift::finding::{Occasion, Report, Verdict},
        ids::SaleId,
        snapshot::Tone,
        text::{self, language::tr},
    },
    records::{
        audit::{AuditView, Operation, Verification},
        recorder::Recording,
    },
    system::Stores,
};

const KEPT_REPORTS: u32 = 100;

#[derive(Default)]
pub struct Sources {
    /// A sale's reports are newest first, and operations oldest first.
    pub audit_view: AuditView,
    pub episodes: Vec<Episode>,
    pub audit: Option<Verification>,
    pub notes: Vec<String>,
}

/// Returns reports, newest first, up to the first with a verdict. Also returns why a fresh check failed, if it did.
async fn reports(stores: &Stores, sale: &SaleId, kept: bool) -> Result<(Vec<Report>, Option<String>)> {
    let mut reports = Vec::new();
    let mut note = None;
    if !kept {
        match (Reconcile { sale: sale.clone(), occasion: Occasion::Manual }).unrecorded(stores).await {
            Ok(done) => reports.push(serde_json::from_value::<Report>(done.result)?),
            Err(error) => note = Some(tr!("The books could not be checked now: {error}", error = format!("{error:#}"))),
        }
    }
    if reports.iter().all(|report| report.verdict == Verdict::Incomplete) {
        let earlier = stores.monitoring.reports(Some(sale), KEPT_REPORTS).await?;
        if earlier.is_empty() {
            stores.system.require_sale(sale).await?;
        }
        let judged = earlier.iter().position(|report| report.verdict != Verdict::Incomplete);
        reports.extend(earlier.into_iter().take(judged.unwrap_or(0) + 1));
    }
    Ok((reports, note))
}

impl Sources {
    pub async fn in_stores(
        stores: &Stores,
        sales: &[SaleId],
        recording: Option<&Recording>,
        kept: bool,
    ) -> Result<Self> {
        let found = match sales {
            [only] => vec![reports(stores, only, kept).await?],
            _ => plan_each(sales.iter().map(|sale| (sale, reports(stores, sale, kept).boxed())).collect()).await?,
        };
        let notes = Vec::from_iter(found.iter().find_map(|(_, note)| note.clone()));
        let audit = verify_audit(stores, &recording.map(Recording::checkpoints).unwrap_or_default()).await?;
        let audit_view = AuditView {
            environment: stores.config.environment.name.clone(),
            head: audit.checkpoint(),
            team: stores.team().await?,
            operations: stores.audit.list(None).await?.into_iter().map(Arc::new).collect(),
            reports: found.into_iter().flat_map(|(reports, _)| reports).map(Arc::new).collect(),
            cases: stores.audit.cases().await?,
        };
        Ok(Self { audit_view, episodes: stores.monitoring.episodes(sales).await?, audit: Some(audit), notes })
    }

    pub fn in_recording(recording: &Recording, why: String) -> Self {
        let mut audit_view = recording.whole_audit_view();
        audit_view.operations.reverse();
        Self {
            audit_view,
            notes: vec![tr!("Everything here is from the recording alone: {why}.", why)],
            ..Self::default()
        }
    }

    /// Adds the recording's alerts, and returns the timeline if there is one to draw.
    pub fn with_timeline(&mut self, recording: Option<&Recording>, timeline: Option<Timeline>) -> Option<Timeline> {
        self.episodes.extend(timeline.iter().flat_map(|timeline| timeline.episodes.clone()));
        let timeline = timeline.filter(|timeline| !timeline.readings.is_empty());
        self.notes.extend(match recording {
            None => Some(tr!("There are no charts, because no recording was given.")),
            Some(_) if timeline.is_none() => Some(tr!("There are no charts: the recording does not hold this sale.")),
            Some(Recording { damaged: 0, .. }) => None,
            Some(recording) => Some(tr!("Damaged stretches of the recording: {n}.", n = recording.damaged)),
        });
        timeline
    }

    pub fn checkpoint(&self) -> Option<String> {
        let head = &self.audit_view.head;
        (head.seq > 0 && self.audit.as_ref().is_none_or(|audit| audit.intact)).then(|| head.to_string())
    }
}

/// Lists what a reviewer should look into, based on the audit log and its verification. `open` counts the findings
/// that are not signed off, and `is_after_check` says whether an action came after its sales were reconciled.
pub fn concerns(
    audit: Option<&Verification>,
    actions: &[Operation],
    open: usize,
    is_after_check: impl Fn(&Operation) -> bool,
) -> Vec<String> {
    let mut concerns = Vec::from_iter(audit.filter(|audit| !audit.intact).map(Verification::summary));
    for action in actions {
        let (seq, title) = (action.seq, action.title());
        if let Some(why) = &action.emergency {
            let (by, at) = (action.author(), text::local_time(action.at));
            concerns.push(tr!(
                "EMERGENCY override by {by} at {at} (record {seq}): {title}. Why: {why}",
                by,
                at,
                seq,
                title,
                why
            ));
        }
        match action.outcome {
            Outcome::InDoubt => concerns.push(tr!("Record {seq} has no outcome: {title}.", seq, title)),
            Outcome::Partial => concerns.push(tr!("Record {seq} was only partly carried out: {title}.", seq, title)),
            _ => {}
        }
    }
    concerns.extend((open > 0).then(|| tr!("Findings that nobody has signed off: {open}.", open)));
    let changes_stock = |action: &Operation| {
        action.took_effect() && Request::changes_of(&action.heading.action) == Some(Changes::Stock)
    };
    let later = actions.iter().rfind(|action| changes_stock(action) && is_after_check(action));
    concerns.extend(later.map(|action| tr!("Record {seq} came after the books were checked.", seq = action.seq)));
    concerns
}

pub fn headline(
    verdict: Verdict,
    is_estimate: bool,
    audit: Option<&Verification>,
    concerns: &[String],
) -> (Tone, String) {
    let estimate = if is_estimate { tr!(", by estimate") } else { String::new() };
    match verdict {
        Verdict::Drift => (Tone::Critical, tr!("The books do not balance{estimate}.", estimate)),
        _ if audit.is_some_and(|audit| !audit.intact) => (Tone::Critical, tr!("The audit log does not stand up.")),
        Verdict::Incomplete => (Tone::Warning, tr!("The books have not been checked in full.")),
        Verdict::Balanced if concerns.is_empty() => (Tone::Ok, tr!("The books balance{estimate}.", estimate)),
        Verdict::Balanced => (Tone::Warning, tr!("The books balance{estimate}, with matters to note.", estimate)),
    }
}
