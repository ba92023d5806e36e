//! The keys that identify an order.

use serde::{Deserialize, Serialize};

/// The value by which an order's row is looked up in the ledger.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    Order(String),
    Buyer(String),
}

impl Key {
    pub fn name(&self) -> &str {
        match self {
            Self::Order(name) | Self::Buyer(name) => name,
        }
    }
}

/// A key and an index among its orders, from 0. Only a buyer key can have more than one order.
pub type Slot = (Key, u32);

/// Normalizes an id. A UUID may be written with or without hyphens, in upper or lower case.
pub fn canonical(id: &str) -> String {
    uuid::Uuid::try_parse(id).map_or_else(|_| id.into(), |uuid| uuid.simple().to_string())
}
