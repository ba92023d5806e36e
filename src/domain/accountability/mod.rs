//! Who may do what, and when a second person must agree.

pub mod approval;
pub mod team;
