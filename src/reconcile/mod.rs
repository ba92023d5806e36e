//! Compares a sale's counters with the rows behind them, and names the orders involved. It changes nothing.

mod attached;
mod buyers;
mod lost;
mod rows;

use anyhow::Result;
use chrono::Utc;

pub use self::buyers::unplaced_buyers;
use crate::{
    domain::{
        BucketNo,
        drift::{
            finding::{Finding, Occasion, Origin, REPORT_VERSION, Report, Statement, Verdict},
            proof,
        },
        ids::SaleId,
        sale::Sale,
        stock::bucket::Slot,
        text::language::tr,
    },
    foreign::Down,
    ledger::Recount,
    sql::Unreachable,
    stores::Stores,
};

/// Fails if the sale cannot be looked up. A store that is down makes the report incomplete.
pub async fn reconcile(stores: &Stores, id: &SaleId, occasion: Occasion) -> Result<Report> {
    let mut report = Report {
        version: REPORT_VERSION,
        sale: id.clone(),
        at: Utc::now(),
        occasion,
        verdict: Verdict::Balanced,
        findings: Vec::new(),
        unread: Vec::new(),
        statement: None,
        estimate: stores.foreign.is_some(),
        evidence: Vec::new(),
    };
    let examined = async {
        match &stores.foreign {
            Some(foreign) => {
                let examined = attached::examine(stores, foreign, &foreign.sale(id).await?, &mut report).await;
                checked(&mut report, examined);
            }
            None => examine(stores, &stores.ledger.sale(id).await?.sale, &mut report).await,
        }
        anyhow::Ok(())
    };
    match examined.await {
        Err(error) if error.is::<Unreachable>() || error.is::<Down>() => report.unread.push(format!("{error:#}")),
        other => other?,
    }
    report.unread.dedup();
    report.findings.sort_by_key(|finding| (finding.bucket, finding.origin));
    if !report.findings.is_empty() {
        report.verdict = Verdict::Drift;
    } else if !report.unread.is_empty() {
        report.verdict = Verdict::Incomplete;
    }
    Ok(report)
}

fn checked<T>(report: &mut Report, result: Result<T>) -> Option<T> {
    result.map_err(|error| report.unread.push(format!("{error:#}"))).ok()
}

async fn examine(stores: &Stores, sale: &Sale, report: &mut Report) {
    let before = checked(report, stores.arbiter.read_sale(sale).await).map(|read| read.0);
    let Some(recount) = checked(report, stores.ledger.recount(&sale.id).await) else { return };
    report.statement = Some(Statement::of(&recount.books));
    report.findings = rows::findings(&recount);
    let after = match before {
        Some(_) => checked(report, stores.arbiter.read_sale(sale).await).map(|read| read.0),
        None => None,
    };
    prove(&recount, before.as_deref(), after.as_deref(), report);
    let (Some(before), Some(after)) = (before, after) else { return };
    let lost = lost::findings(stores, sale, &before).await;
    let lost = checked(report, lost).unwrap_or_default();
    report.findings.extend(lost);
    let compared = buyers::compare(stores, &recount, &after, &mut report.findings).await;
    checked(report, compared);
}

fn prove(recount: &Recount, before: Option<&[Slot]>, after: Option<&[Slot]>, report: &mut Report) {
    for (index, book) in recount.books.books.iter().enumerate() {
        let bucket = index as BucketNo;
        let slot = after.and_then(|slots| slots.get(index));
        match slot {
            Some(Slot::Unread(why)) => report.unread.push(tr!("bucket {bucket} could not be read: {why}", bucket, why)),
            _ if !book.loaded || slot.and_then(Slot::state).is_some_and(|state| state.fenced) => {
                report.unread.push(tr!("bucket {bucket} is loading; if that was interrupted, run repair", bucket));
            }
            _ => {}
        }
        report.findings.extend(slot.iter().flat_map(|slot| proof::ledger_then_redis(bucket, Some(book), slot)));
        let refused = recount.tallies.get(&bucket).map_or(&[][..], |tally| &tally.refused_buyers);
        let name = |found: Finding| if found.origin == Origin::LedgerRefused { found.naming(refused) } else { found };
        let earlier = before.and_then(|slots| slots.get(index));
        report.findings.extend(proof::redis_then_ledger(bucket, earlier, book).into_iter().map(name));
    }
}
