//! The Redis mappings: stock in each of its forms, buckets, and buyers.

use anyhow::Result;

use super::{
    AttachedStores,
    figures::{Figure, InRedis, Listed},
    redis::{Held, Location},
};
use crate::{
    config::{
        attach::{Buckets, Negative, Place, Switch},
        template::{Placeholder, Template},
    },
    domain::{BucketNo, Units, limits, text, text::sentence::sentence},
};

fn spot(place: &Place, sale: &Listed, bucket: BucketNo) -> Location {
    let fill = |template: &Template| {
        template.fill(|which| if which == Placeholder::Sale { sale.id.to_string() } else { bucket.to_string() })
    };
    Location { key: fill(&place.key), field: place.field.as_ref().map(fill) }
}

fn counter(spot: &Location, held: Held, is_list: bool) -> Figure<Units> {
    let why = match held {
        Held::Number(number) | Held::ListOf(number) => return Ok(number),
        Held::Missing if is_list => return Ok(0),
        Held::Missing => sentence!("it is missing"),
        Held::Members(..) => sentence!("it has the wrong type: a set, or a hash with no field named"),
        Held::Unreadable(why) => why,
    };
    Err(sentence!("Redis key {spot}: {why}", spot, why))
}

fn members(spot: &Location, held: Held) -> Figure<i64> {
    let why = match held {
        Held::Members(count, _) => return Ok(count),
        // Redis keeps no empty set or hash.
        Held::Missing => return Ok(0),
        Held::Unreadable(why) => why,
        _ => sentence!("it has the wrong type: buyers are a set or a hash"),
    };
    Err(sentence!("Redis key {spot}: {why}", spot, why))
}

impl AttachedStores {
    /// The counter that a restock raises, and for count-up stock, the sold counter.
    pub fn stock_spots(&self, sale: &Listed, bucket: BucketNo) -> (Location, Option<Location>) {
        let stock = &self.config.redis.stock;
        (spot(&stock.counter, sale, bucket), stock.sold.as_ref().map(|sold| spot(sold, sale, bucket)))
    }

