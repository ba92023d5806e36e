//! The flight recorder: snapshots, alerts and actions in an append-only file. docs/review.md has the format.

mod frame;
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
pub use self::{frame::rotated_path, reader::Recording, thread::Recorder};
