//! Lets sales sell again after a Redis primary has changed. Every accepted order is booked first, and then the buckets
//! that have forgotten something are loaded from the ledger's counters.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use chrono::Utc;
use futures::{StreamExt, stream};

use crate::{
    capabilities::prelude::*,
    domain::{
        accountability::lifecycle::Outcome,
        drift::{
            finding::{Cure, Finding, Origin},
            proof,
        },
        ids::Epoch,
        sale::Sale,
        sorting::MergeSort,
        stock::bucket::{Book, SaleBooks, Slot},
    },
    native::{
        NativeStores,
        recovery::{
            book_from_kafka, book_journal,
            reload::{epochs_to_fence, keep_pauses, load},
        },
    },
    records::audit::{Found, Results, SaleResult},
};

const WRITER_PATIENCE: Duration = Duration::from_secs(1);
/// The ledger must get no order of a damaged bucket for this long.
const QUIET_FOR: Duration = Duration::from_millis(400);
/// This must be lower than the size of the ledger's connection pool.
const SALES_AT_ONCE: usize = 4;

/// A sale's counters, and its buckets that must be loaded again.
struct Damage {
    books: SaleBooks,
    buckets: Vec<BucketNo>,
}

/// An edit by hand is no damage of a failover, and is left for a person to look at.
fn is_damaged(book: &Book, slot: &Slot) -> bool {
    let has_lost_data =
        proof::ledger_then_redis(0, Some(book), slot).iter().any(|found| found.origin == Origin::RedisLostData);
    has_lost_data || book.conflicts > 0 || !book.loaded || slot.state().is_some_and(|state| state.fenced)
}

impl Damage {
    fn arrived(&self, books: &SaleBooks) -> Units {
        self.buckets.iter().map(|bucket| books.books[usize::from(*bucket)].arrived()).sum()
    }

    fn result(&self) -> SaleResult {
        let missing = self.books.sum(|book| book.seen.missing_up_to(book.seen.highest));
        let cause =
            sentence!("Redis lost data when its primary changed. Buckets rebuilt: {n}.", n = self.buckets.len())
                .then_if(
                    missing > 0,
                    sentence!(" Journal entries that were not found: {n}.", n = text::count(missing)),
                );
        let finding = Finding::new(Origin::RedisLostData, 0, 0, cause.clone())
            .in_bucket(None)
            .cured_by(Cure::Repair, sentence!("The buckets were rebuilt from the ledger."));
        SaleResult {
            sale: self.books.sale.id.clone(),
            outcome: Outcome::Done,
            summary: cause.english(),
            result: serde_json::json!(Found { at: Utc::now(), findings: vec![finding] }),
        }
    }
}

impl NativeStores {
    async fn book_the_queue(&self, sales: &[SaleId]) -> Result<()> {
        let has_passed = self.queue.wait_for_writer(WRITER_PATIENCE).await?;
        let mut view = self.queue.read().await?;
        self.ledger.queue_marks().await?.annotate(&mut view, Utc::now().timestamp_millis());
        if has_passed && !view.reset { Ok(()) } else { book_from_kafka(self, sales, view.reset).await }
    }

    async fn live_books(&self, sales: &[SaleId]) -> Result<BTreeMap<SaleId, SaleBooks>> {
        let mut books = self.ledger.books_of(Some(sales)).await?;
        books.retain(|_, books| !books.sale.rules.is_archived());
        Ok(books)
    }

    /// Books what the new primary has journaled, because only then does a reused sequence number show.
    async fn assess(&self, ids: &[SaleId]) -> Result<Vec<Damage>> {
        let sales: Vec<Sale> = self.live_books(ids).await?.into_values().map(|books| books.sale).collect();
        let before = self.redis.read(&sales).await?.sales;
        for (id, slots) in &before {
            for (bucket, state) in (0..).zip(slots).filter_map(|(bucket, slot)| Some((bucket, slot.state()?))) {
                book_journal(self, &id.bucket(bucket), state.epoch, state.confirmed..state.seq).await?;
            }
        }
        let ledger = self.live_books(ids).await?;
        let after = self.redis.read(&sales).await?.sales;
        let mut damages = Vec::new();
        for (id, books) in ledger {
            let mut buckets = Vec::new();
            for (bucket, ((book, before), after)) in (0..).zip(books.books.iter().zip(&before[&id]).zip(&after[&id])) {
                ensure!(
                    !matches!(after, Slot::Unread(_)),
                    sentence!("Redis does not answer for bucket {bucket}", bucket)
                );
                if let Some(finding) = before.state().and_then(|state| proof::ledger_went_back(bucket, state, book)) {
                    bail!(finding.cause().then(" ").then(finding.remedy()));
                }
                buckets.extend(is_damaged(book, after).then_some(bucket));
            }
            damages.push(Damage { books, buckets });
        }
        Ok(damages)
    }

