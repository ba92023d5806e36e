//! Takes a closed, balanced event out of Redis and off the screens. The ledger keeps all of it.

use std::collections::BTreeMap;

use futures::{FutureExt, future::BoxFuture};

use super::{Reconcile, prelude::*};
use crate::{
    actions::each::{Part, apply_each, plan_each},
    capabilities::Archived,
    domain::{
        accountability::lifecycle::Outcome,
        drift::finding::{Occasion, Report, Statement, Verdict},
        sale::{
            Phase,
            labels::read_event,
            rules::{Retired, Rules},
        },
        sorting::MergeSort,
        stock::bucket::{Book, SaleBooks, Slot},
    },
};

/// Remove a closed and balanced event from Redis and the screens
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Archive {
    #[arg(value_parser = read_event)]
    pub event: String,
    #[arg(skip)]
    #[serde(flatten)]
    sales: Sales,
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    let event = (tr!("Event"), focus.event.unwrap_or_default().to_owned());
    Ok(Form::new("", [event], |values| Ok(Archive { event: read_event(values[0])?, sales: Sales::default() })))
}

/// Returns why the sale cannot be archived yet, by its counters. An unpaid order would return its unit to a deleted bucket.
async fn obstacle(stores: &NativeStores, books: &SaleBooks) -> Result<Option<Sentence>> {
    let (slots, now) = stores.redis.read_sale(&books.sale).await?;
    let is_behind = |(slot, book): (&Slot, &Book)| {
        book.settled < book.issued || slot.matching(book).is_some_and(|state| book.seen.persisted() < state.seq)
    };
    Ok(if books.sale.phase(now) != Phase::Closed {
        Some(sentence!("not closed"))
    } else if books.sum(|book| book.sold - book.paid) > 0 {
        Some(sentence!("with unpaid orders, which must first be paid or expire"))
    } else {
        slots.iter().zip(&books.books).any(is_behind).then(|| sentence!("with units on their way between the stores"))
    })
}

/// Returns the sale's statement, or why it cannot be archived. `None` means that nothing is left to do.
async fn examine(job: &Job<'_>, sale: &SaleId) -> Result<Option<Result<Statement, Sentence>>> {
    let stores = job.native()?;
    let books = stores.ledger.sale(sale).await?;
    if books.sale.rules.is_archived() {
        return Ok(stores.redis.holds_any_of(&books.sale).await?.then(|| Ok(Statement::of(&books))));
    }
    if let Some(why) = obstacle(stores, &books).await? {
        return Ok(Some(Err(why)));
    }
    let is_balanced = job.stores.system.reconcile(sale, Occasion::Closing).await?.verdict == Verdict::Balanced;
    Ok(Some(is_balanced.then(|| Statement::of(&books)).ok_or(sentence!("not balanced, as reconcile shows"))))
}

#[derive(Serialize, Deserialize)]
pub struct Leaving(SaleId);

impl Leaving {
    async fn leave(&self, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let mut sale = stores.ledger.sale(&self.0).await?.sale;
        run.work.accounts_for_earlier_runs();
        if !sale.rules.is_archived() {
            // Close the sale permanently, so that a later closing time cannot admit an order between the check and the removal.
            let close = |rules: Rules| {
                ensure!(
                    Phase::of(&rules, sale.pauses, chrono::Utc::now().timestamp_millis() + 1_000) == Phase::Closed,
                    sentence!("not closed")
                );
                Ok(Rules { closed: true, ..rules })
            };
            stores.redis.publish_rules(&stores.ledger.change_rules(&self.0, close).await?).await?;
            obstacle(stores, &stores.ledger.sale(&self.0).await?).await?.map_or(Ok(()), Err)?;
            let statement = Reconcile { sale: self.0.clone(), occasion: Occasion::Closing }.apply(&(), run).await?;
            ensure!(Report::deserialize(&statement.result)?.verdict == Verdict::Balanced, statement.summary);
            sale = stores
                .ledger
                .change_rules(&self.0, |rules| Ok(Rules { retired: Some(Retired::Archived), ..rules }))
                .await?;
        }
        run.work.reached(sentence!("The ledger has it as archived, and Redis still holds it."));
        stores.redis.remove(&sale).await?;
        Ok(sentence!("Archived {sale}.", sale = self.0).into())
    }
}

impl Part for Leaving {
    fn sale(&self) -> &SaleId {
        &self.0
    }

    fn apply<'a>(&'a self, run: &'a Run<'a>) -> BoxFuture<'a, Result<Done>> {
        self.leave(run).boxed()
    }
}

impl Action for Archive {
    const NAME: &str = "event archive";
    const CHANGES: Changes = Changes::Setup;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("archive", &[], phrase!("archive an event"), form).needing(Offer::Journal)];
    const RESUMES: &[Outcome] = &[Outcome::InDoubt];

    type Arguments = Self;
    type Plan = Vec<Leaving>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    async fn find_sales(&mut self, stores: &Stores) -> Result<()> {
        self.sales = stores
            .select(&Selection::of_event(&self.event), Archived::Too)
            .await?
            .into_iter()
            .map(|(id, _)| id)
            .collect();
        Ok(())
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        job.native()?;
        let examined = plan_each(self.sales().iter().map(|sale| (sale, examine(job, sale).boxed())).collect()).await?;
        let mut leaving = Vec::new();
        let mut sold = 0;
        let mut staying: BTreeMap<String, (Sentence, Vec<&SaleId>)> = BTreeMap::new();
        for (sale, found) in self.sales().iter().zip(examined) {
            match found {
                Some(Ok(statement)) => {
                    sold += statement.sold;
                    leaving.push(Leaving(sale.clone()));
                }
                Some(Err(why)) => staying.entry(why.english()).or_insert((why, Vec::new())).1.push(sale),
                None => {}
            }
        }
        staying.values_mut().for_each(|(_, sales)| sales.merge_sort_by(|a, b| a.natural(b)));
        let event = &self.event;
        let reason = |(why, sales): &(Sentence, Vec<&SaleId>)| {
            sentence!("{n} {why} ({sales})", n = text::sales(sales.len()), why, sales = text::some_of(sales))
        };
        let why = Sentence::list(staying.values().map(reason), "; ");
        ensure!(staying.is_empty(), sentence!("the event {event} cannot be archived yet: {why}", event, why));
        let n = leaving.len() as i64;
        let preview = Preview::new(sentence!("Archive the event {event}", event))
            .count(sentence!("its sales in Redis and on the screens"), Some(n), -n)
            .note(sentence!(
                "They sold {sold}. Their orders, records and report stay, and this cannot be undone.",
                sold = text::units(sold)
            ));
        Ok((leaving, preview))
    }

    async fn apply(&self, leaving: &Self::Plan, run: &Run<'_>) -> Result<Done> {
        let summary =
            sentence!("Archived {sales} of the event {event}.", sales = text::sales(leaving.len()), event = self.event);
        Ok(Done { summary, ..apply_each(run, leaving).await? })
    }
}
