//! Which commands this console has, and finding one by its name.

use super::{
    commands::{COMMANDS, Command, Entry},
    state::State,
};

impl State {
    /// Faults exist only in the demo. A review has playback commands, and none that reach a store.
    pub fn has(&self, command: Command) -> bool {
        match command {
            Command::Fault(_) => self.session.demo.is_some(),
            Command::Play(_) => self.playback.is_some(),
            _ => !command.reaches_a_store() || self.playback.is_none(),
        }
    }

    pub fn commands(&self) -> impl Iterator<Item = &'static Entry> {
        COMMANDS.iter().filter(|entry| self.has(entry.command))
    }

    /// Returns the palette's matches: the exact name, then names with this prefix, then the rest.
    pub fn matching_commands(&self, typed: &str) -> Vec<&'static Entry> {
        let typed = typed.trim().to_lowercase();
        let mut found: Vec<&Entry> = self
            .commands()
            .filter(|entry| entry.name.contains(&typed) || entry.about().to_lowercase().contains(&typed))
            .collect();
        let is_key = |entry: &Entry| typed == "q" && entry.command == Command::Quit;
        found.sort_by_key(|entry| {
            (
                entry.name != typed && !is_key(entry),
                !entry.name.starts_with(&typed),
                !matches!(entry.command, Command::Act(_)),
            )
        });
        found
    }
}
