//! Somebody else's shop, in the shape of hm-dianping, on any of the four queues. Its consumer is not idempotent.

pub mod lines;

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use sqlx::AnyConnection;

use self::lines::{Consumer, Line, Sender};
use super::{
    Output, World,
    daemon::{Daemon, free_port},
    databases,
    kafka::KAFKA,
    pause,
    rocketmq::ROCKETMQ,
    until,
};

/// Past what a double holds exactly.
pub const SALE: &str = "9007199254740993";
pub const BACKLOG: u32 = 3_000;
const BY_BUYER: &str = "SELECT user_id FROM tb_voucher_order WHERE voucher_id = <sale> AND user_id IN (<buyers>)";
const PER_TICK: u32 = 50;
const TICK: Duration = Duration::from_millis(50);
const BUY: &str = "local accepted = {}
    for buyer = tonumber(ARGV[1]), ARGV[2] - 1 do
      if tonumber(redis.call('GET', KEYS[1])) > 0 and redis.call('SADD', KEYS[2], buyer) == 1 then
        redis.call('DECR', KEYS[1]); accepted[#accepted + 1] = buyer
      end
    end
    return accepted";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Stream,
    Kafka,
    RocketMq,
    RabbitMq,
}

pub struct Shop {
    pub world: World,
    pub queue: String,
    redis: Mutex<redis::Connection>,
    ledger: Mutex<AnyConnection>,
    sender: Mutex<Sender>,
    pub consumer: Mutex<Box<dyn Consumer>>,
    /// Whose next message the consumer acknowledges, and does not book.
    pub to_drop: Mutex<HashSet<u32>>,
    /// Between two batches of a rush.
    pub tick: Duration,
    pub next_buyer: AtomicU32,
    pub sent: AtomicU32,
    pub consumed: AtomicU32,
}

impl Shop {
    pub fn new(kind: Kind, ledger: String, stock: i64) -> Self {
        Self::on(ledger, stock, |world| match kind {
            Kind::Stream => lines::stream(world),
            Kind::Kafka => {
                world.topic.brokers = KAFKA.brokers();
                lines::kafka(world)
            }
            Kind::RocketMq => lines::rocketmq(&ROCKETMQ),
            Kind::RabbitMq => lines::rabbitmq(),
        })
    }

    pub fn on(ledger: String, stock: i64, line: impl FnOnce(&mut World) -> Line) -> Self {
        let mut world = World::uninitialised(ledger.clone(), "");
        let Line { name, config, sender, consumer } = line(&mut world);
        world.config = include_str!("../../../../examples/hm-dianping.toml").parse().unwrap();
        world.config["attach"]["ledger"]["placed"] = BY_BUYER.into();
        world.configure(&format!("redis.url = '{}'\nledger.url = '{ledger}'\n{config}", world.redis.url()));
        world.sql(&format!(
            "CREATE TABLE tb_seckill_voucher (voucher_id BIGINT PRIMARY KEY, stock INT);
             CREATE TABLE tb_voucher_order (user_id BIGINT, voucher_id BIGINT, status SMALLINT);
             CREATE INDEX by_buyer ON tb_voucher_order (voucher_id, user_id, status);
             INSERT INTO tb_seckill_voucher VALUES ({SALE}, {stock})"
        ));
        world.redis.run(&format!("SET seckill:stock:{SALE} {stock}"));
        Self {
            redis: redis::Client::open(world.redis.url()).unwrap().get_connection().unwrap().into(),
            ledger: databases::connect(&ledger).unwrap().into(),
            world,
            queue: name,
            sender: sender.into(),
            consumer: consumer.into(),
            to_drop: Mutex::default(),
            tick: TICK,
            next_buyer: 1.into(),
            sent: 0.into(),
            consumed: 0.into(),
        }
    }

    /// With a unique key on the sale and the buyer, so that a second copy of a message fails the test.
    pub fn keyed(self) -> Self {
        self.world.sql("CREATE UNIQUE INDEX one_each ON tb_voucher_order (voucher_id, user_id)");
        self
    }

