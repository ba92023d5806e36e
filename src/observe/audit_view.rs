//! Follows the audit log, the reports and the findings.

use std::{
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
    audit::{AuditView, CaseReader},
    stores::Stores,
};

/// `None` if nothing has changed. A request can expire without a new record.
async fn read(stores: &Stores, case_reader: &mut CaseReader, shown: Option<&AuditView>) -> Result<Option<AuditView>> {
    let head = stores.audit.head().await?;
    if let Some(shown) = shown.filter(|shown| shown.head == head) {
        let now = if shown.awaiting().next().is_some() { stores.audit.database.now().await? } else { 0 };
        if !shown.awaiting().any(|request| request.is_overdue(now)) {
            return Ok(None);
        }
    }
    case_reader.catch_up(&stores.audit, head.seq).await?;
    let operations = stores.audit.list(Some(AuditView::OPERATIONS as u32)).await?;
    let reports = stores.monitoring.reports(None, AuditView::REPORTS as u32).await?;
    // Where there are too many, those that were signed off go first.
    let mut cases = case_reader.cases.clone();
    let excess = cases.len().saturating_sub(AuditView::CASES);
    let dropped = cases.extract_if(.., |case| !case.is_open()).take(excess).count();
    cases.drain(..excess - dropped);
    Ok(Some(AuditView {
        environment: stores.config.environment.name.clone(),
        head,
        team: stores.team().await?,
        operations: operations.into_iter().rev().map(Arc::new).collect(),
        reports: reports.into_iter().map(Arc::new).collect(),
        cases,
    }))
}

/// When an observer reads again.
#[derive(Default)]
pub struct Pace {
    pub hurried: Notify,
    /// A watch tells it when the audit log has changed.
    is_told: AtomicBool,
}

impl Pace {
    pub fn hurry(&self) {
        self.hurried.notify_waiters();
    }

    pub fn set_told(&self, is_told: bool) {
        if self.is_told.swap(is_told, Ordering::Relaxed) && !is_told {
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
        let may_rest = newer.is_ok() && pace.is_told.load(Ordering::Relaxed);
        if let Ok(Some(newer)) = newer {
            audit_view.send_replace(Some(newer.into()));
        }
        timeout(Duration::from_secs(if may_rest { 60 } else { 1 }), hurried).await.ok();
    }
}
