//! Text with placeholders such as `<sale>` in it.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

static PLACEHOLDER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("<([A-Za-z_][A-Za-z0-9_]*)>").ok());

#[derive(Debug, Clone, PartialEq, Eq, Hash, strum::EnumString, strum::Display)]
#[strum(ascii_case_insensitive, serialize_all = "lowercase")]
pub enum Placeholder {
    Sale,
    Bucket,
    Units,
    /// A list, for `IN (<buyers>)`.
    Buyers,
    /// A list, for `IN (<orders>)`.
    Orders,
    Buyer,
    Order,
    /// The end of the name of a sharded table.
    Table,
    /// A further column of `sales`, or a lookup.
    #[strum(default)]
    Column(String),
}

impl Placeholder {
    pub fn named(word: &str) -> Self {
        word.parse().unwrap_or_else(|_| Self::Column(word.into()))
    }

    pub fn name(&self) -> String {
        format!("<{self}>")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "String")]
pub struct Template {
    /// Each placeholder, with the text before it.
    parts: Vec<(String, Placeholder)>,
    tail: String,
}

impl From<String> for Template {
    fn from(text: String) -> Self {
        let mut parts = Vec::new();
        let mut end = 0;
        for found in PLACEHOLDER.iter().flat_map(|placeholder| placeholder.find_iter(&text)) {
            parts.push((text[end..found.start()].into(), Placeholder::named(found.as_str().trim_matches(['<', '>']))));
            end = found.end();
        }
        Self { parts, tail: text[end..].into() }
    }
}

impl std::fmt::Display for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.fill(Placeholder::name))
    }
}

impl Template {
    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts.iter().map(|part| &part.1)
    }

    pub fn has(&self, wanted: Placeholder) -> bool {
        self.placeholders().any(|placeholder| *placeholder == wanted)
    }

    /// Fills the placeholders in one pass, so a value that looks like a placeholder stays text.
    pub fn try_fill<E>(&self, mut value: impl FnMut(&Placeholder) -> Result<String, E>) -> Result<String, E> {
        let filled = self.parts.iter().map(|(before, placeholder)| Ok(format!("{before}{}", value(placeholder)?)));
        filled.chain([Ok(self.tail.clone())]).collect()
    }

    pub fn fill(&self, mut value: impl FnMut(&Placeholder) -> String) -> String {
        let Ok(filled) = self.try_fill(|which| Ok::<_, std::convert::Infallible>(value(which)));
        filled
    }

    /// The templates before and after the first `wanted`.
    pub fn split_at(&self, wanted: Placeholder) -> Option<(Self, Self)> {
        let at = self.parts.iter().position(|part| part.1 == wanted)?;
        let before = Self { parts: self.parts[..at].into(), tail: self.parts[at].0.clone() };
        Some((before, Self { parts: self.parts[at + 1..].into(), tail: self.tail.clone() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_stay_literal_and_values_stay_text() {
        let key = Template::from("s:{<SALE>}:<bucket>".to_owned());
        assert_eq!(
            key.fill(|which| if *which == Placeholder::Sale { "<bucket>".into() } else { "3".into() }),
            "s:{<bucket>}:3"
        );
    }
}

#[cfg(test)]
mod properties {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const PLACEHOLDERS: [(&str, Placeholder); 5] = [
        ("<buyer>", Placeholder::Buyer),
        ("<sale>", Placeholder::Sale),
        ("<SALE>", Placeholder::Sale),
        ("<bucket>", Placeholder::Bucket),
        ("<Units>", Placeholder::Units),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_template_keeps_its_text_and_never_reads_into_a_value(
            parts in prop::collection::vec(("[^<]{0,6}|[{}<>:İ]{0,4}", prop::sample::select(PLACEHOLDERS.to_vec())), 0..5),
            value in "<sale>|<units>|.{0,8}",
        ) {
            let typed: String = parts.iter().map(|(text, (name, _))| format!("{text}{name}")).collect();
            let wanted: String = parts.iter().map(|(text, (_, which))| format!("{text}{value}{which:?}")).collect();
            prop_assert_eq!(Template::from(typed + "}").fill(|which| format!("{value}{which:?}")), wanted + "}");
        }
    }
}
