//! Differences between the stores: proving them, estimating them, and following them until they are signed off.

pub mod case;
pub mod estimate;
pub mod finding;
pub mod proof;
