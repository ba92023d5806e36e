//! Settles an attached restock that is in doubt: finishes it in Redis if the ledger has it, and otherwise closes it.

use super::{Restock, Task, prelude::*, restock};
use crate::{
    actions::{RULEBOOK, applied::Applied},
    attached::{AttachedStores, restock::Plan},
    audit::{Detail, Entry, Heading, Permit, Step},
    domain::accountability::lifecycle::{Event, Outcome},
};

/// Finish or close an attached system's restock that is in doubt
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Settle {
    pub seq: i64,
    #[arg(skip)]
    #[serde(flatten)]
    sales: Sales,
    /// Needed only if it was cut off while the ledger committed
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    ledger_has_it: Option<bool>,
    /// Do not credit Redis: the application has reloaded it from the ledger since
    #[arg(long)]
    redis_has_it: bool,
}

struct Unsettled<'a> {
    stores: &'a AttachedStores,
    operation: Operation,
    restock: Restock,
    plan: Plan,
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

fn closed() -> Sentence {
    sentence!("Neither store has the units. The restock is closed as failed.")
}

/// Whoever settles a restock takes it up as they would by repeating it, and under the same rules.
async fn take_up(restock: &Operation, run: &Run<'_>) -> Result<Permit> {
    let audit = &run.stores.audit;
    let heading = Heading { reason: run.permit.heading().reason.clone(), ..restock.heading.clone() };
    let detail = Detail { emergency: run.emergency.map(Into::into), ..Detail::default() };
    let entry = Entry::new(Event::Repeated { emergency: run.emergency.is_some() }, detail);
    let filed = audit.file(run.author, audit.sign(run.author, &heading, &entry).await?, RULEBOOK).await?;
    filed.permit.context("a repeat gives a permit")
}

impl Settle {
    async fn unsettled<'a>(&self, job: &Job<'a>) -> Result<Unsettled<'a>> {
        let System::Attached(stores) = &job.stores.system else {
            bail!(sentence!("to settle this action, repeat it with its --op-id"))
        };
        let found = job.stores.audit.operation(self.seq).await?;
        match found.and_then(|operation| Some((Task::of(&operation).ok()?, operation))) {
            Some((Task::Restock(restock, restock::Plan::Attached(plan)), operation)) => {
                Ok(Unsettled { stores, operation, restock, plan })
            }
            _ => Err(self.is_not_in_doubt().into()),
        }
    }

    fn is_not_in_doubt(&self) -> Sentence {
        sentence!("audit record {seq} is not a restock that is in doubt", seq = self.seq)
    }
}

impl Action for Settle {
    const NAME: &str = "settle";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("settle", &["z"], phrase!("settle what is in doubt"), form)
        .hinted(phrase!("settle"))
        .needing(Offer::InDoubt)];
    const UNDO: Option<WayBack<Self>> = None;
    type Arguments = Self;
    /// Whether the ledger has the units.
    type Plan = bool;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    async fn find_sales(&mut self, stores: &Stores) -> Result<()> {
        self.sales = stores.audit.operation(self.seq).await?.as_ref().map(Sales::of).unwrap_or_default();
        Ok(())
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(bool, Preview)> {
        let Unsettled { stores, operation, restock, plan } = self.unsettled(job).await?;
        ensure!(operation.outcome == Outcome::InDoubt, self.is_not_in_doubt());
        let evidence = stores.restock_evidence(&restock.sale, restock.units, &plan).await?;
        let has_it = match (operation.detail.step, self.ledger_has_it) {
            (Some(Step::Committing), Some(has_it)) => has_it,
            (Some(Step::Committing), None) => bail!(sentence!(
                "it was cut off while the ledger committed. {evidence} Say whether the ledger has the units (--ledger-has-it yes or no)",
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
            true if self.redis_has_it => sentence!("Both stores have the units. The restock is closed as done."),
            true => sentence!(
                "The ledger has the units, and Redis gets them. If it was reloaded since, say that it has them."
            ),
            false => closed(),
        };
        let title = sentence!("Settle restock {seq} of {sale}", seq = self.seq, sale = restock.sale);
        Ok((has_it, Preview::new(title).note(evidence).note(next)))
    }

    async fn apply(&self, has_it: &bool, run: &Run<'_>) -> Result<Done> {
        let Unsettled { stores, operation, restock, plan } = self.unsettled(run).await?;
        let audit = &run.stores.audit;
        let step = operation.detail.step;
        let summary = if *has_it { restock.added() } else { closed() };
        // An earlier run got all the way, and was cut off before it could say so.
        if operation.outcome == if *has_it { Outcome::Done } else { Outcome::Failed } {
            return Ok(summary.into());
        }
        let moved_on = || sentence!("the restock has moved on since the preview");
        let is_for_a_person = step == Some(Step::Committing) && self.ledger_has_it.is_some();
        ensure!((step == Some(Step::Committed)) == *has_it || is_for_a_person, moved_on());
        let permit = take_up(&operation, run).await?;
        ensure!(
            audit.advance(&permit, step, if *has_it { Step::Committed } else { Step::RolledBack }).await?,
            moved_on()
        );
        if *has_it && !self.redis_has_it {
            stores.restock_redis(restock.units, &plan, &operation.heading.op_id.parse()?).await?;
        }
        let applied = if *has_it { Applied::All(summary.clone().into()) } else { Applied::Nothing(summary.clone()) };
        audit.end(permit, &applied.entry()).await?;
        Ok(summary.into())
    }
}
