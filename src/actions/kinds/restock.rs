//! Adds stock: to the ledger first, then to Redis.

use std::path::{Path, PathBuf};

use super::{
    Request, Withdraw,
    many::{Many, PerSale},
    prelude::*,
};
use crate::{capabilities::stock::StockChange, domain::accountability::lifecycle::Outcome, sheet};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restock {
    pub sale: SaleId,
    pub units: Units,
    pub bucket: Option<BucketNo>,
}

/// Add stock to a sale
#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Typed {
    #[arg(required_unless_present = "from")]
    sale: Option<SaleId>,
    #[arg(value_parser = read_units, required_unless_present = "from")]
    units: Option<Units>,
    /// Only this bucket
    #[arg(long, value_name = "N")]
    bucket: Option<BucketNo>,
    /// A CSV or XLSX file with the columns sale and units
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sale", "units", "bucket"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    reading: sheet::Reading,
}

impl Reads<Restock> for Typed {
    fn asked(self) -> Result<Asked> {
        Ok(Asked::Whole(match self.sale.zip(self.units) {
            Some((sale, units)) => Restock { sale, units, bucket: self.bucket }.into(),
            None => from_file(&self.from.unwrap_or_default(), &self.reading)?.into(),
        }))
    }
}

fn from_file(path: &Path, reading: &sheet::Reading) -> Result<ManyRestocks> {
    let each = sheet::restocks(path, reading)?.into_iter().map(|(sale, units)| Restock { sale, units, bucket: None });
    Ok(Many::of(Selection::default(), each.collect()))
}

fn file_form(_: &Focus<'_>) -> Result<Form> {
    Ok(Form::new("", [blank(tr!("File")), blank(tr!("Encoding, or blank"))], |values| {
        from_file(Path::new(values[0]), &sheet::Reading::in_encoding(optional(values[1]))?)
    }))
}

impl Restock {
    pub(super) fn change(&self) -> StockChange<'_> {
        StockChange { sale: &self.sale, units: self.units, bucket: self.bucket }
    }
}

async fn way_back(Earlier { request, plan, job, .. }: Earlier<'_, Restock>) -> Result<Request> {
    let bucket = job.stores.system.chosen_bucket(plan).or(request.bucket);
    Ok(Withdraw { sale: request.sale.clone(), units: request.units, bucket }.into())
}

impl Action for Restock {
    const NAME: &str = "restock";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("restock", &["r"], phrase!("restock"), |focus| {
            Form::on_stock(focus, |sale, units, bucket| Self { sale, units, bucket })
        })
        .needing(Offer::Restock),
        Shortcut::new("restock-file", &[], phrase!("restock from a file"), file_form).needing(Offer::Journal),
    ];
    const UNDO: Option<UndoFn<Self>> = Some(|earlier| Box::pin(way_back(earlier)));
    type Arguments = Typed;
    type Plan = SystemPlan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        vec![Trigger::Restock(self.sale.clone(), self.units)]
    }

    fn credits(&self, _: &SystemPlan) -> Vec<Allowance> {
        vec![Allowance::Restock(self.sale.clone(), self.units)]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(SystemPlan, Preview)> {
        let preview =
            Preview::new(sentence!("Restock {sale} with {units}", sale = self.sale, units = text::units(self.units)));
        job.stores.system.plan_restock(self.change(), preview).await
    }

    async fn apply(&self, plan: &SystemPlan, run: &Run<'_>) -> Result<Done> {
        run.work.say(tr!("writing to the ledger"));
        run.stores.system.restock(self.change(), plan, &run.work).await
    }
}

pub type ManyRestocks = Many<Restock>;

impl PerSale for Restock {
    const ROWS: usize = 1;
    const UNFINISHED: &[Outcome] = &[Outcome::InDoubt, Outcome::Partial];

    /// Refuses an attached system, where the audit log tracks only one stock change at a time between the stores.
    fn check(job: &Job<'_>) -> Result<()> {
        job.stores.native("restock --from").map(drop)
    }

    fn title(sale: Sentence) -> Sentence {
        sentence!("Restock {sale}", sale)
    }
}
