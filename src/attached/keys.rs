//! The Redis mappings: stock in each of its forms, buckets, and buyers.

use anyhow::Result;

use super::{
    AttachedStores,
    figures::{Figure, InRedis, Listed},
    redis::{Held, Spot},
};
use crate::{
    config::{
        attach::{Buckets, Negative, Place},
        template::{Placeholder, Template},
    },
    domain::{BucketNo, Units, limits, text::sentence::sentence},
};

fn spot(place: &Place, sale: &Listed, bucket: BucketNo) -> Spot {
    let fill = |template: &Template| {
        template.fill(|which| if which == Placeholder::Sale { sale.id.to_string() } else { bucket.to_string() })
    };
    Spot { key: fill(&place.key), field: place.field.as_ref().map(fill) }
}

fn counter(spot: &Spot, held: Held, is_list: bool) -> Figure<Units> {
    let why = match held {
        Held::Number(number) | Held::ListOf(number) => return Ok(number),
        Held::Missing if is_list => return Ok(0),
        Held::Missing => sentence!("it is missing"),
        Held::Members(_) => sentence!("it has the wrong type: a set, or a hash with no field named"),
        Held::Unreadable(why) => why,
    };
    Err(sentence!("Redis key {spot}: {why}", spot, why))
}

fn members(spot: &Spot, held: Held) -> Figure<i64> {
    let why = match held {
        Held::Members(count) => return Ok(count),
        // Redis keeps no empty set or hash.
        Held::Missing => return Ok(0),
        Held::Unreadable(why) => why,
        _ => sentence!("it has the wrong type: buyers are a set or a hash"),
    };
    Err(sentence!("Redis key {spot}: {why}", spot, why))
}

impl AttachedStores {
    /// The counter that a restock raises, and for count-up stock, the sold counter.
    pub fn stock_spots(&self, sale: &Listed, bucket: BucketNo) -> (Spot, Option<Spot>) {
        let stock = &self.config.redis.stock;
        (spot(&stock.counter, sale, bucket), stock.sold.as_ref().map(|sold| spot(sold, sale, bucket)))
    }

    pub fn buyer_spots(&self, sale: &Listed, buckets: BucketNo) -> Vec<Spot> {
        let spots = |place: &Place| {
            (0..if place.has(Placeholder::Bucket) { buckets } else { 1 })
                .map(|bucket| spot(place, sale, bucket))
                .collect()
        };
        self.config.redis.buyers.as_ref().map(spots).unwrap_or_default()
    }

    async fn bucket_counts(&self, sales: &[Listed]) -> Result<Vec<Figure<BucketNo>>> {
        let place = match self.config.redis.buckets() {
            Some(Buckets::Stored(place)) => place,
            Some(Buckets::Fixed(count)) => return Ok(vec![Ok(*count); sales.len()]),
            None => return Ok(vec![Ok(1); sales.len()]),
        };
        let spots: Vec<Spot> = sales.iter().map(|sale| spot(place, sale, 0)).collect();
        let count = |(spot, held): (&Spot, Held)| {
            let count = BucketNo::try_from(counter(spot, held, false)?)
                .ok()
                .filter(|count| (1..=limits::BUCKETS).contains(count));
            count.ok_or_else(|| {
                sentence!(
                    "Redis key {spot}: {why}",
                    spot,
                    why = sentence!("it is not from 1 to {n} buckets", n = limits::BUCKETS)
                )
            })
        };
        Ok(spots.iter().zip(self.redis.inspect(&spots).await?).map(count).collect())
    }

    /// In at most four round trips.
    pub async fn in_redis(&self, sales: &[Listed]) -> Result<Vec<InRedis>> {
        let counts = self.bucket_counts(sales).await?;
        let config = &self.config.redis;
        let mut spots: Vec<Spot> = Vec::new();
        for (sale, count) in sales.iter().zip(&counts) {
            let buckets = count.clone().unwrap_or(0);
            spots.extend(
                (0..buckets)
                    .map(|bucket| self.stock_spots(sale, bucket))
                    .flat_map(|(counter, sold)| [Some(counter), sold])
                    .flatten(),
            );
            spots.extend(self.buyer_spots(sale, buckets));
        }
        if spots.is_empty() {
            // So that Redis does not pass for up without having been asked.
            self.redis.types(["stockroom"].into_iter()).await?;
        }
        let mut answers = spots.iter().zip(self.redis.inspect(&spots).await?);
        let read = |(sale, count): (&Listed, Figure<BucketNo>)| {
            let mut next = || answers.next().map_or(Ok(0), |(spot, held)| counter(spot, held, config.stock.is_list));
            let mut buckets = Vec::new();
            let mut total = config.stock.sold.as_ref().and(count.as_ref().ok()).map(|_| 0);
            for _ in 0..count.clone().unwrap_or(0) {
                let first = next();
                let sold = if config.stock.sold.is_some() { next() } else { Ok(0) };
                total = total.zip(first.clone().ok()).map(|(sum, more)| sum + more);
                let floor = if config.negative == Negative::SoldOut { 0 } else { Units::MIN };
                buckets.push(first.and_then(|first| Ok((first - sold?).max(floor))));
            }
            let sets = answers.by_ref().take(self.buyer_spots(sale, buckets.len() as BucketNo).len());
            let sizes: Vec<Figure<i64>> = sets.map(|(spot, held)| members(spot, held)).collect();
            buckets.extend(count.err().map(Err));
            InRedis { buckets, total, buyers: (!sizes.is_empty()).then(|| sizes.into_iter().sum()) }
        };
        Ok(sales.iter().zip(counts).map(read).collect())
    }
}
