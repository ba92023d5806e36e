//! The stock protocol: buckets, their journal, and how the ledger books it.

pub mod balance;
pub mod booking;
pub mod bucket;
pub mod change;
pub mod entry;
#[cfg(test)]
mod entry_properties;
pub mod held;
pub mod open_order;
pub mod order;
pub mod outlook;
pub mod rebalance;
pub mod salvage;
pub mod seen;
pub mod settlement;
pub mod spread;
pub mod told;
