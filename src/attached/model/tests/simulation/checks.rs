//! What must be true of the orders that the model lists, and of the shop when a run ends.

use super::{
    Run, design,
    faults::Fault,
    shop::{self, Mishap, Order},
};
use crate::{
    config::attach::{Broker, Flow},
    domain::stock::open_order::{OpenOrder, State},
};

impl Run {
    fn is_about(&self, listed: &OpenOrder, number: usize) -> bool {
        listed
            .order
            .as_ref()
            .map_or(listed.buyer.as_ref() == Some(&self.shop.orders[number].buyer), |id| id.parse() == Ok(number))
    }

    pub(super) fn check_listed(&mut self, listed: &OpenOrder) {
        let meant: Vec<&Order> = (0..self.shop.orders.len())
            .filter(|number| self.is_about(listed, *number))
            .map(|number| &self.shop.orders[number])
            .collect();
        let is_odd = |order: &&Order| order.mishap.is_some() || order.is_taken_back;
        match listed.state {
            State::Lost | State::Unsent => {
                assert!(meant.iter().any(is_odd), "a healthy order is named: {listed:?}");
                self.named.extend(
                    [&listed.order, &listed.buyer]
                        .into_iter()
                        .flatten()
                        .map(|name| (listed.sale.clone(), name.clone())),
                );
            }
            State::Returned => assert!(
                meant.iter().any(is_odd)
                    || (self.shop.design.ids_differ
                        && self.stockroom.model.assess(&listed.sale, None, self.now()).returned < 5),
                "a healthy order is called returned: {listed:?}"
            ),
            State::Queued | State::Held => {}
        }
    }

    pub(super) fn check_the_end(&mut self) {
        let design = &self.shop.design;
        for (number, order) in
            self.shop.orders.iter().enumerate().filter(|_| design.flow == Flow::RedisFirst && !design.ids_differ)
        {
            let has_message = (design.broker != Broker::RabbitMq || design.shapes.has_dead_letters)
                && order.mishap != Some(Mishap::NeverSent);
            let has_own_buyer = design.has_buyers && design.orders_per_buyer == 1;
            let was_lost = matches!(order.mishap, Some(Mishap::Dropped(_) | Mishap::NeverSent | Mishap::ConsumerDies));
            for (sale, _) in order.lines.iter().filter(|_| was_lost) {
                let is_named = [number.to_string(), order.buyer.clone()]
                    .into_iter()
                    .any(|name| self.named.contains(&(sale.clone(), name)));
                let is_notified = is_named
                    || order.deliveries > 1
                    || ((design.hides_whose() || !(has_message || has_own_buyer)) && self.has_shown_shortfall);
                assert!(is_notified, "the loss of order {number} in sale {sale} was never named: {order:?}");
            }
        }
        for ((_, buyer), count) in self.shop.stores.redis.counts.iter().flatten() {
            assert!(*count <= design.orders_per_buyer as i64, "Redis counts {count} orders for {buyer}");
        }
        for sale in &self.shop.sales {
            let stock = self.shop.stores.redis.stock.get(sale).copied();
            let assessment = self.stockroom.model.assess(sale, None, self.now());
            let is_green = assessment.drift.is_empty() && assessment.losses.is_empty() && assessment.doubts.is_empty();
            let unsold = shop::STOCK - self.shop.stores.ledger.sold(sale);
            assert!(
                stock <= Some(unsold) || design.ids_differ,
                "sale {sale} would oversell: Redis has {stock:?} of {unsold}. {assessment:?}"
            );
            let stock = stock.or(design.shapes.loads_on_demand.then_some(unsold));
            assert!(
                !is_green || !self.shop.stores.redis.flagged.contains(sale),
                "sale {sale} is green, and flagged as sold out"
            );
            assert!(!is_green || stock == Some(unsold), "sale {sale} is green, and Redis has {stock:?} of {unsold}");
            // The model must cure the simple cases, or it could pass by holding everything back.
            let is_plain = self.faults == [Fault::Drop] && design.has_unique_key && design.flow == Flow::RedisFirst;
            let can_be_cured = (design.broker != Broker::RabbitMq || design.shapes.has_dead_letters)
                && design.replica_lag.is_none()
                && !design.has_other_group
                && !design.ids_differ;
            let is_unambiguous = design.cancels == design::Cancels::Never;
            let is_cured = self.shop.orders.iter().all(|order| order.booked_at.is_some())
                && self.shop.stores.dead_letters.is_empty();
            assert!(
                !(is_plain && can_be_cured && is_unambiguous) || (is_cured && is_green),
                "a plain loss was not cured: {assessment:?}"
            );
        }
    }
}
