//! What a snapshot has figures for. Whatever it does not offer is left off screens and out of the alert rules.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::domain::sorting::CollectOrdered;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Offer {
    RedisStock,
    LedgerStock,
    Total,
    Sold,
    /// Units between the stores, and a verdict on them.
    InFlight,
    /// The sale's `deducted` and `persisted`.
    Watermarks,
    /// Sequence numbers and all that follows from them: proofs, holes, credits.
    Journal,
    Payments,
    Funnel,
    Roles,
    Queue,
    Outbox,
    OutboxAge,
    SetAside,
    InDoubt,
    /// A `watch` has run in the last day.
    Watchers,
    Lost,
    /// The age of the oldest order that is not yet in the ledger.
    Ages,
    Stalls,
    DeadLetters,
    OutboxRows,
    /// Whether a stock key is gone while the ledger has stock.
    MissingStock,
    /// Whether a pause holds, and whether a sale sells again afterwards.
    Selling,
    // The actions that an attached system has only with the right mappings.
    Restock,
    Replay,
    OutboxReplay,
    Repair,
    Withdraw,
    Pause,
    // The actions on single orders. Stockroom's own sales are cured as a whole.
    ReplayOrders,
    RepairOrders,
    SignOffOrders,
}

pub type Offers = BTreeSet<Offer>;

/// The offers for sales that Stockroom runs. Their actions can always be repeated, so none needs settling by hand.
pub fn of_own_sales() -> Offers {
    let not_ours = [
        Offer::InDoubt,
        Offer::Watchers,
        Offer::Stalls,
        Offer::DeadLetters,
        Offer::OutboxRows,
        Offer::OutboxReplay,
        Offer::MissingStock,
        Offer::Selling,
        Offer::ReplayOrders,
        Offer::RepairOrders,
        Offer::SignOffOrders,
    ];
    Offer::VARIANTS.iter().copied().filter(|offer| !not_ours.contains(offer)).collect_ordered()
}
