//! Reads a bucket's journal, which is the deduction outbox.

use anyhow::{Context, Result};
use redis::{Cmd, Value, cmd, from_redis_value};

use super::{SaleRedis, scripts};
use crate::domain::{
    Millis,
    ids::{BucketKey, Epoch, Seq},
    stock::entry::Entry,
};

/// Entries per page. A full one holds about 2 MB.
pub const JOURNAL_PAGE: usize = 256;

/// An entry as the journal holds it. The relay forwards its bytes without reading them.
#[derive(Debug, Clone)]
pub struct Journaled {
    pub seq: Seq,
    pub id: String,
    pub at: Millis,
    pub payload: Vec<u8>,
}

impl Journaled {
    pub fn entry(&self) -> Option<Entry> {
        Entry::parse(&self.payload).ok()
    }
}

/// The fields are in the order in which `journal` in lua/prelude.lua writes them.
fn entries(answer: Value) -> Result<Vec<Journaled>> {
    let read = |item: Value| {
        let [position, fields]: [Value; 2] = item.into_sequence().ok()?.try_into().ok()?;
        let seq = Seq(from_redis_value::<String>(position).ok()?.split_once('-')?.1.parse().ok()?);
        let mut values = fields.into_sequence().ok()?.into_iter().skip(1).step_by(2);
        let mut next = || values.next().unwrap_or(Value::Nil);
        let id = from_redis_value(next()).unwrap_or_default();
        let at = from_redis_value(next()).unwrap_or_default();
        let payload = if let Value::BulkString(bytes) = next() { bytes } else { Vec::new() };
        Some(Journaled { seq, id, at, payload })
    };
    let items = answer.into_sequence().ok().and_then(|items| items.into_iter().map(read).collect());
    items.context("a journal is unreadable")
}

impl SaleRedis {
    fn range(&self, key: &BucketKey, epoch: Epoch, after: Seq, count: usize) -> Cmd {
        let first = format!("{}-{}", epoch.0, after.next().0);
        cmd("XRANGE").arg(self.key(key, "journal")).arg(first).arg(epoch.0).arg("COUNT").arg(count).to_owned()
    }

    /// The bucket's epoch and published watermark, if it has entries beyond that.
    pub async fn unpublished(&self, key: &BucketKey) -> Result<Option<(Epoch, Seq)>> {
        let fields = cmd("HMGET").arg(self.key(key, "state")).arg(&["epoch", "published", "seq"]).to_owned();
        Ok(match self.link.query(&fields).await? {
            (Some(epoch), Some(published), Some::<i64>(seq)) if seq > published => Some((Epoch(epoch), Seq(published))),
            _ => None,
        })
    }

    /// The next entries after `after`. An empty page means that there are no more.
    pub async fn journal_page(&self, key: &BucketKey, epoch: Epoch, after: Seq) -> Result<Vec<Journaled>> {
        entries(self.link.query(&self.range(key, epoch, after, JOURNAL_PAGE)).await?)
    }

    /// Reads pages up to `last`, until they total about 1 MB. Large batches are much cheaper to send to Kafka.
    pub async fn journal_run(
        &self,
        key: &BucketKey,
        epoch: Epoch,
        mut after: Seq,
        last: Seq,
    ) -> Result<Vec<Journaled>> {
        let mut run = Vec::new();
        let mut bytes = 0;
        while after < last && bytes < 1 << 20 {
            let page = self.journal_page(key, epoch, after).await?;
            after = page.last().map_or(last, |entry| entry.seq);
            bytes += page.iter().map(|entry| entry.payload.len()).sum::<usize>();
            run.extend(page.into_iter().filter(|entry| entry.seq <= last));
        }
        Ok(run)
    }

    /// When the first entry after each position was written, in one round trip.
    pub async fn written_at(&self, positions: &[(BucketKey, Epoch, Seq)]) -> Result<Vec<Option<Millis>>> {
        let commands = positions.iter().map(|(key, epoch, after)| self.range(key, *epoch, *after, 1)).collect();
        let answers = self.link.batch(commands).await?.into_iter();
        Ok(answers.map(|answer| Some(entries(answer.ok()?).ok()?.first()?.at)).collect())
    }

    /// For each entry, whether its journal holds it now.
    pub async fn holds(&self, entries: &[&Entry]) -> Result<Vec<bool>> {
        let ask = |entry: &&Entry| self.range(&entry.sale.bucket(entry.bucket), entry.epoch, Seq(entry.seq.0 - 1), 1);
        let answers = self.link.batch(entries.iter().map(ask).collect()).await?;
        let id_in = |answer: redis::RedisResult<Value>| Some(self::entries(answer.ok()?).ok()?.pop()?.id);
        Ok(entries
            .iter()
            .zip(answers)
            .map(|(entry, answer)| id_in(answer).is_some_and(|id| id == entry.id.as_str()))
            .collect())
    }

    /// Notes that the entries from just after `after` up to `last` are in Kafka.
    pub async fn mark_published(&self, key: &BucketKey, epoch: Epoch, after: Seq, last: &Journaled) -> Result<()> {
        let mut call = self.call(&scripts::PUBLISHED, key);
        call.arg(epoch.0).arg(after.0).arg(last.seq.0).arg(&last.id);
        self.link.run(&call).await
    }
}
