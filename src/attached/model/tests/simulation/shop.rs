//! A shop generated from a seed: what it does over time.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::design::{Cancels, Design, Draws, Shapes};
use crate::{
    attached::model::{
        observation::Placement,
        tests::{
            collector::World,
            stores::{Ledger, Message, Partition, Pending, Row, Stores},
        },
    },
    config::attach::{Broker, Flow, Identity},
    domain::{Millis, Units, ids::SaleId},
};

pub const STOCK: Units = 20_000;
const COMMITS_EVERY: Millis = 2_000;

/// A fault that affects one order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mishap {
    /// The consumer drops it so many times.
    Dropped(u32),
    NeverSent,
    SentAfter(Millis),
    /// A worker acknowledges it, and commits its row this much later. Its transaction may be open meanwhile.
    Slow {
        by: Millis,
        is_open: bool,
    },
    ConsumerDies,
}

#[derive(Debug, Clone)]
pub struct Order {
    pub buyer: String,
    pub lines: Vec<(SaleId, Units)>,
    pub mishap: Option<Mishap>,
    pub deliveries: u32,
    /// It was turned down or cancelled, so it must never get a row again.
    pub is_taken_back: bool,
    /// The sales in which a repair has given it up.
    pub freed_in: BTreeSet<SaleId>,
    pub booked_at: Option<Millis>,
}

impl Order {
    pub fn units_in(&self, sale: &SaleId) -> Units {
        self.lines.iter().filter(|line| line.0 == *sale).map(|line| line.1).sum()
    }
}

#[derive(Debug, Clone)]
enum Task {
    Buy,
    Send(usize),
    Consume,
    Book(usize),
    Acknowledge(usize, usize),
    Commit,
    Cancel(usize),
    Replicate,
}

pub struct DrawnShop {
    pub design: Design,
    pub dice: StdRng,
    pub stores: Stores,
    pub sales: Vec<SaleId>,
    pub orders: Vec<Order>,
    pub mishaps: Vec<Mishap>,
    pub sells_until: Millis,

    pub consumer_stopped_until: Millis,
    pub replica_paused_until: Millis,
    /// By partition, the next message that the consumer takes.
    next: Vec<usize>,
    tasks: BTreeMap<(Millis, usize), Task>,
    tasks_made: usize,
}

