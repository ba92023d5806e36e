//! Orders: finding them, and their one step from unpaid to paid or released.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Ledger, books, sales};
use crate::{
    domain::{
        Millis,
        ids::SaleId,
        stock::order::{Credit, CreditKind, Order, OrderStatus},
        text,
    },
    sql::{CHUNK, Row, Session, args, sql},
};

const SELECT: &str =
    "SELECT order_id, sale_id, buyer, quantity, status, note, entry_id, booked_at FROM stockroom_orders";
/// Of a longer silence between two beats, only this much counts on the payment clock.
const LONGEST_BEAT: Millis = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Settlement {
    Pay,
    Cancel,
    Expire,
}

impl Settlement {
    pub fn status(self) -> OrderStatus {
        if self == Self::Pay { OrderStatus::Paid } else { OrderStatus::Released }
    }

    fn note(self) -> &'static str {
        match self {
            Self::Pay => "",
            Self::Cancel => "cancelled",
            Self::Expire => "not paid in time",
        }
    }
}

fn read(row: &mut Row) -> Result<Order> {
    Ok(Order {
        order_id: row.text()?,
        sale: row.text()?,
        buyer: row.text()?,
        quantity: row.int()?,
        status: row.parse()?,
        note: row.text()?,
        entry_id: row.text()?,
        booked_at: text::time(row.int()?),
    })
}

async fn read_clocks(session: &mut Session, lock: &str) -> Result<(Millis, Millis)> {
    let query = sql(format!("SELECT {{now}}, elapsed, beat_at FROM stockroom_clock WHERE id = 1 {lock}"));
    let (now, elapsed, beat_at) = session.one(query, |row| Ok((row.int()?, row.int()?, row.int()?))).await?;
    Ok((now, elapsed + (now - beat_at).clamp(0, LONGEST_BEAT)))
}

/// The database's clock and the payment clock.
pub async fn clocks(session: &mut Session) -> Result<(Millis, Millis)> {
    read_clocks(session, "").await
}

impl Ledger {
    pub async fn orders(&self, ids: Vec<&str>) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for some in ids.chunks(CHUNK) {
            let query = sql(format!("{SELECT} WHERE order_id IN (..)")).among(some.iter().copied());
            orders.extend(self.database.all(query, read).await?);
        }
        Ok(orders)
    }

    pub async fn order(&self, id: &str) -> Result<Option<Order>> {
        Ok(self.orders(vec![id]).await?.pop())
    }

    pub async fn orders_of(&self, sale: &SaleId, buyer: &str) -> Result<Vec<Order>> {
        let query = sql(format!("{SELECT} {{by_buyer}} WHERE sale_id = ? AND buyer = ? ORDER BY booked_at"));
        self.database.all(query.bind_all(args![sale.as_str(), buyer]), read).await
    }

    /// A page of the buyers after `after` who hold a live order, each with its id.
    pub async fn live_buyers(&self, sale: &SaleId, after: &str) -> Result<Vec<(String, String)>> {
        let page = sql("SELECT buyer, order_id FROM stockroom_orders {by_buyer} \
             WHERE sale_id = ? AND buyer > ? AND {is_live} ORDER BY buyer LIMIT 10000");
        self.database.all(page.bind_all(args![sale.as_str(), after]), |row| Ok((row.text()?, row.text()?))).await
    }

    pub async fn each_refused_order(&self, sale: &SaleId, mut visit: impl FnMut(Order) -> Result<()>) -> Result<()> {
        let query = sql(format!("{SELECT} WHERE sale_id = ? AND status = 'refused' ORDER BY booked_at, order_id"));
        self.database.session().await?.each(query.bind(sale.as_str()), |row| visit(read(row)?)).await
    }

    /// Settles those of one sale's orders that are still unpaid, and returns the credits that this
    /// issued. Their buckets' locks decide a race between payment and expiry.
    pub async fn settle(&self, orders: &[Order], how: Settlement) -> Result<Vec<Credit>> {
        let Some(first) = orders.first() else { return Ok(Vec::new()) };
        let mut session = self.database.transaction().await?;
        let Some(sale) = sales::sale(&mut session, &first.sale.parse()?).await? else { return Ok(Vec::new()) };
        let homes: Vec<_> = orders.iter().map(|order| sale.home(&order.buyer).bucket).collect();
        let mut booking = books::lock(&mut session, &sale.id, homes).await?;
        let current = sql(format!("{SELECT} WHERE order_id IN (..)")).among(orders.iter().map(|order| &order.order_id));
        let mut unpaid = session.all(current, read).await?;
        unpaid.retain(|order| order.status == OrderStatus::Unpaid);
        if unpaid.is_empty() {
            return Ok(Vec::new());
        }
        for order in &unpaid {
            let bucket = sale.home(&order.buyer).bucket;
            match booking.books.get_mut(&bucket) {
                Some(book) if how == Settlement::Pay => book.paid += order.quantity,
                _ => {
                    booking.issue(&sale.id, bucket, CreditKind::Release, order.quantity, &order.order_id, &order.buyer)
                }
            }
        }
        let now: Millis = session.now().await?;
        let status: &str = how.status().into();
        let update = sql("UPDATE stockroom_orders SET status = ?, note = ?, settled_at = ? WHERE order_id IN (..)");
        let update = update.bind_all(args![status, how.note(), now]).among(unpaid.iter().map(|order| &order.order_id));
        session.execute(update).await?;
        books::save(&mut session, &sale.id, &booking, now).await?;
        session.commit().await?;
        Ok(booking.credits)
    }

    /// Advances the payment clock, and returns its reading.
    pub async fn beat(&self) -> Result<Millis> {
        let mut session = self.database.transaction().await?;
        let (now, elapsed) = read_clocks(&mut session, "{lock}").await?;
        session
            .execute(sql("UPDATE stockroom_clock SET elapsed = ?, beat_at = ? WHERE id = 1").bind(elapsed).bind(now))
            .await?;
        session.commit().await?;
        Ok(elapsed)
    }

    /// Releases a batch of the orders that are past their deadline. Returns whether more may be waiting.
    pub async fn release_overdue(&self, payment_clock: Millis) -> Result<bool> {
        let overdue = sql(format!("{SELECT} WHERE status = 'unpaid' AND due_at < ? ORDER BY due_at LIMIT {CHUNK}"));
        let overdue = self.database.all(overdue.bind(payment_clock), read).await?;
        let mut by_sale: BTreeMap<String, Vec<Order>> = BTreeMap::new();
        for order in overdue {
            by_sale.entry(order.sale.clone()).or_default().push(order);
        }
        let mut released = 0;
        for orders in by_sale.values() {
            released += self.settle(orders, Settlement::Expire).await?.len();
        }
        Ok(released > CHUNK / 2)
    }
}
