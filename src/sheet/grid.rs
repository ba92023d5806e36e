//! A file's cells, by line. Nothing here knows what they mean.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Cursor, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use calamine::{DataRef, Reader, SheetVisible, Xlsx};
use chrono::NaiveDateTime;
use encoding_rs::Encoding;

use crate::domain::{Millis, limits, text, text::sentence::sentence};

#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    /// Trimmed, and never empty.
    Text(String),
    Number(f64),
    Time(NaiveDateTime),
    Span(Millis),
    /// Such as `#N/A`.
    Error(String),
}

/// The cells that are not empty, by line from 1 and by column from 0.
pub type Grid = BTreeMap<usize, BTreeMap<usize, Cell>>;

/// How to read a file.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Reading {
    /// Of a CSV file, such as gbk [default: utf-8]
    #[arg(long, value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Of a workbook in which several have the columns
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .with_context(|| sentence!("there is no encoding {label}: try gbk", label))
}

impl Reading {
    pub fn in_encoding(label: Option<&str>) -> Result<Self> {
        Ok(Self { encoding: label.map(encoding).transpose()?, sheet: None })
    }
}

/// One way to take the file: a sheet of a workbook, or its text with one delimiter.
pub struct Candidate {
    pub sheet: Option<String>,
    pub grid: Result<Grid>,
}

fn text_cell(text: &str) -> Option<Cell> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    (!text.is_empty()).then(|| Cell::Text(text.into()))
}

fn check_size(cells: usize) -> Result<()> {
    let most = text::count(limits::SHEET_CELLS as i64);
    ensure!(cells <= limits::SHEET_CELLS, sentence!("it has more than {most} cells, which is the limit", most));
    Ok(())
}

fn of_text(text: &str, delimiter: u8) -> Result<Grid> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let (mut grid, mut cells) = (Grid::new(), 0);
    let (mut line, mut counted) = (1, 0);
    for record in reader.records() {
        let record = record?;
        // The CSV reader's position points at the empty lines before a record, so skip them.
        let position = record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[position..].trim_start_matches('\n').len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        let is_unclosed = record.iter().next_back().is_some_and(|last| last.contains('\n') && text.ends_with(last));
        ensure!(!is_unclosed, sentence!("line {line} opens a quotation that is never closed", line));
        let row: BTreeMap<usize, Cell> =
            record.iter().enumerate().filter_map(|(column, text)| Some((column, text_cell(text)?))).collect();
        cells += row.len();
        check_size(cells)?;
        grid.extend((!row.is_empty()).then_some((line, row)));
    }
    Ok(grid)
}

fn of_workbook_cell(value: &DataRef<'_>) -> Option<Cell> {
    let to_second = |millis: i64| (millis + 500).div_euclid(1_000) * 1_000;
    match value {
        DataRef::Empty => None,
        DataRef::Int(number) => Some(Cell::Number(*number as f64)),
        DataRef::Float(number) => Some(Cell::Number(*number)),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text_cell(text),
        DataRef::SharedString(text) => text_cell(text),
        DataRef::Bool(value) => Some(Cell::Text(value.to_string())),
        DataRef::Error(error) => Some(Cell::Error(error.to_string())),
        DataRef::DateTime(days) if days.is_duration() || days.as_f64() < 1.0 => {
            Some(Cell::Span(to_second((days.as_f64() * 86_400_000.0) as i64)))
        }
        DataRef::DateTime(days) => Some(days.as_datetime().map_or(Cell::Number(days.as_f64()), |at| {
            Cell::Time(text::time(to_second(at.and_utc().timestamp_millis())).naive_utc())
        })),
    }
}

/// Reads cell by cell, because one stray cell far away would make a dense table huge.
fn of_sheet(workbook: &mut Xlsx<Cursor<&[u8]>>, name: &str) -> Result<Grid> {
    let (mut grid, mut cells) = (Grid::new(), 0);
    let merged = workbook.merge_cells_by_sheet_name(name)?;
    let mut reader = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = reader.next_cell()? {
        let (row, column) = cell.get_position();
        if let Some(cell) = of_workbook_cell(cell.get_value()) {
            grid.entry(row as usize + 1).or_default().insert(column as usize, cell);
            cells += 1;
            check_size(cells)?;
        }
    }
    // A cell that is merged down a column, such as a wave's opening time, holds for each of its rows.
    for area in merged.iter().filter(|area| area.start.0 < area.end.0) {
        let (first, column) = (area.start.0 as usize + 1, area.start.1 as usize);
        let Some(cell) = grid.get(&first).and_then(|row| row.get(&column)).cloned() else { continue };
        for (_, row) in grid.range_mut(first..=area.end.0 as usize + 1) {
            row.insert(column, cell.clone());
            cells += 1;
            check_size(cells)?;
        }
    }
    Ok(grid)
}

/// Calls `take` with each candidate until it returns true.
pub fn each_candidate(path: &Path, reading: &Reading, mut take: impl FnMut(Candidate) -> bool) -> Result<()> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limits::SHEET_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= limits::SHEET_BYTES,
        sentence!("it is larger than {n} MB, which is the limit", n = limits::SHEET_BYTES >> 20)
    );
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ensure!(!["xls", "ods", "numbers", "et"].contains(&extension.as_str()), sentence!("save it as .xlsx or .csv"));
    if ["xlsx", "xlsm"].contains(&extension.as_str()) {
        let mut workbook = Xlsx::new(Cursor::new(bytes.as_slice())).context(sentence!("it is not an XLSX workbook"))?;
        let is_wanted = |sheet: &&calamine::Sheet| {
            reading.sheet.as_ref().map_or(sheet.visible == SheetVisible::Visible, |name| *name == sheet.name)
        };
        let names: Vec<String> =
            workbook.sheets_metadata().iter().filter(is_wanted).map(|sheet| sheet.name.clone()).collect();
        ensure!(
            !names.is_empty(),
            sentence!("it has no such sheet: it has {names}", names = workbook.sheet_names().join(", "))
        );
        names.into_iter().any(|name| take(Candidate { grid: of_sheet(&mut workbook, &name), sheet: Some(name) }));
        return Ok(());
    }
    let (text, used, is_malformed) = reading.encoding.unwrap_or(encoding_rs::UTF_8).decode(&bytes);
    let hint = sentence!(
        "it is not {name} text. Name its encoding, as in --encoding gbk for a Chinese Excel, or save it as UTF-8",
        name = used.name()
    );
    ensure!(!is_malformed, hint);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    b",;\t|".iter().any(|delimiter| take(Candidate { sheet: None, grid: of_text(&text, *delimiter) }));
    Ok(())
}
