//! Orders that were accepted, and will not reach the ledger unless somebody acts.

use std::cmp::Reverse;

use super::found::{Found, by_cause, worth};
use crate::domain::{
    Units,
    drift::finding::{Cure, Finding},
    snapshot::{
        Cause, Diagnosis, SaleView, Snapshot,
        incident::{LOST_ORDERS, UNSENT_ORDERS},
        offer::Offer,
    },
    sorting::MergeSort,
    text::{self, language::tr},
};

fn losses(sale: &SaleView, is_unsent: bool) -> impl Iterator<Item = &Finding> {
    sale.losses.iter().filter(move |finding| finding.is_unsent == is_unsent)
}

fn units(sale: &SaleView, is_unsent: bool) -> Option<Units> {
    losses(sale, is_unsent).map(|finding| finding.units).reduce(|a, b| a + b)
}

/// Prefers a finding that has an action to run over one that only advises waiting.
fn of_sale(sale: &SaleView, is_unsent: bool) -> Option<Diagnosis> {
    let first = losses(sale, is_unsent).min_by_key(|finding| finding.action == Cure::ByHand)?;
    Some(Diagnosis::of_finding(Cause::LostMessages, first))
}

/// The orders that an attached shop lost. Those with a message and those without have different causes and cures.
pub fn named(snapshot: &Snapshot, sales: &[&SaleView]) -> Vec<Found> {
    let dropped = by_cause(snapshot, sales, |sale| of_sale(sale, false), |sale| units(sale, false));
    let unsent = by_cause(snapshot, sales, |sale| of_sale(sale, true), |sale| units(sale, true));
    let dropped = dropped.into_iter().map(|found| found.named(LOST_ORDERS));
    let mut found: Vec<Found> = dropped.chain(unsent.into_iter().map(|found| found.named(UNSENT_ORDERS))).collect();
    found.merge_sort_by_key(|found| found.diagnosis.action.is_none());
    found
}

/// The journal's entries that Kafka never delivered.
pub fn of_journal(snapshot: &Snapshot, sales: &[&SaleView]) -> Option<Found> {
    let has_lost = |sale: &&SaleView| sale.lost > Some(0) && snapshot.offers(Offer::Journal);
    let mut sales: Vec<&SaleView> = sales.iter().copied().filter(has_lost).collect();
    sales.merge_sort_by_key(|sale| Reverse(sale.lost));
    let messages = text::messages(sales.iter().filter_map(|sale| sale.lost).reduce(|a, b| a + b)?);
    let what = match snapshot.queues.first() {
        Some(queue) if queue.recreated => {
            tr!("Messages were lost (confirmed): the Kafka topic was recreated without {messages}.", messages)
        }
        Some(queue) if queue.reset => {
            tr!("Messages were lost (confirmed): somebody moved the group's offsets past {messages}.", messages)
        }
        _ => tr!("Messages were lost (confirmed): Kafka never delivered {messages}.", messages),
    };
    let units: Units = sales.iter().filter_map(|sale| sale.lost_units()).sum();
    let size = (units > 0).then(|| tr!(" The ledger lacks orders for up to {units}.", units = text::units(units)));
    let next = tr!(" Run replay, which sends them again from Redis.");
    let text = [what, size.unwrap_or_default(), next, worth(&sales, SaleView::lost_units)].concat();
    let diagnosis = Diagnosis::critical(Cause::LostMessages, text).about_all(&sales).cured_by(Cure::Replay);
    Some(Found::in_sales(diagnosis, &sales).named(LOST_ORDERS))
}
