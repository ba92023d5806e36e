//! After Redis has lost data, gateways publish the orders that they accepted. No bucket is rebuilt before they have.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};

use crate::{
    domain::{
        Millis,
        ids::OpId,
        snapshot::process::{Process, Role, SILENT_AFTER},
        stock::bucket::SaleBooks,
        text::sentence::sentence,
    },
    native::NativeStores,
};

/// A gateway can get answers from the old primary for this long: until it has asked Sentinel, or a call has timed out.
const OLD_PRIMARY_ANSWERS_FOR: Millis = 2_500;
/// Every gateway that is running has reported to the new primary by then.
const ALL_REPORT_WITHIN: Duration = Duration::from_secs(3);
/// A gateway that works has made its last check within this time.
const CHECKS_WITHIN: Millis = 1_500;
const PATIENCE: Duration = Duration::from_secs(4);
const LEASE_TERM: Duration = Duration::from_secs(2);

impl NativeStores {
    /// Fails if a primary that held the sale is gone. Its buckets may then count units that buyers have.
    pub async fn check_primaries(&self, books: &SaleBooks) -> Result<()> {
        ensure!(
            !self.redis.primaries().await.is_ok_and(|present| books.lost_a_primary(&present)),
            sentence!("a Redis primary has changed, and {sale} is not reopened yet", sale = books.sale.id)
        );
        Ok(())
    }

    /// Only one operation at a time rebuilds buckets after a failover, so that a keeper and a person do not collide.
    pub async fn take_failover_lease(&self, op: &OpId) -> Result<bool> {
        self.redis.lease("failover", op.as_str(), LEASE_TERM).await
    }

    /// Waits for that lease, and holds it while `work` runs.
    pub(super) async fn with_failover_lease<T>(&self, op: &OpId, work: impl Future<Output = Result<T>>) -> Result<T> {
        while !self.take_failover_lease(op).await? {
            sleep(LEASE_TERM / 10).await;
        }
        let renew = async {
            loop {
                sleep(LEASE_TERM / 4).await;
                self.take_failover_lease(op).await.ok();
            }
        };
        tokio::select! { biased; result = work => result, never = renew => never }
    }

    /// Waits until every gateway has published what Redis lost. Returns the gateways that are silent, and cannot say.
    pub(super) async fn wait_for_gateways(&self, has_primary_changed: bool) -> Result<Vec<Process>> {
        if !has_primary_changed {
            return self.wait_for_checks(self.redis.now().await? - CHECKS_WITHIN, false).await;
        }
        // An operation on many sales waits only once.
        let (primaries, mut waited) = (self.redis.primaries().await?, self.waited_for_gateways.lock().await);
        if let Some((_, silent)) = waited.as_ref().filter(|(then, _)| *then == primaries) {
            return Ok(silent.clone());
        }
        let due = self.redis.now().await? + OLD_PRIMARY_ANSWERS_FOR;
        sleep(ALL_REPORT_WITHIN).await;
        let silent = self.wait_for_checks(due, true).await?;
        *waited = Some((primaries, silent.clone()));
        Ok(silent)
    }

    async fn wait_for_checks(&self, due: Millis, waits_for_silent: bool) -> Result<Vec<Process>> {
        let began = Instant::now();
        loop {
            let (processes, now) = (self.redis.processes().await?, self.redis.now().await?);
            let is_behind =
                |process: &Process| process.roles.contains(&Role::Gateway) && process.at - process.unchecked_ms < due;
            let (silent, busy): (Vec<Process>, Vec<Process>) =
                processes.into_iter().filter(is_behind).partition(|process| now - process.at >= SILENT_AFTER);
            let is_overdue = began.elapsed() >= PATIENCE;
            match busy.first() {
                Some(gateway) if is_overdue => bail!(sentence!(
                    "the gateway in {process} holds accepted orders that it cannot publish to Kafka",
                    process = gateway.name()
                )),
                None if is_overdue || silent.is_empty() || !waits_for_silent => return Ok(silent),
                _ => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}
