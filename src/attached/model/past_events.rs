//! Finds the lost orders that a queue has had another event about. Even one that was consumed long ago, or that is a
//! dead letter, may have been a cancellation.

use std::collections::{HashMap, HashSet};

use super::{Model, key::canonical, observation::Placement, order::Order};
use crate::domain::{Millis, ids::SaleId};

impl Model {
    pub(super) fn overdue_mut(&mut self) -> impl Iterator<Item = (&SaleId, &mut Order)> {
        let sales = self.sales.iter_mut();
        let orders = sales.flat_map(|(id, sale)| sale.orders.values_mut().map(move |order| (id, order)));
        orders.filter(|(_, order)| order.is_overdue || order.loss().is_some())
    }

    /// The ids and the buyers of the lost orders, in canonical form, if a queue carries other events.
    pub fn names_to_seek_events_for(&self) -> HashSet<String> {
        let sales = self.sales.values().filter(|_| self.shop.has_other_events);
        let lost = sales.flat_map(|sale| sale.orders.values()).filter(|order| order.loss().is_some());
        lost.flat_map(|order| order.id.iter().chain(&order.buyer)).map(|name| canonical(name)).collect()
    }

    /// Each event comes with the time at which it was sent.
    pub(super) fn note_events(&mut self, events: &[(Millis, Placement)]) {
        if events.is_empty() || self.overdue_mut().next().is_none() {
            return;
        }
        let ids: HashSet<String> = events.iter().filter_map(|(_, about)| about.id.as_deref()).map(canonical).collect();
        let mut by_buyer: HashMap<String, Vec<&(Millis, Placement)>> = HashMap::new();
        for event in events {
            event.1.buyer.iter().for_each(|buyer| by_buyer.entry(canonical(buyer)).or_default().push(event));
        }
        for (sale, order) in self.overdue_mut() {
            let is_about_it = |(sent_at, about): &&(Millis, Placement)| {
                (about.id.is_none() || order.id.is_none())
                    && *sent_at >= order.accepted_at
                    && (about.lines.is_empty() || about.lines.iter().any(|line| line.0 == *sale))
            };
            let of_buyer = order.buyer.as_deref().and_then(|buyer| by_buyer.get(&canonical(buyer)));
            order.has_had_event |= order.id.as_deref().is_some_and(|id| ids.contains(&canonical(id)))
                || of_buyer.is_some_and(|events| events.iter().any(is_about_it));
        }
    }
}
