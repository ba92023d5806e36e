//! Who may do what, when a second person must agree, and what becomes of an operation.

pub mod approval;
pub mod lifecycle;
pub mod preview;
pub mod rank;
pub mod team;
pub mod terms;
