//! Orders and credits as the ledger holds them.

use serde::{Deserialize, Serialize};

use crate::domain::{
    Units,
    ids::{BucketKey, CreditId, Epoch},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OrderStatus {
    /// Accepted by Redis and not yet in the ledger.
    Pending,
    Unpaid,
    Paid,
    Released,
    Refused,
    /// In an attached system, whose payments are not known.
    Placed,
}

impl OrderStatus {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Unpaid | Self::Paid)
    }
}

/// Ids are plain text here, because a row that someone wrote by hand must still be shown.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Order {
    pub order_id: String,
    pub sale: String,
    pub buyer: String,
    pub quantity: Units,
    pub status: OrderStatus,
    /// Why it was refused or released.
    pub note: String,
    pub entry_id: String,
    pub booked_at: chrono::DateTime<chrono::Utc>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum CreditKind {
    /// The balance that an epoch opens with.
    Load,
    Restock,
    Release,
    Transfer,
}

/// A row of the credit outbox.
#[derive(Debug, Clone, PartialEq)]
pub struct Credit {
    pub id: CreditId,
    pub key: BucketKey,
    pub epoch: Epoch,
    pub kind: CreditKind,
    pub units: Units,
    /// The operation, order or entry that it comes from.
    pub cause: String,
    /// Whose place a release frees; otherwise empty.
    pub buyer: String,
}
