//! Which commands this console has, and finding one by its name.

use crossterm::event::KeyEvent;
use strum::VariantArray;

use super::{
    commands::{COMMANDS, Command, Entry, Screen},
    state::State,
};
use crate::domain::{snapshot::offer::Offer, sorting::MergeSort};

impl State {
    /// Whether this system, in this mode, can run the command. A review has playback commands, and none that reach a store.
    pub fn has(&self, command: Command) -> bool {
        let snapshot = self.snapshot();
        match command {
            _ if command.reaches_a_store() && self.playback.is_some() => false,
            Command::Fault(fault) => self.session.demo.is_some() && fault.fits(snapshot.offers(Offer::Journal)),
            Command::Play(_) => self.playback.is_some(),
            Command::Act(shortcut) => snapshot.offers(shortcut.needs),
            Command::Show(Screen::Buckets) | Command::Sort => snapshot.has_buckets(),
            Command::Show(Screen::Queue) => snapshot.offers(Offer::Queue) || snapshot.offers(Offer::Outbox),
            Command::Show(Screen::Orders) => snapshot.offers(Offer::Lost),
            _ => true,
        }
    }

    /// Of the commands that share a key, this is the one that the screen offers, or else one that the system has.
    pub fn command_for(&self, key: KeyEvent) -> Option<Command> {
        let hints = self.screen.hints();
        let commands = self.appearance.keymap.commands(key).into_iter();
        commands.min_by_key(|command| (!self.has(*command), !hints.contains(command)))
    }

    /// Returns the screens that get a tab. The Event screen gets one only when it is useful.
    pub fn screens(&self) -> Vec<Screen> {
        let snapshot = self.snapshot();
        let has_event = snapshot.has_many_sales() || snapshot.sales.iter().any(|sale| sale.labels.event.is_some());
        let has_tab = |screen: &Screen| {
            *screen == self.screen || (self.has(Command::Show(*screen)) && (has_event || *screen != Screen::Event))
        };
        Screen::VARIANTS.iter().copied().filter(has_tab).collect()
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
        found.merge_sort_by_key(|entry| {
            (
                entry.name != typed && !is_key(entry),
                !entry.name.starts_with(&typed),
                !matches!(entry.command, Command::Act(_)),
            )
        });
        found
    }
}
