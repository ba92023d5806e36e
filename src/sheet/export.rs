//! An event as a file that `event apply` reads.

use anyhow::Result;
use rust_xlsxwriter::{Format, Workbook};

use super::{columns::Column, values::guarded};
use crate::domain::{Millis, Units, sale::Sale, text, text::zone::Zone};

pub struct Exported {
    pub sale: Sale,
    pub total: Units,
}

fn is_figure(column: Column) -> bool {
    matches!(column, Column::Stock | Column::Buckets | Column::MaxQuantity | Column::Price)
}

impl Exported {
    /// A time names its offset, so that the file means the same on every machine.
    fn cell(&self, column: Column) -> String {
        let rules = &self.sale.rules;
        let time = |at: Millis| Zone::OfThisMachine.clock(text::time(at)).to_rfc3339();
        match column {
            Column::Sale => self.sale.id.to_string(),
            Column::Stock => self.total.to_string(),
            Column::Buckets => self.sale.buckets.to_string(),
            Column::OpensAt => rules.opens_at.map(time).unwrap_or_default(),
            Column::ClosesAt => rules.closes_at.map(time).unwrap_or_default(),
            _ => rules.get(column.key()).unwrap_or_default(),
        }
    }
}

fn csv(sales: &[Exported]) -> Result<Vec<u8>> {
    // Without the byte order mark, Excel takes Chinese for another encoding.
    let mut out = csv::Writer::from_writer(Vec::from("\u{feff}"));
    out.write_record(Column::of_events().map(Column::key))?;
    for sale in sales {
        out.write_record(
            Column::of_events()
                .map(|column| if is_figure(column) { sale.cell(column) } else { guarded(&sale.cell(column)) }),
        )?;
    }
    Ok(out.into_inner()?)
}

fn workbook(sales: &[Exported]) -> Result<Vec<u8>> {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    let as_text = Format::new().set_num_format("@");
    sheet
        .write_row_with_format(0, 0, Column::of_events().map(Column::key), &Format::new().set_bold())?
        .set_freeze_panes(1, 0)?;
    for (row, sale) in (1..).zip(sales) {
        for (place, column) in (0..).zip(Column::of_events()) {
            let cell = sale.cell(column);
            // A text cell needs no leading apostrophe, unless the import would misread it.
            let is_misread = cell.starts_with(|first: char| first == '\'' || first.is_ascii_digit())
                && cell.contains(['\'', '.', '+']);
            match cell.parse::<f64>().ok().filter(|_| is_figure(column)) {
                Some(figure) => sheet.write_number(row, place, figure)?,
                None => sheet.write_string_with_format(
                    row,
                    place,
                    if is_misread { guarded(&cell) } else { cell },
                    &as_text,
                )?,
            };
        }
    }
    sheet.autofit();
    Ok(workbook.save_to_buffer()?)
}

pub fn export(sales: &[Exported], as_workbook: bool) -> Result<Vec<u8>> {
    if as_workbook { workbook(sales) } else { csv(sales) }
}
