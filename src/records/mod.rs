//! Stockroom's own records, which it keeps for either kind of system: the audit log, what watchers share, and recordings.

pub mod audit;
pub mod monitoring;
pub mod recorder;
