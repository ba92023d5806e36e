//! Maps keys to commands, using the defaults overridden by `[console.keys]`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::commands::{COMMANDS, Command};
use crate::config::Keys;

#[rustfmt::skip]
const NAMED: [(&str, KeyCode); 15] = [
    ("up", KeyCode::Up), ("down", KeyCode::Down), ("left", KeyCode::Left), ("right", KeyCode::Right),
    ("pageup", KeyCode::PageUp), ("pagedown", KeyCode::PageDown), ("home", KeyCode::Home), ("end", KeyCode::End),
    ("enter", KeyCode::Enter), ("esc", KeyCode::Esc), ("tab", KeyCode::Tab), ("backtab", KeyCode::BackTab),
    ("space", KeyCode::Char(' ')), ("backspace", KeyCode::Backspace), ("delete", KeyCode::Delete),
];

type Key = (KeyCode, KeyModifiers);

fn read_key(typed: &str) -> Option<Key> {
    let lower = typed.trim().to_lowercase();
    for (prefix, modifier) in [("ctrl", KeyModifiers::CONTROL), ("alt", KeyModifiers::ALT)] {
        if let Some(rest) = lower.strip_prefix(prefix).and_then(|rest| rest.strip_prefix(['-', '+'])) {
            return read_key(rest).map(|(code, others)| (code, others | modifier));
        }
    }
    let function = || lower.strip_prefix('f')?.parse().ok().filter(|n| (1..=12).contains(n)).map(KeyCode::F);
    let named = || NAMED.iter().find(|key| key.0 == lower).map(|key| key.1);
    Some((typed.parse().ok().map(KeyCode::Char).or_else(named).or_else(function)?, KeyModifiers::NONE))
}

fn listed(keys: &Keys) -> Vec<&str> {
    match keys {
        Keys::One(key) => vec![key],
        Keys::Several(keys) => keys.iter().map(String::as_str).collect(),
    }
}

#[derive(Clone)]
pub struct Keymap(Vec<(Key, String, Command)>);

impl Keymap {
    pub fn new(own: &BTreeMap<String, Keys>) -> Result<Self> {
        let mut bound: Vec<(Key, String, Command)> = Vec::new();
        let is_named = |typed: &str, name: &str| typed.to_lowercase().replace('_', "-") == name;
        if let Some(unknown) = own.keys().find(|typed| !COMMANDS.iter().any(|entry| is_named(typed, entry.name))) {
            let names = COMMANDS.iter().map(|entry| entry.name).collect::<Vec<&str>>().join(", ");
            bail!("[console.keys] has no command {unknown:?}; the commands are {names}");
        }
        let own_keys: Vec<Key> = own.values().flat_map(listed).filter_map(read_key).collect();
        for entry in COMMANDS.iter() {
            let keys: Vec<&str> = match own.iter().find(|(typed, _)| is_named(typed, entry.name)).map(|found| found.1) {
                Some(keys) => listed(keys),
                None => entry.keys.to_vec(),
            };
            for typed in keys {
                let key = read_key(typed).with_context(|| {
                    format!("[console.keys] {}: {typed:?} is not a key, such as x, ctrl-x or f5", entry.name)
                })?;
                let is_default = !own.keys().any(|typed| is_named(typed, entry.name));
                if is_default && own_keys.contains(&key) {
                    continue;
                }
                // Two defaults share a key if they are for different screens or systems.
                if let Some(other) = bound.iter().find(|other| other.0 == key && !is_default) {
                    bail!("[console.keys] gives {typed:?} to both {} and {}", other.2.entry().name, entry.name);
                }
                bound.push((key, typed.into(), entry.command));
            }
        }
        Ok(Self(bound))
    }

    pub fn commands(&self, event: KeyEvent) -> Vec<Command> {
        let pressed = (event.code, event.modifiers - KeyModifiers::SHIFT);
        self.0.iter().filter(|bound| bound.0 == pressed).map(|bound| bound.2).collect()
    }

    pub fn keys(&self, command: Command) -> Vec<&str> {
        self.0.iter().filter(|bound| bound.2 == command).map(|bound| bound.1.as_str()).collect()
    }

    /// The first key, or how to reach a command that has none.
    pub fn hint(&self, command: Command) -> String {
        self.keys(command).first().map_or_else(|| format!(":{}", command.entry().name), |key| (*key).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{actions::kinds::Restock, console::commands::act};

    fn keymap(text: &str) -> Result<Keymap> {
        Keymap::new(&toml::from_str(text).unwrap())
    }

    #[test]
    fn an_own_key_replaces_its_default_and_wins_over_any_other() {
        let keys = keymap("Restock = [\"Ctrl+R\", \"F5\"]").unwrap();
        let restock = [act::<Restock>()];
        assert_eq!(keys.commands(KeyEvent::new(KeyCode::Char('r'), KeyModifiers::CONTROL)), restock);
        assert_eq!(keys.commands(KeyCode::F(5).into()), restock);
        assert_eq!(keys.commands(KeyCode::Char('r').into()), []);
        assert_eq!(keymap("restock = \"q\"").unwrap().commands(KeyCode::Char('q').into()), restock);
    }

    #[test]
    fn only_commands_of_different_screens_or_systems_share_a_default_key() {
        let Keymap(bound) = keymap("").unwrap();
        let shared = bound.iter().filter(|one| bound.iter().filter(|other| other.0 == one.0).count() > 1);
        let names: Vec<&str> = shared.map(|one| one.2.entry().name).collect();
        assert_eq!(
            names,
            ["sign-off", "sign-off-orders", "stall-writer", "stall-consumer", "wipe-bucket", "skip-sending"]
        );
    }

    #[test]
    fn a_clash_an_unknown_command_and_an_unknown_key_are_errors() {
        for (text, cause) in [
            ("restock = \"q\"\nquit = \"q\"", "both quit and restock"),
            ("restok = \"z\"", "no command"),
            ("quit = \"zz\"", "not a key"),
        ] {
            assert!(keymap(text).err().unwrap().to_string().contains(cause), "{text}");
        }
    }
}
