//! Gathers what is known of a sale, from the stores, a recording or both, and gives the verdict.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    account::{Account, Checks, last_change},
    incidents::{self, Incident},
    sources::Sources,
    timeline::Timeline,
};
use crate::{
    actions::{Request, kinds::Reconcile},
    capabilities::Archived,
    domain::{
        Millis,
        accountability::lifecycle::Outcome,
        alerts::episodes::{Episode, merge},
        drift::{
            case::Case,
            finding::{Finding, Occasion, Report, Verdict},
        },
        ids::SaleId,
        no_answer::NoAnswer,
        sale::{labels::Labels, selection::Selection},
        text::language::tr,
    },
    records::{audit::Operation, recorder::Recording},
    system::Stores,
};

#[derive(Debug, Serialize)]
pub struct TimedAlert {
    #[serde(flatten)]
    pub episode: Episode,
    pub acknowledge_ms: Option<Millis>,
    pub resolve_ms: Option<Millis>,
}

#[derive(Debug, Serialize)]
pub struct Sale {
    pub sale: SaleId,
    #[serde(flatten)]
    pub labels: Labels,
    pub reconciliation: Option<Report>,
    pub findings: Vec<Case>,
    pub alerts: Vec<TimedAlert>,
    pub incidents: Vec<Incident>,
}

pub type SaleAccount = Account<Sale>;

impl SaleAccount {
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
        sources.add_timeline(recording, timeline);
        let mut labels = Labels::default();
        if let Some(stores) = stores.filter(|_| sources.audit.is_some()) {
            let listed = stores.select(&Selection::default(), Archived::Too).await.unwrap_or_default();
            labels = listed.into_iter().find(|(id, _)| id == sale).map_or(labels, |(_, labels)| labels);
        }
        Ok(Self::of(sale, labels, sources))
    }

    fn of(sale: &SaleId, labels: Labels, mut sources: Sources) -> Self {
        let mut episodes = std::mem::take(&mut sources.episodes);
        let Sources { audit_view, notes, .. } = &mut sources;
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
        let actions: Vec<Operation> = audit_view.operations.iter().map(AsRef::as_ref).filter(counts).cloned().collect();
        let episodes = merge(episodes);
        let findings: Vec<Case> = audit_view.cases.iter().filter(|case| case.sale == sale.as_str()).cloned().collect();
        let subject = Sale {
            sale: sale.clone(),
            labels,
            reconciliation: judged.map(|report| Report::clone(report)),
            incidents: incidents::group(&episodes, &findings, &actions),
            findings,
            alerts: episodes.into_iter().map(timed).collect(),
        };
        let checks = Checks {
            verdict: judged.map_or(Verdict::Incomplete, |report| report.verdict),
            is_estimate: judged.is_some_and(|report| report.estimate),
            open: subject.findings.iter().filter(|case| case.is_open()).count()
                + subject.unrecorded_findings(&actions).count(),
            outdated_by: last_change(&actions, |action| judged.is_some_and(|report| action.acted_at() > report.at)),
        };
        Self::new(subject, &checks, actions, sources)
    }
}

impl Sale {
    /// Whether a case covers a finding. A sign-off does not cover a problem that has recurred or grown.
    fn covers(&self, case: &Case, finding: &Finding, actions: &[Operation]) -> bool {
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
        let is_same = || finding.units <= case.finding.units && !actions.iter().any(may_have_cured);
        case.is_about(self.sale.as_str(), finding) && (case.is_open() || is_same())
    }

    /// What the reconciliation found that is not a case yet, because nobody has recorded a run since.
    pub fn unrecorded_findings(&self, actions: &[Operation]) -> impl Iterator<Item = &Finding> {
        let is_case = move |finding: &Finding| self.findings.iter().any(|case| self.covers(case, finding, actions));
        self.reconciliation.iter().flat_map(|report| &report.findings).filter(move |finding| !is_case(finding))
    }
}
