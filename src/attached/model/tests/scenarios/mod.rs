//! Runs the files in tests/scenarios. Each says what a shop does, step by step, and what the model must make of it.

mod format;

use std::{collections::BTreeMap, path::Path};

use self::format::{Design, Expected, File, Orders, Scenario, Step};
use super::{
    collector::{Collector, World},
    stores::{Message, Partition, Pending, Row, Stores},
};
use crate::{
    attached::model::{Aim, HeldBack, notes::Ending, observation::Placement},
    domain::{Millis, Units, drift::finding::Finding, ids::SaleId},
};

struct Run {
    design: Design,
    sales: Vec<SaleId>,
    stores: Stores,
    /// The number of the rush's next order.
    rush: Option<usize>,
}

impl World for Run {
    fn stores(&mut self) -> &mut Stores {
        &mut self.stores
    }

    fn pass(&mut self, span: Millis) {
        self.stores.now += span;
        if let Some(number) = self.rush {
            self.change_redis(number + self.design.sends_behind, -1);
            self.send(number);
            self.book(number);
            self.deliver(number, None);
            self.rush = Some(number + 1);
        }
    }
}

fn holds(held: &[HeldBack]) -> Vec<String> {
    held.iter().map(|held| format!("{:?}", held.hold).split('(').take(1).collect()).collect()
}

fn brief(finding: &Finding) -> String {
    let [kind, action] = [serde_json::json!(finding.kind), serde_json::json!(finding.action)];
    let free = if finding.free { " --free" } else { "" };
    format!("{} {} {}{free}", kind.as_str().unwrap(), finding.units, action.as_str().unwrap())
}

impl Run {
    fn new(design: Design) -> Self {
        let sales: Vec<SaleId> =
            ["7", "8"][..=usize::from(design.two_lines)].iter().map(|id| id.parse().unwrap()).collect();
        let mut stores = Stores {
            now: 1_000_000,
            partitions: vec![Partition::default(); 1 + usize::from(design.rocketmq)],
            has_unique_key: design.unique_key,
            other_groups: design.other_groups.clone(),
            ids_differ: design.ids_differ,
            maps_rows: true,
            is_redis_6: design.redis_6,
            hides_decisions: design.hides_decisions,
            ..Stores::default()
        };
        stores.partitions.iter_mut().skip(1).for_each(|odd| odd.is_half = design.half_messages);
        stores.ledger.total = sales.iter().map(|sale| (sale.clone(), design.total.unwrap_or(100))).collect();
        stores.ledger.column = stores.ledger.total.clone();
        stores.redis.stock = stores.ledger.total.clone();
        stores.redis.counts = design.counts_orders.then(BTreeMap::new);
        Self { design, sales, stores, rush: None }
    }

    fn buyer(&self, number: usize) -> String {
        format!("u{}", self.design.buyers.map_or(number, |buyers| (number - 1) % buyers + 1))
    }

    fn rows(&self, number: usize) -> Vec<Row> {
        let is_further = self.design.buyers.is_some_and(|buyers| number > buyers);
        let units = self.design.further_units.filter(|_| is_further).or(self.design.units).unwrap_or(1);
        self.sales.iter().map(|sale| Row { number, sale: sale.clone(), buyer: self.buyer(number), units }).collect()
    }

    /// A sign of -1 takes the units and adds the buyer, and 1 does the opposite.
    fn change_redis(&mut self, number: usize, sign: Units) {
        for row in self.rows(number) {
            self.stores.redis.stock.entry(row.sale.clone()).and_modify(|stock| *stock += sign * row.units);
            let has_none = self.stores.redis.count(&row.sale, &row.buyer, -sign);
            let buyers = self.stores.redis.buyers.entry(row.sale).or_default();
            _ = if sign > 0 && has_none { buyers.remove(&row.buyer) } else { buyers.insert(row.buyer) };
        }
    }

    fn change_count(&mut self, number: usize, orders: i64) {
        self.rows(number).iter().for_each(|row| _ = self.stores.redis.count(&row.sale, &row.buyer, orders));
    }

