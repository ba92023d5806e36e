//! Sets up a deployment, or upgrades one. Nothing is changed until the stores are known to belong together.

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::OptionFuture;

use super::{NativeStores, ledger::Ledger};
use crate::{
    capabilities::Guarded,
    clients::sql::{Database, unless_not_set_up},
    domain::{
        deployment::{Halt, Identity},
        ids::SaleId,
        snapshot::process::SILENT_AFTER,
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    /// The ledger keeps its identity, or gets a new one if it has none.
    Own,
    /// A ledger with no identity takes the one stored in Redis or the topic.
    Join,
    /// The ledger is a copy and gets a new identity. Redis may be a copy too.
    NewIdentity,
}

pub struct Ready {
    pub identity: Identity,
    /// Why the topic could not be stamped. Sales still run, with one check fewer.
    pub unstamped: Option<anyhow::Error>,
    /// The number of partitions in the journal topic.
    pub partitions: usize,
    /// Why the topic of changes could not be made. Sales run without it, and the ledger keeps its messages.
    pub without_changes: Option<anyhow::Error>,
}

impl NativeStores {
    fn fresh_identity(&self) -> Identity {
        Identity::random(
            self.config.environment.name.clone().unwrap_or_else(|| self.ledger.database.address.to_string()),
        )
    }

    /// Redis is a copy if none of its primaries is recorded in the ledger and no live process uses it.
    async fn is_redis_a_copy(&self) -> Result<bool> {
        let primaries = self.redis.primaries().await?;
        let is_same_server =
            self.ledger.sales().await?.values().any(|sale| sale.primaries.iter().any(|id| primaries.contains(id)));
        let now = self.redis.now().await?;
        Ok(!is_same_server && self.redis.processes().await?.iter().all(|process| now - process.at >= SILENT_AFTER))
    }

    /// A copy may take a new identity only if it shares no store with its original.
    async fn check_is_apart(&self, original: &Identity, own: &Identity) -> Result<()> {
        let [in_redis, in_kafka] = self.owners();
        let foreign = |store: String, owner: Identity| Halt::Foreign { store, owner: Some(owner), own: own.clone() };
        if let Some(owner) = in_kafka {
            bail!(foreign(self.topic_name(), owner));
        }
        if let Some(owner) = in_redis {
            ensure!(owner.id == original.id && self.is_redis_a_copy().await?, foreign(self.redis_name(), owner));
        }
        Ok(())
    }

    /// Format 1 stored no stamp in Redis. Such a Redis belongs to this ledger if they have a sale in common.
    async fn check_unstamped_redis(&self, ledger: &Ledger, own: &Identity) -> Result<()> {
        let sales = if self.owners()[0].is_none() { self.redis.registered_sales().await? } else { Vec::new() };
        let ids: Vec<SaleId> = sales.into_iter().map(|sale| sale.id).collect();
        let is_ours = ids.is_empty() || !unless_not_set_up(ledger.rules_of(&ids).await)?.is_empty();
        ensure!(is_ours, Halt::Foreign { store: self.redis_name(), owner: None, own: own.clone() });
        Ok(())
    }

    /// Returns the identity that the ledger is to have, or fails if a store is another deployment's. It only reads.
    async fn choose_identity(&self, claim: Claim, ledger: &Ledger, before: &Identity) -> Result<Identity> {
        let own = match claim {
            Claim::Own if !before.id.is_empty() => before.clone(),
            Claim::Own | Claim::NewIdentity => self.fresh_identity(),
            Claim::Join => {
                let owner = self.owners().into_iter().flatten().next();
                let owner = owner.context("neither Redis nor the topic has an identity to join")?;
                ensure!(
                    before.id.is_empty() || before.id == owner.id,
                    "this ledger is {before}, and only one with no identity can join {owner}"
                );
                owner
            }
        };
        match claim {
            Claim::NewIdentity => self.check_is_apart(before, &own).await?,
            _ => self.check_owners(&own).map_err(|error| with_advice(error, before))?,
        }
        self.check_unstamped_redis(ledger, &own).await.map_err(|error| with_advice(error, before))?;
        Ok(own)
    }

    /// Creates or migrates the tables and the topics, and stamps all three stores.
    pub async fn init(&self, claim: Claim) -> Result<Ready> {
        tokio::join!(self.read_redis_stamp(), self.read_kafka_stamps()).0?;
        let ledger = Ledger::new(Database::new(&self.config.own_database()?, true)?);
        let before = unless_not_set_up(ledger.stored_identity().await)?;
        let own = self.choose_identity(claim, &ledger, &before).await?;

        ledger.database.migrate().await?;
        ledger.backfill_changes().await?;
        if claim == Claim::NewIdentity {
            self.redis.remove_stamp().await?;
            self.redis.remove_audit_copy().await?;
            self.read_redis_stamp().await?;
        }
        if own.id != before.id {
            self.ledger.set_identity(&before, &own).await?;
        }
        if let Some(halt) = self.check_and_stamp().await?.filter(Halt::is_foreign) {
            bail!(halt);
        }
        self.copy_audit_log().await?;
        let of_changes = OptionFuture::from(self.queue.of_changes().map(async |queue| queue.create_topic().await));
        let (journal, changes) = tokio::join!(self.queue.create_topic(), of_changes);
        Ok(Ready {
            identity: self.identity().await?,
            partitions: journal?,
            unstamped: self.write_topic_stamp().await.err().filter(|error| !error.is::<Halt>()),
            without_changes: changes.and_then(Result::err),
        })
    }
}

fn with_advice(error: anyhow::Error, before: &Identity) -> anyhow::Error {
    match before.id.is_empty() && error.is::<Halt>() {
        true => anyhow!("{error:#} If this ledger is to replace that deployment's, run `stockroom init --join`."),
        false => error,
    }
}
