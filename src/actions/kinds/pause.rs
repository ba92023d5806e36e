//! Stops and restarts selling.

use super::{Request, conflicts::check_no_later, prelude::*};
use crate::{actions::applied::Applied, capabilities::cures, records::audit::Results};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    #[serde(flatten)]
    sales: Sales,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resume {
    #[serde(flatten)]
    sales: Sales,
}

#[derive(clap::Args)]
pub struct Typed {
    #[arg(required_unless_present_any = ["all", "event", "tags"], conflicts_with_all = SELECTORS, value_name = "SALE")]
    sales: Vec<SaleId>,
    /// All sales
    #[arg(long, conflicts_with_all = ["sales", "event", "tags"])]
    all: bool,
    #[command(flatten)]
    selection: Selection,
}

/// The sales that a run paused or resumed.
#[derive(Serialize, Deserialize)]
struct Switched {
    sales: Vec<SaleId>,
    #[serde(flatten)]
    each: Results,
}

impl Switched {
    fn of(sales: Vec<SaleId>, paused: bool) -> Self {
        let result = |sale: &SaleId| Applied::All(summary(std::slice::from_ref(sale), paused).into()).for_sale(sale);
        Self { each: Results { results: sales.iter().filter(|_| sales.len() > 1).map(result).collect() }, sales }
    }
}

/// The plan is the sales that change.
async fn plan(job: &Job<'_>, named: &Sales, paused: bool) -> Result<(Vec<SaleId>, Preview)> {
    let preview = Preview::new(if paused { sentence!("Pause selling") } else { sentence!("Resume selling") });
    let (changing, preview) =
        job.stores.system.plan_switch(named.as_slice(), paused, job.ledger_is_down, preview).await?;
    let is_idle = changing.is_empty();
    Ok((changing, preview.note_if(is_idle, sentence!("No sale changes."))))
}

fn summary(sales: &[SaleId], paused: bool) -> Sentence {
    let is_empty = sales.is_empty();
    let sales = text::some_of(sales);
    match (is_empty, paused) {
        (true, _) => sentence!("No sale changes."),
        (false, true) => sentence!("Paused {sales}.", sales),
        (false, false) => sentence!("Resumed {sales}.", sales),
    }
}

/// Pauses or resumes exactly these sales. Here an empty list means no sales.
pub(super) async fn switch_planned(run: &Run<'_>, sales: &[SaleId], paused: bool) -> Result<Done> {
    match sales {
        [] => Ok(Done::with(summary(sales, paused), Switched::of(Vec::new(), paused))),
        _ => switch(run, &sales.iter().cloned().collect(), paused).await,
    }
}

async fn switch(run: &Run<'_>, named: &Sales, paused: bool) -> Result<Done> {
    let cures::Switched { sales, only_in_ledger, dropped, failure } =
        run.stores.system.switch(named.as_slice(), paused, &run.work).await?;
    let units = text::units(dropped);
    let dropping = sentence!(" The ledger does not have {units} that were parked, so they are dropped.", units);
    let switched = summary(&sales, paused).then_if(dropped > 0, dropping);
    let Some(failure) = failure else { return Ok(Done::with(switched, Switched::of(sales, paused))) };
    let behind = text::some_of(&only_in_ledger);
    let behind = match paused {
        true => sentence!(
            "Only the ledger has the pause of {behind}: Redis can go on selling until a keeper tells it.",
            behind
        ),
        false => sentence!(
            "Only the ledger has the resume of {behind}: Redis sells nothing until a keeper tells it.",
            behind
        ),
    };
    let parts = [(!sales.is_empty()).then_some(switched), (!only_in_ledger.is_empty()).then_some(behind)];
    let sales = [sales, only_in_ledger].concat();
    if !sales.is_empty() {
        run.work.reached(Done::with(
            Sentence::list(parts.into_iter().flatten(), " "),
            Switched { sales, each: Results::default() },
        ));
    }
    Err(failure)
}

/// Returns the sales that an operation paused or resumed. Fails if a later operation has switched them again.
async fn switched(planned: &[SaleId], operation: &Operation, job: &Job<'_>) -> Result<Sales> {
    check_no_later(operation, &[Pause::NAME, Resume::NAME], job.stores, |_| true).await?;
    let recorded = Switched::deserialize(operation.detail.result()).map(|result| result.sales).unwrap_or_default();
    let sales: Sales = planned.iter().cloned().chain(recorded).collect();
    ensure!(!sales.as_slice().is_empty(), sentence!("it changed no sale"));
    Ok(sales)
}

/// Stop selling until somebody runs resume
#[derive(clap::Args)]
pub struct TypedPause {
    #[command(flatten)]
    typed: Typed,
}

impl Reads<Pause> for TypedPause {
    fn asked(self) -> Result<Asked> {
        Asked::of_sales(self.typed.sales, self.typed.selection, |sales| Pause { sales }.into())
    }
}

async fn resume_again(earlier: Earlier<'_, Pause>) -> Result<Request> {
    Ok(Resume { sales: switched(earlier.plan, earlier.operation, earlier.job).await? }.into())
}

impl Action for Pause {
    const NAME: &str = "pause";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::Protective;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("pause", &["p"], phrase!("pause"), |focus| {
            Ok(Form::of(focus.target()?, Self { sales: focus.sales()? }))
        })
        .needing(Offer::Pause),
        Shortcut::new("pause-all", &[], phrase!("pause all sales"), |_| {
            Ok(Form::of("", Self { sales: Sales::default() }))
        })
        .needing(Offer::Pause),
    ];
    const UNDO: Option<UndoFn<Self>> = Some(|earlier| Box::pin(resume_again(earlier)));
    type Arguments = TypedPause;
    type Plan = Vec<SaleId>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<SaleId>, Preview)> {
        plan(job, &self.sales, true).await
    }

    /// Also pauses sales that were resumed since the preview, because the operator wants them all stopped.
    async fn apply(&self, _: &Vec<SaleId>, run: &Run<'_>) -> Result<Done> {
        switch(run, &self.sales, true).await
    }
}

/// Start selling again after a pause
#[derive(clap::Args)]
pub struct TypedResume {
    #[command(flatten)]
    typed: Typed,
}

impl Reads<Resume> for TypedResume {
    fn asked(self) -> Result<Asked> {
        Asked::of_sales(self.typed.sales, self.typed.selection, |sales| Resume { sales }.into())
    }
}

async fn pause_again(earlier: Earlier<'_, Resume>) -> Result<Request> {
    Ok(Pause { sales: switched(earlier.plan, earlier.operation, earlier.job).await? }.into())
}

impl Action for Resume {
    const NAME: &str = "resume";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::Urgent;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("resume", &["P"], phrase!("resume"), |focus| {
            Ok(Form::of(focus.target()?, Self { sales: focus.sales()? }))
        })
        .needing(Offer::Pause),
        Shortcut::new("resume-all", &[], phrase!("resume all sales"), |_| {
            Ok(Form::of("", Self { sales: Sales::default() }))
        })
        .needing(Offer::Pause),
    ];
    const UNDO: Option<UndoFn<Self>> = Some(|earlier| Box::pin(pause_again(earlier)));
    type Arguments = TypedResume;
    type Plan = Vec<SaleId>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<SaleId>, Preview)> {
        plan(job, &self.sales, false).await
    }

    async fn apply(&self, sales: &Vec<SaleId>, run: &Run<'_>) -> Result<Done> {
        switch_planned(run, sales, false).await
    }
}
