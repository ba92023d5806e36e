//! Undoes an `event apply` with rows that restore each sale. A sale that it created is emptied and hidden.

use std::collections::BTreeMap;

use futures::FutureExt;

use super::{ApplyEvent, steps::Step, totals};
use crate::{
    actions::{Request, Task, each::plan_each, kinds::prelude::*},
    domain::sale::rules::{RETIRED, Retired},
    sheet::Row,
};

/// Returns the row that undoes a step, or `None` if the sale was never created.
async fn row(step: &Step, stores: &NativeStores) -> Result<Option<Row>> {
    if stores.ledger.rules_of(std::slice::from_ref(&step.sale)).await?.is_empty() {
        return Ok(None);
    }
    let (total, books) = totals::present(stores, &step.sale).await?;
    let rules = &books.sale.rules;
    let mut row = Row {
        line: 0,
        is_hidden: false,
        sale: step.sale.clone(),
        stock: total,
        buckets: None,
        settings: BTreeMap::new(),
    };
    if let Some(Task::Set(set, plan)) = &step.settings {
        for (after, before) in set.rules.iter().zip(&plan.way_back.rules) {
            let now = rules.get(&after.key)?;
            ensure!(
                now == after.value || now == before.value,
                sentence!("a later change to the same setting conflicts with it")
            );
            row.settings.insert(before.key.clone(), before.value.clone());
        }
    }
    if step.new.is_some() || step.stock.is_some() {
        let between = step.before.min(step.total)..=step.before.max(step.total);
        ensure!(between.contains(&total), sentence!("a later change of its stock conflicts with it"));
        row.stock = step.before;
    }
    if step.new.is_some() {
        let sold = text::units(books.sum(|book| book.sold));
        ensure!(books.sum(|book| book.sold) == 0, sentence!("it has sold {sold}, so it stays: close it instead", sold));
        row.settings.extend(
            [(RETIRED, <&str>::from(Retired::Undone)), ("event", "")].map(|(key, value)| (key.into(), value.into())),
        );
    }
    Ok(Some(row))
}

pub async fn of(Earlier { request, plan, job, .. }: Earlier<'_, ApplyEvent>) -> Result<Request> {
    let stores = job.native()?;
    let rows = plan_each(plan.iter().map(|step| (&step.sale, row(step, stores).boxed())).collect()).await?;
    let rows: Vec<Row> = rows.into_iter().flatten().collect();
    ensure!(!rows.is_empty(), sentence!("it changed no sale"));
    Ok(ApplyEvent { is_undo: true, zone: request.zone, ..ApplyEvent::of_rows(request.event.clone(), rows) }.into())
}
