//! Stops a sale by the application's own switch, or else by parking its stock in a key beside it. Either is one write
//! per key, in Redis alone, so it outlasts a crash and works while the team's database is down.

use anyhow::{Context, Result, bail, ensure};

use super::counter::Move;
use crate::{
    attached::{
        AttachedStores,
        figures::{Figures, InRedis, Listed},
    },
    domain::{
        BucketNo, Units,
        accountability::preview::Preview,
        ids::{OpId, SaleId},
        no_answer::NoAnswer,
        sale::{Phase, no_such_sale},
        text::{self, sentence::sentence},
    },
};

pub struct Switchable {
    pub sale: Listed,
    redis: InRedis,
}

impl Switchable {
    pub fn must_switch(&self, paused: bool) -> bool {
        match paused {
            true => self.redis.phase() != Phase::Paused,
            false => self.redis.is_switched_off == Some(true) || self.redis.parked().is_some(),
        }
    }
}

impl AttachedStores {
    /// All sales, if none is named.
    pub async fn switchable(&self, named: &[SaleId]) -> Result<Vec<Switchable>> {
        let mut sales = match self.sales().await {
            Err(error) if error.is::<NoAnswer>() && !named.is_empty() => named.iter().map(Listed::unlisted).collect(),
            other => other?,
        };
        sales.retain(|sale| named.is_empty() || named.contains(&sale.id));
        if let Some(missing) = named.iter().find(|id| sales.iter().all(|sale| sale.id != **id)) {
            bail!(no_such_sale(missing));
        }
        let in_redis = self.in_redis(&sales).await?;
        let mut found: Vec<Switchable> =
            sales.into_iter().zip(in_redis).map(|(sale, redis)| Switchable { sale, redis }).collect();
        // One whose stock is not in Redis yet has nothing to park.
        found.retain(|one| {
            !named.is_empty() || self.config.redis.pause.is_some() || one.redis.buckets.iter().any(Result::is_ok)
        });
        Ok(found)
    }

    pub fn preview_switch(&self, sales: &[Switchable], paused: bool, mut preview: Preview) -> Result<Preview> {
        let parks = self.config.redis.pause.is_none();
        for Switchable { sale, redis } in sales {
            let [before, after] = if paused { [Phase::Open, Phase::Paused] } else { [Phase::Paused, Phase::Open] };
            preview = preview.change(sale.id.as_str(), before.name(), after.name());
            if parks {
                self.counter(sale, 0)
                    .context(sentence!("a pause needs [attach.redis] pause, or stock that can be parked"))?;
                let on_sale: Units = (0..redis.buckets.len())
                    .map(|bucket| redis.on_sale(bucket).map(|units| units.max(0)))
                    .sum::<Result<_, _>>()?;
                let parked = redis.parked().unwrap_or(0);
                preview = preview.count(sentence!("parked"), Some(parked), if paused { on_sale } else { -parked });
            }
        }
        let note = sentence!(
            "The stock moves to a key of Stockroom's, and buyers are told that it is sold out. If the application caches that, clear it after the resume."
        );
        Ok(preview.note_if(parks && !sales.is_empty(), note))
    }

    /// How many parked units may go on sale. An application that has reloaded its stock since holds them already.
    async fn room_to_unpark(&self, Switchable { sale, redis }: &Switchable) -> Result<Units> {
        let on_sale: Units = (0..redis.buckets.len()).map(|bucket| redis.on_sale(bucket).unwrap_or(0).max(0)).sum();
        if let Ok(Some((excess, _))) = self.excess_now(sale).await {
            return Ok((redis.parked().unwrap_or(0) - excess).max(0));
        }
        let sql = self.in_sql(sale).await.ok();
        let left = Figures { redis: Some(redis), sql: sql.as_ref(), queues: &[] }.sample().ledger_left();
        ensure!(
            left.is_some() || on_sale == 0 || !self.config.has_ledger_stock(),
            sentence!(
                "{units} came on sale during the pause, and the ledger cannot say whether the parked ones are among them",
                units = text::units(on_sale)
            )
        );
        Ok(left.map_or(crate::domain::limits::UNITS, |left| (left - on_sale).max(0)))
    }

    /// Returns the parked units that were dropped, because the ledger does not have them.
    pub async fn switch(&self, one: &Switchable, paused: bool) -> Result<Units> {
        let Switchable { sale, redis } = one;
        if let Some((spot, switch)) = self.switch_spot(sale).zip(self.config.redis.pause.as_ref()) {
            let value = if paused { Some(&switch.value) } else { switch.off.as_ref() };
            self.redis.write(&spot, value.map(ToString::to_string)).await?;
            if paused || redis.parked().is_none() {
                return Ok(0);
            }
        }
        let mut room = if paused { 0 } else { self.room_to_unpark(one).await? };
        let mut unparked = 0;
        for bucket in 0..redis.buckets.len() as BucketNo {
            let change = if paused { Move::Park } else { Move::Unpark(room) };
            let moved = self.counter(sale, bucket)?.apply(&self.redis, change, &OpId::random()).await?;
            room -= moved;
            unparked += moved;
        }
        Ok(if paused || room > 0 { 0 } else { (redis.parked().unwrap_or(0) - unparked).max(0) })
    }
}
