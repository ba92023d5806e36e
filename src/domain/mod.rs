//! The stock protocol's types and rules. Nothing here does I/O or knows a client library.

pub mod accountability;
pub mod alerts;
pub mod checks;
pub mod deployment;
pub mod diagnosis;
pub mod drift;
pub mod format;
pub mod ids;
pub mod json;
pub mod limits;
pub mod money;
pub mod no_answer;
pub mod poll_schedule;
pub mod queue;
pub mod sale;
pub mod snapshot;
pub mod sorting;
pub mod stock;
pub mod text;
pub mod trace;

/// A count of stock. Signed, because a store can hold a figure that is wrong.
pub type Units = i64;
/// Milliseconds: a duration, or a time since the Unix epoch.
pub type Millis = i64;
/// A bucket's number within its sale, from 0.
pub type BucketNo = u16;
