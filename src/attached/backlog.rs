//! Reads every queue's figures, and remembers when each last made progress.

use anyhow::{Context, Result};
use chrono::Utc;
use futures::future::join_all;

use super::{
    AttachedStores,
    queues::{WatchedQueue, stall::Stall},
};
use crate::{
    config::attach,
    domain::{queue::lag::QueueView, text::sentence::sentence},
};

pub const CHECKPOINT: &str = "progress.json";

fn unread(queue: &attach::Queue) -> QueueView {
    QueueView { is_dead_letters: queue.is_dead_letters, ..QueueView::new(&queue.name, &queue.group, Vec::new()) }
}

impl AttachedStores {
    pub(super) fn unread_queues(&self) -> Vec<QueueView> {
        self.config.queues.iter().map(unread).collect()
    }

    async fn queue(&self, index: usize, queue: &dyn WatchedQueue, ledger: Option<i64>) -> QueueView {
        let config = &self.config.queues[index];
        let mut reading = match queue.read().await {
            Ok(reading) => reading,
            Err(error) => {
                return QueueView {
                    error: Some(format!("{error:#}").replace(": run `stockroom init`", "")),
                    ..unread(config)
                };
            }
        };
        if config.is_dead_letters {
            return QueueView { group: String::new(), oldest_ms: None, ..reading.view.into_dead_letters() };
        }
        reading.view.members = queue.members().await.ok();
        let mut stalls = self.stalls.lock();
        let stall = Stall::follow(stalls.get(&index), &mut reading, ledger, Utc::now().timestamp_millis());
        stalls.insert(index, stall);
        reading.view
    }

    /// One that cannot be read has its `error`. `ledger` is any figure that changes when an order is placed.
    pub(super) async fn queues(&self, ledger: Option<i64>) -> Vec<QueueView> {
        let reads = self.queues.iter().enumerate().map(|(index, queue)| self.queue(index, queue.as_ref(), ledger));
        let views = join_all(reads.collect::<Vec<_>>()).await;
        if !views.is_empty() {
            self.checkpoints.keep(CHECKPOINT, &*self.stalls.lock());
        }
        views
    }

    /// Those of `views` whose messages are not read, each with its mapping.
    pub(super) fn unfollowed<'a>(
        &'a self,
        views: &'a [QueueView],
    ) -> impl Iterator<Item = (&'a QueueView, &'a attach::Queue)> {
        views.iter().zip(&self.config.queues).filter(|(_, queue)| queue.followed().is_none())
    }

    /// The messages in queues that are not followed.
    pub(super) async fn unfollowed_backlog(&self) -> Result<i64> {
        if self.config.consumed_queues().all(|queue| queue.followed().is_some()) {
            return Ok(0);
        }
        let queues = self.queues(None).await;
        let backlog = |(view, _): (&QueueView, _)| {
            view.backlog()
                .with_context(|| sentence!("the backlog of {name} cannot be counted in full", name = view.name))
        };
        self.unfollowed(&queues).map(backlog).sum()
    }
}
