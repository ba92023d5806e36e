//! Corrects Redis from the ledger. An interrupted repair can be run again.

use super::{
    many::{Many, PerSale},
    narrowing::Narrowing,
    prelude::*,
};
use crate::{actions::form::read_bucket, capabilities::cures::CureRequest};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub sale: SaleId,
    pub bucket: Option<BucketNo>,
    #[serde(flatten)]
    pub narrowing: Narrowing,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
}

impl Repair {
    pub const FREEING: &Shortcut = &Self::SHORTCUTS[1];

    pub fn of(sale: SaleId, bucket: Option<BucketNo>) -> Self {
        Self { sale, bucket, narrowing: Narrowing::default(), free: false }
    }

    fn request(&self) -> Result<CureRequest<'_>> {
        Ok(CureRequest { frees: self.free, bucket: self.bucket, ..self.narrowing.request(&self.sale)? })
    }
}

/// Correct Redis's stock from the ledger
#[derive(clap::Args)]
pub struct Typed {
    #[command(flatten)]
    chosen: Chosen,
    /// Only this bucket
    #[arg(long, value_name = "N", conflicts_with_all = SELECTORS)]
    bucket: Option<BucketNo>,
    #[command(flatten)]
    narrowing: Narrowing,
    /// Give up an attached system's lost orders that have a message, and put their units back
    #[arg(long)]
    free: bool,
}

impl Reads<Repair> for Typed {
    fn asked(self) -> Result<Asked> {
        Ok(Many::asked(self.chosen, move |sale| Repair {
            sale,
            bucket: self.bucket,
            narrowing: self.narrowing.clone(),
            free: self.free,
        }))
    }
}

fn form(focus: &Focus<'_>) -> Result<Form> {
    if let Some(form) = Narrowing::picked_form(focus, |sale, narrowing| Repair { narrowing, ..Repair::of(sale, None) })
    {
        return form;
    }
    if focus.marked().is_some() {
        return Many::form(focus, |sale| Repair::of(sale, None));
    }
    let sale = focus.sale()?;
    Ok(Form::new(sale.clone(), focus.bucket_field(), move |values| {
        Ok(Repair::of(sale.clone(), read_bucket(values.first())?))
    }))
}

fn freeing_form(focus: &Focus<'_>) -> Result<Form> {
    Narrowing::picked_form(focus, |sale, narrowing| Repair { narrowing, free: true, ..Repair::of(sale, None) })
        .unwrap_or_else(|| Many::form(focus, |sale| Repair { free: true, ..Repair::of(sale, None) }))
}

fn narrowed_form(focus: &Focus<'_>) -> Result<Form> {
    let gives_up = (tr!("Give up lost orders"), text::switch(false));
    Narrowing::typed_form(focus, vec![gives_up], |sale, narrowing, values| {
        Ok(Repair { narrowing, free: text::parse_switch(values[0])?, ..Repair::of(sale, None) })
    })
}

impl Action for Repair {
    const NAME: &str = "repair";
    const CHANGES: Changes = Changes::Stock;
    const SHORTCUTS: &[Shortcut] = &[
        Shortcut::new("repair", &["R"], phrase!("correct Redis"), form)
            .hinted(phrase!("repair"))
            .needing(Offer::Repair),
        Shortcut::new("repair-free", &["X"], phrase!("give up lost orders"), freeing_form)
            .hinted(phrase!("free"))
            .needing(Offer::RepairOrders),
        Shortcut::new("repair-orders", &[], phrase!("repair orders by id"), narrowed_form).needing(Offer::RepairOrders),
    ];
    type Arguments = Typed;
    type Plan = SystemPlan;

    fn sales(&self) -> &[SaleId] {
        std::slice::from_ref(&self.sale)
    }

    fn triggers(&self, _: &Self::Plan) -> Vec<Trigger> {
        vec![Trigger::Repair]
    }

    fn credits(&self, _: &SystemPlan) -> Vec<Allowance> {
        vec![Allowance::Recount(self.sale.clone())]
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Self::Plan, Preview)> {
        let (plan, preview) = job.stores.system.plan_repair(&self.request()?).await?;
        Ok((plan, self.narrowing.noted_in(preview)))
    }

    async fn apply(&self, plan: &SystemPlan, run: &Run<'_>) -> Result<Done> {
        run.stores.system.repair(&self.request()?, plan, &run.work).await
    }
}

pub type ManyRepairs = Many<Repair>;

impl PerSale for Repair {
    fn title(sale: Sentence) -> Sentence {
        sentence!("Repair {sale} from the ledger", sale)
    }
}
