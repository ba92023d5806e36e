//! Stored text that can be shown in any language. The template and its values are kept apart until it is displayed.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::language::{fill, say};
use crate::domain::{
    ids::{OpId, SaleId},
    sorting::CollectOrdered,
};

/// Text that is translated into the chosen language when it is displayed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Sentence {
    /// The same in every language: a figure, a name, or what a person or a server wrote.
    Literal(String),
    Joined(Vec<Sentence>),
    Worded {
        text: Cow<'static, str>,
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        facts: BTreeMap<Cow<'static, str>, Sentence>,
    },
}

/// Like `tr!`, but for text that may be stored in a record.
macro_rules! sentence {
    ($text:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        $($(let $name = &$value;)?)*
        // Only so that the compiler checks the placeholders.
        let _ = format_args!(concat!($text) $(, $name = $name)*);
        $crate::domain::text::sentence::Sentence::worded($text, &[$((stringify!($name), &$name)),*])
    }};
}
pub(crate) use sentence;

impl Sentence {
    /// The body of `sentence!`. It is not inlined, because the macro is used some 700 times.
    #[inline(never)]
    pub fn worded(text: &'static str, facts: &[(&'static str, &dyn Fact)]) -> Self {
        let facts = facts.iter().map(|(name, fact)| (Cow::from(*name), fact.sentence()));
        Self::Worded { text: text.into(), facts: facts.collect_ordered() }
    }

    /// An error and its causes, as `{:#}` prints them.
    pub fn of_error(error: &anyhow::Error) -> Self {
        // A sentence that is the context of another error cannot be reached from the chain.
        let context = error.downcast_ref::<Self>();
        let link = |link: &(dyn std::error::Error + 'static)| {
            let shown = link.to_string();
            let worded = link.downcast_ref::<Self>().or(context.filter(|context| context.to_string() == shown));
            worded.cloned().unwrap_or(Self::Literal(shown))
        };
        Self::list(error.chain().map(link), ": ")
    }

    pub fn list(parts: impl IntoIterator<Item = impl Into<Self>>, separator: &str) -> Self {
        Self::separated(&mut parts.into_iter().map(Into::into), separator)
    }

    fn separated(parts: &mut dyn Iterator<Item = Self>, separator: &str) -> Self {
        Self::Joined(parts.flat_map(|part| [separator.into(), part]).skip(1).collect())
    }

    pub fn then(self, next: impl Into<Self>) -> Self {
        Self::Joined(vec![self, next.into()])
    }

    pub fn then_if(self, applies: bool, next: Self) -> Self {
        if applies { self.then(next) } else { self }
    }

    pub fn english(&self) -> String {
        self.render(|english| english)
    }

    fn render(&self, translate: fn(&str) -> &str) -> String {
        match self {
            Self::Literal(text) => text.clone(),
            Self::Joined(parts) => parts.iter().map(|part| part.render(translate)).collect(),
            Self::Worded { text, facts } => {
                let values = facts.iter().map(|(name, fact)| (name.as_ref(), fact.render(translate)));
                fill(translate(text), &values.collect::<Vec<(&str, String)>>())
            }
        }
    }
}

impl fmt::Display for Sentence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.render(say))
    }
}

impl std::error::Error for Sentence {}

impl From<String> for Sentence {
    fn from(text: String) -> Self {
        Self::Literal(text)
    }
}

impl From<&str> for Sentence {
    fn from(text: &str) -> Self {
        Self::Literal(text.into())
    }
}

/// A value for a sentence's placeholder. `Display` is not used, as it would fix a nested sentence in one language.
pub trait Fact {
    fn sentence(&self) -> Sentence;
}

impl Fact for Sentence {
    fn sentence(&self) -> Sentence {
        self.clone()
    }
}

impl<T: Fact + ?Sized> Fact for &T {
    fn sentence(&self) -> Sentence {
        T::sentence(self)
    }
}

macro_rules! literal_facts {
    ($($kind:ty),*) => {$(
        impl Fact for $kind {
            fn sentence(&self) -> Sentence {
                Sentence::Literal(self.to_string())
            }
        }
    )*};
}

literal_facts!(str, String, i64, u64, u16, usize, SaleId, OpId);

/// The sentences behind a record's text. The text itself is stored in English, which is what programs read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Sentence>", into = "Vec<Sentence>")]
pub struct Wording(BTreeMap<String, Sentence>);

impl From<Vec<Sentence>> for Wording {
    fn from(sentences: Vec<Sentence>) -> Self {
        Self(sentences.into_iter().rev().map(|sentence| (sentence.english(), sentence)).collect_ordered())
    }
}

impl From<Wording> for Vec<Sentence> {
    fn from(wording: Wording) -> Self {
        wording.0.into_values().collect()
    }
}

impl Wording {
    /// Returns the text to store.
    pub fn keep(&mut self, sentence: Sentence) -> String {
        let english = sentence.english();
        if !matches!(sentence, Sentence::Literal(_)) {
            self.0.entry(english.clone()).or_insert(sentence);
        }
        english
    }

    /// Returns the sentence behind the stored text, or the text itself if there is none.
    pub fn of(&self, stored: &str) -> Sentence {
        self.0.get(stored).cloned().unwrap_or_else(|| stored.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;
    use crate::domain::text::{
        language::{IN_THIS_TEST, Language},
        units,
    };

    #[test]
    fn what_is_made_in_chinese_is_stored_in_english_and_shown_in_either() {
        IN_THIS_TEST.set(Language::Chinese);
        let mut wording = Wording::default();
        let stored = wording.keep(sentence!("Added {units} to {sale}.", units = units(2_000), sale = "{units}"));
        assert_eq!(stored, "Added 2,000 units to {units}.");
        let wording: Wording = serde_json::from_str(&serde_json::to_string(&wording).unwrap()).unwrap();
        let shown = wording.of(&stored).to_string();
        assert!(shown.contains("2,000 件") && shown.contains("{units}") && !shown.contains("Added"), "{shown}");
        IN_THIS_TEST.set(Language::English);
        assert_eq!(wording.of(&stored).to_string(), stored);
    }

    #[test]
    fn a_name_that_is_also_a_phrase_is_not_translated() {
        IN_THIS_TEST.set(Language::Chinese);
        let mut wording = Wording::default();
        let stored = wording.keep("total".into());
        assert_eq!(wording.of(&stored).to_string(), "total");
    }

    #[test]
    fn an_error_keeps_its_sentences_through_its_contexts() {
        IN_THIS_TEST.set(Language::Chinese);
        let error = Err::<(), _>(anyhow::anyhow!(units(1))).context(units(2)).context("[attach]").unwrap_err();
        assert_eq!(Sentence::of_error(&error).english(), "[attach]: 2 units: 1 unit");
    }
}
