//! An order that was accepted and is not placed, in either kind of system.

use serde::Serialize;

use crate::domain::{Millis, Units, ids::SaleId};

/// Worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    /// Its message is finished, and it has no row
    Lost,
    /// Redis accepted it, and it has no message and no row
    Unsent,
    /// A consumer has its message, or has only just finished it
    Held,
    /// Its message waits, or is delayed on purpose
    Queued,
    /// It has no row, and its units are not missing from Redis
    Returned,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct OpenOrder {
    /// Its id, if that is known.
    pub order: Option<String>,
    pub sale: SaleId,
    pub buyer: Option<String>,
    pub units: Units,
    pub state: State,
    pub age_ms: Millis,
    /// The ledger has a row for its id or its buyer, although its message is not finished.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_row: bool,
    /// How often its message has been delivered, where the queue says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<i64>,
    /// Where its latest message is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl OpenOrder {
    /// Worst first, and then the oldest.
    pub fn sort(orders: &mut [Self]) {
        orders.sort_by(|a, b| (a.state, b.age_ms, &a.order, &a.buyer).cmp(&(b.state, a.age_ms, &b.order, &b.buyer)));
    }
}

#[derive(Debug, Default, Serialize)]
pub struct OpenOrders {
    pub orders: Vec<OpenOrder>,
    /// Why the list may lack some, or have some in the wrong state.
    pub unread: Vec<String>,
}
