//! The operator or keeper who runs an action: how they are identified, and how a refused action is recorded.

use std::{path::PathBuf, time::Duration};

use anyhow::{Error, Result, ensure};
use serde_json::json;
use tokio::time::timeout;

use super::{Instruction, RULEBOOK, Request, halts};
use crate::{
    domain::{
        accountability::{lifecycle::Event, team::Team},
        ids::OpId,
        no_answer::{NoAnswer, Store},
        text::sentence::sentence,
    },
    records::audit::{Author, Detail, Entry, Forbidden, Heading},
    system::Stores,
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

/// Runs `work` with a short timeout. Returns `None` if the ledger is down.
pub(super) async fn with_ledger_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
    match timeout(PATIENCE, work).await {
        Ok(Err(error)) if NoAnswer::is_from(Store::Ledger, &error) => Ok(None),
        Ok(other) => other.map(Some),
        Err(_) => Ok(None),
    }
}

impl Instruction {
    /// Runs `work`. Returns `None` if the ledger is down and this instruction can run without it.
    pub(super) async fn unless_down<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        if self.can_do_without_ledger() { with_ledger_timeout(work).await } else { work.await.map(Some) }
    }

    /// Builds the heading and detail for the first audit record of an operation.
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
    /// Signs with `key` if it is given, else with the key in the config, else through ssh-agent.
    pub fn new(stores: &Stores, read_only: bool, key: Option<PathBuf>) -> Self {
        let read_only = read_only || stores.config.environment.read_only;
        if read_only {
            stores.system.make_read_only();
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

    /// The cached team, for when the ledger is down. An empty one is ignored if the standby store shows an enrolment.
    pub(super) async fn last_known_team(&self) -> Option<Team> {
        let team = self.stores.spool.last_known_team()?;
        match self.stores.system.standby() {
            Some(standby) if !team.is_enrolled() && standby.has_enrolment().await.unwrap_or(false) => None,
            _ => Some(team),
        }
    }

    pub fn may_write(&self, instruction: &Instruction) -> Result<()> {
        let refusal = sentence!("{action} is refused in read-only mode", action = instruction.name());
        ensure!(!self.read_only || instruction.only_looks(), refusal);
        Ok(())
    }

    /// Records why an instruction was refused, and returns the cause.
    pub async fn refuse(&self, instruction: &Instruction, op: &OpId, reason: &str, cause: Error) -> Error {
        let stores = &self.stores;
        let (heading, detail) = instruction.opening(op, reason);
        let why = Forbidden::sentence_of(&cause);
        let entry = Entry::new(Event::Refused, detail.summarised(why));
        let record = async {
            let known = if NoAnswer::is_from(Store::Ledger, &cause) {
                None
            } else {
                with_ledger_timeout(stores.team()).await?
            };
            if known.is_some() {
                halts::restore_audit_log(stores).await.ok();
            }
            let team = known.clone().or_else(|| stores.spool.last_known_team()).unwrap_or_default();
            let signed = async { self.author(&team, None).await?.draft(&heading, &entry, String::new()).await };
            // Signing can fail too, because the key may be the reason for the refusal.
            let draft = match signed.await {
                Ok(draft) => draft,
                Err(_) => Author::login(&team).draft(&heading, &entry, String::new()).await?,
            };
            if known.is_none()
                || with_ledger_timeout(stores.audit.file_even_unverified(draft.clone(), RULEBOOK)).await?.is_none()
            {
                stores.spool.keep(vec![draft]).await?;
            }
            anyhow::Ok(())
        };
        record.await.ok();
        cause
    }
}
