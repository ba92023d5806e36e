//! What each of an attached system's stores knows of one buyer.

use anyhow::Result;

use super::{
    AttachedStores,
    collect::now,
    figures::Listed,
    model::{Aim, Key, canonical},
    shard::Access,
};
use crate::{
    config::attach::Identity,
    domain::{ids::SaleId, no_answer::NoAnswer, stock::open_order::OpenOrder},
};

/// What the config does not map is `None`.
pub struct Whereabouts {
    pub in_redis: Option<Result<bool>>,
    /// The worst of the buyer's orders that are not placed, if they have one.
    pub order: Result<Option<OpenOrder>>,
    pub follows_messages: bool,
    pub has_row: Option<Result<bool>>,
    /// Messages in the queues that are not followed, any of which may be the buyer's.
    pub unseen: Option<i64>,
}

impl AttachedStores {
    async fn open_order(&self, id: &SaleId, buyer: &str) -> Result<Option<OpenOrder>> {
        self.examine(std::slice::from_ref(id), Aim::Audit, self.deadline()).await?;
        let is_theirs = |order: &OpenOrder| order.buyer.as_deref().map(canonical) == Some(canonical(buyer));
        Ok(self.model.lock().orders(id, now()).into_iter().find(is_theirs))
    }

    /// Reads the stores in the order that an order passes them, so that one on its way is not missed.
    pub async fn whereabouts(&self, id: &SaleId, buyer: &str) -> Result<Whereabouts> {
        let sale = match self.sale(id).await {
            Err(error) if error.is::<NoAnswer>() => Listed::unlisted(id),
            other => other?,
        };
        let config = &self.config;
        let mut in_redis = None;
        if config.redis.buyers.is_some() {
            let holds =
                async { Ok(!self.redis.buyers_among(&self.buyer_keys(&sale).await?, &[buyer]).await?.is_empty()) };
            in_redis = Some(holds.await);
        }
        let order = self.open_order(id, buyer).await;
        let queues = self.queues(None).await;
        let unfollowed = queues.iter().zip(&config.queues).filter(|(_, queue)| queue.followed().is_none());
        let unseen = unfollowed.map(|(view, _)| view.backlog()).sum::<Option<i64>>().filter(|_| !queues.is_empty());
        let mut has_row = None;
        if config.placed_by() == Some(Identity::Buyer) || config.ledger.buyers.is_some() {
            let rows = self.rows(&sale, vec![Key::Buyer(buyer.into())], Access::Read).await;
            has_row = Some(rows.map(|rows| rows.counts.values().any(|count| *count > 0)));
        }
        Ok(Whereabouts { in_redis, order, follows_messages: config.follows_messages(), has_row, unseen })
    }
}
