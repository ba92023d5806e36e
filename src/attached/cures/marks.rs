//! Clears the shop's own marks: a freed buyer's, the sold-out flag, and the consumer's guard against repeats.

use std::sync::LazyLock;

use anyhow::Result;
use redis::Script;

use super::counter::PRELUDE;
use crate::{
    attached::{
        AttachedStores,
        figures::Listed,
        model::{Freed, Key, Resend, observation::Collection},
        redis::Location,
        shard::Access,
        spots::Owner,
    },
    config::attach::Identity,
};

static COUNT_DOWN: LazyLock<Script> =
    LazyLock::new(|| Script::new(&[PRELUDE, include_str!("../../../lua/attached_count_down.lua")].concat()));

impl AttachedStores {
    /// Clears the sold-out flag if it keeps stock from buyers. Returns whether it did.
    pub(super) async fn clear_sold_out(&self, sale: &Listed) -> Result<bool> {
        let Some(place) = &self.config.redis.sold_out else { return Ok(false) };
        if self.sale_in_redis(sale).await?.behind_flag() == 0 {
            return Ok(false);
        }
        self.redis.clear(&self.spot(place, sale, 0)?).await.map(|()| true)
    }

    pub(super) async fn clear_guards(&self, sale: &Listed, order: &Resend) -> Result<()> {
        let sales: Vec<Listed> =
            order.other_sales.iter().map(|id| self.last_listed(id)).chain([sale.clone()]).collect();
        let [id, buyer] = [&order.id, &order.buyer].map(|name| name.as_deref().unwrap_or_default());
        let owners: Vec<Owner<'_>> = sales.iter().map(|sale| Owner { order: id, buyer, ..Owner::of(sale) }).collect();
        for place in &self.config.redis.clear_before_replay {
            self.detect_form_of(place, &owners).await?;
            for owner in &owners {
                self.redis.clear(&self.spot_of(place, *owner)?).await?;
            }
        }
        Ok(())
    }

    /// The places that may count a buyer's orders: their own key, or their field in a hash.
    async fn counters_of(&self, sale: &Listed, keys: &[Location], buyer: &str) -> Result<Vec<Location>> {
        if let Some(place) = self.config.redis.key_for_each_buyer() {
            return Ok(self.own_keys(place, sale, &[buyer]).await?.1);
        }
        let mut counters = Vec::new();
        for key in keys {
            if self.redis.collection(key).await? == Some(Collection::Hash) {
                counters.push(Location { field: Some(buyer.into()), ..key.clone() });
            }
        }
        Ok(counters)
    }

    /// Lets the buyers of freed orders order again. A buyer who has other orders stays in Redis, with a lower count.
    pub(super) async fn free_buyers(&self, sale: &Listed, freed: &[Freed]) -> Result<()> {
        let keys = self.buyer_keys(sale).await?;
        let own_key = self.config.redis.key_for_each_buyer();
        let mut gone: Vec<&str> = freed.iter().filter_map(|freed| freed.buyer.as_deref()).collect();
        if own_key.is_some() && self.config.placed_by() == Some(Identity::Order) {
            let asked = gone.iter().map(|buyer| Key::Buyer(buyer.to_string())).collect();
            let rows = self.rows(sale, asked, Access::Read).await?.counts;
            gone.retain(|buyer| rows[&Key::Buyer(buyer.to_string())] == 0);
        }
        gone.sort_unstable();
        for order in freed {
            let stays = order.buyer.as_deref().filter(|buyer| gone.binary_search(buyer).is_err());
            let Some(buyer) = stays.or(order.repeat_buyer.as_deref()) else { continue };
            for counter in self.counters_of(sale, &keys, buyer).await? {
                let mut call = COUNT_DOWN.key(counter.key_bytes());
                let once = format!("free:{}:{}:{}:{}", sale.id, order.name, order.slot.1, order.accepted_at);
                call.key(counter.beside("op", &once));
                self.redis
                    .link
                    .run::<i64>(call.arg(counter.field_bytes().unwrap_or_default()).arg(order.units))
                    .await?;
            }
        }
        let Some(place) = own_key else { return self.redis.remove_buyers(&keys, &gone).await };
        for spot in self.own_keys(place, sale, &gone).await?.1 {
            self.redis.clear(&spot).await?;
        }
        Ok(())
    }
}
