//! A sale's orders that are not placed, each with its evidence and with what a cure would do for it.

use std::{collections::HashMap, sync::Arc};

use super::{
    Model,
    holds::{HeldBack, Scope},
    observation::{Position, Purpose},
    order::{Copy, Fate, Order, Stage},
};
use crate::domain::{
    Millis,
    ids::SaleId,
    sorting::CollectOrdered,
    stock::open_order::{OpenOrder, ReadAt, Remedy, State},
    text,
};

/// What one cure would do with each order that it considers, by the order's name.
#[derive(Default)]
struct Verdicts(HashMap<String, Result<Remedy, Arc<str>>>);

impl Verdicts {
    fn of(remedy: Remedy, cured: impl Iterator<Item = String>, held: Vec<HeldBack>) -> Self {
        let mut verdicts: HashMap<_, _> = cured.map(|name| (name, Ok(remedy))).collect();
        for HeldBack { names, why, .. } in held {
            let why: Arc<str> = why.to_string().into();
            verdicts.extend(names.into_iter().map(|name| (name, Err(why.clone()))));
        }
        Self(verdicts)
    }
}

impl Model {
    fn state(&self, order: &Order) -> Option<State> {
        let stages = || order.copies.iter().map(|copy| copy.stage);
        let is_held = stages().any(|stage| matches!(stage, Stage::Held(_)));
        Some(match () {
            () if order.is_lost() && self.resendable(order).is_some() => State::Lost,
            () if order.is_lost() => State::Unsent,
            () if order.fate == Fate::SeemsReturned => State::Returned,
            () if is_held => State::Held,
            // With SQL first or a repeat buyer, an order can have a row while its message is still undelivered.
            () if order.is_placed() => stages().any(|stage| stage == Stage::Undelivered).then_some(State::Queued)?,
            () if order.copies.iter().any(Copy::is_moving) => State::Queued,
            () if order.copies.is_empty() || !order.is_finished() => State::Queued,
            () => State::Held,
        })
    }

    fn open(&self, id: &SaleId) -> impl Iterator<Item = (&Order, State)> {
        self.sales.get(id).into_iter().flat_map(|sale| {
            let open = sale.orders.values().filter_map(|order| Some((order, self.state(order)?)));
            open.chain(sale.returned.values().map(|order| (order, State::Returned)))
        })
    }

    fn place_of(&self, copy: &Copy) -> String {
        let Position { queue, partition, offset } = self.queues.position(copy);
        let parts = [self.shop.queues[queue].name.clone(), partition, offset.to_string()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<String>>().join(" ")
    }

    fn list(&self, id: &SaleId, now: Millis, advise: impl Fn(&Order, &mut OpenOrder)) -> Vec<OpenOrder> {
        let mut listed = Vec::new();
        for (order, state) in self.open(id) {
            let mut one = OpenOrder {
                order: order.id.clone(),
                sale: id.clone(),
                buyer: order.buyer.clone(),
                units: order.units,
                state,
                age_ms: (now - order.accepted_at).max(0),
                has_row: order.is_placed(),
                deliveries: order.copies.iter().filter_map(|copy| copy.delivery()).map(|delivery| delivery.count).max(),
                message: order.copies.last().map(|copy| self.place_of(copy)),
                in_redis: order.is_in_redis(),
                read_at: ReadAt {
                    redis: order.marker.map(|(_, at)| text::time(at)),
                    queue: self.read_at.filter(|_| self.shop.follows_messages()).map(text::time),
                    ledger: order.has_row.map(|_| text::time(order.looked_up_at)),
                },
                remedy: None,
                held_back: None,
            };
            advise(order, &mut one);
            // Without an id, each waiting message of a buyer may be an order.
            let is_waiting = |copy: &&Copy| !copy.is_finished() && self.queues.purpose(copy) == Purpose::Delivery;
            let messages = if order.id.is_none() { order.copies.iter().filter(is_waiting).count() } else { 1 };
            listed.extend(std::iter::repeat_n(one, messages.max(1)));
        }
        OpenOrder::sort(&mut listed);
        listed
    }

    /// The orders that are not placed, worst first, without advice.
    pub fn orders(&self, id: &SaleId, now: Millis) -> Vec<OpenOrder> {
        self.list(id, now, |_, _| {})
    }

    /// Like `orders`, with the advice that the banner gives: replay a lost order once, and free one that cannot be sent.
    pub fn advised_orders(&self, id: &SaleId, now: Millis) -> Vec<OpenOrder> {
        let Some(sale) = self.sales.get(id) else { return Vec::new() };
        let is_for_replay = |order: &Order| self.resendable(order).is_some() && !self.was_resent(order);
        let names = |for_replay: bool| -> Scope {
            let lost = sale.orders.values().filter(|order| order.is_lost() && is_for_replay(order) == for_replay);
            Scope { orders: lost.map(|order| order.name().into()).collect_ordered(), frees: true, ..Scope::default() }
        };
        let replay = Some(names(true)).filter(|scope| !scope.orders.is_empty()).map(|scope| {
            let replay = self.plan_replay(id, &scope, now);
            Verdicts::of(Remedy::Replay, replay.send.into_iter().map(|resend| resend.name), replay.held)
        });
        let free = Some(names(false)).filter(|scope| !scope.orders.is_empty() && self.shop.can_repair).map(|scope| {
            let mut repair = self.plan_repair(id, &scope, now);
            // A repair that can judge nothing names no order.
            repair
                .held
                .iter_mut()
                .filter(|held| held.names.is_empty() && repair.free.is_empty())
                .take(1)
                .for_each(|held| held.names = scope.orders.iter().cloned().collect());
            Verdicts::of(Remedy::Free, repair.free.into_iter().map(|freed| freed.name), repair.held)
        });
        let stuck = self.stuck(sale).into_iter().filter(|_| self.shop.can_repair).map(|(order, _)| order.name().into());
        let acknowledge = Some(Verdicts::of(Remedy::Repair, stuck, Vec::new()));
        self.list(id, now, |order, listed| {
            let verdicts = match order.is_lost() {
                true if is_for_replay(order) => &replay,
                true => &free,
                false => &acknowledge,
            };
            match verdicts.as_ref().and_then(|verdicts| verdicts.0.get(order.name())) {
                Some(Ok(remedy)) => listed.remedy = Some(*remedy),
                Some(Err(why)) => listed.held_back = Some(why.clone()),
                None => {}
            }
        })
    }

    /// Where a message of a listed order is, and its digest, if the queue should still hold one.
    pub fn message_of(&self, listed: &OpenOrder) -> Option<(Position, u32)> {
        let is_it = |(order, state): &(&Order, State)| order.name() == listed.name() && *state == listed.state;
        let (order, _) = self.open(&listed.sale).max_by_key(|found| (is_it(found), found.0.name() == listed.name()))?;
        let copy = order.copies.iter().rfind(|copy| !copy.is_gone).filter(|_| order.name() == listed.name())?;
        Some((self.queues.position(copy), copy.digest))
    }
}
