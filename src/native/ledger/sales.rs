//! Sales: creating them, changing their rules, and reading their counters.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};

use super::{Ledger, books};
use crate::{
    clients::sql::{Arg, CHUNK, Row, Session, Sql, args, sql},
    domain::{
        BucketNo, Millis, Units,
        ids::{BucketKey, Epoch, OpId, SaleId},
        no_answer::NoAnswer,
        sale::{Pauses, Sale, no_such_sale, rules::Rules},
        stock::{
            booking::Booking,
            bucket::{Book, SaleBooks},
            order::CreditKind,
            spread,
        },
        text,
    },
};

/// The ledger's backlogs: pending credits, set-aside messages and unpublished changes.
#[derive(Debug, Default)]
pub struct Waiting {
    pub outbox: BTreeMap<SaleId, Pending>,
    pub set_aside: i64,
    /// The order changes that Kafka lacks.
    pub changes: Pending,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Pending {
    pub count: i64,
    pub oldest: Millis,
}

fn of_sale(select: &str, sale: &SaleId, order: &str) -> Sql {
    sql(format!("{select} WHERE sale_id = ? {order}")).bind(sale.as_str())
}

pub(super) fn among(select: &str, sales: &[SaleId], rest: &str) -> Vec<Sql> {
    let query =
        |some: &[SaleId]| sql(format!("{select} WHERE sale_id IN (..) {rest}")).among(some.iter().map(SaleId::as_str));
    sales.chunks(CHUNK).map(query).collect()
}

const SALES: &str = "SELECT sale_id, buckets, rules, rules_version, pauses, primaries FROM stockroom_sales";

pub(super) const INTO_SALES: &str =
    "stockroom_sales (sale_id, buckets, rules, rules_version, pauses, primaries, created_at)";

pub(super) fn sale_row(sale: &Sale, now: Millis) -> Result<Vec<Arg>> {
    Ok(args![
        sale.id.as_str(),
        sale.buckets,
        serde_json::to_string(&sale.rules)?,
        sale.rules_version,
        sale.pauses.0,
        "[]",
        now
    ])
}

fn read_sale(row: &mut Row) -> Result<SaleBooks> {
    let id = row.parse()?;
    let buckets = row.int()?.try_into()?;
    let rules = row.json()?;
    let sale = Sale { id, buckets, rules, rules_version: row.int()?, pauses: Pauses(row.int()?) };
    Ok(SaleBooks { sale, primaries: row.json()?, books: Vec::new() })
}

pub async fn sale(session: &mut Session, id: &SaleId) -> Result<Option<Sale>> {
    Ok(session.all(of_sale(SALES, id, ""), read_sale).await?.pop().map(|found| found.sale))
}

pub async fn with_ids(session: &mut Session, ids: &[SaleId]) -> Result<Vec<Sale>> {
    let mut found = Vec::new();
    for query in among(SALES, ids, "") {
        found.extend(session.all(query, |row| Ok(read_sale(row)?.sale)).await?);
    }
    Ok(found)
}

/// Reads each sale's counters in one statement, so they are consistent. Without `only`, archived sales get none.
pub async fn with_books(session: &mut Session, only: Option<&[SaleId]>) -> Result<BTreeMap<SaleId, SaleBooks>> {
    let mut sales = BTreeMap::new();
    let mut add_sale = |row: &mut Row| read_sale(row).map(|found| drop(sales.insert(found.sale.id.clone(), found)));
    for query in only.map_or_else(|| vec![sql(SALES)], |ids| among(SALES, ids, "")) {
        session.each(query, &mut add_sale).await?;
    }
    let counted = sales.values().filter(|found| only.is_some() || !found.sale.rules.is_archived());
    let counted: Vec<SaleId> = counted.map(|found| found.sale.id.clone()).collect();
    let mut add_book = |row: &mut Row| {
        if let Some(found) = sales.get_mut(&row.parse()?) {
            found.books.push(books::read(row)?.1);
        }
        Ok(())
    };
    let select = format!("SELECT sale_id, {} FROM stockroom_buckets", books::COLUMNS);
    for query in among(&select, &counted, "ORDER BY sale_id, bucket") {
        session.each(query, &mut add_book).await?;
    }
    for id in &counted {
        let buckets = sales[id].sale.buckets;
        let rows = sales[id].books.len();
        ensure!(
            rows == usize::from(buckets),
            "the ledger was edited: sale {id} has {buckets} buckets and {rows} bucket rows"
        );
    }
    Ok(sales)
}

impl Ledger {
    pub async fn waiting(&self) -> Result<Waiting> {
        let waiting = "SELECT CAST(0 AS {int}), sale_id, COUNT(*), {now} - MIN(created_at) FROM stockroom_credits WHERE state = 'pending' GROUP BY sale_id \
             UNION ALL SELECT 1, '', COUNT(*), 0 FROM stockroom_set_aside WHERE state = 'waiting' \
             UNION ALL SELECT 2, '', h.last_change - p.seq, COALESCE({now} - (SELECT NULLIF(created_at, 0) FROM stockroom_order_changes \
             WHERE last_seq > (SELECT seq FROM stockroom_change_marks WHERE mark = 'published') ORDER BY last_seq LIMIT 1), 0) \
             FROM stockroom_head h, stockroom_change_marks p WHERE p.mark = 'published'";
        let read =
            |row: &mut Row| Ok((row.int()?, row.text()?, Pending { count: row.int()?, oldest: row.int()?.max(0) }));
        let mut reading = Waiting::default();
        for (part, sale, pending) in self.database.all(sql(waiting), read).await? {
            match part {
                0 => reading.outbox.extend(sale.parse().ok().map(|sale| (sale, pending))),
                1 => reading.set_aside = pending.count,
                _ => reading.changes = pending,
            }
        }
        Ok(reading)
    }

