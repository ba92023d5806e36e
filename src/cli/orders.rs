//! `orders list`, `orders show`, `orders export` and `refused`.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat, Utc};

use super::{exit::Exit, print};
use crate::{
    capabilities::Archived,
    clients::file::Draft,
    domain::{
        ids::SaleId,
        json::indented,
        sale::selection::Chosen,
        stock::{
            open_order::{Evidence, OpenOrder, OpenOrders, State},
            order::{Order, OrderStatus},
        },
        text,
    },
    native::NativeStores,
    sheet,
    system::Stores,
};

/// A time column comes first, so that a program that does not strip the byte order mark still finds the columns it needs.
const COLUMNS: [&str; 8] = ["booked_at", "order_id", "sale", "buyer", "quantity", "status", "settled_at", "note"];

struct Export<'a> {
    stores: &'a NativeStores,
    sales: Vec<SaleId>,
    statuses: &'a [OrderStatus],
    json: bool,
}

impl Export<'_> {
    /// Calls `write` for each matching order, and returns their number.
    async fn each(&self, mut write: impl FnMut(i64, Order) -> Result<()> + Send) -> Result<i64> {
        let mut count = 0;
        for sale in &self.sales {
            let chosen = |order: Order| {
                if self.statuses.is_empty() || self.statuses.contains(&order.status) {
                    write(count, order)?;
                    count += 1;
                }
                Ok(())
            };
            self.stores.ledger.each_order(sale, chosen).await?;
        }
        Ok(count)
    }

    async fn write(&self, out: impl Write + Send, to_stdout: bool) -> Result<i64> {
        let mut out = BufWriter::new(out);
        if self.json {
            out.write_all(b"[")?;
            let count = self
                .each(|nth, order| {
                    Ok(write!(
                        out,
                        "{}\n{}",
                        if nth > 0 { "," } else { "" },
                        text::harmless_document(&serde_json::to_string(&order)?)
                    )?)
                })
                .await?;
            out.write_all(b"\n]\n")?;
            return Ok(out.flush().map(|()| count)?);
        }
        let mut csv = csv::Writer::from_writer(out);
        // A pipe often ends at a terminal. A file keeps every character.
        let words = |cell: &str| if to_stdout { text::harmless(&sheet::guarded(cell)) } else { sheet::guarded(cell) };
        let time = |at: DateTime<Utc>| at.to_rfc3339_opts(SecondsFormat::Millis, true);
        csv.write_record(COLUMNS)?;
        let row = |_, order: Order| {
            Ok(csv.write_record([
                time(order.booked_at),
                words(&order.order_id),
                words(&order.sale),
                words(&order.buyer),
                order.quantity.to_string(),
                <&str>::from(order.status).into(),
                order.settled_at.map(time).unwrap_or_default(),
                words(&order.note),
            ])?)
        };
        let count = self.each(row).await?;
        Ok(csv.flush().map(|()| count)?)
    }
}

/// The file appears only when it is complete, so that nobody ships orders from a partial export.
async fn save<T>(path: &Path, is_csv: bool, write: impl AsyncFnOnce(&mut File) -> Result<T>) -> Result<T> {
    let save = async {
        let mut draft = if is_csv { Draft::of_csv(path)? } else { Draft::of(path)? };
        let written = write(draft.file()).await?;
        draft.finish().map(|()| written)
    };
    save.await.with_context(|| format!("{} was not written", path.display()))
}

fn write_open_orders(out: &mut File, found: &OpenOrders, json: bool) -> Result<()> {
    if json { Ok(out.write_all(indented(found)?.as_bytes())?) } else { sheet::write_open_orders(out, found) }
}

