//! The draft: lines of config, each with what confirmed it or why it is commented out.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::domain::{
    sorting::MergeSort,
    text::{harmless, sentence::Sentence},
};

const COMMENT_WIDTH: usize = 110;

#[derive(Debug, Clone, Serialize)]
pub struct Line {
    /// The heading of its table, such as `[attach.redis]`.
    pub table: &'static str,
    /// One setting, or several that go together. For a queue it is the whole table.
    pub text: String,
    /// Whether it is in force, and not commented out.
    pub confirmed: bool,
    #[serde(serialize_with = "serde_with::As::<serde_with::DisplayFromStr>::serialize")]
    pub why: Sentence,
}

#[derive(Default, Serialize)]
pub struct Draft {
    pub lines: Vec<Line>,
    /// The columns of each table that was sampled.
    pub(super) tables: BTreeMap<String, Vec<String>>,
    /// Each queue's kind, its name, and a group that reads it.
    pub(super) queues: Vec<(&'static str, String, String)>,
    /// What could not be read.
    pub unread: Vec<String>,
    pub config: String,
}

pub const ATTACH: &str = "[attach]";
pub const REDIS: &str = "[attach.redis]";
pub const LEDGER: &str = "[attach.ledger]";
pub const OUTBOX: &str = "[attach.outbox]";
pub const QUEUE: &str = "[[attach.queues]]";

/// A TOML string on one line.
pub fn quoted(text: impl AsRef<str>) -> String {
    serde_json::Value::from(harmless(text.as_ref())).to_string()
}

fn comment(text: &str) -> impl Iterator<Item = String> {
    let lines: Vec<String> =
        textwrap::wrap(&harmless(text), COMMENT_WIDTH).iter().map(|line| format!("# {line}")).collect();
    lines.into_iter()
}

impl Line {
    /// Whether no config works without it.
    pub fn is_required(&self) -> bool {
        (self.table == ATTACH && self.text.starts_with("sales"))
            || (self.table == REDIS && self.text.starts_with("stock"))
    }
}

impl Draft {
    pub(super) fn add(&mut self, table: &'static str, text: String, confirmed: bool, why: Sentence) {
        self.lines.push(Line { table, text, confirmed, why });
    }

    /// Puts the lines in the order of their tables, and writes `config` from them.
    pub fn write(&mut self) {
        self.lines.merge_sort_by_key(|line| {
            [ATTACH, REDIS, LEDGER, OUTBOX, QUEUE].iter().position(|table| *table == line.table)
        });
        let mut written: Vec<String> =
            self.unread.iter().flat_map(|why| comment(&format!("Not read: {why}")).collect::<Vec<_>>()).collect();
        for lines in self.lines.chunk_by(|a, b| a.table == b.table && a.table != QUEUE) {
            let mark = |is_live: bool| if is_live { "" } else { "# " };
            written.push(format!("\n{}{}", mark(lines.iter().any(|line| line.confirmed)), lines[0].table));
            for line in lines {
                written.extend(comment(&line.why.to_string()));
                written.extend(line.text.lines().map(|text| format!("{}{text}", mark(line.confirmed))));
            }
        }
        self.config = written.join("\n");
    }
}
