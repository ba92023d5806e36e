//! Findings and their sign-offs, read from the log so that they are as hard to alter as it is.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::log::{Audit, SELECT, read};
use crate::{
    domain::{
        accountability::team::SIGN_OFF,
        drift::{
            case::{
                Case, Signing, {self},
            },
            finding::Finding,
        },
        text,
    },
    sql::{Row, sql},
};

/// The part of a result that reconcile, close and repair share.
#[derive(Deserialize)]
struct Found {
    at: DateTime<Utc>,
    findings: Vec<Finding>,
}

#[derive(Default)]
pub struct CaseReader {
    /// Oldest first.
    pub cases: Vec<Case>,
    read_to: i64,
}

impl CaseReader {
    /// Reads the records that are new since the last time, up to `head`.
    pub async fn catch_up(&mut self, audit: &Audit, head: i64) -> Result<()> {
        let query = sql(format!(
            "{SELECT} WHERE seq > ? AND seq <= ? AND outcome = 'done' AND (action = ? OR detail LIKE ?) ORDER BY seq"
        ));
        let query = query.bind(self.read_to).bind(head).bind(SIGN_OFF).bind(r#"%"findings":[{%"#);
        let follow = |row: &mut Row| {
            let record = read(row)?;
            let result = record.draft.details()["result"].take();
            let draft = record.draft;
            if let Some(case) = self.cases.iter_mut().find(|case| draft.action == SIGN_OFF && result["id"] == case.id) {
                let verified = !draft.signature.is_empty();
                let at = text::time(record.at);
                case.signed_off.get_or_insert(Signing { by: draft.operator, verified, at, reason: draft.reason });
            } else if let Ok(Found { at, findings }) = serde_json::from_value(result) {
                case::open(&mut self.cases, record.intent, &draft.sale, at, findings);
            }
            self.read_to = record.seq;
            Ok(())
        };
        audit.database.session().await?.each(query, follow).await?;
        self.read_to = head;
        Ok(())
    }
}

impl Audit {
    pub async fn cases(&self) -> Result<Vec<Case>> {
        let mut case_reader = CaseReader::default();
        case_reader.catch_up(self, self.head().await?.seq).await.map(|()| case_reader.cases)
    }
}
