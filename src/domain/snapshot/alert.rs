//! The current state of one alert rule.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::domain::{Millis, Units, ids::SaleId, money::Money, sale::labels::Labels, text, text::language::tr};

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
    /// The id of the incident that it belongs to, while it fires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<String>,
    /// This is filled in only while the value is above a threshold.
    #[serde(flatten)]
    pub at_risk: AtRisk,
    /// The number of sales in a grouped alert. A grouped alert has no `sale`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sale_count: Option<usize>,
    /// The sales in a grouped alert, while it is above a threshold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sales: Vec<SaleId>,
}

/// The units that a fault affects, and the value of those that have a price.
#[serde_with::skip_serializing_none]
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct AtRisk {
    pub units_at_risk: Option<Units>,
    pub money_at_risk: Option<Money>,
}

impl AtRisk {
    pub fn of(units: Option<Units>, labels: &Labels) -> Self {
        let units = units.filter(|units| *units > 0);
        Self { units_at_risk: units, money_at_risk: labels.worth(units) }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            units_at_risk: [self.units_at_risk, other.units_at_risk].into_iter().flatten().reduce(|a, b| a + b),
            money_at_risk: Money::sum([self.money_at_risk, other.money_at_risk]),
        }
    }

    pub fn shown(self) -> Option<String> {
        let units = text::units(self.units_at_risk?);
        Some(
            self.money_at_risk
                .map_or(units.to_string(), |money| tr!("{units} worth {money}", units, money = money.shown())),
        )
    }
}

/// A rule, and its sale if it has one.
pub type AlertKey = (String, Option<SaleId>);

impl Alert {
    pub fn key(&self) -> AlertKey {
        (self.rule.clone(), self.sale.clone())
    }

    /// The alert's sale, or the number of sales if it is grouped.
    pub fn subject(&self) -> Option<String> {
        self.sale.as_ref().map(ToString::to_string).or(self.sale_count.map(|n| text::sales(n).to_string()))
    }

    pub fn is_firing(&self) -> bool {
        self.state == AlertState::Firing
    }
}
