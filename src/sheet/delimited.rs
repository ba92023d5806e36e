//! Reads the cells of a CSV file.

use anyhow::{Result, ensure};

use super::grid::{Cell, Grid, Size, letters};
use crate::domain::text::sentence::sentence;

/// Whether a value in quotes has swallowed rows: the lines on which it starts and ends are each as wide as a row.
fn spans_rows(lines: &str, delimiter: u8, width: usize) -> bool {
    let is_a_row = |line: &str| line.bytes().filter(|byte| *byte == delimiter).count() + 1 >= width;
    let ends = lines.split_once('\n').zip(lines.rsplit_once('\n'));
    ends.is_some_and(|((first, _), (_, last))| is_a_row(first) && is_a_row(last))
}

/// The lines of `text` end in `\n`.
pub fn read(text: &str, delimiter: u8) -> Result<Grid> {
    let mut reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    let (mut grid, mut size) = (Grid::new(), Size::default());
    let (mut line, mut counted, mut widest) = (1, 0, 0);
    let mut record = csv::StringRecord::new();
    while reader.read_record(&mut record)? {
        // The CSV reader's position points at the empty lines before a record, so skip them.
        let position = record.position().map_or(0, |position| position.byte() as usize);
        let start = text.len() - text[position..].trim_start_matches('\n').len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        if let Some(column) = record.iter().position(|value| value.contains('\n')) {
            let is_unclosed = record.iter().next_back().is_some_and(|last| last.contains('\n') && text.ends_with(last));
            ensure!(!is_unclosed, sentence!("line {line} opens a quotation that is never closed", line));
            let lines = text[start..reader.position().byte() as usize].trim_end_matches('\n');
            let width = if widest > 1 { widest.min(record.len()) } else { record.len() };
            ensure!(
                !spans_rows(lines, delimiter, width),
                sentence!(
                    "line {line}, column {column}: a quotation opens here and ends on line {last}, which looks like another row",
                    line,
                    column = letters(column),
                    last = line + lines.matches('\n').count()
                )
            );
        }
        widest = widest.max(record.len());
        for (column, cell) in
            record.iter().enumerate().filter_map(|(column, text)| Some((column, Cell::of_text(text)?)))
        {
            size.add(&mut grid, line, column, cell)?;
        }
    }
    Ok(grid)
}
