//! Takes one or two stores back to an earlier state mid-sale, and lets an operator do what the console says.

use std::collections::{BTreeMap, BTreeSet};

use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};
use rdkafka::{Message as _, message::OwnedMessage};
use serde_json::{Value, json};
use stockroom::internals::{Answer, Attempt, KeeperJob, OrderId, SaleId, Settlement, Steps};

use super::{checkers::home, network::Network, seeds, witness::Witness};
use crate::harness::{Database, World, block, kafka::KAFKA, unique};

const BUCKETS: usize = 2;
const CHORES: [KeeperJob; 5] =
    [KeeperJob::Credits, KeeperJob::Trim, KeeperJob::Rules, KeeperJob::Rebalance, KeeperJob::Changes];
/// With no store, a process is lost with all that it held in memory.
const ROLLBACKS: [&[&str]; 7] =
    [&["ledger"], &["ledger", "Redis"], &["ledger", "Kafka"], &["Redis"], &["Redis", "Kafka"], &["Kafka"], &[]];

/// What a buyer was told.
struct Told {
    units: i64,
    is_paid: bool,
    is_returned: bool,
}

struct Day {
    random: StdRng,
    sale: SaleId,
    steps: Steps,
    network: Network,
    witness: Witness,
    told: BTreeMap<String, Told>,
    /// By operation, the units that it added or took.
    stock: BTreeMap<String, i64>,
    /// Orders and payments of which no store has a copy.
    gone: BTreeSet<String>,
    gone_payments: BTreeSet<String>,
    trace: Vec<String>,
    world: World,
}

fn open(world: &World) -> Steps {
    let steps = block(async { Steps::open(&world.folder.join("stockroom.toml")) }).unwrap();
    block(steps.pipeline.start());
    steps
}

impl Day {
    fn new(seed: u64) -> Self {
        let database = [Database::Sqlite, Database::MariaDb, Database::Postgres][(seed / 6 + seed) as usize % 3];
        let world = World::on(database.fresh(), &KAFKA.brokers(), "kafka.partitions = 1");
        let mut random = StdRng::seed_from_u64(seed);
        let stock = *[40, 90, 200].choose(&mut random).unwrap();
        world.create(stock, BUCKETS as u32);
        Self {
            random,
            sale: "drop".parse().unwrap(),
            steps: open(&world),
            network: Network::new(&world.topic),
            witness: Witness::new(&world, BUCKETS as i64),
            told: BTreeMap::new(),
            stock: [(String::new(), stock)].into(),
            gone: BTreeSet::new(),
            gone_payments: BTreeSet::new(),
            trace: vec![format!("seed {seed}")],
            world,
        }
    }

    fn act(&mut self, action: &str, request: Value) -> Option<Value> {
        let receipt = block(self.steps.act(action, &request, unique("op-").parse().unwrap()));
        self.trace.push(format!("{action} {request}: {:?}", receipt.as_ref().map(|receipt| &receipt["summary"])));
        receipt.ok()
    }

    fn buy(&mut self, buyer: &str, quantity: i64) {
        let key = self.sale.bucket(home(buyer, BUCKETS) as u16);
        let attempt = Attempt { order: OrderId::random(&key), buyer: buyer.parse().unwrap(), quantity, limit: None };
        let is_selling = block(self.steps.pipeline.is_selling(&key)).unwrap_or(false);
        if is_selling
            && block(self.steps.pipeline.deduct(&key, std::slice::from_ref(&attempt)))
                .is_ok_and(|answers| answers == [Answer::Accepted])
        {
            self.told.insert(attempt.order.to_string(), Told { units: quantity, is_paid: false, is_returned: false });
        }
    }

    fn settle(&mut self, order: &str, how: Settlement) {
        let status = block(self.steps.pipeline.settle(&[(order, how)])).ok().and_then(|statuses| statuses[0]);
        let told = self.told.get_mut(order).unwrap();
        told.is_paid |= status == Some("paid");
        told.is_returned |= status == Some("refunded") && how == Settlement::Refund;
        if status == Some("paid") {
            self.gone_payments.remove(order);
        }
    }

    fn deliver(&mut self) {
        (0..BUCKETS as u16).for_each(|bucket| {
            _ = block(self.steps.pipeline.publish(&self.sale.bucket(bucket), &self.steps.publisher))
        });
        block(self.steps.pipeline.hand_over()).ok();
        self.network.receive();
        let (indexes, messages) = self.network.take_all();
        if block(self.steps.pipeline.book(&messages)).is_ok() {
            self.network.stamp = self.steps.pipeline.stamp();
            self.network.commit(&indexes);
        }
        self.network.give_back(&indexes);
    }

    fn keep(&mut self, chore: KeeperJob) {
        self.witness.let_time_pass();
        if block(self.steps.pipeline.start()) {
            block(self.steps.pipeline.keep(chore)).ok();
        }
    }

