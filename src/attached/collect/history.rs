//! Reads the queues again from their start. The model forgets an order once its key has a row, so this is how a buyer's
//! second order is found, or an order whose row was deleted.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::Result;

use super::buyers::hash;
use crate::{
    attached::{
        AttachedStores,
        figures::Listed,
        model::{
            Key, canonical,
            observation::{Content, History, MessageSummary, Observation, Placement, Position, Purpose, Range},
        },
        shard::Access,
    },
    config::attach::Identity,
    domain::{Millis, ids::SaleId, sorting::MergeSort},
};

const MESSAGES_AT_ONCE: usize = 10_000;
/// The time limit for one pass over the queues. No other sale is examined during a pass.
const LONGEST_PASS: Duration = Duration::from_secs(10);

/// What the first pass counts of one sale.
#[derive(Default)]
struct Tally {
    messages: HashMap<Key, u32>,
    /// Maps the hash of each buyer to the hash of their first order's id.
    first_orders: HashMap<u64, Option<u64>>,
    has_repeats: bool,
}

impl AttachedStores {
    /// Visits every message in the partitions that have one of `purposes`. Returns false if it did not reach the end.
    async fn each_message(
        &self,
        purposes: &[Purpose],
        visit: &mut (dyn FnMut(Position, MessageSummary) + Send),
    ) -> Result<bool> {
        let began = Instant::now();
        for (queue, reader, log) in self.logs() {
            for extent in
                self.extents(queue, log).await?.into_iter().filter(|extent| purposes.contains(&extent.purpose))
            {
                let mut range = Range { partition: extent.partition, from: extent.start, to: extent.end };
                while range.from < range.to {
                    let page =
                        log.fetch(std::slice::from_ref(&range), MESSAGES_AT_ONCE).await?.pop().unwrap_or_default();
                    for sighting in page.messages.iter().map(|message| reader.sighting(message)) {
                        visit(
                            Position { queue, partition: range.partition.clone(), offset: sighting.offset },
                            sighting,
                        );
                    }
                    if began.elapsed() >= LONGEST_PASS || page.next <= range.from {
                        return Ok(false);
                    }
                    range.from = page.next;
                }
            }
        }
        Ok(true)
    }

    /// Visits every order in the partitions that the group reads. Returns false if it did not reach the end.
    pub(super) async fn each_order(
        &self,
        mut visit: impl FnMut(Position, &MessageSummary, &Placement) + Send,
    ) -> Result<bool> {
        let mut if_an_order = |position: Position, sighting: MessageSummary| {
            if let Content::Order(order) = &sighting.content {
                visit(position, &sighting, order);
            }
        };
        self.each_message(&[Purpose::Delivery], &mut if_an_order).await
    }

    /// Tells the model of the other events that name one of these orders or buyers.
    pub(super) async fn seek_events(&self, names: &HashSet<String>) -> Result<()> {
        let mut events = Vec::new();
        let mut gather = |_, sighting: MessageSummary| {
            if let Content::OtherEvent(about) = sighting.content
                && about.id.iter().chain(&about.buyer).any(|name| names.contains(&canonical(name)))
            {
                events.push((sighting.sent_at.unwrap_or(Millis::MAX), about));
            }
        };
        let is_whole = self.each_message(&[Purpose::Delivery, Purpose::DeadLetters], &mut gather).await?;
        self.observe(Observation::OtherEvents(is_whole.then_some(events)));
        Ok(())
    }

    fn key(&self, order: &Placement) -> Option<Key> {
        match self.config.placed_by()? {
            Identity::Order => order.id.clone().map(Key::Order),
            Identity::Buyer => order.buyer.clone().map(Key::Buyer),
        }
    }

    /// The first pass counts each key's messages. A second collects them for any keys with fewer rows than messages.
    pub(super) async fn reread(&self, sales: &[&Listed]) -> Result<()> {
        if sales.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let mut tallies: HashMap<&SaleId, Tally> = sales.iter().map(|sale| (&sale.id, Tally::default())).collect();
        let count = |_, _: &MessageSummary, order: &Placement| {
            for (sale, _) in &order.lines {
                let Some((tally, key)) = tallies.get_mut(sale).zip(self.key(order)) else { continue };
                *tally.messages.entry(key).or_default() += 1;
                if let Some(buyer) = &order.buyer {
                    let id = order.id.as_deref().map(hash);
                    tally.has_repeats |= *tally.first_orders.entry(hash(buyer)).or_insert(id) != id;
                }
            }
        };
        let is_whole = self.each_order(count).await?;
        let mut unmatched: HashMap<&SaleId, HashSet<Key>> = HashMap::new();
        for sale in sales {
            let Some(Tally { messages, has_repeats, .. }) = tallies.get_mut(&sale.id) else { continue };
            let rows = self.rows(sale, messages.keys().cloned().collect(), Access::Read).await?.counts;
            *has_repeats |= rows.iter().any(|(key, rows)| matches!(key, Key::Buyer(_)) && *rows > 1);
            let lacks_rows = |(key, rows): &(Key, u32)| *rows < if let Key::Order(_) = key { 1 } else { messages[key] };
            unmatched.insert(&sale.id, rows.into_iter().filter(lacks_rows).map(|(key, _)| key).collect());
        }
        let mut found: HashMap<SaleId, HashMap<Key, Vec<(Position, MessageSummary)>>> = HashMap::new();
        if unmatched.values().any(|keys| !keys.is_empty()) {
            let gather = |position: Position, sighting: &MessageSummary, order: &Placement| {
                for (sale, _) in &order.lines {
                    if let Some(key) =
                        self.key(order).filter(|key| unmatched.get(sale).is_some_and(|keys| keys.contains(key)))
                    {
                        found
                            .entry(sale.clone())
                            .or_default()
                            .entry(key)
                            .or_default()
                            .push((position.clone(), sighting.clone()));
                    }
                }
            };
            self.each_order(gather).await?;
        }
        for (sale, tally) in tallies {
            let mut unmatched: Vec<_> = found.remove(sale).unwrap_or_default().into_iter().collect();
            unmatched.iter_mut().for_each(|(_, messages)| messages.merge_sort_by_key(|(_, sighting)| sighting.sent_at));
            let mut earlier_buyers = self.model.lock().suspects(sale);
            earlier_buyers.retain(|buyer| tally.first_orders.contains_key(&hash(buyer)));
            let history = History {
                unmatched,
                earlier_buyers,
                buyers: is_whole.then_some(tally.first_orders.len() as i64),
                has_repeats: tally.has_repeats,
                cost: began.elapsed().as_millis() as Millis,
            };
            self.observe(Observation::History { sale: sale.clone(), history });
        }
        Ok(())
    }
}
