//! Finds the header among a file's lines, and gathers what is wrong with the rows below it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{
    columns::Column,
    grid::{Cell, Grid, letters},
    reading::Reading,
    values,
};
use crate::domain::{
    ids::SaleId,
    limits, text,
    text::{
        sentence::{Sentence, sentence},
        zone::Zone,
    },
};

/// How far down the header may be.
pub const TITLE_LINES: usize = 50;
/// What a spreadsheet's last row is called when it adds up the others.
const SUMS: [&str; 7] = ["total", "totals", "sum", "grand total", "合计", "总计", "小计"];

#[derive(Default)]
pub struct BadRows(Vec<Sentence>);

impl BadRows {
    pub fn add(&mut self, line: usize, column: &str, why: &anyhow::Error) {
        self.0.push(sentence!("line {line}, column {column}: {why}", line, column, why = Sentence::of_error(why)));
    }

    pub fn check(self) -> Result<()> {
        let n = self.0.len();
        ensure!(
            n == 0,
            sentence!("nothing is applied. Faults in the file: {n}", n).then("\n").then(Sentence::list(self.0, "\n"))
        );
        Ok(())
    }
}

/// Each column's place, and its heading as typed.
type Header = BTreeMap<Column, (usize, String)>;

pub struct Table {
    path: PathBuf,
    header: Header,
    header_cells: BTreeMap<usize, Cell>,
    /// The column that must be there beside `sale`.
    amount: Column,
    rows: Grid,
    /// The zones that headings give their times.
    pub zones: BTreeMap<Column, Zone>,
    pub hidden: BTreeSet<usize>,
    pub ignored: Vec<String>,
}

pub struct Line<'a> {
    pub number: usize,
    cells: &'a BTreeMap<usize, Cell>,
    header: &'a Header,
    bad: &'a mut BadRows,
}

impl Line<'_> {
    pub fn has(&self, column: Column) -> bool {
        self.header.contains_key(&column)
    }

    pub fn object(&mut self, column: Column, why: &anyhow::Error) {
        let name = self.header.get(&column).map(|(place, heading)| format!("{heading} ({})", letters(*place)));
        self.bad.add(self.number, name.as_deref().unwrap_or(column.key()), why);
    }

    fn cell(&self, column: Column) -> Option<&Cell> {
        self.cells.get(&self.header.get(&column)?.0)
    }

    /// `None` if the cell is empty, or bad.
    pub fn optional<T>(&mut self, column: Column, read: impl FnOnce(&Cell) -> Result<T>) -> Option<T> {
        read(self.cell(column)?).map_err(|why| self.object(column, &why)).ok()
    }

    pub fn required<T>(&mut self, column: Column, read: impl FnOnce(&Cell) -> Result<T>) -> Option<T> {
        if self.cell(column).is_none() {
            self.object(column, &sentence!("it is empty").into());
        }
        self.optional(column, read)
    }
}

/// Refuses hidden rows, for a file whose preview does not list them.
pub fn check_are_shown(mut hidden: impl Iterator<Item = usize>) -> Result<()> {
    hidden.next().map_or(Ok(()), |line| {
        Err(sentence!("line {line} is hidden: show every row, or delete those that are not meant", line).into())
    })
}

/// Lists the widest of the first lines, which is likely to be the header.
pub fn likely_headings(grid: &Grid) -> Vec<String> {
    let texts = |cells: &BTreeMap<usize, Cell>| {
        Vec::from_iter(
            cells
                .values()
                .filter_map(
                    |cell| if let Cell::Text(text) = cell { Some(text.chars().take(40).collect()) } else { None },
                )
                .take(100),
        )
    };
    grid.values()
        .take(TITLE_LINES)
        .map(texts)
        .min_by_key(|texts: &Vec<String>| std::cmp::Reverse(texts.len()))
        .unwrap_or_default()
}

pub fn headings<'a>(
    cells: &'a BTreeMap<usize, Cell>,
    reading: &Reading,
) -> impl Iterator<Item = (usize, &'a str, Option<(Column, bool)>)> {
    cells.iter().filter_map(|(place, cell)| match cell {
        Cell::Text(heading) => Some((*place, heading.as_str(), reading.column_headed(heading))),
        _ => None,
    })
}

