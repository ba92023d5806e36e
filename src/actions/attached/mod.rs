//! The actions on a system that someone else wrote, which run that team's own statements.

mod replay;
mod restock;
mod settle;

pub use self::{replay::ReplayOutbox, restock::RestockBoth, settle::Settle};
