//! Runs a step for each of many sales, a few at a time, and reports each result.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream};

use super::{applied::Applied, job::Run};
use crate::{
    capabilities::work::Done,
    domain::{
        ids::SaleId,
        no_answer::{InDoubt, NoAnswer},
        text::{
            self,
            sentence::{Sentence, sentence},
        },
    },
    records::audit::Results,
};

/// How many sales are processed at once. It is below the size of the ledger's connection pool.
pub const AT_ONCE: usize = 8;

/// What a run does to one of its sales.
pub trait Part: Sync {
    fn sale(&self) -> &SaleId;
    fn apply<'a>(&'a self, run: &'a Run<'a>) -> BoxFuture<'a, Result<Done>>;
}

/// Plans every sale. If one plan fails, the whole call fails.
pub async fn plan_each<T>(plans: Vec<(&SaleId, BoxFuture<'_, Result<T>>)>) -> Result<Vec<T>> {
    let mut named = Vec::new();
    for (sale, plan) in plans {
        named.push(async move { plan.await.with_context(|| sale.to_string()) });
    }
    stream::iter(named).buffered(AT_ONCE).try_collect().await
}

/// Returns the outcome, and whether this run has found out what earlier runs did.
async fn apply_one(run: &Run<'_>, part: &dyn Part, is_store_down: &AtomicBool) -> (Applied, bool) {
    if is_store_down.load(Ordering::Relaxed) {
        return (Applied::Nothing(sentence!("it was not begun, as a store does not answer")), false);
    }
    let own = run.for_sale(part.sale());
    let result = part.apply(&own).await;
    is_store_down.fetch_or(result.as_ref().is_err_and(|error| error.is::<NoAnswer>()), Ordering::Relaxed);
    let so_far = own.work.so_far();
    let is_accounted_for = result.is_ok() || so_far.covers_earlier_runs;
    (Applied::of(result, so_far, false), is_accounted_for)
}

/// A failure in one sale does not stop the others, unless a store does not answer.
pub fn apply_each<'a>(run: &'a Run<'a>, parts: &'a [impl Part]) -> BoxFuture<'a, Result<Done>> {
    Box::pin(apply_all(run, parts.iter().map(|part| part as &dyn Part).collect()))
}

async fn apply_all(run: &Run<'_>, parts: Vec<&dyn Part>) -> Result<Done> {
    let is_store_down = AtomicBool::new(false);
    let runs: Vec<_> = parts.iter().map(|part| apply_one(run, *part, &is_store_down)).collect();
    let mut runs = stream::iter(runs).buffered(AT_ONCE);
    let mut applied = Vec::new();
    let mut is_accounted_for = true;
    while let Some((one, is_known)) = runs.next().await {
        applied.push(one);
        is_accounted_for &= is_known;
        run.work.is_through(applied.len(), parts.len());
    }
    if is_accounted_for {
        run.work.accounts_for_earlier_runs();
    }
    let named = || parts.iter().map(|part| part.sale()).zip(&applied);
    let results = Results { results: named().map(|(sale, one)| one.for_sale(sale)).collect() };
    let failures: Vec<(&SaleId, &Sentence)> = named()
        .filter_map(|(sale, one)| match one {
            Applied::All(_) => None,
            Applied::Part(_, why) | Applied::Nothing(why) | Applied::InDoubt(why) => Some((sale, why)),
        })
        .collect();
    let all = text::sales(parts.len());
    let Some((first, why)) = failures.first() else {
        return Ok(Done::with(sentence!("Done for {all}.", all), results));
    };
    if applied.iter().any(|one| matches!(one, Applied::All(_) | Applied::Part(..))) {
        let n = text::count((parts.len() - failures.len()) as i64);
        run.work.reached(Done::with(sentence!("Done for {n} of {all}.", n, all), results));
    }
    let failed = text::some_of(failures.iter().map(|failure| failure.0));
    let why = sentence!("it is not done for {failed}; {first}: {why}", failed, first, why);
    Err(if applied.iter().any(|one| matches!(one, Applied::InDoubt(_))) { InDoubt(why).into() } else { why.into() })
}
