//! `orders export` and `refused`.

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat, Utc};

use super::{exit::Exit, print};
use crate::{
    domain::{
        ids::SaleId,
        sale::selection::Chosen,
        stock::order::{Order, OrderStatus},
        text,
    },
    sheet,
    stores::{Archived, NativeStores, Stores},
};

/// A time comes first, so that a program which keeps the byte order mark still finds the columns that it needs.
const COLUMNS: [&str; 8] = ["booked_at", "order_id", "sale", "buyer", "quantity", "status", "settled_at", "note"];

struct Export<'a> {
    stores: &'a NativeStores,
    sales: Vec<SaleId>,
    statuses: &'a [OrderStatus],
    json: bool,
}

impl Export<'_> {
    /// Returns how many there were.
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

    async fn write(&self, out: impl Write, to_terminal: bool) -> Result<i64> {
        let mut out = BufWriter::new(out);
        if self.json {
            out.write_all(b"[")?;
            let count = self
                .each(|nth, order| {
                    Ok(write!(out, "{}\n{}", if nth > 0 { "," } else { "" }, serde_json::to_string(&order)?)?)
                })
                .await?;
            out.write_all(b"\n]\n")?;
            return Ok(out.flush().map(|()| count)?);
        }
        let mut csv = csv::Writer::from_writer(out);
        let words = |cell: &str| if to_terminal { text::inert(cell) } else { sheet::guarded(cell) };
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

    /// The file takes its name only when it is whole, so that nobody ships from half of one.
    async fn save(&self, path: &Path) -> Result<i64> {
        if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return self.write(File::create(path)?, false).await;
        }
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut draft =
            tempfile::Builder::new().prefix(".stockroom-").make_in(folder, |path| File::create_new(path))?;
        if !self.json {
            // Without it, Excel takes Chinese for another encoding.
            draft.write_all("\u{feff}".as_bytes())?;
        }
        let count = self.write(&mut draft, false).await?;
        draft.persist(path)?;
        Ok(count)
    }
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
        Some(sale) => stores.require_sale(&sale).await.map(|()| vec![sale])?,
        None => stores.select(&chosen.selection, Archived::Too).await?.into_iter().map(|(id, _)| id).collect(),
    };
    let export = Export { stores: native, sales, statuses, json };
    match output {
        Some(path) => {
            let count = export.save(&path).await.with_context(|| format!("{} was not written", path.display()))?;
            print::aside(format!("Orders written to {}: {}.", path.display(), text::count(count)));
        }
        None => match export.write(io::stdout(), io::stdout().is_terminal()).await {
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
        Ok(csv.write_record(cells.map(|cell| text::inert(&cell)))?)
    };
    stores.ledger.each_refused_order(sale, write).await?;
    csv.flush()?;
    Ok(Exit::Done)
}
