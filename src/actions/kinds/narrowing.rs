//! The `replay` and `repair` options for an attached system: which orders to act on, and which risk to accept.

use super::prelude::*;
use crate::{
    actions::{Instruction, form::Field, picked::check_number},
    capabilities::cures::CureRequest,
    domain::ids::Reason,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Narrowing {
    /// Only this order of an attached system, by its id or else its buyer. It can be repeated
    #[arg(long = "order", value_name = "ID", conflicts_with_all = SELECTORS)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orders: Vec<String>,
    /// Also act on orders that are held back as a risk. Say why, for the audit log
    #[arg(long, value_name = "TEXT", value_parser = read_risk)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept_risk: Option<String>,
}

fn read_risk(typed: &str) -> Result<String> {
    Ok(typed.parse::<Reason>()?.as_str().into())
}

fn risk_field() -> Field {
    blank(tr!("Risk accepted, or blank"))
}

impl Narrowing {
    /// Builds the form of a cure of the orders that are picked on the Orders screen. It is `None` on other screens.
    pub fn picked_form<R: Into<Instruction> + 'static>(
        focus: &Focus<'_>,
        request: fn(SaleId, Self) -> R,
    ) -> Option<Result<Form>> {
        let form = || {
            let sale = focus.sale()?;
            let orders = focus.orders.names()?;
            let is_held_back = focus.orders.for_cure.iter().any(|order| order.held_back.is_some());
            let form = Form::new(focus.orders_target()?, is_held_back.then(risk_field), move |values| {
                let accept_risk = values.first().and_then(|typed| optional(typed)).map(read_risk).transpose()?;
                Ok(request(sale.clone(), Self { orders: orders.clone(), accept_risk }))
            });
            Ok(form.with_risk_field(is_held_back.then_some(0)))
        };
        (focus.cures_orders && focus.orders.list.is_some()).then(form)
    }

    /// Builds a form that asks for the orders and the risk, and then for `further` fields, whose values `request` gets.
    pub fn typed_form<R: Into<Instruction> + 'static>(
        focus: &Focus<'_>,
        further: Vec<Field>,
        request: fn(SaleId, Self, &[&str]) -> Result<R>,
    ) -> Result<Form> {
        let sale = focus.sale()?;
        let fields = [blank(tr!("Orders, or blank")), risk_field()].into_iter().chain(further);
        let form = Form::new(sale.clone(), fields, move |values| {
            let orders = values[0].split([',', ' ', '，']).filter_map(optional).map(Into::into).collect();
            let accept_risk = optional(values[1]).map(read_risk).transpose()?;
            request(sale.clone(), Self { orders, accept_risk }, &values[2..])
        });
        Ok(form.with_risk_field(Some(1)))
    }

    pub fn request<'a>(&'a self, sale: &'a SaleId) -> Result<CureRequest<'a>> {
        check_number(&self.orders)?;
        Ok(CureRequest {
            sale,
            orders: &self.orders,
            accepts_risk: self.accept_risk.is_some(),
            frees: false,
            bucket: None,
        })
    }

    pub fn noted_in(&self, preview: Preview) -> Preview {
        self.accept_risk.iter().fold(preview, |preview, why| {
            preview.note(sentence!("Harms that cannot be ruled out are accepted: {why}", why))
        })
    }
}
