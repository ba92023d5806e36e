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
mod sql;
mod stores;
mod trace;

pub use cli::main;
