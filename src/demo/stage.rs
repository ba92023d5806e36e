//! A whole sale system in one process, on loopback, with ways to break it.

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio_util::sync::CancellationToken;

use super::{
    services::{BuiltInCluster, Supervised},
    site::Site,
};
use crate::{
    actions::{Actor, kinds::Create, schedule},
    clients::{
        redis::Link,
        sql::{Row, sql},
    },
    domain::{
        BucketNo, Units,
        ids::{BucketKey, OpId, SaleId},
        sale::selection::Scope,
        snapshot::process::Process,
    },
    native::{
        NativeStores,
        init::Claim,
        kafka::Publisher,
        pipeline::{self, EntrySink, Pipeline},
    },
};

const TOPIC: &str = "stockroom.journal";
const PATIENCE: Duration = Duration::from_secs(40);
/// A publisher that drops some messages, while it reports to the relay that they were sent.
struct Lossy {
    publisher: Publisher,
    to_lose: Arc<Mutex<HashMap<SaleId, usize>>>,
}

impl EntrySink for Lossy {
    async fn send(&self, bucket: &BucketKey, mut payloads: Vec<&[u8]>) -> Result<()> {
        if let Some(left) = self.to_lose.lock().get_mut(&bucket.sale) {
            *left -= payloads.drain(..payloads.len().min(*left)).count();
        }
        self.publisher.publish(bucket, payloads).await
    }
}

pub struct Stage {
    pub site: Site,
    pub native: NativeStores,
    pub built_in: Option<BuiltInCluster>,
    pipeline: Pipeline,
    writer: Mutex<Option<CancellationToken>>,
    to_lose: Arc<Mutex<HashMap<SaleId, usize>>>,
    /// The ids of the processes that earlier drills froze, which Redis lists for a while yet.
    ended: Mutex<Vec<u32>>,
}

