//! One bucket's stock in the application's Redis, and the scripts that change it.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use redis::Script;
use serde::{Deserialize, Serialize};

use crate::{
    attached::{
        AttachedStores,
        figures::Listed,
        redis::{Held, Location, Redis},
    },
    config::attach::{Missing, Negative},
    domain::{BucketNo, Units, ids::OpId, text::sentence::sentence},
};

pub(super) const PRELUDE: &str = include_str!("../../../lua/attached_prelude.lua");
static RESTOCK: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[PRELUDE, include_str!("../../../lua/attached_restock.lua")].concat()));
static MOVE: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[PRELUDE, include_str!("../../../lua/attached_move.lua")].concat()));

#[derive(Serialize, Deserialize)]
pub struct Counter {
    pub counter: Location,
    /// The sold counter, if stock is stored as a total and a count of units sold.
    pub sold: Option<Location>,
    /// Stock below zero counts as zero.
    pub floor: bool,
    /// The shop deletes the counter at zero, so a missing one is zero.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted_at_zero: bool,
}

/// Units that are added while a sale is parked are parked too.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Move {
    Restock(Units),
    /// Withdraws all of the units or none.
    Withdraw(Units),
    /// Takes back the withdrawal with this operation id, if there was one.
    Revert,
    /// Adds or removes units, but never takes the stock below zero.
    Repair(Units),
    Park,
    /// Puts at most this many parked units on sale, and discards the rest.
    Unpark(Units),
}

fn field(spot: Option<&Location>) -> Vec<u8> {
    spot.and_then(Location::field_bytes).unwrap_or_default()
}

impl Counter {
    /// Applies the change at most once per operation. Returns the units moved, which are negative if removed.
    pub async fn apply(&self, redis: &Redis, change: Move, op: &OpId) -> Result<Units> {
        let units = match change {
            Move::Restock(units) | Move::Repair(units) | Move::Unpark(units) => units,
            Move::Withdraw(units) => -units,
            Move::Revert | Move::Park => 0,
        };
        let mut call = MOVE.key(self.counter.key_bytes());
        call.key(self.counter.beside("op", op.as_str()))
            .key(self.counter.parking().key)
            .key(self.sold.as_ref().map(Location::key_bytes));
        call.arg(<&str>::from(change))
            .arg(units)
            .arg(field(Some(&self.counter)))
            .arg(field(self.sold.as_ref()))
            .arg(self.floor)
            .arg(self.is_deleted_at_zero);
        redis.link.run(&call).await
    }

    pub async fn has_moved(&self, redis: &Redis, op: &OpId) -> Result<bool> {
        let marker = Location::of_key(self.counter.beside("op", op.as_str()));
        Ok(matches!(redis.values(&[marker]).await?.as_slice(), [Ok(Some(_))]))
    }

    /// Adds units once per operation. It needs no right to increment, or to the parking key, unless the sale is parked.
    pub async fn restock(&self, redis: &Redis, units: Units, op: &OpId) -> Result<()> {
        if let [Held::Number(_)] = redis.inspect(&[self.counter.parking()]).await?.as_slice() {
            return self.apply(redis, Move::Restock(units), op).await.map(drop);
        }
        let mut call = RESTOCK.key(self.counter.key_bytes());
        call.key(self.counter.beside("op", op.as_str())).key(self.sold.as_ref().map(Location::key_bytes));
        call.arg(units)
            .arg(field(Some(&self.counter)))
            .arg(field(self.sold.as_ref()))
            .arg(self.floor)
            .arg(self.is_deleted_at_zero);
        redis.link.run::<i64>(&call).await.map(drop)
    }
}

impl AttachedStores {
    pub(super) fn counter_as_mapped(&self, sale: &Listed, bucket: BucketNo) -> Result<Counter> {
        let (counter, sold) = self.stock_spots(sale, bucket)?;
        let config = &self.config.redis;
        let is_deleted_at_zero = config.stock.missing == Some(Missing::SoldOut);
        Ok(Counter { counter, sold, floor: config.negative == Negative::SoldOut, is_deleted_at_zero })
    }

    /// Recreates each missing stock key with nothing on sale. Fails if the shop has loaded one meanwhile.
    pub(super) async fn create_counters(&self, sale: &Listed) -> Result<()> {
        let missing = self.sale_in_redis(sale).await?.is_missing;
        let meanwhile = || sentence!("the shop has loaded the stock itself meanwhile: ask again");
        ensure!(missing.contains(&true), meanwhile());
        for (bucket, _) in (0..).zip(missing).filter(|(_, is_missing)| *is_missing) {
            let Counter { counter, sold, .. } = self.counter(sale, bucket)?;
            let spots: Vec<Location> = [counter].into_iter().chain(sold).collect();
            let held = self.redis.inspect(&spots).await?;
            // Where stock counts up, nothing is on sale while the two counters are equal.
            let present =
                held.iter().find_map(|held| if let Held::Number(number) = held { Some(*number) } else { None });
            let ledger = if spots.len() > 1 { self.in_sql(sale).await?.observed(None) } else { Default::default() };
            let total = ledger.total.or(ledger.left().map(|left| left + ledger.sold.unwrap_or(0)));
            for (spot, _) in spots.iter().zip(held.iter()).filter(|(_, held)| **held == Held::Missing) {
                ensure!(self.redis.create(spot, present.or(total).unwrap_or(0)).await?, meanwhile());
            }
        }
        Ok(())
    }

    /// Returns the bucket's counter. Fails if one script cannot both read and change it.
    pub(super) fn counter(&self, sale: &Listed, bucket: BucketNo) -> Result<Counter> {
        let mapped = self.counter_as_mapped(sale, bucket)?;
        let counter = &mapped.counter;
        ensure!(
            !self.config.redis.stock.is_list,
            sentence!("{counter} is a list, and only the sale's own system knows what belongs in it", counter)
        );
        ensure!(
            mapped.sold.iter().all(|sold| self.redis.can_write_together(counter, sold)),
            sentence!("the total and the sold counter are in different slots, so they cannot be changed together")
        );
        Ok(mapped)
    }
}
