//! What an operator is shown before they confirm, and what the plan behind it assumes.

use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo,
    text::{
        self,
        sentence::{Sentence, Wording, sentence},
    },
};

const BUCKETS_LISTED: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preview {
    title: String,
    changes: Vec<Change<String>>,
    notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    assumes: Vec<Assumption>,
    #[serde(skip_serializing_if = "Wording::is_empty")]
    wording: Wording,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change<Text = Sentence> {
    pub what: Text,
    pub before: Text,
    pub after: Text,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Assumption {
    what: String,
    value: String,
}

impl Preview {
    pub fn new(title: Sentence) -> Self {
        Self::default().titled(title)
    }

    pub fn titled(mut self, title: Sentence) -> Self {
        self.title = self.wording.keep(title);
        self
    }

    pub fn change(
        mut self,
        what: impl Into<Sentence>,
        before: impl Into<Sentence>,
        after: impl Into<Sentence>,
    ) -> Self {
        let [what, before, after] = [what.into(), before.into(), after.into()].map(|part| self.wording.keep(part));
        self.changes.push(Change { what, before, after });
        self
    }

    pub fn count(self, what: Sentence, before: Option<i64>, by: i64) -> Self {
        self.change(what, text::figure(before), text::figure(before.map(|before| before + by)))
    }

    /// Each bucket's stock and what is added to it.
    pub fn buckets(mut self, changes: impl Iterator<Item = (BucketNo, Option<i64>, i64)>) -> Self {
        let mut changes = changes.fuse();
        for (bucket, before, by) in changes.by_ref().take(BUCKETS_LISTED) {
            self = self.count(sentence!("bucket {bucket}", bucket), before, by);
        }
        let n = changes.count();
        self.note_if(n > 0, sentence!("More buckets change: {n}.", n))
    }

    pub fn note(mut self, note: Sentence) -> Self {
        self.notes.push(self.wording.keep(note));
        self
    }

    pub fn note_if(self, applies: bool, note: Sentence) -> Self {
        if applies { self.note(note) } else { self }
    }

    /// A fact that the plan rests on. If it has changed by the time that the plan is to run, the plan is refused.
    pub fn assuming(mut self, what: impl Into<Sentence>, value: impl Into<Sentence>) -> Self {
        let [what, value] = [what.into(), value.into()].map(|part| self.wording.keep(part));
        self.assumes.push(Assumption { what, value });
        self
    }

    pub fn assumes_anything(&self) -> bool {
        !self.assumes.is_empty()
    }

    /// Holds its assumptions against those of the same request, planned again.
    pub fn outdated_by(&self, fresh: &Self) -> Option<Sentence> {
        let present: std::collections::HashMap<&str, &str> =
            fresh.assumes.iter().map(|fact| (fact.what.as_str(), fact.value.as_str())).collect();
        self.assumes.iter().find_map(|Assumption { what, value }| {
            let now = present.get(what.as_str()).copied().unwrap_or("-");
            (now != value).then(|| outdated(self.wording.of(what), self.wording.of(value), fresh.wording.of(now)))
        })
    }

    pub fn title(&self) -> Sentence {
        self.wording.of(&self.title)
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.changes.iter().map(|Change { what, before, after }| Change {
            what: self.wording.of(what),
            before: self.wording.of(before),
            after: self.wording.of(after),
        })
    }

    pub fn notes(&self) -> impl Iterator<Item = Sentence> {
        self.notes.iter().map(|note| self.wording.of(note))
    }
}

pub fn outdated(what: Sentence, before: Sentence, now: Sentence) -> Sentence {
    sentence!("{what} changed since the preview, from {before} to {now}: ask again", what, before, now)
}
