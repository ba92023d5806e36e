//! Why a cure holds an order back, and what would settle that.

use std::collections::{BTreeMap, BTreeSet};

use super::{Model, key::Slot, observation::Writers, order::Order, sale::Sale};
use crate::domain::{
    Millis,
    ids::SaleId,
    sorting::MergeSort,
    text::{
        self,
        sentence::{Sentence, sentence},
    },
};

/// What a person asked a cure for.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// The orders to act on, each named by its id or else its buyer. Empty means all.
    pub orders: BTreeSet<String>,
    pub accepts_risk: bool,
    /// Whether a repair also gives up lost orders that still have a message.
    pub frees: bool,
    /// The sorted names from the preview. A run acts on no other orders.
    pub previewed: Option<Vec<String>>,
}

impl Scope {
    pub(super) fn covers(&self, order: &Order) -> bool {
        self.orders.is_empty() || self.orders.contains(order.name())
    }

    pub(super) fn was_previewed(&self, order: &Order) -> bool {
        self.previewed
            .as_ref()
            .is_none_or(|names| names.binary_search_by(|name| name.as_str().cmp(order.name())).is_ok())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    /// The stores cannot be judged now. The model's doubts say why.
    Unknown,
    Uncommitted,
    UnitsOnSale,
    UnitsAreBack,
    NoStock,
    OtherGroups(Vec<String>),
    NoFreeId,
    OtherLines,
    TooMany,
    NotLost,
    BuyersByBucket,
    // The variants from here on are risks that cannot be ruled out, and that `--accept-risk` overrides.
    MayBeReturned,
    MayBeReplaced,
    WhichOrder,
    MixedEvents,
    EventWaits,
    HadEvent,
    MayBeWritten,
    OnItsWay,
    Hidden(usize),
    GroupsUnknown(usize),
    NoUniqueKey,
    StillHeld,
    StockUnknown,
    TooEarly(Millis),
    BuyersUnknown,
}

impl Hold {
    pub fn is_risk(&self) -> bool {
        *self >= Self::MayBeReturned
    }

    /// Whether the reason for the hold is that the order's row may still come, or that it may not be wanted.
    pub fn doubts_the_loss(&self) -> bool {
        matches!(
            self,
            Self::Uncommitted
                | Self::UnitsAreBack
                | Self::MayBeWritten
                | Self::Hidden(_)
                | Self::NoUniqueKey
                | Self::StillHeld
                | Self::MayBeReturned
                | Self::MayBeReplaced
                | Self::HadEvent
        )
    }
}

/// Some orders, buyers or units that a cure leaves alone for one reason.
#[derive(Debug, Clone, PartialEq)]
pub struct HeldBack {
    pub hold: Hold,
    /// The orders or buyers. It is empty if the hold is about units that belong to no known order.
    pub names: Vec<String>,
    /// The reason for the hold, and how to resolve it.
    pub why: Sentence,
}

impl HeldBack {
    pub fn sentence(&self) -> Sentence {
        match self.names.is_empty() {
            true => sentence!("Units are held back. {why}", why = self.why),
            false => sentence!("Held back: {names}. {why}", names = text::some_of(&self.names), why = self.why),
        }
    }
}

#[derive(Default)]
pub struct Holds(BTreeMap<Hold, Vec<String>>);

impl Holds {
    /// Records the most serious of `holds` that `scope` does not accept. Returns true if there is none.
    pub fn admit(&mut self, holds: impl IntoIterator<Item = Option<Hold>>, name: Option<&str>, scope: &Scope) -> bool {
        let Some(hold) = holds.into_iter().flatten().filter(|hold| !(scope.accepts_risk && hold.is_risk())).min()
        else {
            return true;
        };
        // Merge `TooEarly` holds into one, with the latest time.
        let waiting =
            self.0.keys().find(|known| matches!((known, &hold), (Hold::TooEarly(_), Hold::TooEarly(_)))).cloned();
        let names = waiting.as_ref().and_then(|known| self.0.remove(known)).unwrap_or_default();
        let entry = self.0.entry(waiting.map_or(hold.clone(), |known| known.max(hold))).or_insert(names);
        entry.extend(name.map(Into::into));
        false
    }