    /// Fails if another Redis still sells these buckets, as after a network split or with a wrong address in one config.
    async fn check_is_quiet(&self, damages: &[Damage]) -> Result<()> {
        let ids: Vec<SaleId> = damages.iter().map(|damage| damage.books.sale.id.clone()).collect();
        tokio::time::sleep(QUIET_FOR).await;
        self.book_the_queue(&ids).await?;
        let later = self.live_books(&ids).await?;
        for (id, damage) in ids.iter().zip(damages) {
            ensure!(
                later.get(id).is_none_or(|later| damage.arrived(later) == damage.arrived(&damage.books)),
                sentence!("orders of {sale} still arrive from another Redis than this one", sale = id)
            );
        }
        Ok(())
    }

    async fn reload(&self, damage: &Damage, primaries: &[String], op: &OpId) -> Result<SaleResult> {
        let Damage { books, buckets } = damage;
        let sale = &books.sale.id;
        let fences = epochs_to_fence(self, books, buckets.iter().copied()).await?;
        keep_pauses(self, sale).await?;
        self.redis.fence(&fences).await?;
        let mut steps = BTreeMap::new();
        for (key, latest) in &fences {
            book_journal(self, key, *latest, super::WHOLE_JOURNAL).await?;
            steps.insert(key.bucket, (books.books[usize::from(key.bucket)].epoch, Epoch(latest.0 + 1)));
        }
        let open = async { self.ledger.carry_over_to_epochs(sale, &steps).await?.commit(op).await };
        load(self, sale, &self.guarded_commit(open).await?).await?;
        self.ledger.set_primaries(std::slice::from_ref(sale), primaries).await?;
        Ok(damage.result())
    }

    pub async fn reopen(&self, sales: &[SaleId], work: &Work<'_>) -> Result<Done> {
        self.with_failover_lease(work.op, self.reopen_alone(sales, work)).await
    }

    async fn reopen_alone(&self, planned: &[SaleId], work: &Work<'_>) -> Result<Done> {
        let primaries = self.redis.primaries().await?;
        let mut sales = self.live_books(planned).await?;
        sales.retain(|_, books| books.lost_a_primary(&primaries));
        let sales = &Vec::from_iter(sales.into_keys());
        work.say(tr!("waiting for the gateways"));
        let silent = self.wait_for_gateways(true).await?;
        work.say(tr!("waiting for the writer"));
        self.book_the_queue(sales).await?;
        let (intact, mut damaged): (Vec<Damage>, Vec<Damage>) =
            self.assess(sales).await?.into_iter().partition(|damage| damage.buckets.is_empty());
        ensure!(self.redis.primaries().await? == primaries, sentence!("a Redis primary changed again"));
        if !damaged.is_empty() {
            self.check_is_quiet(&damaged).await?;
        }
        let intact: Vec<SaleId> = intact.into_iter().map(|damage| damage.books.sale.id).collect();
        self.ledger.set_primaries(&intact, &primaries).await?;
        let done = |results: Vec<SaleResult>| {
            let all = text::sales(intact.len() + results.len());
            let names = Sentence::list(silent.iter().map(|gateway| gateway.name()), ", ");
            let summary = sentence!("Reopened {all}. Rebuilt, as Redis had lost data: {n}.", all, n = results.len())
                .then_if(
                    !silent.is_empty(),
                    sentence!(" The last orders of gateways that have stopped could not be checked: {names}.", names),
                );
            Done::with(summary, Results { results })
        };
        work.say(tr!("recounting and loading"));
        // The sales that are selling come first.
        damaged.merge_sort_by_key(|damage| (damage.books.is_closed(), Reverse(damage.books.sum(|book| book.sold))));
        let runs: Vec<_> = damaged.iter().map(|damage| self.reload(damage, &primaries, work.op)).collect();
        let runs: Vec<Result<SaleResult>> = stream::iter(runs).buffered(SALES_AT_ONCE).collect().await;
        let mut failure = None;
        let done = done(runs.into_iter().filter_map(|run| run.map_err(|error| failure = Some(error)).ok()).collect());
        let Some(failure) = failure else { return Ok(done) };
        work.reached(done);
        Err(failure)
    }
}
