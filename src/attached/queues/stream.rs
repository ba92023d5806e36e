//! A Redis stream and the group that consumes it, as a queue of one partition.

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use redis::{
    cmd,
    streams::{StreamInfoConsumer, StreamInfoConsumersReply, StreamRangeReply},
};

use super::WatchedQueue;
use crate::{
    attached::redis::{PAGE, Redis},
    domain::{
        queue::lag::{Member, Partition, QueueView},
        text::sentence::sentence,
    },
};

pub struct RedisStream {
    redis: Redis,
    stream: String,
    group: String,
}

impl RedisStream {
    pub fn new(redis: &Redis, stream: &str, group: &str) -> Self {
        Self { redis: redis.clone(), stream: stream.into(), group: group.into() }
    }

    async fn lag(&self) -> Result<QueueView> {
        let Self { redis, stream, group } = self;
        let info = redis.stream_groups(stream).await?.into_iter().find(|info| info.0 == *group);
        let info = info.with_context(|| sentence!("the stream {stream} has no group {group}", stream, group))?.1;
        let field = |name: &str| info.get(name).and_then(|value| redis::from_redis_value_ref::<String>(value).ok());
        let number = |name: &str| field(name)?.parse::<i64>().ok();
        // Redis gives no lag before version 7, nor after entries were deleted.
        let (lag, partial) = match (number("lag"), field("last-delivered-id")) {
            (Some(lag), _) => (lag, false),
            (None, last) => {
                let mut range = cmd("XRANGE");
                range.arg(stream).arg(format!("({}", last.unwrap_or("0".into()))).arg("+").arg("COUNT").arg(PAGE);
                let unread = redis.link.query::<StreamRangeReply>(&range).await?.ids.len();
                (unread as i64, unread == PAGE)
            }
        };
        let read = number("entries-read").unwrap_or(0);
        let view = QueueView::new(stream, group, vec![Partition::new(0, Some(read), Some(0), Some(read + lag))]);
        Ok(QueueView { partial, pending: number("pending"), ..view })
    }

    async fn consumers(&self) -> Result<Vec<Member>> {
        let mut ask = cmd("XINFO");
        ask.arg("CONSUMERS").arg(&self.stream).arg(&self.group);
        let reply: StreamInfoConsumersReply = self.redis.link.query(&ask).await?;
        let member = |consumer: StreamInfoConsumer| Member { client: consumer.name, host: String::new() };
        Ok(reply.consumers.into_iter().map(member).collect())
    }
}

impl WatchedQueue for RedisStream {
    fn unread(&self) -> QueueView {
        QueueView::new(&self.stream, &self.group, Vec::new())
    }

    fn read(&self) -> BoxFuture<'_, Result<QueueView>> {
        Box::pin(self.lag())
    }

    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        Box::pin(self.consumers())
    }
}
