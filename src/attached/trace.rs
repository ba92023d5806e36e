//! What each of an attached system's stores knows of one buyer.

use anyhow::Result;

use super::{
    AttachedStores,
    collect::now,
    model::{Aim, Key, canonical},
    shard::Access,
};
use crate::{
    config::attach::Identity,
    domain::{
        ids::{Buyer, SaleId},
        no_answer::NoAnswer,
        stock::{
            open_order::{OpenOrder, State},
            order::OrderStatus,
        },
        text::{
            self,
            language::{phrase, say, tr},
        },
        trace::Trace,
    },
};

/// What each store has for one buyer. A field is `None` if the config does not map it.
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

    /// Reads the stores in the sequence that an order moves through them, so that one in flight is not missed.
    pub async fn whereabouts(&self, id: &SaleId, buyer: &str) -> Result<Whereabouts> {
        let sale = match self.sale(id).await {
            Err(error) if error.is::<NoAnswer>() => self.last_listed(id),
            other => other?,
        };
        let config = &self.config;
        let mut in_redis = None;
        if config.redis.buyers.is_some() {
            let holds = async { Ok(!self.buyers_among(&sale, &[buyer]).await?.is_empty()) };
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

fn said<T>(found: &Option<Result<T>>, say: impl FnOnce(&T) -> String) -> String {
    match found {
        Some(Ok(found)) => say(found),
        Some(Err(error)) => format!("{error:#}"),
        None => tr!("not mapped"),
    }
}

fn known<T>(found: &Option<Result<T>>) -> Option<&T> {
    found.as_ref()?.as_ref().ok()
}

fn in_queue(order: Option<&OpenOrder>) -> String {
    match order.and_then(|order| Some((order.message.as_ref()?, order.state))) {
        Some((place, State::Unsent)) => tr!("{place} was deleted", place),
        Some((place, State::Lost | State::Returned)) => tr!("{place} is finished", place),
        Some((place, State::Held)) => tr!("{place} was given to a consumer", place),
        Some((place, State::Queued)) => tr!("{place} is waiting", place),
        None => tr!("no open message"),
    }
}

pub fn trace(sale: &SaleId, buyer: &Buyer, found: &Whereabouts) -> Trace {
    let order = found.order.as_ref().ok().and_then(Option::as_ref);
    let pending = Some(OrderStatus::Pending);
    let state = order.filter(|order| !order.has_row).map(|order| (order.state, order.message.is_some()));
    let (status, answer) = match (state, known(&found.has_row), known(&found.in_redis)) {
        (Some((State::Lost, _)), ..) => {
            (pending, tr!("The order was lost: the consumer finished its message, and left no row. Run reconcile."))
        }
        (Some((State::Unsent, _)), ..) => {
            (pending, tr!("The order was accepted, and has no row and no message. Run reconcile."))
        }
        (Some((State::Queued | State::Held, true)), ..) => {
            (pending, tr!("The order is accepted, and on its way to the ledger."))
        }
        (_, Some(true), _) => (Some(OrderStatus::Placed), tr!("The order is placed.")),
        (Some((State::Returned, _)), ..) => {
            (None, tr!("The shop turned the order down or deleted it, and its units are back in Redis."))
        }
        (_, Some(false), Some(true)) => {
            (pending, tr!("The order is accepted, and has no row. It may still be in a queue."))
        }
        (_, None, Some(true)) => (None, tr!("The order was accepted. The ledger cannot be read.")),
        (_, Some(false), Some(false)) if found.order.is_ok() || !found.follows_messages => {
            (None, tr!("No store has an order of this buyer."))
        }
        _ => (None, tr!("No order was found, but a store cannot be read.")),
    };
    let queue = match (&found.order, found.unseen) {
        (_, Some(unseen)) if !found.follows_messages => {
            tr!("{n} waiting, which cannot be read", n = text::count(unseen))
        }
        _ if !found.follows_messages => tr!("not mapped"),
        (Ok(_), _) => in_queue(order),
        (Err(error), _) => format!("{error:#}"),
    };
    Trace {
        sale: sale.clone(),
        buyer: buyer.clone(),
        bucket: 0,
        order_id: order.and_then(|order| order.order.as_ref()?.parse().ok()),
        status,
        answer,
        redis: said(
            &found.in_redis,
            |is_there| if *is_there { tr!("holds the buyer") } else { tr!("does not hold the buyer") },
        ),
        queue,
        queue_name: say(phrase!("queue")),
        ledger: said(&found.has_row, |has_row| if *has_row { tr!("has a row") } else { tr!("no row") }),
        orders: Vec::new(),
    }
}
