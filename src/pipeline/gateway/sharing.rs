//! Keeps this gateway's rate limits in step with the other gateways'. Alone, it only looks now and then for company.

use anyhow::Result;

use super::limiter::{HEAR_EVERY, Limiter, Spending};
use crate::{
    arbiter::{Arbiter, SpendingCursor},
    domain::snapshot::process::{Process, Role, SILENT_AFTER},
    domain::text::language::phrase,
    pipeline::routine::Trouble,
};

const COUNT_EVERY: u32 = 5;

struct Sharing<'a> {
    arbiter: &'a Arbiter,
    limiter: &'a Limiter,
    id: &'a str,
    /// While there are others.
    cursor: Option<SpendingCursor>,
}

impl Sharing<'_> {
    async fn count_gateways(&mut self) -> Result<()> {
        let processes = self.arbiter.processes().await?;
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
        let (cursor, heard) = self.arbiter.exchange_spending(self.id, own, cursor).await?;
        self.cursor = Some(cursor);
        for spending in heard.iter().filter_map(|bytes| postcard::from_bytes::<Spending>(bytes).ok()) {
            self.limiter.hear(&spending, self.limiter.now());
        }
        Ok(())
    }
}

pub async fn run(arbiter: &Arbiter, limiter: &Limiter, id: &str) {
    let mut sharing = Sharing { arbiter, limiter, id, cursor: None };
    let mut trouble = Trouble::new(phrase!("sharing the rate limits"));
    for round in (0..COUNT_EVERY).cycle() {
        trouble.note(sharing.round(round == 0).await);
        tokio::time::sleep(HEAR_EVERY).await;
    }
}
