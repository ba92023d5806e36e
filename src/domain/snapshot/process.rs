//! What each `serve` process reports about itself.

use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis,
    text::{
        language::{phrase, say, tr},
        sentence::{Sentence, sentence},
    },
};

/// A process that has been silent for longer counts as stopped.
pub const SILENT_AFTER: Millis = 2_500;
/// A process that has been silent for this long, and is still connected, counts as frozen.
pub const FROZEN_AFTER: Millis = 3_000;

/// The keeper's work after a Redis failover, as a `Failure` names it.
pub const REOPENING: &str = phrase!("reopening the sales");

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
    pub host: String,
    pub pid: u32,
    /// The time of the report, by Redis's clock.
    pub at: Millis,
    pub roles: Vec<Role>,
    /// Messages that its writer handled in the last few seconds, and how many the ledger had already.
    pub messages: i64,
    pub duplicates: i64,
    /// The longest that one batch waited for the ledger in those seconds.
    pub ledger_wait_ms: Millis,
    /// How long ago its gateway last made sure that Redis or Kafka has every order that it accepted.
    pub unchecked_ms: Millis,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
}

impl Process {
    pub fn name(&self) -> Sentence {
        sentence!("process {pid} on {host}", pid = self.pid.to_string(), host = self.host)
    }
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
