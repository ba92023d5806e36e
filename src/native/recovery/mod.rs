//! Rebuilds a ledger that went back, from Kafka and Redis. It merges states and does not replay steps, so a source can have
//! gaps and repeats, and a run that was cut off is finished by the next.

mod changes;
mod feed;
mod rebuild;
pub mod reload;
mod sources;
mod survey;
mod unbooked;

use std::collections::BTreeMap;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use self::{
    changes::Changes,
    feed::LostFeed,
    rebuild::{Completeness, fence_and_read, rebuild},
    sources::EntryFilter,
};
pub use self::{
    survey::{Survey, survey},
    unbooked::{book_from_kafka, book_journal, unfound_units},
};
use crate::{
    capabilities::Guarded,
    domain::{
        ids::{OpId, SaleId},
        limits,
        queue::lag::QueueView,
        sale::{Pauses, Sale, rules::Rules},
        snapshot::Doubt,
        stock::{
            bucket::{Book, SaleBooks, Slot},
            change::Logged,
        },
        text::language::tr,
    },
    native::{
        NativeStores,
        ledger::{Head, Recovery, Restoring},
    },
};

/// This must be lower than the size of the ledger's connection pool.
const SALES_AT_ONCE: usize = 4;

#[derive(Debug, Default, Serialize)]
pub struct Recovered {
    pub sales: Vec<SaleId>,
    pub orders: usize,
    pub changes: i64,
    pub changes_not_found: i64,
    pub audit_records_lost: i64,
    /// Buyers that Redis accepted and whose orders were not found.
    pub buyers_not_found: Vec<String>,
    pub orders_given_up: usize,
    pub paused: Vec<SaleId>,
    /// Sales that were restored as closed, because only their journal entries were found.
    pub without_rules: Vec<SaleId>,
    pub doubts: Vec<Doubt>,
}

fn agrees(books: &SaleBooks, slots: &[Slot]) -> bool {
    let is_level = |(slot, book): (&Slot, &Book)| {
        slot.matching(book).is_some_and(|state| {
            let has_every_entry =
                book.seen.holes.is_empty() && (book.seen.highest, book.arrived()) == (state.seq, state.debited);
            has_every_entry && state.is_sound() && (book.settled..=book.issued).contains(&state.credited)
        })
    };
    slots.iter().zip(&books.books).all(is_level)
}

struct Run<'a> {
    stores: &'a NativeStores,
    restoring: Restoring,
    head: Head,
    recovery: Recovery,
    recovered: Recovered,
}

