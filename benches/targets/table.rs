//! The results, each against its baseline and its target.

use std::{fs, path::Path};

use comfy_table::presets::ASCII_MARKDOWN;
use num_format::{Locale, ToFormattedString};
use serde::Serialize;

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Of ours over the baseline, or of ours alone where there is none.
    AtLeast(f64),
    AtMost(f64),
    /// Of the baseline's time over ours.
    Faster(f64),
}

#[derive(Debug, Serialize)]
struct Row {
    work: String,
    unit: &'static str,
    ours: f64,
    baseline: Option<f64>,
    ratio: Option<f64>,
    target: Target,
    met: bool,
}

#[derive(Default)]
pub struct Table(Vec<Row>);

fn figure(value: f64, unit: &str) -> String {
    match value {
        100.0.. => format!("{} {unit}", (value.round() as u64).to_formatted_string(&Locale::en)),
        10.0.. => format!("{value:.1} {unit}"),
        _ => format!("{value:.2} {unit}"),
    }
}

impl Row {
    fn cells(&self) -> [String; 6] {
        let unit = if self.baseline.is_some() { "×".into() } else { format!(" {}", self.unit) };
        let target = match self.target {
            Target::AtLeast(least) => format!("≥ {least}{unit}"),
            Target::AtMost(most) => format!("≤ {most}{unit}"),
            Target::Faster(times) => format!("{times}× as fast"),
        };
        [
            self.work.clone(),
            figure(self.ours, self.unit),
            self.baseline.map(|baseline| figure(baseline, self.unit)).unwrap_or_default(),
            self.ratio.map(|ratio| format!("{ratio:.2}×")).unwrap_or_default(),
            target,
            if self.met { "yes" } else { "NO" }.into(),
        ]
    }
}

impl Table {
    pub fn add(&mut self, work: &str, ours: f64, baseline: impl Into<Option<f64>>, unit: &'static str, target: Target) {
        let baseline = baseline.into();
        let ratio = baseline.map(|usual| if matches!(target, Target::Faster(_)) { usual / ours } else { ours / usual });
        let met = match target {
            Target::AtLeast(least) | Target::Faster(least) => ratio.unwrap_or(ours) >= least,
            Target::AtMost(most) => ratio.unwrap_or(ours) <= most,
        };
        let row = Row { work: work.into(), unit, ours, baseline, ratio, target, met };
        eprintln!("  {}", row.cells().join("  "));
        self.0.push(row);
    }

    pub fn print(&self) {
        let mut table = comfy_table::Table::new();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench.json");
        table.load_style(ASCII_MARKDOWN).set_header(["Work", "Stockroom", "Baseline", "Ratio", "Target", "Met"]);
        println!("{}", table.add_rows(self.0.iter().map(Row::cells)));
        fs::write(&path, serde_json::to_string_pretty(&self.0).unwrap()).unwrap();
        eprintln!("The books balanced after every run. The same table is in {}", path.display());
    }
}
