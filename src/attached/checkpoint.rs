//! What this machine remembers of an attached system between runs. It can be lost: everything in it can be read again.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{
    clients::file::Draft,
    config::{
        Config,
        attach::{Attach, OrderFields, Queue},
        state_folder,
    },
    domain::format,
};

/// A file's name, and the version of its format.
pub type File = (&'static str, u32);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    state: T,
}

pub struct Checkpoints {
    folder: PathBuf,
}

/// The settings that decide which orders a queue holds. Their `Debug` text names the folder, so it must stay stable.
struct Mapping<'a>(&'a Queue);

impl std::fmt::Debug for Mapping<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Queue { broker, name, group, is_dead_letters, order, tags, .. } = self.0;
        write!(
            f,
            "Queue {{ broker: {broker:?}, name: {name:?}, group: {group:?}, is_dead_letters: {is_dead_letters}, order: "
        )?;
        let Some(order @ OrderFields { id, sale, buyer, units, .. }) = order else { return f.write_str("None }") };
        let [sale, buyer] = [sale, buyer].map(|path| path.as_deref().unwrap_or_default());
        write!(f, "Some(OrderFields {{ sale: {sale:?}, buyer: {buyer:?}, units: {units:?} }}) }}")?;
        if !order.matches.is_empty() || order.pattern.is_some() {
            write!(f, "{:?}", (&order.matches, order.pattern.as_ref().map(|pattern| pattern.0.as_str())))?;
        }
        match (id, order.wanted(), tags) {
            (None, conditions, tags) if conditions.is_empty() && tags.is_empty() => Ok(()),
            further => write!(f, "{further:?}"),
        }
    }
}

impl Checkpoints {
    /// A config with different stores or mappings gets a different folder.
    pub fn new(config: &Config, attach: &Attach) -> Self {
        let redis: Vec<String> = config.redis.topology.urls().iter().map(|url| url.address()).collect();
        let shards: Vec<String> = config.ledger.all().iter().map(|shard| shard.tag()).collect();
        let rocketmq = config.rocketmq.as_ref().map(|rocketmq| &rocketmq.name_servers);
        let rabbitmq = config.rabbitmq.as_ref().map(|rabbitmq| rabbitmq.url.address());
        let queues: Vec<Mapping<'_>> = attach.queues.iter().map(Mapping).collect();
        let mappings = (queues, &attach.ledger.placed, &attach.sales);
        let identity = format!("{:?}", (redis, shards, &config.kafka.brokers, rocketmq, rabbitmq, mappings));
        Self {
            folder: attach
                .checkpoints
                .clone()
                .unwrap_or_else(|| state_folder().join("checkpoints"))
                .join(hex::encode(&Sha256::digest(identity)[..8])),
        }
    }

    /// Fails if a newer Stockroom wrote the file. Overwriting it could lose orders whose messages are gone.
    pub fn check_format(&self, (name, version): File) -> Result<()> {
        let path = self.folder.join(name);
        format::check_json(
            &format!("the checkpoint {}", path.display()),
            &std::fs::read(&path).unwrap_or_default(),
            version,
        )
    }

    pub fn load<T: DeserializeOwned>(&self, (name, version): File) -> Option<T> {
        let stored: Stored<T> = serde_json::from_slice(&std::fs::read(self.folder.join(name)).ok()?).ok()?;
        (stored.version == version).then_some(stored.state)
    }

    /// Writes the file atomically, because several processes may write the same checkpoint.
    pub fn keep(&self, (name, version): File, state: &impl Serialize) {
        let write = || {
            std::fs::create_dir_all(&self.folder)?;
            Draft::holding(&self.folder.join(name), &serde_json::to_vec(&Stored { version, state })?)?.finish()
        };
        if let Err(error) = write() {
            tracing::debug!("cannot keep a checkpoint in {}: {error}", self.folder.display());
        }
    }
}
