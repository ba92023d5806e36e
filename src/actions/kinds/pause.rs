//! Stops and restarts selling. Redis is what stops a buyer, and the ledger is what remembers.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::{Request, conflicts::check_no_later, prelude::*};
use crate::{
    actions::applied::Applied,
    attached::cures::pause as attached,
    audit::Results,
    domain::{
        no_answer::{InDoubt, NoAnswer},
        sale::{Pauses, Phase, Sale, no_such_sale},
        stock::bucket::Slot,
    },
};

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
    #[arg(long, conflicts_with_all = ["sales", "event", "tags"])]
    all: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Typed {
    fn into_asked(self, request: fn(Sales) -> Request) -> Asked {
        match self.selection.is_empty() {
            true => Asked::Whole(request(self.sales.into_iter().collect())),
            false => Asked::Of(self.selection, Box::new(request)),
        }
    }
}

/// The sales that a run switched.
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

/// A sale with the latest of its pause counters, and the earliest.
struct Copies {
    sale: Sale,
    /// `None` if Redis could not be read.
    earliest: Option<Pauses>,
}

impl Copies {
    /// Until every copy says so, there is something to do.
    fn must_switch(&self, paused: bool, now: i64) -> bool {
        let is_settled = self.sale.pauses.paused() == paused && self.earliest == Some(self.sale.pauses);
        !is_settled && self.sale.phase(now) != Phase::Closed
    }
}

async fn copies(job: &Job<'_>, wanted: impl Fn(&SaleId) -> bool + Send) -> Result<Vec<Copies>> {
    let stores = job.native()?;
    let mut sales = match job.ledger_is_down {
        true => stores.arbiter.registered_sales().await?,
        false => stores.ledger.sales().await?.into_values().map(|books| books.sale).collect(),
    };
    sales.retain(|sale| wanted(&sale.id));
    sales.sort_by(|a, b| a.id.cmp(&b.id));
    let reading = stores.arbiter.read(&sales).await.unwrap_or_default();
    let with_copies = |sale: Sale| {
        let slots = reading.sales.get(&sale.id);
        let counters = || slots.into_iter().flatten().filter_map(Slot::state).map(|state| state.pauses);
        let is_read = slots.is_some_and(|slots| !slots.iter().any(|slot| matches!(slot, Slot::Unread(_))));
        let earliest = is_read.then(|| counters().fold(sale.pauses, Ord::min));
        Copies { sale: Sale { pauses: counters().fold(sale.pauses, Ord::max), ..sale }, earliest }
    };
    Ok(sales.into_iter().map(with_copies).collect())
}

