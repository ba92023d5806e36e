//! A whole sale system in one process, on loopback, with ways to break it.

use std::{
    collections::HashMap,
    fs::{
        File, {self},
    },
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::services::{BuiltInCluster, RedisServer};
use crate::{
    actions::{Actor, kinds::Create, schedule},
    config::file,
    domain::{
        BucketNo, Units,
        ids::{BucketKey, OpId, SaleId},
    },
    pipeline::{
        Outlet, Pipeline, {self},
    },
    queue::Publisher,
    recorder::older_half,
    stores::{NativeStores, Stores},
};

const TOPIC: &str = "stockroom.journal";
const CONFIG: &str = "stockroom.toml";
const LEDGER: &str = "ledger.db";
const RECORDING: &str = "demo.rec";
/// The config once the services have stopped, for reading the ledger.
const AFTERWARDS: &str = "after.toml";
const LOCK: &str = "demo.lock";

/// Tells the relay that messages were sent, and drops some.
struct Lossy {
    publisher: Publisher,
    to_lose: Arc<Mutex<HashMap<SaleId, usize>>>,
}

impl Outlet for Lossy {
    async fn send(&self, bucket: &BucketKey, mut payloads: Vec<&[u8]>) -> Result<()> {
        if let Some(left) = self.to_lose.lock().get_mut(&bucket.sale) {
            *left -= payloads.drain(..payloads.len().min(*left)).count();
        }
        self.publisher.publish(bucket, payloads).await
    }
}

pub struct Stage {
    pub stores: Stores,
    pub native: NativeStores,
    pub redis: Mutex<RedisServer>,
    pub stop: CancellationToken,
    pub built_in: Option<BuiltInCluster>,
    pipeline: Pipeline,
    writer: Mutex<Option<CancellationToken>>,
    to_lose: Arc<Mutex<HashMap<SaleId, usize>>>,
    config: String,
    folder: PathBuf,
    _lock: File,
    temporary: Mutex<Option<TempDir>>,
}

/// Clears what an earlier demo left, and touches nothing in a folder that holds someone's own files.
fn claim(folder: &Path) -> Result<File> {
    let shown = folder.display();
    let was_demo = folder.join(LOCK).exists();
    let foreign =
        [CONFIG, LEDGER, RECORDING, AFTERWARDS].into_iter().find(|name| !was_demo && folder.join(name).exists());
    ensure!(
        foreign.is_none(),
        "{shown} has a {} that is not a demo's: choose another --dir",
        foreign.unwrap_or_default()
    );
    let lock = File::create(folder.join(LOCK)).with_context(|| format!("cannot write to {shown}"))?;
    lock.try_lock().ok().with_context(|| format!("a demo is running in {shown} already"))?;
    for name in [CONFIG, LEDGER, "ledger.db-wal", "ledger.db-shm", RECORDING, AFTERWARDS] {
        fs::remove_file(folder.join(name)).ok();
    }
    fs::remove_file(older_half(&folder.join(RECORDING))).ok();
    Ok(lock)
}

impl Stage {
    pub async fn start(folder: Option<PathBuf>, brokers: Option<String>) -> Result<Self> {
        let temporary = folder.is_none().then(|| TempDir::with_prefix("stockroom-demo-")).transpose()?;
        let folder = folder.or(temporary.as_ref().map(|temporary| temporary.path().to_owned())).unwrap_or_default();
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let folder = folder.canonicalize()?;
        let lock = claim(&folder)?;
        let redis = RedisServer::start(&folder)?;
        let built_in = brokers.is_none().then(|| BuiltInCluster::start(TOPIC, 4)).transpose()?;
        // On a real cluster, each run has a topic and a group of its own.
        let own = format!("stockroom.demo.{}", OpId::random());
        let (topic, group) =
            if built_in.is_some() { (TOPIC, "stockroom-writer") } else { (own.as_str(), own.as_str()) };
        let brokers = brokers.or(built_in.as_ref().map(|cluster| cluster.brokers.clone())).unwrap_or_default();
        let listener = pipeline::listen((Ipv4Addr::LOCALHOST, 0).into()).await?;

        let path = |name: &str| folder.join(name).to_string_lossy().into_owned();
        let ledger_url =
            format!("sqlite://{}", path(LEDGER).replace('%', "%25").replace('?', "%3F").replace('#', "%23"));
        let redis_url = format!("redis://127.0.0.1:{}", redis.port);
        let listen = listener.local_addr()?.to_string();
        let spool = path("spool");
        let recording = path(RECORDING);
        let config = toml::toml! {
            [environment]
            name = "demo"
            [redis]
            url = redis_url
            [ledger]
            url = ledger_url
            [kafka]
            brokers = brokers
            topic = topic
            group = group
            [gateway]
            listen = listen
            // Long enough for a newcomer to run the replay first.
            [keeper]
            replay_after = "2m"
            [audit]
            spool = spool
            [recorder]
            path = recording
        };
        let config = config.to_string();
        let stores = Stores::new(file::parse(&config, CONFIG)?)?;
        let native = stores.native("demo")?.clone();
        let stage = Self {
            pipeline: Pipeline::new(&native),
            native,
            stores,
            redis: Mutex::new(redis),
            stop: CancellationToken::new(),
            built_in,
            writer: Mutex::default(),
            to_lose: Arc::default(),
            config,
            folder,
            _lock: lock,
            temporary: Mutex::new(temporary),
        };
        stage.wait_for_redis().await?;
        stage.stores.init().await?;
        stage.run_pipeline(listener);
        Ok(stage)
    }

    fn run_pipeline(&self, listener: tokio::net::TcpListener) {
        let pipeline = self.pipeline.clone();
        let stores = self.stores.clone();
        let native = self.native.clone();
        let stop = self.stop.clone();
        let outlet = Lossy { publisher: native.queue.publisher(), to_lose: self.to_lose.clone() };
        tokio::spawn(async move {
            let scheduled = stop.run_until_cancelled(schedule::run(&stores, &native));
            let front = pipeline.gateway(listener, &stop);
            tokio::join!(
                pipeline.support(&stop),
                front,
                pipeline.relay(outlet, &stop),
                pipeline.keeper(&stop),
                scheduled
            )
            .1
        });
        self.toggle_writer();
    }

    pub async fn wait_for_redis(&self) -> Result<()> {
        let started = Instant::now();
        while let Err(error) = self.native.arbiter.now().await {
            ensure!(started.elapsed() < Duration::from_secs(10), "redis-server did not start: {error:#}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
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

    pub fn actor(&self) -> Actor {
        Actor::new(&self.stores, false, None)
    }

    pub async fn create_sale(&self, id: &str, stock: Units, buckets: BucketNo, rules: &[&str]) -> Result<SaleId> {
        let sale = id.parse::<SaleId>()?;
        let rules = rules.iter().map(|rule| rule.parse()).collect::<Result<_>>()?;
        self.actor()
            .run_unconfirmed(Create { sale: sale.clone(), stock, buckets, rules }, OpId::random(), "a rehearsal")
            .await?;
        Ok(sale)
    }

    /// Waits until nothing is on its way to Redis or to the ledger.
    pub async fn settle(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            let snapshot = crate::observe::once(&self.stores, None).await;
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

    pub fn config_path(&self) -> PathBuf {
        self.folder.join(CONFIG)
    }

    /// The file appears whole, so that its presence can mean "ready".
    pub fn publish_config(&self) -> Result<()> {
        let draft = self.folder.join("stockroom.toml.new");
        fs::write(&draft, &self.config)?;
        Ok(fs::rename(draft, self.config_path())?)
    }

    /// Keeps the folder past the demo's end. Returns a config that names its ledger.
    pub fn preserve(&self) -> Result<PathBuf> {
        self.temporary.lock().take().map(TempDir::keep);
        fs::write(self.folder.join(AFTERWARDS), &self.config)?;
        Ok(self.folder.join(AFTERWARDS))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.stop.cancel();
        fs::remove_file(self.config_path()).ok();
    }
}