    fn send(&mut self, number: usize) {
        let rows = self.rows(number);
        let unmapped_units = if self.design.units_unmapped { rows[0].units - 1 } else { 0 };
        let order = Placement {
            id: self.design.order_ids.then(|| number.to_string()),
            buyer: Some(self.buyer(number)),
            lines: rows.into_iter().map(|row| (row.sale, row.units - unmapped_units)).collect(),
            unmapped_units,
        };
        let message = Message { number, order, sent_at: self.stores.now, is_deleted: false, is_other_event: false };
        let partition = number % self.stores.partitions.len();
        self.stores.partitions[partition].messages.push(message);
    }

    /// The partition and the offset of the order's latest message.
    fn latest(&mut self, number: usize) -> (&mut Partition, usize) {
        let index = number % self.stores.partitions.len();
        let partition = &mut self.stores.partitions[index];
        let offset = partition.messages.iter().rposition(|message| message.number == number).unwrap();
        (partition, offset)
    }

    fn deliver(&mut self, number: usize, pending: Option<(bool, i64)>) {
        let delivered_at = self.stores.now;
        let (partition, offset) = self.latest(number);
        partition.passed = partition.passed.max(offset + 1);
        partition.pending.remove(&offset);
        partition.pending.extend(
            pending.map(|(is_consumer_alive, count)| (offset, Pending { delivered_at, is_consumer_alive, count })),
        );
    }

    fn book(&mut self, number: usize) {
        self.stores.uncommitted.retain(|row| row.number != number);
        for row in self.rows(number) {
            self.stores.ledger.column.entry(row.sale.clone()).and_modify(|stock| *stock -= row.units);
            self.stores.ledger.rows.push(row);
        }
        if self.design.sql_first {
            self.change_redis(number, -1);
        }
    }

    fn delete_rows(&mut self, number: usize) {
        for row in self.stores.ledger.rows.extract_if(.., |row| row.number == number) {
            self.stores.ledger.column.entry(row.sale).and_modify(|stock| *stock += row.units);
        }
    }

    fn reload(&mut self, with_buyers: bool) {
        let Stores { redis, ledger, .. } = &mut self.stores;
        redis.stock = ledger.column.clone();
        for sale in self.sales.iter().filter(|_| with_buyers) {
            redis.buyers.insert(sale.clone(), ledger.of(sale).map(|row| row.buyer.clone()).collect());
        }
    }

    fn states(&self, stockroom: &Collector, sale: &SaleId) -> BTreeMap<String, usize> {
        let mut states = BTreeMap::new();
        for order in stockroom.model.orders(sale, self.stores.now) {
            *states.entry(<&str>::from(order.state).to_owned()).or_default() += 1;
        }
        states
    }

    fn check(&mut self, stockroom: &mut Collector, expected: &Expected) {
        for sale in self.sales.clone() {
            let since = stockroom.examine(self, &sale, Aim::Listing);
            let assessment = stockroom.model.assess(&sale, Some(since), self.stores.now);
            let states = self.states(stockroom, &sale);
            let findings: Vec<String> = assessment.drift.iter().chain(&assessment.losses).map(brief).collect();
            assert_eq!((&states, &findings), (&expected.states, &expected.findings), "{assessment:?}");
            let causes: String = assessment.losses.iter().map(|finding| finding.cause().to_string()).collect();
            assert!(expected.cause.as_ref().is_none_or(|words| causes.contains(words)), "{causes}");
            match &expected.doubt {
                Some(words) => assert!(
                    assessment.doubts.iter().any(|doubt| doubt.to_string().contains(words))
                        && (assessment.lost == Some(0)) == expected.none_is_lost,
                    "{assessment:?}"
                ),
                None => {
                    assert!(assessment.doubts.is_empty() && assessment.is_proved != expected.estimate, "{assessment:?}")
                }
            }
            assert_eq!(expected.redis, expected.redis.and(self.stores.redis.stock.get(&sale).copied()));
            let counts = self.stores.redis.counts.iter().flat_map(BTreeMap::values).take(expected.counts.len());
            assert_eq!(expected.counts, counts.copied().collect::<Vec<i64>>());
            assert_eq!(expected.in_flight, expected.in_flight.and(assessment.in_flight));
            assert_eq!(expected.is_late, expected.is_late.and(Some(assessment.oldest_sent_at.is_some())));
        }
    }