    /// A shop cancels no order that it was paid for, but time runs out for any.
    fn trade(&mut self, turns: usize) {
        for _ in 0..turns {
            let order = self.told.keys().choose(&mut self.random).cloned();
            let units = self.random.random_range(1..4);
            match (self.random.random_range(0..40), order) {
                (0..13, _) | (_, None) => {
                    let buyer = format!("u{}", self.random.random_range(0..70));
                    self.buy(&buyer, units)
                }
                (13..19, _) => self.deliver(),
                (19..28, Some(order)) => self.settle(&order, Settlement::Pay),
                (28..30, Some(order)) if !self.told[&order].is_paid => self.settle(&order, Settlement::Cancel),
                (28..31, Some(order)) => {
                    self.settle(&order, if units == 1 { Settlement::WriteOff } else { Settlement::Refund })
                }
                (31..33, Some(order)) => {
                    self.witness.sql(&format!(
                        "UPDATE stockroom_orders SET due_at = -1 WHERE due_at < 1e15 AND order_id = '{order}'"
                    ));
                    block(self.steps.pipeline.keep(KeeperJob::Expiry)).ok();
                }
                (33..38, _) => {
                    let chore = *CHORES.choose(&mut self.random).unwrap();
                    self.keep(chore)
                }
                (38, _) => self.change_stock(units),
                _ if units == 1 => drop(self.act("repair", json!({ "sale": "drop", "bucket": 0 }))),
                _ => self.change_stock(-units),
            }
        }
    }

    fn change_stock(&mut self, by: i64) {
        self.deliver();
        if let Some(receipt) =
            self.act(if by > 0 { "restock" } else { "withdraw" }, json!({ "sale": "drop", "units": by.abs() }))
        {
            let units = receipt["result"]["units"].as_i64().map_or(by, |taken| -taken);
            self.stock.insert(receipt["op_id"].as_str().unwrap().into(), units);
        }
    }

    fn drain(&mut self) {
        self.deliver();
        CHORES.into_iter().for_each(|chore| self.keep(chore));
        self.deliver();
    }

    fn topics(&self) -> [Vec<OwnedMessage>; 2] {
        [self.world.topic.messages(), self.world.topic.changes().messages()]
    }

    fn roll_back(&mut self, stores: &[&str], topics: &[Vec<OwnedMessage>; 2]) {
        self.trace.push(format!("rolled back: {stores:?}"));
        if stores.contains(&"ledger") {
            self.world.restore_ledger();
        }
        if stores.contains(&"Redis") {
            self.world.redis.restart();
            self.witness = Witness::new(&self.world, BUCKETS as i64);
        }
        if stores.contains(&"Kafka") {
            for (topic, messages) in [self.world.topic.clone(), self.world.topic.changes()].iter().zip(topics) {
                topic.delete();
                topic.create(1, &[]);
                topic.copy_in(messages);
            }
            self.network = Network::new(&self.world.topic);
        }
        if stores == ["Redis"] {
            block(self.steps.pipeline.hand_over()).unwrap();
        }
        self.note_what_is_gone();
        if stores.is_empty() || stores.contains(&"Kafka") || self.random.random() {
            self.steps = open(&self.world);
        }
    }

    fn note_what_is_gone(&mut self) {
        let rows = self.witness.rows();
        let mut texts: Vec<String> = self
            .topics()
            .concat()
            .iter()
            .map(|message| String::from_utf8_lossy(message.payload().unwrap()).into())
            .collect();
        texts.extend(
            self.witness.buckets().iter().flat_map(|bucket| &bucket.journal).map(|entry| entry.change.to_string()),
        );
        let mirrored: Vec<String> = self.world.redis.ask("ZRANGE stockroom:{deployment}:changes 0 -1");
        let changes = mirrored
            .iter()
            .flat_map(|row| serde_json::from_str::<Value>(row).unwrap()["changes"].as_array().unwrap().clone());
        texts.extend(changes.map(|change| change.to_string()));
        let is_in = |id: &str, also: &str| texts.iter().any(|text| text.contains(id) && text.contains(also));
        for (id, told) in &self.told {
            let row = rows.orders.get(id);
            self.gone.extend((row.is_none() && !is_in(id, "")).then(|| id.clone()));
            let is_known =
                row.is_some_and(|row| row.status != "unpaid") || is_in(id, "\"paid\"") || is_in(id, "\"refunded\"");
            self.gone_payments.extend((told.is_paid && !is_known).then(|| id.clone()));
        }
        let is_booked = |op: &str| {
            self.world.count(&format!("SELECT COUNT(*) FROM stockroom_movements WHERE body LIKE '%{op}%'")) > 0
        };
        self.stock.retain(|op, units| *units > 0 || is_in(op, "") || is_booked(op));
    }

