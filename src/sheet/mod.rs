//! Spreadsheets as people save them: an event's sales, a list of restocks, or one of buyers.

mod buyers;
mod columns;
mod delimited;
mod export;
mod grid;
mod open_orders;
mod package;
mod reading;
mod table;
#[cfg(test)]
mod tests;
mod values;
mod workbook;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::{
    buyers::buyers,
    export::{Exported, export},
    open_orders::write_open_orders,
    reading::Reading,
    table::BadRows,
    values::guarded,
};
use self::{
    columns::Column,
    table::{Table, check_are_shown},
};
use crate::domain::{
    BucketNo, Units,
    ids::SaleId,
    limits,
    sale::rules::{Assignment, Rules},
    sorting::CollectOrdered,
    text::{sentence::sentence, zone::Zone},
};

/// One sale as a file wants it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub line: usize,
    /// A filter or a person has hidden the row. It is read like any other.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hidden: bool,
    pub sale: SaleId,
    pub stock: Units,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<BucketNo>,
    /// The value of each `set` key that the file has a column for. An empty cell gives the default.
    pub settings: BTreeMap<String, String>,
}

/// Reads an event's file. Returns its rows, and the headings of the ignored columns.
pub fn event(path: &Path, reading: &Reading, zone: Zone) -> Result<(Vec<Row>, Vec<String>)> {
    let mut table = Table::open(path, reading, Column::Stock)?;
    let usual = Rules::default();
    let (zones, hidden) = (table.zones.clone(), table.hidden.clone());
    let rows = table.read(|line, sale| {
        let stock = line.required(Column::Stock, |cell| values::count(cell, 0, limits::UNITS));
        let buckets = line.optional(Column::Buckets, |cell| values::count(cell, 1, limits::BUCKETS.into()));
        let mut settings = Vec::new();
        for column in Column::SETTINGS.into_iter().filter(|column| line.has(*column)).collect::<Vec<Column>>() {
            let (key, zone) = (column.key(), zones.get(&column).copied().unwrap_or(zone));
            let typed = line.optional(column, |cell| Assignment::read(key, &values::setting(column, cell, zone)?));
            settings.push(typed.unwrap_or(Assignment { key: key.into(), value: usual.get(key).unwrap_or_default() }));
        }
        if let Err(why) = usual.clone().with(&settings) {
            line.object(Column::ClosesAt, &why);
        }
        let settings = settings.into_iter().map(|setting| (setting.key, setting.value)).collect_ordered();
        Some(Row {
            line: line.number,
            is_hidden: hidden.contains(&line.number),
            sale: sale?,
            stock: stock?,
            buckets: buckets.map(|n| n as BucketNo),
            settings,
        })
    })?;
    Ok((rows, table.ignored))
}

/// A row with 0 units restocks nothing.
pub fn restocks(path: &Path, reading: &Reading) -> Result<Vec<(SaleId, Units)>> {
    let mut table = Table::open(path, reading, Column::Units)?;
    let mut rows = table.read(|line, sale| {
        Some((line.number, sale.zip(line.required(Column::Units, |cell| values::count(cell, 0, limits::UNITS)))?))
    })?;
    rows.retain(|(_, (_, units))| *units > 0);
    check_are_shown(rows.iter().map(|(line, _)| *line).filter(|line| table.hidden.contains(line)))
        .with_context(|| path.display().to_string())?;
    ensure!(!rows.is_empty(), sentence!("every row has 0 units"));
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}
