//! Sends again whatever either outbox holds that has not arrived.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::action::{Action, Done, Job, Preview};
use crate::{
    domain::{
        ids::{BucketKey, SaleId, Seq},
        stock::bucket::{Book, State},
        text,
        text::language::tr,
    },
    queue::Publisher,
    stores::Stores,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub sale: SaleId,
}

/// Applies the sale's pending credits, and returns how many there were.
pub async fn deliver_credits(stores: &Stores, sale: &SaleId) -> Result<i64> {
    let mut after = String::new();
    let mut delivered = 0;
    loop {
        let credits = stores.ledger.pending_credits(sale, &after).await?;
        let Some(last) = credits.last() else { return Ok(delivered) };
        stores.arbiter.credit(&credits).await?;
        (after, delivered) = (last.id.to_string(), delivered + credits.len() as i64);
    }
}

async fn resend(stores: &Stores, publisher: &Publisher, key: BucketKey, state: &State, book: &Book) -> Result<i64> {
    // Where two entries share a number, the watermark no longer says what the ledger has.
    let mut after = if book.conflicts > 0 { Seq(0) } else { book.seen.persisted() };
    let mut sent = 0;
    while after < state.seq {
        let page = stores.arbiter.journal_run(&key, state.epoch, after, state.seq).await?;
        let Some(last) = page.last() else { break };
        let may_be_known = page.iter().filter(|entry| book.seen.contains(entry.seq));
        let known = stores.ledger.known_entries(may_be_known.map(|entry| entry.id.as_str()).collect()).await?;
        let lacking: Vec<&[u8]> =
            page.iter().filter(|entry| !known.contains(&entry.id)).map(|e| e.payload.as_slice()).collect();
        sent += lacking.len() as i64;
        publisher.publish(&key, lacking).await?;
        stores.arbiter.mark_published(&key, state.epoch, after, last).await?;
        after = last.seq;
    }
    Ok(sent)
}

impl Action for Replay {
    const NAME: &str = "replay";
    type Plan = ();

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let sale = job.stores.ledger.sale(&self.sale).await?.sale;
        let slots = job.stores.arbiter.read_sale(&sale).await?.0;
        let reading = job.stores.ledger.read(Some(&self.sale)).await?;
        let books = reading.sales.values().flat_map(|ledger| &ledger.books);
        let mut entries = 0;
        let mut units = 0;
        for (state, book) in slots.iter().zip(books).filter_map(|(slot, book)| Some((slot.matching(book)?, book))) {
            entries += book.seen.missing_up_to(state.seq);
            units += (state.debited - book.arrived()).max(0);
        }
        let credits = reading.outbox.get(&self.sale).map_or(0, |pending| pending.credits);
        let preview = Preview::new(tr!("Replay the outboxes of {sale}", sale = self.sale))
            .count(tr!("entries that the ledger lacks"), Some(entries), -entries)
            .count(tr!("units in flight"), Some(units), -units)
            .count(tr!("pending credits"), Some(credits), -credits)
            .note_if(true, tr!("Whatever arrives twice counts once."));
        Ok(((), preview))
    }

    async fn apply(&self, (): (), job: &Job<'_>) -> Result<Done> {
        let stores = job.stores;
        let publisher = job.stores.queue.publisher();
        (job.progress)(tr!("crediting Redis"));
        let credits = deliver_credits(stores, &self.sale).await?;
        let ledger = stores.ledger.sale(&self.sale).await?;
        let slots = stores.arbiter.read_sale(&ledger.sale).await?.0;
        (job.progress)(tr!("publishing to Kafka"));
        let buckets = ledger.sale.keys().zip(&slots).zip(&ledger.books);
        let sends: Vec<_> = buckets
            .filter_map(|((key, slot), book)| Some(resend(stores, &publisher, key, slot.matching(book)?, book)))
            .collect();
        let entries: i64 = stream::iter(sends).buffer_unordered(8).try_collect::<Vec<i64>>().await?.iter().sum();
        let mut summary =
            tr!("Sent {entries} again. Credits sent again: {credits}.", entries = text::entries(entries), credits);
        if entries + credits == 0 {
            summary = tr!("Nothing was missing, so nothing was sent.");
        } else if !job.persisted(&ledger.sale).await {
            summary += &tr!(" The writer has not booked them all yet.");
        }
        Ok(Done { summary, result: json!({ "entries": entries, "credits": credits }) })
    }
}
