//! Adds stock: to the ledger first, then to Redis.

use std::path::{Path, PathBuf};

use super::{
    Request, Withdraw,
    many::{Many, PerSale},
    prelude::*,
};
use crate::{
    attached::cures::stock,
    domain::{accountability::lifecycle::Outcome, limits, stock::spread},
    sheet,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Restock {
    pub sale: SaleId,
    pub units: Units,
    pub bucket: Option<BucketNo>,
}

/// Add stock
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

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Plan {
    /// Each bucket's share.
    Native(Vec<(BucketNo, Units)>),
    Attached(stock::Plan),
}

impl Restock {
    async fn plan_native(&self, stores: &NativeStores, preview: Preview) -> Result<(Plan, Preview)> {
        let ledger = stores.ledger.sale(&self.sale).await?;
        check_bucket(&self.sale, ledger.sale.buckets, self.bucket)?;
        let total = ledger.sum(|book| book.allotted);
        ensure!(
            total + self.units <= limits::UNITS,
            sentence!("a sale holds at most {units}", units = text::units(limits::UNITS))
        );
        let slots = stores.arbiter.read_sale(&ledger.sale).await.map(|read| read.0).unwrap_or_default();
        let in_redis = |bucket: BucketNo| Some(slots.get(usize::from(bucket))?.state()?.stock);
        let stocks: Vec<Units> =
            (0..).zip(&ledger.books).map(|(bucket, book)| in_redis(bucket).unwrap_or(book.stock())).collect();
        let shares: Vec<(BucketNo, Units)> = match self.bucket {
            Some(bucket) => vec![(bucket, self.units)],
            None => (0..).zip(spread::fill(&stocks, self.units)).filter(|share| share.1 > 0).collect(),
        };
        let is_closed = ledger.sale.rules.closed;
        let preview = preview
            .count(sentence!("total"), Some(total), self.units)
            .count(sentence!("in Redis"), (0..ledger.sale.buckets).map(in_redis).sum(), self.units)
            .buckets(shares.iter().map(|(bucket, units)| (*bucket, in_redis(*bucket), *units)))
            .note_if(is_closed, sentence!("The sale is closed, so these units will not sell."))
            .assuming(sentence!("state"), if is_closed { sentence!("closed") } else { sentence!("open") });
        Ok((Plan::Native(shares), preview))
    }

    pub(super) fn added(&self) -> Sentence {
        sentence!("Added {units} to {sale}.", units = text::units(self.units), sale = self.sale)
    }
}

async fn way_back(earlier: Earlier<'_, Restock>) -> Result<Request> {
    let Restock { sale, units, bucket } = earlier.request.clone();
    let bucket = match earlier.plan {
        Plan::Attached(plan) => Some(plan.bucket),
        Plan::Native(_) => bucket,
    };
    Ok(Withdraw { sale, units, bucket }.into())
}

impl Action for Restock {
    const NAME: &str = "restock";
    const CHANGES: Changes = Changes::Stock;
    const URGENCY: Urgency = Urgency::NeedsLedger;
    const SYSTEMS: Systems = Systems::NativeAndAttached;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("restock", &["r"], phrase!("restock"), |focus| {
            Form::on_stock(focus, |sale, units, bucket| Self { sale, units, bucket })
        }),
        Shortcut::new("restock-file", &[], phrase!("restock from a file"), file_form).needing(Offer::Journal),
    ];
    const UNDO: Option<WayBack<Self>> = Some(|earlier| Box::pin(way_back(earlier)));
    type Arguments = Typed;
    type Plan = Plan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn role(&self) -> Entitled {
        Entitled::AtLeast(Rank::Operator)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        vec![Trigger::Restock(self.sale.clone(), self.units)]
    }

    fn credits(&self, _: &Plan) -> Vec<Allowance> {
        vec![Allowance::Restock(self.sale.clone(), self.units)]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Plan, Preview)> {
        let preview =
            Preview::new(sentence!("Restock {sale} with {units}", sale = self.sale, units = text::units(self.units)));
        match &job.stores.system {
            System::Native(stores) => self.plan_native(stores, preview).await,
            System::Attached(stores) => {
                let (plan, preview) = stores.plan_restock(&self.sale, self.units, self.bucket, preview).await?;
                Ok((Plan::Attached(plan), preview))
            }
        }
    }

    async fn apply(&self, plan: &Plan, run: &Run<'_>) -> Result<Done> {
        run.say(tr!("writing to the ledger"));
        match plan {
            Plan::Native(shares) => {
                let stores = run.native()?;
                let credits = stores.witnessed(stores.ledger.restock(&self.sale, shares, run.op)).await?;
                run.say(tr!("crediting Redis"));
                Ok(Done::from(match stores.arbiter.credit(&credits).await {
                    Ok(0) => self.added(),
                    _ => sentence!(
                        "Added {units} to {sale} in the ledger. Redis cannot take them all yet, and gets them once it can.",
                        units = text::units(self.units),
                        sale = self.sale,
                    ),
                }))
            }
            Plan::Attached(plan) => {
                change_attached(&self.sale, self.units, plan, run).await.map(|()| self.added().into())
            }
        }
    }
}

/// `units` is below zero for a withdrawal.
pub(super) async fn change_attached(sale: &SaleId, units: Units, plan: &stock::Plan, run: &Run<'_>) -> Result<()> {
    // The log has its steps, and any that leaves a doubt says so.
    run.accounts_for_earlier_runs();
    run.attached()?.change_stock(sale, units, plan, &run.stores.audit, run.permit).await
}

pub type ManyRestocks = Many<Restock>;

impl PerSale for Restock {
    const ROWS: usize = 1;
    const UNFINISHED: &[Outcome] = &[Outcome::InDoubt, Outcome::Partial];

    /// In an attached system, the audit log follows one change of stock at a time between the stores.
    fn check(job: &Job<'_>) -> Result<()> {
        job.stores.native("restock --from").map(drop)
    }

    fn title(sale: Sentence) -> Sentence {
        sentence!("Restock {sale}", sale)
    }
}
