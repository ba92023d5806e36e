//! Undoes an earlier action by running a new one. The audit log keeps both.

use serde_json::Value;

use super::{Request, Task, pause, prelude::*};
use crate::domain::accountability::lifecycle::Outcome;

/// Reverse an earlier action
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Undo {
    pub seq: i64,
    #[arg(skip)]
    #[serde(flatten)]
    sales: Sales,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", try_from = "Value")]
pub enum Compensation {
    /// A pause or a resume is stored as its sales, and whether it pauses them.
    Switch(Vec<SaleId>, bool),
    #[serde(untagged)]
    Task(Box<Task>),
}

/// Deriving this for an untagged variant would compile every action's deserializer a second time.
impl TryFrom<Value> for Compensation {
    type Error = serde_json::Error;

    fn try_from(stored: Value) -> Result<Self, Self::Error> {
        match stored.get("switch") {
            Some(switch) => Deserialize::deserialize(switch).map(|(sales, pauses)| Self::Switch(sales, pauses)),
            None => Deserialize::deserialize(&stored).map(Self::Task),
        }
    }
}

impl From<Task> for Compensation {
    fn from(task: Task) -> Self {
        match task {
            Task::Pause(_, sales) => Self::Switch(sales, true),
            Task::Resume(_, sales) => Self::Switch(sales, false),
            other => Self::Task(other.into()),
        }
    }
}

async fn undos_of(stores: &Stores, seq: i64) -> Result<Vec<Operation>> {
    let mut undos = stores.audit.since(seq, &[Undo::NAME]).await?;
    undos.retain(|undo| matches!(Request::of(undo), Some(Request::Undo(undo)) if undo.seq == seq));
    Ok(undos)
}

fn taken(seq: i64, undo: &Operation) -> anyhow::Error {
    anyhow::Error::new(match undo.outcome {
        Outcome::Done => sentence!("audit record {seq} was undone already, by record {by}", seq, by = undo.seq),
        _ => sentence!("an undo of it was begun: repeat that with --op-id {op}", op = undo.heading.op_id),
    })
}

/// Fails if an undo of the operation may have taken effect. A partial operation cannot be both undone and finished.
pub async fn check_not_undone(stores: &Stores, seq: i64) -> Result<()> {
    undos_of(stores, seq)
        .await?
        .iter()
        .find(|undo| undo.life.may_have_had_effect())
        .map_or(Ok(()), |undo| Err(taken(seq, undo)))
}

impl Undo {
    /// Returns the operation to undo. Fails if it cannot be undone, or if another undo got there first.
    async fn earlier(&self, job: &Job<'_>) -> Result<Operation> {
        let seq = self.seq;
        let earlier = job.stores.audit.operation(seq).await?;
        let earlier = earlier
            .context(sentence!("no action has the audit record {seq}; `stockroom audit list` shows them", seq))?;
        // The stores know what a withdrawal took, even if the first edition of the rules logged it as failed.
        let may_have_taken = earlier.outcome == Outcome::Failed
            && earlier.life.may_have_had_effect()
            && job.native().is_ok()
            && matches!(Request::of(&earlier), Some(Request::Withdraw(_)));
        ensure!(
            earlier.took_effect() || may_have_taken,
            sentence!("audit record {seq} is not of an action that took effect", seq)
        );
        let (own, others): (Vec<Operation>, Vec<Operation>) =
            undos_of(job.stores, seq).await?.into_iter().partition(|undo| undo.heading.op_id == job.op.as_str());
        // If two undos race, the one that started work first goes ahead.
        let own_start =
            own.first().filter(|own| own.life.may_have_had_effect()).and_then(|own| own.life.started_with());
        let has_the_claim = |other: &&Operation| match other.outcome {
            Outcome::InDoubt => own_start.is_none() || other.life.started_with() < own_start,
            Outcome::AwaitingApproval => own.is_empty(),
            _ => other.life.may_have_had_effect(),
        };
        others.iter().find(has_the_claim).map_or(Ok(earlier), |other| Err(taken(seq, other)))
    }
}

async fn compensate(earlier: &Operation, job: &Job<'_>) -> Result<(Task, Preview)> {
    let task = Task::of(earlier)?;
    let way_back = task
        .way_back(earlier, job)
        .context(sentence!("a {action} cannot be reversed", action = earlier.heading.action))?;
    way_back.await?.plan(job).await
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    let record = focus.record()?;
    Ok(Form::of(
        format!("{} {}", record.seq, record.heading.action),
        Undo { seq: record.seq, sales: Sales::of(record) },
    ))
}

impl Action for Undo {
    const NAME: &str = "undo";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("undo", &["u"], phrase!("undo an action"), form).hinted(phrase!("undo"))];
    type Arguments = Self;
    type Plan = Compensation;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    fn triggers(&self, plan: &Self::Plan) -> Vec<Trigger> {
        match plan {
            Compensation::Task(task) => task.terms().triggers,
            Compensation::Switch(..) => Vec::new(),
        }
    }

    fn credits(&self, plan: &Compensation) -> Vec<Allowance> {
        match plan {
            Compensation::Task(task) => task.terms().credits,
            Compensation::Switch(..) => Vec::new(),
        }
    }

    async fn find_sales(&mut self, stores: &Stores) -> Result<()> {
        self.sales = stores.audit.operation(self.seq).await?.as_ref().map(Sales::of).unwrap_or_default();
        Ok(())
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Compensation, Preview)> {
        let seq = self.seq;
        let earlier = self.earlier(job).await?;
        let (task, preview) = compensate(&earlier, job).await.map_err(|why| {
            sentence!("audit record {seq} cannot be undone: {why}", seq, why = Sentence::of_error(&why))
        })?;
        let title = preview.title();
        let preview = preview.titled(sentence!("Undo record {seq}: {title}", seq, title));
        Ok((task.into(), preview.assuming(sentence!("the way back"), title)))
    }

    async fn apply(&self, compensation: &Compensation, run: &Run<'_>) -> Result<Done> {
        self.earlier(run).await?;
        match compensation {
            Compensation::Task(task) => task.apply(run).await,
            Compensation::Switch(sales, paused) => pause::switch_planned(run, sales, *paused).await,
        }
    }
}
