//! What each `serve` process reports about itself.

use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis,
    text::language::{say, tr},
};

/// A process that has been silent for longer counts as stopped.
pub const SILENT_AFTER: Millis = 2_500;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Role {
    Gateway,
    Relay,
    Writer,
    Keeper,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub id: String,
    /// The time of the report, by Redis's clock.
    pub at: Millis,
    pub roles: Vec<Role>,
    /// Messages that its writer handled in the last few seconds, and how many the ledger had already.
    pub messages: i64,
    pub duplicates: i64,
    /// The longest that one batch waited for the ledger in those seconds.
    pub ledger_wait_ms: Millis,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
}

/// Work that failed the last time that it was tried.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub what: String,
    pub error: String,
    /// The time from the first of these failures to the latest.
    pub for_ms: Millis,
    pub since_latest_ms: Millis,
}

impl Failure {
    /// Whether the failure is lasting and recent. Work that has not been retried may be fine by now.
    pub fn keeps_happening(&self) -> bool {
        self.for_ms >= 3_000 && self.since_latest_ms < 20_000
    }

    pub fn shown(&self) -> String {
        tr!("Failing at {what}: {error}", what = say(&self.what), error = self.error)
    }
}
