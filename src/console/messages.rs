//! What happens to the console, and what it asks to have done.

use std::{sync::Arc, time::Instant};

use super::commands::Fault;
use crate::{
    actions::{Planned, Receipt, Request},
    audit::{Operation, Verification},
    domain::{
        entry::Entry,
        finding::Report,
        ids::{BucketKey, Buyer, Epoch, OpId, SaleId, Seq},
        snapshot::Snapshot,
    },
    ledger::SetAside,
    trace::Trace,
};

/// A value, or the message of the error in its place.
pub type Fetched<T> = Result<T, String>;

pub enum Event {
    Input(crossterm::event::Event, Instant),
    Snapshot(Arc<Snapshot>),
    /// The latest of each, newest first.
    Records(Vec<Operation>, Vec<Report>),
    SetAside(Vec<SetAside>),
    Journal(BucketKey, Fetched<Vec<Entry>>),
    Verified(Fetched<Verification>),
    Traced(Fetched<Box<Trace>>),
    Planned(OpId, Fetched<Box<Planned>>),
    Progress(OpId, String),
    Finished(OpId, Fetched<Receipt>),
    Notice(String),
    Suspend,
    Quit,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Plan(Request, OpId),
    Run(Box<Planned>, String),
    Trace(SaleId, Buyer),
    /// The entries after a position.
    ReadJournal(BucketKey, Epoch, Seq),
    ReadSetAside,
    Verify,
    Inject(Fault, SaleId),
    Bell,
    Suspend,
    Quit,
}
