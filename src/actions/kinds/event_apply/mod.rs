//! Makes an event's sales match a file.

mod planning;
mod steps;
mod totals;
mod way_back;

use std::path::{Path, PathBuf};

use self::steps::Step;
pub use self::totals::total as present_total;
use super::prelude::*;
use crate::{
    domain::{accountability::lifecycle::Outcome, sale::labels::read_event, text::zone::Zone},
    sheet::{self, Row},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ApplyEvent {
    pub event: String,
    #[serde(flatten)]
    sales: Sales,
    rows: Vec<Row>,
    /// The time zone for times that do not specify one.
    zone: Zone,
    /// The headings of the columns that were not read.
    #[serde(default)]
    ignored: Vec<String>,
    /// Whether the rows undo an earlier `event apply`, instead of coming from a file.
    #[serde(default)]
    is_undo: bool,
}

/// Make an event's sales match a CSV or XLSX file
#[derive(clap::Args)]
#[command(
    after_help = "Columns: sale and stock, and any of name, buckets, opens_at, closes_at, pay_within, max_quantity, \
                        tags, owner and price. stock is the sale's total, not what is left."
)]
pub struct Typed {
    #[arg(value_parser = read_event)]
    event: String,
    /// The CSV or XLSX file that lists the sales
    file: PathBuf,
    /// The time zone of times that name none, such as Asia/Shanghai or +08:00 [default: this machine's]
    #[arg(long, visible_alias = "timezone", allow_hyphen_values = true)]
    zone: Option<Zone>,
    #[command(flatten)]
    reading: sheet::Reading,
}

impl TryFrom<Typed> for ApplyEvent {
    type Error = anyhow::Error;

    fn try_from(Typed { event, file, zone, reading }: Typed) -> Result<Self> {
        Self::of_file(&event, &file, &reading, zone.unwrap_or_default())
    }
}

impl ApplyEvent {
    pub fn of_file(event: &str, path: &Path, reading: &sheet::Reading, zone: Zone) -> Result<Self> {
        let (rows, ignored) = sheet::event(path, reading, zone)?;
        Ok(Self { ignored, zone, ..Self::of_rows(read_event(event)?, rows) })
    }

    fn of_rows(event: String, rows: Vec<Row>) -> Self {
        let sales = rows.iter().map(|row| row.sale.clone()).collect();
        Self { event, sales, rows, zone: Zone::default(), ignored: Vec::new(), is_undo: false }
    }
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    let event = (tr!("Event"), focus.event.unwrap_or_default().to_owned());
    Ok(Form::new(
        "",
        [
            event,
            blank(tr!("File")),
            blank(tr!("Zone, or blank")),
            blank(tr!("Encoding, or blank")),
            blank(tr!("NAME=HEADING; or blank")),
        ],
        |values| {
            let zone = optional(values[2]).map(str::parse).transpose()?.unwrap_or_default();
            ApplyEvent::of_file(
                values[0],
                Path::new(values[1]),
                &sheet::Reading::in_encoding(optional(values[3]))?.with_columns(values[4])?,
                zone,
            )
        },
    ))
}

impl Action for ApplyEvent {
    const NAME: &str = "event apply";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] = &[Shortcut::new("apply", &["I"], phrase!("apply an event's file"), form)
        .hinted(phrase!("import"))
        .needing(Offer::Journal)];
    const UNDO: Option<UndoFn<Self>> = Some(|earlier| Box::pin(way_back::of(earlier)));
    const RESUMES: &[Outcome] = &[Outcome::InDoubt];

    type Arguments = Typed;
    /// The plan has one step for each sale that changes.
    type Plan = Vec<Step>;

    fn sales(&self) -> &[SaleId] {
        self.sales.as_slice()
    }

    fn triggers(&self, steps: &Vec<Step>) -> Vec<Trigger> {
        let new =
            steps.iter().filter(|step| step.new.is_some()).map(|step| Trigger::Stocking(step.sale.clone(), step.total));
        new.chain(steps.iter().flat_map(Step::tasks).flat_map(|task| task.terms().triggers)).collect()
    }

    fn credits(&self, steps: &Vec<Step>) -> Vec<Allowance> {
        let warm_ups =
            steps.iter().filter(|step| step.new.is_some()).map(|step| Allowance::WarmUp(step.sale.clone(), step.total));
        warm_ups.chain(steps.iter().flat_map(Step::tasks).flat_map(|task| task.terms().credits)).collect()
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<Step>, Preview)> {
        planning::plan(self, job).await
    }

    async fn apply(&self, steps: &Vec<Step>, run: &Run<'_>) -> Result<Done> {
        steps::apply(self, steps, run).await
    }
}
