//! Settles an attached system's restock or withdrawal that is in doubt, by making Redis match the ledger.

use super::{Task, prelude::*, undo::Compensation};
use crate::{
    actions::{RULEBOOK, applied::Applied},
    capabilities::stock::Settleable,
    domain::accountability::lifecycle::{Event, Outcome},
    records::audit::{Detail, Entry, Heading, Permit, Step},
};

/// Finish a restock or a withdrawal that was interrupted in an attached shop
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Settle {
    pub seq: i64,
    #[arg(skip)]
    #[serde(flatten)]
    sales: Sales,
    /// Whether the ledger has the change. It is needed only if the commit was interrupted
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    ledger_has_it: Option<bool>,
    /// Leave Redis alone, because the shop has reloaded it from the ledger since
    #[arg(long)]
    redis_has_it: bool,
}

struct Unsettled<'a> {
    stores: &'a dyn Settleable,
    operation: Operation,
    change: Change,
}

struct Change {
    sale: SaleId,
    /// The number of units, which is negative for a withdrawal.
    units: Units,
    plan: SystemPlan,
    if_done: Done,
}

impl Change {
    fn of(task: Task) -> Option<Self> {
        match task {
            Task::Restock(restock, plan) => {
                Some(Self { if_done: restock.change().added(), sale: restock.sale, units: restock.units, plan })
            }
            Task::Withdraw(withdraw, plan) => Some(Self {
                if_done: withdraw.change().taken(withdraw.units),
                sale: withdraw.sale,
                units: -withdraw.units,
                plan,
            }),
            Task::Undo(_, Compensation::Task(task)) => Self::of(*task),
            _ => None,
        }
    }

    fn closed(&self) -> Sentence {
        match self.units {
            1.. => sentence!("Neither store has the units. The restock is closed as failed."),
            _ => sentence!("Both stores keep the units. The withdrawal is closed as failed."),
        }
    }
}

fn yes_or_no(typed: &str) -> Result<Option<bool>> {
    match typed.to_lowercase().as_str() {
        "" => Ok(None),
        "y" | "yes" => Ok(Some(true)),
        "n" | "no" => Ok(Some(false)),
        _ => bail!(tr!("answer y or n, or leave it blank")),
    }
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    let record = focus.record()?;
    let seq = record.seq;
    let sales = Sales::of(record);
    let fields = [tr!("Ledger has it: y, n or blank"), tr!("Redis was reloaded: y or blank")].map(blank);
    Ok(Form::new(format!("{seq} {}", record.heading.action), fields, move |values| {
        let redis_has_it = yes_or_no(values[1])? == Some(true);
        Ok(Settle { seq, sales: sales.clone(), ledger_has_it: yes_or_no(values[0])?, redis_has_it })
    }))
}

/// Records a repeat of the restock and returns its permit, so that settling follows the same rules as repeating.
async fn take_up(restock: &Operation, run: &Run<'_>) -> Result<Permit> {
    let audit = &run.stores.audit;
    let heading = Heading { reason: run.work.permit.heading().reason.clone(), ..restock.heading.clone() };
    let detail = Detail { emergency: run.emergency.map(Into::into), ..Detail::default() };
    let entry = Entry::new(Event::Repeated { emergency: run.emergency.is_some() }, detail);
    let filed = audit.file(run.author, audit.sign(run.author, &heading, &entry).await?, RULEBOOK).await?;
    filed.permit.context("a repeat gives a permit")
}

impl Settle {
    async fn unsettled<'a>(&self, job: &Job<'a>) -> Result<Unsettled<'a>> {
        let stores = job
            .stores
            .system
            .settling()
            .ok_or_else(|| sentence!("to settle this action, repeat it with its --op-id"))?;
        let found = job.stores.audit.operation(self.seq).await?;
        let unsettled = found.and_then(|operation| {
            Some(Unsettled { stores, change: Change::of(Task::of(&operation).ok()?)?, operation })
        });
        Ok(unsettled.ok_or_else(|| self.is_not_in_doubt())?)
    }

    fn is_not_in_doubt(&self) -> Sentence {
        sentence!("audit record {seq} is not a restock or a withdrawal that is in doubt", seq = self.seq)
    }
}

impl Action for Settle {
    const NAME: &str = "settle";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("settle", &["z"], phrase!("settle what is in doubt"), form)
        .hinted(phrase!("settle"))
        .needing(Offer::InDoubt)];
    type Arguments = Self;
    /// The plan says whether the ledger has the change.
    type Plan = bool;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    async fn find_sales(&mut self, stores: &Stores) -> Result<()> {
        self.sales = stores.audit.operation(self.seq).await?.as_ref().map(Sales::of).unwrap_or_default();
        Ok(())
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(bool, Preview)> {
        let Unsettled { stores, operation, change } = self.unsettled(job).await?;
        ensure!(operation.outcome == Outcome::InDoubt, self.is_not_in_doubt());
        let evidence = stores.evidence(&change.sale, change.units, &change.plan).await?;
        let has_it = match (operation.detail.step, self.ledger_has_it) {
            (Some(Step::Committing), Some(has_it)) => has_it,
            (Some(Step::Committing), None) => bail!(sentence!(
                "it was cut off while the ledger committed. {evidence} Say whether the ledger has the change (--ledger-has-it yes or no)",
                evidence
            )),
            (step, said) => {
                let is_committed = step == Some(Step::Committed);
                ensure!(
                    said.is_none_or(|said| said == is_committed),
                    sentence!("the audit log shows the opposite, so leave the answer out")
                );
                is_committed
            }
        };
        let next = match has_it {
            true if change.units < 0 => sentence!("Neither store has the units. The withdrawal is closed as done."),
            true if self.redis_has_it => sentence!("Both stores have the units. The restock is closed as done."),
            true => sentence!(
                "The ledger has the units, and Redis gets them. If it was reloaded since, say that it has them."
            ),
            false => change.closed(),
        };
        let title = sentence!(
            "Settle {action} {seq} of {sale}",
            action = operation.heading.action,
            seq = self.seq,
            sale = change.sale
        );
        Ok((has_it, Preview::new(title).note(evidence).note(next)))
    }

    async fn apply(&self, has_it: &bool, run: &Run<'_>) -> Result<Done> {
        let Unsettled { stores, operation, change } = self.unsettled(run).await?;
        let audit = &run.stores.audit;
        let step = operation.detail.step;
        let summary = if *has_it { change.if_done.summary.clone() } else { change.closed() };
        // An earlier run finished the work, but was interrupted before it recorded its own outcome.
        if operation.outcome == if *has_it { Outcome::Done } else { Outcome::Failed } {
            return Ok(summary.into());
        }
        let moved_on = || sentence!("the action has moved on since the preview");
        let is_for_a_person = step == Some(Step::Committing) && self.ledger_has_it.is_some();
        ensure!((step == Some(Step::Committed)) == *has_it || is_for_a_person, moved_on());
        let permit = take_up(&operation, run).await?;
        ensure!(
            audit.advance(&permit, step, if *has_it { Step::Committed } else { Step::RolledBack }).await?,
            moved_on()
        );
        let op = operation.heading.op_id.parse()?;
        if !self.redis_has_it {
            stores.follow_ledger(change.units, &change.plan, &op, *has_it).await?;
        }
        let applied = if *has_it { Applied::All(change.if_done) } else { Applied::Nothing(summary.clone()) };
        audit.end(permit, &applied.entry()).await?;
        Ok(summary.into())
    }
}
