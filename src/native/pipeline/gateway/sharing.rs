//! Syncs rate limit usage with the other gateways. If there are none, it only checks periodically for new ones.

use anyhow::Result;

use super::limiter::{Limiter, SYNC_EVERY, Spending};
use crate::{
    clients::routine::FailureLog,
    domain::{
        snapshot::process::{Process, Role, SILENT_AFTER},
        text::language::phrase,
    },
    native::redis::{SaleRedis, SpendingCursor},
};

const COUNT_EVERY: u32 = 5;

struct Sharing<'a> {
    redis: &'a SaleRedis,
    limiter: &'a Limiter,
    id: &'a str,
    /// The position in the usage stream, or `None` if there are no other gateways.
    cursor: Option<SpendingCursor>,
}

impl Sharing<'_> {
    async fn count_gateways(&mut self) -> Result<()> {
        let processes = self.redis.processes().await?;
        let latest = processes.iter().map(|process| process.at).max().unwrap_or(0);
        let is_other = |process: &&Process| {
            process.id != self.id && process.roles.contains(&Role::Gateway) && latest - process.at < SILENT_AFTER
        };
        let others = processes.iter().filter(is_other).count();
        self.limiter.share_among(others + 1);
        self.cursor = (others > 0).then(|| self.cursor.take().unwrap_or(SpendingCursor::at(latest)));
        Ok(())
    }

    async fn round(&mut self, counts: bool) -> Result<()> {
        let spent = self.limiter.tell(self.limiter.now());
        if counts {
            self.count_gateways().await?;
        }
        let Some(cursor) = self.cursor.take() else { return Ok(()) };
        let own = (!spent.is_empty()).then(|| postcard::to_allocvec(&spent)).transpose()?;
        let (cursor, heard) = self.redis.exchange_spending(self.id, own, cursor).await?;
        self.cursor = Some(cursor);
        for spending in heard.iter().filter_map(|bytes| postcard::from_bytes::<Spending>(bytes).ok()) {
            self.limiter.hear(&spending, self.limiter.now());
        }
        Ok(())
    }
}

pub async fn run(redis: &SaleRedis, limiter: &Limiter, id: &str) {
    let mut sharing = Sharing { redis, limiter, id, cursor: None };
    let mut failure_log = FailureLog::new(phrase!("sharing the rate limits"));
    for round in (0..COUNT_EVERY).cycle() {
        failure_log.note(sharing.round(round == 0).await);
        tokio::time::sleep(SYNC_EVERY).await;
    }
}
