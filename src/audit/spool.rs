//! What this machine keeps for when the ledger is down: records to merge later, and the last known team.

use std::{fs, io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{chain::Draft, log::Audit, warden::Forbidden};
use crate::{
    config::{Config, state_folder, stores::DatabaseUrl},
    domain::accountability::team::Team,
};

const FORMAT_VERSION: u32 = 1;
const TEAM_FILE: &str = "team";

/// One attempt at an operation.
#[derive(Serialize, Deserialize)]
struct Spooled {
    version: u32,
    drafts: Vec<Draft>,
}

#[derive(Clone)]
pub struct Spool {
    folder: PathBuf,
}

/// The action has happened, so it is recorded even if its author has lost their role since.
async fn merge(audit: &Audit, file: &[u8]) -> Result<()> {
    let Spooled { version, drafts } = serde_json::from_slice(file).map_err(|error| Forbidden(error.to_string()))?;
    let unknown = Forbidden(format!("it has format version {version}, and this build reads {FORMAT_VERSION}"));
    ensure!(version == FORMAT_VERSION, unknown);
    for draft in drafts {
        audit.file_even_unverified(draft).await?;
    }
    Ok(())
}

impl Spool {
    /// Each ledger has its own folder, so that records never reach another's log.
    pub fn new(config: &Config, url: &DatabaseUrl) -> Self {
        Self { folder: config.audit.spool.clone().unwrap_or_else(|| state_folder().join("spool")).join(url.tag()) }
    }

    fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&serde_json::to_vec(content)?)?;
        file.as_file().sync_all()?;
        file.persist(self.folder.join(name))?;
        Ok(())
    }

    /// Writes an attempt's file, or replaces it with one that has the outcome too. A repeat gets a file of its own.
    pub fn keep(&self, drafts: Vec<Draft>) -> Result<()> {
        let name = hex::encode(&Sha256::digest(serde_json::to_vec(&drafts.first())?)[..8]) + ".json";
        let written = self.write(&name, &Spooled { version: FORMAT_VERSION, drafts });
        written.with_context(|| format!("cannot write to the audit spool {}", self.folder.display()))
    }

    pub fn last_known_team(&self) -> Team {
        let stored = fs::read(self.folder.join(TEAM_FILE)).ok();
        stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    pub fn remember(&self, team: &Team) {
        if self.last_known_team() != *team {
            self.write(TEAM_FILE, team).ok();
        }
    }

    /// Moves what is waiting into the log, oldest first. An action that is merged twice counts once.
    pub async fn merge_into(&self, audit: &Audit) -> Result<()> {
        let Ok(listing) = fs::read_dir(&self.folder) else { return Ok(()) };
        let files = listing.flatten().filter(|file| file.path().extension().is_some_and(|ending| ending == "json"));
        let mut files: Vec<_> =
            files.map(|file| (file.metadata().and_then(|m| m.modified()).ok(), file.path())).collect();
        files.sort();
        for (_, path) in files {
            // Another process may have merged it since the folder was listed.
            let Ok(bytes) = fs::read(&path) else { continue };
            match merge(audit, &bytes).await {
                Ok(()) => drop(fs::remove_file(&path)),
                Err(error) if error.is::<Forbidden>() => {
                    tracing::warn!("the spooled audit record {} stays where it is: {error}", path.display())
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
