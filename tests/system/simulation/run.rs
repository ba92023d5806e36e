//! One seed's run: its stores, and the actors that it starts, steps and stops.

use std::{collections::BTreeMap, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use stockroom::internals::{Call, KeeperJob, SaleId, Steps};
use tokio::runtime::Runtime;

use super::{
    actor::{Actor, frozen_runtime},
    checkers::Checkers,
    network::Network,
    reader::Reader,
    roles::{Job, Operation},
    witness::{Rows, Witness},
};
use crate::harness::{Database, World, kafka::KAFKA};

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
    pub reader: Reader,
    /// Orders whose buyers have had their answer.
    pub answered: Vec<String>,
    pub operations: Vec<Operation>,
    /// Audit records of actions that are done, with the units that they moved.
    pub undoable: Vec<(i64, i64)>,
    /// The kind of action that this storm has most of, so that several of a kind meet.
    pub favourite: u32,
    pub trace: Vec<String>,
    pub tally: Tally,
    pub actors: Vec<(Job, Actor<Result<Value, String>>)>,
    pub steps: Arc<Steps>,
    _clock: std::sync::mpsc::Sender<()>,
    runtime: Runtime,
    pub world: World,
}

impl Run {
    pub fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let (clock, runtime) = frozen_runtime();
        let database = [Database::Sqlite, Database::MariaDb, Database::Postgres][seed as usize % 3];
        let world = World::on(database.fresh(), &KAFKA.brokers(), "kafka.partitions = 1");
        let buckets = random.random_range(1..5);
        let stock = *[12, 40, 150].choose(&mut random).unwrap();
        world.create(stock, buckets as u32);
        let mut run = Self {
            steps: runtime.block_on(async { Steps::open(&world.folder.join("stockroom.toml")) }).unwrap().into(),
            network: Network::new(&world.topic),
            witness: Witness::new(&world, buckets as i64),
            checkers: Checkers::default(),
            reader: Reader::new(),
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
        run.checkers.limit = (seed % 2 == 1).then_some(5);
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
            let may_be_refused = matches!(job, Job::Act(_) | Job::Keep(KeeperJob::Rebalance)) || self.checkers.is_lossy;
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
            Job::Read(cursor, _) => self.reader.take(cursor, &result, self.random.random_ratio(1, 3)),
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

    pub fn step(&mut self, index: usize) {
        let choice = self.random.random_range(0..60);
        let (job, actor) = &mut self.actors[index];
        let (store, result) = self.runtime.block_on(actor.step(choice));
        let line = format!("{store:?} for {}", job.name());
        match store {
            Some(Call::Redis) => self.checkers.redis_changed(self.witness.buckets()),
            Some(Call::Ledger) => self.checkers.ledger_changed(self.witness.rows()),
            Some(Call::Producer) => self.checkers.note_published(self.network.receive()),
            Some(Call::Offsets) | None => {}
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

    pub fn stop(&mut self, index: usize) {
        let (job, _) = self.actors.remove(index);
        if let Job::Write(indexes, _) = &job {
            self.network.give_back(indexes);
        }
        self.count(&format!("stopped: {}", format!("{job:?}").split('(').next().unwrap()));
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
