//! A sale's total, counting the withdrawals that Redis has made and the ledger has yet to book.

use crate::{
    actions::kinds::prelude::*,
    domain::stock::{
        bucket::{SaleBooks, Slot},
        entry::Change,
    },
};

/// Read `slots` after `books`. Written-off units still count, or applying a file again would restock them.
pub async fn total(stores: &NativeStores, books: &SaleBooks, slots: &[Slot]) -> Result<Units> {
    let mut withdrawals = Vec::new();
    let mut has_moved = false;
    for ((key, book), slot) in books.sale.keys().zip(&books.books).zip(slots) {
        let Some(state) = slot.matching(book).filter(|state| state.debited > book.arrived()) else { continue };
        has_moved = true;
        let mut after = book.seen.persisted();
        while after < state.seq {
            let page = stores.redis.journal_page(&key, book.epoch, after).await?;
            after = page.last().map_or(state.seq, |last| last.seq);
            let entries = page.iter().filter_map(|journaled| journaled.entry());
            withdrawals.extend(entries.filter(|entry| matches!(entry.change, Change::Withdraw { .. })));
        }
    }
    if !has_moved {
        return Ok(books.sum(|book| book.allotted + book.written_off));
    }
    // Read the ledger again, to include entries that were booked and trimmed before the journal was read.
    let books = stores.ledger.sale(&books.sale.id).await?;
    withdrawals.retain(|entry| {
        let book = books.books.get(usize::from(entry.bucket));
        book.is_some_and(|book| book.epoch == entry.epoch && !book.seen.contains(entry.seq))
    });
    Ok(books.sum(|book| book.allotted + book.written_off)
        - withdrawals.iter().map(|entry| entry.change.debit()).sum::<Units>())
}

/// Returns the sale's current total and its ledger counters.
pub async fn present(stores: &NativeStores, sale: &SaleId) -> Result<(Units, SaleBooks)> {
    let books = stores.ledger.sale(sale).await?;
    let slots = stores.redis.read_sale(&books.sale).await?.0;
    Ok((total(stores, &books, &slots).await?, books))
}
