//! One round of each role's work, without its loop and its timers.

use anyhow::{Context, Result};

use super::{
    Pipeline, change_relay,
    gateway::{Intake, Reply, Request, settlement_queue::SettlementQueue},
    keeper, rebalancer, relay,
    sale_cache::SaleReadings,
    writer,
};
use crate::{
    domain::{
        ids::{BucketKey, Buyer, SaleId},
        stock::{entry::Message, settlement::Settlement},
    },
    native::redis::{Answer, Attempt},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeeperJob {
    Credits,
    Expiry,
    Trim,
    Rules,
    Rebalance,
    Changes,
}

/// The gateway without HTTP.
pub struct DirectGateway(Intake);

impl DirectGateway {
    pub async fn accepts(&self, sale: &SaleId, buyer: Buyer) -> bool {
        matches!(
            self.0
                .place(sale, Request { buyer, quantity: 1, device: None, ip: None, idempotency_key: Vec::new() })
                .await,
            Ok(Reply::Accepted(_))
        )
    }

    pub async fn tidy(&self) {
        self.0.run_housekeeping("till").await;
    }
}

impl Pipeline {
    pub fn direct_gateway(&self) -> DirectGateway {
        DirectGateway(Intake::new(&self.stores, &self.sale_cache, &self.custody))
    }

    pub async fn deduct(&self, key: &BucketKey, attempts: &[Attempt]) -> Result<Vec<Answer>> {
        Ok(self.custody.deduct(key, &Vec::from_iter(attempts)).await?.answers)
    }

    /// Publishes the accepted orders that Redis has lost, as a gateway does several times a second.
    pub async fn hand_over(&self) -> Result<()> {
        self.custody.check().await
    }

    /// Settles one batch, as a gateway's settlement queue does. Returns each order's resulting status.
    pub async fn settle(&self, requests: &[(&str, Settlement)]) -> Result<Vec<Option<&'static str>>> {
        let settled = self.stores.guarded_commit(self.stores.ledger.settle(requests)).await?;
        SettlementQueue::new(&self.stores, &self.sale_cache).pass_on(&settled).await;
        Ok(settled.orders.iter().map(|order| order.as_ref().map(|order| order.status.into())).collect())
    }

    /// What `serve` does before its roles begin. Returns whether they may work.
    pub async fn start(&self) -> bool {
        self.stores.read_kafka_stamps().await;
        self.stores.check_regularly().await.is_ok() && keeper::mark_queue(&self.stores).await.is_ok()
    }

    /// Returns the stamp that a writer stores with its offset commit.
    pub fn stamp(&self) -> String {
        serde_json::json!(self.stores.stamp()).to_string()
    }

    /// Whether a gateway would send orders to this bucket.
    pub async fn is_selling(&self, key: &BucketKey) -> Result<bool> {
        let reading = self.readings().await?.remove(&key.sale);
        Ok(self.stores.check_regularly().await.is_ok()
            && reading.is_some_and(|reading| !reading.sells_twice(key.bucket)))
    }

    async fn readings(&self) -> Result<SaleReadings> {
        self.sale_cache.active_sales.wake_all();
        let catalog = self.sale_cache.read_catalog().await.unwrap_or_default();
        self.sale_cache.catalog.set(catalog.clone());
        self.sale_cache.active_sales.wake_all();
        Ok(self.sale_cache.refreshed(|| Some(catalog.clone())).await?.unwrap_or_default())
    }

    /// A page of the feed, as the route gives it.
    pub async fn changes(&self, after: &str, limit: i64) -> Result<serde_json::Value> {
        let page = self.stores.ledger.changes(after.parse()?, limit).await?;
        Ok(serde_json::json!({ "changes": page.changes, "next": page.next.to_string() }))
    }

    pub async fn publish(&self, key: &BucketKey, sink: &impl relay::EntrySink) -> Result<()> {
        if self.stores.stamp().is_none() {
            self.stores.check().await?;
        }
        while relay::publish_page(&self.stores.redis, sink, key).await? > 0 {}
        Ok(())
    }

    pub async fn book(&self, batch: &[Message]) -> Result<()> {
        writer::book(&self.stores, batch).await.map(drop)
    }

    pub async fn keep(&self, keeper_job: KeeperJob) -> Result<()> {
        let stores = &self.stores;
        let sale_cache = &*self.sale_cache;
        let readings = match keeper_job {
            KeeperJob::Credits => return keeper::apply_credits(stores, sale_cache).await,
            KeeperJob::Expiry => return keeper::release_overdue(stores).await,
            KeeperJob::Changes => {
                let publisher = stores.queue.of_changes().context("no changes are published")?.publisher();
                return change_relay::publish(stores, &publisher, "steps").await;
            }
            _ => self.readings().await?,
        };
        for sale in readings.into_values() {
            match keeper_job {
                KeeperJob::Trim => keeper::trim(stores, sale).await?,
                KeeperJob::Rules => keeper::copy_rules(stores, sale).await?,
                _ => rebalancer::rebalance(stores, sale_cache, &self.heartbeat.id, &sale, None).await?,
            }
        }
        Ok(())
    }
}
