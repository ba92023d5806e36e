//! Audit records that wait in local files while the ledger is down, to be merged when it is back.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Audit, Heading, Outcome};
use crate::config::{Config, stores::DatabaseUrl};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Spooled {
    version: u32,
    heading: Heading,
    intent: Value,
    outcome: Option<(Outcome, Value)>,
}

#[derive(Clone)]
pub struct Spool {
    folder: PathBuf,
}

fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

impl Spool {
    /// Each ledger has its own folder, so that records never reach another's log.
    pub fn new(config: &Config, url: &DatabaseUrl) -> Self {
        let usual = || dirs::state_dir().or_else(dirs::data_local_dir).unwrap_or_default().join("stockroom/spool");
        let url = &url.0;
        let database = url::Url::parse(url.expose()).map(|url| url.path().to_owned()).unwrap_or_default();
        Self { folder: config.audit.spool.clone().unwrap_or_else(usual).join(short_hash(&(url.address() + &database))) }
    }

    /// Writes an operation's file, or replaces it with one that has the outcome.
    pub fn keep(&self, heading: &Heading, intent: &Value, outcome: Option<(Outcome, Value)>) -> Result<()> {
        let mut intent = intent.clone();
        intent["spooled_at"] = json!(chrono::Utc::now());
        let spooled = Spooled { version: FORMAT_VERSION, heading: heading.clone(), intent, outcome };
        let write = || -> Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(&spooled)?)?;
            file.as_file().sync_all()?;
            file.persist(self.folder.join(short_hash(&heading.op_id)).with_extension("json"))?;
            Ok(())
        };
        write().with_context(|| format!("cannot write to the audit spool {}", self.folder.display()))
    }

    /// Moves what is waiting into the log, oldest first. Doing so twice adds nothing.
    pub async fn merge_into(&self, audit: &Audit) -> Result<()> {
        let Ok(listing) = fs::read_dir(&self.folder) else { return Ok(()) };
        let files = listing.flatten().filter(|file| file.path().extension().is_some_and(|ending| ending == "json"));
        let mut files: Vec<_> =
            files.map(|file| (file.metadata().and_then(|m| m.modified()).ok(), file.path())).collect();
        files.sort();
        for (_, path) in files {
            // Another process may have merged it since the folder was listed.
            let Ok(bytes) = fs::read(&path) else { continue };
            let Ok(Spooled { heading, intent, outcome, .. }) = serde_json::from_slice(&bytes) else {
                tracing::warn!("the spooled audit record {} cannot be read, and stays where it is", path.display());
                continue;
            };
            match outcome {
                Some((Outcome::Refused, detail)) => audit.refuse(&heading, &detail).await?,
                Some((outcome, detail)) => {
                    let seq = audit.intend(&heading, intent).await?.seq;
                    audit.conclude(&heading, seq, outcome, &detail).await?;
                }
                None => drop(audit.intend(&heading, intent).await?),
            }
            fs::remove_file(&path).ok();
        }
        Ok(())
    }
}
