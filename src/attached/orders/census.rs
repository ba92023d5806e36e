//! One reading of a sale in which the orders on their way cancel out, however many they are.
//!
//! Where each buyer takes one unit, Redis's stock plus its buyers never changes. So it can be read at any time, and held
//! against one snapshot of the ledger: its stock, plus those of Redis's buyers who have a row. Otherwise the messages
//! that have no row in that snapshot stand in for the buyers, and those sent while Redis was read give a margin.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use anyhow::{Context, Result, bail, ensure};
use chrono::Utc;

use super::{
    difference::Reading,
    journal::{Journal, State},
};
use crate::{
    attached::{
        AttachedStores,
        figures::{Figures, InRedis, InSql, Listed},
        queries::Visit,
        queues::message::Offset,
    },
    domain::{Units, text::sentence::sentence},
};

const MOST_WITHOUT_ROW: usize = 1_000_000;
const BUYERS_PER_LOOKUP: usize = 8_192;

#[derive(Debug, Default)]
pub struct Census {
    /// `None` if the mappings allow no exact comparison.
    pub reading: Option<Reading>,
    /// Redis's buyers who had no row.
    pub without_row: HashSet<String>,
}

fn ledger_left(redis: &InRedis, sql: &InSql) -> Result<Units> {
    let figures = Figures { redis: Some(redis), sql: Some(sql), queues: &[] };
    match figures.failures().into_iter().next() {
        Some(why) => bail!(why),
        None => figures.sample().ledger_left().context("the ledger's stock is not mapped"),
    }
}

fn stock(redis: &InRedis) -> Result<Units> {
    Ok(redis.buckets.iter().cloned().sum::<Result<Units, _>>()?)
}

