//! How one rule stands.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{Millis, ids::SaleId};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertState {
    Ok,
    Unknown,
    /// Above a threshold, for less than the hold time.
    Pending,
    Firing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Level {
    Warning,
    Critical,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub rule: String,
    pub sale: Option<SaleId>,
    pub state: AlertState,
    pub level: Level,
    pub value: Option<i64>,
    /// The threshold of `level`.
    pub threshold: Option<i64>,
    /// What `value` and `threshold` count: `ms`, `units`, `buckets` and so on.
    pub unit: String,
    pub warning: Option<i64>,
    pub critical: Option<i64>,
    pub hold_ms: Millis,
    pub since: Option<DateTime<Utc>>,
    pub owner: Option<String>,
    pub acknowledged_by: Option<String>,
    pub silenced_until: Option<DateTime<Utc>>,
}

/// A rule, and its sale if it has one.
pub type AlertKey = (String, Option<SaleId>);

impl Alert {
    pub fn key(&self) -> AlertKey {
        (self.rule.clone(), self.sale.clone())
    }

    pub fn is_firing(&self) -> bool {
        self.state == AlertState::Firing
    }
}
