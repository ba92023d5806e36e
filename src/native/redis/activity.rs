//! The stream in which processes announce the sales that they change. It only says where to look, and can be lost.

use std::time::Instant;

use anyhow::Result;
use futures::FutureExt;
use redis::cmd;

use crate::{
    domain::{ids::SaleId, poll_schedule::ANNOUNCE_EVERY},
    native::redis::SaleRedis,
};

const ACTIVITY: &str = "activity";
const KEPT: usize = 10_000;
/// How far back a new reader starts, so that it sees changes that were announced but not yet made.
const HEAD_START_MS: i64 = 4_000;

/// The id of the last stream entry that a reader has read.
pub struct ActivityCursor(String);

impl SaleRedis {
    fn is_news(&self, sale: &SaleId) -> bool {
        let mut announced = self.announced.lock();
        let is_news = announced.get(sale).is_none_or(|at| at.elapsed() >= ANNOUNCE_EVERY);
        if is_news {
            announced.insert(sale.clone(), Instant::now());
        }
        is_news
    }

    /// Announces a change that is made only in the ledger. It does not wait for Redis.
    pub fn announce(&self, sale: &SaleId) {
        if self.is_news(sale) {
            tokio::spawn(self.clone().add_activity(vec![sale.clone()]).boxed());
        }
    }

    async fn add_activity(self, sales: Vec<SaleId>) {
        let add = |sale: &SaleId| {
            cmd("XADD")
                .arg(self.named(ACTIVITY))
                .arg(&["MAXLEN", "~"])
                .arg(KEPT)
                .arg(&["*", "sale", sale.as_str()])
                .take()
        };
        self.link.hint(sales.iter().map(add).collect()).await;
    }

    /// Sends the announcement first, so that a crash leaves no change without one, and does not wait for its answer.
    pub(super) async fn announcing<'a, T>(
        &self,
        sales: impl IntoIterator<Item = &'a SaleId>,
        change: impl Future<Output = T>,
    ) -> T {
        let news: Vec<SaleId> = sales.into_iter().filter(|sale| self.is_news(sale)).cloned().collect();
        if news.is_empty() {
            return change.await;
        }
        let mut announcement = Box::pin(self.clone().add_activity(news));
        if futures::poll!(&mut announcement).is_pending() {
            tokio::spawn(announcement.boxed());
        }
        change.await
    }

    /// The sales that were announced after the cursor. `None` if some may have been missed.
    pub async fn activity(&self, after: Option<ActivityCursor>) -> Result<(ActivityCursor, Option<Vec<SaleId>>)> {
        let anew = async || Ok((ActivityCursor(format!("{}-0", self.now().await? - HEAD_START_MS)), None));
        let Some(after) = after else { return anew().await };
        let range = cmd("XREVRANGE")
            .arg(self.named(ACTIVITY))
            .arg("+")
            .arg(format!("({}", after.0))
            .arg("COUNT")
            .arg(KEPT)
            .take();
        let entries: Vec<(String, Vec<String>)> = self.link.query(&range).await?;
        let cursor = entries.first().map_or(after, |newest| ActivityCursor(newest.0.clone()));
        let sales = entries.iter().filter_map(|(_, fields)| fields.last()?.parse().ok());
        Ok((cursor, (entries.len() < KEPT).then(|| sales.collect())))
    }
}
