//! `event list` and `event export`.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

use anyhow::Result;
use serde::Serialize;

use super::{exit::Exit, print};
use crate::{
    actions::kinds::present_total,
    capabilities::Archived,
    domain::{
        Units,
        ids::SaleId,
        sale::{
            Phase,
            selection::{Scope, Selection},
        },
        snapshot::SaleView,
        text,
    },
    sheet::{self, Exported},
    system::Stores,
};

#[derive(Default, Serialize)]
struct Event {
    event: String,
    sales: usize,
    /// The number of sales in each state, including archived.
    states: BTreeMap<String, usize>,
    /// The total stock of the sales that are not archived.
    total: Option<Units>,
    sold: Option<Units>,
    tags: BTreeSet<String>,
}

pub async fn list(stores: &Stores, json: bool) -> Result<Exit> {
    let sales = stores.select(&Selection::default(), Archived::Too).await?;
    let snapshot = stores.snapshot(&Scope::ALL).await;
    let live: HashMap<&SaleId, &SaleView> = snapshot.sales.iter().map(|sale| (&sale.id, sale)).collect();
    let mut events: BTreeMap<String, (Event, Vec<&SaleView>)> = BTreeMap::new();
    for (id, labels) in sales {
        let Some(name) = labels.event else { continue };
        let (event, views) = events.entry(name).or_default();
        let view = live.get(&id).copied();
        let state = match view.map(|view| view.phase) {
            None if snapshot.sources.ledger.is_up() => "archived".into(),
            None | Some(Phase::Unknown) => "listed".into(),
            Some(phase) => phase.name().to_string(),
        };
        *event.states.entry(state).or_default() += 1;
        event.sales += 1;
        event.tags.extend(labels.tags);
        views.extend(view);
    }
    let sum_up = |(name, (event, views)): (String, (Event, Vec<&SaleView>))| {
        let (total, sold) = SaleView::sum(&views).map(|sum| (sum.total, sum.sold)).unwrap_or_default();
        Event { event: name, total, sold, ..event }
    };
    let events: Vec<Event> = events.into_iter().map(sum_up).collect();
    print::listing(&events, json, ["event", ">sales", "states", ">total", ">sold", "tags"], |event| {
        let states = event.states.iter().map(|(state, n)| format!("{n} {state}")).collect::<Vec<String>>().join(", ");
        let [total, sold] = [event.total, event.sold].map(|units| units.map_or("-".into(), text::count));
        [event.event.clone(), event.sales.to_string(), states, total, sold, text::some_of(&event.tags).to_string()]
    })
}

pub async fn export(stores: &Stores, event: &str, output: Option<PathBuf>) -> Result<Exit> {
    let native = stores.native("event export")?;
    let ids: Vec<SaleId> =
        stores.select(&Selection::of_event(event), Archived::Too).await?.into_iter().map(|(id, _)| id).collect();
    let found = native.ledger.books_of(Some(&ids)).await?;
    let reading = native.redis.read(&Vec::from_iter(found.values().map(|books| books.sale.clone()))).await?;
    let mut sales = Vec::new();
    for (books, slots) in ids.iter().filter_map(|id| found.get(id).zip(reading.sales.get(id))) {
        sales.push(Exported { sale: books.sale.clone(), total: present_total(native, books, slots).await? });
    }
    let as_workbook =
        output.as_ref().and_then(|path| path.extension()).is_some_and(|ending| ending.eq_ignore_ascii_case("xlsx"));
    print::save(output.as_deref(), &sheet::export(&sales, as_workbook)?)?;
    output.iter().for_each(|path| print::aside(format!("Wrote {} to {}.", text::sales(sales.len()), path.display())));
    Ok(Exit::Done)
}
