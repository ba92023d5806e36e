//! Stockroom, the war-room console for flash sales. Its interface is the `stockroom` command.

mod actions;
mod attached;
mod capabilities;
mod cli;
mod clients;
mod config;
mod console;
mod demo;
mod domain;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod native;
mod records;
mod report;
mod sheet;
mod system;
mod watch;

pub use cli::main;