    pub fn buyer_spots(&self, sale: &Listed, buckets: BucketNo) -> Vec<Location> {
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
        let spots: Vec<Location> = sales.iter().map(|sale| spot(place, sale, 0)).collect();
        let count = |(spot, held): (&Location, Held)| {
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

    pub async fn buyer_keys(&self, sale: &Listed) -> Result<Vec<String>> {
        let buckets = self.bucket_counts(std::slice::from_ref(sale)).await?.remove(0)?;
        Ok(self.buyer_spots(sale, buckets).into_iter().map(|spot| spot.key).collect())
    }

    pub fn switch_spot(&self, sale: &Listed) -> Option<Location> {
        let Switch { key, field, .. } = self.config.redis.pause.clone()?;
        Some(spot(&Place { key, field }, sale, 0))
    }

    /// Lists the keys to read: each bucket's parked stock and counters, and then the buyers.
    fn spots(&self, sale: &Listed, buckets: BucketNo) -> Vec<Location> {
        let of_bucket = |bucket| {
            let (counter, sold) = self.stock_spots(sale, bucket);
            [Some(counter.parking()), Some(counter), sold]
        };
        (0..buckets).flat_map(of_bucket).flatten().chain(self.buyer_spots(sale, buckets)).collect()
    }

    /// Builds a sale's figures from Redis's answers, which are in the order that `spots` gives.
    fn read_sale<'a>(
        &self,
        sale: &Listed,
        count: Figure<BucketNo>,
        answers: &mut impl Iterator<Item = (&'a Location, Held)>,
    ) -> InRedis {
        let config = &self.config.redis;
        let floor = if config.negative == Negative::SoldOut { 0 } else { Units::MIN };
        let mut read =
            InRedis { total: config.stock.sold.as_ref().and(count.as_ref().ok()).map(|_| 0), ..InRedis::default() };
        for _ in 0..count.clone().unwrap_or(0) {
            // An unreadable parking key counts as empty: a user without access to it cannot have parked anything.
            let parked =
                answers.next().and_then(|(_, held)| if let Held::Number(units) = held { Some(units) } else { None });
            let mut is_missing = true;
            let mut next = || {
                answers.next().map_or(Ok(0), |(spot, held)| {
                    let figure = counter(spot, held.clone(), config.stock.is_list);
                    is_missing &= figure.is_ok() || held == Held::Missing;
                    figure
                })
            };
            let first = next();
            let sold = if config.stock.sold.is_some() { next() } else { Ok(0) };
            read.total = read.total.zip(first.clone().ok()).map(|(sum, more)| sum + more + parked.unwrap_or(0));
            read.buckets.push(first.and_then(|first| Ok((first - sold?).max(floor) + parked.unwrap_or(0))));
            read.parked.push(parked);
            read.is_missing.push(is_missing && read.buckets.last().is_some_and(Result::is_err));
        }
        let sets = answers.take(self.buyer_spots(sale, read.buckets.len() as BucketNo).len());
        let sets = sets.inspect(|(_, held)| read.has_set_of_buyers |= matches!(held, Held::Members(_, true)));
        let sizes: Vec<Figure<i64>> = sets.map(|(spot, held)| members(spot, held)).collect();
        read.buyers = (!sizes.is_empty()).then(|| sizes.into_iter().sum());
        read.buckets.extend(count.err().map(Err));
        read
    }

    /// Reads the sales' figures in at most five round trips.
    pub async fn in_redis(&self, sales: &[Listed]) -> Result<Vec<InRedis>> {
        let counts = self.bucket_counts(sales).await?;
        let spots: Vec<Location> =
            sales.iter().zip(&counts).flat_map(|(sale, count)| self.spots(sale, count.clone().unwrap_or(0))).collect();
        if spots.is_empty() {
            // Send one command anyway, so that Redis is not reported as up without having been asked.
            self.redis.types(["stockroom"].into_iter()).await?;
        }
        let mut answers = spots.iter().zip(self.redis.inspect(&spots).await?);
        let mut read: Vec<InRedis> =
            sales.iter().zip(counts).map(|(sale, count)| self.read_sale(sale, count, &mut answers)).collect();
        if let Some(switch) = &self.config.redis.pause {
            let switches: Vec<Location> = sales.iter().filter_map(|sale| self.switch_spot(sale)).collect();
            for (sale, value) in read.iter_mut().zip(self.redis.texts(&switches).await?) {
                sale.is_switched_off = value.ok().map(|value| {
                    value.is_some_and(|value| text::unquoted(&value) == text::unquoted(&switch.value.to_string()))
                });
            }
        }
        Ok(read)
    }

    pub async fn sale_in_redis(&self, sale: &Listed) -> Result<InRedis> {
        Ok(self.in_redis(std::slice::from_ref(sale)).await?.remove(0))
    }

    /// Reads stock and buyers consistently without a transaction, by counting buyers before and after the stock in one
    /// pipeline. Also returns how many buyers arrived in between, which is 0 unless that happened on every try.
    pub async fn in_redis_at_once(&self, sale: &Listed) -> Result<(InRedis, i64)> {
        let count = self.bucket_counts(std::slice::from_ref(sale)).await?.remove(0)?;
        let buyers = self.buyer_spots(sale, count);
        let spots = [buyers.clone(), self.spots(sale, count)].concat();
        let mut tries_left = 5;
        loop {
            let mut answers = spots.iter().zip(self.redis.inspect(&spots).await?);
            let before =
                answers.by_ref().take(buyers.len()).map(|(spot, held)| members(spot, held)).sum::<Figure<i64>>()?;
            let read = self.read_sale(sale, Ok(count), &mut answers);
            let between = read.buyers.clone().transpose()?.unwrap_or(0) - before;
            tries_left -= 1;
            if between == 0 || tries_left == 0 {
                return Ok((InRedis { buyers: Some(Ok(before)), ..read }, between.max(0)));
            }
        }
    }
}
