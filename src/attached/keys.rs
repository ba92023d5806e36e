//! A sale's figures in Redis: its stock in each of its forms, its buckets, its buyers and its flags.

use std::borrow::Cow;

use anyhow::Result;

use super::{
    AttachedStores,
    figures::{Figure, InRedis, Listed},
    java,
    redis::{Held, Location},
};
use crate::{
    config::{
        attach::{Buckets, Missing, Negative, Place},
        template::Placeholder,
    },
    domain::{BucketNo, Units, limits, text, text::sentence::sentence},
};

/// The keys to read for one sale.
#[derive(Default)]
struct Spots {
    /// Each bucket's parked stock and counters.
    stock: Vec<Location>,
    buyers: Vec<Location>,
}

fn counter(spot: &Location, held: Held, is_zero_if_missing: bool) -> Figure<Units> {
    let why = match held {
        Held::Number(number) | Held::ListOf(number) => return Ok(number),
        Held::Missing if is_zero_if_missing => return Ok(0),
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
        _ => sentence!(
            "it has the wrong type: buyers are a set, a sorted set or a hash, or a key with <buyer> in its name"
        ),
    };
    Err(sentence!("Redis key {spot}: {why}", spot, why))
}

impl AttachedStores {
    /// The counter that a restock raises, and for count-up stock, the sold counter.
    pub fn stock_spots(&self, sale: &Listed, bucket: BucketNo) -> Figure<(Location, Option<Location>)> {
        let stock = &self.config.redis.stock;
        let sold = stock.sold.as_ref().map(|sold| self.spot(sold, sale, bucket)).transpose()?;
        Ok((self.spot(&stock.counter, sale, bucket)?, sold))
    }

    /// The set or the hash that holds a sale's buyers, unless each has a key of their own.
    fn collection_of_buyers(&self) -> Option<Place> {
        let place = self.config.redis.buyers.as_ref().filter(|_| self.config.redis.key_for_each_buyer().is_none())?;
        Some(Place { key: place.key.clone(), field: None })
    }

    fn buyer_spots(&self, sale: &Listed, buckets: BucketNo) -> Figure<Vec<Location>> {
        let Some(place) = self.collection_of_buyers() else { return Ok(Vec::new()) };
        let count = if place.has(Placeholder::Bucket) { buckets } else { 1 };
        (0..count).map(|bucket| self.spot(&place, sale, bucket)).collect()
    }

    async fn bucket_counts(&self, sales: &[Listed]) -> Result<Vec<Figure<BucketNo>>> {
        let place = match self.config.redis.buckets() {
            Some(Buckets::Stored(place)) => place,
            Some(Buckets::Fixed(count)) => return Ok(vec![Ok(*count); sales.len()]),
            None => return Ok(vec![Ok(1); sales.len()]),
        };
        self.detect_form(place, sales).await?;
        let spots: Vec<Figure<Location>> = sales.iter().map(|sale| self.spot(place, sale, 0)).collect();
        let mut held = self.redis.inspect(&spots.iter().flatten().cloned().collect::<Vec<_>>()).await?.into_iter();
        let count = |spot: Figure<Location>| {
            let spot = spot?;
            let count = BucketNo::try_from(counter(&spot, held.next().unwrap_or(Held::Missing), false)?).ok();
            count.filter(|count| (1..=limits::BUCKETS).contains(count)).ok_or_else(|| {
                let why = sentence!("it is not from 1 to {n} buckets", n = limits::BUCKETS);
                sentence!("Redis key {spot}: {why}", spot, why)
            })
        };
        Ok(spots.into_iter().map(count).collect())
    }

    /// The sets or hashes of a sale's buyers. There are none if each buyer has a key of their own.
    pub async fn buyer_keys(&self, sale: &Listed) -> Result<Vec<Location>> {
        let Some(place) = self.collection_of_buyers() else { return Ok(Vec::new()) };
        let sales = std::slice::from_ref(sale);
        self.detect_form(&place, sales).await?;
        Ok(self.buyer_spots(sale, self.bucket_counts(sales).await?.remove(0)?)?)
    }

    fn spots(&self, sale: &Listed, buckets: BucketNo) -> Figure<Spots> {
        let mut stock = Vec::new();
        for bucket in 0..buckets {
            let (counter, sold) = self.stock_spots(sale, bucket)?;
            stock.extend([counter.parking(), counter].into_iter().chain(sold));
        }
        Ok(Spots { stock, buyers: self.buyer_spots(sale, buckets)? })
    }

