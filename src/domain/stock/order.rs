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
    Refunded,
    Refused,
    /// In an attached system, whose payments are not known.
    Placed,
}

impl OrderStatus {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Unpaid | Self::Paid)
    }

    /// If two records of an order differ, the higher rank wins. Paid beats released, as the buyer saw it confirmed.
    pub fn progress(self) -> u8 {
        match self {
            Self::Pending | Self::Placed | Self::Unpaid => 0,
            Self::Released | Self::Refused => 1,
            Self::Paid => 2,
            Self::Refunded => 3,
        }
    }

    /// Whether the order was live and has since been released or refunded.
    pub fn has_left(self) -> bool {
        matches!(self, Self::Released | Self::Refunded)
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
    /// When it was last paid, released or refunded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled_at: Option<chrono::DateTime<chrono::Utc>>,
    /// Whether the units went back on sale. It is set only for a refunded order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restocked: Option<bool>,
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
    /// The order id and buyer of each order that a release frees. The first order is the credit's `cause`.
    pub frees: Vec<(String, String)>,
}

impl Credit {
    /// The `Addition` JSON that the journal stores with the credit's id, or an empty string if the total does not rise.
    pub fn addition(&self) -> String {
        let raises_total =
            self.kind == CreditKind::Restock || (self.kind == CreditKind::Load && self.epoch == Epoch(1));
        if raises_total { serde_json::json!([self.id, self.units, self.cause]).to_string() } else { String::new() }
    }
}