    pub fn accept_these(&self, buyers: Range<u32>) -> Vec<u32> {
        let mut call = redis::cmd("EVAL");
        call.arg(BUY).arg(2).arg(format!("seckill:stock:{SALE}")).arg(format!("seckill:order:{SALE}"));
        call.arg(buyers.start).arg(buyers.end).query(&mut self.redis.lock().unwrap()).unwrap()
    }

    /// In Redis only. Returns those who got a unit.
    pub fn accept(&self, buyers: u32) -> Vec<u32> {
        let first = self.next_buyer.fetch_add(buyers, SeqCst);
        self.accept_these(first..first + buyers)
    }

    pub fn send(&self, buyers: &[u32]) {
        if !buyers.is_empty() {
            self.sender.lock().unwrap()(buyers);
            self.sent.fetch_add(buyers.len() as u32, SeqCst);
        }
    }

    pub fn sell(&self, buyers: u32) -> Vec<u32> {
        let accepted = self.accept(buyers);
        self.send(&accepted);
        accepted
    }

    pub fn book(&self, buyers: &[u32]) {
        let rows: Vec<String> = buyers.iter().map(|buyer| format!("({buyer}, {SALE}, 1)")).collect();
        if !rows.is_empty() {
            let stock = format!("UPDATE tb_seckill_voucher SET stock = stock - {}", rows.len());
            databases::execute(
                &mut self.ledger.lock().unwrap(),
                &format!("BEGIN; {stock}; INSERT INTO tb_voucher_order VALUES {}; COMMIT", rows.join(", ")),
            );
        }
    }

    /// Returns how many messages it took.
    pub fn consume(&self, most: usize) -> usize {
        let mut consumer = self.consumer.lock().unwrap();
        let mut buyers = consumer.take(most);
        let taken = buyers.len();
        buyers.retain(|buyer| !self.to_drop.lock().unwrap().remove(buyer));
        self.book(&buyers);
        consumer.acknowledge();
        self.consumed.fetch_add(taken as u32, SeqCst);
        taken
    }

    /// All that it sent itself, and `others`.
    pub fn drain(&self, others: u32) {
        let wanted = self.sent.fetch_add(others, SeqCst) + others;
        until("an empty queue", || self.consume(200) == 0 && self.consumed.load(SeqCst) >= wanted);
    }

    /// Sells to so many, of whom the consumer drops these.
    pub fn sell_and_lose(&self, buyers: u32, lost: &[u32]) {
        self.to_drop.lock().unwrap().extend(lost);
        self.sell(buyers);
        self.drain(0);
    }

