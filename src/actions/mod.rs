//! Every change that an operator or the keeper makes, and the one path that they all take.

mod action;
mod alert_marks;
mod attached;
mod close;
mod create;
mod partitions;
mod path;
mod pause;
mod rebalance;
mod reconcile;
mod repair;
mod replay;
mod request;
mod restock;
pub mod schedule;
mod set;
mod set_aside;
mod undo;
mod withdraw;

pub use self::{
    action::Preview,
    alert_marks::{Ack, Silence},
    attached::Settle,
    close::Close,
    create::Create,
    partitions::AddPartitions,
    path::{Desk, Planned, Receipt},
    pause::{Pause, Resume},
    rebalance::Rebalance,
    reconcile::Reconcile,
    repair::Repair,
    replay::Replay,
    request::Request,
    restock::Restock,
    set::Set,
    set_aside::{Discard, Retry},
    undo::Undo,
    withdraw::Withdraw,
};
