//! Which actions belong on an incident's timeline.

use std::{collections::HashSet, ops::RangeInclusive};

use chrono::{DateTime, Utc};

use super::{Action, Request, kinds::Reconcile};
use crate::{
    domain::{accountability::team::SYSTEM, ids::SaleId},
    records::audit::Operation,
};

/// Returns a test for the actions that were run on these sales while these rules fired. No sales means all of them.
pub fn responses_to<'a>(
    sales: &'a [SaleId],
    rules: &'a [String],
    span: RangeInclusive<DateTime<Utc>>,
) -> impl Fn(&Operation) -> bool + 'a {
    let sales: HashSet<&str> = sales.iter().map(SaleId::as_str).collect();
    move |action| {
        let is_about_it =
            || sales.is_empty() || action.is_system_wide() || action.sales().any(|sale| sales.contains(sale));
        let is_routine = action.heading.operator == SYSTEM && action.heading.action == Reconcile::NAME;
        let is_for_its_rules = || match Request::of(action) {
            Some(Request::Ack(ack)) => rules.contains(&ack.rule),
            Some(Request::Silence(silence)) => rules.contains(&silence.rule),
            _ => true,
        };
        (span.contains(&action.at) || span.contains(&action.acted_at()))
            && !is_routine
            && is_about_it()
            && is_for_its_rules()
    }
}
