//! `orders list`, `orders export` and `refused`.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

use super::{exit::Exit, print};
use crate::{
    capabilities::Archived,
    domain::{
        ids::SaleId,
        sale::selection::Chosen,
        stock::{
            open_order::{OpenOrder, OpenOrders, State},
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
    async fn each(&self, mut write: impl FnMut(i64, Order) -> Result<()>) -> Result<i64> {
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

    async fn write(&self, out: impl Write, to_stdout: bool) -> Result<i64> {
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

/// Writes a temporary file and renames it when it is complete, so that nobody ships orders from a partial export.
/// Only the owner can read the file, because it holds buyers' ids.
async fn save<T>(path: &Path, is_csv: bool, write: impl AsyncFnOnce(&mut File) -> Result<T>) -> Result<T> {
    let save = async {
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return write(&mut File::create(path)?).await;
        }
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut draft = tempfile::Builder::new().prefix(".stockroom-").tempfile_in(folder)?;
        if is_csv {
            // Without the byte order mark, Excel reads Chinese text in the wrong encoding.
            draft.write_all("\u{feff}".as_bytes())?;
        }
        let written = write(draft.as_file_mut()).await?;
        draft.persist(path)?;
        Ok(written)
    };
    save.await.with_context(|| format!("{} was not written", path.display()))
}

fn write_open_orders(out: &mut File, found: &OpenOrders, json: bool) -> Result<()> {
    if json {
        return Ok(serde_json::to_writer_pretty(BufWriter::new(out), found)?);
    }
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(["accepted_at", "order", "sale", "buyer", "units", "state"])?;
    let words = |cell: &Option<String>| sheet::guarded(cell.as_deref().unwrap_or_default());
    for order in &found.orders {
        csv.write_record([
            (Utc::now() - TimeDelta::milliseconds(order.age_ms)).to_rfc3339_opts(SecondsFormat::Secs, true),
            words(&order.order),
            sheet::guarded(order.sale.as_str()),
            words(&order.buyer),
            order.units.to_string(),
            <&str>::from(order.state).into(),
        ])?;
    }
    Ok(csv.flush()?)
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
        None if found.orders.is_empty() && found.unread.is_empty() => print::line("No such order is open."),
        None => {
            let row = |order: &OpenOrder| {
                let deliveries =
                    order.deliveries.filter(|count| *count > 1).map(|count| format!("delivered {count} times"));
                let notes: Vec<String> =
                    deliveries.into_iter().chain(order.has_row.then(|| "has a row".into())).collect();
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
