//! Reads orders.

use std::collections::HashMap;

use anyhow::Result;

use super::Ledger;
use crate::{
    clients::sql::{CHUNK, Row, Session, args, sql},
    domain::{
        ids::SaleId,
        stock::{
            held::{HeldOrder, HeldOrders},
            order::{Order, OrderStatus},
        },
        text,
    },
};

macro_rules! columns {
    () => {
        "order_id, sale_id, buyer, quantity, status, refund, note, entry_id, booked_at, settled_at"
    };
}
pub const COLUMNS: &str = columns!();
pub const SELECT: &str = concat!("SELECT ", columns!(), " FROM stockroom_orders");
const HELD: &str = "SELECT buyer, order_id, quantity, order_key FROM stockroom_orders {by_buyer} WHERE sale_id = ?";
const HELD_PER_PAGE: usize = 10_000;

/// Reads the `status` and `refund` columns, and whether a refund restocked. In MySQL a manual edit can use any case.
pub fn read_status(row: &mut Row) -> Result<(OrderStatus, Option<bool>)> {
    let status = row.text()?.to_lowercase().parse()?;
    Ok(match row.text()?.as_str() {
        refund @ ("restocked" | "written_off") if status == OrderStatus::Released => {
            (OrderStatus::Refunded, Some(refund == "restocked"))
        }
        _ => (status, None),
    })
}

/// Returns the values to store in the `status` and `refund` columns.
pub fn stored_status(status: OrderStatus, restocked: Option<bool>) -> (&'static str, &'static str) {
    restocked.map_or((status.into(), ""), |restocked| ("released", if restocked { "restocked" } else { "written_off" }))
}

pub fn read(row: &mut Row) -> Result<Order> {
    let order_id = row.text()?;
    let sale = row.text()?;
    let buyer = row.text()?;
    let quantity = row.int()?;
    let (status, restocked) = read_status(row)?;
    Ok(Order {
        order_id,
        sale,
        buyer,
        quantity,
        status,
        restocked,
        note: row.text()?,
        entry_id: row.text()?,
        booked_at: text::time(row.int()?),
        settled_at: Some(row.int()?).filter(|at| *at > 0).map(text::time),
    })
}

fn read_held(row: &mut Row) -> Result<(String, HeldOrder)> {
    Ok((row.text()?, HeldOrder(row.text()?, row.int()?, row.text()?)))
}

pub async fn by_id(session: &mut Session, ids: &[&str]) -> Result<Vec<Order>> {
    let mut orders = Vec::new();
    for some in ids.chunks(CHUNK) {
        orders.extend(session.all(sql(format!("{SELECT} WHERE order_id IN (..)")).among_often(some), read).await?);
    }
    Ok(orders)
}

/// Returns the live orders of these buyers. A buyer who has none is left out.
pub async fn holdings(
    session: &mut Session,
    sale: &SaleId,
    mut buyers: Vec<&str>,
) -> Result<HashMap<String, HeldOrders>> {
    buyers.sort_unstable();
    buyers.dedup();
    let mut holdings: HashMap<String, HeldOrders> = HashMap::new();
    for some in buyers.chunks(CHUNK) {
        let query =
            sql(format!("{HELD} AND buyer IN (..) AND {{is_live}}")).bind(sale.as_str()).among(some.iter().copied());
        for (buyer, held) in session.all(query, read_held).await? {
            holdings.entry(buyer).or_default().0.push(held);
        }
    }
    Ok(holdings)
}

impl Ledger {
    pub async fn orders(&self, ids: Vec<&str>) -> Result<Vec<Order>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        by_id(&mut self.database.session().await?, &ids).await
    }

    pub async fn order(&self, id: &str) -> Result<Option<Order>> {
        Ok(self.orders(vec![id]).await?.pop())
    }

    /// Returns all orders of these buyers, with each buyer's oldest first.
    pub async fn orders_of(&self, sale: &SaleId, buyers: &[&str]) -> Result<Vec<Order>> {
        let mut orders = Vec::new();
        for some in buyers.chunks(CHUNK) {
            let query =
                sql(format!("{SELECT} {{by_buyer}} WHERE sale_id = ? AND buyer IN (..) ORDER BY booked_at, order_id"));
            orders.extend(self.database.all(query.bind(sale.as_str()).among(some.iter().copied()), read).await?);
        }
        Ok(orders)
    }

    /// A page of the buyers after `after` who hold live orders, each with all of them.
    pub async fn live_buyers(&self, sale: &SaleId, after: &str) -> Result<Vec<(String, HeldOrders)>> {
        // The index covers this query. Redis stores a quantity only for orders with a key, so only those rows are read.
        let held = HELD.replace("quantity", "CAST(0 AS {int})");
        let query = sql(format!("{held} AND buyer > ? AND {{is_live}} ORDER BY buyer LIMIT {HELD_PER_PAGE}"));
        let mut rows = self.database.all(query.bind_all(args![sale.as_str(), after]), read_held).await?;
        let keyed = rows.iter().filter(|(_, held)| !held.2.is_empty()).map(|(_, held)| held.0.as_str()).collect();
        let units: HashMap<String, i64> =
            self.orders(keyed).await?.into_iter().map(|order| (order.order_id, order.quantity)).collect();
        rows.iter_mut().for_each(|(_, held)| held.1 = units.get(&held.0).copied().unwrap_or(0));
        let is_cut_off = rows.len() == HELD_PER_PAGE;
        let mut page: Vec<(String, HeldOrders)> = Vec::new();
        for (buyer, held) in rows {
            match page.last_mut().filter(|last| last.0 == buyer) {
                Some((_, holding)) => holding.0.push(held),
                None => page.push((buyer, HeldOrders(vec![held]))),
            }
        }
        // The last buyer may have more orders, so leave that buyer for the next page.
        if is_cut_off && page.len() > 1 {
            page.pop();
        }
        Ok(page)
    }

    /// Visits a sale's orders as of one instant. They are unsorted, because sorting would make the database buffer them.
    pub async fn each_order(&self, sale: &SaleId, mut visit: impl FnMut(Order) -> Result<()> + Send) -> Result<()> {
        let query = sql(format!("{SELECT} WHERE sale_id = ?"));
        self.database.session().await?.each(query.bind(sale.as_str()), |row| visit(read(row)?)).await
    }

    pub async fn each_refused_order(
        &self,
        sale: &SaleId,
        mut visit: impl FnMut(Order) -> Result<()> + Send,
    ) -> Result<()> {
        let query = sql(format!("{SELECT} WHERE sale_id = ? AND status = 'refused' ORDER BY booked_at, order_id"));
        self.database.session().await?.each(query.bind(sale.as_str()), |row| visit(read(row)?)).await
    }
}
