//! Detects a sale that sells while it is paused, or does not sell after a resume or a restock.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{notes::Event, observation::InRedis, unbooked::Unbooked};
use crate::domain::{Millis, Units};

/// A sale counts as having been selling if it took an order within this time before a pause or a restock.
const WAS_SELLING_WITHIN: Millis = 60_000;
/// The same limit for a sale that had sold out. It is longer because buyers had nothing to buy.
const SOLD_OUT_WITHIN: Millis = 600_000;
/// After this long without an order, the buyers have more likely left than been turned away.
const AWAITED_FOR: Millis = 600_000;
/// A pause counts as broken for this long after its latest order.
const BROKEN_FOR: Millis = 600_000;

/// The part of `Selling` that is saved in the checkpoint, so that a command can compare with the previous one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    /// Redis's stock, and when it was read.
    stock: Option<(Units, Millis)>,
    /// The latest order was taken between these two times.
    sold_between: Option<(Millis, Millis)>,
    #[serde(default)]
    pub unbooked: Unbooked,
}

#[derive(Debug, Default)]
pub struct Selling {
    pub activity: Activity,
    /// Units that are on sale beside parked stock.
    beside_parked: Option<Units>,
    on_sale: Option<Units>,
    paused_at: Option<Millis>,
    resumed_at: Option<Millis>,
    /// The time of the latest restock, and whether the sale had sold out.
    restocked_at: Option<(Millis, bool)>,
    /// When Stockroom last changed the stock in Redis. Such a change must not be mistaken for an order.
    pub adjusted_at: Option<Millis>,
    /// The digests of replayed messages, which must not be counted as new orders.
    pub resent: HashSet<u32>,
}

impl Selling {
    fn note_sale(&mut self, between: (Millis, Millis)) {
        let known = self.activity.sold_between.unwrap_or(between);
        self.activity.sold_between = Some((known.0.max(between.0), known.1.max(between.1)));
    }

    pub fn note_order(&mut self, digest: u32, sent_at: Option<Millis>) {
        if let Some(at) = sent_at.filter(|_| !self.resent.contains(&digest)) {
            self.note_sale((at, at));
        }
    }

    pub fn note_stock(&mut self, redis: &InRedis, at: Millis) {
        let is_read = redis.unread.is_none() && redis.missing.is_none();
        let stock = Some(redis.stock()).filter(|_| is_read);
        self.on_sale = stock.map(|stock| stock - redis.parked.unwrap_or(0)).or(redis.missing.as_ref().map(|_| 0));
        self.beside_parked = redis.parked.and(self.on_sale);
        if let Some(((before, since), now)) = self.activity.stock.zip(stock)
            && now < before
            && self.adjusted_at.is_none_or(|adjusted| adjusted + 1_000 < since)
        {
            self.note_sale((since, at));
        }
        self.activity.stock = stock.map(|stock| (stock, at));
    }

    pub fn note_event(&mut self, event: &Event, at: Millis) {
        match event {
            Event::Paused => self.paused_at = self.paused_at.max(Some(at)),
            Event::Resumed => self.resumed_at = self.resumed_at.max(Some(at)),
            Event::Restocked { was_sold_out } => self.restocked_at = self.restocked_at.max(Some((at, *was_sold_out))),
            _ => {}
        }
        if *event != Event::Paused {
            self.adjusted_at = self.adjusted_at.max(Some(at));
        }
    }

    pub fn is_paused(&self) -> bool {
        self.paused_at > self.resumed_at
    }

    /// Whether a paused sale has stock on sale, or has taken an order lately. Orders that were under way get the grace.
    pub fn pause_broken(&self, grace: Millis, now: Millis) -> Option<bool> {
        let has_sold = self
            .paused_at
            .filter(|_| self.is_paused())
            .zip(self.activity.sold_between)
            .is_some_and(|(paused_at, (after, before))| after > paused_at + grace && now - before < BROKEN_FOR);
        let is_broken = has_sold || self.beside_parked > Some(0);
        self.on_sale.map(|_| is_broken)
    }

    /// How long a sale that was selling has taken no order since it was resumed or restocked.
    pub fn not_selling(&self, now: Millis) -> Option<Millis> {
        let resumed = self.resumed_at.zip(self.paused_at).map(|(at, paused_at)| (at, paused_at - WAS_SELLING_WITHIN));
        let restocked = self
            .restocked_at
            .map(|(at, was_sold_out)| (at, at - if was_sold_out { SOLD_OUT_WITHIN } else { WAS_SELLING_WITHIN }));
        let is_open = self.on_sale? > 0 && !self.is_paused();
        let waited = [resumed, restocked].into_iter().flatten().filter_map(|(at, selling_since)| {
            let (after, before) = self.activity.sold_between?;
            (is_open && after >= selling_since && before < at && now - at < AWAITED_FOR).then_some(now - at)
        });
        Some(waited.min().unwrap_or(0))
    }
}
