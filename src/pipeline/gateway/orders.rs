//! An order after it was accepted: looking it up, paying and cancelling.

use std::time::Duration;

use super::{counter::Counters, reply::Reply};
use crate::{
    domain::{
        ids::OrderId,
        stock::order::{Order, OrderStatus},
    },
    ledger::Settlement,
};

pub const NO_ORDER: Reply = Reply::NotFound("there is no such order");

fn ledger_down(_: anyhow::Error) -> Reply {
    Reply::Unavailable("the ledger cannot be reached")
}

/// The order's row, or `None` while it is on its way to the ledger.
async fn find(counters: &Counters, id: &OrderId) -> Result<Option<Order>, Reply> {
    let ledger = &counters.stores.ledger;
    let arbiter = &counters.stores.arbiter;
    if let Some(order) = ledger.order(id.as_str()).await.map_err(ledger_down)? {
        return Ok(Some(order));
    }
    let catalog = &counters.sale_cache.catalog;
    let mut issuers = catalog.get().unwrap_or_default().issuers(id);
    if issuers.is_empty() {
        issuers = catalog.fresh(Duration::from_millis(500)).await.unwrap_or_default().issuers(id);
    }
    for key in issuers {
        let unbooked = arbiter.may_be_unbooked(&key, &[id.as_str()]).await;
        if unbooked.map_err(|_| Reply::Unavailable("Redis cannot be reached"))? == [true] {
            return Ok(None);
        }
    }
    // It may have been booked between the two reads.
    ledger.order(id.as_str()).await.map_err(ledger_down)?.map(Some).ok_or(NO_ORDER)
}

pub async fn look_up(counters: &Counters, id: &OrderId) -> Result<Reply, Reply> {
    Ok(find(counters, id).await?.map_or_else(|| Reply::Pending(id.to_string()), |order| Reply::Order(order.into())))
}

pub async fn settle(counters: &Counters, id: &OrderId, how: Settlement) -> Result<Reply, Reply> {
    let mut order = find(counters, id).await?.ok_or(Reply::Retry("the order has not reached the ledger yet"))?;
    if order.status == OrderStatus::Unpaid {
        let sale = order.sale.parse();
        let credits = counters.stores.ledger.settle(&[order], how).await.map_err(ledger_down)?;
        sale.iter().for_each(|sale| counters.stores.arbiter.announce(sale));
        // So that the buyer can order again at once. If this fails, the keeper delivers it.
        counters.stores.arbiter.credit(&credits).await.ok();
        credits.iter().for_each(|credit| counters.sale_cache.touch(&credit.key));
        order = find(counters, id).await?.ok_or(NO_ORDER)?;
    }
    Ok(if order.status == how.status() { Reply::Order(order.into()) } else { Reply::Conflict(order.into()) })
}
