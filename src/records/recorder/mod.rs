//! The flight recorder: snapshots, alerts, actions and open orders in an append-only file. docs/review.md has the format.

mod frame;
mod orders;
mod packing;
mod reader;
#[cfg(test)]
mod tests;
mod thread;
mod writer;

#[cfg(any(test, feature = "internals"))]
pub use self::packing::Parts;
#[cfg(any(test, feature = "internals"))]
pub use self::writer::Writer;
pub use self::{
    frame::rotated_path,
    reader::{OrdersFrame, Recording},
    thread::{Moment, Recorder},
};
