//! One seed's run: the scheduler, the faults under traffic, and the way back to rest.

use std::{collections::BTreeMap, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use stockroom::internals::{Chore, SaleId, Steps, Store};
use tokio::runtime::Runtime;

use super::{
    actor::{Actor, frozen_runtime},
    checkers::Checkers,
    network::Network,
    roles::{CHORES, Job, KINDS_OF_ACTION, Operation, ROLES},
    witness::{Backup, Rows, Witness},
};
use crate::harness::{Database, World, buyers_of, kafka::KAFKA};

const MOST_AT_ONCE: usize = 6;
/// How often each of `ROLES` starts something, before a storm makes some of them rare or busy.
const USUAL_WEIGHTS: [u32; 7] = [30, 10, 16, 14, 14, 8, 1];
const TRACE_SHOWN: usize = 120;

pub type Tally = BTreeMap<String, u64>;

pub struct Run {
    pub seed: u64,
    pub random: StdRng,
    pub sale: SaleId,
    pub buckets: usize,
    pub network: Network,
    pub witness: Witness,
    pub checkers: Checkers,
    /// Orders whose buyers have had their answer.
    pub answered: Vec<String>,
    pub operations: Vec<Operation>,
    /// Audit records of actions that are done, with the units that they moved.
    pub undoable: Vec<(i64, i64)>,
    /// The kind of action that this storm has most of, so that several of a kind meet.
    pub favourite: u32,
    pub trace: Vec<String>,
    pub tally: Tally,
    actors: Vec<(Job, Actor<Result<Value, String>>)>,
    pub steps: Arc<Steps>,
    _clock: std::sync::mpsc::Sender<()>,
    runtime: Runtime,
    pub world: World,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let (mut random, (clock, runtime)) = (StdRng::seed_from_u64(seed), frozen_runtime());
        let database = [Database::Sqlite, Database::MariaDb, Database::Postgres][seed as usize % 3];
        let world = World::on(database.fresh(), &KAFKA.brokers(), "kafka.partitions = 1");
        let (buckets, stock) = (random.random_range(1..5), *[12, 40, 150].choose(&mut random).unwrap());
        world.create(stock, buckets as u32);
        let mut run = Self {
            steps: runtime.block_on(async { Steps::open(&world.folder.join("stockroom.toml")) }).unwrap().into(),
            network: Network::new(&world.topic),
            witness: Witness::new(&world, buckets as i64),
            checkers: Checkers::default(),
            sale: "drop".parse().unwrap(),
            answered: Vec::new(),
            operations: Vec::new(),
            undoable: Vec::new(),
            favourite: 0,
            trace: Vec::new(),
            tally: Tally::new(),
            actors: Vec::new(),
            _clock: clock,
            seed,
            random,
            buckets,
            runtime,
            world,
        };
        run.checkers.opening_stock = stock;
        run.look();
        run
    }

    pub fn count(&mut self, what: &str) {
        self.trace.push(what.into());
        *self.tally.entry(what.into()).or_default() += 1;
    }

    pub fn look(&mut self) {
        self.checkers.note_published(self.network.receive());
        self.checkers.ledger_changed(self.witness.rows());
        self.checkers.redis_changed(self.witness.buckets());
        self.checkers.across_stores();
    }

    fn finish(&mut self, job: &Job, result: Result<Value, String>) -> Value {
        let result = result.unwrap_or_else(|error| {
            let may_be_refused = matches!(job, Job::Act(_) | Job::Keep(Chore::Rebalance)) || self.checkers.is_lossy;
            assert!(may_be_refused && !error.contains("127.0.0.1"), "{} failed: {error}", job.name());
            json!({ "error": error })
        });
        match job {
            Job::Deduct(_, attempts, _) => self.answered.extend(attempts.iter().map(|a| a.order.to_string())),
            Job::Write(indexes, _) => self.network.commit(indexes),
            Job::Act(Operation { action, request, .. }) if result["repeated"] == false => {
                self.count(&format!("action: {action}"));
                self.checkers.no_false_alarm(&result["result"]["findings"], &self.network.dropped);
                let units = result["result"]["units"].as_i64().or(request["units"].as_i64()).unwrap_or(0);
                if ["restock", "withdraw", "pause", "set"].contains(action) {
                    self.undoable.extend(result["seq"].as_i64().map(|seq| (seq, units)));
                }
            }
            Job::Observe => {
                let sale = &result["sales"][0];
                self.checkers.no_false_alarm(&sale["drift"], &[]);
                let may_be_lost = self.checkers.is_lossy || !self.network.dropped.is_empty();
                assert!(may_be_lost || sale["lost"].as_i64() <= Some(0), "a false alarm of lost entries: {sale}");
            }
            _ => {}
        }
        result
    }

    pub fn start(&mut self, job: Job) -> usize {
        self.actors.push((job.clone(), Actor::new(self.work(job))));
        self.actors.len() - 1
    }

    /// Steps one actor until it has ended, or the ledger is as wanted.
    pub fn step_until(&mut self, index: usize, is_reached: impl Fn(&Rows) -> bool) {
        let running = self.actors.len();
        while self.actors.len() == running && !is_reached(&self.checkers.rows) {
            self.step(index);
        }
    }

    fn step(&mut self, index: usize) {
        let (choice, (job, actor)) = (self.random.random_range(0..60), &mut self.actors[index]);
        let (store, result) = self.runtime.block_on(actor.step(choice));
        let line = format!("{store:?} for {}", job.name());
        match store {
            Some(Store::Redis) => self.checkers.redis_changed(self.witness.buckets()),
            Some(Store::Ledger) => self.checkers.ledger_changed(self.witness.rows()),
            Some(Store::Producer) => self.checkers.note_published(self.network.receive()),
            Some(Store::Offsets) | None => {}
        }
        let states = self.checkers.buckets.iter().map(|b| ["epoch", "fence", "seq", "stock"].map(|f| b.state.get(f)));
        let states: Vec<[i64; 4]> = states.map(|state| state.map(|value| *value.unwrap_or(&-1))).collect();
        self.trace.push(format!(
            "{line}: {states:?}, ledger {:?} {}",
            self.checkers.rows.epochs,
            self.checkers.rows.all_unsold()
        ));
        *self.tally.entry("steps".into()).or_default() += 1;
        self.checkers.across_stores();
        match result {
            Some(Ok(_)) if matches!(self.actors[index].0, Job::Write(..)) && self.random.random_ratio(1, 8) => {
                self.stop(index)
            }
            Some(result) => {
                let (job, _) = self.actors.remove(index);
                self.finish(&job, result);
            }
            None => {}
        }
    }

    fn stop(&mut self, index: usize) {
        let (job, _) = self.actors.remove(index);
        if let Job::Write(indexes, _) = &job {
            self.network.give_back(indexes);
        }
        self.count(&format!("stopped: {}", format!("{job:?}").split('(').next().unwrap()));
    }

    fn fault(&mut self, backup: &mut Backup, may_lose_data: bool) {
        match self.random.random_range(0..40) {
            0..12 if !self.actors.is_empty() => {
                let index = self.random.random_range(0..self.actors.len());
                self.stop(index);
            }
            12..20 if self.network.drop_one(&mut self.random).is_some() => self.count("message dropped"),
            20..30 => self.witness.let_time_pass(),
            30..33 => *backup = self.witness.back_up(),
            33..37 if may_lose_data => {
                self.checkers.is_lossy = true;
                self.witness.roll_back(backup);
                self.count("Redis rolled back");
                self.look();
            }
            37 => {
                self.world.topic.produce(0, &[b"not an entry"]);
                self.network.receive();
                self.count("foreign message");
            }
            38 if self.network.partitions() == 1 && self.random.random_ratio(1, 3) => {
                self.world.act("queue add-partitions 1");
                self.network.follow_partitions(2);
                self.count("action: queue add-partitions");
            }
            _ => {}
        }
    }

    /// All roles at once, with faults. Each storm has its own mix, so that any role can fall far behind.
    pub fn storm(&mut self, turns: usize, may_lose_data: bool) {
        let weights = USUAL_WEIGHTS.map(|usual| usual * [1, 8, 8, 8, 24].choose(&mut self.random).unwrap());
        let (roles, mut backup) = (Vec::from_iter(ROLES.into_iter().zip(weights)), self.witness.back_up());
        self.favourite = self.random.random_range(0..KINDS_OF_ACTION);
        for _ in 0..turns {
            if self.random.random_ratio(1, 8) {
                self.fault(&mut backup, may_lose_data);
            }
            let awake = Vec::from_iter((0..self.actors.len()).filter(|index| !self.actors[*index].1.is_frozen));
            let index = match awake.get(self.random.random_range(0..MOST_AT_ONCE)) {
                Some(index) => *index,
                None => {
                    let role = roles.choose_weighted(&mut self.random, |role| role.1).unwrap().0;
                    let Some(job) = role(self) else { continue };
                    self.start(job)
                }
            };
            // Long jobs take several steps in a row, or few of them would end.
            let is_long = matches!(self.actors[index].0, Job::Act(_) | Job::Observe);
            let (running, burst) = (self.actors.len(), if is_long { self.random.random_range(1..12) } else { 1 });
            for _ in 0..burst {
                if self.actors.len() == running {
                    self.step(index);
                }
            }
            // A process can stand still for long, and then go on with what it read before.
            for (_, actor) in &mut self.actors {
                actor.is_frozen ^= self.random.random_ratio(1, if actor.is_frozen { 25 } else { 40 });
            }
        }
        while !self.actors.is_empty() {
            let index = self.random.random_range(0..self.actors.len());
            self.step(index);
        }
    }

    /// Runs a job with nothing in between, and with time passing whenever it waits.
    pub fn alone(&mut self, job: Job) -> Value {
        let mut actor = Actor::new(self.work(job.clone()));
        let result = loop {
            match self.runtime.block_on(actor.step(0)) {
                (_, Some(result)) => break result,
                (None, None) => self.deliver(),
                _ => {}
            }
        };
        self.trace.push(format!("alone: {}", job.name()));
        self.look();
        self.finish(&job, result)
    }

    pub fn act(&mut self, action: &'static str, request: Value) -> Value {
        let operation = self.operation(action, request);
        let receipt = self.alone(Job::Act(operation));
        assert!(receipt["error"].is_null(), "{action} failed with nothing in its way: {receipt}");
        receipt
    }

    pub fn publish(&mut self) {
        (0..self.buckets as i64).for_each(|bucket| drop(self.alone(Job::Relay(bucket))));
    }

    pub fn deliver(&mut self) {
        self.publish();
        if !self.network.is_empty() {
            let (indexes, messages) = self.network.take_all();
            self.alone(Job::Write(indexes, messages));
        }
    }

    pub fn drain(&mut self) {
        self.deliver();
        self.witness.let_time_pass();
        CHORES[..4].iter().rev().for_each(|chore| drop(self.alone(Job::Keep(*chore))));
        self.deliver();
    }

    /// What the duty engineer would do after a storm. Then the books must balance.
    pub fn recover(&mut self) {
        self.drain();
        self.act("replay", json!({}));
        self.drain();
        // A rollback may leave no proof. In production the change of primary makes repair take every bucket.
        let suspects = if self.checkers.is_lossy { (0..self.buckets).map(Some).collect() } else { vec![None] };
        suspects.into_iter().for_each(|bucket| drop(self.act("repair", json!({ "bucket": bucket }))));
        self.act("set", json!({ "rules": [{ "key": "max_unpersisted", "value": "9000" }], "alerts": [] }));
        self.act("resume", json!({}));
        self.expect_balance();
    }

    pub fn expect_balance(&mut self) {
        self.drain();
        if self.checkers.is_lossy {
            self.checkers.start_afresh(self.witness.rows());
            self.look();
        }
        self.network.dropped.clear();
        self.checkers.at_rest();
        assert_eq!(self.act("reconcile", json!({ "occasion": "manual" }))["result"]["verdict"], "balanced");
    }

    /// Buyers come to one bucket only, until the last unit of every bucket has sold.
    pub fn sell_out(&mut self) {
        let mut buyers = buyers_of(0, self.buckets as u32);
        for _ in 0..40 {
            if self.checkers.rows.all_unsold() == 0 {
                break;
            }
            let attempts = buyers.by_ref().take(100).map(|buyer| self.attempt(&buyer, 1)).collect();
            self.alone(Job::Deduct(0, attempts, false));
            self.alone(Job::Keep(Chore::Rebalance));
            self.drain();
        }
        assert_eq!(self.checkers.rows.all_unsold(), 0, "the last unit did not sell");
        self.checkers.at_rest();
        assert_eq!(self.act("sale close", json!({}))["result"]["verdict"], "balanced");
        assert_eq!(self.world.json("audit verify")["intact"], true);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let latest = &self.trace[self.trace.len().saturating_sub(TRACE_SHOWN)..];
            eprintln!("{}\nIt failed on seed {}", latest.join("\n"), self.seed);
        }
        let _context = self.runtime.enter();
        self.actors.clear();
    }
}