impl std::ops::Deref for Stage {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Stage {
    pub async fn start(folder: Option<PathBuf>, brokers: Option<String>) -> Result<Self> {
        let built_in = brokers.is_none().then(|| BuiltInCluster::start(TOPIC, 4)).transpose()?;
        // On a real cluster, each run has a topic and a group of its own.
        let own = format!("stockroom.demo.{}", OpId::random());
        let (topic, group) =
            if built_in.is_some() { (TOPIC, "stockroom-writer") } else { (own.as_str(), own.as_str()) };
        let brokers = brokers.or(built_in.as_ref().map(|cluster| cluster.brokers.clone())).unwrap_or_default();
        let listener = pipeline::listen((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let listen = listener.local_addr()?.to_string();
        let config = toml::toml! {
            [kafka]
            brokers = brokers
            topic = topic
            group = group
            [gateway]
            listen = listen
            // Long enough for a newcomer to run the replay first.
            [keeper]
            replay_after = "2m"
        };
        let site = Site::start(folder, config).await?;
        let native = site.stores.native("demo")?.clone();
        let stage = Self {
            pipeline: Pipeline::new(&native),
            native,
            site,
            built_in,
            writer: Mutex::default(),
            to_lose: Arc::default(),
            ended: Mutex::default(),
        };
        stage.native.init(Claim::Own).await?;
        stage.run_pipeline(listener);
        Ok(stage)
    }

    fn run_pipeline(&self, listener: tokio::net::TcpListener) {
        let pipeline = self.pipeline.clone();
        let stores = self.stores.clone();
        let native = self.native.clone();
        let stop = self.stop.clone();
        let sink = Lossy { publisher: native.queue.publisher(), to_lose: self.to_lose.clone() };
        tokio::spawn(
            async move {
                let scheduled = stop.run_until_cancelled(schedule::run(&stores, &native));
                let front = pipeline.gateway(listener, &stop);
                tokio::join!(
                    pipeline.support(&stop),
                    front,
                    pipeline.relay(sink, &stop),
                    pipeline.keeper(&stop),
                    scheduled
                )
                .1
            }
            .boxed(),
        );
        self.toggle_writer();
    }

    /// Stops the writer, or starts it. Returns whether it runs now.
    pub fn toggle_writer(&self) -> bool {
        let mut writer = self.writer.lock();
        match writer.take() {
            Some(running) => running.cancel(),
            None => {
                let pipeline = self.pipeline.clone();
                let stop = writer.insert(self.stop.child_token()).clone();
                tokio::spawn(async move { pipeline.writer(&stop).await }.boxed());
            }
        }
        writer.is_some()
    }

    pub fn lose_messages(&self, sale: &SaleId, count: usize) {
        self.to_lose.lock().insert(sale.clone(), count);
    }

    /// Takes a backup, lets the sales go on, and restores it under the running pipeline.
    pub async fn lose_ledger_tail(&self, lasting: Duration) -> Result<()> {
        let database = &self.native.ledger.database;
        let folder = tempfile::tempdir()?;
        let backup = folder.path().join("backup.db").display().to_string();
        database.execute(sql("VACUUM INTO ?").bind(&backup)).await?;
        tokio::time::sleep(lasting).await;
        let tables = database.all(sql("SELECT name FROM sqlite_master WHERE type = 'table'"), Row::text).await?;
        let mut session = database.session().await?;
        session.execute(sql("ATTACH ? AS backup").bind(&backup)).await?;
        let copies: String = tables
            .iter()
            .map(|table| format!("DELETE FROM main.{table}; INSERT INTO main.{table} SELECT * FROM backup.{table};"))
            .collect();
        session.execute(sql(format!("BEGIN IMMEDIATE; {copies} COMMIT; DETACH backup"))).await.map(drop)
    }

    /// Restarts Redis from a snapshot that is `behind` old, which is what a replica that lags would hold.
    pub async fn fail_over(&self, behind: Duration) -> Result<()> {
        Link::new(&self.stores.config.redis.topology).query::<()>(&redis::cmd("SAVE")).await?;
        tokio::time::sleep(behind).await;
        self.redis.lock().restart()?;
        self.wait_for_redis().await?;
        Ok(std::fs::remove_file(self.path("dump.rdb"))?)
    }

    pub async fn wait_until_reopened(&self) -> Result<()> {
        let started = Instant::now();
        while !self.native.ledger.sales_that_lost_a_primary(&self.native.redis.primaries().await?).await?.is_empty() {
            ensure!(started.elapsed() < PATIENCE, "the keeper did not reopen the sales");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    /// Starts a second `serve` process, and stops it with SIGSTOP once it is at work.
    pub async fn freeze_a_process(&self) -> Result<Supervised> {
        self.publish_config()?;
        let (program, config) = (std::env::current_exe()?, self.config_path());
        let command = [
            program.as_os_str(),
            "--config".as_ref(),
            config.as_os_str(),
            "serve".as_ref(),
            "--roles=relay,keeper".as_ref(),
        ];
        let process = Supervised::start(&command, &self.path(""))?;
        let started = Instant::now();
        let pid = loop {
            let processes = self.native.redis.processes().await?;
            let is_new = |other: &&Process| other.pid != std::process::id() && !self.ended.lock().contains(&other.pid);
            match processes.iter().find(is_new) {
                Some(other) => break other.pid,
                None => ensure!(started.elapsed() < PATIENCE, "the second process did not start"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        self.ended.lock().push(pid);
        // SQLite has no server that could end a frozen process's transaction, so it must not freeze inside one.
        let lock = self.native.ledger.database.transaction().await?;
        kill_process(Pid::from_raw(pid.try_into()?).context("the second process has no id")?, Signal::STOP)?;
        lock.commit().await.map(|()| process)
    }

    pub fn actor(&self) -> Actor {
        Actor::new(&self.stores, false, None)
    }

    pub async fn create_sale(&self, id: &str, stock: Units, buckets: BucketNo, rules: &[&str]) -> Result<SaleId> {
        let sale = id.parse::<SaleId>()?;
        let rules = rules.iter().map(|rule| rule.parse()).collect::<Result<_>>()?;
        self.actor()
            .run_unconfirmed(
                Create { sale: sale.clone(), stock, buckets, rules, alerts: Vec::new() },
                OpId::random(),
                "a rehearsal",
            )
            .await?;
        Ok(sale)
    }

    /// Waits until no credit is pending for Redis and no unit is in flight to the ledger.
    pub async fn settle(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            let snapshot = self.stores.snapshot(&Scope::ALL).await;
            if snapshot.outbox.pending == Some(0) && snapshot.sales.iter().all(|sale| sale.in_flight == Some(0)) {
                return Ok(());
            }
            ensure!(started.elapsed() < PATIENCE, "the pipeline does not move: {}", snapshot.diagnosis.text);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
