//! The results of a sale's readings: the stock equation, and the votes on orders whose grace is over.

use super::{
    noise::{Noise, Peak},
    trend::Interval,
};
use crate::domain::{Millis, Units};

#[derive(Debug, Clone, Copy, Default)]
pub struct Balance {
    /// The range of possible values for Redis's excess.
    pub excess: Interval,
    /// The excess if every order without a row still has its units out of Redis. It is an interval only by the orders
    /// that were sent while Redis was read.
    pub if_none_returned: Interval,
    /// The units that may be back in Redis, or never left it, among orders whose grace is not over.
    pub may_be_back: Units,
    /// The units of orders that wait in a queue and have no row.
    pub queued: Units,
    pub buyers_without_row: i64,
    /// The units in buyers' further messages, while the shop is not known to allow further orders.
    pub further_orders: Units,
    /// The units in messages that a consumer may have dealt with, without the queue showing it.
    pub uncommitted: Units,
    /// Orders may be on their way that neither a message nor a buyer accounts for.
    pub has_unseen_orders: bool,
    /// The most by which orders in flight can make the ledger's rows and its stock column differ.
    pub ledger_in_flight: Units,
}

/// What one reading says of the overdue orders' units.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Vote {
    /// Exactly the overdue orders' units are missing from Redis.
    Missing,
    /// Their units and more are missing.
    MoreMissing,
    Back,
    SomeBack,
    /// Redis holds more than their return could explain.
    MoreBack,
    Silent,
}

/// The votes since orders became overdue.
#[derive(Debug, Default)]
pub struct Poll {
    pub since: Option<Millis>,
    pub latest: Option<Vote>,
    pub in_a_row: u32,
    pub run_since: Millis,
    pub exact_votes: u32,
    pub peak: Peak,
    /// When noise last kept a reading from deciding anything.
    pub drowned_at: Option<Millis>,
    /// When an order last began to seem returned, or more units were back than such orders explain.
    pub returned_at: Millis,
    /// When the readings first agreed, after `returned_at`, that the overdue orders' units were back.
    pub back_at: Option<Millis>,
    /// Since when every reading has shown the units of all orders without a row as back.
    pub all_back_since: Option<Millis>,
    pub noise: Noise,
    /// Since when every reading has lacked more of the overdue orders' units than noise is likely to hide.
    pub outgrown_since: Option<Millis>,
}

impl Poll {
    /// Gives the next order to become overdue a wait and a count of its own.
    pub fn close(&mut self) {
        (self.since, self.exact_votes, self.peak, self.drowned_at) = Default::default();
    }
}
