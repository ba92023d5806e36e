//! A whole sale system in one process, on loopback, with ways to break it.

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{services::BuiltInCluster, site::Site};
use crate::{
    actions::{Actor, kinds::Create, schedule},
    clients::sql::{Row, sql},
    domain::{
        BucketNo, Units,
        ids::{BucketKey, OpId, SaleId},
        sale::selection::Scope,
    },
    native::{
        NativeStores,
        init::Claim,
        kafka::Publisher,
        pipeline::{self, EntrySink, Pipeline},
    },
};

const TOPIC: &str = "stockroom.journal";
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
        tokio::spawn(async move {
            let scheduled = stop.run_until_cancelled(schedule::run(&stores, &native));
            let front = pipeline.gateway(listener, &stop);
            tokio::join!(pipeline.support(&stop), front, pipeline.relay(sink, &stop), pipeline.keeper(&stop), scheduled)
                .1
        });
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
                tokio::spawn(async move { pipeline.writer(&stop).await });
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
            ensure!(
                started.elapsed() < Duration::from_secs(40),
                "the pipeline does not move: {}",
                snapshot.diagnosis.text
            );
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