    /// Returns the sales that are not archived.
    pub async fn sales(&self) -> Result<BTreeMap<SaleId, SaleBooks>> {
        let mut sales = self.books_of(None).await?;
        sales.retain(|_, found| !found.sale.rules.is_archived());
        Ok(sales)
    }

    /// Reads the given sales with their counters. `None` means all sales, including archived ones.
    pub async fn books_of(&self, only: Option<&[SaleId]>) -> Result<BTreeMap<SaleId, SaleBooks>> {
        match only {
            Some([]) => Ok(BTreeMap::new()),
            _ => with_books(&mut self.database.session().await?, only).await,
        }
    }

    /// Returns all sales, including archived ones, without reading their counters.
    pub async fn every_sale(&self) -> Result<Vec<Sale>> {
        self.database.all(sql(SALES), |row| Ok(read_sale(row)?.sale)).await
    }

    /// The unarchived sales that were on a Redis primary which is not among `present`.
    pub async fn sales_that_lost_a_primary(&self, present: &[String]) -> Result<Vec<SaleId>> {
        let sales = self.database.all(sql(SALES), read_sale).await?.into_iter();
        let lost = sales.filter(|found| found.lost_a_primary(present) && !found.sale.rules.is_archived());
        Ok(lost.map(|found| found.sale.id).collect())
    }

    /// How many sales count towards the limit.
    pub async fn live_count(&self) -> Result<usize> {
        Ok(self.every_sale().await?.iter().filter(|sale| !sale.rules.is_archived()).count())
    }

    pub async fn rules_of(&self, sales: &[SaleId]) -> Result<Vec<Sale>> {
        match sales {
            [] => Ok(Vec::new()),
            _ => with_ids(&mut self.database.session().await?, sales).await,
        }
    }

    pub async fn find_sale(&self, id: &SaleId) -> Result<Option<SaleBooks>> {
        Ok(self.books_of(Some(std::slice::from_ref(id))).await?.remove(id))
    }

    pub async fn sale(&self, id: &SaleId) -> Result<SaleBooks> {
        self.find_sale(id).await?.with_context(|| no_such_sale(id))
    }

    pub async fn created_at(&self, sales: &[SaleId]) -> Result<Vec<(SaleId, DateTime<Utc>)>> {
        let mut found = Vec::new();
        for query in among("SELECT sale_id, created_at FROM stockroom_sales", sales, "") {
            found.extend(self.database.all(query, |row| Ok((row.parse()?, text::time(row.int()?)))).await?);
        }
        Ok(found)
    }

