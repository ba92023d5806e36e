//! A Redis stream and the group that consumes it, as a queue of one partition.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use redis::{Value, cmd};

use super::{
    MessageLog, WatchedQueue,
    message::{Content, Extent, Message, Offset, Page, Range},
    stall::{Progress, Reading},
};
use crate::{
    attached::redis::{PAGE, Redis},
    domain::{
        Millis,
        queue::lag::{Member, Partition, QueueView},
        text::sentence::sentence,
    },
};

/// Past this many unacknowledged entries, all later ones are taken for unfinished.
const MOST_PENDING: usize = 200_000;
/// An id below this, in 2001, was chosen by the application and is no time.
const EARLIEST_TIME: u64 = 1_000_000_000_000;
const CLOCK_TOLERANCE: Millis = 60_000;

type Info = HashMap<String, Value>;

pub struct RedisStream {
    redis: Redis,
    stream: String,
    group: String,
}

fn offset(id: &str) -> Offset {
    let (time, sequence) = id.split_once('-').unwrap_or((id, "0"));
    Offset(time.parse().unwrap_or(0), sequence.parse().unwrap_or(0))
}

fn id(Offset(time, sequence): Offset) -> String {
    format!("{time}-{sequence}")
}

fn sent_at(Offset(time, _): Offset) -> Option<Millis> {
    let latest = chrono::Utc::now().timestamp_millis() + CLOCK_TOLERANCE;
    Millis::try_from(time).ok().filter(|at| time >= EARLIEST_TIME && *at <= latest)
}

fn field<T: redis::FromRedisValue>(info: &Info, name: &str) -> Option<T> {
    redis::from_redis_value_ref(info.get(name)?).ok()
}

impl RedisStream {
    pub fn new(redis: &Redis, stream: &str, group: &str) -> Self {
        Self { redis: redis.clone(), stream: stream.into(), group: group.into() }
    }

    async fn group_info(&self) -> Result<Info> {
        let Self { redis, stream, group } = self;
        let info = redis.stream_groups(stream).await?.into_iter().find(|info| info.0 == *group);
        Ok(info.with_context(|| sentence!("the stream {stream} has no group {group}", stream, group))?.1)
    }

    async fn entries(&self, command: &str, from: &str, to: &str, most: usize) -> Result<Vec<Message>> {
        let mut ask = cmd(command);
        ask.arg(&self.stream).arg(from).arg(to).arg("COUNT").arg(most);
        let entries: Vec<Value> = self.redis.link.query(&ask).await?;
        let message = |entry: Value| {
            let (id, flat): (String, Vec<Vec<u8>>) = redis::from_redis_value(entry)?;
            let mut flat = flat.into_iter();
            let fields = std::iter::from_fn(|| flat.next().zip(flat.next())).collect();
            Ok(Message { offset: offset(&id), at: sent_at(offset(&id)), content: Content::Stream(fields) })
        };
        entries.into_iter().map(message).collect()
    }

    async fn first_from(&self, from: Offset) -> Result<Option<Offset>> {
        Ok(self.entries("XRANGE", &id(from), "+", 1).await?.pop().map(|first| first.offset))
    }

    /// The unacknowledged entries from an id on.
    async fn pending(&self, mut from: Offset, most: usize) -> Result<BTreeSet<Offset>> {
        let mut pending = BTreeSet::new();
        while pending.len() < most {
            let mut ask = cmd("XPENDING");
            ask.arg(&self.stream).arg(&self.group).arg(id(from)).arg("+").arg(PAGE.min(most));
            let page: Vec<Vec<Value>> = self.redis.link.query(&ask).await?;
            let ids = page.iter().filter_map(|entry| redis::from_redis_value_ref::<String>(entry.first()?).ok());
            pending.extend(ids.map(|id| offset(&id)));
            match pending.last() {
                Some(last) if page.len() == PAGE => from = last.next(),
                _ => break,
            }
        }
        Ok(pending)
    }

    async fn consumers(&self) -> Result<Vec<Info>> {
        self.redis.link.query(cmd("XINFO").arg("CONSUMERS").arg(&self.stream).arg(&self.group)).await
    }

    async fn length(&self) -> Result<i64> {
        self.redis.link.query(cmd("XLEN").arg(&self.stream)).await
    }

