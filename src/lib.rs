//! Stockroom, the war-room console for flash sales. Its interface is the `stockroom` command.

mod actions;
mod arbiter;
mod audit;
mod cli;
mod config;
mod console;
mod demo;
mod doctor;
mod domain;
mod foreign;
mod ledger;
mod observe;
mod pipeline;
mod queue;
mod reconcile;
mod recorder;
mod report;
mod sql;
mod stores;
mod trace;
mod watch;

pub use cli::main;

/// For the benchmarks in this repository. It is no part of the interface, and changes without notice.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        domain::snapshot::Snapshot,
        recorder::{Recording, Writer},
    };
}
