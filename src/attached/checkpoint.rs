//! What this machine remembers of an attached system between runs. It can be lost: everything in it can be read again.

use std::{io::Write, path::PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::config::{Config, attach::Attach, state_folder};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    state: T,
}

pub struct Checkpoints {
    folder: PathBuf,
}

impl Checkpoints {
    /// Other stores or other mappings get another folder.
    pub fn new(config: &Config, attach: &Attach) -> Self {
        let redis: Vec<String> = config.redis.topology.urls().iter().map(|url| url.address()).collect();
        let shards: Vec<String> = config.ledger.all().iter().map(|shard| shard.tag()).collect();
        let rocketmq = config.rocketmq.as_ref().map(|rocketmq| &rocketmq.name_servers);
        let rabbitmq = config.rabbitmq.as_ref().map(|rabbitmq| rabbitmq.url.address());
        let mappings = (&attach.queues, &attach.ledger.placed, &attach.sales);
        let identity = format!("{:?}", (redis, shards, &config.kafka.brokers, rocketmq, rabbitmq, mappings));
        Self {
            folder: attach
                .checkpoints
                .clone()
                .unwrap_or_else(|| state_folder().join("checkpoints"))
                .join(hex::encode(&Sha256::digest(identity)[..8])),
        }
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let stored: Stored<T> = serde_json::from_slice(&std::fs::read(self.folder.join(name)).ok()?).ok()?;
        (stored.version == FORMAT_VERSION).then_some(stored.state)
    }

    /// Whole or not at all, as several processes may keep the same one.
    pub fn keep(&self, name: &str, state: &impl Serialize) {
        let write = || {
            std::fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&Stored { version: FORMAT_VERSION, state })?)?;
            anyhow::Ok(file.persist(self.folder.join(name))?)
        };
        if let Err(error) = write() {
            tracing::debug!("cannot keep a checkpoint in {}: {error}", self.folder.display());
        }
    }
}
