//! Follows the audit log, the reports and the findings.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    sync::{Notify, watch::Sender},
    time::timeout,
};

use crate::{
    audit::{Casebook, Papers},
    stores::Stores,
};

/// `None` if nothing has changed. A request can expire without a new record.
async fn read(stores: &Stores, casebook: &mut Casebook, shown: Option<&Papers>) -> Result<Option<Papers>> {
    let head = stores.audit.head().await?;
    if let Some(shown) = shown.filter(|shown| shown.head == head) {
        let now = if shown.awaiting().next().is_some() { stores.ledger.now().await? } else { 0 };
        if !shown.awaiting().any(|request| request.is_overdue(now)) {
            return Ok(None);
        }
    }
    casebook.catch_up(&stores.audit, head.seq).await?;
    let operations = stores.audit.list(Some(Papers::OPERATIONS as u32)).await?;
    let reports = stores.ledger.reports(None, Papers::REPORTS as u32).await?;
    // Where there are too many, those that were signed off go first.
    let mut cases = casebook.cases.clone();
    let excess = cases.len().saturating_sub(Papers::CASES);
    let dropped = cases.extract_if(.., |case| !case.is_open()).take(excess).count();
    cases.drain(..excess - dropped);
    Ok(Some(Papers {
        environment: stores.config.environment.name.clone(),
        head,
        team: stores.team().await?,
        operations: operations.into_iter().rev().map(Arc::new).collect(),
        reports: reports.into_iter().map(Arc::new).collect(),
        cases,
    }))
}

pub async fn follow(stores: Stores, hurry: Arc<Notify>, papers: Sender<Option<Arc<Papers>>>) {
    let mut casebook = Casebook::default();
    loop {
        let (shown, hurried) = (papers.borrow().clone(), hurry.notified());
        if let Ok(Some(newer)) = read(&stores, &mut casebook, shown.as_deref()).await {
            papers.send_replace(Some(newer.into()));
        }
        timeout(Duration::from_secs(1), hurried).await.ok();
    }
}