impl Run<'_> {
    async fn restore_sales(&self) -> Result<BTreeMap<SaleId, SaleBooks>> {
        let known = self.stores.ledger.books_of(None).await?;
        for copy in self.stores.redis.registered_sales().await? {
            if known.get(&copy.id).is_none_or(|books| books.sale.rules_version < copy.rules_version) {
                self.restoring.sale(&copy).await?;
            }
        }
        self.stores.ledger.books_of(None).await
    }

    async fn read_topic(&mut self, entry_filter: &mut EntryFilter) -> Result<QueueView> {
        let mut scan = self.stores.queue.scan(|_| None).await?;
        while let Some(batch) = scan.next_batch().await? {
            for (id, entries) in entry_filter.entries_in(&batch) {
                self.recovered.orders += self.restoring.entries(&entry_filter.sales[&id].sale, entries).await?;
            }
        }
        Ok(scan.view)
    }

    /// Whether Redis has run without a break since the sales that can have unpaid orders were loaded.
    async fn is_same_redis(&self) -> Result<bool> {
        let primaries = self.stores.redis.primaries().await.unwrap_or_default();
        let mut sales = self.stores.ledger.sales().await?;
        let is_over = |books: &SaleBooks| {
            books.is_closed() && books.books.iter().all(|book| book.loaded && book.sold == book.paid)
        };
        sales.retain(|_, books| !is_over(books) && !books.primaries.is_empty());
        Ok(!sales.is_empty() && !sales.values().any(|books| books.lost_a_primary(&primaries)))
    }

    /// Restores the journal entries. Returns whether the topic still has every message since the ledger's backup.
    async fn restore_entries(&mut self, entry_filter: &mut EntryFilter) -> Result<bool> {
        let marks = self.stores.ledger.queue_marks().await?;
        let view = self.read_topic(entry_filter).await?;
        // Redis has no copy of a sale that was archived. Without its rules it can only come back closed.
        for (id, buckets) in entry_filter
            .unknown_sales
            .iter()
            .filter_map(|(id, unknown_sales)| Some((id, unknown_sales.bucket_count()?)))
        {
            let rules = Rules { closed: true, ..Rules::default() };
            self.restoring.sale(&Sale { id: id.clone(), buckets, rules, rules_version: 1, pauses: Pauses(0) }).await?;
            self.recovered.without_rules.push(id.clone());
        }
        if !self.recovered.without_rules.is_empty() {
            *entry_filter = EntryFilter::new(self.stores, &self.head, self.stores.ledger.books_of(None).await?).await?;
            self.read_topic(entry_filter).await?;
        }
        let live: Vec<Sale> = entry_filter
            .sales
            .values()
            .map(|books| books.sale.clone())
            .filter(|sale| !sale.rules.is_archived())
            .collect();
        for (id, slots) in self.stores.redis.read(&live).await?.sales {
            if !agrees(&entry_filter.sales[&id], &slots) {
                self.recovered.orders +=
                    fence_and_read(self.stores, &self.restoring, &entry_filter.sales[&id]).await?.1;
            }
        }
        for (sale, unknown_sales) in &entry_filter.unknown_sales {
            self.stores
                .ledger
                .add_doubt(&Doubt { sale: sale.clone(), orders: 0, units: 0, entries: unknown_sales.entries })
                .await?;
        }
        Ok(marks.are_kept_in(&view))
    }

    async fn restore_statuses(&mut self, sales: &BTreeMap<SaleId, SaleBooks>, changes: Vec<Logged>) -> Result<()> {
        let mut by_sale: BTreeMap<String, Vec<Logged>> = BTreeMap::new();
        changes.into_iter().for_each(|change| by_sale.entry(change.1.clone()).or_default().push(change));
        for (id, changes) in by_sale {
            if let Some(books) = id.parse().ok().and_then(|id: SaleId| sales.get(&id)) {
                self.recovered.orders += self.restoring.changes(&books.sale, changes).await?;
            }
        }
        Ok(())
    }

    /// Restores changes. Returns whether Redis has the last. If so, none is later: Redis gets each before the reply.
    async fn restore_changes(&mut self, sales: &BTreeMap<SaleId, SaleBooks>) -> Result<bool> {
        let ledger = self.restoring.ledger.clone();
        let mut changes = Changes::of(self.stores, &self.head, &self.recovery).await?;
        let mut feed = LostFeed::of(&ledger, &self.recovery).await?;
        while let Some(batch) = changes.next_from_kafka().await? {
            feed.add(&batch).await?;
            self.restore_statuses(sales, batch.into_iter().map(|(_, change)| change).collect()).await?;
        }
        while let Some(transactions) = changes.next_from_redis().await? {
            for transaction in &transactions {
                feed.add_transaction(transaction).await?;
            }
            self.restore_statuses(sales, transactions.into_iter().flat_map(|one| one.changes).collect()).await?;
        }
        feed.write().await?;
        let last = changes.last.max(self.recovery.to);
        ledger.skip_changes(&self.recovery, last).await?;
        if !self.recovery.loss.went_on {
            let (published, _) = ledger.published_changes().await?;
            ledger.mark_changes_published(changes.in_kafka.run_after(published)).await?;
        }
        ledger.each_change(self.recovery.from, |_, change| _ = self.restoring.told.lock().is_news(&change)).await?;
        (self.recovered.changes, self.recovered.changes_not_found) = (changes.count(), changes.missing(last));
        Ok(changes.last_mirrored == Some(last) || last == self.recovery.from)
    }

    async fn rebuild_sales(&mut self, sales: Vec<SaleId>, completeness: Completeness) -> Result<()> {
        let mut books = self.stores.ledger.books_of(Some(&sales)).await?;
        books.retain(|_, books| books.books.iter().any(|book| !book.loaded));
        let runs: Vec<_> =
            books.values().map(|books| rebuild(self.stores, &self.restoring, books, completeness)).collect();
        let rebuilt: Vec<_> = stream::iter(runs).buffered(SALES_AT_ONCE).try_collect().await?;
        for (id, rebuilt) in books.into_keys().zip(rebuilt) {
            self.recovered.buyers_not_found.extend(rebuilt.buyers);
            self.recovered.orders_given_up += rebuilt.dropped;
            self.recovered.paused.extend(rebuilt.is_paused.then(|| id.clone()));
            self.recovered.sales.push(id);
        }
        self.recovered.buyers_not_found.truncate(limits::NAMED_BUYERS);
        Ok(())
    }
}

/// `begun` is called once the deployment is halted for it, and `say` with each step.
pub async fn recover(
    stores: &NativeStores,
    op: &OpId,
    begun: impl FnOnce(),
    say: impl Fn(String),
) -> Result<Recovered> {
    stores.read_kafka_stamps().await;
    stores.read_redis_stamp().await?;
    let head = stores.head().await?;
    let (ledger, recovery) = stores.ledger.begin_recovery().await?;
    begun();
    let restoring = Restoring {
        ledger,
        op: op.clone(),
        tag: format!("recovery-{}", recovery.generation),
        told: Default::default(),
    };
    let recovered = Recovered { audit_records_lost: recovery.loss.records, ..Recovered::default() };
    let mut run = Run { stores, restoring, head, recovery, recovered };

    say(tr!("reading the journals"));
    let mut entry_filter = EntryFilter::new(stores, &run.head, run.restore_sales().await?).await?;
    let has_every_message = run.restore_entries(&mut entry_filter).await?;
    say(tr!("reading the order changes"));
    let has_last_change = run.restore_changes(&entry_filter.sales).await?;
    let has_every_change = run.recovered.changes_not_found == 0 && !recovery.loss.went_on;
    if !(has_every_change && has_last_change && run.is_same_redis().await?) {
        run.restoring.ledger.hold_unpaid().await?;
    }
    say(tr!("recounting and loading"));
    let completeness =
        Completeness { has_every_change, has_every_message, has_lost_records: recovery.loss.records > 0 };
    run.rebuild_sales(entry_filter.sales.into_keys().collect(), completeness).await?;
    run.restoring.ledger.end_recovery().await?;
    stores.check_and_stamp().await?;
    stores.write_topic_stamp().await.ok();
    Ok(Recovered { doubts: stores.ledger.doubts().await?, ..run.recovered })
}
