//! Gives a ledger its identity, and stamps Redis with it.

use anyhow::{Context, Result, bail, ensure};

use super::NativeStores;
use crate::domain::{
    deployment::{Halt, Identity},
    snapshot::process::SILENT_AFTER,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The ledger keeps its identity, or gets its first.
    Own,
    /// A ledger that has none takes that of Redis or the topic.
    Join,
    /// The ledger is a copy, and Redis may be one too.
    NewIdentity,
}

impl NativeStores {
    fn fresh_identity(&self) -> Identity {
        Identity::random(
            self.config.environment.name.clone().unwrap_or_else(|| self.ledger.database.address.to_string()),
        )
    }

    /// A copy runs on other servers than those that the ledger remembers, and nobody serves from it.
    async fn is_redis_a_copy(&self) -> Result<bool> {
        let primaries = self.arbiter.primaries().await?;
        let is_same_server =
            self.ledger.sales().await?.values().any(|sale| sale.primaries.iter().any(|id| primaries.contains(id)));
        let now = self.arbiter.now().await?;
        Ok(!is_same_server && self.arbiter.processes().await?.iter().all(|process| now - process.at >= SILENT_AFTER))
    }

    async fn part_from(&self, original: &Identity, own: &Identity) -> Result<()> {
        let [in_redis, in_kafka] = self.owners();
        let foreign = |store: String, owner: Identity| Halt::Foreign { store, owner: Some(owner), own: own.clone() };
        if let Some(owner) = in_kafka {
            bail!(foreign(self.topic_name(), owner));
        }
        if let Some(owner) = in_redis {
            ensure!(owner.id == original.id && self.is_redis_a_copy().await?, foreign(self.redis_name(), owner));
            self.arbiter.remove_stamp().await?;
        }
        self.hear_redis().await
    }

    pub(super) async fn claim(&self, claim: Claim) -> Result<Identity> {
        tokio::join!(self.hear_redis(), self.hear_kafka()).0?;
        let before = self.ledger.head().await?.identity;
        let own = match claim {
            Claim::Own if !before.id.is_empty() => before.clone(),
            Claim::Own => self.fresh_identity(),
            Claim::Join => {
                let owner = self
                    .owners()
                    .into_iter()
                    .flatten()
                    .next()
                    .context("neither Redis nor the topic has an identity to join")?;
                ensure!(
                    before.id.is_empty() || before.id == owner.id,
                    "this ledger is {before}, and only one with no identity can join {owner}"
                );
                owner
            }
            Claim::NewIdentity => {
                let own = self.fresh_identity();
                self.part_from(&before, &own).await.map(|()| own)?
            }
        };
        let weighed = self.weigh(&own).await;
        match before.id.is_empty() {
            true => weighed.map_err(|error| {
                anyhow::anyhow!(
                    "{error:#} If this ledger is to replace that deployment's, run `stockroom init --join`."
                )
            })?,
            false => weighed?,
        }
        if own.id != before.id {
            self.ledger.set_identity(&before, &own).await?;
        }
        match self.attest().await? {
            Some(halt) if halt.is_foreign() => bail!(halt),
            _ => self.identity().await,
        }
    }
}
