//! A sheet's cells, by line, within limits on their size. Nothing here knows what they mean.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use chrono::NaiveDateTime;

use crate::domain::{
    Millis, limits, text,
    text::sentence::{Sentence, sentence},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    /// Trimmed, and never empty.
    Text(String),
    Number(f64, Shown),
    Time {
        at: NaiveDateTime,
        shows_time: bool,
    },
    Span {
        millis: Millis,
        shows_seconds: bool,
    },
    /// Such as `#N/A`.
    Error(String),
    /// A formula whose stored result is missing, or is marked as out of date.
    Uncalculated,
}

/// What a number format does to the digits that a person sees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shown {
    Plain,
    /// With leading zeros, to this many digits.
    Padded(usize),
    /// With a currency, a unit or other text.
    WithText,
    /// With a word or a sign that multiplies it, such as 万 or %.
    Scaled,
}

/// The cells that are not empty, by line from 1 and by column from 0.
pub type Grid = BTreeMap<usize, BTreeMap<usize, Cell>>;

/// One way to take the file: a sheet of a workbook, or its text with one delimiter.
pub struct Candidate {
    pub sheet: Option<String>,
    pub grid: Result<Grid>,
    /// The lines that a filter or a person has hidden.
    pub hidden: BTreeSet<usize>,
}

impl Cell {
    pub fn of_text(text: &str) -> Option<Self> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
        (!text.is_empty()).then(|| Self::Text(text.into()))
    }
}

/// The file is past a limit, so no other way of taking it is tried.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TooLarge(pub Sentence);

pub fn unpacks_too_large() -> TooLarge {
    TooLarge(sentence!("it unpacks to more than {n} MB, which is the limit", n = limits::SHEET_UNPACKED_BYTES >> 20))
}

/// What has been read of a file so far. A workbook stores a text once, however many cells repeat it.
#[derive(Default)]
pub struct Size {
    lines: usize,
    cells: usize,
    text_bytes: u64,
}

impl Size {
    pub fn add(&mut self, grid: &mut Grid, line: usize, column: usize, cell: Cell) -> Result<()> {
        self.lines += usize::from(!grid.contains_key(&line));
        self.cells += 1;
        self.text_bytes += if let Cell::Text(text) = &cell { text.len() as u64 } else { 0 };
        let most = |limit: usize| text::count(limit as i64);
        ensure!(
            self.lines <= limits::SHEET_LINES,
            TooLarge(sentence!("it has more than {most} lines, which is the limit", most = most(limits::SHEET_LINES)))
        );
        ensure!(
            self.cells <= limits::SHEET_CELLS,
            TooLarge(sentence!("it has more than {most} cells, which is the limit", most = most(limits::SHEET_CELLS)))
        );
        ensure!(self.text_bytes <= limits::SHEET_UNPACKED_BYTES, unpacks_too_large());
        grid.entry(line).or_default().insert(column, cell);
        Ok(())
    }
}

/// The column's name in a spreadsheet, such as `AB`.
pub fn letters(column: usize) -> String {
    rust_xlsxwriter::utility::column_number_to_name(column.min(u16::MAX as usize - 1) as u16)
}
