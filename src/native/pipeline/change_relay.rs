//! Publishes the ledger's order changes to Kafka, each at least once. Only one keeper publishes at a time.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use crate::{
    clients::routine::every,
    domain::{
        deployment::Halt,
        limits,
        stock::change::{Cursor, FORMAT_VERSION, OrderChange},
        text::language::phrase,
    },
    native::{NativeStores, kafka::Publisher},
};

/// A frozen keeper holds up the publishing for this long.
const LEASE_TERM: Duration = Duration::from_secs(4);

#[derive(Serialize)]
struct Message<'a> {
    v: u32,
    #[serde(flatten)]
    change: &'a OrderChange,
}

pub(super) async fn publish(stores: &NativeStores, publisher: &Publisher, holder: &str) -> Result<()> {
    let (mut published, head) = stores.ledger.published_changes().await?;
    // Stamp the topic first, so that the stamp covers every published change. Only a halt stops the publishing.
    if published < head
        && let Err(error) = stores.write_topic_stamp().await
        && error.is::<Halt>()
    {
        return Err(error);
    }
    while published < head {
        // While Redis is down, every keeper publishes, which only repeats messages.
        if !stores.redis.lease("changes", holder, LEASE_TERM).await.unwrap_or(true) {
            break;
        }
        let page = stores.ledger.changes(Cursor { seq: published, logged_at: None }, limits::CHANGES_PER_PAGE).await?;
        let message = |change: &OrderChange| {
            Ok((change.order_id.clone(), serde_json::to_vec(&Message { v: FORMAT_VERSION, change })?))
        };
        publisher.publish_in_order(&page.changes.iter().map(message).collect::<Result<Vec<_>>>()?).await?;
        published = page.next.seq;
        stores.ledger.mark_changes_published(published).await?;
        stores.redis.trim_mirrored(published).await.ok();
    }
    Ok(())
}

pub async fn run(stores: &NativeStores, holder: &str) {
    let Some(publisher) = stores.queue.of_changes().map(|queue| queue.publisher()) else { return };
    every(Duration::from_millis(250), phrase!("publishing order changes"), || publish(stores, &publisher, holder))
        .await;
}
