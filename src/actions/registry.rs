//! Turns the list of actions in `kinds` into the types and tables that the rest of the program works with.

use anyhow::Result;
use clap::{ArgMatches, Args, FromArgMatches};
use serde_json::Value;

use super::{
    Request, Task,
    action::Action,
    asked::{Asked, Reads},
};
use crate::{
    domain::accountability::terms::Terms,
    records::audit::{Operation, Rulebook},
};

/// Lets the audit log look up what a stored action declares.
pub const RULEBOOK: Rulebook = |action, request, plan| Task::stored(action, request, plan).map(|task| task.terms());

/// An action on the command line.
pub struct Subcommand {
    pub name: &'static str,
    pub grammar: fn(clap::Command) -> clap::Command,
    pub read: fn(&ArgMatches) -> Result<Asked>,
    /// This is false for a many-sales action, which shares the subcommand of its one-sale version.
    pub is_own: bool,
}

impl Subcommand {
    pub(super) const fn of<A: Action>() -> Self {
        Self {
            name: A::NAME,
            grammar: A::Arguments::augment_args,
            read: |matches| A::Arguments::from_arg_matches(matches)?.asked(),
            is_own: !A::IS_MANY,
        }
    }
}

pub(super) fn terms<A: Action>(action: &A, plan: &A::Plan) -> Terms {
    Terms {
        action: A::NAME,
        sales: action.sales().to_vec(),
        role: action.role(),
        urgency: A::URGENCY,
        triggers: action.triggers(plan),
        credits: action.credits(plan),
    }
}

macro_rules! register {
    ($($module:ident::$action:ident),* $(,)?) => {
        $(pub use self::$module::$action;)*

        /// The request of any action.
        #[derive(Debug, Clone, PartialEq, Serialize, derive_more::From)]
        #[serde(untagged)]
        pub enum Request {
            $($action($action),)*
        }

        /// Any action, with its plan.
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Task {
            $($action($action, <$action as Action>::Plan),)*
        }

        $(const _: () = assert!($action::NAME.len() <= 32, "the audit log's column holds 32 bytes");)*

        impl Request {
            pub const SUBCOMMANDS: &[Subcommand] = &[$(Subcommand::of::<$action>(),)*];
            pub const SHORTCUTS: &[&[Shortcut]] = &[$($action::SHORTCUTS,)*];

            /// Parses a request as the audit log stores it.
            pub fn stored(name: &str, request: &Value) -> Result<Self> {
                $(if name == $action::NAME && $action::IS_MANY == request.get(crate::records::audit::EACH).is_some() {
                    return Ok($action::deserialize(request)?.into());
                })*
                bail!("this Stockroom has no action {name}")
            }

            pub fn name(&self) -> &'static str {
                match self { $(Self::$action(_) => $action::NAME,)* }
            }

            pub fn changes(&self) -> Changes {
                match self { $(Self::$action(_) => $action::CHANGES,)* }
            }

            /// Looks up what an action changes, by its name.
            pub fn changes_of(name: &str) -> Option<Changes> {
                [$(($action::NAME, $action::CHANGES),)*].into_iter().find(|action| action.0 == name).map(|action| action.1)
            }

            pub fn urgency(&self) -> Urgency {
                match self { $(Self::$action(_) => $action::URGENCY,)* }
            }

            pub fn resumes(&self) -> &'static [crate::domain::accountability::lifecycle::Outcome] {
                match self { $(Self::$action(_) => $action::RESUMES,)* }
            }

            pub fn role(&self) -> Entitled {
                match self { $(Self::$action(action) => action.role(),)* }
            }

            pub fn sales(&self) -> &[SaleId] {
                match self { $(Self::$action(action) => action.sales(),)* }
            }

            pub async fn find_sales(&mut self, stores: &Stores) -> Result<()> {
                match self { $(Self::$action(action) => action.find_sales(stores).await,)* }
            }

            pub(super) fn with_plan(self, plan: &Value) -> Result<Task> {
                Ok(match self { $(Self::$action(action) => Task::$action(action, Deserialize::deserialize(plan)?),)* })
            }

            pub(super) fn plan<'a>(&'a self, job: &'a Job<'a>) -> BoxFuture<'a, Result<(Task, Preview)>> {
                match self {$(Self::$action(action) => Box::pin(async move {
                    let (plan, preview) = action.plan(job).await?;
                    Ok((Task::$action(action.clone(), plan), preview))
                }),)*}
            }
        }

        impl Task {
            pub fn request(&self) -> Request {
                match self { $(Self::$action(action, _) => action.clone().into(),)* }
            }

            pub(super) fn stored_plan(&self) -> Result<Value> {
                Ok(match self { $(Self::$action(_, plan) => serde_json::to_value(plan)?,)* })
            }

            pub fn terms(&self) -> Terms {
                match self { $(Self::$action(action, plan) => registry::terms(action, plan),)* }
            }

            pub(super) fn apply<'a>(&'a self, run: &'a Run<'a>) -> BoxFuture<'a, Result<Done>> {
                match self { $(Self::$action(action, plan) => Box::pin(action.apply(plan, run)),)* }
            }

            /// Builds the undo request. Returns `None` if the action cannot be undone.
            fn way_back<'a>(&'a self, operation: &'a Operation, job: &'a Job<'a>) -> Option<BoxFuture<'a, Result<Request>>> {
                match self {
                    $(Self::$action(request, plan) => $action::UNDO.map(|undo| undo(Earlier { request, plan, operation, job })),)*
                }
            }
        }
    };
}
pub(super) use register;

impl Request {
    /// Returns the operation's request, or `None` for a refused decision or an action from a newer Stockroom.
    pub fn of(operation: &Operation) -> Option<Self> {
        Self::stored(&operation.heading.action, operation.detail.request()).ok()
    }
}

impl Task {
    fn stored(name: &str, request: &Value, plan: &Value) -> Result<Self> {
        Request::stored(name, request)?.with_plan(plan)
    }

    pub fn of(operation: &Operation) -> Result<Self> {
        Self::stored(&operation.heading.action, operation.detail.request(), operation.detail.plan())
    }
}
