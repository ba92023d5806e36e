//! Colours, from a built-in theme or the user's own file. No state is shown by colour alone.

use std::path::PathBuf;

use anyhow::{Context, Result};
use ratatui::style::{Color, Style};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    config::{self, file},
    domain::snapshot::Tone,
};

pub const BUILT_IN: [(&str, &str); 5] = [
    ("dark", include_str!("../../themes/dark.toml")),
    ("light", include_str!("../../themes/light.toml")),
    ("high-contrast", include_str!("../../themes/high-contrast.toml")),
    ("colour-blind", include_str!("../../themes/colour-blind.toml")),
    ("terminal", include_str!("../../themes/terminal.toml")),
];

fn colour<'de, D: Deserializer<'de>>(input: D) -> Result<Color, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let typed = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
    typed
        .parse()
        .map_err(|_| D::Error::custom(format!("{typed:?} is not a colour: write a name, 0 to 255, or #rrggbb")))
}

macro_rules! theme {
    ($($role:ident),*) => {
        /// A colour that a file leaves out is the terminal's own.
        #[derive(Debug, Clone, Copy, Default, Deserialize)]
        #[serde(deny_unknown_fields, default)]
        pub struct Theme {
            $(#[serde(deserialize_with = "colour")] pub $role: Color,)*
        }
    };
}

theme!(background, text, dim, border, accent, ok, warning, critical, sold, in_flight, returning, stock);

impl Theme {
    /// `name` is a path, a file in the user's `themes` folder, or a built-in theme.
    pub fn load(name: &str) -> Result<Self> {
        let own = config::user_folder().map(|folder| folder.join("themes").join(format!("{name}.toml")));
        if let Some(path) = [Some(PathBuf::from(name)), own].into_iter().flatten().find(|path| path.is_file()) {
            return file::parse(&file::read_text(&path)?, &path.display().to_string());
        }
        let wanted = name.trim().to_lowercase().replace('_', "-").replace("color", "colour");
        let wanted = wanted.trim_end_matches("-safe").trim_end_matches("-default");
        let names = BUILT_IN.map(|theme| theme.0).join(", ");
        let found = BUILT_IN.iter().find(|theme| theme.0 == wanted);
        file::parse(
            found.with_context(|| format!("there is no theme {name:?}: give a file, or one of {names}"))?.1,
            name,
        )
    }

    pub fn tone(&self, tone: Tone) -> Style {
        match tone {
            Tone::Ok => Style::new().fg(self.ok),
            Tone::Unknown => Style::new().fg(self.dim),
            Tone::Warning => Style::new().fg(self.warning).bold(),
            Tone::Critical => Style::new().fg(self.critical).bold(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_theme_loads_and_hides_nothing_in_its_background() {
        for (name, _) in BUILT_IN {
            let Theme { background, text, dim, accent, ok, warning, critical, .. } = Theme::load(name).unwrap();
            assert!(
                background == Color::Reset || ![text, dim, accent, ok, warning, critical].contains(&background),
                "{name}"
            );
        }
        assert_eq!(Theme::load("Color_Blind_Safe").unwrap().ok, Color::Indexed(39));
    }

    #[test]
    fn a_bad_colour_is_named_with_its_line() {
        let error = file::parse::<Theme>("ok = 2\ntext = \"blurple\"", "t.toml").unwrap_err().to_string();
        assert!(error.starts_with("t.toml, line 2: \"blurple\" is not a colour"), "{error}");
    }
}
