//! The keeper's watch over the Redis primaries. When one has changed, one keeper runs `reopen`.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use super::{actor::Actor, kinds::Reopen};
use crate::{
    clients::routine::FailureLog,
    domain::{ids::OpId, snapshot::process::REOPENING},
    native::NativeStores,
};

const LOOK_EVERY: Duration = Duration::from_millis(400);
/// While the primaries stay the same, the ledger is compared with them only this often.
const COMPARE_EVERY: Duration = Duration::from_secs(30);
/// The wait after a failure doubles up to this, because each attempt adds to the audit log.
const LONGEST_REST: Duration = Duration::from_secs(30);

struct Lookout<'a> {
    actor: &'a Actor,
    stores: &'a NativeStores,
    /// The primaries that every sale was last found to know, and when.
    known: Option<(Vec<String>, Instant)>,
}

impl Lookout<'_> {
    /// Returns false if a store does not answer, which other work reports.
    async fn is_needed(&mut self) -> bool {
        let Ok(present) = self.stores.redis.primaries().await else { return false };
        if self.known.as_ref().is_some_and(|(known, at)| *known == present && at.elapsed() < COMPARE_EVERY) {
            return false;
        }
        let Ok(lost) = self.stores.ledger.sales_that_lost_a_primary(&present).await else { return false };
        self.known = lost.is_empty().then(|| (present, Instant::now()));
        !lost.is_empty()
    }

    async fn reopen_if_needed(&mut self) -> Result<()> {
        let op = OpId::random();
        if self.stores.halt().is_none() && self.is_needed().await && self.stores.take_failover_lease(&op).await? {
            let receipt = self.actor.run_unconfirmed(Reopen {}, op, "a Redis primary changed").await?;
            tracing::info!("{}", receipt.done.summary);
        }
        Ok(())
    }
}

pub async fn run(actor: &Actor, stores: &NativeStores) {
    let mut lookout = Lookout { actor, stores, known: None };
    let mut failure_log = FailureLog::new(REOPENING);
    let mut rest = LOOK_EVERY;
    loop {
        rest = match failure_log.note(lookout.reopen_if_needed().await) {
            Some(()) => LOOK_EVERY,
            None => (rest * 2).min(LONGEST_REST),
        };
        sleep(rest).await;
    }
}
