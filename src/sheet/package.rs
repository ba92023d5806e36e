//! What an XLSX file's own parts say and calamine does not: its unpacked size, hidden rows, and stale formulas.

use std::{
    collections::{BTreeSet, HashMap},
    io::{self, BufReader, Cursor, Read},
};

use anyhow::{Result, ensure};
use quick_xml::{Reader, XmlVersion, events::Event};
use zip::ZipArchive;

use super::grid::unpacks_too_large;
use crate::domain::limits;

pub struct Package<'a>(ZipArchive<Cursor<&'a [u8]>>);

/// An element's attributes, by their names without a prefix.
type Attributes = HashMap<String, String>;

fn is_set(attributes: &Attributes, name: &str) -> bool {
    attributes.get(name).is_some_and(|value| value == "1" || value == "true")
}

impl<'a> Package<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self> {
        Ok(Self(ZipArchive::new(Cursor::new(bytes))?))
    }

    /// Unpacks every part and keeps nothing, because the sizes that a file states can be false.
    pub fn check_size(&mut self) -> Result<()> {
        let mut room = limits::SHEET_UNPACKED_BYTES;
        for index in 0..self.0.len() {
            let part = self.0.by_index(index)?;
            ensure!(part.size() <= room, unpacks_too_large());
            let size = io::copy(&mut part.take(room + 1), &mut io::sink())?;
            room = room.checked_sub(size).ok_or_else(unpacks_too_large)?;
        }
        Ok(())
    }

    /// Visits the elements called `name` in the part whose path ends with `path`.
    fn each(&mut self, path: &str, name: &str, mut visit: impl FnMut(Attributes)) -> Result<()> {
        let path = path.to_lowercase();
        let parts = self.0.len();
        let is_it = |index: &usize| {
            self.0.by_index(*index).is_ok_and(|part| {
                String::from_utf8_lossy(part.name_raw()).replace('\\', "/").to_lowercase().ends_with(&path)
            })
        };
        let Some(index) = (0..parts).find(is_it) else { return Ok(()) };
        let mut reader = Reader::from_reader(BufReader::new(self.0.by_index(index)?));
        let mut buffer = Vec::new();
        loop {
            match reader.read_event_into(&mut buffer)? {
                Event::Start(element) | Event::Empty(element) if element.local_name().as_ref() == name => {
                    let mut attributes = Attributes::new();
                    for attribute in element.attributes().flatten() {
                        let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
                        attributes.insert(attribute.key.local_name().as_ref().into(), value.into_owned());
                    }
                    visit(attributes);
                }
                Event::Eof => return Ok(()),
                _ => {}
            }
            buffer.clear();
        }
    }

    /// Whether the program that wrote the file left its formulas for a spreadsheet to calculate.
    pub fn has_stale_formulas(&mut self) -> Result<bool> {
        let mut is_stale = false;
        self.each("workbook.xml", "calcPr", |found| is_stale |= is_set(&found, "fullCalcOnLoad"))?;
        Ok(is_stale)
    }

    /// Finds the element that has `value` for `key`, and returns its attribute `wanted`.
    fn look_up(&mut self, path: &str, name: &str, [key, value]: [&str; 2], wanted: &str) -> Result<Option<String>> {
        let mut found = None;
        self.each(path, name, |mut element| {
            if element.get(key).is_some_and(|own| own == value) {
                found = element.remove(wanted);
            }
        })?;
        Ok(found)
    }

    pub fn hidden_rows(&mut self, sheet: &str) -> Result<BTreeSet<usize>> {
        let id = self.look_up("workbook.xml", "sheet", ["name", sheet], "id")?.unwrap_or_default();
        let target = self.look_up("workbook.xml.rels", "Relationship", ["Id", &id], "Target")?;
        let (mut hidden, mut line) = (BTreeSet::new(), 0_usize);
        let Some(target) = target else { return Ok(hidden) };
        self.each(target.trim_start_matches('/'), "row", |row| {
            line = row.get("r").and_then(|number| number.parse().ok()).unwrap_or(line.saturating_add(1));
            let has_no_height = row.get("ht").is_some_and(|height| height.parse() == Ok(0.0));
            hidden.extend((is_set(&row, "hidden") || has_no_height).then_some(line));
        })?;
        Ok(hidden)
    }
}
