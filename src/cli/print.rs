//! Prints tables and JSON to stdout. Text output is sanitized first.

use std::{fs, io::Write, path::Path};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use super::exit::Exit;
use crate::domain::{
    json::indented,
    text::{harmless, harmless_document},
};

/// Prints a line. A closed pipe, as with `| head`, is not an error.
fn out(text: &str) {
    writeln!(std::io::stdout(), "{text}").ok();
}

pub fn line(text: impl AsRef<str>) {
    out(&harmless(text.as_ref()));
}

pub fn aside(text: impl AsRef<str>) {
    writeln!(std::io::stderr(), "{}", harmless(text.as_ref())).ok();
}

pub fn json(value: &impl Serialize) -> Result<()> {
    out(&harmless_document(&indented(value)?));
    Ok(())
}

/// A heading that starts with `>` marks a numeric column, and the heading `-` hides its column.
pub fn format_table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    lay_out(&headings, &mut rows.into_iter().map(Vec::from))
}

fn lay_out(headings: &[&str], rows: &mut dyn Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(|heading| heading.trim_start_matches('>')));
    table.add_rows(rows.map(|row| row.into_iter().map(|cell| harmless(&cell))));
    for (column, &heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading == "-" {
            column.set_constraint(comfy_table::ColumnConstraint::Hidden);
        } else if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    out(&format_table(headings, rows));
}

pub fn listing<T: Serialize, const N: usize>(
    items: &[T],
    as_json: bool,
    headings: [&str; N],
    row: fn(&T) -> [String; N],
) -> Result<Exit> {
    if as_json {
        json(&items)?;
    } else {
        table(headings, items.iter().map(row));
    }
    Ok(Exit::Done)
}

/// Writes to `path`, or else to stdout. The content is built first, so a failure to build it spoils no existing file.
pub fn save(path: Option<&Path>, content: &[u8]) -> Result<()> {
    match path {
        Some(path) => fs::write(path, content).with_context(|| format!("cannot write {}", path.display())),
        None => match std::io::stdout().write_all(harmless_document(&String::from_utf8_lossy(content)).as_bytes()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        },
    }
}
