//! What the benchmarks share: servers with room for millions of rows, a sale to fill, and ways to measure.

use std::{
    fs,
    ops::Range,
    process::Command,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use sqlx::{AnyConnection, Row};
use stockroom::internals::{Answer, Attempt, OrderId, SaleId, Steps};
use tokio::runtime::{Builder, Runtime};

use crate::harness::{
    BINARY, Database, World, block,
    daemon::succeed,
    databases::{Server, connect},
    kafka::KAFKA,
    pause,
};

pub const BEHIND_GATEWAY: &str = "relay,writer,keeper";

/// Only the caches are raised. Both servers sync every commit, as they do by default.
pub static MARIADB: LazyLock<Server> =
    LazyLock::new(|| Server::with(Database::MariaDb, "--innodb-buffer-pool-size=2G --innodb-log-file-size=1G"));
pub static POSTGRES: LazyLock<Server> =
    LazyLock::new(|| Server::with(Database::Postgres, "-c shared_buffers=2GB -c max_wal_size=4GB"));

pub struct Rig {
    pub world: World,
    pub steps: Arc<Steps>,
    /// For `steps`, on one thread.
    pub runtime: Runtime,
    pub sale: SaleId,
    buckets: u32,
    ledger: AnyConnection,
}

impl Rig {
    pub fn new(server: &Server, stock: i64, buckets: u32, partitions: u32) -> Self {
        Self::of_binary(BINARY, server, stock, buckets, partitions)
    }

    pub fn of_binary(binary: &str, server: &Server, stock: i64, buckets: u32, partitions: u32) -> Self {
        let mut world =
            World { binary: binary.into(), ..World::uninitialised(server.new_database(), &KAFKA.brokers()) };
        world.configure(&format!("kafka.partitions = {partitions}\nkeeper.reconcile_every = '0s'"));
        world.json("init");
        let mut redis = redis::Client::open(world.redis.url()).unwrap();
        redis::cmd("CONFIG").arg(&["SET", "save", ""]).exec(&mut redis).unwrap();
        let rules = "--pay-within 24h --set max_unpersisted=1000000000";
        world.act(&format!("sale create drop --stock {stock} --buckets {buckets} {rules}"));
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let steps = runtime.block_on(async { Steps::open(&world.folder.join("stockroom.toml")) }).unwrap().into();
        Self { ledger: connect(&world.ledger).unwrap(), sale: "drop".parse().unwrap(), world, steps, runtime, buckets }
    }

    /// Deducts one unit for each numbered buyer, with `per_entry` of them in a journal entry.
    pub fn sell(&self, buyers: Range<u32>, per_entry: usize) {
        let mut homes: Vec<Vec<u32>> = vec![Vec::new(); self.buckets as usize];
        buyers.for_each(|n| homes[(crc32fast::hash(format!("u{n}").as_bytes()) % self.buckets) as usize].push(n));
        let mut calls: Vec<(u16, &[u32])> =
            (0..).zip(&homes).flat_map(|(bucket, all)| all.chunks(per_entry).map(move |some| (bucket, some))).collect();
        calls.sort_by_key(|call| call.1[0]);
        let deduct = async |(bucket, buyers): (u16, &[u32])| {
            let key = self.sale.bucket(bucket);
            let attempt = |n: &u32| Attempt {
                order: OrderId::random(&key),
                buyer: format!("u{n}").parse().unwrap(),
                quantity: 1,
                limit: None,
            };
            let answers = self.steps.pipeline.deduct(&key, &Vec::from_iter(buyers.iter().map(attempt))).await.unwrap();
            assert!(answers.iter().all(|answer| *answer == Answer::Accepted));
        };
        self.runtime.block_on(stream::iter(calls).for_each_concurrent(64, deduct));
    }

    pub fn booked(&mut self) -> i64 {
        self.sum("sold", "drop")
    }

    /// Of a counter, over a sale's buckets.
    pub fn sum(&mut self, counter: &str, sale: &str) -> i64 {
        let query = sqlx::AssertSqlSafe(format!("SELECT {counter} FROM stockroom_buckets WHERE sale_id = '{sale}'"));
        let rows = block(sqlx::query(query).fetch_all(&mut self.ledger)).unwrap();
        rows.iter().map(|row| row.get::<i64, _>(0)).sum()
    }

    pub fn wait_for_ledger(&mut self, orders: i64) {
        let mut latest = (0, Instant::now());
        while latest.0 < orders {
            pause(if self.buckets > 100 { 500 } else { 10 });
            latest = Some(self.booked()).filter(|now| *now > latest.0).map_or(latest, |now| (now, Instant::now()));
            assert!(latest.1.elapsed() < Duration::from_secs(60), "the ledger stopped at {} of {orders}", latest.0);
        }
    }

    /// Needs the relay and the writer to be running.
    pub fn check_books(&mut self, orders: i64) {
        self.wait_for_ledger(orders);
        assert_eq!(self.world.assert_sound()["sold"], orders);
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    let place = (values.len() * percent / 100).min(values.len() - 1);
    *values.select_nth_unstable_by(place, f64::total_cmp).1
}

pub fn median_of(runs: usize, mut run: impl FnMut() -> f64) -> f64 {
    percentile((0..runs).map(|_| run()).collect(), 50)
}

/// Runs each in turn, so that a machine that slows down slows them alike. Returns their medians.
pub fn in_turn<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    let all: Vec<[f64; N]> = (0..rounds).map(|_| round()).collect();
    std::array::from_fn(|index| percentile(all.iter().map(|round| round[index]).collect(), 50))
}

pub fn output_of(words: &[String]) -> String {
    succeed(Command::new(&words[0]).args(&words[1..]))
}

/// Runs it to its end. Returns its output, and its peak resident megabytes. The output must fit in a pipe.
pub fn with_peak_memory(command: &mut Command) -> (Vec<u8>, f64) {
    let child = command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut most = 0.0;
    while let Some(so_far) = megabytes(child.id(), "VmHWM") {
        most = so_far;
        pause(10);
    }
    (child.wait_with_output().unwrap().stdout, most)
}

/// `field` is `VmHWM` for the peak, or `RssAnon`, which leaves out pages of files that the kernel may drop.
/// None once the process has ended.
pub fn megabytes(pid: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(field))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn cpu_seconds(pid: u32) -> f64 {
    // The process's own totals keep the time of threads that have ended. Linux counts them in hundredths of a second.
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1;
    after_name.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
