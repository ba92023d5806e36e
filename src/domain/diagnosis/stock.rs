//! Stock that is wrong, or that buyers cannot reach.

use super::{
    found::{Found, by_cause},
    processes::unless_reopening,
};
use crate::domain::{
    Millis,
    drift::finding::{Cure, Finding, Origin},
    snapshot::{Cause, Condition, Diagnosis, SaleView, Snapshot},
    text::{self, language::tr},
};

/// This is longer than the rebalancer should need.
const STRANDED_AFTER: Millis = 4_000;
const KEEPER_LATE_AFTER: Millis = 5_000;

pub fn oversold(snapshot: &Snapshot, sales: &[&SaleView]) -> Vec<Found> {
    let check = |sale: &SaleView| {
        let units = text::units(sale.oversold.filter(|units| *units > 0)?);
        let is_by_hand = |finding: &&Finding| finding.origin == Origin::Oversold && finding.action == Cure::ByHand;
        Some(match sale.drift.iter().find(is_by_hand) {
            Some(finding) => Diagnosis::of_finding(Cause::Oversold, finding),
            None => {
                let text = tr!(
                    "The sale is oversold by {units} (confirmed): its orders exceed its stock. Run restock to cover them, or cancel orders.",
                    units
                );
                Diagnosis::critical(Cause::Oversold, text).cured_by(Cure::Restock)
            }
        })
    };
    by_cause(snapshot, sales, check, |sale| sale.oversold)
}

fn drift_of(sale: &SaleView) -> Option<Diagnosis> {
    let first = sale.drift.iter().min_by_key(|finding| {
        (
            finding.action != Cure::Recover,
            finding.action == Cure::ByHand,
            finding.units == 0 && finding.bucket.is_none(),
            finding.origin,
        )
    })?;
    if first.action == Cure::Recover {
        return Some(Diagnosis::of_finding(Cause::LedgerWentBack, first));
    }
    let Some(bucket) = first.bucket.filter(|_| first.action != Cure::ByHand) else {
        let cause = if sale.stock_missing > Some(0) { Cause::StockMissing } else { Cause::Drift };
        return Some(Diagnosis::of_finding(cause, first));
    };
    let cause = match first.origin {
        Origin::RedisLostData => Cause::RedisLostData,
        Origin::RedisEdited => Cause::RedisEdited,
        _ => Cause::Drift,
    };
    let what = match sale.buckets_in(Condition::Drifted) - 1 {
        ..=0 => tr!("Bucket {bucket}: {cause}", bucket, cause = first.cause()),
        others => tr!("Bucket {bucket} and {others} more: {cause}", bucket, others, cause = first.cause()),
    };
    let text = what + &tr!(" This is confirmed. Run repair, which sets Redis's stock from the ledger.");
    Some(Diagnosis::critical(cause, text).cured_by(Cure::Repair))
}

pub fn in_doubt(count: &str) -> String {
    tr!(
        "A restock or a withdrawal was interrupted, and may have reached only one of Redis and the ledger. Run settle on each such action in the audit log ({count} in all).",
        count
    )
}

/// A stock change that was interrupted between the stores looks like drift, and must be settled before a repair.
fn unless_in_doubt(snapshot: &Snapshot, drift: Found) -> Found {
    match snapshot.in_doubt {
        Some(count @ 1..) if drift.diagnosis.action == Some(Cure::Repair) => {
            let in_doubt = Found::everywhere(Diagnosis::critical(Cause::InDoubt, in_doubt(&text::count(count))));
            Found { sales: drift.sales, ..in_doubt }
        }
        _ => drift,
    }
}

pub fn drift(snapshot: &Snapshot, sales: &[&SaleView]) -> Vec<Found> {
    let found = by_cause(snapshot, sales, drift_of, SaleView::drifted_units);
    found.into_iter().map(|found| unless_reopening(snapshot, unless_in_doubt(snapshot, found))).collect()
}

pub fn pause_broken(snapshot: &Snapshot, sales: &[&SaleView]) -> Vec<Found> {
    let check = |sale: &SaleView| {
        let text = || {
            tr!(
                "The pause did not hold: the sale is still selling. Stop it in the shop's own system, or run resume if it should sell."
            )
        };
        sale.pause_broken?.then(|| Diagnosis::critical(Cause::PauseBroken, text()))
    };
    by_cause(snapshot, sales, check, |_| None)
}

pub fn primary_changed(snapshot: &Snapshot, sales: &[&SaleView]) -> Vec<Found> {
    let check = |sale: &SaleView| {
        let text = || {
            tr!(
                "A Redis primary restarted or failed over, and nothing sells until its stock is checked. Run repair, or start `stockroom serve`, which checks it."
            )
        };
        sale.primary_changed?.then(|| Diagnosis::warning(Cause::PrimaryChanged, text()).cured_by(Cure::Repair))
    };
    by_cause(snapshot, sales, check, |_| None).into_iter().map(|found| unless_reopening(snapshot, found)).collect()
}

pub fn stranded(snapshot: &Snapshot, sales: &[&SaleView]) -> Vec<Found> {
    let check = |sale: &SaleView| {
        let bucket = sale.buckets.iter().find(|bucket| bucket.waiting_ms >= Some(STRANDED_AFTER))?.bucket;
        let text = tr!(
            "Stock is stranded: bucket {bucket} is empty and turns buyers away, while other buckets hold {units}. Run rebalance, which spreads the stock.",
            bucket,
            units = text::units(sale.stranded?)
        );
        Some(Diagnosis::warning(Cause::StrandedStock, text).cured_by(Cure::Rebalance))
    };
    by_cause(snapshot, sales, check, |sale| sale.stranded)
}

pub fn unfinished(span: &str) -> Diagnosis {
    let text = tr!(
        "Some buckets do not sell, because loading or repairing them has not finished after {span}. Run repair, which finishes the job. That is safe even if another repair is still running.",
        span
    );
    Diagnosis::warning(Cause::Unfinished, text).cured_by(Cure::Repair)
}

pub fn keeper_behind(snapshot: &Snapshot, sales: &[&SaleView]) -> Vec<Found> {
    let check = |sale: &SaleView| {
        let units = text::units(sale.returning.filter(|units| *units > 0)?);
        let span = text::span(sale.outbox.oldest_ms.filter(|age| *age >= KEEPER_LATE_AFTER)?);
        if sale.shut_buckets() > 0 {
            return Some(unfinished(&span));
        }
        let text = tr!(
            "Restocks and cancellations of {units} have not reached Redis after {span}, so nobody can buy them. Run replay, which adds each to Redis only once. Then check that `stockroom serve` runs.",
            units,
            span
        );
        Some(Diagnosis::warning(Cause::KeeperBehind, text).cured_by(Cure::Replay))
    };
    by_cause(snapshot, sales, check, |sale| sale.returning)
}
