//! Books Kafka's messages in the ledger, and only then commits their offsets.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{heartbeat::Pulse, routine::Trouble};
use crate::{domain::stock::entry::Message, queue::Subscription, stores::NativeStores};

const RETRY_AFTER: Duration = Duration::from_millis(250);

/// Returns how many of the messages the ledger had already.
pub(super) async fn book(stores: &NativeStores, batch: &[Message]) -> Result<usize> {
    let ledger = &stores.ledger;
    let payloads: Vec<&[u8]> = batch.iter().map(|message| message.payload.as_slice()).collect();
    let booked = ledger.book(&payloads).await?;
    booked.sales.iter().for_each(|sale| stores.arbiter.announce(sale));
    for (index, cause) in &booked.rejected {
        ledger.set_aside(&batch[*index], cause).await?;
    }
    Ok(batch.len() - booked.new - booked.rejected.len())
}

async fn write(stores: &NativeStores, subscription: &Subscription, pulse: &Pulse) {
    let mut reading = Trouble::new("reading from Kafka");
    let mut booking = Trouble::new("booking");
    loop {
        let Some(batch) = reading.note(subscription.next_batch().await) else { continue };
        pulse.batch_began();
        // A batch is never skipped: if the ledger fails, it is the ledger that must come back.
        let duplicates = loop {
            match booking.note(book(stores, &batch).await) {
                Some(duplicates) => break duplicates,
                None => sleep(RETRY_AFTER).await,
            }
        };
        pulse.batch_ended(batch.len(), duplicates);
        reading.note(subscription.commit(&batch));
    }
}

pub async fn run(stores: &NativeStores, pulse: &Pulse, stop: &CancellationToken) -> Result<()> {
    let subscription = stores.queue.subscribe()?;
    stop.run_until_cancelled(write(stores, &subscription, pulse)).await;
    pulse.batch_ended(0, 0);
    subscription.leave().await;
    Ok(())
}
