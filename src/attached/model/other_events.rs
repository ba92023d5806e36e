//! Messages that are not orders, and that the group has yet to finish. One may be a cancellation that has changed one
//! store and not yet the other, so nothing is concluded about the order that it names.

use std::collections::{HashMap, HashSet};

use super::{
    key::canonical,
    observation::{Offset, Placement},
    order::Order,
};
use crate::domain::{Millis, ids::SaleId};

#[derive(Debug, Clone)]
pub struct OtherEvent {
    pub offset: Offset,
    pub sent_at: Millis,
    pub about: Placement,
}

#[derive(Debug, Default)]
pub struct OtherEvents {
    ids: HashSet<String>,
    buyers: HashSet<String>,
    /// The buyers of the events that name no order.
    bare_buyers: HashSet<String>,
    /// When the oldest was sent, by sale. `None` stands for those that name no sale.
    oldest: HashMap<Option<SaleId>, Millis>,
    /// The number of those that no consumer is known to have reached, by sale.
    unreached: HashMap<Option<SaleId>, i64>,
}

impl OtherEvents {
    /// Each event comes with whether a later order has its row.
    pub fn of<'a>(events: impl Iterator<Item = (&'a OtherEvent, bool)>) -> Self {
        let mut all = Self::default();
        for (OtherEvent { sent_at, about: Placement { id, buyer, lines, .. }, .. }, is_passed) in events {
            let buyer = buyer.as_deref().map(canonical);
            all.ids.extend(id.as_deref().map(canonical));
            all.bare_buyers.extend(buyer.clone().filter(|_| id.is_none()));
            all.buyers.extend(buyer);
            for sale in lines.iter().map(|line| Some(line.0.clone())).chain(lines.is_empty().then_some(None)) {
                *all.unreached.entry(sale.clone()).or_default() += i64::from(!is_passed);
                all.oldest.entry(sale).and_modify(|oldest| *oldest = (*oldest).min(*sent_at)).or_insert(*sent_at);
            }
        }
        all
    }

    pub fn name_buyer(&self, buyer: &str) -> bool {
        self.buyers.contains(&canonical(buyer))
    }

    pub fn name_order(&self, order: &Order) -> bool {
        let is_in = |names: &HashSet<String>, name: &Option<String>| {
            !names.is_empty() && name.as_deref().is_some_and(|name| names.contains(&canonical(name)))
        };
        let buyers = if order.id.is_some() { &self.bare_buyers } else { &self.buyers };
        is_in(&self.ids, &order.id) || is_in(buyers, &order.buyer)
    }

    /// The number that may be about this sale, and that may have changed only one of its stores so far.
    pub fn count_unreached(&self, sale: &SaleId) -> i64 {
        let count = |sale: Option<SaleId>| self.unreached.get(&sale).copied().unwrap_or(0);
        if self.unreached.is_empty() { 0 } else { count(Some(sale.clone())) + count(None) }
    }

    /// Whether one that may be about this sale was sent before `at`.
    pub fn are_older(&self, sale: &SaleId, at: Millis) -> bool {
        [Some(sale.clone()), None].iter().filter_map(|sale| self.oldest.get(sale)).any(|sent_at| *sent_at < at)
    }
}
