//! The console key and form of an action. Nothing here draws.

use anyhow::{Context, Result, ensure};

use super::{Instruction, picked::Picked, sales::Sales};
use crate::{
    domain::{
        BucketNo, Units,
        drift::case::Case,
        ids::SaleId,
        limits,
        snapshot::{Alert, offer::Offer},
        text::{self, language::tr, parse_count},
    },
    records::audit::Operation,
};

#[derive(Debug)]
pub struct Shortcut {
    /// The name in the palette and in `[console.keys]`.
    pub name: &'static str,
    pub keys: &'static [&'static str],
    /// The description in the help, which is also the form's title.
    pub about: &'static str,
    /// The label in the hint bar.
    pub short: &'static str,
    /// The console offers this shortcut only if the snapshot has this.
    pub needs: Offer,
    /// Builds the form. The error says what the user must select first.
    pub form: fn(&Focus<'_>) -> Result<Form>,
}

impl PartialEq for Shortcut {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Shortcut {}

impl Shortcut {
    pub const fn new(
        name: &'static str,
        keys: &'static [&'static str],
        about: &'static str,
        form: fn(&Focus<'_>) -> Result<Form>,
    ) -> Self {
        Self { name, keys, about, short: about, needs: Offer::RedisStock, form }
    }

    pub const fn hinted(self, short: &'static str) -> Self {
        Self { short, ..self }
    }

    pub const fn needing(self, needs: Offer) -> Self {
        Self { needs, ..self }
    }
}

/// What is selected on screen when a form opens.
#[derive(Default)]
pub struct Focus<'a> {
    pub operator: &'a str,
    pub sale: Option<&'a SaleId>,
    /// The event of the selected sale.
    pub event: Option<&'a str>,
    /// The sales that an action on many sales applies to, instead of `sale`.
    pub marked: Vec<SaleId>,
    pub bucket: Option<BucketNo>,
    /// The number of units that a remedy suggests.
    pub units: Option<Units>,
    pub alert: Option<&'a Alert>,
    /// The record selected on the Audit screen.
    pub record: Option<&'a Operation>,
    /// A request that is waiting for approval.
    pub request: Option<&'a Operation>,
    /// The open findings, with the chosen one first.
    pub cases: Vec<&'a Case>,
    pub orders: Picked<'a>,
    /// Whether the system can cure single orders, so that a cure takes `orders` and not the whole sale.
    pub cures_orders: bool,
}

impl Focus<'_> {
    /// Returns the selected sale. Fails if there is none, or if several are marked.
    pub fn sale(&self) -> Result<SaleId> {
        ensure!(
            self.marked.len() < 2,
            tr!("This is for one sale. Clear the marks and the filter with esc, or open the sale with enter.")
        );
        self.marked.first().or(self.sale).cloned().context(tr!("There is no sale to act on."))
    }

    pub fn marked(&self) -> Option<Sales> {
        (self.marked.len() > 1).then(|| self.marked.iter().cloned().collect())
    }

    pub fn sales(&self) -> Result<Sales> {
        self.marked().map_or_else(|| Ok(Sales::from_iter([self.sale()?])), Ok)
    }

    /// Names the selected sale, or counts the marked ones, for a form's title.
    pub fn target(&self) -> Result<String> {
        Ok(if self.marked.len() > 1 { text::sales(self.marked.len()).to_string() } else { self.sale()?.to_string() })
    }

    /// Names the sale and counts the orders that a cure takes, for a form's title.
    pub fn orders_target(&self) -> Result<String> {
        Ok(format!("{} · {}", self.sale()?, text::orders(self.orders.for_cure.len())))
    }

    pub fn alert(&self) -> Result<&Alert> {
        self.alert.context(tr!("Choose a rule on the Alerts screen first."))
    }

    pub fn record(&self) -> Result<&Operation> {
        self.record.context(tr!("Choose a record on the Audit screen first."))
    }

    /// Returns a bucket field if a bucket is selected. The user can clear it to mean the whole sale.
    pub fn bucket_field(&self) -> Option<Field> {
        self.bucket.map(|bucket| (tr!("Bucket, or blank"), bucket.to_string()))
    }
}

/// A label, and the value that it starts with.
pub type Field = (String, String);
pub type Build = Box<dyn Fn(&[&str]) -> Result<Instruction> + Send>;

pub struct Form {
    /// What the form acts on, shown in its title.
    pub target: String,
    pub fields: Vec<Field>,
    /// Builds the instruction from the values of `fields`, one value per field.
    pub build: Build,
    /// The field that accepts a risk. The cursor never lands on it by itself, so that a reason cannot end up there.
    pub risk_field: Option<usize>,
}

impl Form {
    pub fn new<R: Into<Instruction>>(
        target: impl ToString,
        fields: impl IntoIterator<Item = Field>,
        build: impl Fn(&[&str]) -> Result<R> + Send + 'static,
    ) -> Self {
        let build: Build = Box::new(move |values| build(values).map(Into::into));
        Self { target: target.to_string(), fields: fields.into_iter().collect(), build, risk_field: None }
    }

    pub fn with_risk_field(self, risk_field: Option<usize>) -> Self {
        Self { risk_field, ..self }
    }

    /// Builds a form that asks only for a reason.
    pub fn of(target: impl ToString, request: impl Into<Instruction>) -> Self {
        let instruction = request.into();
        Self::new(target, [], move |_| Ok(instruction.clone()))
    }

    /// Builds the form of an action whose only argument is the selected sale.
    pub fn on_sale<R: Into<Instruction>>(focus: &Focus<'_>, request: fn(SaleId) -> R) -> Result<Self> {
        focus.sale().map(|sale| Self::of(sale.clone(), request(sale)))
    }

    /// Builds the form of an action on some units of the selected sale or bucket.
    pub fn on_stock<R: Into<Instruction> + 'static>(
        focus: &Focus<'_>,
        request: fn(SaleId, Units, Option<BucketNo>) -> R,
    ) -> Result<Self> {
        let sale = focus.sale()?;
        let amount = (tr!("Units"), focus.units.map(|units| units.to_string()).unwrap_or_default());
        Ok(Self::new(sale.clone(), [amount].into_iter().chain(focus.bucket_field()), move |values| {
            Ok(request(sale.clone(), read_units(values[0]).context(tr!("Units"))?, read_bucket(values.get(1))?))
        }))
    }
}

pub fn blank(label: String) -> Field {
    (label, String::new())
}

pub fn optional(typed: &str) -> Option<&str> {
    Some(typed).filter(|typed| !typed.is_empty())
}

pub fn read_units(typed: &str) -> Result<Units> {
    parse_count(typed, 1, limits::UNITS)
}

pub fn read_bucket(typed: Option<&&str>) -> Result<Option<BucketNo>> {
    let read = |typed| parse_count(typed, 0, limits::BUCKETS.into()).context(tr!("Bucket, or blank"));
    Ok(typed.and_then(|typed| optional(typed)).map(read).transpose()?.map(|bucket| bucket as BucketNo))
}
