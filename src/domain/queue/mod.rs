//! A queue's lag, and how it moves.

pub mod lag;
pub mod marks;
pub mod trend;
