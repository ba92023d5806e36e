//! Stores the orders, units and entries that a recovery could not account for, until an operator decides.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Ledger, payment_clock};
use crate::{
    clients::sql::{CHUNK, Row, Session, args, sql},
    domain::{Millis, ids::SaleId, sale::Sale, snapshot::Doubt},
};

/// The deadline of an order whose payment is unknown. A row inserted by hand has `Millis::MAX`.
const HELD: Millis = Millis::MAX - 1;
const HELD_NOTE: &str = "its payment is unknown, as the ledger was restored";

pub(super) async fn add(session: &mut Session, doubt: &Doubt) -> Result<()> {
    if doubt.units + doubt.entries == 0 {
        return Ok(());
    }
    let earlier = sql("SELECT units, entries FROM stockroom_doubts WHERE sale_id = ?").bind(doubt.sale.as_str());
    let (units, entries) = session.all(earlier, |row| Ok((row.int()?, row.int()?))).await?.pop().unwrap_or_default();
    let row = args![doubt.sale.as_str(), units + doubt.units, entries.max(doubt.entries)];
    session.upsert("stockroom_doubts (sale_id, units, entries)", 1, vec![row]).await
}

impl Ledger {
    pub async fn doubts(&self) -> Result<Vec<Doubt>> {
        let query = sql(format!(
            "SELECT sale_id, CAST(0 AS {{int}}), units, entries FROM stockroom_doubts WHERE units + entries > 0 \
             UNION ALL SELECT sale_id, COUNT(*), 0, 0 FROM stockroom_orders WHERE status = 'unpaid' AND due_at = {HELD} GROUP BY sale_id"
        ));
        let read = |row: &mut Row| {
            Ok(Doubt { sale: row.parse()?, orders: row.int()?, units: row.int()?, entries: row.int()? })
        };
        let mut by_sale: BTreeMap<SaleId, Doubt> = BTreeMap::new();
        for part in self.database.all(query, read).await? {
            let whole =
                by_sale.entry(part.sale.clone()).or_insert(Doubt { orders: 0, units: 0, entries: 0, ..part.clone() });
            (whole.orders, whole.units, whole.entries) =
                (whole.orders + part.orders, whole.units + part.units, whole.entries + part.entries);
        }
        Ok(by_sale.into_values().collect())
    }

    pub async fn add_doubt(&self, doubt: &Doubt) -> Result<()> {
        add(&mut self.database.session().await?, doubt).await
    }

    /// Sets the deadline of the unpaid orders that match the SQL condition `which`, one page per transaction.
    async fn set_deadlines(&self, which: &str, sale: Option<&SaleId>, (due, note): (Millis, &str)) -> Result<()> {
        loop {
            let page =
                sql(format!("SELECT order_id FROM stockroom_orders WHERE status = 'unpaid' AND {which} LIMIT {CHUNK}"));
            let ids = self
                .database
                .all(page.bind_all(sale.map(|sale| args![sale.as_str()]).unwrap_or_default()), Row::text)
                .await?;
            if ids.is_empty() {
                return Ok(());
            }
            let mut session = self.database.transaction().await?;
            let update = sql(
                "UPDATE stockroom_orders SET due_at = ?, note = ? WHERE LOWER(status) = 'unpaid' AND order_id IN (..)",
            );
            session.execute(update.bind(due).bind(note).among(ids)).await?;
            self.commit(session, Vec::new()).await?;
        }
    }

    /// Stops all currently unpaid orders from expiring. They can still be paid or cancelled.
    pub async fn hold_unpaid(&self) -> Result<()> {
        self.set_deadlines(&format!("due_at < {HELD}"), None, (HELD, HELD_NOTE)).await
    }

    /// Clears a sale's doubts, and restarts the payment time of its held orders. `sale` is `None` if it was not found.
    pub async fn end_doubts(&self, id: &SaleId, sale: Option<&Sale>) -> Result<()> {
        if let Some(sale) = sale {
            let (_, clock) = payment_clock::clocks(&mut self.database.session().await?).await?;
            self.set_deadlines(
                &format!("due_at = {HELD} AND sale_id = ?"),
                Some(id),
                (clock + sale.rules.pay_within, ""),
            )
            .await?;
        }
        self.database
            .execute(sql("UPDATE stockroom_doubts SET units = 0, entries = 0 WHERE sale_id = ?").bind(id.as_str()))
            .await
            .map(drop)
    }
}
