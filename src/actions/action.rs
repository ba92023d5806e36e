//! What an action is, and all that it must declare.

use anyhow::Result;
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Request,
    form::Shortcut,
    job::{Job, Run},
};
use crate::{
    actions::asked::Reads,
    capabilities::work::Done,
    domain::{
        accountability::{
            lifecycle::Outcome,
            preview::Preview,
            rank::Rank,
            terms::{Allowance, Entitled, Trigger, Urgency},
        },
        ids::SaleId,
    },
    records::audit::Operation,
    system::Stores,
};

/// The implementing value is the request. It and the plan are stored, so a field added later needs a default.
pub trait Action: Sync + Serialize + DeserializeOwned {
    /// The name in the audit log and on the command line, where two words make a subcommand. At most 32 bytes.
    const NAME: &str;
    const CHANGES: Changes;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    /// Its keys and forms in the console.
    const SHORTCUTS: &[Shortcut] = &[];
    const UNDO: Option<UndoFn<Self>> = None;
    /// Repeating a request resumes an earlier operation that has one of these outcomes, instead of opening a new one.
    const RESUMES: &[Outcome] = &[];
    /// Whether this is the many-sales version of another action with the same name.
    const IS_MANY: bool = false;
    /// Its command line, without the flags that all actions share. The doc comment is the help.
    type Arguments: clap::Args + Reads<Self>;
    /// Stored with the intent, so that an approval or a repeat carries out the same plan.
    type Plan: Serialize + DeserializeOwned + Send + Sync;

    /// The sales that the request names. It is empty for an action on the whole system.
    fn sales(&self) -> &[SaleId] {
        &[]
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    /// The triggers that may make this action wait for a second person's approval.
    fn triggers(&self, _plan: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    /// Builds the plan without changing anything. The preview lists the plan's assumptions.
    fn plan(&self, job: &Job<'_>) -> impl Future<Output = Result<(Self::Plan, Preview)>> + Send;
    /// Must be safe to repeat. An error means that nothing changed beyond what was reported to `run.work.reached`.
    fn apply(&self, plan: &Self::Plan, run: &Run<'_>) -> impl Future<Output = Result<Done>> + Send;

    /// The credits that it may put in the ledger.
    fn credits(&self, _plan: &Self::Plan) -> Vec<Allowance> {
        Vec::new()
    }

    /// For an action on an audit record or a finding: looks up its sales, so that the action is listed under them.
    fn find_sales(&mut self, _stores: &Stores) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Changes {
    /// The action changes nothing, so it needs neither write access nor a confirmation word.
    Nothing,
    /// The action changes stock, so an earlier reconciliation is out of date.
    Stock,
    /// The action changes which sales exist, or who may act on them. Charts do not mark it.
    Setup,
    /// The action changes anything else about how a sale runs.
    Running,
}

/// An operation that is to be undone.
pub struct Earlier<'a, A: Action> {
    pub request: &'a A,
    pub plan: &'a A::Plan,
    pub operation: &'a Operation,
    pub job: &'a Job<'a>,
}

/// Returns the request that undoes an operation, or an error that says why it cannot be undone.
pub type UndoFn<A> = for<'a> fn(Earlier<'a, A>) -> BoxFuture<'a, Result<Request>>;