    async fn reading(&self) -> Result<Reading> {
        let queue = |read: i64, lag: i64| {
            QueueView::new(&self.stream, &self.group, vec![Partition::new(0, Some(read), Some(0), Some(read + lag))])
        };
        if self.group.is_empty() {
            return Ok(Reading {
                view: queue(0, self.length().await?),
                progress: Progress::Counted(Vec::new()),
                idle_ms: None,
            });
        }
        let info = self.group_info().await?;
        let unread_from = offset(&field::<String>(&info, "last-delivered-id").unwrap_or_default()).next();
        let length = self.length().await?;
        // Redis gives no lag before version 7, nor after entries were deleted, and counts those that were trimmed.
        let reported: Option<i64> = field(&info, "lag");
        let (lag, partial) = match reported {
            Some(lag) => (lag.min(length), false),
            None => {
                let unread = self.entries("XRANGE", &id(unread_from), "+", PAGE).await?.len();
                (unread as i64, unread == PAGE)
            }
        };
        let first = self.first_from(Offset::default()).await?.unwrap_or(unread_from);
        let all_pending: i64 = field(&info, "pending").unwrap_or(0);
        let oldest_pending = if all_pending > 0 { self.pending(Offset::default(), 1).await? } else { BTreeSet::new() };
        // What is gone from the stream is no backlog, even if nobody acknowledged it.
        let (pending, oldest_pending) = match oldest_pending.first() {
            Some(oldest) if *oldest < first => {
                let left = self.pending(first, MOST_PENDING).await?;
                (left.len() as i64, left.first().copied())
            }
            oldest => (all_pending, oldest.copied()),
        };
        let oldest = match oldest_pending {
            None if lag > 0 => self.first_from(unread_from).await?,
            pending => pending,
        };
        let now = chrono::Utc::now().timestamp_millis();
        let read: Option<i64> = field(&info, "entries-read");
        let idle = self.consumers().await?.iter().filter_map(|consumer| field::<Millis>(consumer, "idle")).min();
        Ok(Reading {
            view: QueueView {
                partial,
                pending: Some(pending),
                expired: reported.map_or(0, |reported| reported - lag),
                oldest_ms: oldest.map_or(Some(0), |oldest| sent_at(oldest).map(|at| (now - at).max(0))),
                ..queue(read.unwrap_or(0), lag)
            },
            progress: Progress::Counted(match read {
                Some(read) => vec![read - all_pending],
                None => vec![unread_from.0.cast_signed(), unread_from.number(), all_pending],
            }),
            idle_ms: idle,
        })
    }

    async fn extent(&self) -> Result<Extent> {
        // Before the pending entries: one that was delivered by now, and is not among those, has been acknowledged.
        let mut passed =
            offset(&field::<String>(&self.group_info().await?, "last-delivered-id").unwrap_or_default()).next();
        let pending = self.pending(Offset::default(), MOST_PENDING).await?;
        if let Some(last) = pending.last().filter(|_| pending.len() >= MOST_PENDING) {
            passed = passed.min(last.next());
        }
        let end = self.entries("XREVRANGE", "+", "-", 1).await?.pop().map_or(passed, |last| last.offset.next());
        let start = self.first_from(Offset::default()).await?;
        // An empty stream has lost whatever it held.
        let start = start.unwrap_or(Offset(u64::MAX, u64::MAX));
        Ok(Extent { partition: String::new(), start, passed, pending, end, ..Extent::default() })
    }

    async fn page(&self, range: &Range, most: usize) -> Result<Page> {
        let mut page = Page { messages: Vec::new(), next: range.from };
        while page.next < range.to && page.messages.len() < most {
            let asked = PAGE.min(most);
            let some = self.entries("XRANGE", &id(page.next), &format!("({}", id(range.to)), asked).await?;
            page.next = some.last().filter(|_| some.len() == asked).map_or(range.to, |last| last.offset.next());
            page.messages.extend(some);
        }
        Ok(page)
    }
}

impl WatchedQueue for RedisStream {
    fn read(&self) -> BoxFuture<'_, Result<Reading>> {
        Box::pin(self.reading())
    }

    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        let member = |info: &Info| Some(Member { client: field(info, "name")?, host: String::new() });
        Box::pin(async move { Ok(self.consumers().await?.iter().filter_map(member).collect()) })
    }

    fn log(&self) -> Option<&dyn MessageLog> {
        Some(self)
    }
}

impl MessageLog for RedisStream {
    fn extents(&self) -> BoxFuture<'_, Result<Vec<Extent>>> {
        Box::pin(async { Ok(vec![self.extent().await?]) })
    }

    fn fetch<'a>(&'a self, ranges: &'a [Range], most: usize) -> BoxFuture<'a, Result<Vec<Page>>> {
        Box::pin(futures::future::try_join_all(ranges.iter().map(|range| self.page(range, most)).collect::<Vec<_>>()))
    }

    fn resend<'a>(&'a self, _: &'a str, message: &'a Message) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Content::Stream(fields) = &message.content else { bail!("it is not a stream's entry") };
            let mut add = cmd("XADD");
            add.arg(&self.stream).arg("*");
            fields.iter().fold(&mut add, |add, (name, value)| add.arg(name.as_slice()).arg(value.as_slice()));
            self.redis.link.query::<String>(&add).await.map(drop)
        })
    }
}
