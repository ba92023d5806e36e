//! One round of each role's work, without its loop and its timers.

use anyhow::Result;

use super::{
    Pipeline,
    gateway::{Counters, Reply, Request, desk::Desk},
    keeper, rebalancer, relay, writer,
};
use crate::{
    arbiter::{Answer, Attempt},
    domain::{
        ids::{BucketKey, Buyer, SaleId},
        stock::{entry::Message, settlement::Settlement},
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Chore {
    Credits,
    Expiry,
    Trim,
    Rules,
    Rebalance,
}

/// The gateway without HTTP.
pub struct Till(Counters);

impl Till {
    pub async fn accepts(&self, sale: &SaleId, buyer: Buyer) -> bool {
        matches!(
            self.0
                .place(sale, Request { buyer, quantity: 1, device: None, ip: None, idempotency_key: Vec::new() })
                .await,
            Ok(Reply::Accepted(_))
        )
    }

    pub async fn tidy(&self) {
        self.0.keep_tidy("till").await;
    }
}

impl Pipeline {
    pub fn till(&self) -> Till {
        Till(Counters::new(&self.stores, &self.sale_cache))
    }

    pub async fn deduct(&self, key: &BucketKey, attempts: &[Attempt]) -> Result<Vec<Answer>> {
        Ok(self.stores.arbiter.deduct(key, &Vec::from_iter(attempts)).await?.answers)
    }

    /// One batch of a gateway's line.
    pub async fn settle(&self, requests: &[(&str, Settlement)]) -> Result<()> {
        Desk::new(&self.stores, &self.sale_cache).pass_on(&self.stores.ledger.settle(requests).await?).await;
        Ok(())
    }

    /// A page of the feed, as the route gives it.
    pub async fn changes(&self, after: &str, limit: i64) -> Result<serde_json::Value> {
        let page = self.stores.ledger.changes(after.parse()?, limit).await?;
        Ok(serde_json::json!({ "changes": page.changes, "next": page.next.to_string() }))
    }

    pub async fn publish(&self, key: &BucketKey, outlet: &impl relay::Outlet) -> Result<()> {
        while relay::publish_page(&self.stores.arbiter, outlet, key).await? {}
        Ok(())
    }

    pub async fn book(&self, batch: &[Message]) -> Result<()> {
        writer::book(&self.stores, batch).await.map(drop)
    }

    pub async fn keep(&self, chore: Chore) -> Result<()> {
        let stores = &self.stores;
        let sale_cache = &*self.sale_cache;
        let standings = match chore {
            Chore::Credits => return keeper::apply_credits(stores, sale_cache).await,
            Chore::Expiry => return keeper::release_overdue(stores).await,
            _ => {
                let catalog = sale_cache.read_catalog().await.unwrap_or_default();
                sale_cache.attention.wake_all();
                sale_cache.refreshed(|| Some(catalog.clone())).await?.unwrap_or_default()
            }
        };
        for sale in standings.into_values() {
            match chore {
                Chore::Trim => keeper::trim(stores, sale).await?,
                Chore::Rules => keeper::copy_rules(stores, sale).await?,
                _ => rebalancer::rebalance(stores, sale_cache, &self.pulse.id, &sale, None).await?,
            }
        }
        Ok(())
    }
}
