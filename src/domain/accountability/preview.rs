//! What an operator is shown before they confirm, and what the plan behind it assumes.

use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo,
    ids::SaleId,
    text::{
        self,
        sentence::{Sentence, Wording, sentence},
    },
};

const BUCKETS_LISTED: usize = 8;
const NOTES_LISTED: usize = 12;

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
    /// This is set only in a preview of many sales.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sale: Option<SaleId>,
    pub what: Text,
    pub before: Text,
    pub after: Text,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Assumption {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sale: Option<SaleId>,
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
        self.changes.push(Change { sale: None, what, before, after });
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
        self.assumes.push(Assumption { sale: None, what, value });
        self
    }

    /// Merges one preview per sale, keeping at most `rows` changes of each. A note that several share is listed once.
    pub fn of_each(mut self, parts: impl IntoIterator<Item = (SaleId, Self)>, rows: usize) -> Self {
        let mut notes: Vec<(Sentence, Vec<SaleId>)> = Vec::new();
        let mut unlisted = 0;
        for (id, part) in parts {
            let mut keep = |text: &str| self.wording.keep(part.wording.of(text));
            let sale = Some(id.clone());
            for Change { what, before, after, .. } in
                part.changes.iter().filter(|row| row.before != row.after).take(rows)
            {
                self.changes.push(Change {
                    sale: sale.clone(),
                    what: keep(what),
                    before: keep(before),
                    after: keep(after),
                });
            }
            for Assumption { what, value, .. } in &part.assumes {
                self.assumes.push(Assumption { sale: sale.clone(), what: keep(what), value: keep(value) });
            }
            for note in part.notes() {
                match notes.iter().position(|known| known.0 == note) {
                    Some(place) => notes[place].1.push(id.clone()),
                    None if notes.len() < NOTES_LISTED => notes.push((note, vec![id.clone()])),
                    None => unlisted += 1,
                }
            }
        }
        let noted =
            notes.into_iter().fold(self, |all, (note, sales)| all.note(text::some_of(sales).then(": ").then(note)));
        noted.note_if(unlisted > 0, sentence!("More notes on single sales: {n}.", n = text::count(unlisted)))
    }

    /// A copy with only the changes that `keeps` accepts, and no assumptions.
    pub fn excerpt(&self, mut keeps: impl FnMut(Option<&SaleId>) -> bool) -> Self {
        let mut excerpt = self.notes().fold(Self::new(self.title()), Self::note);
        for Change { sale, what, before, after } in self.changes.iter().filter(|row| keeps(row.sale.as_ref())) {
            let [what, before, after] = [what, before, after].map(|text| excerpt.wording.keep(self.wording.of(text)));
            excerpt.changes.push(Change { sale: sale.clone(), what, before, after });
        }
        excerpt
    }

    pub fn assumes_anything(&self) -> bool {
        !self.assumes.is_empty()
    }

    /// Compares the assumptions with those of a fresh preview of the same request, and describes the first difference.
    pub fn outdated_by(&self, fresh: &Self) -> Option<Sentence> {
        let present: std::collections::HashMap<_, &str> =
            fresh.assumes.iter().map(|fact| ((&fact.sale, &fact.what), fact.value.as_str())).collect();
        self.assumes.iter().find_map(|Assumption { sale, what, value }| {
            let now = present.get(&(sale, what)).copied().unwrap_or("-");
            let why = (now != value)
                .then(|| outdated(self.wording.of(what), self.wording.of(value), fresh.wording.of(now)))?;
            Some(sale.iter().fold(why, |why, sale| Sentence::from(format!("{sale}: ")).then(why)))
        })
    }

    pub fn title(&self) -> Sentence {
        self.wording.of(&self.title)
    }

    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.changes.iter().map(|Change { sale, what, before, after }| Change {
            sale: sale.clone(),
            what: self.wording.of(what),
            before: self.wording.of(before),
            after: self.wording.of(after),
        })
    }

    pub fn change_count(&self) -> usize {
        self.changes.len()
    }

    pub fn notes(&self) -> impl Iterator<Item = Sentence> {
        self.notes.iter().map(|note| self.wording.of(note))
    }
}

impl Change {
    /// The cells of a table row. An empty value is shown as a dash.
    pub fn cells(&self) -> [String; 3] {
        let sale = self.sale.as_ref().map(|sale| format!("{sale}  ")).unwrap_or_default();
        let value = |value: &Sentence| Some(value.to_string()).filter(|value| !value.is_empty()).unwrap_or("-".into());
        [format!("{sale}{}", self.what), value(&self.before), value(&self.after)]
    }
}

pub fn outdated(what: Sentence, before: Sentence, now: Sentence) -> Sentence {
    sentence!("{what} changed since the preview, from {before} to {now}: ask again", what, before, now)
}
