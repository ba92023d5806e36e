//! Stops a sale by the application's own switch, or else by parking its stock in a key beside it. Either is one write
//! per key, in Redis alone, so it outlasts a crash and works while the team's database is down.

use super::{counter::Move, lease::Lease};
use crate::{
    attached::{
        AttachedStores,
        collect::now,
        figures::{InRedis, Listed},
        model::{Aim, Model, notes::Event},
    },
    capabilities::{
        cures::{Pausable, Switched},
        prelude::*,
    },
    domain::{
        no_answer::NoAnswer,
        sale::{Phase, no_such_sale},
    },
};

struct Switchable {
    sale: Listed,
    redis: InRedis,
    /// The notes say that Stockroom paused the sale and has not resumed it, whatever Redis holds now.
    was_paused: bool,
}

impl Switchable {
    fn must_switch(&self, paused: bool) -> bool {
        match paused {
            true => self.redis.phase() != Phase::Paused,
            false => {
                let is_stopped = self.redis.is_switched_off == Some(true) || self.redis.behind_flag() > 0;
                is_stopped || self.redis.parked().is_some() || self.was_paused
            }
        }
    }
}

impl AttachedStores {
    /// Returns the sales that a pause or a resume would change. An empty `named` means all sales.
    async fn switchable(&self, named: &[SaleId], paused: bool) -> Result<Vec<Switchable>> {
        let mut sales = match self.sales().await {
            Err(error) if error.is::<NoAnswer>() && !named.is_empty() => {
                named.iter().map(|id| self.last_listed(id)).collect()
            }
            other => other?,
        };
        sales.retain(|sale| named.is_empty() || named.contains(&sale.id));
        if let Some(missing) = named.iter().find(|id| sales.iter().all(|sale| sale.id != **id)) {
            bail!(no_such_sale(missing));
        }
        let in_redis = self.in_redis(&sales).await?;
        if !paused {
            self.sync_notes().await;
        }
        let switchable = |(sale, redis): (Listed, InRedis)| Switchable {
            was_paused: self.model.lock().is_paused(&sale.id),
            sale,
            redis,
        };
        let mut found: Vec<Switchable> = sales.into_iter().zip(in_redis).map(switchable).collect();
        // A sale whose stock is not in Redis yet has nothing to park.
        found.retain(|one| {
            !named.is_empty() || self.config.redis.pause.is_some() || one.redis.buckets.iter().any(Result::is_ok)
        });
        found.retain(|one| one.must_switch(paused));
        Ok(found)
    }

    fn preview_switch(&self, sales: &[Switchable], paused: bool, mut preview: Preview) -> Result<Preview> {
        let parks = self.config.redis.pause.is_none();
        for Switchable { sale, redis, .. } in sales {
            let [before, after] = if paused { [Phase::Open, Phase::Paused] } else { [Phase::Paused, Phase::Open] };
            preview = preview.change(sale.id.as_str(), before.name(), after.name());
            if parks {
                self.counter(sale, 0)
                    .context(sentence!("a pause needs [attach.redis] pause, or stock that can be parked"))?;
                let on_sale: Units = (0..redis.buckets.len())
                    .filter(|bucket| paused || redis.is_missing.get(*bucket) != Some(&true))
                    .map(|bucket| redis.on_sale(bucket).map(|units| units.max(0)))
                    .sum::<Result<_, _>>()?;
                let parked = redis.parked().unwrap_or(0);
                preview = preview.count(sentence!("parked"), Some(parked), if paused { on_sale } else { -parked });
            }
        }
        let promise = match (paused, parks) {
            (true, true) => sentence!(
                "The stock moves to a key of Stockroom's, and buyers are told that it is sold out. That holds only until the shop reloads Redis or returns a unit to it. The alert pause_broken says if it does not hold."
            ),
            (true, false) => sentence!(
                "This writes the shop's own switch, and holds only if the shop obeys it. The alert pause_broken says if it does not hold."
            ),
            (false, _) if self.config.redis.sold_out.is_some() => sentence!("The shop's sold-out flag is cleared too."),
            (false, _) => sentence!(
                "If the shop has cached \"sold out\" meanwhile, it will not sell until that is cleared. The alert not_selling says so."
            ),
        };
        Ok(preview.note_if(!sales.is_empty(), promise))
    }

