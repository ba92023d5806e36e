//! The sales that one request names.

use serde::{Deserialize, Serialize};

use crate::{
    domain::{ids::SaleId, sorting::MergeSort},
    records::audit::Operation,
};

/// A sorted list without duplicates, where empty means the whole system. It is flattened into a request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct Sales(Vec<SaleId>);

#[derive(Serialize, Deserialize)]
struct Stored {
    sale: Option<SaleId>,
    /// This is used only if there are several sales.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    sales: Vec<SaleId>,
}

impl Sales {
    pub fn of(operation: &Operation) -> Self {
        operation.sales().filter_map(|sale| sale.parse().ok()).collect()
    }

    pub fn as_slice(&self) -> &[SaleId] {
        &self.0
    }

    pub fn covers(&self, sale: &SaleId) -> bool {
        self.0.is_empty() || self.0.binary_search(sale).is_ok()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        other.0.is_empty() || other.0.iter().any(|sale| self.covers(sale))
    }
}

impl FromIterator<SaleId> for Sales {
    fn from_iter<I: IntoIterator<Item = SaleId>>(sales: I) -> Self {
        Vec::from_iter(sales).into()
    }
}

impl From<Vec<SaleId>> for Sales {
    fn from(mut sales: Vec<SaleId>) -> Self {
        sales.merge_sort();
        sales.dedup();
        Self(sales)
    }
}

impl From<Stored> for Sales {
    fn from(stored: Stored) -> Self {
        stored.sale.into_iter().chain(stored.sales).collect()
    }
}

impl From<Sales> for Stored {
    fn from(Sales(mut sales): Sales) -> Self {
        Self { sale: if sales.len() == 1 { sales.pop() } else { None }, sales }
    }
}
