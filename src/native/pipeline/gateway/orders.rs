//! An order after it was accepted: looking it up, paying, cancelling and refunding.

use std::{sync::Arc, time::Duration};

use futures::TryFutureExt;

use super::{reply::Reply, settlement_queue::SettlementQueue};
use crate::{
    domain::{
        ids::OrderId,
        stock::{
            order::{Order, OrderStatus},
            settlement::Settlement,
        },
    },
    native::{NativeStores, pipeline::sale_cache::SaleCache},
};

pub const NO_ORDER: Reply = Reply::NotFound("there is no such order");

pub struct Orders {
    stores: NativeStores,
    sale_cache: Arc<SaleCache>,
    settlement_queue: Arc<SettlementQueue>,
}

impl Orders {
    pub fn new(stores: &NativeStores, sale_cache: &Arc<SaleCache>) -> Self {
        Self {
            stores: stores.clone(),
            sale_cache: sale_cache.clone(),
            settlement_queue: Arc::new(SettlementQueue::new(stores, sale_cache)),
        }
    }

    async fn is_on_its_way(&self, id: &OrderId) -> Result<bool, Reply> {
        let catalog = &self.sale_cache.catalog;
        let mut issuers = catalog.get().unwrap_or_default().issuers(id);
        if issuers.is_empty() {
            issuers = catalog.fresh(Duration::from_millis(500)).await.unwrap_or_default().issuers(id);
        }
        for key in &issuers {
            let unbooked = self.stores.redis.may_be_unbooked(key, &[id.as_str()]).await;
            if unbooked.map_err(|_| Reply::Unavailable("Redis cannot be reached"))? == [true] {
                return Ok(true);
            }
        }
        // A new primary may never have heard of an order that a gateway is still handing over.
        let known = catalog.get().unwrap_or_default();
        for books in issuers.iter().filter_map(|key| known.sales.get(&key.sale)) {
            self.stores.check_primaries(books).await.map_err(|_| Reply::FAILING_OVER)?;
        }
        Ok(false)
    }

    /// What `ask` gets from the ledger, or `None` while the order is on its way there.
    async fn find<F: Future<Output = Result<Option<Order>, Reply>>>(
        &self,
        id: &OrderId,
        ask: impl Fn() -> F,
    ) -> Result<Option<Order>, Reply> {
        match ask().await? {
            // It may have been booked between the two reads.
            None if !self.is_on_its_way(id).await? => match ask().await? {
                // The ledger may have just been rolled back and lost the order.
                None if matches!(self.stores.check().await, Ok(Some(_))) => Err(Reply::HALTED),
                found => found.map(Some).ok_or(NO_ORDER),
            },
            found => Ok(found),
        }
    }

    pub async fn look_up(&self, id: &OrderId) -> Result<Reply, Reply> {
        let found = self.find(id, || self.stores.ledger.order(id.as_str()).map_err(|_| Reply::LEDGER_DOWN)).await?;
        Ok(found.map_or_else(|| Reply::Pending(id.to_string()), |order| Reply::Order(order.into())))
    }

    pub async fn settle(&self, id: &OrderId, how: Settlement) -> Result<Reply, Reply> {
        Ok(match self.find(id, || self.settlement_queue.join(id, how)).await? {
            Some(order) if order.status == how.after() => Reply::Order(order.into()),
            Some(order) => Reply::Conflict(order.into()),
            None if how.before() == OrderStatus::Paid => Reply::NotPaidYet(id.to_string()),
            None => Reply::Retry("the order has not reached the ledger yet"),
        })
    }
}
