//! A Redis stream and the group that consumes it, as a queue of one partition.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use redis::{InfoDict, Value, cmd};

use super::{
    MessageLog, WatchedQueue,
    message::{Content, Message, Page},
    stall::{Progress, Reading},
};
use crate::{
    attached::{
        model::observation::{Delivery, Extent, Offset, Range, ResendAudience},
        redis::{PAGE, Redis},
    },
    domain::{
        Millis,
        no_answer::NoAnswer,
        queue::lag::{Member, Partition, QueueView},
        text::sentence::{Sentence, sentence},
    },
};

/// Beyond this many unacknowledged entries, all later entries are treated as unfinished.
const MOST_PENDING: usize = 200_000;
/// An id below this (the year 2001) was chosen by the application, and is not a timestamp.
const EARLIEST_TIME: u64 = 1_000_000_000_000;
const CLOCK_TOLERANCE: Millis = 60_000;
/// If the last id is a timestamp within this long of now, Redis is assumed to generate the ids.
const RECENT: Millis = 600_000;

type Info = HashMap<String, Value>;

/// A stream's first and last ids. A stream that does not exist counts as empty.
#[derive(Default)]
struct Bounds {
    first: Option<Offset>,
    /// The id of the latest entry ever added, even if it has been deleted.
    last: Offset,
    /// The highest deleted id. Redis does not report it before version 7.
    last_deleted: Option<Offset>,
    length: i64,
}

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

