//! Where one operator acts: who they are to the team, and how their refusals are recorded.

use std::{path::PathBuf, time::Duration};

use anyhow::{Error, Result, ensure};
use serde_json::json;
use tokio::time::timeout;

use super::request::Request;
use crate::{
    audit::{Author, Event, Heading},
    domain::{accountability::team::Team, ids::OpId, text::language::tr},
    sql::Unreachable,
    stores::Stores,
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
        Ok(Err(error)) if error.is::<Unreachable>() => Ok(None),
        Ok(other) => other.map(Some),
        Err(_) => Ok(None),
    }
}

pub(super) fn heading(request: &Request, op: &OpId, reason: &str) -> Heading {
    let action = request.name().into();
    let sale = request.sale().map(ToString::to_string);
    Heading { action, sale, op_id: op.to_string(), reason: reason.into(), ..Heading::default() }
}

impl Actor {
    /// Without `key`, the config's is used, and without that, ssh-agent.
    pub fn new(stores: &Stores, read_only: bool, key: Option<PathBuf>) -> Self {
        let config = &stores.config;
        let stores = stores.clone();
        let read_only = read_only || config.environment.read_only;
        let key = key.or(config.audit.key.clone());
        Self { stores, read_only, key, is_keeper: false }
    }

    pub fn of_keeper(stores: &Stores) -> Self {
        Self { stores: stores.clone(), read_only: false, key: None, is_keeper: true }
    }

    /// The first admin acts with the key that they enrol, which proves that they hold it.
    pub async fn author(&self, team: &Team, request: Option<&Request>) -> Result<Author> {
        let members = match request {
            _ if self.is_keeper => return Ok(Author::system()),
            Some(Request::Member(founder)) if !team.is_enrolled() => std::slice::from_ref(founder),
            _ => &team.members,
        };
        Ok(Author::among(members, self.key.as_ref()).await?.unwrap_or_else(|| Author::login(team)))
    }

    pub fn may_write(&self, request: &Request) -> Result<()> {
        let refusal = tr!("{action} is refused in read-only mode", action = request.name());
        ensure!(!self.read_only || request.only_looks(), refusal);
        Ok(())
    }

    /// Records why a request was turned down, and hands the cause back.
    pub async fn refuse(&self, request: &Request, op: &OpId, reason: &str, cause: Error) -> Error {
        let stores = &self.stores;
        let heading = heading(request, op, reason);
        let detail = json!({ "request": request, "summary": format!("{cause:#}") });
        let record = async {
            let known = if cause.is::<Unreachable>() { None } else { briefly(stores.team()).await? };
            let team = known.clone().unwrap_or_else(|| stores.spool.last_known_team());
            let sign = |author: Author| {
                let heading = &heading;
                let detail = &detail;
                async move { author.draft(heading, Event::Refused, detail, String::new()).await }
            };
            // The cause may be the key itself.
            let draft = match async { sign(self.author(&team, None).await?).await }.await {
                Ok(draft) => draft,
                Err(_) => sign(Author::login(&team)).await?,
            };
            if known.is_none() || briefly(stores.audit.file_even_unverified(draft.clone())).await?.is_none() {
                stores.spool.keep(vec![draft.clone()])?;
            }
            anyhow::Ok(())
        };
        record.await.ok();
        cause
    }
}
