//! The list of actions. An action is one file, and one name here.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    action::{Action, Done, Job, Preview},
    alert_marks::{Ack, Silence},
    attached::{ReplayOutbox, RestockBoth, Settle},
    close::Close,
    create::Create,
    decision::Decision,
    partitions::AddPartitions,
    pause::{Pause, Resume},
    rebalance::Rebalance,
    reconcile::Reconcile,
    repair::Repair,
    replay::Replay,
    restock::Restock,
    set::Set,
    set_aside::{Discard, Retry},
    sign_off::SignOff,
    undo::Undo,
    withdraw::Withdraw,
};
use crate::domain::{
    accountability::team::{Member, Posting, Removal, ThresholdChange},
    ids::SaleId,
};

macro_rules! requests {
    ($($action:ident),*) => {
        #[derive(Debug, Clone, PartialEq, Serialize, derive_more::From)]
        #[serde(untagged)]
        pub enum Request {
            $($action($action),)*
            Decision(Decision),
        }

        #[test]
        fn the_log_takes_a_spooled_record_of_every_urgent_action_and_no_other() {
            $(assert_eq!($action::URGENT, crate::audit::SPOOLABLE.contains(&$action::NAME), "{}", $action::NAME);)*
        }

        impl Request {
            pub fn name(&self) -> &'static str {
                match self { $(Self::$action(_) => $action::NAME,)* Self::Decision(decision) => decision.name() }
            }

            pub fn is_urgent(&self) -> bool {
                match self { $(Self::$action(_) => $action::URGENT,)* Self::Decision(_) => false }
            }

            pub fn sale(&self) -> Option<&SaleId> {
                match self { $(Self::$action(action) => action.sale(),)* Self::Decision(decision) => decision.sale.as_ref() }
            }

            pub(super) async fn plan(&self, job: &Job<'_>) -> Result<(Value, Preview)> {
                match self {$(Self::$action(action) => {
                    if !$action::ATTACHED {
                        job.stores.require_native($action::NAME)?;
                    }
                    let (plan, preview) = Box::pin(action.plan(job)).await?;
                    Ok((serde_json::to_value(plan)?, preview))
                })* Self::Decision(decision) => decision.plan(job).await }
            }

            /// A request as the audit log holds it.
            pub fn stored(name: &str, request: &Value) -> Result<Self> {
                $(if name == $action::NAME {
                    return Ok($action::deserialize(request)?.into());
                })*
                bail!("this Stockroom has no action {name}")
            }

            pub(super) async fn apply(&self, plan: Value, job: &Job<'_>) -> Result<Done> {
                match self {
                    $(Self::$action(action) => Box::pin(action.apply(serde_json::from_value(plan)?, job)).await,)*
                    Self::Decision(_) => bail!("a decision carries out its request, and has no plan of its own"),
                }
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
    Settle,
    SignOff,
    Member,
    Removal,
    Posting,
    ThresholdChange
);

impl Request {
    /// It changes nothing, so it needs neither the right to write nor a confirmation word.
    pub fn only_looks(&self) -> bool {
        matches!(self, Self::Reconcile(_))
    }

    /// The action of that name for a system that someone else wrote.
    pub(super) fn attached(self) -> Self {
        match self {
            Self::Restock(restock) => RestockBoth(restock).into(),
            Self::Replay(replay) => ReplayOutbox(replay).into(),
            other => other,
        }
    }
}
