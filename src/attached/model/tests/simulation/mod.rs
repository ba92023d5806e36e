//! Each seed generates a shop and its faults. An operator does whatever the model advises, and nothing else.

mod design;
mod shop;

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rand::RngExt;
use strum::VariantArray;

use self::{
    design::{FREE_AFTER, GRACE},
    shop::{DrawnShop, Mishap, Order},
};
use super::collector::{Collector, World};
use crate::{
    attached::model::{Aim, Scope},
    config::attach::{Broker, Flow, Identity},
    domain::{
        Millis,
        drift::finding::{Cure, Finding, Kind},
        ids::SaleId,
        stock::open_order::{OpenOrder, State},
    },
};

const QUICK_SEEDS: &str = "0-150";
const BLIND_AFTER: Millis = 15_000;
/// How long a shop sells before each fault.
const LEAD_IN: Millis = 12_000;

#[derive(Debug, Clone, Copy, PartialEq, VariantArray)]
enum Fault {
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

struct Run {
    shop: DrawnShop,
    stockroom: Collector,
    faults: Vec<Fault>,
    /// The orders that have been listed as lost or unsent, by sale and by name.
    named: BTreeSet<(SaleId, String)>,
    has_shown_shortfall: bool,
    doubted_since: Option<Millis>,
    is_operator_away: bool,
    /// Units that an edit added, which a replay need not wait for.
    edited: i64,
    cures: usize,
    cured_at: Millis,
}

impl Run {
    fn now(&self) -> Millis {
        self.shop.stores.now
    }

    fn is_about(&self, listed: &OpenOrder, number: usize) -> bool {
        listed
            .order
            .as_ref()
            .map_or(listed.buyer.as_ref() == Some(&self.shop.orders[number].buyer), |id| id.parse() == Ok(number))
    }

    fn check_listed(&mut self, listed: &OpenOrder) {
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

    fn replay(&mut self, sale: &SaleId) {
        let now = self.now();
        let replay = self.stockroom.model.plan_replay(sale, &Scope::default(), now);
        let on_sale = self.shop.stores.redis.stock.get(sale).map_or(0, |stock| stock - self.shop.may_hold(sale));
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
        self.stockroom.repair(&mut self.shop.stores, sale, &repair);
        let stock = self.shop.stores.redis.stock.get(sale).copied().unwrap_or(0);
        // A lost order that cannot be identified has no claim on its units once it can no longer arrive.
        let unnamed = self.shop.orders.iter().filter(|order| {
            matches!(order.mishap, Some(Mishap::Dropped(_)))
                && order.deliveries == 1
                && order.booked_at.is_none()
                && !order.freed_in.contains(sale)
                && (self.shop.design.broker == Broker::RabbitMq
                    || self.shop.design.ids_differ
                    || self.shop.design.hides_whose())
        });
        let may_hold = self.shop.may_hold(sale)
            + unnamed.flat_map(|order| &order.lines).filter(|line| line.0 == *sale).map(|line| line.1).sum::<i64>();
        assert!(
            repair.change <= 0 || stock <= may_hold,
            "a repair raised Redis to {stock}, and it may hold {may_hold}: {repair:?}"
        );
    }

    fn follow(&mut self, sale: &SaleId, finding: &Finding) {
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

    fn look(&mut self) {
        let now = self.now();
        let mut is_doubted = false;
        for sale in self.shop.sales.clone() {
            self.stockroom.model.orders(&sale, self.now()).iter().for_each(|listed| self.check_listed(listed));
            let assessment = self.stockroom.model.assess(&sale, None, self.now());
            let mut findings: Vec<Finding> = assessment.drift.into_iter().chain(assessment.losses).collect();
            assert!(findings.is_empty() || !self.faults.is_empty(), "a healthy shop alerts: {findings:?}");
            is_doubted |= !assessment.doubts.is_empty();
            self.has_shown_shortfall |= findings.iter().any(|finding| finding.kind == Kind::Undersell);
            findings.retain(|finding| finding.action != Cure::ByHand && !self.is_operator_away);
            if !findings.is_empty() {
                let finding = findings.swap_remove(self.shop.dice.random_range(0..findings.len()));
                self.follow(&sale, &finding);
            }
        }
        self.doubted_since = is_doubted.then(|| self.doubted_since.unwrap_or(now));
        let is_blind = self.doubted_since.is_some_and(|since| now - since >= BLIND_AFTER);
        assert!(!is_blind || !self.faults.is_empty() || self.shop.design.ids_differ, "a healthy shop is blind");
    }

    fn watch(&mut self, span: Millis) {
        let until = self.now() + span;
        while self.now() < until {
            self.stockroom.watch(&mut self.shop, 1_000);
            self.look();
        }
    }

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
                let live = stores.ledger.of(sale).filter(|row| row.units > 0);
                stores.redis.buyers.insert(sale.clone(), live.map(|row| row.buyer.clone()).collect());
            }
        }
    }

