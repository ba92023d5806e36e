//! Gathers what is known of a sale, from the stores, a recording or both, and gives the verdict.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    sources::{self, Sources},
    timeline::Timeline,
};
use crate::{
    actions::{Request, kinds::Reconcile},
    capabilities::Archived,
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
        sale::{labels::Labels, selection::Selection},
        snapshot::Tone,
        text::language::tr,
    },
    records::{
        audit::{Operation, Verification},
        recorder::Recording,
    },
    system::Stores,
};

pub const FORMAT_VERSION: u32 = 1;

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
    #[serde(flatten)]
    pub labels: Labels,
    pub environment: Option<String>,
    pub made_at: DateTime<Utc>,
    /// The reconciliation's verdict alone. `tone` and `headline` also reflect the audit check and open items.
    pub verdict: Verdict,
    pub tone: Tone,
    pub headline: String,
    pub concerns: Vec<String>,
    /// Notes on the sources that were not available to the report.
    pub notes: Vec<String>,
    pub reconciliation: Option<Report>,
    pub findings: Vec<Case>,
    pub actions: Vec<Operation>,
    pub alerts: Vec<TimedAlert>,
    pub team: Team,
    #[serde(rename = "course")]
    pub timeline: Option<Timeline>,
    pub audit: Option<Verification>,
    /// The audit checkpoint. It comes last in every format, so that text from a user cannot be mistaken for it.
    pub checkpoint: Option<String>,
}

impl Account {
    pub async fn gather(
        sale: &SaleId,
        stores: Option<&Stores>,
        recording: Option<&Recording>,
        kept: bool,
    ) -> Result<Self> {
        let timeline = recording.map(|recording| Timeline::read(recording, &[sale].into())).transpose()?;
        let is_recorded = timeline.as_ref().is_some_and(|timeline| !timeline.readings.is_empty());

        let stored = match stores {
            Some(stores) => Some(Sources::in_stores(stores, std::slice::from_ref(sale), recording, kept).await),
            None => None,
        };
        let mut sources = match (stored, recording) {
            (Some(Err(error)), Some(recording)) if error.is::<NoAnswer>() => {
                Sources::in_recording(recording, tr!("the ledger could not be reached"))
            }
            (Some(stored), _) => stored?,
            (None, Some(recording)) => Sources::in_recording(recording, tr!("there is no config that names a ledger")),
            (None, None) => bail!("a report needs a config or a recording"),
        };
        ensure!(is_recorded || sources.audit.is_some(), "the recording holds no sale {sale}");
        let timeline = sources.with_timeline(recording, timeline);
        let mut labels = Labels::default();
        if let Some(stores) = stores.filter(|_| sources.audit.is_some()) {
            let listed = stores.select(&Selection::default(), Archived::Too).await.unwrap_or_default();
            labels = listed.into_iter().find(|(id, _)| id == sale).map_or(labels, |(_, labels)| labels);
        }
        Ok(Self { labels, ..Self::of(sale, sources, timeline) })
    }

    fn of(sale: &SaleId, sources: Sources, timeline: Option<Timeline>) -> Self {
        let checkpoint = sources.checkpoint();
        let Sources { mut audit_view, mut episodes, audit, mut notes } = sources;
        for operation in audit_view.operations.iter_mut().filter(|op| op.detail.sales.is_some() && op.names(sale)) {
            *operation = Arc::new(operation.part_for(sale));
        }
        let done = || {
            let own = audit_view.operations.iter().filter(|op| op.names(sale) && op.outcome == Outcome::Done);
            own.filter_map(|op| Some((Request::of(op)?, op.acted_at())))
        };
        let when = |is_it: fn(&Request) -> bool| done().find(|(request, _)| is_it(request)).map(|(_, at)| at);
        // A sale that reaches its closing time gets a statement, and a later change of rules may open it again.
        let closed_by_time = done().fold(None, |closed, (request, at)| match request {
            Request::Reconcile(Reconcile { occasion: Occasion::Closing, .. }) => Some(at),
            Request::Set(_) | Request::Undo(_) | Request::ApplyEvent(_) => None,
            _ => closed,
        });
        let began = when(|request| matches!(request, Request::Create(_) | Request::ApplyEvent(_)));
        let ended = when(|request| matches!(request, Request::Close(_))).or(closed_by_time);
        // A system-wide action counts if it happened while the sale existed.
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
                .map(|latest| tr!("A later check gave no verdict. {summary}", summary = latest.summary())),
        );
        let mut account = Self {
            version: FORMAT_VERSION,
            sale: sale.clone(),
            labels: Labels::default(),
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
            checkpoint,
            team: audit_view.team,
            timeline,
            audit,
        };
        account.judge();
        account
    }

    /// Whether a case covers a finding. A sign-off does not cover a problem that has recurred or grown.
    fn covers(&self, case: &Case, finding: &Finding) -> bool {
        let may_have_cured = |action: &Operation| {
            let is_remedy = || {
                matches!(
                    Request::of(action),
                    Some(Request::Repair(_) | Request::Replay(_) | Request::Restock(_) | Request::ApplyEvent(_))
                )
            };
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
        let open = self.findings.iter().filter(|case| case.is_open()).count() + self.unrecorded_findings().count();
        let is_after_check =
            |action: &Operation| self.reconciliation.as_ref().is_some_and(|report| action.acted_at() > report.at);
        let concerns = sources::concerns(self.audit.as_ref(), &self.actions, open, is_after_check);
        let is_estimate = self.reconciliation.as_ref().is_some_and(|report| report.estimate);
        (self.tone, self.headline) = sources::headline(self.verdict, is_estimate, self.audit.as_ref(), &concerns);
        self.concerns = concerns;
    }
}
