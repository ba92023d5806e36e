//! Keeps the alerts that an observer sees in the database, so that a report needs no recording for them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch::Receiver},
    time::timeout,
};

use crate::{
    domain::{alerts::episodes::Episodes, ids::OpId, snapshot::Snapshot},
    records::monitoring::Monitoring,
};

/// The most alert changes that are buffered in memory while the ledger is down.
const MOST_WAITING: usize = 10_000;
const WRITE_WITHIN: Duration = Duration::from_secs(8);

pub async fn run(monitoring: Monitoring, mut snapshots: Receiver<Arc<Snapshot>>) {
    let observer = OpId::random();
    let waiting = parking_lot::Mutex::new(BTreeMap::new());
    let has_news = Notify::new();
    let follow = async {
        let mut episodes = Episodes::default();
        while snapshots.changed().await.is_ok() {
            let news = episodes.follow(&snapshots.borrow_and_update());
            let mut waiting = waiting.lock();
            waiting.extend(news.into_iter().map(|news| ((news.fired_at, news.subject()), news)));
            while waiting.len() > MOST_WAITING {
                waiting.pop_first();
            }
            if !waiting.is_empty() {
                has_news.notify_one();
            }
        }
    };
    let write = async {
        loop {
            has_news.notified().await;
            let batch = waiting.lock().clone();
            if !batch.is_empty()
                && let Ok(Ok(())) =
                    timeout(WRITE_WITHIN, monitoring.keep_episodes(&observer, batch.values().collect())).await
            {
                waiting.lock().retain(|key, episode| batch.get(key) != Some(episode));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    tokio::select! {
        () = follow => {}
        () = write => {}
    }
}
