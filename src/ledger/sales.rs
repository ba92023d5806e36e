//! Sales: creating them, changing their rules, and reading their counters.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, Utc};

use super::{Ledger, books};
use crate::{
    domain::{
        BucketNo, Millis, Units,
        ids::{Epoch, OpId, SaleId},
        sale::{Pauses, Sale, no_such_sale, rules::Rules},
        stock::{
            booking::Booking,
            bucket::{Book, SaleBooks},
            order::CreditKind,
        },
        text,
    },
    sql::{Row, Session, Sql, args, sql},
};

/// The counters of every sale, in three round trips.
#[derive(Debug, Default)]
pub struct Reading {
    pub sales: BTreeMap<SaleId, SaleBooks>,
    pub outbox: BTreeMap<SaleId, Pending>,
    pub set_aside: i64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Pending {
    pub credits: i64,
    pub oldest: Millis,
}

fn of_sale(select: &str, only: Option<&SaleId>, order: &str) -> Sql {
    match only {
        Some(sale) => sql(format!("{select} WHERE sale_id = ? {order}")).bind(sale.as_str()),
        None => sql(format!("{select} {order}")),
    }
}

const SALES: &str = "SELECT sale_id, buckets, rules, rules_version, pauses, primaries FROM stockroom_sales";

fn read_sale(row: &mut Row) -> Result<SaleBooks> {
    let id = row.parse()?;
    let buckets = row.int()?.try_into()?;
    let rules = row.json()?;
    let sale = Sale { id, buckets, rules, rules_version: row.int()?, pauses: Pauses(row.int()?) };
    Ok(SaleBooks { sale, primaries: row.json()?, books: Vec::new() })
}

pub async fn sale(session: &mut Session, id: &SaleId) -> Result<Option<Sale>> {
    Ok(session.all(of_sale(SALES, Some(id), ""), read_sale).await?.pop().map(|found| found.sale))
}

/// All counters come from one statement, so they agree with each other.
pub async fn with_books(session: &mut Session, only: Option<&SaleId>) -> Result<BTreeMap<SaleId, SaleBooks>> {
    let sales = session.all(of_sale(SALES, only, ""), read_sale).await?;
    let mut sales: BTreeMap<SaleId, SaleBooks> =
        sales.into_iter().map(|found| (found.sale.id.clone(), found)).collect();
    let select = format!("SELECT sale_id, {} FROM stockroom_buckets", books::COLUMNS);
    let add = |row: &mut Row| {
        if let Some(found) = sales.get_mut(&row.parse()?) {
            found.books.push(books::read(row)?.1);
        }
        Ok(())
    };
    session.each(of_sale(&select, only, "ORDER BY sale_id, bucket"), add).await?;
    for SaleBooks { sale, books, .. } in sales.values() {
        let id = &sale.id;
        let buckets = sale.buckets;
        let rows = books.len();
        ensure!(
            rows == usize::from(buckets),
            "the ledger was edited: sale {id} has {buckets} buckets and {rows} bucket rows"
        );
    }
    Ok(sales)
}

impl Ledger {
    pub async fn read(&self, only: Option<&SaleId>) -> Result<Reading> {
        let mut session = self.database.session().await?;
        let mut reading = Reading { sales: with_books(&mut session, only).await?, ..Reading::default() };
        let waiting = "SELECT sale_id, COUNT(*), {now} - MIN(created_at) FROM stockroom_credits WHERE state = 'pending' \
                       GROUP BY sale_id UNION ALL SELECT '', COUNT(*), 0 FROM stockroom_set_aside WHERE state = 'waiting'";
        for (sale, credits, oldest) in
            session.all(sql(waiting), |row| Ok((row.text()?, row.int()?, row.int()?))).await?
        {
            match sale.parse() {
                Ok(sale) => drop(reading.outbox.insert(sale, Pending { credits, oldest: oldest.max(0) })),
                Err(_) => reading.set_aside = credits,
            }
        }
        Ok(reading)
    }

    pub async fn sales(&self) -> Result<BTreeMap<SaleId, SaleBooks>> {
        with_books(&mut self.database.session().await?, None).await
    }

    pub async fn find_sale(&self, id: &SaleId) -> Result<Option<SaleBooks>> {
        Ok(with_books(&mut self.database.session().await?, Some(id)).await?.remove(id))
    }

    pub async fn sale(&self, id: &SaleId) -> Result<SaleBooks> {
        self.find_sale(id).await?.with_context(|| no_such_sale(id))
    }

    pub async fn created_at(&self, id: &SaleId) -> Result<DateTime<Utc>> {
        let query = of_sale("SELECT created_at FROM stockroom_sales", Some(id), "");
        self.database.first(query, Row::int).await?.map(text::time).with_context(|| no_such_sale(id))
    }

    /// Creates the sale with a load credit for each bucket. If it exists, nothing changes.
    pub async fn create_sale(&self, sale: &Sale, shares: &[Units], op: &OpId) -> Result<()> {
        let created = async {
            let mut session = self.database.transaction().await?;
            let now = session.now().await?;
            let rules = serde_json::to_string(&sale.rules)?;
            let row = args![sale.id.as_str(), sale.buckets, rules, sale.rules_version, sale.pauses.0, "[]", now];
            let into = "stockroom_sales (sale_id, buckets, rules, rules_version, pauses, primaries, created_at)";
            session.insert(into, vec![row]).await?;
            let mut booking = Booking::default();
            for (bucket, units) in (0..).zip(shares) {
                booking.books.insert(bucket, Book { epoch: Epoch(1), allotted: *units, ..Book::default() });
                booking.issue(&sale.id, bucket, CreditKind::Load, *units, op.as_str(), "");
            }
            books::save(&mut session, &sale.id, &booking, now).await?;
            session.commit().await
        };
        match created.await {
            Err(_) if self.find_sale(&sale.id).await?.is_some() => Ok(()),
            other => other,
        }
    }

    /// From here on the bucket may sell, so its load must never be applied again.
    pub async fn mark_loaded(&self, sale: &SaleId, buckets: &[(BucketNo, Epoch)]) -> Result<()> {
        let mut session = self.database.transaction().await?;
        let mut booking = books::lock(&mut session, sale, buckets.iter().map(|loaded| loaded.0)).await?;
        for (bucket, epoch) in buckets {
            if let Some(book) = booking.books.get_mut(bucket).filter(|book| book.epoch == *epoch) {
                book.loaded = true;
            }
        }
        books::save(&mut session, sale, &booking, 0).await?;
        session.commit().await
    }

    pub async fn change_rules(&self, id: &SaleId, change: impl FnOnce(Rules) -> Result<Rules>) -> Result<Sale> {
        let mut session = self.database.transaction().await?;
        let mut sale = session.one(of_sale(SALES, Some(id), "{lock}"), read_sale).await?.sale;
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

    pub async fn raise_pauses(&self, id: &SaleId, pauses: Pauses) -> Result<()> {
        let update = sql("UPDATE stockroom_sales SET pauses = ? WHERE sale_id = ? AND pauses < ?");
        self.database.execute(update.bind_all(args![pauses.0, id.as_str(), pauses.0])).await.map(drop)
    }

    pub async fn set_primaries(&self, id: &SaleId, primaries: &[String]) -> Result<()> {
        let update = sql("UPDATE stockroom_sales SET primaries = ? WHERE sale_id = ?");
        self.database.execute(update.bind_all(args![serde_json::to_string(primaries)?, id.as_str()])).await.map(drop)
    }
}
