//! The action path: plan, authorize, confirm, audit the intent, apply, audit the outcome.
//! The caller confirms between `plan` and `run`. Above a threshold, the intent waits for a second person.

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    action::{Done, InDoubt, Job, Preview},
    actor::{Actor, briefly, heading},
    decision::Decision,
    request::Request,
};
use crate::{
    arbiter::NoAnswer,
    audit::{Author, Event, Forbidden, Heading, Operation, Outcome, may_decide},
    domain::{accountability::team::Team, ids::OpId, text::language::tr},
    sql::Unreachable,
};

type Progress<'a> = &'a (dyn Fn(String) + Send + Sync);

#[derive(Debug, Clone, PartialEq)]
pub struct Planned {
    pub request: Request,
    pub op: OpId,
    pub preview: Preview,
    /// The operation has been carried out already, so there is nothing to confirm.
    pub repeat: bool,
    /// Why a second person must agree, if one must.
    pub needs_approval: Option<String>,
    plan: Value,
    team: Team,
    author: Author,
    ledger_is_down: bool,
}

impl Planned {
    pub fn new(request: Request, op: OpId, preview: Preview) -> Self {
        let (plan, team, author) = Default::default();
        Self { request, op, preview, repeat: false, needs_approval: None, plan, team, author, ledger_is_down: false }
    }

    /// What confirming will lead to, if it needs a second person.
    pub fn approval_note(&self, consent: &Consent) -> Option<String> {
        let why = self.needs_approval.as_ref()?;
        Some(match &consent.emergency {
            Some(emergency) => {
                tr!("EMERGENCY: it goes ahead with no second person, though {why}: {emergency}", why, emergency)
            }
            None => tr!("A second person must approve, because {why}.", why),
        })
    }

    fn receipt(&self, seq: Option<i64>, outcome: Outcome, repeated: bool, done: Done) -> Receipt {
        Receipt { seq, action: self.request.name(), op_id: self.op.clone(), outcome, repeated, done }
    }
}

/// What the operator said when they confirmed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Consent {
    pub reason: String,
    /// Why it cannot wait for approval.
    pub emergency: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Receipt {
    /// None while the record is in the spool.
    pub seq: Option<i64>,
    pub action: &'static str,
    pub op_id: OpId,
    /// Done, or awaiting approval.
    pub outcome: Outcome,
    pub repeated: bool,
    #[serde(flatten)]
    pub done: Done,
}

fn is_repeatable(request: &Request, earlier: &Operation) -> Result<()> {
    let id = &earlier.heading.op_id;
    let action = &earlier.heading.action;
    let seq = earlier.seq;
    if action != request.name() || earlier.detail["request"] != json!(request) {
        bail!(tr!(
            "the operation id {id} belongs to a {action} with other arguments (audit record {seq})",
            id,
            action,
            seq
        ));
    }
    if earlier.outcome == Outcome::Refused {
        bail!(tr!("request {seq} was not approved: ask again with a new operation id", seq));
    }
    Ok(())
}

/// `None` if the ledger is down and the request may do without it.
async fn unless_down<T>(request: &Request, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    if request.is_urgent() { briefly(work).await } else { work.await.map(Some) }
}

/// A write whose answer was lost may have gone through.
fn is_in_doubt(error: &anyhow::Error) -> bool {
    error.is::<Unreachable>() || error.is::<NoAnswer>() || error.is::<InDoubt>()
}

fn in_doubt(error: &anyhow::Error, op: &str) -> anyhow::Error {
    anyhow!(tr!("{error}. The outcome is in doubt: repeat it with --op-id {op}", error = format!("{error:#}"), op))
}

fn outcome(applied: &Result<Done>) -> (Event, Value) {
    match applied {
        Ok(done) => (Event::Done, json!(done)),
        Err(error) => (Event::Failed, json!({ "summary": format!("{error:#}") })),
    }
}

impl Actor {
    fn job<'a>(&'a self, planned: &'a Planned, op: &'a OpId, progress: Progress<'a>) -> Job<'a> {
        let author = &planned.author;
        let ledger_is_down = planned.ledger_is_down;
        let read_only = self.read_only || self.has_role(planned).is_err();
        Job { stores: &self.stores, op, author, read_only, ledger_is_down, progress }
    }

    fn for_this_system(&self, request: Request) -> Request {
        if self.stores.foreign.is_some() { request.attached() } else { request }
    }

