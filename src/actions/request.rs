//! The list of actions. An action is one file, and one name here.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::{
    action::{Action, Done, Job, Preview},
    alert_marks::{Ack, Silence},
    attached::{ReplayOutbox, RestockBoth, Settle},
    close::Close,
    create::Create,
    partitions::AddPartitions,
    pause::{Pause, Resume},
    rebalance::Rebalance,
    reconcile::Reconcile,
    repair::Repair,
    replay::Replay,
    restock::Restock,
    set::Set,
    set_aside::{Discard, Retry},
    undo::Undo,
    withdraw::Withdraw,
};
use crate::domain::ids::SaleId;

macro_rules! requests {
    ($($action:ident),*) => {
        #[derive(Debug, Clone, PartialEq, Serialize, derive_more::From)]
        #[serde(untagged)]
        pub enum Request {
            $($action($action)),*
        }

        impl Request {
            pub fn name(&self) -> &'static str {
                match self { $(Self::$action(_) => $action::NAME),* }
            }

            pub fn is_urgent(&self) -> bool {
                match self { $(Self::$action(_) => $action::URGENT),* }
            }

            pub fn sale(&self) -> Option<&SaleId> {
                match self { $(Self::$action(action) => action.sale()),* }
            }

            pub(super) async fn plan(&self, job: &Job<'_>) -> Result<(Value, Preview)> {
                match self {$(Self::$action(action) => {
                    if !$action::ATTACHED {
                        job.stores.require_native($action::NAME)?;
                    }
                    let (plan, preview) = Box::pin(action.plan(job)).await?;
                    Ok((serde_json::to_value(plan)?, preview))
                })*}
            }

            pub(super) async fn apply(&self, plan: Value, job: &Job<'_>) -> Result<Done> {
                match self { $(Self::$action(action) => Box::pin(action.apply(serde_json::from_value(plan)?, job)).await),* }
            }
        }
    };
}

requests!(
    Create,
    Close,
    Restock,
    Withdraw,
    Rebalance,
    Replay,
    Reconcile,
    Repair,
    Pause,
    Resume,
    Set,
    Undo,
    AddPartitions,
    Retry,
    Discard,
    Ack,
    Silence,
    RestockBoth,
    ReplayOutbox,
    Settle
);

impl Request {
    /// The action of that name for a system that someone else wrote.
    pub(super) fn attached(self) -> Self {
        match self {
            Self::Restock(restock) => RestockBoth(restock).into(),
            Self::Replay(replay) => ReplayOutbox(replay).into(),
            other => other,
        }
    }
}
