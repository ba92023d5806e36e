//! Reads a TOML file, with errors that name the line and never quote it: it may hold a password.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    anyhow::ensure!(!malformed, "{} is not UTF-8 text: save it as UTF-8", path.display());
    Ok(text.into_owned())
}

pub fn is_unusual_space(character: char) -> bool {
    character.is_whitespace() && !character.is_ascii()
}

pub fn parse<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let message = match error.message().split_once(", expected") {
            Some((found, expected)) if found.starts_with("invalid type") => format!("wrong type, expected{expected}"),
            _ => error.message().to_owned(),
        };
        match error.span().filter(|span| span.end > 0).and_then(|span| text.get(..span.start)) {
            Some(before) => {
                let index = before.matches('\n').count();
                let hint = match text.lines().nth(index).is_some_and(|line| line.contains(is_unusual_space)) {
                    true => ". The line has a no-break or full-width space: type its spaces again",
                    false => "",
                };
                anyhow!("{origin}, line {}: {message}{hint}", index + 1)
            }
            None => anyhow!("{origin}: {message}"),
        }
    })
}
