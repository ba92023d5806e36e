//! One round of each role's work, without its loop and its timers.

use anyhow::{Context, Result};

use super::{
    Pipeline, change_relay,
    gateway::{Counters, Reply, Request, desk::Desk},
    keeper, rebalancer, relay,
    sale_cache::Standings,
    writer,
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
    Changes,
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

    /// One batch of a gateway's line. Returns the status that each is answered with.
    pub async fn settle(&self, requests: &[(&str, Settlement)]) -> Result<Vec<Option<&'static str>>> {
        let settled = self.stores.witnessed(self.stores.ledger.settle(requests)).await?;
        Desk::new(&self.stores, &self.sale_cache).pass_on(&settled).await;
        Ok(settled.orders.iter().map(|order| order.as_ref().map(|order| order.status.into())).collect())
    }

    /// What `serve` does before its roles begin. Returns whether they may work.
    pub async fn start(&self) -> bool {
        self.stores.hear_kafka().await;
        self.stores.keep_guard().await.is_ok() && keeper::mark_queue(&self.stores).await.is_ok()
    }

    /// What a writer leaves with its commit.
    pub fn stamp(&self) -> String {
        serde_json::json!(self.stores.stamp()).to_string()
    }

    /// Whether a gateway would send orders to this bucket.
    pub async fn is_selling(&self, key: &BucketKey) -> Result<bool> {
        let standing = self.standings().await?.remove(&key.sale);
        Ok(self.stores.keep_guard().await.is_ok() && standing.is_some_and(|standing| !standing.sells_twice(key.bucket)))
    }

    async fn standings(&self) -> Result<Standings> {
        self.sale_cache.attention.wake_all();
        let catalog = self.sale_cache.read_catalog().await.unwrap_or_default();
        self.sale_cache.attention.wake_all();
        Ok(self.sale_cache.refreshed(|| Some(catalog.clone())).await?.unwrap_or_default())
    }

    /// A page of the feed, as the route gives it.
    pub async fn changes(&self, after: &str, limit: i64) -> Result<serde_json::Value> {
        let page = self.stores.ledger.changes(after.parse()?, limit).await?;
        Ok(serde_json::json!({ "changes": page.changes, "next": page.next.to_string() }))
    }

    pub async fn publish(&self, key: &BucketKey, outlet: &impl relay::Outlet) -> Result<()> {
        if self.stores.stamp().is_none() {
            self.stores.check().await?;
        }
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
            Chore::Changes => {
                let publisher = stores.queue.of_changes().context("no changes are published")?.publisher();
                return change_relay::publish(stores, &publisher, "steps").await;
            }
            _ => self.standings().await?,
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
