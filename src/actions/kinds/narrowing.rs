//! The `replay` and `repair` options for an attached system: which orders to act on, and which risk to accept.

use super::prelude::*;
use crate::{
    actions::form::Field,
    capabilities::cures::CureRequest,
    domain::{ids::Reason, limits},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Narrowing {
    /// Only this order of an attached system, by its id or else its buyer. It can be repeated
    #[arg(long = "order", value_name = "ID", conflicts_with_all = SELECTORS)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orders: Vec<String>,
    /// Go ahead where a harm cannot be ruled out. Say why: the audit log keeps it
    #[arg(long, value_name = "TEXT", value_parser = read_risk)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept_risk: Option<String>,
}

fn read_risk(typed: &str) -> Result<String> {
    Ok(typed.parse::<Reason>()?.as_str().into())
}

impl Narrowing {
    pub fn fields() -> [Field; 2] {
        [blank(tr!("Orders, or blank")), blank(tr!("Risk accepted, or blank"))]
    }

    /// Parses the values of the form's `fields`.
    pub fn read(values: &[&str]) -> Result<Self> {
        let orders = values[0].split([',', ' ', '，']).filter_map(optional).map(Into::into).collect();
        Ok(Self { orders, accept_risk: optional(values[1]).map(read_risk).transpose()? })
    }

    pub fn request<'a>(&'a self, sale: &'a SaleId) -> Result<CureRequest<'a>> {
        ensure!(self.orders.len() <= limits::ORDERS_PER_OPERATION, sentence!("Name at most 10,000 orders at a time."));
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