    /// Green means that every order with a copy has its row, and every such payment too.
    fn look(&mut self) -> Value {
        let status = json!(block(self.steps.status()));
        self.trace.push(status["diagnosis"]["text"].to_string());
        if status["diagnosis"]["tone"] == "ok" && status["sales"][0]["in_flight"] == 0 && self.network.is_empty() {
            let rows = self.witness.rows();
            for (id, told) in self.told.iter().filter(|(id, _)| !self.gone.contains(*id)) {
                let status = rows.orders.get(id).map(|row| row.status.as_str());
                let is_paid =
                    !told.is_paid || self.gone_payments.contains(id) || matches!(status, Some("paid" | "refunded"));
                assert!(status.is_some() && is_paid, "a green screen over order {id}, which is {status:?}");
            }
        }
        status
    }

    fn follow_advice(&mut self) {
        for _ in 0..8 {
            self.look();
            self.drain();
            let status = self.look();
            match (status["diagnosis"]["action"].as_str(), status["diagnosis"]["cause"].as_str()) {
                (_, None | Some("topic_recreated")) if status["diagnosis"]["tone"] != "unknown" => return,
                (Some("decide"), _) => {
                    let paid: Vec<String> =
                        self.told.iter().filter(|(_, told)| told.is_paid).map(|(id, _)| id.clone()).collect();
                    paid.iter().for_each(|order| self.settle(order, Settlement::Pay));
                    self.act("decide", json!({}));
                }
                // Only what the warehouse really has.
                (Some("restock"), _) => {
                    let units = self.stock.values().sum::<i64>()
                        - status["sales"][0]["total"].as_i64().unwrap()
                        - status["sales"][0]["written_off"].as_i64().unwrap();
                    self.act(
                        "orders cancel",
                        json!({ "sale": "drop", "buyers": Vec::from_iter((0..70).map(|n| format!("u{n}"))) }),
                    );
                    (units > 0).then(|| self.act("restock", json!({ "sale": "drop", "units": units })));
                }
                (Some("repair"), _) if status["sales"][0]["primary_changed"] == true && self.random.random() => {
                    drop(self.act("reopen", json!({})))
                }
                (Some(action), _) => drop(self.act(action, json!({ "sale": "drop" }))),
                _ => {}
            }
        }
        panic!("the console's advice leads nowhere");
    }

    fn assert_every_order_is_placed(&mut self) {
        let rows = self.witness.rows();
        for id in self.told.keys() {
            let status = rows.orders.get(id).map(|row| row.status.as_str());
            assert!(status.is_some_and(|status| status != "refused"), "order {id} was answered 202, and is {status:?}");
        }
    }

    fn sell_out(&mut self) {
        self.act("resume", json!({ "sale": "drop" })).unwrap();
        for round in 0..12 {
            let unsold = self.look()["sales"][0]["redis_stock"].as_i64().unwrap();
            for n in 0..unsold.min(12) + 2 {
                self.buy(&format!("last{round}-{n}"), (unsold / 10).max(1));
            }
            self.drain();
            if unsold == 0 {
                break;
            }
        }
        let rows = self.witness.rows();
        rows.orders.iter().filter(|(_, row)| row.status == "unpaid").for_each(|(id, _)| {
            if self.told.contains_key(id) {
                self.settle(id, Settlement::Pay)
            }
        });
        let counts =
            |(id, told): &(&String, &Told)| told.is_paid && !told.is_returned && !self.gone_payments.contains(*id);
        let sold: i64 = self.told.iter().filter(counts).map(|(_, told)| told.units).sum();
        assert!(sold <= self.stock.values().sum(), "oversold: {sold} paid for, of {:?}", self.stock);
        assert_eq!(
            self.act("reconcile", json!({ "sale": "drop", "occasion": "manual" })).unwrap()["result"]["verdict"],
            "balanced"
        );
        assert_eq!(self.world.json("audit verify")["intact"], true);
    }
}

impl Drop for Day {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}\nIt failed on {}", self.trace.join("\n"), self.trace[0]);
        }
    }
}

#[test]
fn an_operator_who_follows_the_console_oversells_nothing_after_any_rollback() {
    for seed in seeds(7) {
        let stores = ROLLBACKS[seed as usize % ROLLBACKS.len()];
        let mut day = Day::new(seed);
        let mut topics = day.topics();
        // Each store's backup is of its own moment.
        for store in Vec::from_iter(stores.sample(&mut day.random, stores.len())) {
            day.trade(30);
            match *store {
                "ledger" => day.world.back_up_ledger(),
                "Redis" => day.world.redis.run("SAVE"),
                _ => topics = day.topics(),
            }
        }
        day.trade(80);
        // These orders have only just been accepted.
        ["late0", "late1", "late4"].iter().for_each(|buyer| day.buy(buyer, 1));
        day.roll_back(stores, &topics);
        assert!(
            stores != ["ledger"] || day.gone.len() + day.gone_payments.len() == 0,
            "the ledger alone took the last copy"
        );
        day.look();
        day.trade(25);
        day.follow_advice();
        day.sell_out();
        if stores.len() < 2 {
            day.assert_every_order_is_placed();
        }
        println!("seed {seed} passed: {stores:?}, {} of {} orders without a copy", day.gone.len(), day.told.len());
    }
}
