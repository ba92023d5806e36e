//! Text with placeholders such as `<sale>` in it.

use serde::Deserialize;
use strum::VariantArray;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum Placeholder {
    Sale,
    Bucket,
    Units,
    /// A list, for `IN (<buyers>)`.
    Buyers,
    /// A list, for `IN (<orders>)`.
    Orders,
}

impl Placeholder {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sale => "<sale>",
            Self::Bucket => "<bucket>",
            Self::Units => "<units>",
            Self::Buyers => "<buyers>",
            Self::Orders => "<orders>",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "String")]
pub struct Template {
    /// Each placeholder, with the text before it.
    parts: Vec<(String, Placeholder)>,
    tail: String,
}

impl From<String> for Template {
    fn from(text: String) -> Self {
        let mut parts = Vec::new();
        let mut rest = text.as_str();
        let first = |rest: &str| {
            let lower = rest.to_ascii_lowercase();
            Placeholder::VARIANTS
                .iter()
                .filter_map(|which| Some((lower.find(which.name())?, which.name().len(), *which)))
                .min_by_key(|found| found.0)
        };
        while let Some((at, length, placeholder)) = first(rest) {
            parts.push((rest[..at].to_owned(), placeholder));
            rest = &rest[at + length..];
        }
        Self { parts, tail: rest.to_owned() }
    }
}

impl Template {
    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.parts.iter().map(|part| part.1)
    }

    pub fn has(&self, wanted: Placeholder) -> bool {
        self.placeholders().any(|placeholder| placeholder == wanted)
    }

    /// Fills the placeholders in one pass, so a value that looks like a placeholder stays text.
    pub fn fill(&self, mut value: impl FnMut(Placeholder) -> String) -> String {
        self.parts
            .iter()
            .map(|(before, placeholder)| format!("{before}{}", value(*placeholder)))
            .chain([self.tail.clone()])
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_stay_literal_and_values_stay_text() {
        let key = Template::from("s:{<SALE>}:<bucket>".to_owned());
        assert_eq!(
            key.fill(|which| if which == Placeholder::Sale { "<bucket>".into() } else { "3".into() }),
            "s:{<bucket>}:3"
        );
    }
}

#[cfg(test)]
mod properties {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const PLACEHOLDERS: [(&str, Placeholder); 4] = [
        ("<sale>", Placeholder::Sale),
        ("<SALE>", Placeholder::Sale),
        ("<bucket>", Placeholder::Bucket),
        ("<Units>", Placeholder::Units),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_template_keeps_its_text_and_never_reads_into_a_value(
            parts in prop::collection::vec(("[^<]{0,6}|[{}<>:İ]{0,4}", prop::sample::select(&PLACEHOLDERS[..])), 0..5),
            value in "<sale>|<units>|.{0,8}",
        ) {
            let typed: String = parts.iter().map(|(text, (name, _))| format!("{text}{name}")).collect();
            let wanted: String = parts.iter().map(|(text, (_, which))| format!("{text}{value}{which:?}")).collect();
            prop_assert_eq!(Template::from(typed + "}").fill(|which| format!("{value}{which:?}")), wanted + "}");
        }
    }
}
