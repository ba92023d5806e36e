//! A RabbitMQ queue: its depth and its consumers by a passive declare, and more from the management API where given.

pub mod broker;
mod dead_letters;
mod letter;

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures::future::BoxFuture;
use parking_lot::Mutex;

use self::{
    broker::{ACCESS_REFUSED, Broker, Listed, is_refusal},
    dead_letters::DeadLetters,
};
use super::{
    MessageLog, WatchedQueue,
    stall::{Progress, Reading},
};
use crate::{
    config::brokers::RabbitMq,
    domain::{
        Millis,
        queue::lag::{Member, Partition, QueueView},
        text::sentence::sentence,
    },
};

/// A quorum queue reports its counts every five seconds.
const QUORUM_STALE: Millis = 6_000;
/// The counters of the messages that consumers have finished.
const FINISHED: [&str; 2] = ["ack", "deliver_no_ack"];

pub struct RabbitQueue {
    broker: Arc<Broker>,
    name: String,
    consumers: Mutex<u32>,
    dead_letters: Option<DeadLetters>,
}

impl RabbitQueue {
    /// With `sources`, it holds the dead letters of those queues, and its messages are read.
    pub fn new(config: &RabbitMq, name: &str, sources: Option<Vec<String>>) -> Result<Self> {
        anyhow::ensure!((1..256).contains(&name.len()), "a RabbitMQ queue's name has 1 to 255 bytes");
        let broker = Arc::new(Broker::new(config)?);
        let dead_letters = sources.map(|sources| DeadLetters::new(broker.clone(), name, sources));
        Ok(Self { broker, name: name.into(), consumers: Mutex::default(), dead_letters })
    }

    /// Counts ready messages and consumers. From RabbitMQ 4.2.6 that needs a permission on the queue. Without it, this
    /// returns `None` if the management API can be used instead.
    async fn declare(&self) -> Result<Option<(u32, u32)>> {
        if let Some(dead_letters) = &self.dead_letters
            && let Ok(depth) = dead_letters.depth().await
        {
            return Ok(Some((depth, 0)));
        }
        match self.broker.counts(&self.name).await {
            Err(error) if is_refusal(&error, ACCESS_REFUSED) && self.broker.has_management() => Ok(None),
            other => other.map(Some),
        }
    }

    async fn reading(&self) -> Result<Reading> {
        let declared = self.declare().await?;
        let unlisted = "RabbitMQ's management API does not list it: check its name, and give the user any permission on the virtual host";
        let own = |queues: Vec<Listed>| queues.into_iter().find(|queue| queue.name == self.name).context(unlisted);
        let totals = self.broker.totals().await?.map(own).transpose()?;
        let is_quorum = totals.as_ref().is_some_and(|totals| totals.kind.as_deref() == Some("quorum"));
        // A quorum queue that has no leader, or a slow one, declares itself empty and without consumers.
        let state = totals.as_ref().and_then(|totals| totals.state.clone());
        if let Some(state) = state.filter(|state| !["running", "idle", "flow", "live"].contains(&state.as_str())) {
            bail!(sentence!(
                "RabbitMQ's queue {name} is in the state {state}, so its depth is unknown",
                name = self.name,
                state
            ));
        }
        let statistics = self.broker.statistics(&self.name).await?;
        let listed = totals.as_ref().and_then(|totals| totals.messages_ready);
        let (ready, consumers) = match declared.filter(|counts| !is_quorum || *counts != (0, 0)) {
            Some((ready, consumers)) => (i64::from(ready), consumers),
            None => (
                listed.context("RabbitMQ has no count for it yet")?,
                statistics.as_ref().map_or(0, |queue| queue.consumers),
            ),
        };
        *self.consumers.lock() = consumers;
        let pending = totals.and_then(|totals| totals.messages_unacknowledged).filter(|_| self.dead_letters.is_none());
        let finished = statistics.as_ref().and_then(|queue| queue.count(&FINISHED));
        let rate = |counters: &[&str]| statistics.as_ref()?.rate(counters);
        let progress = match finished {
            _ if consumers == 0 => Progress::Counted(Vec::new()),
            Some(finished) => Progress::Counted(vec![finished]),
            None => Progress::Depth(ready + pending.unwrap_or(0)),
        };
        // RabbitMQ has no offsets, so the queue is shown as one partition with a lag and its rates.
        let partition = Partition {
            lag: Some(ready),
            rate_in: rate(&["publish"]),
            rate_out: rate(&FINISHED),
            ..Partition::default()
        };
        let view = QueueView {
            name: self.name.clone(),
            lag: Some(ready),
            pending,
            partitions: vec![partition],
            ..QueueView::default()
        };
        Ok(Reading { view, progress, idle_ms: None, stale_ms: if is_quorum { QUORUM_STALE } else { 0 } })
    }
}

impl WatchedQueue for RabbitQueue {
    fn read(&self) -> BoxFuture<'_, Result<Reading>> {
        Box::pin(self.reading())
    }

    /// Returns placeholder members, because the last reading gives only the number of consumers.
    fn members(&self) -> BoxFuture<'_, Result<Vec<Member>>> {
        let member = |n: u32| Member { client: format!("#{n}"), host: String::new() };
        Box::pin(async move { Ok((1..=*self.consumers.lock()).map(member).collect()) })
    }

    fn log(&self) -> Option<&dyn MessageLog> {
        self.dead_letters.as_ref().map(|log| log as &dyn MessageLog)
    }
}
