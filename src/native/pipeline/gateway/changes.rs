//! Serves the feed of order changes. All waiting clients share one poll of the ledger.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::reply::Reply;
use crate::{
    domain::stock::change::{Cursor, Page},
    native::ledger::Ledger,
};

const ASK_EVERY: Duration = Duration::from_millis(50);
/// Limits concurrent feed reads, so that ledger connections stay free for payments.
const READS_AT_ONCE: usize = 4;

pub struct ChangeFeed {
    ledger: Ledger,
    reading: Semaphore,
    /// The number of the last change, and when it was read.
    head: Mutex<Option<(i64, Instant)>>,
    stop: CancellationToken,
}

fn refusal(error: anyhow::Error) -> Reply {
    match error.downcast() {
        Ok(broken) => Reply::BrokenFeed(broken),
        Err(_) => Reply::LEDGER_DOWN,
    }
}

impl ChangeFeed {
    pub fn new(ledger: &Ledger, stop: &CancellationToken) -> Self {
        Self {
            ledger: ledger.clone(),
            reading: Semaphore::new(READS_AT_ONCE),
            head: Mutex::default(),
            stop: stop.clone(),
        }
    }

    async fn page(&self, after: Cursor, limit: i64) -> Result<Page, Reply> {
        let _turn = self.reading.acquire().await;
        self.ledger.changes(after, limit).await.map_err(refusal)
    }

    /// Waits for a change later than `after`. Also returns if the ledger fails, which the next read reports.
    async fn news(&self, after: i64) {
        loop {
            sleep(ASK_EVERY).await;
            let mut head = self.head.lock().await;
            if head.is_none_or(|(_, at)| at.elapsed() >= ASK_EVERY) {
                *head = self.ledger.last_change().await.ok().map(|seq| (seq, Instant::now()));
            }
            if head.is_none_or(|(seq, _)| seq != after) {
                return;
            }
        }
    }

    pub async fn read(&self, after: Cursor, limit: i64, wait: Duration) -> Result<Page, Reply> {
        let deadline = Instant::now() + wait;
        loop {
            let page = self.page(after, limit).await?;
            let news = tokio::time::timeout_at(deadline, self.stop.run_until_cancelled(self.news(after.seq)));
            if !page.changes.is_empty() || wait.is_zero() || !matches!(news.await, Ok(Some(()))) {
                return Ok(page);
            }
        }
    }
}
