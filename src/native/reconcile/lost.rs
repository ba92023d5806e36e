//! Finds entries that were published, that the writer has committed past, and that the ledger still lacks.

use std::time::Duration;

use anyhow::Result;

use crate::{
    domain::{
        Units,
        drift::finding::{Cure, Finding, Origin},
        ids::BucketKey,
        limits,
        sale::Sale,
        stock::{
            bucket::{Book, Slot, State},
            entry::Entry,
        },
        text::{self, sentence::sentence},
    },
    native::NativeStores,
};

/// If the writer takes longer to catch up, it has a backlog, and the missing entries do not count as lost.
pub const PATIENCE: Duration = Duration::from_millis(700);

/// `slots` were read before this call, so all that they show as published is in Kafka by now.
pub async fn findings(stores: &NativeStores, sale: &Sale, slots: &[Slot]) -> Result<Vec<Finding>> {
    let passed = stores.queue.wait_for_writer(PATIENCE).await?;
    let books = stores.ledger.sale(&sale.id).await?.books;
    let mut found = Vec::new();
    let has_holes = books.iter().any(|book| !book.seen.holes.is_empty());
    anyhow::ensure!(
        passed || !has_holes,
        sentence!("the ledger has gaps, and the writer is too far behind to tell whether they are lost")
    );
    for ((key, slot), book) in sale.keys().zip(slots).zip(&books) {
        if let Some(state) = slot.matching(book).filter(|state| passed && book.seen.missing_up_to(state.published) > 0)
        {
            found.extend(of_bucket(stores, &key, state, book).await?);
        }
    }
    Ok(found)
}

async fn of_bucket(stores: &NativeStores, key: &BucketKey, state: &State, book: &Book) -> Result<Option<Finding>> {
    let mut entries: i64 = 0;
    let mut units: Units = 0;
    let mut buyers: Vec<String> = Vec::new();
    let mut after = book.seen.persisted();
    while after < state.published {
        let page = stores.redis.journal_page(key, state.epoch, after).await?;
        let Some(last) = page.last() else { break };
        after = last.seq;
        let lost = page.iter().filter(|entry| entry.seq <= state.published && !book.seen.contains(entry.seq));
        for Entry { change, .. } in lost.filter_map(|entry| entry.entry()) {
            (entries, units) = (entries + 1, units + change.debit());
            let room = limits::NAMED_BUYERS.saturating_sub(buyers.len());
            buyers.extend(change.deductions().iter().take(room).map(|order| order.1.to_string()));
        }
    }
    let missing = book.seen.missing_up_to(state.published);
    if entries == missing {
        let cause =
            sentence!("Kafka never delivered {entries}, so the ledger lacks them.", entries = text::entries(entries));
        let finding = Finding::new(Origin::LostMessages, key.bucket, -units, cause).naming(buyers);
        return Ok(Some(finding.cured_by(Cure::Replay, sentence!("Run replay, which sends them again from Redis."))));
    }
    // A replay or a repair may have closed the gap, and the journal been trimmed, while it was being read.
    let now = stores.ledger.sale(&key.sale).await?.books.swap_remove(key.bucket.into());
    if now.epoch != state.epoch || now.seen.missing_up_to(state.published) < missing {
        return Ok(None);
    }
    let on_their_way = (state.debited - now.arrived()).max(units);
    let cause = sentence!(
        "The ledger lacks {entries}, and the journal no longer holds them all.",
        entries = text::entries(missing)
    );
    Ok(Some(Finding::new(Origin::LedgerLostData, key.bucket, -on_their_way, cause).naming(buyers)))
}
