//! Counts a sale again from its rows.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

use anyhow::{Context, Result};

use super::{Ledger, orders, sales};
use crate::{
    clients::sql::{CHUNK, Row, Session, args, sql},
    domain::{
        BucketNo, Units,
        ids::{Epoch, SaleId},
        sale::home_bucket,
        sorting::CollectOrdered,
        stock::{bucket::SaleBooks, entry::Entry, held::HeldDigest, order::OrderStatus},
    },
};

/// An order's id, buyer and quantity.
pub type Line = (String, String, Units);

/// One bucket's totals, computed from its rows.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    pub allotted: Units,
    pub sold: Units,
    pub paid: Units,
    pub refunded: Units,
    pub written_off: Units,
    pub issued: Units,
    pub booked: Units,
    pub live_orders: HeldDigest,
    /// Orders that a movement records and that have no row.
    pub missing: Vec<Line>,
    /// Rows that no movement records, and whether each is live.
    pub unrecorded: Vec<(Line, bool)>,
    /// Some of the buyers whom the ledger refused in this epoch.
    pub refused_buyers: Vec<String>,
}

impl Tally {
    pub fn balance(&self) -> Units {
        self.allotted - self.sold
    }
}

/// Counters and rows as of one instant.
pub struct Recount {
    pub books: SaleBooks,
    pub tallies: BTreeMap<BucketNo, Tally>,
}

/// Order hashes from the movements are added to this many cells, and those from the order rows are subtracted.
/// A non-zero cell shows where the two differ, in fixed memory and without sorting.
const CELLS: usize = 1 << 14;

fn digest(line: &Line) -> (usize, u64) {
    let mut hasher = DefaultHasher::new();
    line.hash(&mut hasher);
    let digest = hasher.finish();
    ((digest >> 40) as usize % CELLS, digest)
}

enum OrderRecord {
    /// 1 where a movement says that the order exists, −1 where a repair wrote it off.
    Movement(i64),
    /// An order row's status, and whether a refund restocked.
    Row(OrderStatus, Option<bool>),
}

/// Streams every mention of an order in the given buckets.
async fn each_order(
    session: &mut Session,
    sale: &SaleId,
    buckets: BucketNo,
    mut visit: impl FnMut(BucketNo, Line, OrderRecord) + Send,
) -> Result<()> {
    let mut at_home = |line: Line, record: OrderRecord| visit(home_bucket(&line.1, buckets), line, record);
    let movements = sql(
        "SELECT kind, body FROM stockroom_movements WHERE sale_id = ? AND kind IN ('deduct', 'adopt', 'write_off')",
    );
    let movement = |row: &mut Row| {
        let kind = row.text()?;
        let lines: Vec<Line> = if kind == "deduct" {
            let entry: Entry = row.json()?;
            entry.change.deductions().iter().map(|order| (order.0.to_string(), order.1.to_string(), order.2)).collect()
        } else {
            row.json()?
        };
        lines
            .into_iter()
            .for_each(|line| at_home(line, OrderRecord::Movement(if kind == "write_off" { -1 } else { 1 })));
        Ok(())
    };
    session.each(movements.bind(sale.as_str()), movement).await?;
    let rows = sql("SELECT order_id, buyer, quantity, status, refund FROM stockroom_orders WHERE sale_id = ?");
    let order = |row: &mut Row| {
        let line = (row.text()?, row.text()?, row.int()?);
        let (status, restocked) = orders::read_status(row)?;
        at_home(line, OrderRecord::Row(status, restocked));
        Ok(())
    };
    session.each(rows.bind(sale.as_str()), order).await
}

