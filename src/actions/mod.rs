//! Every change that an operator or the keeper makes, and the one path that they all take.

mod action;
mod actor;
mod alert_marks;
mod attached;
mod close;
mod create;
mod decision;
mod evidence;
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
mod sign_off;
mod team;
mod undo;
mod withdraw;

pub use self::{
    action::Preview,
    actor::Actor,
    alert_marks::{Ack, Silence},
    attached::Settle,
    close::Close,
    create::Create,
    decision::Decision,
    evidence::Evidence,
    partitions::AddPartitions,
    path::{Consent, Planned, Receipt},
    pause::{Pause, Resume},
    rebalance::Rebalance,
    reconcile::Reconcile,
    repair::Repair,
    replay::Replay,
    request::Request,
    restock::Restock,
    set::Set,
    set_aside::{Discard, Retry},
    sign_off::SignOff,
    undo::Undo,
    withdraw::Withdraw,
};