impl DrawnShop {
    pub fn new(seed: u64, draws: Draws) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        let mut design = Design::draw(&mut dice);
        if draws >= Draws::Shapes {
            design.shapes = Shapes::draw(&mut StdRng::seed_from_u64(!seed), &design);
        }
        if draws == Draws::Rush {
            design.draw_rush(&mut StdRng::seed_from_u64(seed.rotate_left(32)));
        }
        let sales: Vec<SaleId> =
            ["7", "8"][..1 + usize::from(design.has_lines)].iter().map(|id| id.parse().unwrap()).collect();
        let stock: BTreeMap<SaleId, Units> = sales.iter().map(|sale| (sale.clone(), STOCK)).collect();
        let ledger = Ledger { total: stock.clone(), column: stock.clone(), rows: Vec::new() };
        let partitions = if design.broker == Broker::RocketMq { 2 } else { 1 };
        let mut stores = Stores {
            now: 1_000_000,
            partitions: vec![Partition::default(); partitions],
            replica: design.replica_lag.map(|_| (ledger.clone(), 1_000_000)),
            ledger,
            has_unique_key: design.has_unique_key,
            other_groups: design.has_other_group.then(|| "billing".into()).into_iter().collect(),
            ids_differ: design.ids_differ,
            maps_rows: design.maps_rows,
            ..Stores::default()
        };
        stores.redis.stock = if design.shapes.loads_on_demand { BTreeMap::new() } else { stock };
        (stores.redis.sorts_buyers, stores.redis.deletes_at_zero) =
            (design.shapes.sorts_buyers, design.shapes.deletes_at_zero);
        stores.redis.counts = design.shapes.counts_orders.then(BTreeMap::new);
        let mut shop = Self {
            design,
            dice,
            stores,
            sales,
            orders: Vec::new(),
            mishaps: Vec::new(),
            sells_until: 0,

            consumer_stopped_until: 0,
            replica_paused_until: 0,
            next: vec![0; partitions],
            tasks: BTreeMap::new(),
            tasks_made: 0,
        };
        [Task::Buy, Task::Consume, Task::Commit, Task::Replicate].into_iter().for_each(|task| shop.after(1, task));
        shop
    }

    fn after(&mut self, span: Millis, task: Task) {
        self.tasks_made += 1;
        self.tasks.insert((self.stores.now + span, self.tasks_made), task);
    }

    fn change_redis(&mut self, number: usize, sign: Units) {
        for (sale, units) in &self.orders[number].lines {
            self.stores.redis.stock.entry(sale.clone()).and_modify(|stock| *stock += sign * units);
        }
    }

    fn buy(&mut self) {
        let number = self.orders.len();
        let buyer = format!("u{}", number / self.design.orders_per_buyer);
        let count = if self.design.has_lines { self.dice.random_range(1..=2) } else { 1 };
        let lines: Vec<(SaleId, Units)> = self.sales[..count]
            .iter()
            .map(|sale| (sale.clone(), self.dice.random_range(1..=self.design.most_units)))
            .collect();
        for (sale, _) in lines.iter().filter(|_| self.design.shapes.loads_on_demand) {
            self.stores.redis.stock.entry(sale.clone()).or_insert(STOCK - self.stores.ledger.sold(sale));
        }
        if lines.iter().any(|(sale, units)| self.stores.redis.stock.get(sale) < Some(units)) {
            return;
        }
        for (sale, _) in &lines {
            self.stores.redis.buyers.entry(sale.clone()).or_default().insert(buyer.clone());
            self.stores.redis.count(sale, &buyer, 1);
        }
        let mishap = self.mishaps.pop();
        self.orders.push(Order {
            buyer,
            lines,
            mishap,
            deliveries: 0,
            is_taken_back: false,
            freed_in: BTreeSet::new(),
            booked_at: None,
        });
        if self.design.flow == Flow::RedisFirst {
            self.change_redis(number, -1);
        }
        match mishap {
            Some(Mishap::NeverSent) => {}
            Some(Mishap::SentAfter(span)) => self.after(span, Task::Send(number)),
            _ if self.design.sends_within == 0 => self.send(number),
            _ => {
                let span = self.dice.random_range(0..=self.design.sends_within);
                self.after(span, Task::Send(number));
            }
        }
    }

    fn send(&mut self, number: usize) {
        let order = &self.orders[number];
        let placement = Placement {
            id: (self.design.identity == Identity::Order).then(|| number.to_string()),
            buyer: self.design.names_buyers.then(|| order.buyer.clone()),
            lines: order.lines.clone(),
            unmapped_units: 0,
        };
        let partition = number % self.stores.partitions.len();
        let message =
            Message { number, order: placement, sent_at: self.stores.now, is_deleted: false, is_other_event: false };
        self.stores.partitions[partition].messages.push(message);
    }

    fn rows_of(&self, number: usize) -> Vec<Row> {
        let order = &self.orders[number];
        order
            .lines
            .iter()
            .map(|(sale, units)| Row { number, sale: sale.clone(), buyer: order.buyer.clone(), units: *units })
            .collect()
    }

    fn book(&mut self, number: usize, was_checked: bool) {
        self.stores.uncommitted.retain(|row| row.number != number || !was_checked);
        let has_row = self.stores.ledger.rows.iter().any(|row| row.number == number);
        let is_idempotent = self.design.is_idempotent && !self.design.shapes.has_guard;
        if has_row && (self.design.has_unique_key || (is_idempotent && !was_checked)) {
            return;
        }
        let order = &self.orders[number];
        assert!(!has_row, "order {number} was booked twice");
        assert!(!order.is_taken_back, "order {number} was cancelled, and has been brought back");
        assert!(order.freed_in.is_empty(), "order {number} was given up, and has been booked all the same");
        for row in self.rows_of(number) {
            self.stores.ledger.column.entry(row.sale.clone()).and_modify(|stock| *stock -= row.units);
            self.stores.ledger.rows.push(row);
        }
        self.orders[number].booked_at = Some(self.stores.now);
        if self.design.flow == Flow::SqlFirst {
            self.change_redis(number, -1);
        }
        // A unique key stops a slow worker only while the row exists, which no reading can promise.
        let is_slow = matches!(self.orders[number].mishap, Some(Mishap::Slow { .. }));
        let may_cancel =
            self.design.cancels == Cancels::MarksRows || (self.design.cancels == Cancels::DeletesRows && !is_slow);
        if may_cancel && self.dice.random_bool(0.08) {
            let span = self.dice.random_range(100..6_000);
            self.after(span, Task::Cancel(number));
        }
    }

    fn give_back(&mut self, number: usize) {
        self.orders[number].is_taken_back = true;
        if self.design.flow == Flow::RedisFirst || self.orders[number].booked_at.is_some() {
            self.change_redis(number, 1);
        }
        let order = &self.orders[number];
        for (sale, _) in &order.lines {
            let has_another = |other: &Order| {
                other.buyer == order.buyer && !other.is_taken_back && other.lines.iter().any(|line| line.0 == *sale)
            };
            if !self.design.keeps_cancelled_buyers {
                self.stores.redis.count(sale, &order.buyer, -1);
            }
            if !self.design.keeps_cancelled_buyers && !self.orders.iter().any(has_another) {
                self.stores.redis.buyers.entry(sale.clone()).or_default().remove(&order.buyer);
            }
        }
    }

    fn cancel(&mut self, number: usize) {
        for row in self.stores.ledger.rows.iter_mut().filter(|row| row.number == number) {
            self.stores.ledger.column.entry(row.sale.clone()).and_modify(|stock| *stock += row.units);
            row.units = 0;
        }
        if self.design.cancels == Cancels::DeletesRows {
            self.stores.ledger.rows.retain(|row| row.number != number);
        }
        self.give_back(number);
    }

    fn deliver(&mut self, partition: usize) {
        let offset = self.next[partition];
        let number = self.stores.partitions[partition].messages[offset].number;
        let now = self.stores.now;
        self.next[partition] += 1;
        self.orders[number].deliveries += 1;
        let Order { mishap, deliveries, .. } = self.orders[number];
        let mishap =
            mishap.filter(|mishap| deliveries == 1 || matches!(mishap, Mishap::Dropped(times) if deliveries <= *times));
        if self.design.broker != Broker::RocketMq {
            let is_consumer_alive = mishap != Some(Mishap::ConsumerDies);
            self.stores.partitions[partition].passed = offset + 1;
            self.stores.partitions[partition]
                .pending
                .insert(offset, Pending { delivered_at: now, is_consumer_alive, count: 1 });
        }
        let turns_down = self.design.cancels == Cancels::TurnsDown && self.orders[number].mishap.is_none();
        match mishap {
            Some(Mishap::ConsumerDies) => return,
            Some(Mishap::Dropped(_)) if self.design.shapes.has_dead_letters => {
                let letter = Message { sent_at: now, ..self.stores.partitions[partition].messages[offset].clone() };
                self.stores.dead_letters.insert(offset, letter);
            }
            Some(Mishap::Dropped(_)) => {}
            Some(Mishap::Slow { by, is_open }) => {
                if is_open {
                    self.stores.uncommitted.extend(self.rows_of(number));
                }
                self.after(by, Task::Book(number));
            }
            _ if turns_down && deliveries == 1 && self.dice.random_bool(0.08) => self.give_back(number),
            _ if self.design.writes_after > 0 && deliveries == 1 => {
                self.after(self.design.writes_after, Task::Book(number))
            }
            _ => self.book(number, false),
        }
        self.after(20, Task::Acknowledge(partition, offset));
    }

    fn run(&mut self, task: Task) {
        let now = self.stores.now;
        match task {
            Task::Buy => {
                if now < self.sells_until {
                    self.buy();
                }
                let span = self.dice.random_range(1..2 * self.design.order_every);
                self.after(span, Task::Buy);
            }
            Task::Send(number) if self.stores.is_down => self.after(500, Task::Send(number)),
            Task::Send(number) => self.send(number),
            Task::Consume => {
                for index in 0..self.next.len() {
                    let partition = &self.stores.partitions[index];
                    if self.next[index] < partition.messages.len()
                        && !partition.is_unlisted
                        && now >= self.consumer_stopped_until
                    {
                        self.deliver(index);
                    }
                }
                self.after(60, Task::Consume);
            }
            Task::Book(number) => {
                // A worker that has looked for a row already does not look again.
                let was_checked = self.stores.uncommitted.iter().any(|row| row.number == number);
                self.book(number, was_checked);
            }
            Task::Acknowledge(partition, offset) => drop(self.stores.partitions[partition].pending.remove(&offset)),
            Task::Commit => {
                for (partition, next) in self.stores.partitions.iter_mut().zip(&self.next) {
                    partition.passed = *next;
                }
                self.after(COMMITS_EVERY, Task::Commit);
            }
            Task::Cancel(number) => self.cancel(number),
            Task::Replicate => {
                let Some(lag) = self.design.replica_lag else { return };
                if now >= self.replica_paused_until {
                    self.stores.replica = Some((self.stores.ledger.clone(), now));
                }
                self.after(lag, Task::Replicate);
            }
        }
    }

    /// What Redis may hold: the total, less what is sold, less every order that can still be booked.
    pub fn may_hold(&self, sale: &SaleId) -> Units {
        let can_be_booked = |order: &&Order| {
            let is_gone = match order.mishap {
                Some(Mishap::NeverSent) => true,
                Some(Mishap::Dropped(times)) => order.deliveries <= times && order.freed_in.contains(sale),
                _ => false,
            };
            order.booked_at.is_none() && !order.is_taken_back && !is_gone && !order.freed_in.contains(sale)
        };
        let open = self.orders.iter().filter(can_be_booked).filter(|_| self.design.flow == Flow::RedisFirst);
        STOCK - self.stores.ledger.sold(sale) - open.map(|order| order.units_in(sale)).sum::<Units>()
    }
}

impl World for DrawnShop {
    fn stores(&mut self) -> &mut Stores {
        &mut self.stores
    }

    fn pass(&mut self, span: Millis) {
        let until = self.stores.now + span;
        while let Some(next) = self.tasks.first_entry().filter(|next| next.key().0 <= until) {
            self.stores.now = next.key().0;
            let task = next.remove();
            self.run(task);
        }
        self.stores.now = until;
    }
}
