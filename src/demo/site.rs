//! What every demo needs: a folder, a Redis server, a SQLite ledger, and a config that names them.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::services::RedisServer;
use crate::{clients::redis::Link, config::file, records::recorder::rotated_path, system::Stores};

const CONFIG: &str = "stockroom.toml";
const LEDGER: &str = "ledger.db";
const RECORDING: &str = "demo.rec";
/// The config file for reading the ledger after the services have stopped.
const AFTERWARDS: &str = "after.toml";
pub const EVENT_FILE: &str = "demo-event.csv";
pub const RESTOCK_FILE: &str = "demo-restock.csv";
const LOCK: &str = "demo.lock";

pub struct Site {
    pub stores: Stores,
    pub redis: Mutex<RedisServer>,
    pub stop: CancellationToken,
    config: String,
    folder: PathBuf,
    _lock: File,
    temporary: Mutex<Option<TempDir>>,
}

/// Clears what an earlier demo left, and touches nothing in a folder that holds someone's own files.
fn claim(folder: &Path) -> Result<File> {
    let shown = folder.display();
    let was_demo = folder.join(LOCK).exists();
    let foreign = [CONFIG, LEDGER, RECORDING, AFTERWARDS, EVENT_FILE, RESTOCK_FILE]
        .into_iter()
        .find(|name| !was_demo && folder.join(name).exists());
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
    fs::remove_file(rotated_path(&folder.join(RECORDING))).ok();
    Ok(lock)
}

impl Site {
    /// `own` holds this demo's additions to the config.
    pub async fn start(folder: Option<PathBuf>, own: toml::Table) -> Result<Self> {
        let temporary = folder.is_none().then(|| TempDir::with_prefix("stockroom-demo-")).transpose()?;
        let folder = folder.or(temporary.as_ref().map(|temporary| temporary.path().to_owned())).unwrap_or_default();
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let folder = folder.canonicalize()?;
        let lock = claim(&folder)?;
        let redis = RedisServer::start(&folder)?;
        let path = |name: &str| folder.join(name).to_string_lossy().into_owned();
        let ledger_url =
            format!("sqlite://{}", path(LEDGER).replace('%', "%25").replace('?', "%3F").replace('#', "%23"));
        let redis_url = format!("redis://127.0.0.1:{}", redis.port);
        let spool = path("spool");
        let recording = path(RECORDING);
        let mut audit = toml::toml! { spool = spool };
        audit.extend(own.contains_key("attach").then(|| ("url".into(), ledger_url.clone().into())));
        let mut config = toml::toml! {
            [environment]
            name = "demo"
            [redis]
            url = redis_url
            [ledger]
            url = ledger_url
            [recorder]
            path = recording
        };
        config.extend(own.into_iter().chain([("audit".into(), audit.into())]));
        let config = config.to_string();
        let stores = Stores::new(file::parse(&config, CONFIG)?)?;
        let site = Self {
            stores,
            redis: Mutex::new(redis),
            stop: CancellationToken::new(),
            config,
            folder,
            _lock: lock,
            temporary: Mutex::new(temporary),
        };
        site.wait_for_redis().await.map(|()| site)
    }

    pub async fn wait_for_redis(&self) -> Result<()> {
        let started = Instant::now();
        let link = Link::new(&self.stores.config.redis.topology);
        while let Err(error) = link.query::<String>(&redis::cmd("PING")).await {
            ensure!(started.elapsed() < Duration::from_secs(10), "redis-server did not start: {error:#}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.join(CONFIG)
    }

    /// Writes the config atomically, so that its presence can mean "ready".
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

impl Drop for Site {
    fn drop(&mut self) {
        self.stop.cancel();
        fs::remove_file(self.config_path()).ok();
    }
}
