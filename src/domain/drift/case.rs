//! A finding from when it is first seen until a person signs it off. A cure does not close it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::drift::finding::Finding;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// The audit record that first reported the finding, and its position in that record, as in `12.1`.
    pub id: String,
    pub sale: String,
    pub found_at: DateTime<Utc>,
    pub last_seen_at: DateTime<Utc>,
    /// The finding as it was when it had the most units.
    #[serde(flatten)]
    pub finding: Finding,
    pub signed_off: Option<Signing>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Signing {
    pub by: String,
    pub verified: bool,
    pub at: DateTime<Utc>,
    pub reason: String,
}

impl Case {
    pub fn is_open(&self) -> bool {
        self.signed_off.is_none()
    }

    pub fn is_about(&self, sale: &str, finding: &Finding) -> bool {
        let trait_of = |finding: &Finding| (finding.kind, finding.bucket, finding.origin);
        self.sale == sale && trait_of(&self.finding) == trait_of(finding)
    }
}

/// Adds the findings of one audit record for one sale. `earlier` counts that record's findings for previous sales.
/// A finding that is already open updates its existing case.
pub fn open(
    cases: &mut Vec<Case>,
    (record, earlier): (i64, usize),
    sale: &str,
    at: DateTime<Utc>,
    findings: Vec<Finding>,
) {
    for (place, finding) in (earlier + 1..).zip(findings.into_iter().map(Finding::abridged)) {
        let earlier = |case: &&mut Case| case.is_open() && case.last_seen_at != at && case.is_about(sale, &finding);
        match cases.iter_mut().find(earlier) {
            Some(case) => {
                case.last_seen_at = at;
                if finding.units > case.finding.units {
                    case.finding = finding;
                }
            }
            None => {
                let id = format!("{record}.{place}");
                let sale = sale.into();
                cases.push(Case { id, sale, found_at: at, last_seen_at: at, finding, signed_off: None });
            }
        }
    }
}