fn is_no_such_key(error: &anyhow::Error) -> bool {
    format!("{error:#}").contains("no such key")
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

    async fn bounds(&self) -> Result<Bounds> {
        let info: Info = match self.redis.link.query(cmd("XINFO").arg("STREAM").arg(&self.stream)).await {
            Err(error) if is_no_such_key(&error) => return Ok(Bounds::default()),
            other => other?,
        };
        let id_at = |name: &str| field::<String>(&info, name).map(|id| offset(&id));
        Ok(Bounds {
            first: field::<(String, Value)>(&info, "first-entry").map(|(id, _)| offset(&id)),
            last: id_at("last-generated-id").unwrap_or_default(),
            last_deleted: id_at("max-deleted-entry-id"),
            length: field(&info, "length").unwrap_or(0),
        })
    }

    fn past_the_end(&self, delivered: Offset, bounds: &Bounds) -> Result<(), Sentence> {
        if delivered <= bounds.last {
            return Ok(());
        }
        Err(sentence!(
            "the group {group} has committed offset {committed} of {name}, past its end at {end}: reset the group's offset",
            group = self.group,
            name = self.stream,
            committed = id(delivered),
            end = id(bounds.last)
        ))
    }

    /// The unacknowledged entries from an id on, each with its consumer.
    async fn pending(&self, mut from: Offset, most: usize) -> Result<BTreeMap<Offset, (String, Delivery)>> {
        let mut pending = BTreeMap::new();
        while pending.len() < most {
            let mut ask = cmd("XPENDING");
            ask.arg(&self.stream).arg(&self.group).arg(id(from)).arg("+").arg(PAGE.min(most));
            let page: Vec<Value> = self.redis.link.query(&ask).await?;
            let is_full = page.len() == PAGE;
            for entry in page {
                let (id, consumer, idle, count): (String, String, Millis, i64) = redis::from_redis_value(entry)?;
                pending.insert(offset(&id), (consumer, Delivery { idle, consumer_idle: 0, count }));
            }
            match pending.last_key_value() {
                Some((last, _)) if is_full => from = last.next(),
                _ => break,
            }
        }
        Ok(pending)
    }

    async fn consumers(&self) -> Result<Vec<Info>> {
        self.redis.link.query(cmd("XINFO").arg("CONSUMERS").arg(&self.stream).arg(&self.group)).await
    }

    async fn reading(&self) -> Result<Reading> {
        let queue = |read: i64, lag: i64| {
            QueueView::new(&self.stream, &self.group, vec![Partition::new(0, Some(read), Some(0), Some(read + lag))])
        };
        if self.group.is_empty() {
            return Ok(Reading {
                view: queue(0, self.bounds().await?.length),
                progress: Progress::Counted(Vec::new()),
                idle_ms: None,
                stale_ms: 0,
            });
        }
        let info = self.group_info().await?;
        let delivered = offset(&field::<String>(&info, "last-delivered-id").unwrap_or_default());
        let unread_from = delivered.next();
        let bounds = self.bounds().await?;
        self.past_the_end(delivered, &bounds)?;
        // Redis gives no lag before version 7, and its lag counts entries that were trimmed or deleted.
        let reported: Option<i64> = field(&info, "lag");
        let (lag, partial) = match reported.map(|lag| lag.min(bounds.length)) {
            Some(lag) if bounds.last_deleted <= Some(delivered) => (lag, false),
            at_most => match self.entries("XRANGE", &id(unread_from), "+", PAGE).await?.len() {
                PAGE => (at_most.unwrap_or(PAGE as i64), at_most.is_none()),
                unread => (unread as i64, false),
            },
        };
        let first = bounds.first.unwrap_or(unread_from);
        let all_pending: i64 = field(&info, "pending").unwrap_or(0);
        let oldest_pending = if all_pending > 0 { self.pending(Offset::default(), 1).await? } else { BTreeMap::new() };
        // Entries that were trimmed from the stream are not backlog, even if nobody acknowledged them.
        let (pending, oldest_pending) = match oldest_pending.into_keys().next() {
            Some(oldest) if oldest < first => {
                let left = self.pending(first, MOST_PENDING).await?;
                (left.len() as i64, left.into_keys().next())
            }
            oldest => (all_pending, oldest),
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
                expired: reported.map_or(0, |reported| (reported - lag).max(0)),
                oldest_ms: oldest.map_or(Some(0), |oldest| sent_at(oldest).map(|at| (now - at).max(0))),
                ..queue(read.unwrap_or(0), lag)
            },
            progress: Progress::Counted(match read {
                Some(read) => vec![read - all_pending],
                None => vec![unread_from.0.cast_signed(), unread_from.number(), all_pending],
            }),
            idle_ms: idle,
            stale_ms: 0,
        })
    }

    /// Returns `None` if this user may not run INFO.
    async fn server(&self) -> Result<Option<String>> {
        match self.redis.link.query_at::<InfoDict>(&self.stream, cmd("INFO").arg("server").to_owned()).await {
            Err(error) if !error.is::<NoAnswer>() => Ok(None),
            info => Ok(info?.get("run_id")),
        }
    }

    /// A group that does not exist, as after Redis lost its data, has been given nothing.
    async fn extent(&self) -> Result<Extent> {
        let groups = match self.redis.stream_groups(&self.stream).await {
            Err(error) if is_no_such_key(&error) => Vec::new(),
            other => other?,
        };
        let group = groups.into_iter().find(|(name, _)| *name == self.group).map(|(_, info)| info).unwrap_or_default();
        // Read this before the pending entries, so that an entry that is delivered and not pending is acknowledged.
        let delivered = offset(&field::<String>(&group, "last-delivered-id").unwrap_or_default());
        let mut passed = delivered.next();
        let mut pending = BTreeMap::new();
        if field::<i64>(&group, "pending") > Some(0) {
            let held = self.pending(Offset::default(), MOST_PENDING).await?;
            let idle = |info: &Info| field::<String>(info, "name").zip(field::<Millis>(info, "idle"));
            let idle: HashMap<String, Millis> = self.consumers().await?.iter().filter_map(idle).collect();
            for (offset, (consumer, delivery)) in held {
                pending
                    .insert(offset, Delivery { consumer_idle: idle.get(&consumer).copied().unwrap_or(0), ..delivery });
            }
        }
        if let Some((last, _)) = pending.last_key_value().filter(|_| pending.len() >= MOST_PENDING) {
            passed = passed.min(last.next());
        }
        let (bounds, server) = futures::try_join!(self.bounds(), self.server())?;
        self.past_the_end(delivered, &bounds)?;
        let end = bounds.last.next();
        Ok(Extent {
            start: bounds.first.unwrap_or(end),
            passed,
            pending: Some(pending),
            end,
            deleted_up_to: bounds.last_deleted.unwrap_or(end),
            server,
            ..Extent::default()
        })
    }

    /// Appends an entry. If the application chooses its own ids, a timestamp id would make Redis refuse its later,
    /// lower ids. So the number after the hyphen is incremented, which is free unless the application counts there.
    async fn send(&self, fields: &[(Vec<u8>, Vec<u8>)]) -> Result<()> {
        let mut tries_left = 20;
        loop {
            let last = self.bounds().await?.last;
            let is_recent = sent_at(last).is_some_and(|at| chrono::Utc::now().timestamp_millis() - at < RECENT);
            let mut add = cmd("XADD");
            add.arg(&self.stream).arg(if is_recent { "*".into() } else { id(last.next()) });
            fields.iter().fold(&mut add, |add, (name, value)| add.arg(name.as_slice()).arg(value.as_slice()));
            tries_left -= 1;
            match self.redis.link.query::<String>(&add).await {
                Err(error) if tries_left > 0 && error.to_string().contains("equal or smaller") => {}
                other => return other.map(drop),
            }
        }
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

    fn fetch_last<'a>(&'a self, ranges: &'a [Range], each: usize) -> BoxFuture<'a, Result<Vec<Page>>> {
        Box::pin(async move {
            let mut pages = Vec::new();
            for range in ranges {
                // A user who may not read backwards gets the first messages.
                pages.push(
                    match self.entries("XREVRANGE", &format!("({}", id(range.to)), &id(range.from), each).await {
                        Ok(messages) => Page { messages: messages.into_iter().rev().collect(), next: range.to },
                        Err(_) => self.page(range, each).await?,
                    },
                );
            }
            Ok(pages)
        })
    }

    fn resend<'a>(&'a self, _: &'a str, message: &'a Message, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let Content::Stream(fields) = &message.content else { bail!("it is not a stream's entry") };
            self.send(fields).await
        })
    }

    fn audience(&self) -> BoxFuture<'_, Result<ResendAudience>> {
        Box::pin(async {
            let Some(first) = self.bounds().await?.first else { return Ok(ResendAudience::default()) };
            let groups = self.redis.stream_groups(&self.stream).await?.into_iter().map(|(name, _)| name);
            let oldest = self.entries("XRANGE", "-", "+", 2).await?;
            let counts_after_the_hyphen = first.0 == 0 || oldest.iter().all(|entry| entry.offset.1 > 0);
            Ok(ResendAudience {
                other_groups: groups.filter(|name| *name != self.group).collect(),
                has_no_free_id: sent_at(first).is_none() && counts_after_the_hyphen,
                ..ResendAudience::default()
            })
        })
    }

    fn deleted<'a>(&'a self, offsets: &'a [Offset]) -> BoxFuture<'a, Result<Vec<Offset>>> {
        Box::pin(async move {
            let ask = |offset: &Offset| cmd("XRANGE").arg(&self.stream).arg(id(*offset)).arg(id(*offset)).to_owned();
            let mut gone = Vec::new();
            for (offset, answer) in offsets.iter().zip(self.redis.link.batch(offsets.iter().map(ask).collect()).await?)
            {
                gone.extend(redis::from_redis_value::<Vec<Value>>(answer?)?.is_empty().then_some(*offset));
            }
            Ok(gone)
        })
    }

    fn acknowledge<'a>(&'a self, _: &'a str, offset: Offset) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            self.redis.link.query::<i64>(cmd("XACK").arg(&self.stream).arg(&self.group).arg(id(offset))).await.map(drop)
        })
    }
}