    /// Changes nothing. An operation that was begun before keeps its plan.
    pub async fn plan(&self, request: Request, op: OpId) -> Result<Planned> {
        let stores = &self.stores;
        let mut planned = Planned::new(self.for_this_system(request), op, Preview::default());
        stores.open_audit_file().await?;
        let look_up = async { Ok((stores.team().await?, stores.audit.find(&planned.op).await?)) };
        let found = unless_down(&planned.request, look_up).await?;
        planned.ledger_is_down = found.is_none();
        let (team, earlier) = found.unwrap_or_else(|| (stores.spool.last_known_team(), None));
        (planned.author, planned.team) = (self.author(&team, Some(&planned.request)).await?, team);
        if let Some(earlier) = earlier {
            is_repeatable(&planned.request, &earlier)?;
            let plan = earlier.detail["plan"].clone();
            let preview = earlier.detail["preview"].clone();
            let preview = serde_json::from_value(preview)?;
            let repeat = earlier.outcome == Outcome::Done;
            return Ok(Planned { plan, preview, repeat, ..planned });
        }
        let (plan, preview) = planned.request.plan(&self.job(&planned, &planned.op, &|_| {})).await?;
        let Planned { request, team, author, .. } = &planned;
        let needs_approval = match request {
            Request::Decision(decision) if decision.approves => {
                let is_own = decision.request(stores).await?.heading.operator == author.name;
                is_own.then(|| tr!("it is your own request"))
            }
            _ => team.needs_approval(&author.name, request.name(), &json!(request), &plan),
        };
        let spooled = tr!("The ledger is down, so the audit record is spooled on this machine.");
        Ok(Planned { plan, preview: preview.note_if(planned.ledger_is_down, spooled), needs_approval, ..planned })
    }

    fn has_role(&self, planned: &Planned) -> Result<()> {
        match &planned.request {
            Request::Decision(_) => Ok(()),
            request => planned.team.permits(&planned.author.name, request.name(), &json!(request)),
        }
    }

    /// The log checks all of this again, under its lock and with the team as it then is.
    pub async fn authorize(&self, planned: &Planned, consent: &Consent) -> Result<()> {
        self.may_write(&planned.request)?;
        match &planned.request {
            Request::Reconcile(_) => Ok(()),
            Request::Decision(decision) => {
                let request = decision.request(&self.stores).await?;
                let now = self.stores.ledger.now().await?;
                let event = decision_event(decision, planned, consent);
                let is_repeat = request.detail["decision_id"] == planned.op.as_str();
                if is_repeat { Ok(()) } else { may_decide(&planned.team, &request, &planned.author.name, event, now) }
            }
            _ => self.has_role(planned),
        }
    }

    pub async fn run(&self, planned: &Planned, consent: &Consent, progress: Progress<'_>) -> Result<Receipt> {
        let Planned { request, op, author, .. } = planned;
        if let Request::Reconcile(reconcile) = request
            && self.job(planned, op, progress).read_only
        {
            return Ok(planned.receipt(None, Outcome::Done, false, reconcile.unrecorded(&self.stores).await?));
        }
        let own = heading(request, op, &consent.reason);
        let admitted = async {
            self.authorize(planned, consent).await.map_err(|cause| Forbidden(format!("{cause:#}")))?;
            match request {
                Request::Decision(decision) => self.decide(decision, planned, consent).await.map(Some),
                _ => self.intend(planned, &own, consent).await,
            }
        };
        let intent = match admitted.await {
            Ok(Some(intent)) => intent,
            Ok(None) => return self.run_spooled(planned, &own, progress).await,
            Err(cause) if cause.is::<Forbidden>() => {
                return Err(self.refuse(request, op, &consent.reason, cause).await);
            }
            Err(error) => return Err(error),
        };
        let receipt = |outcome, repeated, done| Ok(planned.receipt(Some(intent.seq), outcome, repeated, done));
        match intent.outcome {
            Outcome::Done => receipt(Outcome::Done, true, serde_json::from_value(intent.detail.clone())?),
            Outcome::Refused => receipt(Outcome::Done, false, intent.result().into()),
            Outcome::AwaitingApproval => {
                receipt(intent.outcome, false, tr!("Nothing has changed yet. {next}", next = intent.result()).into())
            }
            Outcome::InDoubt | Outcome::Failed => {
                let heading = Heading { reason: own.reason, ..intent.heading.clone() };
                let op = intent.heading.op_id.parse()?;
                let asked = self.for_this_system(Request::stored(&heading.action, &intent.detail["request"])?);
                let applied = asked.apply(intent.detail["plan"].clone(), &self.job(planned, &op, progress)).await;
                receipt(Outcome::Done, false, self.conclude(author, &heading, applied).await?)
            }
        }
    }

