//! The action path: plan, authorize, confirm, audit the intent, apply, audit the outcome.
//! The caller confirms between `plan` and `run`.

use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    action::{Done, InDoubt, Job, Preview},
    request::Request,
};
use crate::{
    arbiter::NoAnswer,
    audit::{Heading, Operation, Outcome},
    domain::{ids::OpId, language::tr},
    sql::Unreachable,
    stores::Stores,
};

/// How long an urgent action waits for the ledger before it goes ahead without it.
const URGENT_PATIENCE: Duration = Duration::from_secs(2);

/// Where one operator acts.
#[derive(Clone)]
pub struct Desk {
    pub stores: Stores,
    pub operator: String,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Planned {
    pub request: Request,
    pub op: OpId,
    pub preview: Preview,
    /// The operation has been carried out already, so there is nothing to confirm.
    pub repeat: bool,
    plan: Value,
    ledger_is_down: bool,
}

#[cfg(test)]
impl Planned {
    pub fn for_display(request: Request, op: OpId, preview: Preview) -> Self {
        Self { request, op, preview, repeat: false, plan: Value::Null, ledger_is_down: false }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Receipt {
    /// None while the record is in the spool.
    pub seq: Option<i64>,
    pub action: &'static str,
    pub op_id: OpId,
    pub outcome: Outcome,
    pub repeated: bool,
    #[serde(flatten)]
    pub done: Done,
}

fn is_same(request: &Request, earlier: &Operation) -> Result<()> {
    if earlier.heading.action != request.name() || earlier.detail["request"] != json!(request) {
        let (id, action, seq) = (&earlier.heading.op_id, &earlier.heading.action, earlier.seq);
        bail!(tr!(
            "the operation id {id} belongs to a {action} with other arguments (audit record {seq})",
            id,
            action,
            seq
        ));
    }
    Ok(())
}

impl Desk {
    /// Acts as the user who is logged in.
    pub fn new(stores: &Stores, read_only: bool) -> Self {
        let operator = whoami::username().unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw()));
        Self { stores: stores.clone(), operator, read_only: read_only || stores.config.environment.read_only }
    }

    fn heading(&self, request: &Request, op: &OpId, reason: &str) -> Heading {
        let (action, sale) = (request.name().into(), request.sale().map(ToString::to_string));
        Heading { operator: self.operator.clone(), action, sale, op_id: op.to_string(), reason: reason.into() }
    }

