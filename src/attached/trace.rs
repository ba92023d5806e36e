//! What each of an attached system's stores knows of one buyer.

use anyhow::Result;

use super::{AttachedStores, figures::Listed, orders::journal::State};
use crate::domain::ids::SaleId;

/// What the config does not map is `None`.
pub struct Whereabouts {
    pub in_redis: Option<Result<bool>>,
    /// The buyer's message that has no row, if there is one.
    pub message: Option<Result<Option<Sighting>>>,
    pub has_row: Option<Result<bool>>,
    /// Messages in the queues that are not followed, any of which may be the buyer's.
    pub unseen: Option<i64>,
}

pub struct Sighting {
    pub place: String,
    pub is_finished: bool,
    pub is_lost: bool,
    pub is_gone: bool,
}

impl AttachedStores {
    async fn sighting(&self, sale: &Listed, buyer: &str) -> Result<Option<Sighting>> {
        self.lost_orders(sale).await?;
        let follower = self.follower.lock().await;
        let messages =
            follower.journal.each().filter(|(.., open)| open.order.sale == sale.id && open.order.buyer == buyer);
        Ok(messages.min_by_key(|(.., open)| (open.state == State::Lost, open.is_gone)).map(
            |(queue, partition, offset, open)| Sighting {
                place: [self.config.queues[queue].name.as_str(), partition, &offset.to_string()]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<&str>>()
                    .join(" "),
                is_finished: matches!(open.state, State::Finished { .. } | State::Lost),
                is_lost: open.state == State::Lost,
                is_gone: open.is_gone,
            },
        ))
    }

    /// Reads the stores in the order that an order passes them, so that one on its way is not missed.
    pub async fn whereabouts(&self, id: &SaleId, buyer: &str) -> Result<Whereabouts> {
        let sale = match self.sale(id).await {
            Err(error) if error.is::<crate::domain::no_answer::NoAnswer>() => Listed::unlisted(id),
            other => other?,
        };
        let config = &self.config;
        let mut found = Whereabouts { in_redis: None, message: None, has_row: None, unseen: None };
        if config.redis.buyers.is_some() {
            found.in_redis = Some(
                async { Ok(!self.redis.buyers_among(&self.buyer_keys(&sale).await?, &[buyer]).await?.is_empty()) }
                    .await,
            );
        }
        if config.follows_messages() {
            found.message = Some(self.sighting(&sale, buyer).await);
        }
        let queues = self.queues(None).await;
        found.unseen = self
            .unfollowed(&queues)
            .map(|(view, _)| view.backlog())
            .sum::<Option<i64>>()
            .filter(|_| !queues.is_empty());
        if config.ledger.placed.is_some() || config.ledger.buyers.is_some() {
            found.has_row = Some(self.rows_among(&sale, &[buyer]).await.map(|rows| !rows.is_empty()));
        }
        Ok(found)
    }
}
