//! One operator or the keeper at the start of the action path: who they are to the team, and how a refusal is recorded.

use std::{path::PathBuf, time::Duration};

use anyhow::{Error, Result, ensure};
use serde_json::json;
use tokio::time::timeout;

use super::{Instruction, RULEBOOK, Request};
use crate::{
    audit::{Author, Detail, Entry, Forbidden, Heading},
    domain::{
        accountability::{lifecycle::Event, team::Team},
        ids::OpId,
        no_answer::{NoAnswer, Store},
        text::sentence::sentence,
    },
    stores::{Stores, System},
};

/// How long an urgent action or a refusal waits for the ledger before it goes ahead without it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Actor {
    pub stores: Stores,
    pub read_only: bool,
    key: Option<PathBuf>,
    is_keeper: bool,
}

/// `None` if the ledger is down.
pub(super) async fn briefly<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    match timeout(PATIENCE, work).await {
        Ok(Err(error)) if NoAnswer::is_from(Store::Ledger, &error) => Ok(None),
        Ok(other) => other.map(Some),
        Err(_) => Ok(None),
    }
}

impl Instruction {
    /// `None` if the ledger is down and this can do without it.
    pub(super) async fn unless_down<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        if self.can_do_without_ledger() { briefly(work).await } else { work.await.map(Some) }
    }

    /// What any record that opens an operation says of it.
    pub(super) fn opening(&self, op: &OpId, reason: &str) -> (Heading, Detail) {
        let (sale, sales) = match self.sales() {
            [] => (None, None),
            [only] => (Some(only.to_string()), None),
            several => (None, Some(several.to_vec())),
        };
        let heading = Heading {
            action: self.name().into(),
            sale,
            op_id: op.to_string(),
            reason: reason.into(),
            ..Heading::default()
        };
        (heading, Detail { request: Some(json!(self)), sales, ..Detail::default() })
    }
}

impl Actor {
    /// Without `key`, the config's is used, and without that, ssh-agent.
    pub fn new(stores: &Stores, read_only: bool, key: Option<PathBuf>) -> Self {
        let read_only = read_only || stores.config.environment.read_only;
        if let (System::Attached(attached), true) = (&stores.system, read_only) {
            attached.write_nothing();
        }
        Self { stores: stores.clone(), read_only, key: key.or(stores.config.audit.key.clone()), is_keeper: false }
    }

    pub fn of_keeper(stores: &Stores) -> Self {
        Self { stores: stores.clone(), read_only: false, key: None, is_keeper: true }
    }

    /// The first admin acts with the key that they enrol, which proves that they hold it.
    pub async fn author(&self, team: &Team, instruction: Option<&Instruction>) -> Result<Author> {
        let members = match instruction {
            _ if self.is_keeper => return Ok(Author::system()),
            Some(Instruction::Action(Request::Enrol(founder))) if !team.is_enrolled() => {
                std::slice::from_ref(&founder.0)
            }
            _ => &team.members,
        };
        Ok(Author::among(members, self.key.as_ref()).await?.unwrap_or_else(|| Author::login(team)))
    }

    /// For when the ledger is down. Having once seen nobody enrolled is no knowledge if somebody has been since.
    pub(super) async fn last_known_team(&self) -> Option<Team> {
        let team = self.stores.spool.last_known_team()?;
        match &self.stores.system {
            System::Native(native) if !team.is_enrolled() && native.arbiter.has_enrolment().await.unwrap_or(false) => {
                None
            }
            _ => Some(team),
        }
    }

    pub fn may_write(&self, instruction: &Instruction) -> Result<()> {
        let refusal = sentence!("{action} is refused in read-only mode", action = instruction.name());
        ensure!(!self.read_only || instruction.only_looks(), refusal);
        Ok(())
    }

    /// Records why an instruction was turned down, and hands the cause back.
    pub async fn refuse(&self, instruction: &Instruction, op: &OpId, reason: &str, cause: Error) -> Error {
        let stores = &self.stores;
        let (heading, detail) = instruction.opening(op, reason);
        let why = Forbidden::sentence_of(&cause);
        let entry = Entry::new(Event::Refused, detail.summarised(why));
        let record = async {
            let known = if NoAnswer::is_from(Store::Ledger, &cause) { None } else { briefly(stores.team()).await? };
            let team = known.clone().or_else(|| stores.spool.last_known_team()).unwrap_or_default();
            let signed = async { self.author(&team, None).await?.draft(&heading, &entry, String::new()).await };
            // The cause may be the key itself.
            let draft = match signed.await {
                Ok(draft) => draft,
                Err(_) => Author::login(&team).draft(&heading, &entry, String::new()).await?,
            };
            if known.is_none() || briefly(stores.audit.file_even_unverified(draft.clone(), RULEBOOK)).await?.is_none() {
                stores.spool.keep(vec![draft])?;
            }
            anyhow::Ok(())
        };
        record.await.ok();
        cause
    }
}
