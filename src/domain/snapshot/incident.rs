//! One cause, with the alerts that follow from it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::verdict::Diagnosis;
use crate::domain::{
    ids::SaleId,
    text::language::{phrase, say},
};

/// Orders wait between the stores. It is one incident however the diagnosis of the delay changes.
pub const BACKLOG: &str = "backlog";
pub const LOST_ORDERS: &str = "lost_orders";
pub const UNSENT_ORDERS: &str = "unsent_orders";
pub const SOURCE_DOWN: &str = "source_down";

/// The incidents that the label of their first alert would not tell apart.
const TITLES: [(&str, &str); 10] = [
    (BACKLOG, phrase!("Orders are late")),
    (LOST_ORDERS, phrase!("Orders were lost")),
    (UNSENT_ORDERS, phrase!("Orders have no message")),
    (SOURCE_DOWN, phrase!("A store is down")),
    ("ledger_went_back", phrase!("The ledger went back")),
    ("foreign_store", phrase!("Wrong deployment")),
    ("redis_edited", phrase!("Redis was edited")),
    ("redis_lost_data", phrase!("Redis lost data")),
    ("drift", phrase!("The stores disagree")),
    ("keeper_behind", phrase!("The keeper is behind")),
];

pub fn title(id: &str) -> Option<&'static str> {
    TITLES.iter().find(|(known, _)| *known == id).map(|(_, title)| say(title))
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// The kind of cause. It stays the same while the figures and the advice change.
    pub id: String,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The rules that have fired because of it. The first measures the cause, and the others its effects.
    pub rules: Vec<String>,
    pub first_seen_at: DateTime<Utc>,
    pub acknowledged_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<DateTime<Utc>>,
}

impl Incident {
    /// The sales that it names. There are none if it is about the whole system.
    pub fn sales(&self) -> &[SaleId] {
        if self.diagnosis.sales.is_empty() { self.diagnosis.sale.as_slice() } else { &self.diagnosis.sales }
    }

    pub fn is_led_by(&self, rule: &str) -> bool {
        self.rules.first().is_some_and(|first| first == rule)
    }
}