    fn job<'a>(&'a self, op: &'a OpId, ledger_is_down: bool, progress: &'a (dyn Fn(String) + Send + Sync)) -> Job<'a> {
        Job { stores: &self.stores, op, operator: &self.operator, read_only: self.read_only, ledger_is_down, progress }
    }

    /// `None` if the ledger is down and the request may do without it.
    async fn unless_down<T>(request: &Request, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        if !request.is_urgent() {
            return work.await.map(Some);
        }
        match tokio::time::timeout(URGENT_PATIENCE, work).await {
            Ok(Err(error)) if error.is::<Unreachable>() => Ok(None),
            Ok(other) => other.map(Some),
            Err(_) => Ok(None),
        }
    }

    /// Changes nothing. An operation that was begun before keeps its plan.
    pub async fn plan(&self, request: Request, op: OpId) -> Result<Planned> {
        let request = if self.stores.foreign.is_some() { request.attached() } else { request };
        self.stores.open_audit_file().await?;
        let found = Self::unless_down(&request, self.stores.audit.find(&op)).await?;
        let ledger_is_down = found.is_none();
        let Some(earlier) = found.flatten() else {
            let (plan, preview) = request.plan(&self.job(&op, ledger_is_down, &|_| {})).await?;
            let preview = preview
                .note_if(ledger_is_down, tr!("The ledger is down, so the audit record is spooled on this machine."));
            return Ok(Planned { request, op, preview, repeat: false, plan, ledger_is_down });
        };
        is_same(&request, &earlier)?;
        let (plan, preview) =
            (earlier.detail["plan"].clone(), serde_json::from_value(earlier.detail["preview"].clone())?);
        Ok(Planned { request, op, preview, repeat: earlier.outcome == Outcome::Done, plan, ledger_is_down })
    }

    /// Records why a request was turned down, and hands the cause back.
    pub async fn refuse(&self, request: &Request, op: &OpId, reason: &str, cause: Error) -> Error {
        let (heading, detail) =
            (self.heading(request, op, reason), json!({ "request": request, "summary": format!("{cause:#}") }));
        let recorded = async {
            if cause.is::<Unreachable>() {
                return Ok(false);
            }
            match self.stores.audit.refuse(&heading, &detail).await {
                Err(error) if error.is::<Unreachable>() => Ok(false),
                other => other.map(|()| true),
            }
        };
        if let Ok(Ok(false)) | Err(_) = tokio::time::timeout(URGENT_PATIENCE, recorded).await {
            self.stores.spool.keep(&heading, &json!({}), Some((Outcome::Refused, detail))).ok();
        }
        cause
    }

    pub fn authorize(&self, request: &Request) -> Result<()> {
        if self.read_only && !matches!(request, Request::Reconcile(_)) {
            bail!(tr!("{action} is refused in read-only mode", action = request.name()));
        }
        Ok(())
    }

    pub async fn run(
        &self,
        planned: &Planned,
        reason: &str,
        progress: &(dyn Fn(String) + Send + Sync),
    ) -> Result<Receipt> {
        let Planned { request, op, preview, plan, .. } = planned;
        let receipt = |seq, repeated, done| Receipt {
            seq,
            action: request.name(),
            op_id: op.clone(),
            outcome: Outcome::Done,
            repeated,
            done,
        };
        if let Err(cause) = self.authorize(request) {
            return Err(self.refuse(request, op, reason, cause).await);
        }
        if let (true, Request::Reconcile(reconcile)) = (self.read_only, request) {
            return Ok(receipt(None, false, reconcile.unrecorded(&self.stores).await?));
        }
        let (audit, heading) = (&self.stores.audit, self.heading(request, op, reason));
        let detail = json!({ "request": request, "plan": plan, "preview": preview });
        let intend = async {
            self.stores.spool.merge_into(audit).await?;
            audit.intend(&heading, detail.clone()).await
        };
        let intent = if planned.ledger_is_down { None } else { Self::unless_down(request, intend).await? };
        let Some(intent) = intent else {
            self.stores.spool.keep(&heading, &detail, None)?;
            let applied = request.apply(plan.clone(), &self.job(op, true, progress)).await;
            self.stores.spool.keep(&heading, &detail, Some(outcome(&applied)))?;
            return Ok(receipt(None, false, applied?));
        };
        if let Err(cause) = is_same(request, &intent) {
            return Err(self.refuse(request, op, reason, cause).await);
        }
        if intent.outcome == Outcome::Done {
            return Ok(receipt(Some(intent.seq), true, serde_json::from_value(intent.detail)?));
        }
        let applied = request.apply(intent.detail["plan"].clone(), &self.job(op, false, progress)).await;
        let (how, detail) = outcome(&applied);
        let concluded = match &applied {
            // A write whose answer was lost may have gone through.
            Err(error) if error.is::<Unreachable>() || error.is::<NoAnswer>() || error.is::<InDoubt>() => {
                Err(anyhow!("{error:#}"))
            }
            _ => audit.conclude(&heading, intent.seq, how, &detail).await,
        };
        match (concluded, applied) {
            (Ok(()), Ok(done)) => Ok(receipt(Some(intent.seq), false, done)),
            (Ok(()), Err(error)) => bail!(tr!(
                "{error}. To go on where it stopped, repeat it with --op-id {op}",
                error = format!("{error:#}"),
                op
            )),
            (Err(error), _) => bail!(tr!(
                "{error}. The outcome is in doubt: repeat it with --op-id {op}",
                error = format!("{error:#}"),
                op
            )),
        }
    }

    /// Plans and runs a request that needs no confirmation.
    pub async fn run_unconfirmed(&self, request: impl Into<Request>, op: OpId, reason: &str) -> Result<Receipt> {
        self.run(&self.plan(request.into(), op).await?, reason, &|_| {}).await
    }
}

fn outcome(applied: &Result<Done>) -> (Outcome, Value) {
    match applied {
        Ok(done) => (Outcome::Done, json!(done)),
        Err(error) => (Outcome::Failed, json!({ "summary": format!("{error:#}") })),
    }
}