    /// Returns the operation that holds the id, or `None` if the ledger is down.
    async fn intend(&self, planned: &Planned, heading: &Heading, consent: &Consent) -> Result<Option<Operation>> {
        let audit = &self.stores.audit;
        let Planned { request, plan, preview, author, .. } = planned;
        let mut event = Event::Intent;
        let mut detail = json!({ "request": request, "plan": plan, "preview": preview });
        if let Some(why) = &planned.needs_approval {
            detail["needs_approval"] = json!(why);
            match &consent.emergency {
                Some(emergency) => detail["emergency"] = json!(emergency),
                None => {
                    (event, detail["expires_ms"]) = (Event::AwaitingApproval, json!(planned.team.approvals.expires_ms))
                }
            }
        }
        let prepare = async {
            self.stores.spool.merge_into(audit).await?;
            audit.head().await
        };
        let head = if planned.ledger_is_down { None } else { unless_down(request, prepare).await? };
        let Some(head) = head else { return Ok(None) };
        let anchor = if author.is_verified() { head.to_string() } else { String::new() };
        let draft =
            author.draft(heading, event, &detail, anchor).await.map_err(|cause| Forbidden(format!("{cause:#}")))?;
        let intent = unless_down(request, audit.file(draft)).await?;
        intent
            .iter()
            .try_for_each(|intent| is_repeatable(request, intent))
            .map_err(|cause| Forbidden(cause.to_string()))?;
        Ok(intent)
    }

    async fn decide(&self, decision: &Decision, planned: &Planned, consent: &Consent) -> Result<Operation> {
        let request = decision.request(&self.stores).await?;
        let event = decision_event(decision, planned, consent);
        if request.detail["decision_id"] == planned.op.as_str() {
            return Ok(request);
        }
        let mut detail = json!({ "decides": planned.plan, "decision_id": planned.op });
        match event {
            Event::Overridden => detail["emergency"] = json!(consent.emergency),
            Event::Rejected => {
                let by = &planned.author.name;
                let reason = &consent.reason;
                detail["summary"] = json!(tr!("Rejected by {by}: {reason}", by, reason));
            }
            _ => {}
        }
        let heading = Heading { reason: consent.reason.clone(), ..request.heading };
        self.stores.audit.append(&planned.author, &heading, event, &detail).await
    }

    async fn conclude(&self, author: &Author, heading: &Heading, applied: Result<Done>) -> Result<Done> {
        let (event, detail) = outcome(&applied);
        let op = &heading.op_id;
        match &applied {
            Err(error) if is_in_doubt(error) => return Err(in_doubt(error, op)),
            _ => {
                self.stores.audit.append(author, heading, event, &detail).await.map_err(|error| in_doubt(&error, op))?
            }
        };
        applied
            .map_err(|error| format!("{error:#}"))
            .map_err(|error| anyhow!(tr!("{error}. To go on where it stopped, repeat it with --op-id {op}", error, op)))
    }

    async fn run_spooled(&self, planned: &Planned, heading: &Heading, progress: Progress<'_>) -> Result<Receipt> {
        let spool = &self.stores.spool;
        let Planned { request, op, plan, preview, author, .. } = planned;
        let detail = json!({ "request": request, "plan": plan, "preview": preview, "spooled_at": chrono::Utc::now() });
        let intent = author.draft(heading, Event::Intent, &detail, String::new()).await?;
        spool.keep(vec![intent.clone()])?;
        let applied =
            request.apply(plan.clone(), &Job { ledger_is_down: true, ..self.job(planned, op, progress) }).await;
        if let Some(error) = applied.as_ref().err().filter(|error| is_in_doubt(error)) {
            return Err(in_doubt(error, op.as_str()));
        }
        let (event, detail) = outcome(&applied);
        spool.keep(vec![intent, author.draft(heading, event, &detail, String::new()).await?])?;
        Ok(planned.receipt(None, Outcome::Done, false, applied?))
    }

    /// Plans and runs a request that needs no confirmation.
    pub async fn run_unconfirmed(&self, request: impl Into<Request>, op: OpId, reason: &str) -> Result<Receipt> {
        let consent = Consent { reason: reason.into(), emergency: None };
        self.run(&self.plan(request.into(), op).await?, &consent, &|_| {}).await
    }
}

fn decision_event(decision: &Decision, planned: &Planned, consent: &Consent) -> Event {
    match decision.approves {
        true if planned.needs_approval.is_some() && consent.emergency.is_some() => Event::Overridden,
        true => Event::Approved,
        false => Event::Rejected,
    }
}
