//! Reads from Redis which buyers hold an order.

use anyhow::Result;
use redis::cmd;

use super::SaleRedis;
use crate::domain::{
    ids::{BucketKey, stem},
    stock::held::{HeldDigest, HeldOrders},
};

impl SaleRedis {
    pub async fn orders_held(&self, bucket: &BucketKey, buyers: &[&str]) -> Result<Vec<HeldOrders>> {
        if buyers.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.orders_held_in(vec![(bucket.clone(), buyers)]).await?.concat())
    }

    /// Like `orders_held`, for many buckets in one round trip.
    pub async fn orders_held_in(&self, buckets: Vec<(BucketKey, &[&str])>) -> Result<Vec<Vec<HeldOrders>>> {
        let ask =
            |(bucket, buyers): (BucketKey, &[&str])| cmd("HMGET").arg(self.key(&bucket, "buyers")).arg(buyers).take();
        let answers = self.link.batch(buckets.into_iter().map(ask).collect()).await?;
        let read = |stored: Vec<Option<String>>| {
            stored.into_iter().map(|one| one.map(HeldOrders::read).unwrap_or_default()).collect()
        };
        answers.into_iter().map(|answer| Ok(read(redis::from_redis_value(answer?)?))).collect()
    }

    pub async fn buyer_count(&self, bucket: &BucketKey) -> Result<i64> {
        self.link.query(cmd("HLEN").arg(self.key(bucket, "buyers"))).await
    }

    /// A page of pairs of a buyer and an order, and the cursor of the next. A scan starts and ends at 0.
    pub async fn buyers_page(&self, bucket: &BucketKey, cursor: u64) -> Result<(u64, Vec<(String, String)>)> {
        let (cursor, page): (u64, Vec<(String, String)>) =
            self.link.query(cmd("HSCAN").arg(self.key(bucket, "buyers")).arg(cursor).arg("COUNT").arg(500)).await?;
        let pairs = |(buyer, stored): (String, String)| {
            HeldOrders::read(stored).0.into_iter().map(move |held| (buyer.clone(), held.0))
        };
        Ok((cursor, page.into_iter().flat_map(pairs).collect()))
    }

    pub async fn buyers_digest(&self, bucket: &BucketKey) -> Result<HeldDigest> {
        let (mut digest, mut cursor) = (HeldDigest::default(), 0);
        loop {
            let page;
            (cursor, page) = self.buyers_page(bucket, cursor).await?;
            page.iter().for_each(|(buyer, order)| digest.add(buyer, order));
            if cursor == 0 {
                return Ok(digest);
            }
        }
    }

    /// For each order, whether it may still be waiting to be booked. Only `false` is certain.
    pub async fn may_be_unbooked(&self, bucket: &BucketKey, orders: &[&str]) -> Result<Vec<bool>> {
        if orders.is_empty() {
            return Ok(Vec::new());
        }
        let stems: Vec<&str> = orders.iter().map(|order| stem(order)).collect();
        self.link.query(cmd("SMISMEMBER").arg(self.key(bucket, "unbooked")).arg(stems)).await
    }

    /// Names the first of a bucket's other keys that holds the wrong type.
    pub async fn mistyped_key(&self, bucket: &BucketKey) -> Result<Option<String>> {
        let parts = [("buyers", "hash"), ("journal", "stream"), ("applied", "hash"), ("unbooked", "set")];
        let commands = parts.iter().map(|(part, _)| cmd("TYPE").arg(self.key(bucket, part)).to_owned()).collect();
        for ((part, wanted), answer) in parts.into_iter().zip(self.link.batch(commands).await?) {
            let found: String = redis::from_redis_value(answer?)?;
            if found != wanted && found != "none" {
                return Ok(Some(format!("its {part} key is a {found}, not a {wanted}")));
            }
        }
        Ok(None)
    }
}