/// The plan is the sales that change.
async fn plan(job: &Job<'_>, named: &Sales, paused: bool) -> Result<(Vec<SaleId>, Preview)> {
    let mut preview = Preview::new(if paused { sentence!("Pause selling") } else { sentence!("Resume selling") });
    if let System::Attached(stores) = &job.stores.system {
        let changing = stores.switchable(named.as_slice(), paused).await?;
        let preview = stores
            .preview_switch(&changing, paused, preview)?
            .note_if(changing.is_empty(), sentence!("No sale changes."));
        return Ok((changing.into_iter().map(|one| one.sale.id).collect(), preview));
    }
    let mut found = copies(job, |id| named.covers(id)).await?;
    let is_missing = |id: &&SaleId| found.binary_search_by(|copies| copies.sale.id.cmp(id)).is_err();
    if let Some(missing) = named.as_slice().iter().find(is_missing) {
        bail!(no_such_sale(missing));
    }
    let now = chrono::Utc::now().timestamp_millis();
    let mut changing = Vec::new();
    found.sort_by(|a, b| a.sale.id.natural(&b.sale.id));
    for copies in &found {
        let sale = &copies.sale;
        let phase = |paused: bool| Phase::of(&sale.rules, sale.pauses.switched_to(paused), now).name();
        if copies.must_switch(paused, now) {
            preview = preview.change(sale.id.as_str(), phase(!paused), phase(paused));
            changing.push(sale.id.clone());
        }
        // A resume must not end a pause that its author never saw.
        if !paused {
            preview = preview.assuming(
                sentence!("the number of pauses of {sale}", sale = sale.id),
                text::count((sale.pauses.0 + 1) / 2),
            );
        }
    }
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

async fn switch_attached(run: &Run<'_>, stores: &AttachedStores, named: &Sales, paused: bool) -> Result<Done> {
    let attached::Switched { sales, dropped, failure } = stores.switch(named.as_slice(), paused).await?;
    let note = sentence!(
        " The ledger does not have {units} that were parked, so they are dropped.",
        units = text::units(dropped)
    );
    let has_switched = !sales.is_empty();
    let done = Done::with(summary(&sales, paused).then_if(dropped > 0, note), Switched::of(sales, paused));
    if has_switched {
        run.reached(done.clone());
    }
    failure.map_or(Ok(done), Err)
}

/// Switches exactly these sales, which may be none.
pub(super) async fn switch_planned(run: &Run<'_>, sales: &[SaleId], paused: bool) -> Result<Done> {
    match sales {
        [] => Ok(Done::with(summary(sales, paused), Switched::of(Vec::new(), paused))),
        _ => switch(run, &sales.iter().cloned().collect(), paused).await,
    }
}

async fn publish(run: &Run<'_>, stores: &NativeStores, sales: &[Sale]) -> Vec<Result<()>> {
    let calls: Vec<_> = sales.iter().map(|sale| stores.arbiter.publish_rules(sale)).collect();
    let mut calls = stream::iter(calls).buffered(128);
    let mut results = Vec::new();
    while let Some(result) = calls.next().await {
        results.push(result);
        run.is_through(results.len(), sales.len());
    }
    results
}

/// Tries every sale in both stores, whatever fails on the way.
async fn switch(run: &Run<'_>, named: &Sales, paused: bool) -> Result<Done> {
    let stores = match &run.stores.system {
        System::Native(stores) => stores,
        System::Attached(stores) => return switch_attached(run, stores, named, paused).await,
    };
    let now = chrono::Utc::now().timestamp_millis();
    let mut switched = Vec::new();
    let mut only_in_ledger = Vec::new();
    let mut failure = None;
    let due = copies(run, |id| named.covers(id)).await?.into_iter().filter(|copies| copies.must_switch(paused, now));
    let mut sales: Vec<Sale> =
        due.map(|Copies { sale, .. }| Sale { pauses: sale.pauses.switched_to(paused), ..sale }).collect();
    sales.sort_by(|a, b| a.id.natural(&b.id));
    let in_redis = publish(run, stores, &sales).await;
    // Where only Redis has it, the keeper tells the ledger later.
    let mut by_count: BTreeMap<Pauses, Vec<SaleId>> = BTreeMap::new();
    sales.iter().for_each(|sale| by_count.entry(sale.pauses).or_default().push(sale.id.clone()));
    let mut in_ledger = Vec::new();
    for (pauses, ids) in by_count.into_iter().filter(|_| !run.ledger_is_down) {
        in_ledger.extend(stores.ledger.raise_pauses(&ids, pauses).await.ok().map(|()| pauses));
    }
    for (sale, in_redis) in sales.into_iter().zip(in_redis) {
        let is_in_ledger = in_ledger.contains(&sale.pauses);
        match in_redis {
            Ok(()) => switched.push(sale.id),
            Err(error) if is_in_ledger || error.is::<NoAnswer>() => {
                only_in_ledger.extend(is_in_ledger.then_some(sale.id));
                failure.get_or_insert(error);
            }
            // Some of its buckets may have taken it.
            Err(error) => failure = Some(InDoubt(Sentence::of_error(&error)).into()),
        }
    }
    let Some(failure) = failure else {
        return Ok(Done::with(summary(&switched, paused), Switched::of(switched, paused)));
    };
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
    let parts =
        [(!switched.is_empty()).then(|| summary(&switched, paused)), (!only_in_ledger.is_empty()).then_some(behind)];
    let sales = [switched, only_in_ledger].concat();
    if !sales.is_empty() {
        run.reached(Done::with(
            Sentence::list(parts.into_iter().flatten(), " "),
            Switched { sales, each: Results::default() },
        ));
    }
    Err(failure)
}

/// The sales that an operation switched, unless a later one has switched them again.
async fn switched(planned: &[SaleId], operation: &Operation, job: &Job<'_>) -> Result<Sales> {
    check_no_later(operation, &[Pause::NAME, Resume::NAME], job.stores, |_| true).await?;
    let recorded = Switched::deserialize(operation.detail.result()).map(|result| result.sales).unwrap_or_default();
    let sales: Sales = planned.iter().cloned().chain(recorded).collect();
    ensure!(!sales.as_slice().is_empty(), sentence!("it changed no sale"));
    Ok(sales)
}

/// Stop selling
#[derive(clap::Args)]
pub struct TypedPause {
    #[command(flatten)]
    typed: Typed,
}

impl Reads<Pause> for TypedPause {
    fn asked(self) -> Result<Asked> {
        Ok(self.typed.into_asked(|sales| Pause { sales }.into()))
    }
}

async fn resume_again(earlier: Earlier<'_, Pause>) -> Result<Request> {
    Ok(Resume { sales: switched(earlier.plan, earlier.operation, earlier.job).await? }.into())
}

impl Action for Pause {
    const NAME: &str = "pause";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::Protective;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("pause", &["p"], phrase!("pause"), |focus| {
            Ok(Form::of(focus.target()?, Self { sales: focus.sales()? }))
        })
        .needing(Offer::Pause),
        Shortcut::new("pause-all", &[], phrase!("pause all sales"), |_| {
            Ok(Form::of("", Self { sales: Sales::default() }))
        }),
    ];
    const UNDO: Option<WayBack<Self>> = Some(|earlier| Box::pin(resume_again(earlier)));
    type Arguments = TypedPause;
    type Plan = Vec<SaleId>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<SaleId>, Preview)> {
        plan(job, &self.sales, true).await
    }

    /// Also those that were resumed since the preview: whoever asks for a pause wants them stopped.
    async fn apply(&self, _: &Vec<SaleId>, run: &Run<'_>) -> Result<Done> {
        switch(run, &self.sales, true).await
    }
}

