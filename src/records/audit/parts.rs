//! Splits an operation on many sales into one operation per sale.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    domain::{accountability::lifecycle::Outcome, ids::SaleId},
    records::audit::{Detail, Operation},
};

/// The key of a request that holds one request for each sale.
pub const EACH: &str = "each";
const CHANGES_IN_BRIEF: usize = 100;

/// The result of an operation on many sales.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    pub results: Vec<SaleResult>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SaleResult {
    pub sale: SaleId,
    pub outcome: Outcome,
    pub summary: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub result: Value,
}

impl Results {
    /// Empty for any other kind of result.
    pub fn of(result: &Value) -> Self {
        Self::deserialize(result).unwrap_or_default()
    }
}

impl Operation {
    /// A copy of the operation without its details.
    fn shell(&self) -> Self {
        Self {
            heading: self.heading.clone(),
            approved_by: self.approved_by.clone(),
            approval_reason: self.approval_reason.clone(),
            emergency: self.emergency.clone(),
            repeats: self.repeats.clone(),
            hash: self.hash.clone(),
            detail: Detail::default(),
            life: self.life.clone(),
            ..*self
        }
    }

    /// Trims an operation on many sales to what a screen needs.
    pub fn in_brief(mut self) -> Self {
        if self.detail.sales.is_some() {
            let mut room = 0..CHANGES_IN_BRIEF;
            let preview = self.detail.preview.map(|preview| preview.excerpt(|_| room.next().is_some()));
            self.detail = Detail { request: None, plan: None, result: None, preview, ..self.detail };
        }
        self
    }

    /// One for each sale that has a result, or is part of the request. They have no previews.
    pub fn parts(&self) -> BTreeMap<SaleId, Self> {
        let mut parts = BTreeMap::new();
        let requests = self.detail.request()[EACH].as_array().into_iter().flatten();
        for (index, (sale, request)) in self.sales().filter_map(|sale| sale.parse().ok()).zip(requests).enumerate() {
            let detail = Detail {
                request: Some(request.clone()),
                plan: Some(self.detail.plan()[index].clone()),
                ..Detail::default()
            };
            parts.insert(sale, Self { detail, ..self.shell() });
        }
        for SaleResult { sale, outcome, summary, result } in Results::of(self.detail.result()).results {
            let part: &mut Self = parts.entry(sale).or_insert_with(|| self.shell());
            (part.outcome, part.detail.summary, part.detail.result) = (outcome, Some(summary), Some(result));
        }
        parts.iter_mut().for_each(|(sale, part)| part.heading.sale = Some(sale.to_string()));
        parts
    }

    /// The part of the operation that concerns one sale.
    pub fn part_for(&self, sale: &SaleId) -> Self {
        let mut part = self.parts().remove(sale).unwrap_or_else(|| self.clone());
        let is_own = |named: Option<&SaleId>| named.is_none_or(|named| named == sale);
        part.detail.preview = self.detail.preview.as_ref().map(|preview| preview.excerpt(is_own));
        part
    }
}
