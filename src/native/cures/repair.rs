//! Rebuilds buckets from the ledger's rows, in a new epoch.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::check_is_whole;
use crate::{
    capabilities::{
        Inspectable,
        cures::{CureRequest, Repairable},
        prelude::*,
    },
    domain::{
        drift::{
            finding::{Cure, Finding, Occasion},
            proof,
        },
        ids::{BucketKey, Epoch},
        no_answer::InDoubt,
        sale::{Sale, check_bucket},
        sorting::CollectOrdered,
        stock::bucket::Book,
    },
    native::{
        NativeStores,
        ledger::Tally,
        reconcile::unplaced_buyers,
        recovery::{
            book_from_kafka, book_journal,
            reload::{epochs_to_fence, keep_pauses, load},
            unfound_units,
        },
    },
    records::audit::Found,
};

/// How long a repair waits for the writer before it reads the remaining messages from Kafka itself.
const WRITER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Plan {
    buckets: BTreeSet<BucketNo>,

    /// The findings that this repair fixes. They stay on record until somebody signs them off.
    findings: Vec<Finding>,
    at: DateTime<Utc>,
    /// Units that the preview said would go back on sale, though a buyer may have been told that they had them.
    #[serde(default)]
    freed: Units,
}

fn freed_note(units: Units) -> Sentence {
    sentence!(
        "Units that go back on sale, though a buyer may have been told that they had them: {n}.",
        n = text::count(units)
    )
}

/// Returns the units whose order rows were deleted or reduced by hand.
fn freed_by_recount(book: &Book, tally: &Tally) -> Units {
    (book.sold - tally.sold).max(0)
}

/// Books what Kafka still holds for these buckets. If Kafka is down, this fails unless Redis has lost nothing.
async fn book_the_rest(
    stores: &NativeStores,
    sale: &Sale,
    buckets: &BTreeSet<BucketNo>,
    is_suspect: bool,
) -> Result<()> {
    stores.wait_for_gateways(is_suspect).await?;
    let passed = stores.queue.wait_for_writer(WRITER_PATIENCE).await;
    let books = stores.ledger.sale(&sale.id).await?.books;
    let slots = stores.redis.read_sale(sale).await?.0;
    let fenced = || buckets.iter().map(|bucket| (&slots[usize::from(*bucket)], &books[usize::from(*bucket)]));
    let has_holes = fenced().any(|(slot, book)| {
        book.seen.missing_up_to(slot.matching(book).map_or(book.seen.highest, |state| state.seq)) > 0
    });
    let has_lost_data = is_suspect
        || fenced()
            .any(|(slot, book)| book.loaded && slot.matching(book).is_none_or(|state| proof::sells_twice(book, state)));
    let passed = match passed {
        Err(_) if !has_lost_data && !has_holes => return Ok(()),
        other => other.context(sentence!("Kafka may hold accepted orders that Redis has lost, and cannot be read"))?,
    };
    let mut view = stores.queue.read().await?;
    stores.ledger.queue_marks().await?.annotate(&mut view, Utc::now().timestamp_millis());
    let from_start = has_holes || (has_lost_data && view.reset);
    if passed && !from_start {
        Ok(())
    } else {
        book_from_kafka(stores, std::slice::from_ref(&sale.id), from_start).await
    }
}

#[async_trait]
impl Repairable for NativeStores {
    async fn plan_repair(&self, request: &CureRequest<'_>) -> Result<(SystemPlan, Preview)> {
        check_is_whole(request)?;
        let report = self.reconcile(request.sale, Occasion::Manual).await?;
        if let Some(finding) = report.findings.iter().find(|finding| finding.action == Cure::Recover) {
            bail!(finding.cause().then(" ").then(finding.remedy()));
        }
        let recount = self.ledger.recount(request.sale).await?;
        let ledger = &recount.books;
        let slots = self.redis.read_sale(&recount.books.sale).await?.0;
        check_bucket(request.sale, ledger.sale.buckets, request.bucket)?;
        // After a failover Redis can lack entries that are still in Kafka. No drift shows until they are booked.
        let all_suspect = self.redis.primaries().await.is_ok_and(|present| ledger.lost_a_primary(&present));
        let needs_it = |bucket: &BucketNo| {
            let index = usize::from(*bucket);
            let unfinished = !ledger.books[index].loaded || slots[index].state().is_some_and(|state| state.fenced);
            all_suspect
                || unfinished
                || report.findings.iter().any(|f| f.bucket == Some(*bucket) && f.action == Cure::Repair)
        };
        let buckets: BTreeSet<BucketNo> = request
            .bucket
            .map_or_else(|| (0..ledger.sale.buckets).filter(needs_it).collect_ordered(), |only| [only].into());

        let mut changes = Vec::new();
        let mut unplaced = Vec::new();
        let mut all_checked = true;
        let mut freed = 0;
        for (bucket, tally) in recount.tallies.iter().filter(|(bucket, _)| buckets.contains(bucket)) {
            let slot = &slots[usize::from(*bucket)];
            let book = &ledger.books[usize::from(*bucket)];
            let mut on_their_way = 0;
            if let Some(state) = slot.matching(book).filter(|state| book.seen.missing_up_to(state.seq) > 0) {
                let unfound = unfound_units(self, &request.sale.bucket(*bucket), state, book.clone()).await?;
                (on_their_way, freed) = ((state.debited - book.arrived() - unfound).max(0), freed + unfound);
            }
            freed += freed_by_recount(book, tally);
            let balance = tally.balance();
            let before = slot.state().map_or(0, |state| state.stock);
            changes.push((*bucket, Some(before), (balance - on_their_way).max(balance.min(0)) - before));
            match unplaced_buyers(self, &request.sale.bucket(*bucket), slot, book).await {
                Ok(buyers) => unplaced.extend(buyers),
                Err(_) => all_checked = false,
            }
        }
        let n = text::count(unplaced.len() as i64);
        let some = unplaced.iter().take(10).cloned().collect::<Vec<String>>().join(", ");
        let waiting = self
            .queue
            .read()
            .await
            .ok()
            .and_then(|queue| queue.partitions.iter().map(|p| p.backlog()).sum::<Option<i64>>());
        let any = !buckets.is_empty();
        let preview = Preview::new(sentence!("Repair {sale} from the ledger", sale = request.sale))
            .buckets(changes.into_iter())
            .note_if(!any, sentence!("No bucket needs repair."))
            .note_if(
                any && all_suspect,
                sentence!("A Redis primary changed. The gateways first publish the accepted orders that it lost."),
            )
            .note_if(!all_checked, sentence!("Some buyers could not be read, so accepted orders may be lost unseen."))
            .note_if(
                any && all_checked && unplaced.is_empty() && freed == 0,
                sentence!("No order that Redis still knows would be lost."),
            )
            .note_if(!unplaced.is_empty(), sentence!("Accepted orders that would be lost: {n} ({some}).", n, some))
            .note_if(
                any && waiting != Some(0),
                sentence!("Orders that wait in Kafka are booked first, so the buckets may get less."),
            )
            .note_if(freed > 0, freed_note(freed));
        // If somebody else repairs a bucket after the preview, this plan would fence it for nothing.
        let repairs: i64 = ledger.books.iter().map(|book| book.epoch.0 - 1).sum();
        let preview = preview
            .assuming(sentence!("the number of bucket repairs"), text::count(repairs))
            .assuming(sentence!("the number of orders that would be lost"), n);
        let mut findings = report.findings;
        findings.retain(|finding| finding.bucket.is_some_and(|bucket| buckets.contains(&bucket)));
        Ok((SystemPlan::of(Plan { buckets, findings, at: report.at, freed }), preview))
    }

