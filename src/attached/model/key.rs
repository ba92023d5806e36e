//! What an order is known by.

use serde::{Deserialize, Serialize};

/// What the ledger is asked for.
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

/// A key, and which of its orders is meant. Only a buyer has more than the first, which is 0.
pub type Slot = (Key, u32);

/// One id in the spelling that all its spellings share: a UUID comes with hyphens and without, in either case.
pub fn canonical(id: &str) -> String {
    uuid::Uuid::try_parse(id).map_or_else(|_| id.into(), |uuid| uuid.simple().to_string())
}