    fn suffer(&mut self, fault: Fault) {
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

    fn check_the_end(&mut self) {
        let design = &self.shop.design;
        for (number, order) in
            self.shop.orders.iter().enumerate().filter(|_| design.flow == Flow::RedisFirst && !design.ids_differ)
        {
            // A dead letter of a buyer who already has a row could be that order's.
            let has_letter = design.shapes.has_dead_letters && design.orders_per_buyer == 1;
            let has_message =
                (design.broker != Broker::RabbitMq || has_letter) && order.mishap != Some(Mishap::NeverSent);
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

/// Returns its faults, and how many cures were run.
fn simulate(seed: u64, draws_shapes: bool) -> (Vec<Fault>, usize) {
    let shop = DrawnShop::new(seed, draws_shapes);
    let stockroom = Collector::new(shop.design.mapped());
    let mut run = Run {
        shop,
        stockroom,
        faults: Vec::new(),
        named: BTreeSet::new(),
        has_shown_shortfall: false,
        doubted_since: None,
        is_operator_away: false,
        edited: 0,
        cures: 0,
        cured_at: 0,
    };
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        run.shop.sells_until = run.now() + 15_000;
        run.watch(15_000);
        for _ in 0..run.shop.dice.random_range(0..=2) {
            let fault = Fault::VARIANTS[run.shop.dice.random_range(0..Fault::VARIANTS.len() - 1)];
            run.suffer(fault);
            if run.shop.dice.random_bool(0.3) {
                let has_checkpoint = run.shop.dice.random_bool(0.5);
                run.stockroom.restart(has_checkpoint, run.shop.stores.now);
            }
        }
        if run.shop.design.shapes.has_flag {
            run.suffer(Fault::FlagStaysSet);
        }
        run.shop.sells_until = run.now() + 10_000;
        run.watch(35_000);
        // A cure is followed by a moment with no verdict, so the last one is given time to show what it did.
        if run.now() - run.cured_at < 15_000 {
            run.is_operator_away = true;
            run.watch(15_000);
        }
        run.check_the_end();
    }));
    assert!(
        outcome.is_ok(),
        "It failed on seed {seed} at {} ms, after {:?}: {:?}",
        run.now() - 1_000_000,
        run.faults,
        run.shop.design
    );
    (run.faults, run.cures)
}

#[test]
fn rare_shops_that_the_quick_seeds_do_not_draw_come_to_no_harm() {
    let returned_beside_a_fault = [456, 565, 631, 2_642, 3_152, 3_690, 3_992, 5_024, 8_219, 15_302, 15_361, 19_514];
    let others = [3_134, 3_419, 10_597, 10_890, 11_476, 13_143, 13_480, 17_857, 19_188];
    returned_beside_a_fault.into_iter().chain(others).for_each(|seed| _ = simulate(seed, false));
}

#[test]
fn rare_shapes_that_the_quick_seeds_do_not_draw_come_to_no_harm() {
    let hidden_returns = [26_645, 28_509, 35_318, 54_020, 59_240, 60_086, 62_930, 67_014, 74_177, 81_272, 94_868];
    let hidden_losses = [6_564, 7_657, 21_553, 22_461, 25_398, 36_737, 60_163, 60_309, 62_531, 64_621];
    let others = [65_610, 73_752, 105_657, 142_502, 202_177, 310_864, 313_244, 334_361, 416_462, 417_669];
    let healthy = [11_734, 32_360, 48_495, 64_815, 71_691, 85_912, 91_808, 114_219];
    let seeds = hidden_returns.into_iter().chain(hidden_losses).chain(others).chain(healthy);
    seeds.for_each(|seed| _ = simulate(seed, true));
}

#[test]
fn the_advice_does_no_harm_and_every_loss_is_named() {
    let seeds = std::env::var("STOCKROOM_SEEDS").unwrap_or(QUICK_SEEDS.into());
    let (first, end) = seeds.split_once('-').map_or((seeds.as_str(), None), |(first, end)| (first, Some(end)));
    let first: u64 = first.parse().unwrap();
    let end = end.map_or(first + 1, |end| end.parse().unwrap());
    let has_failed = AtomicBool::new(false);
    let run = |seed: u64| {
        std::panic::catch_unwind(|| simulate(seed, true))
            .inspect_err(|_| has_failed.store(true, Relaxed))
            .map_err(|_| seed)
    };
    let half = |parity: u64| {
        let seeds = (first..end).filter(move |seed| seed % 2 == parity).take_while(|_| !has_failed.load(Relaxed));
        move || seeds.map(run).collect::<Vec<_>>()
    };
    let runs =
        std::thread::scope(|threads| [0, 1].map(|parity| threads.spawn(half(parity))).map(|half| half.join().unwrap()))
            .concat();
    let failed: Vec<&u64> = runs.iter().filter_map(|run| run.as_ref().err()).collect();
    let passed = || runs.iter().flatten();
    println!(
        "{} seeds passed: {} healthy, with {} faults and {} cures in the others.",
        passed().count(),
        passed().filter(|(faults, _)| faults.is_empty()).count(),
        passed().map(|(faults, _)| faults.len()).sum::<usize>(),
        passed().map(|(_, cures)| cures).sum::<usize>()
    );
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
}
