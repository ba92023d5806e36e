//! The audit log: append-only, hash-chained and signed. An action writes its intent, then its outcome.

mod author;
mod cases;
mod chain;
mod credits;
mod keys;
mod log;
mod operation;
mod spool;
#[cfg(test)]
mod tests;
mod verify;
mod view;
mod walk;
mod warden;

#[cfg(test)]
pub use self::warden::SPOOLABLE;
pub use self::{
    author::Author,
    cases::CaseReader,
    chain::{Checkpoint, Event},
    keys::{fingerprint, public_key},
    log::Audit,
    operation::{Heading, Operation, Outcome},
    spool::Spool,
    verify::verify_export,
    view::AuditView,
    walk::Verification,
    warden::{Forbidden, may_decide},
};
