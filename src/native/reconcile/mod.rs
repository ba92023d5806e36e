//! Compares a sale's counters with the rows behind them, and names the orders involved. It changes nothing.

mod buyers;
mod lost;
mod open_orders;
mod rows;

pub use self::{buyers::unplaced_buyers, open_orders::open_orders};
use crate::{
    domain::{
        BucketNo,
        drift::{
            finding::{Cure, Finding, Origin, Report, Statement},
            proof,
        },
        sale::Sale,
        stock::bucket::Slot,
        text::sentence::sentence,
    },
    native::{NativeStores, ledger::Recount},
};

pub async fn examine(stores: &NativeStores, sale: &Sale, report: &mut Report) {
    if let Ok(Some(halt)) = stores.check().await {
        let finding = Finding::new(Origin::LedgerLostData, 0, 0, halt.cause())
            .in_bucket(None)
            .cured_by(Cure::Recover, halt.remedy());
        // During a halt, nothing else in the stores can be trusted.
        return if halt.is_foreign() { report.could_not_check(halt.sentence()) } else { report.findings.push(finding) };
    }
    // An archived sale exists only in the ledger.
    let before = match sale.rules.is_archived() {
        true => None,
        false => report.checked(stores.redis.read_sale(sale).await).map(|read| read.0),
    };
    let in_redis = buyers::digests(stores, sale, before.as_deref().unwrap_or_default());
    let (recount, in_redis) = tokio::join!(stores.ledger.recount(&sale.id), in_redis);
    let Some(recount) = report.checked(recount) else { return };
    report.statement = Some(Statement::of(&recount.books));
    report.findings = rows::findings(&recount);
    let after = match before {
        Some(_) => report.checked(stores.redis.read_sale(sale).await).map(|read| read.0),
        None => None,
    };
    if recount.books.sale.rules.is_archived() {
        return prove(&recount, None, None, report);
    }
    prove(&recount, before.as_deref(), after.as_deref(), report);
    let has_gone_back = report.findings.iter().any(|finding| finding.action == Cure::Recover);
    let (Some(before), Some(after), false) = (before, after, has_gone_back) else { return };
    let lost = lost::findings(stores, sale, &before).await;
    let lost = report.checked(lost).unwrap_or_default();
    report.findings.extend(lost);
    let compared = buyers::compare(stores, &recount, &after, &in_redis, &mut report.findings).await;
    report.checked(compared);
}

fn prove(recount: &Recount, before: Option<&[Slot]>, after: Option<&[Slot]>, report: &mut Report) {
    for (index, book) in recount.books.books.iter().enumerate() {
        let bucket = index as BucketNo;
        let slot = after.and_then(|slots| slots.get(index));
        match slot {
            Some(Slot::Unread(why)) => {
                report.could_not_check(sentence!("bucket {bucket} could not be read: {why}", bucket, why))
            }
            _ if !book.loaded || slot.and_then(Slot::state).is_some_and(|state| state.fenced) => {
                report.could_not_check(sentence!(
                    "bucket {bucket} is loading; if that was interrupted, run repair",
                    bucket
                ));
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
