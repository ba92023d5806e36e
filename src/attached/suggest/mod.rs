//! Drafts an `[attach]` table. Names propose candidates, and only those that the stores' data confirms are kept. It
//! only reads, and each store's sample is bounded.

mod counters;
mod draft;
mod keys;
mod ledger;
mod mappings;
mod marks;
mod messages;
mod orders;
mod queues;
mod stock;
mod words;

use std::collections::BTreeSet;

use anyhow::Result;

pub use self::draft::{Draft, Line};
use self::{
    draft::{ATTACH, REDIS},
    keys::Keys,
    ledger::Ledger,
    mappings::Shop,
    messages::Fields,
    queues::Found,
    stock::Story,
};
use super::redis::Redis;
use crate::{
    config::Config,
    domain::{sorting::CollectOrdered, text::sentence::sentence},
};

/// Up to five keys that are named after this id, and whose names speak of stock or buyers.
pub async fn keys_named_after(redis: &Redis, id: &str) -> Result<Vec<String>> {
    let is_telling = |key: &str| [words::STOCK, words::SALE, words::BOUGHT].iter().any(|words| words::has(key, words));
    let has_id = |key: &str| keys::pieces(key).into_iter().any(|piece| key[piece] == *id);
    let all = Keys::sample(redis).await?.all;
    let named =
        all.iter().filter(|spot| has_id(&spot.key) && is_telling(&spot.key) && !words::has(&spot.key, words::PASSING));
    Ok(keys::thinned(named, 1).take(5).map(|spot| spot.key.clone()).collect())
}

/// Fetches the rows of the sampled messages, and finds each queue's fields from them.
async fn join_messages(story: &Story, ledger: &mut Ledger, queues: &mut [Found]) -> Result<()> {
    let Some(orders) = &story.orders else { return Ok(()) };
    for Found { sample, fields, .. } in queues.iter_mut().filter(|queue| !queue.sample.messages.is_empty()) {
        let varying = sample.paths().into_iter().filter(|path| sample.varies(path));
        let values: Vec<&str> =
            varying.flat_map(|path| sample.values(path)).collect_ordered::<BTreeSet<&str>>().into_iter().collect();
        for column in 0..ledger.tables[orders.table].columns.len() {
            if column != orders.sale && words::is_id(&ledger.tables[orders.table].columns[column].name) {
                ledger.add_rows(orders.table, column, &values).await?;
            }
        }
        *fields = Fields::find(sample, orders, &ledger.tables[orders.table], &ledger.tables[story.counter.table]);
    }
    Ok(())
}

/// Drafts the config. It needs only the stores' addresses.
pub async fn suggest(config: &Config) -> Result<Draft> {
    let mut config = config.clone();
    config.attach = None;
    let config = &config;
    let redis = Redis::new(&config.redis);
    let keys = Keys::sample(&redis).await?;
    let mut ledger = Ledger::open(config).await?;
    let mut draft = Draft::default();
    // The messages are sampled first, so that the finished ones have their rows among the latest.
    let mut queues = queues::sample(config, &keys, &redis, &mut draft.unread).await;
    ledger.sample().await?;
    counters::seek_rows(&keys, &mut ledger).await?;
    let counters = counters::find(&keys, &ledger, &redis).await?;
    let fields: Vec<String> = queues.iter().flat_map(|queue| queue.sample.paths()).cloned().collect();
    match stock::find(&counters, &ledger, &redis, &fields).await? {
        Some(story) => {
            join_messages(&story, &mut ledger, &mut queues).await?;
            Shop { story: &story, ledger: &ledger, keys: &keys, redis: &redis }.write(&queues, &mut draft).await?;
        }
        None => {
            let (n, tables) = (keys.all.len(), ledger.tables.len());
            let why = sentence!(
                "Among {n} keys, no number is named after a row of the {tables} tables. Load a sale into Redis, place some orders, and draft again.",
                n,
                tables
            );
            let why = why.then_if(!keys.is_whole, sentence!(" Redis has more keys than were sampled."));
            draft.add(ATTACH, "sales = \"SELECT id FROM sales\"".into(), false, sentence!("It lists the sales' ids."));
            draft.add(REDIS, "stock = { key = \"stock:<sale>\" }".into(), false, why);
            queues::draft(&queues, |_| String::new(), None, &mut draft);
        }
    }
    let columns = |table: &ledger::Table| table.columns.iter().map(|column| column.name.clone()).collect();
    draft.tables = ledger.tables.iter().map(|table| (table.name.clone(), columns(table))).collect_ordered();
    draft.queues = queues.iter().map(|one| (one.kind(), one.queue.name.clone(), one.queue.group.clone())).collect();
    draft.write();
    Ok(draft)
}
