//! The credit outbox.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use super::{Ledger, books};
use crate::{
    clients::sql::{CHUNK, Row, args, sql},
    domain::{
        BucketNo, Units,
        ids::{Epoch, OpId, SaleId},
        stock::order::{Credit, CreditKind},
    },
};

const SELECT: &str =
    "SELECT credit_id, sale_id, bucket, epoch, kind, units, cause, first_buyer, others FROM stockroom_credits";
/// A credit that is still pending this long after an attempt is sent again.
const RETRY_AFTER_MS: i64 = 2_000;

fn read(row: &mut Row) -> Result<Credit> {
    let id = row.parse()?;
    let sale: SaleId = row.parse()?;
    let key = sale.bucket(row.int()?.try_into()?);
    let epoch = Epoch(row.int()?);
    let mut credit =
        Credit { id, key, epoch, kind: row.parse()?, units: row.int()?, cause: row.text()?, frees: Vec::new() };
    if credit.kind == CreditKind::Release {
        credit.frees.push((credit.cause.clone(), row.text()?));
        credit.frees.extend(row.json::<Vec<(String, String)>>()?);
    }
    Ok(credit)
}

impl Ledger {
    /// Raises the stock by `shares`, once per operation, and returns that operation's credits.
    pub async fn restock(&self, sale: &SaleId, shares: &[(BucketNo, Units)], op: &OpId) -> Result<Vec<Credit>> {
        let mut session = self.database.transaction().await?;
        let mut booking = books::lock(&mut session, sale, shares.iter().map(|share| share.0)).await?;
        ensure!(booking.books.len() == shares.len(), "the ledger lacks a bucket of sale {sale}");
        let earlier = sql(format!("{SELECT} WHERE sale_id = ? AND cause = ? AND kind = 'restock'"));
        let earlier = session.all(earlier.bind_all(args![sale.as_str(), op.as_str()]), read).await?;
        if !earlier.is_empty() {
            return Ok(earlier);
        }
        for (bucket, units) in shares {
            booking.issue(sale, *bucket, CreditKind::Restock, *units, op.as_str());
        }
        let now = session.now().await?;
        books::save(&mut session, sale, &booking, now).await?;
        self.commit(session, Vec::new()).await?;
        Ok(booking.credits)
    }

    /// Returns the next credits to send and moves them to the back of the queue, so a broken bucket blocks no others.
    pub async fn claim_credits(&self) -> Result<Vec<Credit>> {
        let mut session = self.database.session().await?;
        let due_before = session.now().await? - RETRY_AFTER_MS;
        let due = format!(
            "{SELECT} WHERE state = 'pending' AND tried_at < ? AND kind <> 'load' ORDER BY tried_at LIMIT {CHUNK}"
        );
        let credits = session.all(sql(due).bind(due_before), read).await?;
        if !credits.is_empty() {
            let update = sql("UPDATE stockroom_credits SET tried_at = {now} WHERE credit_id IN (..)");
            session.execute(update.among(credits.iter().map(|credit| credit.id.as_str()))).await?;
        }
        Ok(credits)
    }

    /// Returns a page of a sale's pending credits after the credit id `after`, excluding loads.
    pub async fn pending_credits(&self, sale: &SaleId, after: &str) -> Result<Vec<Credit>> {
        let page = "WHERE state = 'pending' AND sale_id = ? AND kind <> 'load' AND credit_id > ? ORDER BY credit_id";
        self.database
            .all(sql(format!("{SELECT} {page} LIMIT {CHUNK}")).bind_all(args![sale.as_str(), after]), read)
            .await
    }

    /// Returns the pending load credits of these sales. Pass at most `CHUNK` sales.
    pub async fn pending_loads(&self, sales: &[SaleId]) -> Result<Vec<Credit>> {
        let loads = sql(format!("{SELECT} WHERE sale_id IN (..) AND kind = 'load' AND state = 'pending'"));
        let loads = loads.among(sales.iter().map(SaleId::as_str));
        self.database.all(loads, read).await
    }

    pub async fn was_credited_by(&self, sale: &SaleId, op: &OpId, kind: CreditKind) -> Result<bool> {
        let query = sql("SELECT bucket FROM stockroom_credits WHERE sale_id = ? AND cause = ? AND kind = ? LIMIT 1");
        let query = query.bind_all(args![sale.as_str(), op.as_str(), <&str>::from(kind)]);
        Ok(self.database.first(query, Row::int).await?.is_some())
    }

    /// Marks credits as void. Use it for credits that no bucket will ever apply.
    pub async fn void_credits(&self, credits: &[Credit]) -> Result<()> {
        for some in credits.chunks(CHUNK) {
            let update =
                sql("UPDATE stockroom_credits SET state = 'void' WHERE credit_id IN (..) AND state = 'pending'");
            self.database.execute(update.among(some.iter().map(|credit| credit.id.as_str()))).await?;
        }
        Ok(())
    }

    /// Returns the orders among these whose release credit is still pending.
    pub async fn being_released(&self, orders: Vec<&str>) -> Result<HashSet<String>> {
        let mut found = HashSet::new();
        for some in orders.chunks(CHUNK) {
            let query =
                sql("SELECT o.order_id FROM stockroom_orders o JOIN stockroom_credits c ON c.credit_id = o.credit_id \
                WHERE o.order_id IN (..) AND c.state = 'pending'");
            found.extend(self.database.all(query.among(some.iter().copied()), Row::text).await?);
        }
        Ok(found)
    }
}
