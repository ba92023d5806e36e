//! Books outstanding entries before a repair recounts, so that the repair frees no unit that a buyer holds.

use std::ops::Range;

use anyhow::Result;

use super::{reload::journal_page, sources::EntryFilter};
use crate::{
    domain::{
        Units,
        ids::{BucketKey, Epoch, SaleId, Seq},
        queue::lag::Partition,
        stock::bucket::{Book, State},
    },
    native::NativeStores,
};

/// Books the entries after the start of `range`, at least up to its end.
pub async fn book_journal(stores: &NativeStores, key: &BucketKey, epoch: Epoch, range: Range<Seq>) -> Result<()> {
    let mut after = range.start;
    while after < range.end {
        let page = journal_page(stores, key, epoch, after).await?;
        let Some(last) = page.last() else { return Ok(()) };
        let payloads: Vec<&[u8]> = page.iter().map(|entry| entry.payload.as_slice()).collect();
        stores.guarded_commit(stores.ledger.mirroring_orders().book(&payloads)).await?;
        after = last.seq;
    }
    Ok(())
}

/// Books these sales' messages that the writer has not reached, or with `from_start` also those that it passed over.
pub async fn book_from_kafka(stores: &NativeStores, sales: &[SaleId], from_start: bool) -> Result<()> {
    let mut scan = stores.queue.scan(|partition: &Partition| partition.committed.filter(|_| !from_start)).await?;
    let books = stores.ledger.books_of(Some(sales)).await?;
    let mut entry_filter = EntryFilter::new(stores, &stores.head().await?, books).await?;
    while let Some(batch) = scan.next_batch().await? {
        let entries = entry_filter.entries_in(&batch);
        let payloads: Vec<Vec<u8>> = entries.values().flatten().map(serde_json::to_vec).collect::<Result<_, _>>()?;
        stores.guarded_commit(stores.ledger.book(&Vec::from_iter(payloads.iter().map(Vec::as_slice)))).await?;
    }
    Ok(())
}

/// The units of Redis's debits whose entries are in neither the ledger nor the journal.
pub async fn unfound_units(stores: &NativeStores, key: &BucketKey, state: &State, mut book: Book) -> Result<Units> {
    loop {
        let mut seen = book.seen.clone();
        let mut journaled = 0;
        let mut after = seen.persisted();
        while after < state.seq {
            let page = journal_page(stores, key, state.epoch, after).await?;
            after = page.last().map_or(state.seq, |last| last.seq);
            let entries = page.iter().filter_map(|entry| entry.entry()).filter(|entry| entry.seq <= state.seq);
            journaled +=
                entries.filter(|entry| seen.insert(entry.seq)).map(|entry| entry.change.debit()).sum::<Units>();
        }
        if seen.missing_up_to(state.seq) == 0 {
            return Ok(0);
        }
        // An entry that was trimmed meanwhile is in the ledger by now.
        let now = stores.ledger.sale(&key.sale).await?.books.swap_remove(key.bucket.into());
        if now.epoch != book.epoch || now.seen.missing_up_to(state.seq) == book.seen.missing_up_to(state.seq) {
            return Ok((state.debited - book.arrived() - journaled).max(0));
        }
        book = now;
    }
}
