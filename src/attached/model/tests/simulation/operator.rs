//! An operator who runs the cures that are advised, each of which must do no harm.

use rand::RngExt;

use super::{
    Run,
    shop::{Mishap, Order},
};
use crate::{
    attached::model::{Aim, Scope},
    config::attach::{Broker, Identity},
    domain::{
        Units,
        drift::finding::{Cure, Finding},
        ids::SaleId,
    },
};

impl Run {
    /// The lost orders that cannot be identified. They have no claim on their units once they can no longer arrive.
    fn unidentified(&self, sale: &SaleId) -> impl Iterator<Item = &Order> {
        let design = &self.shop.design;
        let is_hidden = design.broker == Broker::RabbitMq || design.ids_differ || design.hides_whose();
        self.shop.orders.iter().filter(move |order| {
            let is_dropped = matches!(order.mishap, Some(Mishap::Dropped(_))) && order.deliveries == 1;
            is_hidden && is_dropped && order.booked_at.is_none() && !order.freed_in.contains(sale)
        })
    }

    fn may_hold_after_repair(&self, sale: &SaleId) -> Units {
        self.shop.may_hold(sale) + self.unidentified(sale).map(|order| order.units_in(sale)).sum::<Units>()
    }

    /// What Redis may hold before a replay. An order that has been named keeps its claim.
    fn may_hold(&self, sale: &SaleId) -> Units {
        let unnamed =
            self.unidentified(sale).filter(|order| !self.named.contains(&(sale.clone(), order.buyer.clone())));
        let is_freed = self.shop.design.broker == Broker::RabbitMq && self.has_freed_shortfall;
        self.shop.may_hold(sale) + unnamed.filter(|_| is_freed).map(|order| order.units_in(sale)).sum::<Units>()
    }

    fn replay(&mut self, sale: &SaleId) {
        let now = self.now();
        let replay = self.stockroom.model.plan_replay(sale, &Scope::default(), now);
        let on_sale = self.shop.stores.redis.stock.get(sale).map_or(0, |stock| stock - self.may_hold(sale));
        let is_killed = self.shop.design.shapes.has_dead_letters && self.shop.dice.random_bool(0.3);
        for message in self.stockroom.replay(&mut self.shop.stores, sale, &replay, is_killed) {
            assert!(!self.shop.design.has_other_group, "another group got order {} a second time", message.number);
            let is_reserved = on_sale <= 0 || self.edited > 0 || self.shop.orders[message.number].booked_at.is_some();
            assert!(is_reserved, "order {} was sent again while its units were on sale", message.number);
        }
    }

    fn repair(&mut self, sale: &SaleId, frees: bool) {
        let repair = self.stockroom.model.plan_repair(sale, &Scope { frees, ..Scope::default() }, self.now());
        for freed in &repair.free {
            let by_id = self.shop.design.identity == Identity::Order && !freed.name.starts_with('u');
            let is_meant = |(number, order): &(usize, &mut Order)| {
                let is_named = if by_id { freed.name.parse() == Ok(*number) } else { order.buyer == freed.name };
                is_named
                    && order.booked_at.is_none()
                    && !order.is_taken_back
                    && !order.freed_in.contains(sale)
                    && order.mishap.is_some()
            };
            self.shop
                .orders
                .iter_mut()
                .enumerate()
                .find(is_meant)
                .into_iter()
                .for_each(|(_, order)| _ = order.freed_in.insert(sale.clone()));
        }
        self.has_freed_shortfall |= repair.change > repair.freed_units;
        self.stockroom.repair(&mut self.shop.stores, sale, &repair);
        let stock = self.shop.stores.redis.stock.get(sale).copied().unwrap_or(0);
        let may_hold = self.may_hold_after_repair(sale);
        assert!(
            repair.change <= 0 || stock <= may_hold,
            "a repair raised Redis to {stock}, and it may hold {may_hold}: {repair:?}"
        );
    }

    pub(super) fn follow(&mut self, sale: &SaleId, finding: &Finding) {
        let model = &self.stockroom.model;
        let scope = Scope { frees: finding.free, ..Scope::default() };
        let has_effect = match finding.action {
            Cure::Replay => {
                let replay = model.plan_replay(sale, &scope, self.now());
                !replay.send.is_empty() || !replay.leftovers.is_empty()
            }
            // A later reading is being checked, which the repair waits for.
            _ => model.is_checking(sale) || !model.plan_repair(sale, &scope, self.now()).is_nothing(),
        };
        assert!(has_effect, "the advice would do nothing: {finding:?}");
        if self.shop.dice.random_bool(0.3) {
            let has_checkpoint = self.shop.design.broker == Broker::RocketMq || self.shop.dice.random_bool(0.5);
            self.stockroom.restart(has_checkpoint, self.shop.stores.now);
        }
        self.stockroom.examine(&mut self.shop, sale, Aim::Cure);
        if finding.action == Cure::Replay {
            self.replay(sale)
        } else {
            self.repair(sale, finding.free)
        }
        self.cures += 1;
        self.cured_at = self.now();
    }
}
