//! Differences between the stores: proving them, and following them until they are signed off.

pub mod case;
pub mod finding;
pub mod proof;
