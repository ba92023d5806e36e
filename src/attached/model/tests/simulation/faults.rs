//! The faults that befall a drawn shop.

use rand::RngExt;
use strum::VariantArray;

use super::{
    Run,
    design::{FREE_AFTER, GRACE},
    shop::{self, Mishap},
};
use crate::{
    attached::model::tests::collector::World,
    config::attach::{Broker, Flow},
    domain::Millis,
};

/// How long a shop sells before each fault.
const LEAD_IN: Millis = 12_000;

#[derive(Debug, Clone, Copy, PartialEq, VariantArray)]
pub enum Fault {
    Drop,
    DropTwice,
    NeverSend,
    SendLate,
    /// The producer retries for longer than `free_after`, because the broker is down.
    SendAfterOutage,
    SlowWorker,
    ConsumerDies,
    ConsumerStops,
    BrokerDropsOut,
    ReplicaPauses,
    Edit,
    WrongColumn,
    DropThenReload,
    /// Redis is reloaded before the model can have decided about the orders that were turned down.
    Reload,
    Failover,
    KeyGone,
    /// This is not drawn with the others: it befalls every shop that has a sold-out flag.
    FlagStaysSet,
}

impl Run {
    /// Applies a mishap to the next one to three orders, and returns once they have been taken.
    fn befall(&mut self, mishap: Mishap) {
        self.shop.mishaps = vec![mishap; self.shop.dice.random_range(1..=3)];
        while !self.shop.mishaps.is_empty() && self.now() < self.shop.sells_until {
            self.watch(1);
        }
        self.shop.mishaps.clear();
    }

    fn reload(&mut self, with_buyers: bool) {
        let stores = &mut self.shop.stores;
        for sale in &self.shop.sales {
            stores.redis.stock.insert(sale.clone(), shop::STOCK - stores.ledger.sold(sale));
            if with_buyers {
                let live = || stores.ledger.of(sale).filter(|row| row.units > 0);
                stores.redis.buyers.insert(sale.clone(), live().map(|row| row.buyer.clone()).collect());
                stores.redis.counts.iter_mut().for_each(|counts| counts.retain(|(of, _), _| of != sale));
                live().for_each(|row| _ = stores.redis.count(sale, &row.buyer, 1));
            }
        }
    }

    pub(super) fn suffer(&mut self, fault: Fault) {
        let design = self.shop.design.clone();
        let sale = self.shop.sales[0].clone();
        let with_buyers = self.shop.dice.random_bool(0.5);
        self.shop.sells_until = self.now() + LEAD_IN + 14_000;
        self.watch(LEAD_IN);
        self.faults.push(fault);
        match fault {
            Fault::Drop => self.befall(Mishap::Dropped(1)),
            Fault::DropTwice => self.befall(Mishap::Dropped(9)),
            Fault::NeverSend if design.flow == Flow::RedisFirst => self.befall(Mishap::NeverSent),
            Fault::SendLate => {
                let span = self.shop.dice.random_range(6_000..FREE_AFTER - 2 * GRACE);
                self.befall(Mishap::SentAfter(span));
            }
            Fault::SendAfterOutage => {
                self.befall(Mishap::SentAfter(70_000));
                self.watch(12_000);
                self.shop.stores.is_down = true;
                self.watch(42_000);
                self.shop.stores.is_down = false;
            }
            Fault::SlowWorker => {
                let by = self.shop.dice.random_range(6_000..FREE_AFTER - 2 * GRACE);
                self.befall(Mishap::Slow { by, is_open: with_buyers });
            }
            Fault::ConsumerDies if design.broker == Broker::Stream => self.befall(Mishap::ConsumerDies),
            Fault::ConsumerStops => self.shop.consumer_stopped_until = self.now() + 20_000,
            Fault::BrokerDropsOut if design.broker == Broker::RocketMq => {
                // The broker that drops out holds messages that Stockroom has not read yet.
                self.shop.consumer_stopped_until = self.now() + 3_000;
                self.shop.pass(2_500);
                self.shop.stores.partitions[1].is_unlisted = true;
                self.shop.sells_until = 0;
                self.watch(FREE_AFTER + 15_000);
                self.shop.stores.partitions[1].is_unlisted = false;
            }
            Fault::ReplicaPauses => self.shop.replica_paused_until = self.now() + FREE_AFTER + 15_000,
            Fault::Edit => {
                self.edited = self.shop.dice.random_range(-15..40);
                self.shop.stores.redis.stock.entry(sale).and_modify(|stock| *stock += self.edited);
            }
            Fault::WrongColumn if design.maps_rows => {
                self.shop.stores.ledger.column.entry(sale).and_modify(|stock| *stock += 10);
            }
            Fault::DropThenReload => {
                self.is_operator_away = true;
                self.befall(Mishap::Dropped(1));
                self.watch(26_000);
                self.reload(with_buyers);

                self.watch(6_000);
                self.is_operator_away = false;
            }
            Fault::Reload => {
                self.shop.consumer_stopped_until = self.now() + 3_000;
                self.watch(2_000);
                self.reload(with_buyers);
            }
            Fault::Failover => {
                let behind = self.shop.stores.redis.clone();
                self.watch(3_000);
                self.shop.stores.redis = behind;
            }
            Fault::FlagStaysSet => drop(self.shop.stores.redis.flagged.insert(sale)),
            Fault::KeyGone => drop(self.shop.stores.redis.stock.remove(&sale)),
            _ => {}
        }
        self.watch(FREE_AFTER + 22_000);
    }
}
