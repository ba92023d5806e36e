//! What this machine keeps for when the ledger is down: records to merge later, and the last known team.

use std::{collections::HashMap, fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    admission::{Forbidden, Rulebook},
    append::Permit,
    author::Author,
    chain::{Draft, Record},
    entry::{Detail, Entry},
    log::Audit,
    operation::{Heading, Operation, fold},
};
use crate::{
    clients::file,
    config::{Config, state_folder, stores::DatabaseUrl},
    domain::{
        accountability::{
            lifecycle::{Event, Outcome},
            team::Team,
        },
        format,
        ids::OpId,
    },
};

const FORMAT_VERSION: u32 = 1;
const TEAM_FILE: &str = "team";

/// One attempt at an operation: a refusal, or an intent and perhaps its outcome.
#[derive(Serialize, Deserialize)]
struct Attempt {
    version: u32,
    drafts: Vec<Draft>,
}

impl Attempt {
    fn read(file: &[u8]) -> Result<Self> {
        format::check_json("it", file, FORMAT_VERSION)?;
        let attempt: Self = serde_json::from_slice(file)?;
        let opening = Entry::read(attempt.drafts.first().context("it is empty")?)?.event;
        ensure!(matches!(opening, Event::Spooled | Event::Refused), "it was not written for the spool");
        Ok(attempt)
    }

    fn name(&self) -> Result<String> {
        Ok(hex::encode(&Sha256::digest(serde_json::to_vec(&self.drafts.first())?)[..8]))
    }

    fn operation(&self) -> Operation {
        let record = |(seq, draft): (i64, &Draft)| Record { seq, draft: draft.clone(), ..Record::default() };
        fold(&(0..).zip(&self.drafts).map(record).collect::<Vec<Record>>()).pop().unwrap_or_default()
    }

    /// A copy with a new operation id. The signatures cover the old id, so they are removed.
    fn renamed(&self) -> Result<Self> {
        let op_id = format!("spooled-{}", self.name()?);
        let drafts = self.drafts.iter().map(|draft| Draft { op_id: op_id.clone(), ..draft.clone().unverified() });
        Ok(Self { drafts: drafts.collect(), ..*self })
    }

    /// Returns false if another operation holds its id.
    async fn merge(&self, audit: &Audit, rulebook: Rulebook) -> Result<bool> {
        let own = self.operation();
        let held = match own.outcome {
            Outcome::Refused => None,
            _ => audit.find(&own.heading.op_id.parse()?).await?,
        };
        let filed_already = match held {
            None => 0,
            Some(held) if held.heading.action != own.heading.action || held.detail.request != own.detail.request => {
                return Ok(false);
            }
            Some(held) if held.detail.spooled_at == own.detail.spooled_at => {
                if held.life.is_running() {
                    1
                } else {
                    self.drafts.len()
                }
            }
            // Its intent reached the log, and the answer was lost.
            Some(held)
                if held.life.is_running()
                    && held.outcome == Outcome::InDoubt
                    && held.heading.operator == own.heading.operator =>
            {
                1
            }
            Some(_) => return Ok(false),
        };
        for draft in self.drafts.iter().skip(filed_already) {
            audit.file_even_unverified(draft.clone(), rulebook).await?;
        }
        Ok(true)
    }
}

/// The action has happened, so it is recorded even if its author has lost their role since, or its id is taken.
async fn merge(audit: &Audit, file: &[u8], rulebook: Rulebook) -> Result<()> {
    let attempt = Attempt::read(file).map_err(Forbidden::because)?;
    let is_merged = attempt.merge(audit, rulebook).await? || attempt.renamed()?.merge(audit, rulebook).await?;
    if is_merged { Ok(()) } else { Err(Forbidden::because(anyhow!("its id is taken")).into()) }
}

/// Returns false for an attempt that the log refuses, so that it holds up no other.
async fn is_merged(audit: &Audit, bytes: &[u8], rulebook: Rulebook, name: &str) -> Result<bool> {
    match merge(audit, bytes, rulebook).await {
        Err(error) if error.is::<Forbidden>() => {
            tracing::warn!("the spooled audit record {name} stays where it is: {error}");
            Ok(false)
        }
        other => other.map(|()| true),
    }
}

/// A store that takes the attempts of a machine whose folder cannot be written.
#[async_trait]
pub trait SharedSpool: Send + Sync {
    async fn put(&self, name: &str, attempt: &[u8]) -> Result<()>;
    async fn all(&self) -> Result<HashMap<String, Vec<u8>>>;
    async fn take_out(&self, name: &str) -> Result<()>;
}

