//! Takes an archived sale out of Redis.

use anyhow::Result;
use redis::{Cmd, cmd};

use crate::{
    domain::sale::Sale,
    native::redis::{SaleRedis, scripts},
};

impl SaleRedis {
    /// Builds commands that cover all of a sale's keys, one command per cluster hash slot.
    fn on_every_key(&self, command: &str, sale: &Sale) -> Vec<Cmd> {
        let buckets =
            sale.keys().map(|bucket| cmd(command).arg(&scripts::PARTS.map(|part| self.key(&bucket, part))).take());
        buckets.chain([cmd(command).arg(self.funnel_key(&sale.id)).take()]).collect()
    }

    async fn count_all(&self, commands: Vec<Cmd>) -> Result<i64> {
        self.link.batch(commands).await?.into_iter().map(|answer| Ok(redis::from_redis_value::<i64>(answer?)?)).sum()
    }

    pub async fn holds_any_of(&self, sale: &Sale) -> Result<bool> {
        let mut commands = self.on_every_key("EXISTS", sale);
        commands.push(cmd("HEXISTS").arg(self.named(scripts::REGISTRY)).arg(sale.id.as_str()).take());
        Ok(self.count_all(commands).await? > 0)
    }

    pub async fn remove(&self, sale: &Sale) -> Result<()> {
        self.unregister(&sale.id).await?;
        self.announcing([&sale.id], self.count_all(self.on_every_key("UNLINK", sale))).await.map(drop)
    }
}