    /// Runs `meanwhile` at 1,000 orders a second, or at the pace of `tick`, behind a backlog of 3,000.
    pub fn rush<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        struct Running<'a>(&'a AtomicBool);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.store(false, SeqCst);
            }
        }
        self.sell(BACKLOG);
        let is_running = AtomicBool::new(true);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let started = Instant::now();
                for tick in (1..).take_while(|_| is_running.load(SeqCst)) {
                    self.sell(PER_TICK);
                    std::thread::sleep((self.tick * tick).saturating_sub(started.elapsed()));
                }
            });
            threads.spawn(|| {
                while is_running.load(SeqCst) {
                    match self.sent.load(SeqCst).saturating_sub(self.consumed.load(SeqCst) + BACKLOG) {
                        0 => pause(10),
                        over => drop(self.consume(over.min(200) as usize)),
                    }
                }
            });
            let _running = Running(&is_running);
            meanwhile()
        })
    }

    /// Three buyers who are about to be accepted, and whose orders the consumer will drop.
    pub fn doom_three(&self) -> Vec<String> {
        let next = self.next_buyer.load(SeqCst);
        let doomed = [next + 101, next + 102, next + 140];
        self.to_drop.lock().unwrap().extend(doomed);
        until("the drops", || self.to_drop.lock().unwrap().is_empty());
        let mut names = doomed.map(|buyer| buyer.to_string()).to_vec();
        names.sort();
        names
    }

    /// A `watch` on it, and the port of its metrics.
    pub fn watched(&self) -> (Daemon, u16) {
        let port = free_port();
        (self.world.watch(&format!("--metrics 127.0.0.1:{port}")), port)
    }

    pub fn stock(&self) -> i64 {
        self.world.redis.ask(&format!("GET seckill:stock:{SALE}"))
    }

    pub fn ledger_stock(&self) -> i64 {
        self.world.count("SELECT stock + 0 FROM tb_seckill_voucher")
    }

    pub fn add_to_redis(&self, units: i64) {
        self.world.redis.run(&format!("INCRBY seckill:stock:{SALE} {units}"));
    }

    pub fn rows_of(&self, buyers: &[String]) -> i64 {
        self.world.count(&format!("SELECT COUNT(*) FROM tb_voucher_order WHERE user_id IN ({})", buyers.join(", ")))
    }

    /// Each finding's kind, units, buyers and cure.
    #[track_caller]
    pub fn findings(&self) -> Value {
        let output = self.world.run(&format!("reconcile {SALE} --json"));
        assert!([0, 3].contains(&output.code), "{output:#?}");
        brief(&output.json(output.code))
    }

    /// A `$` stands for the sale.
    #[track_caller]
    pub fn act(&self, action: &str) -> Value {
        self.try_act(action).json(0)
    }

    pub fn try_act(&self, action: &str) -> Output {
        self.world.try_act(&action.replace('$', SALE))
    }

    /// Runs it while the consumer does, which takes so many messages that the shop did not send.
    pub fn act_while_consuming(&self, action: &str, resent: u32) -> Output {
        std::thread::scope(|threads| {
            let acting = threads.spawn(|| self.try_act(action));
            while !acting.is_finished() {
                self.consume(200);
                pause(20);
            }
            let output = acting.join().unwrap();
            assert_eq!(self.consumed.load(SeqCst), self.sent.fetch_add(resent, SeqCst) + resent, "{output:#?}");
            output
        })
    }

    /// Each order that is not placed, as its buyer and its state, by buyer.
    #[track_caller]
    pub fn open_orders(&self) -> Vec<String> {
        let listed = self.world.json(&format!("orders list {SALE}"));
        let brief = |order: &Value| ["buyer", "state"].map(|name| order[name].as_str().unwrap()).join(" ");
        let mut all: Vec<String> = listed["orders"].as_array().unwrap().iter().map(brief).collect();
        all.sort();
        all
    }

    pub fn unmap(&mut self, table: &str, key: &str) {
        self.world.config["attach"][table].as_table_mut().unwrap().remove(key);
        self.world.configure("");
    }

    /// Adds keys to the first queue's table.
    pub fn map_queue(&mut self, keys: &str) {
        self.world.config["attach"]["queues"][0].as_table_mut().unwrap().extend(keys.parse::<toml::Table>().unwrap());
        self.world.configure("");
    }
}

pub fn brief(report: &Value) -> Value {
    let brief = |finding: &Value| json!([finding["kind"], finding["units"], finding["buyers"], finding["action"]]);
    report["findings"].as_array().unwrap().iter().map(brief).collect()
}

/// What a `watch` serves.
pub fn metrics(port: u16) -> Option<String> {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    super::block(async { client.get(format!("http://127.0.0.1:{port}/metrics")).send().await?.text().await }).ok()
}

/// A rule's line in the metrics of a `watch`: its value, or with `level`, how loudly it fires.
pub fn metric(port: u16, name: &str, rule: &str) -> Option<i64> {
    let text = metrics(port)?;
    let lines = text.lines().filter(|line| line.starts_with(&format!("stockroom_alert_{name}{{rule=\"{rule}")));
    lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).max()
}
