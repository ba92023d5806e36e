//! Applies the planned changes. Each step checks how far an earlier run got, so a repeat finishes it.

use futures::{FutureExt, future::BoxFuture};

use super::{ApplyEvent, totals};
use crate::{
    actions::{
        Task,
        each::{Part, apply_each},
        kinds::{prelude::*, turns::wait_for_earlier, warm_up},
    },
    domain::{accountability::preview::outdated, sale::Sale, stock::order::CreditKind},
};

/// The most buckets created in one transaction, unless a single sale has more.
const BUCKETS_AT_ONCE: usize = 400;

/// The changes to one sale.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub sale: SaleId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new: Option<Sale>,
    pub is_cold: bool,
    /// The sale's total at planning time. `total` is the total afterwards.
    pub before: Units,
    pub total: Units,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Task>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stock: Option<Task>,
}

impl Step {
    pub fn idle(sale: &SaleId, total: Units) -> Self {
        Self { sale: sale.clone(), new: None, is_cold: false, before: 0, total, settings: None, stock: None }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.settings.iter().chain(&self.stock)
    }

    pub fn is_idle(&self) -> bool {
        !self.is_cold && self.tasks().next().is_none()
    }

    /// The task changes stock by a relative amount, so it must not run after somebody else has changed the total.
    async fn shift_stock(&self, task: &Task, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let (total, _) = totals::present(stores, &self.sale).await?;
        let is_ours = match task {
            _ if total == self.before => true,
            Task::Withdraw(request, plan) => run.stores.system.withdrawn(request.change(), plan, run.op).await? > 0,
            _ => stores.ledger.was_credited_by(&self.sale, run.op, CreditKind::Restock).await?,
        };
        if is_ours {
            return task.apply(run).await;
        }
        run.work.accounts_for_earlier_runs();
        ensure!(
            total == self.total,
            outdated("stock".into(), text::count(self.before).into(), text::count(total).into())
        );
        Ok(sentence!("It has that stock already.").into())
    }

    async fn change(&self, run: &Run<'_>) -> Result<Done> {
        let mut said = Vec::new();
        said.extend(
            self.is_cold
                .then(|| sentence!("Created {id} with {units}.", id = self.sale, units = text::units(self.total))),
        );
        if let Some(task) = &self.settings {
            said.push(task.apply(run).await?.summary);
            run.work.reached(Sentence::list(said.clone(), " "));
        }
        if let Some(task) = &self.stock {
            said.push(self.shift_stock(task, run).await?.summary);
        }
        Ok(Sentence::list(said, " ").into())
    }
}

impl Part for Step {
    fn sale(&self) -> &SaleId {
        &self.sale
    }

    fn apply<'a>(&'a self, run: &'a Run<'a>) -> BoxFuture<'a, Result<Done>> {
        self.change(run).boxed()
    }
}

async fn create(steps: &[&Step], run: &Run<'_>) -> Result<()> {
    let stores = run.native()?;
    let new: Vec<(Sale, Units)> = steps.iter().filter_map(|step| Some((step.new.clone()?, step.total))).collect();
    stores.ledger.create_sales(&new, run.op).await?;
    run.work.reached(sentence!("Some of the new sales are made."));
    let ids: Vec<SaleId> = steps.iter().map(|step| step.sale.clone()).collect();
    let mut found = stores.ledger.books_of(Some(&ids)).await?;
    for (sale, stock) in &new {
        let is_as_asked = found.get(&sale.id).is_some_and(|books| warm_up::is_as_asked(books, sale, *stock));
        let is_ours = is_as_asked || stores.ledger.was_credited_by(&sale.id, run.op, CreditKind::Load).await?;
        ensure!(
            is_ours,
            sentence!("somebody else has made the sale {id} meanwhile: apply the file again", id = sale.id)
        );
    }
    found.retain(|_, books| !books.sale.rules.is_archived());
    warm_up::warm(stores, &found.into_values().collect::<Vec<_>>()).await
}

pub async fn apply(request: &ApplyEvent, steps: &[Step], run: &Run<'_>) -> Result<Done> {
    let event = &request.event;
    if steps.is_empty() {
        return Ok(sentence!("The event {event} matches the file, so nothing changed.", event).into());
    }
    if steps.iter().any(|step| step.stock.is_some()) {
        wait_for_earlier(run, ApplyEvent::NAME).await?;
    }
    let cold: Vec<&Step> = steps.iter().filter(|step| step.is_cold).collect();
    let most_buckets = cold.iter().filter_map(|step| step.new.as_ref()).map(|sale| usize::from(sale.buckets)).max();
    let at_once = (BUCKETS_AT_ONCE / most_buckets.unwrap_or(1)).max(1);
    for (index, some) in cold.chunks(at_once).enumerate() {
        create(some, run).await?;
        run.work.is_through(index * at_once + some.len(), steps.len());
    }
    let done = apply_each(run, steps).await?;
    run.native()?.wait_until_loads_are_booked(&Vec::from_iter(cold.iter().map(|step| &step.sale)), &run.work).await;
    let new = steps.iter().filter(|step| step.new.is_some()).count();
    let summary = match request.is_undo {
        true => sentence!("Put {sales} of the event {event} back.", sales = text::sales(steps.len()), event),
        false => sentence!(
            "The event {event} matches the file. New: {new}. Changed: {changed}.",
            event,
            new,
            changed = steps.len() - new
        ),
    };
    Ok(Done { summary, ..done })
}
