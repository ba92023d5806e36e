//! The console's language. The English text is the key into `locales/zh-CN.toml`.

use std::{
    collections::HashMap,
    fmt,
    sync::{LazyLock, OnceLock},
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    English,
    Chinese,
}

pub fn locale(kind: &str) -> Option<String> {
    ["LC_ALL", kind, "LANG"].into_iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

impl Language {
    pub fn of_locale() -> Option<Self> {
        Self::named(&locale("LC_MESSAGES")?)
    }

    /// From a tag or a locale, such as `zh-CN` or `en_GB.UTF-8`.
    pub fn named(tag: &str) -> Option<Self> {
        match tag.trim().split(['-', '_', '.']).next()?.to_ascii_lowercase().as_str() {
            "en" => Some(Self::English),
            "zh" => Some(Self::Chinese),
            _ => None,
        }
    }
}

static CHOSEN: OnceLock<Language> = OnceLock::new();
static CHINESE: LazyLock<HashMap<String, String>> =
    LazyLock::new(|| toml::from_str(include_str!("../../../locales/zh-CN.toml")).unwrap_or_default());

#[cfg(test)]
thread_local!(pub static IN_THIS_TEST: std::cell::Cell<Language> = const { std::cell::Cell::new(Language::English) });

/// Sets the language. Only the console and the report call this: other commands stay in English, for scripts.
pub fn choose(language: Language) {
    CHOSEN.set(language).ok();
}

pub fn translation(english: &str) -> Option<&'static str> {
    let language = CHOSEN.get().copied();
    #[cfg(test)]
    let language = language.or(Some(IN_THIS_TEST.get()));
    (language == Some(Language::Chinese)).then(|| CHINESE.get(english))?.map(String::as_str)
}

/// Translates text that `phrase!` marked.
pub fn say(english: &str) -> &str {
    translation(english).unwrap_or(english)
}

pub fn fill(template: &str, values: &[(&str, String)]) -> String {
    let values: HashMap<String, &str> = values.iter().map(|(name, value)| (name.to_string(), value.as_str())).collect();
    strfmt::strfmt(template, &values).unwrap_or_else(|_| template.to_owned())
}

/// The body of `tr!`. It is not inlined, because the macro is used some 700 times.
#[inline(never)]
pub fn translated(text: &str, english: fmt::Arguments<'_>, values: &[(&str, &dyn fmt::Display)]) -> String {
    match translation(text) {
        Some(template) if values.is_empty() => template.into(),
        Some(template) => {
            fill(template, &Vec::from_iter(values.iter().map(|(name, value)| (*name, value.to_string()))))
        }
        None => fmt::format(english),
    }
}

/// `format!` in the chosen language. Every value is listed, as `name` or `name = value`.
macro_rules! tr {
    ($text:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        $($(let $name = &$value;)?)*
        $crate::domain::text::language::translated(
            $text,
            format_args!(concat!($text) $(, $name = $name)*),
            &[$((stringify!($name), &$name)),*],
        )
    }};
}

/// Marks text in a constant as needing a translation.
macro_rules! phrase {
    ($text:literal) => {
        $text
    };
}
pub(crate) use phrase;
pub(crate) use tr;

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, path::Path};

    use super::*;

    fn marked_texts(folder: &Path, found: &mut BTreeSet<String>) {
        let marked = regex::Regex::new(r#"\b(?:tr|phrase|sentence)!\(\s*"((?:[^"\\]|\\.)*)""#).unwrap();
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                marked_texts(&path, found);
            } else if path.extension().is_some_and(|ending| ending == "rs") {
                let source = std::fs::read_to_string(path).unwrap();
                found.extend(marked.captures_iter(&source).map(|text| text[1].replace("\\\"", "\"")));
            }
        }
    }

    #[test]
    fn every_text_has_a_translation_with_the_same_placeholders() {
        let mut marked = BTreeSet::new();
        marked_texts(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &mut marked);
        let translated: BTreeSet<String> = CHINESE.keys().cloned().collect();
        assert_eq!(marked.symmetric_difference(&translated).collect::<Vec<_>>(), Vec::<&String>::new());
        let placeholder = regex::Regex::new(r"\{\w*\}").unwrap();
        let names = |text| placeholder.find_iter(text).map(|name| name.as_str()).collect::<BTreeSet<_>>();
        for (english, chinese) in CHINESE.iter() {
            assert_eq!(names(english), names(chinese), "{english}");
        }
    }

    #[test]
    fn a_value_that_looks_like_a_placeholder_stays_text() {
        assert_eq!(fill("{a} {b}", &[("a", "{b}".into()), ("b", "x".into())]), "{b} x");
    }
}