/// Sell again
#[derive(clap::Args)]
pub struct TypedResume {
    #[command(flatten)]
    typed: Typed,
}

impl Reads<Resume> for TypedResume {
    fn asked(self) -> Result<Asked> {
        Ok(self.typed.into_asked(|sales| Resume { sales }.into()))
    }
}

async fn pause_again(earlier: Earlier<'_, Resume>) -> Result<Request> {
    Ok(Pause { sales: switched(earlier.plan, earlier.operation, earlier.job).await? }.into())
}

impl Action for Resume {
    const NAME: &str = "resume";
    const CHANGES: Changes = Changes::Running;
    const URGENCY: Urgency = Urgency::Urgent;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("resume", &["P"], phrase!("resume"), |focus| {
            Ok(Form::of(focus.target()?, Self { sales: focus.sales()? }))
        }),
        Shortcut::new("resume-all", &[], phrase!("resume all sales"), |_| {
            Ok(Form::of("", Self { sales: Sales::default() }))
        }),
    ];
    const UNDO: Option<WayBack<Self>> = Some(|earlier| Box::pin(pause_again(earlier)));
    type Arguments = TypedResume;
    type Plan = Vec<SaleId>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        Vec::new()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<SaleId>, Preview)> {
        plan(job, &self.sales, false).await
    }

    async fn apply(&self, sales: &Vec<SaleId>, run: &Run<'_>) -> Result<Done> {
        switch_planned(run, sales, false).await
    }
}
