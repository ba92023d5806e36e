//! What a screen or a recording holds of the log at one moment.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{chain::Checkpoint, operation::Operation};
use crate::domain::{
    accountability::{lifecycle::Outcome, team::Team},
    drift::{case::Case, finding::Report},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct AuditView {
    pub environment: Option<String>,
    pub head: Checkpoint,
    pub team: Team,
    /// Newest first, as are the reports.
    pub operations: Vec<Arc<Operation>>,
    pub reports: Vec<Arc<Report>>,
    /// Oldest first.
    pub cases: Vec<Case>,
}

impl AuditView {
    pub const OPERATIONS: usize = 1_000;
    pub const REPORTS: usize = 100;
    pub const CASES: usize = 500;

    /// The operations that await approval, oldest first.
    pub fn awaiting(&self) -> impl Iterator<Item = &Operation> {
        self.operations.iter().rev().map(AsRef::as_ref).filter(|found| found.outcome == Outcome::AwaitingApproval)
    }
}