impl Table {
    /// `None` if no line has both of the headings that are needed.
    fn find(path: &Path, reading: &Reading, mut grid: Grid, amount: Column) -> Result<Option<Self>> {
        let has = |cells, wanted: Column| {
            headings(cells, reading).any(|(.., named)| named.is_some_and(|named| named.0 == wanted))
        };
        let found = grid.iter().take(TITLE_LINES).find(|(_, cells)| has(cells, Column::Sale) && has(cells, amount));
        let Some((line, header_cells)) = found.map(|(line, cells)| (*line, cells.clone())) else { return Ok(None) };
        let is_read = |column: Column| {
            [Column::Sale, amount].contains(&column)
                || (amount == Column::Stock && Column::of_events().any(|read| read == column))
        };
        let has_own_key =
            |column: Column| headings(&header_cells, reading).any(|(.., named)| named == Some((column, true)));
        let (mut header, mut ignored) = (Header::new(), Vec::new());
        for (place, heading, named) in headings(&header_cells, reading) {
            match named.filter(|(column, is_own)| is_read(*column) && (*is_own || !has_own_key(*column))) {
                Some((column, _)) => {
                    if let Some((_, other)) = header.insert(column, (place, heading.into())) {
                        let key = column.key();
                        bail!(sentence!(
                            "line {line}: the columns {other} and {heading} both stand for {key}. Choose one with --column",
                            line,
                            other,
                            heading,
                            key
                        ));
                    }
                }
                None => ignored.push(heading.into()),
            }
        }
        if let Some((_, heading)) =
            reading.columns.iter().find(|(column, heading)| !heading.is_empty() && !header.contains_key(column))
        {
            bail!(sentence!(
                "line {line} has no heading {heading}, or that column is not read from this kind of file",
                line,
                heading
            ));
        }
        let (mut zones, mut bad) = (BTreeMap::new(), BadRows::default());
        for (column, (place, heading)) in &header {
            match column.read_remark(heading) {
                Ok(zone) => zones.extend(zone.map(|zone| (*column, zone))),
                Err(why) => bad.add(line, &format!("{heading} ({})", letters(*place)), &why),
            }
        }
        bad.check()?;
        let rows = grid.split_off(&(line + 1));
        Ok(Some(Self {
            path: path.into(),
            header,
            header_cells,
            amount,
            rows,
            zones,
            hidden: BTreeSet::new(),
            ignored,
        }))
    }

    pub fn open(path: &Path, reading: &Reading, amount: Column) -> Result<Self> {
        let mut found = Vec::new();
        let mut failure = None;
        let mut present = Vec::new();
        let read = reading.each_candidate(path, |candidate| {
            let headings = candidate.grid.as_ref().map(likely_headings).unwrap_or_default();
            if headings.len() > present.len() {
                present = headings;
            }
            match candidate.grid.and_then(|grid| Self::find(path, reading, grid, amount)) {
                Ok(table) => {
                    found.extend(table.map(|table| (candidate.sheet, Self { hidden: candidate.hidden, ..table })))
                }
                Err(why) => drop(failure.get_or_insert(why)),
            }
            // Stop at the first delimiter that fits, but read every sheet: another may have the columns too.
            found.first().is_some_and(|(sheet, _)| sheet.is_none())
        });
        let table = read.and_then(|()| {
            let names = text::some_of(found.iter().filter_map(|(sheet, _)| sheet.as_ref()));
            ensure!(
                found.len() < 2,
                sentence!("the sheets {names} all have the columns: choose one with --sheet", names)
            );
            let no_header = || {
                let why = sentence!(
                    "no line has the headings sale and {key}. Name your own, as in --column {key}=HEADING. The file has: {present}",
                    key = amount.key(),
                    present = present.join(", ")
                );
                why.into()
            };
            found.pop().map(|(_, table)| table).ok_or_else(|| failure.unwrap_or_else(no_header))
        });
        table.with_context(|| path.display().to_string())
    }

    /// Whether a line only adds up those above it.
    fn is_sum(&self, cells: &BTreeMap<usize, Cell>) -> bool {
        let is_word = |cell: &Cell| matches!(cell, Cell::Text(text) if SUMS.contains(&text.to_lowercase().trim_end_matches([':', '：'])));
        let label = cells.get(&self.header[&Column::Sale].0).or(cells.values().next());
        label.is_some_and(is_word) && cells.contains_key(&self.header[&self.amount].0)
    }

    /// Calls `row` with each line, and with its sale id if that is valid. One bad row fails the whole file.
    pub fn read<T>(&mut self, mut row: impl FnMut(&mut Line<'_>, Option<SaleId>) -> Option<T>) -> Result<Vec<T>> {
        // A shop's export has lines that hold only another picture of the product above.
        let has_values =
            |cells: &BTreeMap<usize, Cell>| self.header.values().any(|(place, _)| cells.contains_key(place));
        let rows = || {
            self.rows
                .iter()
                .filter(|(_, cells)| has_values(cells) && **cells != self.header_cells && !self.is_sum(cells))
        };
        let read = (|| {
            let most = text::count(limits::SALES as i64);
            ensure!(
                rows().nth(limits::SALES).is_none(),
                sentence!("it has more than {most} sales, which is the limit", most)
            );
            let last_place = self.header_cells.keys().last().copied().unwrap_or(0);
            let (mut read, mut bad, mut lines) = (Vec::new(), BadRows::default(), HashMap::new());
            for (number, cells) in rows() {
                // Text beside the table is a remark. Digits there are the end of a number that was split at a comma.
                if let Some((place, _)) =
                    cells.get_key_value(&(last_place + 1)).filter(|(_, cell)| values::is_digits(cell))
                {
                    bad.add(
                        *number,
                        &letters(*place),
                        &sentence!("it has no heading. Put a value with a comma in quotes").into(),
                    );
                }
                let mut line = Line { number: *number, cells, header: &self.header, bad: &mut bad };
                let sale = line.required(Column::Sale, values::sale);
                if let Some((id, first)) = sale.as_ref().and_then(|id| Some((id, lines.insert(id.clone(), *number)?))) {
                    line.object(Column::Sale, &sentence!("{id} is on line {first} too", id, first).into());
                }
                read.extend(row(&mut line, sale));
            }
            bad.check()?;
            ensure!(!read.is_empty(), sentence!("it has no row below its header"));
            Ok(read)
        })();
        read.with_context(|| self.path.display().to_string())
    }
}
