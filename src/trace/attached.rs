//! An attached system's order, from what each store knows of its buyer.

use anyhow::Result;

use super::Trace;
use crate::{
    attached::trace::Whereabouts,
    domain::{
        ids::{Buyer, SaleId},
        stock::{
            open_order::{OpenOrder, State},
            order::OrderStatus,
        },
        text::{
            self,
            language::{phrase, say, tr},
        },
    },
};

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
