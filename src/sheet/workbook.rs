//! Reads the cells of an XLSX workbook, as a person sees them.

use std::{collections::HashSet, io::Cursor, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use calamine::{DataRef, Reader, SheetVisible, Xlsx};
use regex::Regex;

use super::{
    columns::multiplies,
    grid::{Candidate, Cell, Grid, Shown, Size, TooLarge},
    package::Package,
};
use crate::domain::text::{self, sentence::sentence};

pub struct Workbook<'a> {
    cells: Xlsx<Cursor<&'a [u8]>>,
    package: Package<'a>,
    has_stale_formulas: bool,
    size: Size,
}

/// What matters here of a cell's number format.
#[derive(Clone, Copy)]
struct Format {
    shown: Shown,
    /// It is `None` for a built-in format whose layout depends on the reader's language.
    has_hours: Option<bool>,
    has_seconds: bool,
}

impl Format {
    fn of(code: &str) -> Self {
        /// The spacing and the colours, which add nothing to what is read.
        static LAYOUT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"[_*].|\[[^\]$]{3,}\]").ok());
        let for_positive = code.split(';').next().unwrap_or_default().to_lowercase();
        let code = LAYOUT.as_ref().map_or(for_positive.as_str().into(), |layout| layout.replace_all(&for_positive, ""));
        let code = code.trim().trim_end_matches('\\');
        let unquoted: String = code.split('"').step_by(2).collect();
        // A comma at the end of the digits shows thousands, and the word after it says so.
        let is_divided =
            unquoted.contains(['!', '\\']) || unquoted.trim_end_matches(char::is_alphabetic).ends_with(',');
        let shown = if code.len() > 1 && code.bytes().all(|digit| digit == b'0') {
            Shown::Padded(code.len())
        } else if ["general", "@"].contains(&code) || code.chars().all(|c| "0#?,.e+".contains(c)) {
            Shown::Plain
        } else if unquoted.contains('%') || (multiplies(&code.replace(['0', '#'], "")) && !is_divided) {
            Shown::Scaled
        } else {
            Shown::WithText
        };
        let has_hours = unquoted.contains(['y', 'd', 'h']).then(|| unquoted.contains('h'));
        Self { shown, has_hours, has_seconds: unquoted.contains('s') }
    }
}

fn cell_of(value: &DataRef<'_>, format: Format) -> Option<Cell> {
    let to_second = |millis: i64| (millis + 500).div_euclid(1_000) * 1_000;
    match value {
        DataRef::Empty => None,
        DataRef::Int(number) => Some(Cell::Number(*number as f64, format.shown)),
        DataRef::Float(number) => Some(Cell::Number(*number, format.shown)),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => Cell::of_text(text),
        DataRef::SharedString(text) => Cell::of_text(text),
        DataRef::Bool(value) => Some(Cell::Text(value.to_string())),
        DataRef::Error(error) => Some(Cell::Error(error.to_string())),
        DataRef::DateTime(days) if days.is_duration() || days.as_f64() < 1.0 => Some(Cell::Span {
            millis: to_second((days.as_f64() * 86_400_000.0) as i64),
            shows_seconds: format.has_seconds,
        }),
        DataRef::DateTime(days) => {
            Some(days.as_datetime().map_or(Cell::Number(days.as_f64(), Shown::Plain), |at| Cell::Time {
                at: text::time(to_second(at.and_utc().timestamp_millis())).naive_utc(),
                shows_time: format.has_hours.unwrap_or(days.as_f64().fract() > 0.0),
            }))
        }
    }
}

impl<'a> Workbook<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        let not_a_workbook = || sentence!("it is not an XLSX workbook");
        let mut package = Package::open(bytes).with_context(not_a_workbook)?;
        package.check_size()?;
        let cells = Xlsx::new(Cursor::new(bytes)).with_context(not_a_workbook)?;
        Ok(Self { cells, has_stale_formulas: package.has_stale_formulas()?, package, size: Size::default() })
    }

    /// The sheet called `name`, or else the visible ones.
    pub fn sheets(&self, name: Option<&String>) -> Result<Vec<String>> {
        let is_wanted =
            |sheet: &&calamine::Sheet| name.map_or(sheet.visible == SheetVisible::Visible, |name| *name == sheet.name);
        let names: Vec<String> =
            self.cells.sheets_metadata().iter().filter(is_wanted).map(|sheet| sheet.name.clone()).collect();
        ensure!(
            !names.is_empty(),
            sentence!("it has no such sheet: it has {names}", names = self.cells.sheet_names().join(", "))
        );
        Ok(names)
    }

    fn uncalculated(&mut self, sheet: &str) -> Result<HashSet<(u32, u32)>> {
        let mut found = HashSet::new();
        let mut reader = self.cells.worksheet_cells_reader(sheet)?;
        while let Some(cell) = reader.next_cell_with_formula_metadata()? {
            let is_stale = self.has_stale_formulas || cell.value == DataRef::Empty;
            found.extend((cell.formula.is_some() && is_stale).then_some(cell.pos));
        }
        Ok(found)
    }

    /// Reads cell by cell, because one stray cell far away would make a dense table huge.
    fn grid(&mut self, sheet: &str) -> Result<Grid> {
        let mut grid = Grid::new();
        let merged = self.cells.merge_cells_by_sheet_name(sheet)?;
        let uncalculated = self.uncalculated(sheet)?;
        let mut reader = self.cells.worksheet_cells_reader(sheet)?;
        let codes =
            reader.styles().iter().map(|style| style.number_format.as_ref().map_or("", |format| &format.format_code));
        let formats: Vec<Format> = codes.map(Format::of).collect();
        while let Some((cell, style)) = reader.next_cell_with_style_id()? {
            let (row, column) = cell.get_position();
            let found = match uncalculated.contains(&(row, column)) {
                true => Some(Cell::Uncalculated),
                false => cell_of(cell.get_value(), formats.get(style).copied().unwrap_or_else(|| Format::of(""))),
            };
            if let Some(cell) = found {
                self.size.add(&mut grid, row as usize + 1, column as usize, cell)?;
            }
        }
        // A cell that is merged down a column, such as a wave's opening time, holds for each of its rows.
        for area in merged.iter().filter(|area| area.start.0 < area.end.0) {
            let (first, column) = (area.start.0 as usize + 1, area.start.1 as usize);
            let Some(cell) = grid.get(&first).and_then(|row| row.get(&column)).cloned() else { continue };
            for line in Vec::from_iter(grid.range(first..=area.end.0 as usize + 1).map(|(line, _)| *line)) {
                self.size.add(&mut grid, line, column, cell.clone())?;
            }
        }
        Ok(grid)
    }

    pub fn candidate(&mut self, sheet: String) -> Result<Candidate> {
        match self.grid(&sheet) {
            Err(error) if error.is::<TooLarge>() => Err(error),
            grid => Ok(Candidate { grid, hidden: self.package.hidden_rows(&sheet)?, sheet: Some(sheet) }),
        }
    }
}
