//! The first half of the action path: builds a plan, its preview, and the record to write. It changes nothing.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{
    Changes, Instruction, RULEBOOK, Request, Task,
    actor::{Actor, with_ledger_timeout},
    asked::Asked,
    halts,
    job::Job,
    kinds::check_not_undone,
};
use crate::{
    capabilities::Archived,
    domain::{
        Millis,
        accountability::{
            lifecycle::{Command, Edition, Event, Outcome, Situation, Verb, admit_without_ledger, respond},
            preview::Preview,
            team::Team,
            terms::{Terms, Trigger, Urgency},
        },
        ids::OpId,
        limits,
        sale::is_archived,
        text::{
            self,
            language::tr,
            sentence::{Sentence, sentence},
        },
    },
    records::audit::{Author, Operation, UnapprovedWork},
    system::matching,
};

/// How many of an action's latest operations are searched for an interrupted one.
const RESUME_SEARCH_LIMIT: u32 = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Planned {
    pub instruction: Instruction,
    pub op: OpId,
    pub preview: Preview,
    /// The operation has been carried out already, so there is nothing to confirm.
    pub repeat: bool,
    /// Why a second person must agree, if one must.
    pub needs_approval: Option<Sentence>,
    pub(super) plan: Value,
    /// This is `None` if the ledger is down and this machine has no cached team.
    pub(super) team: Option<Team>,
    pub(super) author: Author,
    pub(super) ledger_is_down: bool,
    /// Whether a person reviews the preview, so that time passes between planning and running.
    pub(super) awaits_a_person: bool,
}

impl Planned {
    pub fn new(instruction: Instruction, op: OpId, preview: Preview) -> Self {
        Self {
            instruction,
            op,
            preview,
            repeat: false,
            needs_approval: None,
            plan: Value::Null,
            team: None,
            author: Author::default(),
            ledger_is_down: false,
            awaits_a_person: true,
        }
    }

    /// Marks a plan that runs straight after planning, so that it need not be planned again.
    pub fn unattended(self) -> Self {
        Self { awaits_a_person: false, ..self }
    }

    /// Describes what confirming will do, if the action needs a second person's approval.
    pub fn approval_note(&self, consent: &Consent) -> Option<String> {
        let why = self.needs_approval.as_ref()?;
        Some(match &consent.emergency {
            Some(emergency) => {
                tr!("EMERGENCY: it goes ahead with no second person, though {why}: {emergency}", why, emergency)
            }
            None => tr!("A second person must approve, because {why}.", why),
        })
    }

    pub(super) fn has_role(&self) -> bool {
        match (&self.instruction, &self.team) {
            (Instruction::Action(request), Some(team)) => {
                team.permits(&self.author.name, request.role(), request.name()).is_ok()
            }
            _ => true,
        }
    }
}

/// What the operator said when they confirmed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Consent {
    pub reason: String,
    /// The reason why the action cannot wait for approval.
    pub emergency: Option<String>,
}

/// What confirming will do, given the current audit log.
pub(super) struct Next {
    /// The existing operation, if one has been opened.
    pub earlier: Option<Operation>,
    pub task: Task,
    /// The event to record. It is `None` if the operation stays as it is.
    pub event: Option<Event>,
    pub needs_approval: Option<Sentence>,
}

/// The team, the log's clock, and what one person did within the team's window.
struct Standing {
    team: Team,
    now: Millis,
    unapproved: Vec<Trigger>,
}

impl Standing {
    fn of<'a>(&'a self, author: &'a Author) -> Situation<'a> {
        let Self { team, now, unapproved } = self;
        Situation { edition: Edition::CURRENT, team, now: *now, by: &author.name, unapproved }
    }
}

/// Refuses actions that would load an archived sale back into Redis, or leave a credit that it cannot apply.
pub(super) async fn check_not_archived(request: &Request, job: &Job<'_>) -> Result<()> {
    let is_about_redis = request.changes() != Changes::Nothing && request.urgency() == Urgency::NeedsLedger;
    let is_exempt = matches!(request, Request::Archive(_) | Request::ApplyEvent(_) | Request::SignOff(_));
    let Some(stores) = job.native().ok().filter(|_| is_about_redis && !is_exempt) else { return Ok(()) };
    match stores.ledger.rules_of(request.sales()).await?.iter().find(|sale| sale.rules.is_archived()) {
        Some(sale) => bail!(is_archived(&sale.id)),
        None => Ok(()),
    }
}

fn check_same(request: &Request, earlier: &Operation) -> Result<()> {
    let action = &earlier.heading.action;
    ensure!(
        action == request.name() && *earlier.detail.request() == json!(request),
        sentence!(
            "the operation id {id} belongs to a {action} with other arguments (audit record {seq})",
            id = earlier.heading.op_id,
            action,
            seq = earlier.seq,
        )
    );
    Ok(())
}

