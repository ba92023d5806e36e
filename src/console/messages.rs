//! The events that the console receives, and the effects that it requests.

use std::{sync::Arc, time::Instant};

use super::{commands::Fault, order_table::Listing};
use crate::{
    actions::{Consent, Instruction, Planned, Receipt, Step},
    domain::{
        Millis,
        ids::{BucketKey, Buyer, Epoch, OpId, SaleId, Seq},
        snapshot::Snapshot,
        stock::{entry::Entry, open_order::OpenOrder},
        trace::Trace,
    },
    native::ledger::SetAside,
    records::audit::{AuditView, Verification},
};

/// A value, or the message of the error in its place.
pub type Fetched<T> = Result<T, String>;

pub enum Event {
    Input(crossterm::event::Event, Instant),
    Snapshot(Arc<Snapshot>),
    AuditView(Arc<AuditView>),
    /// The name that this console acts under.
    Operator(String),
    SetAside(Vec<SetAside>),
    Journal(BucketKey, Fetched<Vec<Entry>>),
    Orders(SaleId, Fetched<Arc<Listing>>),
    /// The body of the message of the order that has this name.
    Message(String, Fetched<Option<String>>),
    Verified(Fetched<Verification>),
    Traced(Fetched<Box<Trace>>),
    Planned(OpId, Fetched<Box<Planned>>),
    Progress(OpId, Step),
    Finished(OpId, Fetched<Receipt>),
    Notice(String),
    Suspend,
    Quit,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Plan(Instruction, OpId),
    Run(Box<Planned>, Consent),
    Trace(SaleId, Buyer),
    /// Reads the journal entries after this sequence number.
    ReadJournal(BucketKey, Epoch, Seq),
    ReadSetAside,
    /// Keeps listing this sale's orders, in place of any other's.
    FollowOrders(Option<SaleId>),
    ReadMessage(Box<OpenOrder>),
    Verify,
    Inject(Fault, SaleId),
    Seek(Seek),
    Bell,
    Suspend,
    Quit,
}

/// Where to go in a recording.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Seek {
    Time(Millis),
    Snapshot(isize),
    Mark(isize),
}