    pub fn explained(self, model: &Model, id: &SaleId, now: Millis) -> Vec<HeldBack> {
        let explain = |(hold, mut names): (Hold, Vec<String>)| {
            names.merge_sort();
            let has_message = |order: &Order| {
                model.resendable(order).is_some()
                    && names.binary_search_by(|name| name.as_str().cmp(order.name())).is_ok()
            };
            let needs_flag = matches!(hold, Hold::TooEarly(_))
                && model.sales.get(id).is_some_and(|sale| sale.orders.values().any(has_message));
            let why = model.explain(&hold, id, now).then_if(needs_flag, sentence!(" The repair needs --free."));
            HeldBack { why, hold, names }
        };
        self.0.into_iter().map(explain).collect()
    }
}

impl Model {
    /// Holds an order back if an open transaction may contain its row. Every cure of an order checks this.
    pub(super) fn open_transaction(&self, id: &SaleId, slot: &Slot) -> Option<Hold> {
        // Safeguards that were read before the order was named did not look for its row.
        let named_at = self.sales[id].orders[slot].loss().map(|loss| loss.named_at);
        let safeguards = self.safeguards.as_ref().filter(|safeguards| Some(safeguards.at) >= named_at);
        match safeguards.map(|safeguards| &safeguards.writers) {
            None => Some(Hold::Unknown),
            Some(Writers::Holding(held)) => held.contains(&(id.clone(), slot.0.clone())).then_some(Hold::Uncommitted),
            Some(Writers::Unknown) => Some(Hold::MayBeWritten),
            Some(Writers::None) => None,
        }
    }

    /// Holds orders back if one could be waiting in the outbox, or in a queue whose messages cannot be read.
    pub(super) fn unseen_backlog(&self, sale: &Sale) -> Option<Hold> {
        // A lost order is older than the grace, and so is its row in the outbox, if it has one.
        let outbox = sale.last.as_ref().and_then(|last| last.ledger.outbox);
        let is_clear =
            outbox.is_some_and(|outbox| outbox.pending == 0 || outbox.oldest.is_some_and(|age| age < self.shop.grace));
        let is_waiting = self.queues.depths(&self.shop).any(|depth| depth.backlog > 0 || !depth.is_complete);
        (is_waiting || (self.shop.has_outbox && !is_clear)).then_some(Hold::OnItsWay)
    }

