//! The steps that an order can take once the ledger has it, and what each does to its bucket.

use crate::domain::{
    Millis,
    stock::{
        bucket::Book,
        order::{Order, OrderStatus},
    },
    text,
};

/// Payment is first, so that one batch can pay an order and refund it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Settlement {
    Pay,
    Cancel,
    /// An operator's cancellation.
    Revoke,
    Expire,
    Refund,
    /// A refund whose units do not go back on sale.
    WriteOff,
}

impl Settlement {
    pub fn refund(restock: bool) -> Self {
        if restock { Self::Refund } else { Self::WriteOff }
    }

    /// `None` unless it is a refund.
    pub fn restocks(self) -> Option<bool> {
        matches!(self, Self::Refund | Self::WriteOff).then_some(self == Self::Refund)
    }

    /// The only status that it can change.
    pub fn before(self) -> OrderStatus {
        if self.restocks().is_some() { OrderStatus::Paid } else { OrderStatus::Unpaid }
    }

    pub fn after(self) -> OrderStatus {
        match self {
            Self::Pay => OrderStatus::Paid,
            Self::Cancel | Self::Revoke | Self::Expire => OrderStatus::Released,
            Self::Refund | Self::WriteOff => OrderStatus::Refunded,
        }
    }

    pub fn note(self) -> &'static str {
        match self {
            Self::Pay => "",
            Self::Cancel => "cancelled",
            Self::Revoke => "cancelled by an operator",
            Self::Expire => "not paid in time",
            Self::Refund => "back on sale",
            Self::WriteOff => "written off",
        }
    }

    /// Updates the order and the counters if the order's status allows this step. The caller issues the credit.
    pub fn apply(self, order: &mut Order, book: &mut Book, now: Millis) -> bool {
        if order.status != self.before() {
            return false;
        }
        let units = order.quantity;
        match self {
            Self::Pay => book.paid += units,
            _ => book.sold -= units,
        }
        if self.restocks().is_some() {
            book.paid -= units;
            book.refunded += units;
        }
        if self == Self::WriteOff {
            book.allotted -= units;
            book.written_off += units;
        }
        (order.status, order.note, order.restocked) = (self.after(), self.note().into(), self.restocks());
        order.settled_at = Some(text::time(now));
        true
    }
}
