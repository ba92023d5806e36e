//! The audit log: append-only, hash-chained and signed. Whoever applies an operation has written a record first.

mod admission;
mod append;
mod author;
mod cases;
mod chain;
mod copy;
mod credits;
mod entry;
mod keys;
mod log;
mod operation;
mod parts;
mod spool;
mod verify;
mod view;
mod walk;

#[cfg(test)]
pub use self::walk::Walk;
pub use self::{
    admission::{Forbidden, Rulebook},
    append::{Filed, Permit},
    author::Author,
    cases::{CaseReader, Found, SignedOff},
    chain::{Checkpoint, Draft, Record},
    entry::{Detail, Entry, Step},
    keys::{fingerprint, public_key},
    log::{Audit, UnapprovedWork},
    operation::{Heading, Operation, Repeat, with_next_step},
    parts::{EACH, Results, SaleResult},
    spool::{SharedSpool, Spool},
    verify::verify_export,
    view::AuditView,
    walk::Verification,
};