    fn take(&mut self, step: Step, stockroom: &mut Collector) {
        let sale = self.sales[0].clone();
        match step {
            Step::Accept(Orders(all)) => all.for_each(|number| self.change_redis(number, -1)),
            Step::Send(Orders(all)) => all.for_each(|number| self.send(number)),
            Step::Sell(Orders(all)) => {
                self.take(Step::Accept(Orders(all.clone())), stockroom);
                self.take(Step::Send(Orders(all)), stockroom);
            }
            Step::Abandon(Orders(all)) => all.for_each(|number| self.deliver(number, Some((false, 1)))),
            Step::Fail(Orders(all)) => all.for_each(|number| self.deliver(number, Some((true, 5)))),
            Step::Acknowledge(Orders(all)) => all.for_each(|number| self.deliver(number, None)),
            Step::Begin(Orders(all)) => self.stores.uncommitted = all.flat_map(|number| self.rows(number)).collect(),
            Step::Book(Orders(all)) => all.for_each(|number| self.book(number)),
            Step::Consume(Orders(all)) => {
                self.take(Step::Book(Orders(all.clone())), stockroom);
                self.take(Step::Acknowledge(Orders(all)), stockroom);
            }
            Step::Place(Orders(all)) => {
                let orders = Orders(all.clone());
                self.take(if self.design.sql_first { Step::Send(orders) } else { Step::Sell(orders) }, stockroom);
                self.take(Step::Consume(Orders(all)), stockroom);
            }
            Step::DeadLetter(Orders(all)) => all.for_each(|number| {
                self.deliver(number, None);
                let (partition, offset) = self.latest(number);
                let letter = partition.messages[offset].clone();
                self.stores.dead_letters.insert(offset, letter);
            }),
            Step::SendCancellation(Orders(all)) => all.for_each(|number| {
                self.send(number);
                let lacks_buyer = self.design.events_lack_buyer;
                let (partition, offset) = self.latest(number);
                partition.messages[offset].is_other_event = true;
                partition.messages[offset].order.buyer.take_if(|_| lacks_buyer);
            }),
            Step::RollBackHalves(Orders(all)) => {
                all.filter(|number| number % 2 == 1).for_each(|number| self.send(number))
            }
            Step::RecordRollback(Orders(all)) => all.for_each(|number| {
                let (partition, offset) = self.latest(number);
                partition.decided.insert(offset as i64..offset as i64 + 1);
            }),
            Step::Rush(is) => {
                let first = self.rush.unwrap_or(1_000);
                let unsent = || Orders(first..=first + self.design.sends_behind - 1);
                let steps =
                    if is { vec![Step::Accept(unsent())] } else { vec![Step::Send(unsent()), Step::Consume(unsent())] };
                steps.into_iter().for_each(|step| self.take(step, stockroom));
                self.rush = is.then_some(first);
            }
            Step::DeleteRows(Orders(all)) => all.for_each(|number| self.delete_rows(number)),
            Step::MarkCancelled(Orders(all)) => all.for_each(|number| {
                self.delete_rows(number);
                self.stores.ledger.rows.extend(self.rows(number).into_iter().map(|row| Row { units: 0, ..row }));
            }),
            Step::GiveBack(Orders(all)) => all.for_each(|number| self.change_redis(number, 1)),
            Step::ForgetBuyers(Orders(all)) => {
                for row in all.flat_map(|number| self.rows(number)).collect::<Vec<Row>>() {
                    self.stores.redis.buyers.entry(row.sale).or_default().remove(&row.buyer);
                }
            }
            Step::DeleteMessages(Orders(all)) => all.for_each(|number| {
                let (partition, offset) = self.latest(number);
                partition.messages[offset].is_deleted = true;
            }),
            Step::RollBack(Orders(all)) => all.rev().for_each(|number| {
                self.change_redis(number, 1);
                self.stores.partitions[0].messages.pop();
            }),
            Step::RestartWithout(Orders(all)) => {
                self.take(Step::GiveBack(Orders(all.clone())), stockroom);
                self.take(Step::DeleteMessages(Orders(all)), stockroom);
                self.stores.redis_restarts += 1;
            }
            Step::RestartRedis(does) => self.stores.redis_restarts += u32::from(does),
            Step::DropEachSecond(Orders(all)) => all.for_each(|number| {
                self.send(number);
                self.deliver(number, None);
                stockroom.watch(self, 1_000);
            }),
            Step::NotBooking(is) => {
                stockroom.examine(self, &sale, Aim::Listing);
                let span = stockroom.model.assess(&sale, None, self.stores.now).not_booking;
                assert_eq!(span.map(|span| span > 15_000), Some(is), "{span:?}");
            }
            Step::Undeliver(Orders(all)) => {
                let (partition, offset) = self.latest(*all.start());
                partition.passed = offset;
                self.stores.redis_restarts += 1;
            }
            Step::CountUp(Orders(all)) => all.for_each(|number| self.change_count(number, 1)),
            Step::CountDown(Orders(all)) => all.for_each(|number| self.change_count(number, -1)),
            Step::AddToRedis(units) => self.stores.redis.stock.values_mut().for_each(|stock| *stock += units),
            Step::AddToColumn(units) => self.stores.ledger.column.values_mut().for_each(|stock| *stock += units),
            Step::Reload(with_buyers) => self.reload(with_buyers),
            Step::DeleteStockKey(does) => self.stores.redis.stock.retain(|_, _| !does),
            Step::Replica(is) => self.stores.replica = is.then(|| (self.stores.ledger.clone(), self.stores.now)),
            Step::SecondBrokerDown(is) => self.stores.partitions[1].is_unlisted = is,
            Step::StoresDown(are) => self.stores.is_down = are,
            Step::Restart(has_checkpoint) => stockroom.restart(has_checkpoint, self.stores.now),
            Step::Watch(seconds) => stockroom.watch(self, seconds * 1_000),
            Step::Rounds(count) => (0..count).for_each(|_| stockroom.watch(self, 1)),
            Step::Listed(states) => assert_eq!(self.states(stockroom, &sale), states),
            Step::Counted(count) => {
                assert_eq!(stockroom.model.assess(&sale, None, self.stores.now).lost, count.parse().ok())
            }
            Step::Advised(findings) => {
                let assessment = stockroom.model.assess(&sale, None, self.stores.now);
                assert_eq!(assessment.drift.iter().chain(&assessment.losses).map(brief).collect::<Vec<_>>(), findings);
            }
            Step::SignOff(does) => {
                let all: Vec<String> = (1..100).flat_map(|number| [number.to_string(), self.buyer(number)]).collect();
                let lost = stockroom.model.lost_among(&sale, &all, &all);
                assert_eq!(lost.is_empty(), !does);
                stockroom.model.end(&sale, &lost, Ending::SignedOff, self.stores.now);
            }
            Step::Expect(expected) => self.check(stockroom, &expected),
            Step::Replay(cure) => {
                stockroom.examine(self, &sale, Aim::Cure);
                let replay = stockroom.model.plan_replay(&sale, &cure.scope(), self.stores.now);
                assert_eq!((replay.send.len(), holds(&replay.held)), (cure.sends, cure.holds), "{replay:?}");
                stockroom.replay(&mut self.stores, &sale, &replay, false);
            }
            Step::Repair(cure) => {
                stockroom.examine(self, &sale, Aim::Cure);
                let repair = stockroom.model.plan_repair(&sale, &cure.scope(), self.stores.now);
                assert_eq!(
                    (repair.change, repair.free.len(), repair.acknowledge.len(), repair.restore.len()),
                    (cure.changes, cure.frees, cure.acknowledges, cure.restores),
                    "{repair:?}"
                );
                assert_eq!(holds(&repair.held), cure.holds);
                stockroom.repair(&mut self.stores, &sale, &repair);
            }
        }
    }
}

/// Returns the number of the step that failed.
fn play(scenario: Scenario) -> Option<usize> {
    let mut stockroom = Collector::new(scenario.shop.mapped());
    let mut run = Run::new(scenario.shop);
    scenario.steps.into_iter().position(|step| {
        run.pass(10);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run.take(step, &mut stockroom))).is_err()
    })
}

#[test]
fn every_scenario_gets_its_states_verdicts_and_advice() {
    let mut played = 0;
    let mut failed = Vec::new();
    for entry in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios")).unwrap() {
        let file: File = toml::from_str(&std::fs::read_to_string(entry.unwrap().path()).unwrap()).unwrap();
        for scenario in file.scenario {
            let name = scenario.name.clone();
            played += 1;
            failed.extend(play(scenario).map(|step| format!("{name}, at step {}", step + 1)).inspect(|failure| {
                eprintln!("That was: {failure}");
            }));
        }
    }
    assert!(played > 0 && failed.is_empty(), "of {played}: {failed:#?}");
}