#[derive(Clone)]
pub struct Spool {
    folder: PathBuf,
    shared: Option<Arc<dyn SharedSpool>>,
}

impl Spool {
    /// Each ledger has its own folder, so that records never reach another's log.
    pub fn new(config: &Config, url: &DatabaseUrl, shared: Option<Arc<dyn SharedSpool>>) -> Self {
        Self {
            folder: config.audit.spool.clone().unwrap_or_else(|| state_folder().join("spool")).join(url.tag()),
            shared,
        }
    }

    fn write(&self, name: &str, content: &impl Serialize) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        let mut draft = file::Draft::holding(&self.folder.join(name), &serde_json::to_vec(content)?)?;
        draft.file().sync_all()?;
        draft.finish()
    }

    /// Writes an attempt's file, or replaces it with one that has the outcome too.
    pub async fn keep(&self, drafts: Vec<Draft>) -> Result<()> {
        let attempt = Attempt { version: FORMAT_VERSION, drafts };
        let name = attempt.name()?;
        let written = self.write(&format!("{name}.json"), &attempt);
        if let (Err(_), Some(shared)) = (&written, &self.shared)
            && shared.put(&name, &serde_json::to_vec(&attempt)?).await.is_ok()
        {
            return Ok(());
        }
        written.with_context(|| format!("cannot write to the audit spool {}", self.folder.display()))
    }

    /// Keeps an intent, and returns it with the permit that it gives.
    pub async fn begin(
        &self,
        author: &Author,
        heading: &Heading,
        detail: Detail,
        rulebook: Rulebook,
    ) -> Result<(Draft, Permit)> {
        let permit = Permit::new(author, heading, rulebook);
        let intent = permit.sign(&Entry::new(Event::Spooled, detail)).await?;
        self.keep(vec![intent.clone()]).await?;
        Ok((intent, permit))
    }

    pub async fn end(&self, intent: Draft, permit: Permit, entry: &Entry) -> Result<()> {
        self.keep(vec![intent, permit.sign(entry).await?]).await
    }

    /// The spooled files, oldest first.
    fn files(&self) -> Vec<PathBuf> {
        let listed = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|file| file.path());
        let mut files: Vec<PathBuf> =
            listed.filter(|path| path.extension().is_some_and(|ending| ending == "json")).collect();
        files.sort_by_cached_key(|path| (fs::metadata(path).and_then(|about| about.modified()).ok(), path.clone()));
        files
    }

    pub fn is_empty(&self) -> bool {
        self.files().is_empty()
    }

    /// The attempts in the shared store with their names, oldest first. There are none while it does not answer.
    pub async fn shared_attempts(&self) -> Vec<(String, Vec<u8>)> {
        let Some(shared) = &self.shared else { return Vec::new() };
        let mut attempts = Vec::from_iter(shared.all().await.unwrap_or_default());
        attempts.sort_by_cached_key(|(_, bytes)| Attempt::read(bytes).ok()?.operation().detail.spooled_at);
        attempts
    }

    pub async fn merge_shared(
        &self,
        attempts: Vec<(String, Vec<u8>)>,
        audit: &Audit,
        rulebook: Rulebook,
    ) -> Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        for (name, bytes) in attempts {
            if is_merged(audit, &bytes, rulebook, &name).await? {
                shared.take_out(&name).await?;
            }
        }
        Ok(())
    }

    /// The latest attempt with this id that is waiting here.
    pub fn find(&self, op_id: &OpId) -> Option<Operation> {
        let attempts = self.files().into_iter().rev().filter_map(|path| Attempt::read(&fs::read(path).ok()?).ok());
        let mut operations = attempts.map(|attempt| attempt.operation());
        operations.find(|found| found.heading.op_id == op_id.as_str() && found.outcome != Outcome::Refused)
    }

    /// `None` if this machine has never read the team.
    pub fn last_known_team(&self) -> Option<Team> {
        serde_json::from_slice(&fs::read(self.folder.join(TEAM_FILE)).ok()?).ok()
    }

    pub fn remember(&self, team: &Team) {
        if self.last_known_team().as_ref() != Some(team) {
            self.write(TEAM_FILE, team).ok();
        }
    }

    /// Moves what is waiting into the log, oldest first. An action that is merged twice counts once.
    pub async fn merge_into(&self, audit: &Audit, rulebook: Rulebook) -> Result<()> {
        for path in self.files() {
            // Another process may have merged it since the folder was listed.
            let Ok(bytes) = fs::read(&path) else { continue };
            if is_merged(audit, &bytes, rulebook, &path.display().to_string()).await? {
                fs::remove_file(&path).ok();
            }
        }
        Ok(())
    }
}