    async fn repair(&self, request: &CureRequest<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        let rebuild = Box::pin(self.rebuild(request, plan, work));
        match self.check_primaries(&self.ledger.sale(request.sale).await?).await {
            Ok(()) => rebuild.await,
            Err(_) => self.with_failover_lease(work.op, rebuild).await,
        }
    }
}

impl NativeStores {
    async fn rebuild(&self, request: &CureRequest<'_>, plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        let Plan { buckets, findings, at, freed } = &plan.read()?;
        let found = Found { at: *at, findings: findings.clone() };
        if buckets.is_empty() {
            return Ok(sentence!("No bucket needs repair.").into());
        }
        let primaries = self.redis.primaries().await;
        let ledger = self.ledger.sale(request.sale).await?;
        let fences = epochs_to_fence(self, &ledger, buckets.iter().copied()).await?;
        let step = |(key, latest): &(BucketKey, Epoch)| {
            (key.bucket, (ledger.books[usize::from(key.bucket)].epoch, Epoch(latest.0 + 1)))
        };
        let steps: BTreeMap<BucketNo, (Epoch, Epoch)> = fences.iter().map(step).collect_ordered();

        work.say(tr!("stopping the buckets, and booking their orders"));
        keep_pauses(self, request.sale).await?;
        // Some buckets may be fenced although others refused.
        self.redis.fence(&fences).await.map_err(|error| InDoubt(Sentence::of_error(&error)))?;
        work.reached(sentence!("Buckets that sell nothing until the repair is finished: {n}.", n = buckets.len()));
        for (key, epoch) in &fences {
            book_journal(self, key, *epoch, super::WHOLE_JOURNAL).await?;
        }
        work.say(tr!("waiting for the writer"));
        book_the_rest(
            self,
            &ledger.sale,
            buckets,
            primaries.as_ref().is_ok_and(|present| ledger.lost_a_primary(present)),
        )
        .await?;
        work.say(tr!("recounting and loading"));
        let slots = self.redis.read_sale(&ledger.sale).await?.0;
        let open = async {
            let opening = self.ledger.count_for_epochs(request.sale, &steps).await?;
            let frees = |((bucket, book), tally): ((&BucketNo, &Book), &Tally)| {
                let state =
                    slots[usize::from(*bucket)].matching(book).filter(|state| book.seen.missing_up_to(state.seq) > 0);
                state.map_or(0, |state| (state.debited - book.arrived()).max(0)) + freed_by_recount(book, tally)
            };
            let frees: Units = opening.booking.books.iter().zip(opening.tallies.values()).map(frees).sum();
            ensure!(
                frees <= *freed,
                freed_note(frees)
                    .then(sentence!(" The preview said {n}: run a new repair to see it.", n = text::count(*freed)))
            );
            opening.commit(work.op).await
        };
        let loads = self.guarded_commit(open).await?;
        load(self, request.sale, &loads).await?;
        if let (Ok(primaries), true) = (primaries, buckets.len() == ledger.books.len()) {
            self.ledger.set_primaries(std::slice::from_ref(request.sale), &primaries).await?;
        }
        let n = buckets.len();
        let units = text::units(loads.iter().map(|load| load.units).sum::<Units>());
        Ok(Done::with(sentence!("Buckets rebuilt: {n}. They hold {units}.", n, units), found))
    }
}
