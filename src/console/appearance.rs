//! How this console looks and which keys it takes, from the config and the environment.

use anyhow::Result;

use super::{keymap::Keymap, theme::Theme};
use crate::{
    config,
    domain::text::language::{self, Language},
};

#[derive(Clone)]
pub struct Appearance {
    pub theme: Theme,
    pub keymap: Keymap,
    pub ascii: bool,
    pub bell: bool,
    pub mouse: bool,
    pub wall: bool,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Appearance {
    /// Also chooses the process's language.
    pub fn new(config: &config::Console, wall: bool) -> Result<Self> {
        // If no locale is set, assume that the terminal supports UTF-8.
        let characters = language::locale("LC_CTYPE");
        let is_utf8 = characters.is_none_or(|locale| locale.to_lowercase().replace('-', "").contains("utf8"));
        language::choose(config.language.or_else(|| Language::of_locale().filter(|_| is_utf8)).unwrap_or_default());
        let theme = Theme::load(&config.theme)?;
        Ok(Self {
            theme: if variable("NO_COLOR").is_some() { Theme::default() } else { theme },
            keymap: Keymap::new(&config.keys)?,
            ascii: config.ascii || !is_utf8,
            bell: config.bell,
            mouse: config.mouse,
            wall,
        })
    }
}
