//! Gathers what is known of a sale, from the stores, a recording or both, and gives the verdict.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::timeline::Timeline;
use crate::{
    actions::{Changes, Request, kinds::Reconcile, verify_audit},
    audit::{AuditView, Checkpoint, Operation, Verification},
    domain::{
        Millis,
        accountability::{lifecycle::Outcome, team::Team},
        alerts::episodes::{Episode, merge},
        drift::{
            case::Case,
            finding::{Finding, Occasion, Report, Verdict},
        },
        ids::SaleId,
        no_answer::NoAnswer,
        snapshot::Tone,
        text,
    },
    recorder::Recording,
    stores::Stores,
};

const FORMAT_VERSION: u32 = 1;
const KEPT_REPORTS: u32 = 100;

#[derive(Debug, Serialize)]
pub struct TimedAlert {
    #[serde(flatten)]
    pub episode: Episode,
    pub acknowledge_ms: Option<Millis>,
    pub resolve_ms: Option<Millis>,
}

#[derive(Debug, Serialize)]
pub struct Account {
    pub version: u32,
    pub sale: SaleId,
    pub environment: Option<String>,
    pub made_at: DateTime<Utc>,
    /// Of the books alone. `tone` and `headline` also weigh the audit check and what is left open.
    pub verdict: Verdict,
    pub tone: Tone,
    pub headline: String,
    pub concerns: Vec<String>,
    /// What the report could not draw on.
    pub notes: Vec<String>,
    pub reconciliation: Option<Report>,
    pub findings: Vec<Case>,
    pub actions: Vec<Operation>,
    pub alerts: Vec<TimedAlert>,
    pub team: Team,
    #[serde(rename = "course")]
    pub timeline: Option<Timeline>,
    pub audit: Option<Verification>,
    /// Last in every format, so that no typed text can pass for it.
    pub checkpoint: Option<String>,
}

#[derive(Default)]
struct Sources {
    /// Reports are newest first, and operations oldest first.
    audit_view: AuditView,
    episodes: Vec<Episode>,
    audit: Option<Verification>,
    notes: Vec<String>,
}

impl Sources {
    async fn in_stores(stores: &Stores, sale: &SaleId, checkpoints: &[Checkpoint], kept: bool) -> Result<Self> {
        let mut reports = stores.monitoring.reports(Some(sale), KEPT_REPORTS).await?;
        let mut notes = Vec::new();
        if reports.is_empty() {
            stores.require_sale(sale).await?;
        }
        if !kept {
            match (Reconcile { sale: sale.clone(), occasion: Occasion::Manual }).unrecorded(stores).await {
                Ok(done) => reports.insert(0, serde_json::from_value(done.result)?),
                Err(error) => notes.push(format!("The books could not be checked now: {error:#}")),
            }
        }
        let audit = verify_audit(stores, checkpoints).await?;
        let audit_view = AuditView {
            environment: stores.config.environment.name.clone(),
            head: audit.checkpoint(),
            team: stores.team().await?,
            operations: stores.audit.list(None).await?.into_iter().map(Arc::new).collect(),
            reports: reports.into_iter().map(Arc::new).collect(),
            cases: stores.audit.cases().await?,
        };
        Ok(Self { audit_view, episodes: stores.monitoring.episodes(sale).await?, audit: Some(audit), notes })
    }

    fn in_recording(recording: &Recording, why: &str) -> Self {
        let mut audit_view = recording.all_audit_view();
        audit_view.operations.reverse();
        Self {
            audit_view,
            notes: vec![format!("Everything here is from the recording alone: {why}.")],
            ..Self::default()
        }
    }
}