async fn tally_orders(
    session: &mut Session,
    sale: &SaleId,
    buckets: BucketNo,
    tallies: &mut BTreeMap<BucketNo, Tally>,
) -> Result<()> {
    let sign = |record: &OrderRecord| if let OrderRecord::Movement(sign) = record { *sign } else { -1 };
    let mut cells = vec![0_u64; CELLS];
    let add_up = |bucket: BucketNo, line: Line, record: OrderRecord| {
        let Some(tally) = tallies.get_mut(&bucket) else { return };
        let (cell, digest) = digest(&line);
        cells[cell] = cells[cell].wrapping_add(digest.wrapping_mul(sign(&record) as u64));
        if let OrderRecord::Row(status, restocked) = record {
            tally.refunded += if restocked.is_some() { line.2 } else { 0 };
            if status.is_live() {
                tally.sold += line.2;
                tally.live_orders.add(&line.1, &line.0);
            }
            tally.paid += if status == OrderStatus::Paid { line.2 } else { 0 };
        }
    };
    each_order(session, sale, buckets, add_up).await?;
    if cells.iter().all(|cell| *cell == 0) {
        return Ok(());
    }
    let mut suspects: HashMap<Line, (i64, bool)> = HashMap::new();
    let collect = |_: BucketNo, line: Line, record: OrderRecord| {
        if cells[digest(&line).0] != 0 {
            let suspect = suspects.entry(line).or_default();
            suspect.0 += sign(&record);
            suspect.1 |= matches!(record, OrderRecord::Row(status, _) if status.is_live());
        }
    };
    each_order(session, sale, buckets, collect).await?;
    for (line, (balance, live)) in suspects {
        match tallies.get_mut(&home_bucket(&line.1, buckets)) {
            Some(tally) if balance > 0 => tally.missing.push(line),
            Some(tally) if balance < 0 => tally.unrecorded.push((line, live)),
            _ => {}
        }
    }
    Ok(())
}

pub(super) async fn tally(
    session: &mut Session,
    sale: &SaleId,
    buckets: BucketNo,
    epochs: &BTreeMap<BucketNo, Epoch>,
) -> Result<BTreeMap<BucketNo, Tally>> {
    let mut tallies: BTreeMap<BucketNo, Tally> =
        epochs.keys().map(|bucket| (*bucket, Tally::default())).collect_ordered();
    for (table, column) in [("stockroom_credits", "units"), ("stockroom_movements", "booked")] {
        let sums = format!(
            "SELECT bucket, epoch, kind, CAST(SUM({column}) AS {{int}}) FROM {table} WHERE sale_id = ? GROUP BY bucket, epoch, kind"
        );
        let add = |row: &mut Row| {
            let bucket = row.int()?.try_into()?;
            let epoch = Epoch(row.int()?);
            let kind = row.text()?;
            let units = row.int()?;
            let Some(tally) = tallies.get_mut(&bucket) else { return Ok(()) };
            let is_credit = column == "units";
            if epochs.get(&bucket) == Some(&epoch) {
                *(if is_credit { &mut tally.issued } else { &mut tally.booked }) += units;
            }
            tally.written_off += if kind == "scrap" { units } else { 0 };
            tally.allotted += match (is_credit, kind.as_str()) {
                (true, "load") if epoch == Epoch(1) => units,
                (true, "restock" | "transfer") => units,
                (false, "withdraw" | "transfer" | "scrap" | "recovery") => -units,
                _ => 0,
            };
            Ok(())
        };
        session.each(sql(sums).bind(sale.as_str()), add).await?;
    }
    tally_orders(session, sale, buckets, &mut tallies).await?;
    Ok(tallies)
}

impl Ledger {
    pub async fn recount(&self, sale: &SaleId) -> Result<Recount> {
        let mut session = self.database.snapshot().await?;
        let books = sales::with_books(&mut session, Some(std::slice::from_ref(sale)))
            .await?
            .remove(sale)
            .context("the sale is gone")?;
        let epochs = (0..).zip(&books.books).map(|(bucket, book)| (bucket, book.epoch)).collect_ordered();
        let mut tallies = tally(&mut session, sale, books.sale.buckets, &epochs).await?;
        for ((bucket, tally), book) in tallies.iter_mut().zip(&books.books).filter(|(_, book)| book.refused > 0) {
            let refused = sql(format!(
                "SELECT o.buyer FROM stockroom_orders o JOIN stockroom_movements m ON m.entry_id = o.entry_id \
                 WHERE o.sale_id = ? AND o.status = 'refused' AND m.bucket = ? AND m.epoch = ? LIMIT {CHUNK}"
            ));
            tally.refused_buyers =
                session.all(refused.bind_all(args![sale.as_str(), *bucket, book.epoch.0]), Row::text).await?;
        }
        Ok(Recount { books, tallies })
    }
}