    /// Creates the sales that do not exist, each with a load credit for every bucket's share of its stock.
    pub async fn create_sales(&self, sales: &[(Sale, Units)], op: &OpId) -> Result<()> {
        match self.create_missing(sales, op).await {
            // Another process may have just created one of them, so try once more.
            Err(error) if !error.is::<NoAnswer>() => self.create_missing(sales, op).await,
            other => other,
        }
    }

    async fn create_missing(&self, sales: &[(Sale, Units)], op: &OpId) -> Result<()> {
        let mut session = self.database.transaction().await?;
        let ids: Vec<SaleId> = sales.iter().map(|(sale, _)| sale.id.clone()).collect();
        let existing = with_books(&mut session, Some(&ids)).await?;
        let now = session.now().await?;
        let mut rows = Vec::new();
        let mut bookings = Vec::new();
        for (sale, stock) in sales.iter().filter(|(sale, _)| !existing.contains_key(&sale.id)) {
            rows.push(sale_row(sale, now)?);
            let mut booking = Booking::default();
            for (bucket, units) in (0..).zip(spread::fill(&vec![0; sale.buckets.into()], *stock)) {
                booking.books.insert(bucket, Book { epoch: Epoch(1), allotted: units, ..Book::default() });
                booking.issue(&sale.id, bucket, CreditKind::Load, units, op.as_str());
            }
            bookings.push((sale.id.clone(), booking));
        }
        session.insert(INTO_SALES, rows).await?;
        books::save_all(&mut session, bookings.iter().map(|(sale, booking)| (sale, booking)).collect(), now).await?;
        self.commit(session, Vec::new()).await
    }

    /// From here on the bucket may sell, so its load must never be applied again.
    pub async fn mark_loaded(&self, buckets: &[(BucketKey, Epoch)]) -> Result<()> {
        let mut wanted: BTreeMap<SaleId, BTreeSet<BucketNo>> = BTreeMap::new();
        buckets.iter().for_each(|(key, _)| _ = wanted.entry(key.sale.clone()).or_default().insert(key.bucket));
        let mut session = self.database.transaction().await?;
        let mut bookings = books::lock_all(&mut session, &wanted).await?;
        for (key, epoch) in buckets {
            if let Some(book) = bookings.get_mut(&key.sale).and_then(|booking| booking.books.get_mut(&key.bucket)) {
                book.loaded |= book.epoch == *epoch;
            }
        }
        books::save_all(&mut session, bookings.iter().collect(), 0).await?;
        session.commit().await
    }

    pub async fn change_rules(&self, id: &SaleId, change: impl FnOnce(Rules) -> Result<Rules>) -> Result<Sale> {
        let mut session = self.database.transaction().await?;
        let mut sale = session.one(of_sale(SALES, id, "{lock}"), read_sale).await?.sale;
        let rules = change(sale.rules.clone())?;
        if rules != sale.rules {
            (sale.rules, sale.rules_version) = (rules, sale.rules_version + 1);
            let update = sql("UPDATE stockroom_sales SET rules = ?, rules_version = ? WHERE sale_id = ?");
            session
                .execute(update.bind_all(args![serde_json::to_string(&sale.rules)?, sale.rules_version, id.as_str()]))
                .await?;
        }
        session.commit().await?;
        Ok(sale)
    }

    pub async fn raise_pauses(&self, sales: &[SaleId], pauses: Pauses) -> Result<()> {
        for some in sales.chunks(CHUNK) {
            let update = sql("UPDATE stockroom_sales SET pauses = ? WHERE pauses < ? AND sale_id IN (..)");
            self.database.execute(update.bind(pauses.0).bind(pauses.0).among(some.iter().map(SaleId::as_str))).await?;
        }
        Ok(())
    }

    pub async fn set_primaries(&self, sales: &[SaleId], primaries: &[String]) -> Result<()> {
        for some in sales.chunks(CHUNK) {
            let update = sql("UPDATE stockroom_sales SET primaries = ? WHERE sale_id IN (..)");
            self.database
                .execute(update.bind(serde_json::to_string(primaries)?).among(some.iter().map(SaleId::as_str)))
                .await?;
        }
        Ok(())
    }
}