impl Actor {
    pub(super) fn job<'a>(&'a self, planned: &'a Planned, op: &'a OpId) -> Job<'a> {
        Job {
            stores: &self.stores,
            action: planned.instruction.name(),
            op,
            author: &planned.author,
            read_only: self.read_only || !planned.has_role(),
            ledger_is_down: planned.ledger_is_down,
        }
    }

    async fn standing(&self, team: Team, author: &Author, op_id: &str, terms: &Terms) -> Result<Standing> {
        let audit = &self.stores.audit;
        let now = audit.database.now().await?;
        let work = UnapprovedWork {
            operator: &author.name,
            op_id,
            now,
            thresholds: &team.approvals,
            triggers: &terms.triggers,
        };
        let unapproved = audit.unapproved(work, RULEBOOK).await?;
        Ok(Standing { team, now, unapproved })
    }

    /// Resolves the request's sales. While the ledger is down, they are looked up in Redis's copy.
    pub async fn resolve(&self, asked: Asked) -> Result<Request> {
        let (selection, request) = match asked {
            Asked::Whole(mut request) => return request.find_sales(&self.stores).await.map(|()| request),
            Asked::Of(selection, request) => (selection, request),
        };
        let select = self.stores.select(&selection, Archived::No);
        let sales = match self.stores.system.standby() {
            None => select.await?,
            Some(standby) => match with_ledger_timeout(select).await? {
                Some(sales) => sales,
                None => matching(standby.copied_sales().await?, &selection)?,
            },
        };
        Ok(request(sales.into_iter().map(|(id, _)| id).collect()))
    }

    /// Returns the id of an interrupted operation with the same request, for a caller who gave no id.
    pub async fn unfinished(&self, instruction: &Instruction) -> Option<OpId> {
        let Instruction::Action(request) = instruction else { return None };
        let states = Some(request.resumes()).filter(|states| !states.is_empty())?;
        let latest = self.stores.audit.latest(request.name(), RESUME_SEARCH_LIMIT).await.ok()?;
        let asked = json!(request);
        let same = latest.iter().rfind(|earlier| *earlier.detail.request() == asked)?;
        let is_open = states.contains(&same.outcome) && check_not_undone(&self.stores, same.seq).await.is_ok();
        same.heading.op_id.parse().ok().filter(|_| is_open)
    }

    /// Plans an instruction. An operation that was started before keeps its original plan.
    pub async fn plan(&self, instruction: Instruction, op: OpId) -> Result<Planned> {
        let stores = &self.stores;
        let most = limits::SALES_PER_OPERATION;
        ensure!(
            instruction.sales().len() <= most,
            sentence!("an action names at most {n} sales", n = text::count(most as i64))
        );
        stores.open_audit_file().await?;
        let mut planned = Planned::new(instruction, op, Preview::default());
        let look_up = async || Ok((Some(stores.team().await?), stores.audit.find(&planned.op).await?));
        let mut found = planned.instruction.unless_down(look_up()).await?;
        if found.is_some() && !self.read_only {
            match halts::restore_audit_log(stores).await {
                Ok(true) => found = planned.instruction.unless_down(look_up()).await?,
                Err(error) if !planned.instruction.can_do_without_ledger() => return Err(error),
                _ => {}
            }
        }
        planned.ledger_is_down = found.is_none();
        let (team, earlier) = match found {
            Some(found) => found,
            None => (self.last_known_team().await, stores.spool.find(&planned.op)),
        };
        planned.author = self.author(&team.clone().unwrap_or_default(), Some(&planned.instruction)).await?;
        planned.team = team;
        if let (Instruction::Action(request), false) = (&planned.instruction, planned.ledger_is_down) {
            halts::check_before_plan(stores, request).await?;
        }
        match (planned.instruction.clone(), earlier) {
            (Instruction::Decision(decision), _) => {
                let request = decision.request(stores).await?;
                let is_own =
                    planned.instruction.verb() == Verb::Approve && request.heading.operator == planned.author.name;
                let needs_approval = is_own.then(|| sentence!("it is your own request"));
                Ok(Planned { preview: decision.preview(&request), needs_approval, ..planned })
            }
            (Instruction::Action(request), Some(earlier)) => {
                check_same(&request, &earlier)?;
                let seq = earlier.seq;
                let refusal = sentence!("request {seq} was not approved: ask again with a new operation id", seq);
                ensure!(earlier.outcome != Outcome::Refused, refusal);
                let repeat = earlier.outcome == Outcome::Done;
                let is_begun = matches!(earlier.outcome, Outcome::InDoubt | Outcome::Partial);
                let preview = earlier.preview().note_if(
                    is_begun,
                    sentence!("This finishes audit record {seq}, and these figures are from when it began.", seq),
                );
                Ok(Planned { plan: earlier.detail.plan().clone(), preview, repeat, ..planned })
            }
            (Instruction::Action(request), None) => self.plan_anew(&request, planned).await,
        }
    }

    async fn plan_anew(&self, request: &Request, mut planned: Planned) -> Result<Planned> {
        check_not_archived(request, &self.job(&planned, &planned.op)).await?;
        let (task, preview) = request.plan(&self.job(&planned, &planned.op)).await?;
        let terms = task.terms();
        if let Some(team) = planned.team.clone().filter(|_| !planned.ledger_is_down && !terms.triggers.is_empty()) {
            let standing = self.standing(team, &planned.author, planned.op.as_str(), &terms).await?;
            planned.needs_approval = standing.of(&planned.author).needs_approval(&terms);
        }
        let spooled = sentence!("The ledger is down, so the audit record is spooled on this machine.");
        Ok(Planned { plan: task.stored_plan()?, preview: preview.note_if(planned.ledger_is_down, spooled), ..planned })
    }

    /// Asks the state machine what to record next. The audit log asks again under its lock.
    pub(super) async fn next(&self, planned: &Planned, consent: &Consent) -> Result<Next> {
        let (earlier, task) = match &planned.instruction {
            Instruction::Decision(decision) => {
                let request = decision.request(&self.stores).await?;
                let task = Task::of(&request)?;
                (Some(request), task)
            }
            Instruction::Action(request) => with_task(request, planned, self.stores.audit.find(&planned.op).await?)?,
        };
        let terms = task.terms();
        let op_id = earlier.as_ref().map_or(planned.op.as_str(), |earlier| &earlier.heading.op_id);
        let standing = self.standing(self.stores.team().await?, &planned.author, op_id, &terms).await?;
        if planned.instruction.verb() != Verb::Reject {
            halts::check_team(&standing.team, &planned.author.name, &task.request())?;
        }
        let situation = standing.of(&planned.author);
        let command = Command {
            verb: planned.instruction.verb(),
            id: planned.op.as_str(),
            emergency: consent.emergency.is_some(),
            expects_to_wait: planned.needs_approval.is_some(),
        };
        let event = respond(situation, earlier.as_ref().map(|earlier| &earlier.life), &terms, command)?;
        let needs_approval = situation.needs_approval(&terms).or(planned.needs_approval.clone());
        Ok(Next { earlier, task, event, needs_approval })
    }

    pub(super) fn next_without_ledger(&self, planned: &Planned) -> Result<Next> {
        let Instruction::Action(request) = &planned.instruction else { bail!("a decision needs the ledger") };
        let (earlier, task) = with_task(request, planned, self.stores.spool.find(&planned.op))?;
        admit_without_ledger(planned.team.as_ref(), &planned.author.name, &task.terms())?;
        planned.team.iter().try_for_each(|team| halts::check_team(team, &planned.author.name, request))?;
        let is_done = earlier.as_ref().is_some_and(|earlier| earlier.outcome == Outcome::Done);
        Ok(Next { earlier, task, event: (!is_done).then_some(Event::Spooled), needs_approval: None })
    }

    /// Checks permissions early, so that nobody is asked to confirm an action that would be refused.
    pub async fn authorize(&self, planned: &Planned, consent: &Consent) -> Result<()> {
        self.may_write(&planned.instruction)?;
        if planned.ledger_is_down {
            return self.next_without_ledger(planned).map(drop);
        }
        planned.instruction.unless_down(self.next(planned, consent)).await.map(drop)
    }

    /// Refuses a plan whose assumptions no longer hold. A started plan is exempt, because it changed them itself.
    pub(super) async fn check_assumptions(&self, planned: &Planned, next: &Next) -> Result<()> {
        let (assumed, op) = match &next.earlier {
            Some(earlier) if earlier.life.may_have_had_effect() => {
                return if planned.ledger_is_down { Ok(()) } else { check_not_undone(&self.stores, earlier.seq).await };
            }
            Some(earlier) => (earlier.preview(), earlier.heading.op_id.parse()?),
            None if planned.awaits_a_person => (planned.preview.clone(), planned.op.clone()),
            None => return Ok(()),
        };
        if !assumed.assumes_anything() {
            return Ok(());
        }
        let (_, fresh) = next.task.request().plan(&self.job(planned, &op)).await?;
        assumed.outdated_by(&fresh).map_or(Ok(()), |why| Err(why.into()))
    }
}

/// If two runs share an id, the plan that was recorded first is used.
fn with_task(request: &Request, planned: &Planned, earlier: Option<Operation>) -> Result<(Option<Operation>, Task)> {
    earlier.iter().try_for_each(|earlier| check_same(request, earlier))?;
    let plan = earlier.as_ref().map_or(&planned.plan, |earlier| earlier.detail.plan());
    let task = request.clone().with_plan(plan)?;
    Ok((earlier, task))
}
