//! Follows the audit log, the reports and the findings.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use tokio::{
    sync::{Notify, watch::Sender},
    time::timeout,
};

use crate::{
    domain::sorting::CollectOrdered,
    records::audit::{AuditView, CaseReader, Operation},
    system::Stores,
};

/// Returns operations, newest first. Unchanged ones are not read again, because one on many sales is large.
async fn operations(stores: &Stores, shown: Option<&AuditView>, head: i64) -> Result<Vec<Arc<Operation>>> {
    let is_behind = |shown: &&AuditView| {
        (1..AuditView::OPERATIONS as i64).contains(&(head - shown.head.seq)) && shown.awaiting().next().is_none()
    };
    let (known, news) = match shown.filter(is_behind) {
        Some(shown) => (&shown.operations[..], stores.audit.changed_after(shown.head.seq).await?),
        None => (&[][..], stores.audit.list(Some(AuditView::OPERATIONS as u32)).await?),
    };
    let all = known.iter().cloned().chain(news.into_iter().map(|operation| Arc::new(operation.in_brief())));
    let by_seq: BTreeMap<i64, Arc<Operation>> = all.map(|operation| (operation.seq, operation)).collect_ordered();
    Ok(by_seq.into_values().rev().take(AuditView::OPERATIONS).collect())
}

/// Returns `None` if nothing has changed. An approval request can expire without a new record.
async fn read(stores: &Stores, case_reader: &mut CaseReader, shown: Option<&AuditView>) -> Result<Option<AuditView>> {
    let head = stores.audit.head().await?;
    if let Some(shown) = shown.filter(|shown| shown.head == head) {
        let now = if shown.awaiting().next().is_some() { stores.audit.database.now().await? } else { 0 };
        if !shown.awaiting().any(|request| request.is_overdue(now)) {
            return Ok(None);
        }
    }
    case_reader.catch_up(&stores.audit, head.seq).await?;
    let operations = operations(stores, shown, head.seq).await?;
    let reports = stores.monitoring.reports(None, AuditView::REPORTS as u32).await?;
    // If there are too many cases, the signed-off ones are dropped first.
    let mut cases = case_reader.cases.clone();
    let excess = cases.len().saturating_sub(AuditView::CASES);
    let dropped = cases.extract_if(.., |case| !case.is_open()).take(excess).count();
    cases.drain(..excess - dropped);
    Ok(Some(AuditView {
        environment: stores.config.environment.name.clone(),
        head,
        team: stores.team().await?,
        operations,
        reports: reports.into_iter().map(Arc::new).collect(),
        cases,
    }))
}

/// Controls when an observer polls next.
#[derive(Default)]
pub struct Pace {
    pub hurried: Notify,
    /// Whether a `watch` process notifies this observer when the audit log changes.
    is_notified: AtomicBool,
}

impl Pace {
    pub fn hurry(&self) {
        self.hurried.notify_waiters();
    }

    pub fn set_notified(&self, is_notified: bool) {
        if self.is_notified.swap(is_notified, Ordering::Relaxed) && !is_notified {
            self.hurry();
        }
    }
}

pub async fn follow(stores: Stores, pace: Arc<Pace>, audit_view: Sender<Option<Arc<AuditView>>>) {
    let mut case_reader = CaseReader::default();
    loop {
        let shown = audit_view.borrow().clone();
        let hurried = pace.hurried.notified();
        let newer = read(&stores, &mut case_reader, shown.as_deref()).await;
        let may_rest = newer.is_ok() && pace.is_notified.load(Ordering::Relaxed);
        if let Ok(Some(newer)) = newer {
            audit_view.send_replace(Some(newer.into()));
        }
        timeout(Duration::from_secs(if may_rest { 60 } else { 1 }), hurried).await.ok();
    }
}
