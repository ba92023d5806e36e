//! The list of actions. An action is a file here, and its name in `register!`.

mod alert_marks;
mod archive;
mod close;
mod conflicts;
mod create;
mod decide;
mod event_apply;
mod evidence;
mod many;
mod narrowing;
mod open_orders;
mod orders;
mod partitions;
mod pause;
mod prelude;
mod rebalance;
mod reconcile;
mod recover;
mod reopen;
mod repair;
mod replay;
mod restock;
mod set;
mod set_aside;
mod settle;
mod sign_off;
mod team;
mod turns;
mod undo;
mod warm_up;
mod withdraw;

use futures::future::BoxFuture;
use serde_json::Value;

use self::prelude::*;
pub(super) use self::{alert_marks::share, undo::check_not_undone};
use super::registry::{self, Subcommand, register};
use crate::domain::accountability::terms::Terms;

// The console's help lists the actions in this order.
register!(
    restock::Restock,
    withdraw::Withdraw,
    replay::Replay,
    reconcile::Reconcile,
    repair::Repair,
    reopen::Reopen,
    recover::Recover,
    decide::Decide,
    rebalance::Rebalance,
    pause::Pause,
    pause::Resume,
    set::Set,
    create::Create,
    close::Close,
    undo::Undo,
    settle::Settle,
    alert_marks::Ack,
    alert_marks::Silence,
    partitions::AddPartitions,
    set_aside::Retry,
    set_aside::Discard,
    sign_off::SignOff,
    open_orders::SignOffOrders,
    open_orders::SaveOrders,
    team::Enrol,
    team::Remove,
    team::Confirm,
    team::Assign,
    team::SetApprovals,
    event_apply::ApplyEvent,
    archive::Archive,
    orders::CancelOrders,
    orders::RefundOrders,
    restock::ManyRestocks,
    withdraw::ManyWithdrawals,
    replay::ManyReplays,
    reconcile::ManyReconciles,
    repair::ManyRepairs,
    set::ManySets,
    close::ManyCloses,
);

pub use self::{event_apply::present_total, many::Many};
