//! What an action is, and all that it must declare.

use anyhow::Result;
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Request,
    form::Shortcut,
    job::{Done, Job, Run},
};
use crate::{
    actions::asked::Reads,
    audit::Operation,
    domain::{
        accountability::{
            lifecycle::Outcome,
            preview::Preview,
            terms::{Allowance, Entitled, Trigger, Urgency},
        },
        ids::SaleId,
    },
    stores::Stores,
};

/// The value is the request. It and the plan are stored, so a field that is added later needs a default.
pub trait Action: Sync + Serialize + DeserializeOwned {
    /// In the audit log and on the command line, where two words make a subcommand. At most 32 bytes.
    const NAME: &str;
    const CHANGES: Changes;
    const URGENCY: Urgency;
    const SYSTEMS: Systems;
    /// Its keys and forms in the console.
    const SHORTCUTS: &[Shortcut];
    const UNDO: Option<WayBack<Self>>;
    /// Asking again takes up an operation that was left so, and opens no other.
    const TAKES_UP: &[Outcome] = &[];
    /// It is another action of the same name, for each of many sales.
    const IS_MANY: bool = false;
    /// Its command line, without the flags that all actions share. The doc comment is the help.
    type Arguments: clap::Args + Reads<Self>;
    /// Stored with the intent, so that an approval or a repeat carries out the same plan.
    type Plan: Serialize + DeserializeOwned + Send + Sync;

    /// None for an action on the whole system.
    fn sales(&self) -> &[SaleId];
    fn role(&self) -> Entitled;
    /// What may make it wait for a second person.
    fn triggers(&self, plan: &Self::Plan) -> Vec<Trigger>;
    /// Changes nothing. The preview says what the plan assumes.
    fn plan(&self, job: &Job<'_>) -> impl Future<Output = Result<(Self::Plan, Preview)>> + Send;
    /// Must be safe to repeat. An error means that nothing changed beyond what `run.reached` was told.
    fn apply(&self, plan: &Self::Plan, run: &Run<'_>) -> impl Future<Output = Result<Done>> + Send;

    /// The credits that it may put in the ledger.
    fn credits(&self, _plan: &Self::Plan) -> Vec<Allowance> {
        Vec::new()
    }

    /// For an action on a record or a finding: looks up the sales of that, to be listed under them.
    fn find_sales(&mut self, _stores: &Stores) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Changes {
    /// So it needs neither the right to write nor a confirmation word.
    Nothing,
    /// So a reconciliation from before it is out of date.
    Stock,
    /// Which sales exist, or who may act on them. Charts do not mark it.
    Setup,
    /// Anything else about how a sale runs.
    Running,
}

/// Where an action is offered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Systems {
    Native,
    NativeAndAttached,
}

/// An operation that is to be undone.
pub struct Earlier<'a, A: Action> {
    pub request: &'a A,
    pub plan: &'a A::Plan,
    pub operation: &'a Operation,
    pub job: &'a Job<'a>,
}

/// Gives the request that compensates an operation, or why there can be none.
pub type WayBack<A> = for<'a> fn(Earlier<'a, A>) -> BoxFuture<'a, Result<Request>>;
