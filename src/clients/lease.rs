//! A lease is a Redis key that names its holder and expires. Pipeline roles and cures use leases as locks.

use std::{sync::LazyLock, time::Duration};

use anyhow::Result;
use redis::Script;

use super::redis::Link;

static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("../../lua/lease.lua")));

impl Link {
    /// Returns whether `holder` has the lease, which then lasts for `term`. A term of zero gives it up.
    /// Without `may_take`, a lease that has run out is not taken back.
    pub async fn lease(&self, key: &str, holder: &str, term: Duration, may_take: bool) -> Result<bool> {
        self.run(LEASE.key(key).arg(holder).arg(term.as_millis() as u64).arg(may_take)).await
    }
}
