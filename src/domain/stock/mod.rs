//! The stock protocol: buckets, their journal, and what the ledger makes of it.

pub mod balance;
pub mod booking;
pub mod bucket;
pub mod entry;
#[cfg(test)]
mod entry_properties;
pub mod order;
pub mod outlook;
pub mod rebalance;
pub mod seen;
pub mod spread;
