//! The console. `update` turns events into a new state and effects, and `view` draws the state. Neither does I/O.

mod alert_rows;
mod appearance;
mod commands;
mod dialog;
mod forms;
mod history;
mod keymap;
mod messages;
mod order_table;
mod palette;
mod playback;
mod player;
mod review;
mod rows;
mod run_command;
mod runtime;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod update;
mod view;

pub use self::{
    appearance::Appearance,
    commands::Fault,
    review::review,
    runtime::{DemoControls, run},
    terminal::require_terminal,
};
