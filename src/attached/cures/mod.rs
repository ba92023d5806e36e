//! The changes that actions make to an attached system.

mod counter;
pub mod pause;
pub mod repair;
pub mod replay;
pub mod stock;

/// In one plan, which the audit log keeps.
const MOST_BUYERS: usize = 10_000;