impl AttachedStores {
    /// Returns how many of Redis's buyers have a row, and those who have none.
    async fn sort_buyers(&self, sale: &Listed, visit: &mut Visit<'_>) -> Result<(i64, HashSet<String>)> {
        let hasher = RandomState::new();
        let mut with_row = 0;
        let mut without_row = HashSet::new();
        for key in self.buyer_keys(sale).await? {
            let mut seen = HashSet::new();
            let mut batch = Vec::new();
            let mut cursor = 0;
            loop {
                let page;
                (cursor, page) = self.redis.buyers_page(&key, cursor).await?;
                batch.extend(page.into_iter().filter(|buyer| seen.insert(hasher.hash_one(buyer))));
                if cursor == 0 || batch.len() >= BUYERS_PER_LOOKUP {
                    let buyers: Vec<&str> = batch.iter().map(String::as_str).collect();
                    let rows = visit.rows_among(sale, &buyers).await?;
                    with_row += rows.len() as i64;
                    without_row.extend(buyers.iter().filter(|buyer| !rows.contains(*buyer)).map(ToString::to_string));
                    ensure!(without_row.len() <= MOST_WITHOUT_ROW, sentence!("more than a million buyers have no row"));
                    batch.clear();
                }
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok((with_row, without_row))
    }

    /// A buyer who cancelled and has ordered again has a row already, so that order's unit looks missing until it is placed.
    async fn by_buyers(&self, sale: &Listed) -> Result<Census> {
        self.follow().await?;
        let waiting: HashSet<String> = {
            let follower = self.follower.lock().await;
            let of_sale = follower.journal.each().map(|(.., open)| open).filter(|open| open.order.sale == sale.id);
            of_sale.filter(|open| open.state != State::Lost).map(|open| open.order.buyer.clone()).collect()
        };
        let mut visit = self.thorough_visit().await?;
        // Its first query fixes the snapshot. A buyer with a row in that was in Redis before, so the scan finds them.
        let sql = visit.sale(sale).await?;
        let (redis, margin) = self.in_redis_at_once(sale).await?;
        let (with_row, without_row) = self.sort_buyers(sale, &mut visit).await?;
        visit.end().await?;
        let has_orders = sql.sold.clone().and_then(Result::ok) > Some(0);
        ensure!(
            with_row > 0 || without_row.is_empty() || !has_orders || !self.may_have_other_ids(sale, &without_row).await,
            sentence!(
                "no buyer in Redis has a row, though the ledger has orders: the two may write their ids differently"
            )
        );
        let mut reading = None;
        if self.config.counts_by_buyers() && self.config.has_ledger_stock() {
            let left = ledger_left(&redis, &sql)?;
            let in_redis = stock(&redis)?;
            let excess = in_redis + redis.buyers.clone().transpose()?.unwrap_or(0) - left - with_row;
            let at = Utc::now().timestamp_millis();
            let with_cancelled_row =
                sql.sold.clone().and_then(Result::ok).map_or(Units::MAX, |sold| (with_row - sold).max(0));
            let may_be_repeats = if excess < 0 && with_cancelled_row > 0 {
                waiting.difference(&without_row).count() as Units + self.unfollowed_backlog().await?
            } else {
                0
            };
            let unseen = may_be_repeats.min(with_cancelled_row);
            reading = Some(Reading { at, least: excess, most: excess + margin, unseen, stocks: (in_redis, left) });
        }
        Ok(Census { reading, without_row })
    }

    /// A plain number, or an id that a message also has, is not a serializer's work.
    async fn may_have_other_ids(&self, sale: &Listed, buyers: &HashSet<String>) -> bool {
        let follower = self.follower.lock().await;
        let is_in_a_message =
            follower.journal.each().any(|(.., open)| open.order.sale == sale.id && buyers.contains(&open.order.buyer));
        !is_in_a_message && buyers.iter().all(|buyer| buyer.parse::<u64>().is_err())
    }

    async fn ends(&self) -> Result<HashMap<(usize, String), Offset>> {
        let mut ends = HashMap::new();
        for (index, _, log) in self.logs().collect::<Vec<_>>() {
            ends.extend(log.extents().await?.into_iter().map(|extent| ((index, extent.partition), extent.end)));
        }
        Ok(ends)
    }

    /// The journal is held throughout, so that it forgets no order whose row is later than the snapshot.
    async fn by_messages(&self, sale: &Listed, journal: &mut Journal) -> Result<Option<Reading>> {
        let mut visit = self.thorough_visit().await?;
        let sql = visit.sale(sale).await?;
        let before = self.ends().await?;
        let redis = self.sale_in_redis(sale).await?;
        let after = self.ends().await?;
        if !self.read_messages(journal).await? {
            return Ok(None);
        }
        // One that is lost and gone will never be placed, so its units are missing from Redis for good.
        let open = || {
            journal
                .each()
                .filter(|(.., open)| open.order.sale == sale.id && !(open.state == State::Lost && open.is_gone))
        };
        let buyers: HashSet<&str> = open().map(|(.., open)| open.order.buyer.as_str()).collect();
        let rows = visit.rows_among(sale, &buyers.into_iter().collect::<Vec<&str>>()).await?;
        visit.end().await?;
        let on_their_way = |ends: &HashMap<(usize, String), Offset>| -> Units {
            let sent = open().filter(|(queue, partition, offset, _)| {
                ends.get(&(*queue, (*partition).into())).is_some_and(|end| offset < end)
            });
            let by_buyer: HashMap<&str, Units> =
                sent.map(|(.., open)| (open.order.buyer.as_str(), open.order.units)).collect();
            by_buyer.iter().filter(|(buyer, _)| !rows.contains(*buyer)).map(|(_, units)| units).sum()
        };
        let left = ledger_left(&redis, &sql)?;
        let in_redis = stock(&redis)?;
        let unreadable: i64 = journal
            .queues
            .iter()
            .map(|queue| queue.unreadable_backlog() + i64::from(queue.seen_up_to().is_some()))
            .sum();
        let may_be_repeats = open().filter(|(.., open)| rows.contains(open.order.buyer.as_str())).count() as i64;
        let in_outbox = sql.outbox.and_then(Result::ok).and_then(|outbox| outbox.pending).unwrap_or(0);

        Ok(Some(Reading {
            at: Utc::now().timestamp_millis(),
            least: in_redis + on_their_way(&before) - left,
            most: in_redis + on_their_way(&after) - left,
            unseen: unreadable + in_outbox + may_be_repeats,
            stocks: (in_redis, left),
        }))
    }

    pub(super) async fn census(&self, sale: &Listed) -> Result<Census> {
        let mut census =
            if self.config.redis.buyers.is_some() { self.by_buyers(sale).await? } else { Census::default() };
        if census.reading.is_none() && self.config.lacks_for_proof().is_none() {
            self.follow().await?;
            let mut follower = self.follower.lock().await;
            census.reading = self.by_messages(sale, &mut follower.journal).await?;
            // With no buyer to free, an order whose message is gone is over once its units are back.
            if self.config.redis.buyers.is_none() && census.reading.is_some_and(|reading| reading.least >= 0) {
                follower.journal.forget(|open| open.order.sale == sale.id && open.state == State::Lost && open.is_gone);
            }
        }
        Ok(census)
    }
}
