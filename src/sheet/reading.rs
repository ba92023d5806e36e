//! How the user wants a file to be read, and the ways in which it can be.

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use strum::VariantArray;

use super::{
    columns::Column,
    delimited,
    grid::{Candidate, TooLarge},
    workbook::Workbook,
};
use crate::domain::{limits, text::sentence::sentence};

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Reading {
    /// The encoding of a CSV file, such as gbk [default: utf-8]
    #[arg(long, value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The sheet to read, if several in the workbook have the columns
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// A column that has another heading, as in sale="Variant SKU". With no heading, it is not read. It can be repeated
    #[arg(long = "column", value_name = "NAME=HEADING", value_parser = mapping)]
    pub(super) columns: Vec<(Column, String)>,
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .with_context(|| sentence!("there is no encoding {label}: try gbk", label))
}

fn mapping(typed: &str) -> Result<(Column, String)> {
    let named = typed.split_once('=').and_then(|(name, heading)| Some((Column::headed(name)?.0, heading)));
    let names = || Vec::from_iter(Column::VARIANTS.iter().map(|column| column.key())).join(", ");
    let (column, heading) =
        named.with_context(|| sentence!("write NAME=HEADING, where NAME is one of {names}", names = names()))?;
    Ok((column, heading.trim().trim_matches('"').into()))
}

impl Reading {
    pub fn in_encoding(label: Option<&str>) -> Result<Self> {
        Ok(Self { encoding: label.map(encoding).transpose()?, ..Self::default() })
    }

    /// `typed` holds `NAME=HEADING` pairs with semicolons between them.
    pub fn with_columns(self, typed: &str) -> Result<Self> {
        let pairs = typed.split([';', '；']).filter(|pair| !pair.trim().is_empty());
        Ok(Self { columns: pairs.map(mapping).collect::<Result<_>>()?, ..self })
    }

    /// The column that a heading names, and whether by the column's own key or the user's choice.
    pub(super) fn column_headed(&self, heading: &str) -> Option<(Column, bool)> {
        let chosen = self.columns.iter().find(|(_, chosen)| chosen.to_lowercase() == heading.to_lowercase());
        let is_left_to_us = |(column, _): &(Column, bool)| self.columns.iter().all(|chosen| chosen.0 != *column);
        chosen.map(|(column, _)| (*column, true)).or_else(|| Column::headed(heading).filter(is_left_to_us))
    }

    /// Calls `take` with each candidate until it returns true.
    pub(super) fn each_candidate(&self, path: &Path, mut take: impl FnMut(Candidate) -> bool) -> Result<()> {
        let mut bytes = Vec::new();
        File::open(path)?.take(limits::SHEET_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= limits::SHEET_BYTES,
            sentence!("it is larger than {n} MB, which is the limit", n = limits::SHEET_BYTES >> 20)
        );
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        ensure!(!["xls", "ods", "numbers", "et"].contains(&extension.as_str()), sentence!("save it as .xlsx or .csv"));
        if ["xlsx", "xlsm"].contains(&extension.as_str()) {
            let mut workbook = Workbook::open(&bytes)?;
            for sheet in workbook.sheets(self.sheet.as_ref())? {
                if take(workbook.candidate(sheet)?) {
                    break;
                }
            }
            return Ok(());
        }
        let (text, used, is_malformed) = self.encoding.unwrap_or(encoding_rs::UTF_8).decode(&bytes);
        let hint = sentence!(
            "it is not {name} text. Name its encoding, as in --encoding gbk for a Chinese Excel, or save it as UTF-8",
            name = used.name()
        );
        ensure!(!is_malformed, hint);
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        for delimiter in *b",;\t|" {
            let grid = match delimited::read(&text, delimiter) {
                Err(error) if error.is::<TooLarge>() => return Err(error),
                grid => grid,
            };
            if take(Candidate { sheet: None, grid, hidden: BTreeSet::new() }) {
                break;
            }
        }
        Ok(())
    }
}
