//! The stock protocol's types and rules. Nothing here does I/O or knows a client library.

pub mod alerts;
pub mod approval;
pub mod balance;
pub mod booking;
pub mod bucket;
pub mod case;
pub mod diagnosis;
pub mod entry;
pub mod estimate;
pub mod finding;
pub mod funnel;
pub mod ids;
pub mod lag;
pub mod language;
pub mod limits;
pub mod offer;
pub mod order;
pub mod outlook;
pub mod process;
pub mod proof;
#[cfg(test)]
mod properties;
pub mod rebalance;
pub mod rules;
pub mod sale;
pub mod seen;
pub mod snapshot;
pub mod spread;
pub mod team;
pub mod template;
pub mod text;
pub mod trend;
pub mod watcher;

/// A count of stock. Signed, because a store can hold a figure that is wrong.
pub type Units = i64;
/// Milliseconds: a duration, or a time since the Unix epoch.
pub type Millis = i64;
/// A bucket's number within its sale, from 0.
pub type BucketNo = u16;
