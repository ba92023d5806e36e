//! Findings and their sign-offs, read from the log so that they are as hard to alter as it is.

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{
    entry::Entry,
    log::{Audit, SELECT, read},
};
use crate::{
    clients::sql::{Row, sql},
    domain::{
        accountability::team::SIGN_OFF,
        drift::{
            case::{self, Case, Signing},
            finding::Finding,
        },
        text,
    },
    records::audit::Results,
};

/// The part of a result that reconcile, close and repair share.
#[derive(Serialize, Deserialize)]
pub struct Found {
    pub at: DateTime<Utc>,
    pub findings: Vec<Finding>,
}

/// The result of a sign-off.
#[derive(Serialize, Deserialize)]
pub struct SignedOff {
    pub id: String,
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
            let result = Entry::read(&record.draft).ok().and_then(|entry| entry.detail.result).unwrap_or_default();
            let draft = record.draft;
            let signed = SignedOff::deserialize(&result).ok().filter(|_| draft.action == SIGN_OFF);
            if let Some(case) = signed.and_then(|signed| self.cases.iter_mut().find(|case| case.id == signed.id)) {
                let verified = !draft.signature.is_empty();
                let at = text::time(record.at);
                case.signed_off.get_or_insert(Signing { by: draft.operator, verified, at, reason: draft.reason });
            } else {
                let parts = Results::of(&result).results.into_iter().map(|part| (part.sale.to_string(), part.result));
                let mut earlier = 0;
                for (sale, result) in [(draft.sale, result.clone())].into_iter().chain(parts) {
                    let Ok(Found { at, findings }) = Deserialize::deserialize(&result) else { continue };
                    let place = (record.intent, earlier);
                    earlier += findings.len();
                    case::open(&mut self.cases, place, &sale, at, findings);
                }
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