    fn explain(&self, hold: &Hold, id: &SaleId, now: Millis) -> Sentence {
        let audience = |queue: &usize| self.safeguards.as_ref().and_then(|safeguards| safeguards.queues.get(*queue));
        let why = match hold {
            Hold::Unknown => match self.blind_reason(id, now).or_else(|| self.sales.get(id)?.flow_doubt(&self.context(now))) {
                Some(why) => sentence!("Stockroom cannot tell what is safe, because {why}.", why),
                None => sentence!("Wait a moment, while Stockroom checks which cure is safe."),
            },
            Hold::Uncommitted => {
                sentence!("An open transaction holds their rows. Wait until it commits or rolls back.")
            }
            Hold::UnitsOnSale => {
                sentence!("Their units are on sale in Redis. First run repair, which takes those units off sale.")
            }
            Hold::UnitsAreBack => sentence!(
                "Their units are back in Redis, so sending them could oversell. Book them by hand, or give them up with repair --free."
            ),
            Hold::NoStock => sentence!("The ledger has no stock for them. Restock first, or give them up."),
            Hold::OtherGroups(groups) => sentence!(
                "Other consumer groups would get a second copy: {groups}. If that does them no harm, list them in the config's other_groups. If it does, book the orders by hand.",
                groups = text::some_of(groups)
            ),
            Hold::NoFreeId => sentence!(
                "The application numbers the stream's entries itself, so a new entry would take its next id. Send them from the application."
            ),
            Hold::OtherLines => {
                sentence!(
                    "They have lines in other sales that are placed, ended or not safe to send. Book them by hand."
                )
            }
            Hold::TooMany => sentence!("One action takes at most 10,000 orders. Run it again for the others."),
            Hold::NotLost => {
                sentence!("This cure has nothing to do for them. `stockroom orders list` shows their states.")
            }
            Hold::BuyersByBucket => {
                sentence!("Only the shop knows which bucket each buyer belongs in. Put them back from its own system.")
            }
            Hold::MayBeReturned => {
                sentence!("The counters do not show whether the shop cancelled them on purpose. Ask the shop.")
            }
            Hold::MayBeReplaced => sentence!(
                "Their buyers have another order in the ledger, which may have replaced them. If it has, sign them off with `stockroom orders sign-off`."
            ),
            Hold::WhichOrder => sentence!(
                "These buyers have several orders, and nothing shows which one was dropped. Map the order's id."
            ),
            Hold::MixedEvents => {
                sentence!("Their messages differ, and one may be a cancellation. Set `where` or `tags` for the queue.")
            }
            Hold::EventWaits => sentence!(
                "The queue holds other events about them, and one may be a cancellation. Wait until the consumer has finished those."
            ),
            Hold::HadEvent => {
                sentence!("The queue has had other events about them, or is too long to search for any. One may be a cancellation, so ask the shop.")
            }
            Hold::MayBeWritten => {
                sentence!(
                    "A transaction that may hold their rows is open, or cannot be seen from here. Wait until it ends."
                )
            }
            Hold::OnItsWay => sentence!(
                "They may be waiting in the outbox, or in a queue whose messages cannot be read. Wait until that is seen to be empty."
            )
            .then_if(
                self.queues.depths(&self.shop).any(|depth| !depth.is_complete),
                sentence!(" On RabbitMQ, that needs [rabbitmq] management."),
            ),
            Hold::Hidden(queue) => {
                let why = audience(queue).and_then(|audience| audience.hidden.clone()).unwrap_or("".into());
                sentence!("The queue may still deliver them: {why}.", why)
            }
            Hold::GroupsUnknown(queue) => {
                let why = audience(queue).and_then(|audience| audience.unknown.clone()).unwrap_or("".into());
                sentence!("Stockroom cannot see which other groups would get a second copy: {why}.", why)
            }
            Hold::NoUniqueKey if self.shop.clears_guards => sentence!(
                "A slow consumer may still write them, and with its guard cleared, only a unique key would stop a second row. Add one."
            ),
            Hold::NoUniqueKey => sentence!(
                "A slow consumer may still write them, and Stockroom finds no unique key that would stop a second row. If it ignores a second copy, set idempotent = true in the config."
            ),
            Hold::StillHeld => sentence!("A consumer that may be alive still holds their messages. Restart it."),
            Hold::StockUnknown => sentence!("The ledger's stock cannot be read, so they could oversell it."),
            Hold::TooEarly(at) => sentence!(
                "Wait until {time}, and then run repair. Until then, a late order could still claim those units.",
                time = text::clock(text::time(*at + 999))
            ),
            Hold::BuyersUnknown => sentence!(
                "Stockroom cannot tell how the shop stores these buyers, or whether it removed them on purpose. Put them back from its own system."
            )
            .then_if(
                self.habits.buyers_are_in.is_none(),
                sentence!(" A repair would create their key as a set, which breaks a shop that uses another type."),
            ),
        };
        let is_waiting = matches!(hold, Hold::TooEarly(_));
        why.then_if(
            hold.is_risk() && !is_waiting,
            sentence!(" To run the cure anyway, accept the risk (--accept-risk)."),
        )
    }
}
