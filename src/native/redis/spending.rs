//! The stream in which gateways share their rate limit usage. It can be lost.

use anyhow::Result;
use redis::{cmd, from_redis_value};

use super::SaleRedis;
use crate::domain::Millis;

const SPENDING: &str = "spending:1";
const KEPT_MS: Millis = 3_000;

/// The id of the last stream entry that a gateway has read.
pub struct SpendingCursor(String);

impl SpendingCursor {
    pub fn at(now: Millis) -> Self {
        Self(format!("{now}-0"))
    }

    fn millis(&self) -> Millis {
        self.0.split('-').next().and_then(|millis| millis.parse().ok()).unwrap_or(0)
    }
}

impl SaleRedis {
    /// Adds a gateway's own entry, and returns those of the others, in one round trip.
    pub async fn exchange_spending(
        &self,
        gateway: &str,
        own: Option<Vec<u8>>,
        after: SpendingCursor,
    ) -> Result<(SpendingCursor, Vec<Vec<u8>>)> {
        let mut commands = Vec::new();
        if let Some(own) = own {
            commands.push(
                cmd("XADD")
                    .arg(self.named(SPENDING))
                    .arg("MINID")
                    .arg((after.millis() - KEPT_MS).max(0))
                    .arg("*")
                    .arg(gateway)
                    .arg(own)
                    .take(),
            );
            commands.push(cmd("PEXPIRE").arg(self.named(SPENDING)).arg(KEPT_MS).take());
        }
        commands.push(cmd("XRANGE").arg(self.named(SPENDING)).arg(format!("({}", after.0)).arg("+").take());
        let mut answers = self.link.batch(commands).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
        let entries: Vec<(String, (String, Vec<u8>))> = from_redis_value(answers.pop().unwrap_or_default())?;
        let cursor = entries.last().map_or(after, |last| SpendingCursor(last.0.clone()));
        Ok((
            cursor,
            entries.into_iter().filter(|(_, (from, _))| from != gateway).map(|(_, (_, spent))| spent).collect(),
        ))
    }
}
