//! Reads every bucket's counters in one round trip.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use redis::{RedisResult, Value, cmd, from_redis_value};

use super::{SaleRedis, scripts};
use crate::domain::{
    Millis,
    ids::{BucketKey, Epoch, SaleId, Seq},
    sale::{Pauses, Sale},
    sorting::CollectOrdered,
    stock::bucket::{Slot, State},
};

/// Values of `fence`, as in lua/prelude.lua.
const OPEN: i64 = 0;
const REPAIRING: i64 = 2;
const FORMAT_VERSION: i64 = 1;
/// The fields that `lua/prelude.lua` requires in a bucket's state.
const FIELDS: [&str; 19] = [
    "v",
    "epoch",
    "stock",
    "credited",
    "debited",
    "moved",
    "seq",
    "published",
    "confirmed",
    "fence",
    "rules_version",
    "pauses",
    "wanted",
    "wanted_at",
    "held_until",
    "arrived",
    "opens_at",
    "closes_at",
    "cap",
];

#[derive(Debug, Default)]
pub struct Reading {
    /// Redis's clock, by which sales open and close.
    pub now: Millis,
    pub sales: BTreeMap<SaleId, Vec<Slot>>,
}

fn slot(answer: RedisResult<Value>) -> Slot {
    let values: Vec<Option<Vec<u8>>> = match answer.and_then(|value| Ok(from_redis_value(value)?)) {
        Ok(values) => values,
        Err(error) if error.code() == Some("WRONGTYPE") => return Slot::Garbled("its state key is not a hash".into()),
        Err(error) => return Slot::Unread(error.to_string()),
    };
    if values.iter().all(Option::is_none) {
        return Slot::Missing;
    }
    let mut numbers = [0; FIELDS.len()];
    for ((number, name), value) in numbers.iter_mut().zip(FIELDS).zip(values) {
        let parsed = value.and_then(|bytes| String::from_utf8_lossy(&bytes).trim().parse::<i64>().ok());
        match parsed.filter(|parsed| parsed.unsigned_abs() <= 1 << 53) {
            Some(version) if name == "v" && version != FORMAT_VERSION => {
                return Slot::Unread(format!("it has format version {version}, and this build reads {FORMAT_VERSION}"));
            }
            Some(parsed) => *number = parsed,
            None => return Slot::Garbled(format!("its field `{name}` is missing or not a whole number")),
        }
    }
    let [_, epoch, stock, credited, debited, moved, seq, published, confirmed, fence, rest @ ..] = numbers;
    let [rules_version, pauses, wanted, wanted_at, held_until, arrived, ..] = rest;
    let epoch = Epoch(epoch);
    let seq = Seq(seq);
    let published = Seq(published);
    let confirmed = Seq(confirmed);
    let fenced = fence != OPEN;
    let repairing = fence == REPAIRING;
    let pauses = Pauses(pauses);
    Slot::Present(State {
        epoch,
        stock,
        credited,
        debited,
        moved,
        seq,
        published,
        confirmed,
        arrived,
        fenced,
        repairing,
        rules_version,
        pauses,
        wanted,
        wanted_at,
        held_until,
    })
}

pub fn millis((seconds, micros): (i64, i64)) -> Millis {
    seconds * 1000 + micros / 1000
}

impl SaleRedis {
    pub async fn now(&self) -> Result<Millis> {
        Ok(millis(self.link.query_at(&self.named(scripts::REGISTRY), cmd("TIME")).await?))
    }

    pub async fn read_buckets(&self, keys: Vec<BucketKey>) -> Result<Vec<Slot>> {
        let commands =
            keys.iter().map(|key| cmd("HMGET").arg(self.key(key, "state")).arg(&FIELDS).to_owned()).collect();
        Ok(self.link.batch(commands).await?.into_iter().map(slot).collect())
    }

    pub async fn read(&self, sales: &[Sale]) -> Result<Reading> {
        let keys: Vec<BucketKey> = sales.iter().flat_map(Sale::keys).collect();
        let (now, slots) = tokio::join!(self.now(), self.read_buckets(keys));
        let slots = slots?;
        if let Some(Slot::Unread(why)) =
            slots.first().filter(|_| slots.iter().all(|slot| matches!(slot, Slot::Unread(_))))
        {
            bail!("Redis at {} gave no bucket: {why}", self.address());
        }
        // In a cluster, the node that is asked the time can be down while others answer.
        let now = if slots.is_empty() { now? } else { now.unwrap_or_else(|_| chrono::Utc::now().timestamp_millis()) };
        let mut slots = slots.into_iter();
        let sales = sales.iter().map(|sale| (sale.id.clone(), slots.by_ref().take(sale.buckets.into()).collect()));
        Ok(Reading { now, sales: sales.collect_ordered() })
    }

    /// One sale's buckets, and Redis's clock.
    pub async fn read_sale(&self, sale: &Sale) -> Result<(Vec<Slot>, Millis)> {
        let mut reading = self.read(std::slice::from_ref(sale)).await?;
        Ok((reading.sales.remove(&sale.id).unwrap_or_default(), reading.now))
    }
}
