//! Books Kafka's messages in the ledger, and only then commits their offsets.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::heartbeat::Heartbeat;
use crate::{
    clients::routine::FailureLog,
    domain::{
        stock::entry::{Entry, Message},
        text::language::phrase,
    },
    native::{
        NativeStores,
        kafka::Subscription,
        ledger::{OF_ANOTHER, OF_NOBODY},
    },
};

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// For each message, returns why it is not this deployment's, or `None`. One from an older Stockroom names no sender, so
/// it must be in the journal or the ledger. The journal is read first, as it is trimmed only once the ledger has the entry.
async fn foreign_causes(stores: &NativeStores, batch: &[Message]) -> Result<Vec<Option<String>>> {
    let own = stores.identity().await?.id;
    let sent_by_another =
        |message: &Message| Some(format!("{OF_ANOTHER}: {}", message.sender.as_ref().filter(|id| **id != own)?));
    let mut causes: Vec<Option<String>> = batch.iter().map(sent_by_another).collect();
    let unsigned = batch.iter().enumerate().filter(|(_, message)| message.sender.is_none());
    let (places, entries): (Vec<usize>, Vec<Entry>) =
        unsigned.filter_map(|(place, message)| Some((place, Entry::parse(&message.payload).ok()?))).unzip();
    let in_journal = stores.redis.holds(&Vec::from_iter(&entries)).await?;
    let in_ledger = stores.ledger.known_entries(entries.iter().map(|entry| entry.id.as_str()).collect()).await?;
    for ((place, entry), in_journal) in places.into_iter().zip(&entries).zip(in_journal) {
        if !in_journal && !in_ledger.contains(entry.id.as_str()) {
            causes[place] = Some(match stores.ledger.rules_of(std::slice::from_ref(&entry.sale)).await?.is_empty() {
                true => format!("the ledger has no sale {}", entry.sale),
                false => format!("{OF_NOBODY}, and no journal of sale {} here holds it", entry.sale),
            });
        }
    }
    Ok(causes)
}

/// Returns how many of the messages the ledger had already.
pub(super) async fn book(stores: &NativeStores, batch: &[Message]) -> Result<usize> {
    let ledger = &stores.ledger;
    let mut own = Vec::new();
    for (message, cause) in batch.iter().zip(foreign_causes(stores, batch).await?) {
        match cause {
            Some(cause) => ledger.set_aside(message, &cause).await?,
            None => own.push(message),
        }
    }
    let payloads: Vec<&[u8]> = own.iter().map(|message| message.payload.as_slice()).collect();
    let booked = stores.guarded_commit(ledger.book(&payloads)).await?;
    booked.sales.iter().for_each(|sale| stores.redis.announce(sale));
    for (index, cause) in &booked.rejected {
        ledger.set_aside(own[*index], cause).await?;
    }
    Ok(own.len() - booked.new - booked.rejected.len())
}

async fn write(stores: &NativeStores, subscription: &Subscription, heartbeat: &Heartbeat) {
    let mut reading = FailureLog::new(phrase!("reading from Kafka"));
    let mut booking = FailureLog::new(phrase!("booking"));
    loop {
        let Some(batch) = reading.note(subscription.next_batch().await) else { continue };
        heartbeat.batch_began();
        // A batch is never skipped. If the ledger fails, retry until it is back.
        let duplicates = loop {
            match booking.note(book(stores, &batch).await) {
                Some(duplicates) => break duplicates,
                None => sleep(RETRY_AFTER).await,
            }
        };
        heartbeat.batch_ended(batch.len(), duplicates);
        reading.note(stores.stamp().map_or(Ok(()), |stamp| subscription.commit(&batch, &stamp)));
    }
}

pub async fn run(stores: &NativeStores, heartbeat: &Heartbeat, stop: &CancellationToken) -> Result<()> {
    let subscription = stores.queue.subscribe()?;
    stop.run_until_cancelled(write(stores, &subscription, heartbeat)).await;
    heartbeat.batch_ended(0, 0);
    subscription.leave().await;
    Ok(())
}