    /// How many parked units may go on sale. An application that has reloaded its stock since holds them already.
    async fn room_to_unpark(&self, Switchable { sale, redis, .. }: &Switchable, is_examined: bool) -> Result<Units> {
        let on_sale: Units = (0..redis.buckets.len()).map(|bucket| redis.on_sale(bucket).unwrap_or(0).max(0)).sum();
        if let Some(excess) = self.model.lock().latest_excess(&sale.id).filter(|_| is_examined) {
            return Ok((redis.parked().unwrap_or(0) - excess).max(0));
        }
        let left = self.in_sql(sale).await.ok().and_then(|sql| sql.observed(Some(redis)).left());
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
    async fn switch_one(&self, one: &Switchable, paused: bool, is_examined: bool) -> Result<Units> {
        let Switchable { sale, redis, .. } = one;
        if let Some(switch) = &self.config.redis.pause {
            let spot = self.spot(&switch.place(), sale, 0)?;
            let value = if paused { Some(&switch.value) } else { switch.off.as_ref() };
            self.redis.write(&spot, value.map(ToString::to_string)).await?;
            if paused {
                return Ok(0);
            }
        }
        if !paused && redis.parked().is_none() {
            return Ok(0);
        }
        if !paused && redis.is_missing.contains(&true) {
            self.create_counters(sale).await?;
        }
        let mut room = if paused { 0 } else { self.room_to_unpark(one, is_examined).await? };
        let mut unparked = 0;
        for bucket in 0..redis.buckets.len() as BucketNo {
            let change = if paused { Move::Park } else { Move::Unpark(room) };
            let moved = self.counter(sale, bucket)?.apply(&self.redis, change, &OpId::random()).await?;
            room -= moved;
            unparked += moved;
        }
        Ok(if paused || room > 0 { 0 } else { (redis.parked().unwrap_or(0) - unparked).max(0) })
    }

    /// Pauses or resumes each sale. If one fails the others are still tried, unless the lease has expired.
    async fn switch_each(&self, named: &[SaleId], paused: bool, lease: Option<&Lease>) -> Result<Switched> {
        let sales = self.switchable(named, paused).await?;
        let parked: Vec<SaleId> =
            sales.iter().filter(|one| !paused && one.redis.parked().is_some()).map(|one| one.sale.id.clone()).collect();
        let aim = if self.config.follows_messages() { Aim::Verdict } else { Aim::Audit };
        let is_read = |model: &Model, _: &_| model.has_caught_up();
        let is_examined =
            !parked.is_empty() && self.collect_until(&parked, aim, self.deadline(), is_read).await.is_ok();
        let began_at = now();
        let mut switched = Switched::default();
        for one in sales {
            if let Some(Err(error)) = lease.map(Lease::check) {
                switched.failure.get_or_insert(error);
                break;
            }
            let switch = async {
                let dropped = self.switch_one(&one, paused, is_examined).await?;
                if !paused {
                    self.clear_sold_out(&one.sale).await?;
                }
                anyhow::Ok(dropped)
            };
            match switch.await {
                Ok(dropped) => {
                    switched.dropped += dropped;
                    switched.sales.push(one.sale.id);
                }
                Err(error) => drop(switched.failure.get_or_insert(error)),
            }
        }
        let (at, event) = if paused { (now(), Event::Paused) } else { (began_at, Event::Resumed) };
        self.note(&switched.sales, at, &event).await;
        Ok(switched)
    }
}

#[async_trait]
impl Pausable for AttachedStores {
    async fn plan_switch(
        &self,
        named: &[SaleId],
        paused: bool,
        _: bool,
        preview: Preview,
    ) -> Result<(Vec<SaleId>, Preview)> {
        let changing = self.switchable(named, paused).await?;
        let preview = self.preview_switch(&changing, paused, preview)?;
        Ok((changing.into_iter().map(|one| one.sale.id).collect(), preview))
    }

    /// A pause is safe while another cure runs, so only a resume waits for the lease.
    async fn switch(&self, named: &[SaleId], paused: bool, _: &Work<'_>) -> Result<Switched> {
        match paused {
            true => self.switch_each(named, true, None).await,
            false => self.leased(named, async |lease| self.switch_each(named, false, Some(lease)).await).await,
        }
    }
}