impl Account {
    pub async fn gather(
        sale: &SaleId,
        stores: Option<&Stores>,
        recording: Option<&Recording>,
        kept: bool,
    ) -> Result<Self> {
        let timeline = recording.map(|recording| Timeline::read(recording, sale)).transpose()?;
        let is_recorded = timeline.as_ref().is_some_and(|timeline| !timeline.readings.is_empty());
        let checkpoints = recording.map(Recording::checkpoints).unwrap_or_default();
        let stored = match stores {
            Some(stores) => Some(Sources::in_stores(stores, sale, &checkpoints, kept).await),
            None => None,
        };
        let mut sources = match (stored, recording) {
            (Some(Err(error)), Some(recording)) if error.is::<NoAnswer>() => {
                Sources::in_recording(recording, "the ledger could not be reached")
            }
            (Some(stored), _) => stored?,
            (None, Some(recording)) => Sources::in_recording(recording, "there is no config that names a ledger"),
            (None, None) => bail!("a report needs a config or a recording"),
        };
        ensure!(is_recorded || sources.audit.is_some(), "the recording holds no sale {sale}");
        match recording {
            None => sources.notes.push("There are no charts, because no recording was given.".into()),
            Some(_) if !is_recorded => {
                sources.notes.push("There are no charts: the recording does not hold this sale.".into())
            }
            Some(Recording { damaged: 0, .. }) => {}
            Some(recording) => {
                sources.notes.push(format!("Damaged stretches of the recording: {}.", recording.damaged))
            }
        }
        sources.episodes.extend(timeline.iter().flat_map(|timeline| timeline.episodes.clone()));
        Ok(Self::of(sale, sources, timeline.filter(|_| is_recorded)))
    }

    fn of(
        sale: &SaleId,
        Sources { audit_view, mut episodes, audit, mut notes }: Sources,
        timeline: Option<Timeline>,
    ) -> Self {
        let done = || {
            let own = audit_view.operations.iter().filter(|op| op.names(sale) && op.outcome == Outcome::Done);
            own.filter_map(|op| Some((Request::of(op)?, op.acted_at())))
        };
        let when = |is_it: fn(&Request) -> bool| done().find(|(request, _)| is_it(request)).map(|(_, at)| at);
        // A sale that reaches its closing time gets a statement, and a later change of rules may open it again.
        let closed_by_time = done().fold(None, |closed, (request, at)| match request {
            Request::Reconcile(Reconcile { occasion: Occasion::Closing, .. }) => Some(at),
            Request::Set(_) | Request::Undo(_) => None,
            _ => closed,
        });
        let began = when(|request| matches!(request, Request::Create(_)));
        let ended = when(|request| matches!(request, Request::Close(_))).or(closed_by_time);
        // What concerns the whole system counts while the sale existed.
        let life = began.unwrap_or(DateTime::<Utc>::MIN_UTC)..=ended.unwrap_or(DateTime::<Utc>::MAX_UTC);
        let counts = |op: &&Operation| op.names(sale) || op.is_system_wide() && life.contains(&op.acted_at());
        let overlaps = |episode: &Episode| episode.fired_at <= *life.end() && episode.last_seen_at >= *life.start();
        episodes.retain(|episode| episode.sale.as_ref().map_or_else(|| overlaps(episode), |own| own == sale));
        let timed = |episode: Episode| {
            let after = |at: Option<DateTime<Utc>>| at.map(|at| (at - episode.fired_at).num_milliseconds());
            TimedAlert {
                acknowledge_ms: after(episode.acknowledged_at),
                resolve_ms: after(episode.resolved_at),
                episode,
            }
        };
        let mut reports = audit_view.reports.iter().filter(|report| report.sale == *sale);
        let latest = reports.clone().next();
        let judged = reports.find(|report| report.verdict != Verdict::Incomplete).or(latest);
        notes.extend(
            latest
                .filter(|_| latest != judged)
                .map(|latest| format!("A later check gave no verdict. {}", latest.summary())),
        );
        let mut account = Self {
            version: FORMAT_VERSION,
            sale: sale.clone(),
            environment: audit_view.environment.clone(),
            made_at: Utc::now(),
            verdict: judged.map_or(Verdict::Incomplete, |report| report.verdict),
            tone: Tone::Unknown,
            headline: String::new(),
            concerns: Vec::new(),
            notes,
            reconciliation: judged.map(|report| Report::clone(report)),
            findings: audit_view.cases.iter().filter(|case| case.sale == sale.as_str()).cloned().collect(),
            actions: audit_view.operations.iter().map(AsRef::as_ref).filter(counts).cloned().collect(),
            alerts: merge(episodes).into_iter().map(timed).collect(),
            checkpoint: (audit_view.head.seq > 0 && audit.as_ref().is_none_or(|audit| audit.intact))
                .then(|| audit_view.head.to_string()),
            team: audit_view.team,
            timeline,
            audit,
        };
        account.judge();
        account
    }

