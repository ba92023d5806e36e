//! Stockroom, the war-room console for flash sales. Its interface is the `stockroom` command.

mod actions;
mod arbiter;
mod attached;
mod attention;
mod audit;
mod cli;
mod config;
mod console;
mod demo;
mod doctor;
mod domain;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod ledger;
mod monitoring;
mod observe;
mod pipeline;
mod polling;
mod queue;
mod reconcile;
mod recorder;
mod recovery;
mod report;
mod sheet;
mod simulation_hook;
mod sql;
mod stores;
mod trace;
mod watch;

pub use cli::main;