    /// Builds a sale's figures from Redis's answers, which are for its stock and then for its buyers.
    fn read_sale(&self, spots: &Spots, answers: &mut impl Iterator<Item = Held>) -> InRedis {
        let config = &self.config.redis;
        let floor = if config.negative == Negative::SoldOut { 0 } else { Units::MIN };
        let is_zero_if_missing = config.stock.is_list || config.stock.missing == Some(Missing::SoldOut);
        let mut read = InRedis { total: config.stock.sold.as_ref().map(|_| 0), ..InRedis::default() };
        for bucket in spots.stock.chunks(2 + usize::from(config.stock.sold.is_some())) {
            // An unreadable parking key counts as empty: a user without access to it cannot have parked anything.
            let parked = if let Some(Held::Number(units)) = answers.next() { Some(units) } else { None };
            let mut is_missing = true;
            let mut next = |spot: &Location| {
                let held = answers.next().unwrap_or(Held::Missing);
                let figure = counter(spot, held.clone(), is_zero_if_missing);
                is_missing &= figure.is_ok() || held == Held::Missing;
                figure
            };
            let first = next(&bucket[1]);
            let sold = bucket.get(2).map_or(Ok(0), next);
            read.total = read.total.zip(first.clone().ok()).map(|(sum, more)| sum + more + parked.unwrap_or(0));
            read.buckets.push(first.and_then(|first| Ok((first - sold?).max(floor) + parked.unwrap_or(0))));
            read.parked.push(parked);
            read.is_missing.push(is_missing && read.buckets.last().is_some_and(Result::is_err));
        }
        let mut sizes = Vec::new();
        for (spot, held) in spots.buyers.iter().zip(answers) {
            if let Held::Members(_, collection) = held {
                read.buyers_are_in = Some(collection);
            }
            sizes.push(members(spot, held));
        }
        read.buyers = (!sizes.is_empty()).then(|| sizes.into_iter().sum());
        read
    }

    /// The keys of a flag for those sales that can name theirs, with the index of each sale.
    async fn flag_spots(&self, place: &Place, sales: &[Listed]) -> Result<(Vec<usize>, Vec<Location>)> {
        self.detect_form(place, sales).await?;
        Ok(sales.iter().enumerate().filter_map(|(at, sale)| Some((at, self.spot(place, sale, 0).ok()?))).unzip())
    }

    async fn read_flags(&self, sales: &[Listed], read: &mut [InRedis]) -> Result<()> {
        if let Some(switch) = &self.config.redis.pause {
            let (indexes, spots) = self.flag_spots(&switch.place(), sales).await?;
            let paused = switch.value.to_string();
            let is_paused = |value: Vec<u8>| {
                java::text(&value).is_some_and(|value| text::unquoted(&value) == text::unquoted(&paused))
            };
            for (at, value) in indexes.into_iter().zip(self.redis.values(&spots).await?) {
                read[at].is_switched_off = value.ok().map(|value| value.is_some_and(is_paused));
            }
        }
        if let Some(place) = &self.config.redis.sold_out {
            let (indexes, spots) = self.flag_spots(place, sales).await?;
            for (at, is_marked) in indexes.into_iter().zip(self.redis.are_marked(&spots).await?) {
                read[at].is_flagged = is_marked == Ok(true);
            }
        }
        Ok(())
    }

    /// Reads the sales' figures in a number of round trips that does not depend on how many they are.
    pub async fn in_redis(&self, sales: &[Listed]) -> Result<Vec<InRedis>> {
        let mut sales = Cow::Borrowed(sales);
        if !self.config.redis.lookup.is_empty() {
            self.look_up_keys(sales.to_mut()).await;
        }
        let stock = &self.config.redis.stock;
        for place in [Some(stock.counter.clone()), stock.sold.clone(), self.collection_of_buyers()].iter().flatten() {
            self.detect_form(place, &sales).await?;
        }
        let counts = self.bucket_counts(&sales).await?;
        let spots: Vec<Figure<Spots>> =
            sales.iter().zip(counts).map(|(sale, count)| self.spots(sale, count?)).collect();
        let all: Vec<Location> =
            spots.iter().flatten().flat_map(|spots| spots.stock.iter().chain(&spots.buyers)).cloned().collect();
        if all.is_empty() {
            // Send one command anyway, so that Redis is not reported as up without having been asked.
            self.redis.types(&[Location::of_key("stockroom")]).await?;
        }
        let mut answers = self.redis.inspect(&all).await?.into_iter();
        let read_one = |spots: Figure<Spots>| match spots {
            Ok(spots) => self.read_sale(&spots, &mut answers),
            Err(why) => InRedis { buckets: vec![Err(why)], ..InRedis::default() },
        };
        let mut read: Vec<InRedis> = spots.into_iter().map(read_one).collect();
        self.read_flags(&sales, &mut read).await.map(|()| read)
    }

    pub async fn sale_in_redis(&self, sale: &Listed) -> Result<InRedis> {
        Ok(self.in_redis(std::slice::from_ref(sale)).await?.remove(0))
    }

    /// Reads stock and buyers consistently without a transaction, by counting buyers before and after the stock in one
    /// pipeline. Also returns how many buyers arrived in between, which is 0 unless that happened on every try.
    pub async fn in_redis_at_once(&self, sale: &Listed) -> Result<(InRedis, i64)> {
        let sales = std::slice::from_ref(sale);
        let spots = self.spots(sale, self.bucket_counts(sales).await?.remove(0)?)?;
        let all = [&spots.buyers[..], &spots.stock, &spots.buyers].concat();
        let mut tries_left = 5;
        loop {
            let mut answers = self.redis.inspect(&all).await?.into_iter();
            let before = spots.buyers.iter().zip(&mut answers).map(|(spot, held)| members(spot, held));
            let before = before.sum::<Figure<i64>>()?;
            let mut read = self.read_sale(&spots, &mut answers);
            let between = read.buyers.clone().transpose()?.unwrap_or(0) - before;
            tries_left -= 1;
            if between == 0 || tries_left == 0 {
                read.buyers = read.buyers.map(|_| Ok(before));
                self.read_flags(sales, std::slice::from_mut(&mut read)).await?;
                return Ok((read, between.max(0)));
            }
        }
    }
}