    /// A sign-off does not cover the same thing happening again, or growing.
    fn covers(&self, case: &Case, finding: &Finding) -> bool {
        let may_have_cured = |action: &Operation| {
            let is_remedy =
                || matches!(Request::of(action), Some(Request::Repair(_) | Request::Replay(_) | Request::Restock(_)));
            let found_nothing =
                || Report::deserialize(action.detail.result()).is_ok_and(|run| run.verdict == Verdict::Balanced);
            action.took_effect() && action.acted_at() > case.last_seen_at && (is_remedy() || found_nothing())
        };
        let is_same = || finding.units <= case.finding.units && !self.actions.iter().any(may_have_cured);
        case.is_about(self.sale.as_str(), finding) && (case.is_open() || is_same())
    }

    /// What the reconciliation found that is not a case yet, because nobody has recorded a run since.
    pub fn unrecorded_findings(&self) -> impl Iterator<Item = &Finding> {
        let is_case = |finding: &Finding| self.findings.iter().any(|case| self.covers(case, finding));
        self.reconciliation.iter().flat_map(|report| &report.findings).filter(move |finding| !is_case(finding))
    }

    fn judge(&mut self) {
        let mut concerns = Vec::new();
        let broken = self.audit.as_ref().filter(|audit| !audit.intact);
        concerns.extend(broken.map(Verification::summary));
        let under_old_rules = self.audit.iter().flat_map(|audit| &audit.under_old_rules);
        concerns.extend(
            under_old_rules
                .map(|seq| format!("Record {seq} is from an earlier Stockroom, and today's rules would refuse it.")),
        );
        for action in &self.actions {
            let seq = action.seq;
            let by = action.author();
            let at = text::local_time(action.at);
            let title = action.title();
            if let Some(why) = &action.emergency {
                concerns.push(format!("EMERGENCY override by {by} at {at} (record {seq}): {title}. Why: {why}"));
            }
            match action.outcome {
                Outcome::InDoubt => concerns.push(format!("Record {seq} has no outcome: {title}.")),
                Outcome::Partial => concerns.push(format!("Record {seq} was only partly carried out: {title}.")),
                _ => {}
            }
        }
        let open = self.findings.iter().filter(|case| case.is_open()).count() + self.unrecorded_findings().count();
        concerns.extend((open > 0).then(|| format!("Findings that nobody has signed off: {open}.")));
        let checked_at = self.reconciliation.as_ref().map(|report| report.at);
        let is_later = |action: &&Operation| {
            action.took_effect()
                && checked_at.is_some_and(|at| action.acted_at() > at)
                && Request::of(action).is_some_and(|request| request.changes() == Changes::Stock)
        };
        concerns.extend(
            self.actions
                .iter()
                .rfind(is_later)
                .map(|action| format!("Record {} came after the books were checked.", action.seq)),
        );
        let estimate =
            if self.reconciliation.as_ref().is_some_and(|report| report.estimate) { ", by estimate" } else { "" };
        (self.tone, self.headline) = match self.verdict {
            Verdict::Drift => (Tone::Critical, format!("The books do not balance{estimate}.")),
            _ if broken.is_some() => (Tone::Critical, "The audit log does not stand up.".into()),
            Verdict::Incomplete => (Tone::Warning, "The books have not been checked in full.".into()),
            Verdict::Balanced if concerns.is_empty() => (Tone::Ok, format!("The books balance{estimate}.")),
            Verdict::Balanced => (Tone::Warning, format!("The books balance{estimate}, with matters to note.")),
        };
        self.concerns = concerns;
    }
}