/// Fails if the list may be incomplete, so that nobody takes an empty list to mean that all is well.
pub async fn list(
    stores: &Stores,
    sale: &SaleId,
    states: &[State],
    output: Option<PathBuf>,
    json: bool,
) -> Result<Exit> {
    let mut found = stores.system.open_orders(sale).await?;
    found.orders.retain(|order| states.is_empty() || states.contains(&order.state));
    match output {
        Some(path) => {
            save(&path, !json, async |file| write_open_orders(file, &found, json)).await?;
            print::aside(format!("Orders written to {}: {}.", path.display(), text::count(found.orders.len() as i64)));
        }
        None if json => print::json(&found)?,
        None if found.orders.is_empty() && found.unread.is_empty() => print::line(match states {
            [] => "No order is open.",
            _ => "No open order has that state.",
        }),
        None => {
            let row = |order: &OpenOrder| {
                let deliveries =
                    order.deliveries.filter(|count| *count > 1).map(|count| format!("delivered {count} times"));
                let next = order.remedy.map(|remedy| format!("next: {}", remedy.name()));
                let next = next.or(order.held_back.as_ref().map(|_| "held back".into()));
                let has_row = order.has_row.then(|| "has a row".into());
                let notes: Vec<String> = [next, deliveries, has_row].into_iter().flatten().collect();
                [
                    <&str>::from(order.state).into(),
                    order.order.clone().unwrap_or("-".into()),
                    order.buyer.clone().unwrap_or("-".into()),
                    text::count(order.units),
                    text::span(order.age_ms),
                    notes.join(", "),
                ]
            };
            print::table(["state", "order", "buyer", ">units", ">age", ""], found.orders.iter().map(row));
        }
    }
    found.unread.iter().for_each(|why| print::aside(format!("Not checked: {why}")));
    Ok(if found.unread.is_empty() { Exit::Done } else { Exit::Failed })
}

/// Shows the worst of the open orders that have this id or this buyer.
pub async fn show(stores: &Stores, sale: &SaleId, name: &str, json: bool) -> Result<Exit> {
    let found = stores.system.open_orders(sale).await?;
    found.unread.iter().for_each(|why| print::aside(format!("Not checked: {why}")));
    let order = found.orders.iter().find(|order| order.name() == name || order.buyer.as_deref() == Some(name));
    let order = order.with_context(|| {
        format!("{sale} has no open order with the id or buyer {name}. `stockroom trace` also finds placed orders")
    })?;
    let body = stores.system.message_body(order).await?;
    if json {
        let mut shown = serde_json::to_value(order)?;
        shown["body"] = body.into();
        return print::json(&shown).map(|()| Exit::Done);
    }
    print::line(format!("{name} in {sale} is {}. {}", order.state.name(), order.state.meaning()));
    print::line(order.next_step());
    print::line("");
    let row = |Evidence { store, holds, read_at }| [store.into(), read_at.map_or("-".into(), text::local_time), holds];
    print::table(["store", "read at", ""], order.evidence().map(row));
    body.iter().for_each(|body| print::line(format!("message: {body}")));
    Ok(Exit::Done)
}

fn has_no_reader(error: &anyhow::Error) -> bool {
    let of_csv = error
        .downcast_ref::<csv::Error>()
        .and_then(|error| if let csv::ErrorKind::Io(error) = error.kind() { Some(error) } else { None });
    of_csv.or(error.downcast_ref()).is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub async fn export(
    stores: &Stores,
    chosen: Chosen,
    statuses: &[OrderStatus],
    output: Option<PathBuf>,
    json: bool,
) -> Result<Exit> {
    let native = stores.native("orders export")?;
    let sales = match chosen.sale {
        Some(sale) => stores.system.require_sale(&sale).await.map(|()| vec![sale])?,
        None => stores.select(&chosen.selection, Archived::Too).await?.into_iter().map(|(id, _)| id).collect(),
    };
    let export = Export { stores: native, sales, statuses, json };
    match output {
        Some(path) => {
            let count = save(&path, !json, async |file| export.write(file, false).await).await?;
            print::aside(format!("Orders written to {}: {}.", path.display(), text::count(count)));
        }
        None => match export.write(io::stdout(), true).await {
            Err(error) if has_no_reader(&error) => {}
            other => drop(other?),
        },
    }
    Ok(Exit::Done)
}

pub async fn refused(stores: &Stores, sale: &SaleId, json: bool) -> Result<Exit> {
    let stores = stores.native("refused")?;
    stores.ledger.sale(sale).await?;
    if json {
        let mut orders = Vec::new();
        stores
            .ledger
            .each_refused_order(sale, |order| {
                orders.push(order);
                Ok(())
            })
            .await?;
        return print::json(&orders).map(|()| Exit::Done);
    }
    let mut csv = csv::Writer::from_writer(std::io::stdout());
    csv.write_record(["order_id", "sale", "buyer", "quantity", "refused_at", "cause"])?;
    let write = |order: crate::domain::stock::order::Order| {
        let cells = [
            order.order_id,
            order.sale,
            order.buyer,
            order.quantity.to_string(),
            order.booked_at.to_rfc3339(),
            order.note,
        ];
        Ok(csv.write_record(cells.map(|cell| text::escape_formula(&cell)))?)
    };
    stores.ledger.each_refused_order(sale, write).await?;
    csv.flush()?;
    Ok(Exit::Done)
}
