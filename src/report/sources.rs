//! The data sources that all reports use.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use serde::Deserialize;

use super::timeline::Timeline;
use crate::{
    actions::{kinds::Reconcile, plan_each, verify_audit},
    domain::{
        alerts::episodes::Episode,
        drift::finding::{Occasion, Report, Verdict},
        ids::SaleId,
        text::language::tr,
    },
    records::{
        audit::{AuditView, Verification},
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
    pub timeline: Option<Timeline>,
}

/// Returns reports, newest first, up to the first with a verdict. Also returns why a fresh check failed, if it did.
async fn reports(stores: &Stores, sale: &SaleId, kept: bool) -> Result<(Vec<Report>, Option<String>)> {
    let mut reports = Vec::new();
    let mut note = None;
    if !kept {
        match (Reconcile { sale: sale.clone(), occasion: Occasion::Manual }).unrecorded(stores).await {
            Ok(done) => reports.push(Report::deserialize(&done.result)?),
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
        let episodes = stores.monitoring.episodes(sales).await?;
        Ok(Self { audit_view, episodes, audit: Some(audit), notes, timeline: None })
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

    /// Adds the recording's alerts, and its timeline if there is one to draw.
    pub fn add_timeline(&mut self, recording: Option<&Recording>, timeline: Option<Timeline>) {
        self.episodes.extend(timeline.iter().flat_map(|timeline| timeline.episodes.clone()));
        self.timeline = timeline.filter(|timeline| !timeline.readings.is_empty());
        self.notes.extend(match recording {
            None => Some(tr!("There are no charts, because no recording was given.")),
            Some(_) if self.timeline.is_none() => {
                Some(tr!("There are no charts: the recording does not hold this sale."))
            }
            Some(Recording { damaged: 0, .. }) => None,
            Some(recording) => Some(tr!("Damaged stretches of the recording: {n}.", n = recording.damaged)),
        });
    }
}
