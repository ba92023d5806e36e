//! Sends again the journal entries that the ledger lacks, and the credits that Redis lacks.

use std::sync::LazyLock;

use futures::{StreamExt, stream};
use serde::Serialize;

use super::check_is_whole;
use crate::{
    capabilities::{
        cures::{CureRequest, Replayable},
        prelude::*,
    },
    domain::{
        ids::{BucketKey, Seq},
        stock::bucket::{Book, State},
    },
    native::{NativeStores, kafka::Publisher},
};

/// Applies the sale's pending credits, and returns how many there were.
pub async fn deliver_credits(stores: &NativeStores, sale: &SaleId) -> Result<i64> {
    let mut after = String::new();
    let mut delivered = 0;
    loop {
        let credits = stores.ledger.pending_credits(sale, &after).await?;
        let Some(last) = credits.last() else { return Ok(delivered) };
        stores.redis.credit(&credits).await?;
        (after, delivered) = (last.id.to_string(), delivered + credits.len() as i64);
    }
}

async fn resend(
    stores: &NativeStores,
    publisher: &Publisher,
    key: BucketKey,
    state: &State,
    book: &Book,
) -> Result<i64> {
    // If two entries share a sequence number, the watermark does not show what the ledger has.
    let mut after = if book.conflicts > 0 { Seq(0) } else { book.seen.persisted() };
    let mut sent = 0;
    while after < state.seq {
        let page = stores.redis.journal_run(&key, state.epoch, after, state.seq).await?;
        let Some(last) = page.last() else { break };
        let may_be_known = page.iter().filter(|entry| book.seen.contains(entry.seq));
        let known = stores.ledger.known_entries(may_be_known.map(|entry| entry.id.as_str()).collect()).await?;
        let lacking: Vec<&[u8]> =
            page.iter().filter(|entry| !known.contains(&entry.id)).map(|e| e.payload.as_slice()).collect();
        sent += lacking.len() as i64;
        publisher.publish(&key, lacking).await?;
        stores.redis.mark_published(&key, state.epoch, after, last).await?;
        after = last.seq;
    }
    Ok(sent)
}

#[derive(Serialize)]
struct Sent {
    entries: i64,
    credits: i64,
}

#[async_trait]
impl Replayable for NativeStores {
    async fn plan_replay(&self, request: &CureRequest<'_>, _read_only: bool) -> Result<(SystemPlan, Preview)> {
        check_is_whole(request)?;
        let sale = self.ledger.sale(request.sale).await?.sale;
        let slots = self.redis.read_sale(&sale).await?.0;
        let books = self.ledger.sale(request.sale).await?.books;
        let mut entries = 0;
        let mut units = 0;
        for (state, book) in slots.iter().zip(&books).filter_map(|(slot, book)| Some((slot.matching(book)?, book))) {
            entries += book.seen.missing_up_to(state.seq);
            units += (state.debited - book.arrived()).max(0);
        }
        let credits = self.ledger.waiting().await?.outbox.get(request.sale).map_or(0, |pending| pending.count);
        let preview = Preview::new(sentence!("Send again what the ledger lacks of {sale}", sale = request.sale))
            .count(sentence!("messages that the ledger lacks"), Some(entries), -entries)
            .count(sentence!("units in flight"), Some(units), -units)
            .count(sentence!("stock returns that Redis lacks"), Some(credits), -credits)
            .note(sentence!("This is safe: a message that arrives twice is booked only once."));
        Ok((SystemPlan::of(()), preview))
    }

    async fn replay(&self, request: &CureRequest<'_>, _plan: &SystemPlan, work: &Work<'_>) -> Result<Done> {
        work.say(tr!("crediting Redis"));
        let credits = deliver_credits(self, request.sale).await?;
        let ledger = self.ledger.sale(request.sale).await?;
        let slots = self.redis.read_sale(&ledger.sale).await?.0;
        work.say(tr!("publishing to Kafka"));
        // Most sales of an event have nothing to resend, so the Kafka client is created only when needed.
        let publisher = LazyLock::new(|| self.queue.publisher());
        let buckets = ledger.sale.keys().zip(&slots).zip(&ledger.books);
        let sends: Vec<_> = buckets
            .filter_map(|((key, slot), book)| {
                let state =
                    slot.matching(book).filter(|state| book.conflicts > 0 || book.seen.persisted() < state.seq)?;
                Some(resend(self, &publisher, key, state, book))
            })
            .collect();
        let results: Vec<Result<i64>> = stream::iter(sends).buffer_unordered(8).collect().await;
        let entries: i64 = results.iter().flatten().sum();
        let result = Sent { entries, credits };
        let sent = sentence!(
            "Sent {messages} again. Stock returns sent to Redis: {credits}.",
            messages = text::messages(entries),
            credits
        );
        if entries + credits > 0 {
            work.reached(Done::with(sent.clone(), &result));
        }
        results.into_iter().sum::<Result<i64>>()?;
        if entries + credits == 0 {
            return Ok(Done::with(sentence!("Nothing was missing, so nothing was sent."), result));
        }
        let is_booked = self.wait_until_persisted(&ledger.sale, work).await;
        Ok(Done::with(sent.then_if(!is_booked, sentence!(" The writer has not booked them all yet.")), result))
    }
}
