//! Messages that are not orders, and that the group has yet to finish. One may be a cancellation that has changed one
//! store and not yet the other, so nothing is concluded about the order that it names.

use std::collections::{HashMap, HashSet};

use super::{
    key::canonical,
    observation::{Offset, Placement},
    order::Order,
};
use crate::domain::{Millis, Units, ids::SaleId};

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
    unreached: HashMap<Option<SaleId>, Unreached>,
}

/// The events about one sale that no consumer is known to have reached. Each order counts once.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unreached {
    /// The units in those that have lines.
    pub units: Units,
    pub without_units: i64,
    pub without_buyer: i64,
    pub oldest: Option<Millis>,
}

impl Unreached {
    fn and(self, other: Self) -> Self {
        Self {
            units: self.units + other.units,
            without_units: self.without_units + other.without_units,
            without_buyer: self.without_buyer + other.without_buyer,
            oldest: self.oldest.into_iter().chain(other.oldest).min(),
        }
    }
}

impl OtherEvents {
    /// Each event comes with whether a later order has its row.
    pub fn of<'a>(events: impl Iterator<Item = (&'a OtherEvent, bool)>) -> Self {
        let mut all = Self::default();
        let mut counted = HashSet::new();
        for (OtherEvent { sent_at, about: Placement { id, buyer, lines, .. }, .. }, is_passed) in events {
            let is_unreached = !is_passed && counted.insert(id.as_ref().or(buyer.as_ref()));
            let buyer = buyer.as_deref().map(canonical);
            let without_buyer = buyer.is_none().into();
            all.ids.extend(id.as_deref().map(canonical));
            all.bare_buyers.extend(buyer.clone().filter(|_| id.is_none()));
            all.buyers.extend(buyer);
            let sales = lines.iter().map(|(sale, units)| (Some(sale.clone()), *units));
            for (sale, units) in sales.chain(lines.is_empty().then_some((None, 0))) {
                if is_unreached {
                    let one =
                        Unreached { units, without_units: (units == 0).into(), without_buyer, oldest: Some(*sent_at) };
                    let known = all.unreached.entry(sale.clone()).or_default();
                    *known = known.and(one);
                }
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

    pub fn unreached(&self, sale: &SaleId) -> Unreached {
        let of = |sale: Option<SaleId>| self.unreached.get(&sale).copied().unwrap_or_default();
        if self.unreached.is_empty() { Unreached::default() } else { of(Some(sale.clone())).and(of(None)) }
    }

    /// Whether one that may be about this sale was sent before `at`.
    pub fn are_older(&self, sale: &SaleId, at: Millis) -> bool {
        [Some(sale.clone()), None].iter().filter_map(|sale| self.oldest.get(sale)).any(|sent_at| *sent_at < at)
    }
}
