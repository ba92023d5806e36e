//! An attached system's order, from what each store knows of its buyer.

use anyhow::Result;

use super::Trace;
use crate::{
    attached::trace::{Sighting, Whereabouts},
    domain::{
        ids::{Buyer, SaleId},
        stock::order::OrderStatus,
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

fn in_queue(message: Option<&Sighting>) -> String {
    match message {
        Some(Sighting { place, is_gone: true, .. }) => tr!("{place} was deleted", place),
        Some(Sighting { place, is_finished: true, .. }) => tr!("{place} is finished", place),
        Some(Sighting { place, .. }) => tr!("{place} is waiting", place),
        None => tr!("no open message"),
    }
}

pub fn trace(sale: &SaleId, buyer: &Buyer, found: &Whereabouts) -> Trace {
    let message = known(&found.message).and_then(Option::as_ref);
    let sees_all_messages = found.unseen == Some(0) && !matches!(found.message, Some(Err(_)));
    let pending = Some(OrderStatus::Pending);
    let (status, answer) = match (known(&found.has_row), message, known(&found.in_redis)) {
        (Some(true), ..) => (Some(OrderStatus::Placed), tr!("The order is placed.")),
        (_, Some(Sighting { is_lost: true, is_gone: false, .. }), _) => {
            (pending, tr!("The order was lost: the consumer finished its message, and left no row. Run replay."))
        }
        (_, Some(Sighting { is_lost: false, .. }), _) => {
            (pending, tr!("The order is accepted, and on its way to the ledger."))
        }
        (Some(false), Some(_), _) | (Some(false), _, Some(true)) if sees_all_messages => {
            (pending, tr!("The order was accepted, and has no row and no message. Run reconcile."))
        }
        (Some(false), _, Some(true)) => {
            (pending, tr!("The order is accepted, and has no row. It may still be in a queue."))
        }
        (None, _, Some(true)) => (None, tr!("The order was accepted. The ledger cannot be read.")),
        (Some(false), None, Some(false)) => (None, tr!("No store has an order of this buyer.")),
        _ => (None, tr!("No order was found, but a store cannot be read.")),
    };
    let queue = match (&found.message, found.unseen) {
        (None, Some(unseen)) => tr!("{n} waiting, which cannot be read", n = text::count(unseen)),
        _ => said(&found.message, |message| in_queue(message.as_ref())),
    };
    Trace {
        sale: sale.clone(),
        buyer: buyer.clone(),
        bucket: 0,
        order_id: None,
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
