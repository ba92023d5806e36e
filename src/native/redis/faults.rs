//! Faults that the demo injects into its own Redis.

use anyhow::Result;
use redis::cmd;

use super::SaleRedis;
use crate::domain::{Units, ids::BucketKey};

impl SaleRedis {
    pub async fn edit_stock(&self, bucket: &BucketKey, by: Units) -> Result<()> {
        self.link.query(cmd("HINCRBY").arg(self.key(bucket, "state")).arg("stock").arg(by)).await
    }

    pub async fn wipe(&self, bucket: &BucketKey) -> Result<()> {
        self.link.query(cmd("UNLINK").arg(&super::scripts::PARTS.map(|part| self.key(bucket, part)))).await
    }
}
