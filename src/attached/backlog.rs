//! Reads every queue's figures, and remembers when each last made progress.

use chrono::Utc;
use futures::future::join_all;

use super::{
    AttachedStores,
    queues::{WatchedQueue, stall::Stall},
};
use crate::{config::attach, domain::queue::lag::QueueView};

pub const CHECKPOINT: super::checkpoint::File = ("progress.json", 1);

fn unread(queue: &attach::Queue) -> QueueView {
    let view = QueueView::new(&queue.name, &queue.group, Vec::new());
    QueueView { broker: queue.broker, is_dead_letters: queue.is_dead_letters, ..view }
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
        reading.view.broker = config.broker;
        if config.is_dead_letters {
            return QueueView { group: String::new(), oldest_ms: None, ..reading.view.into_dead_letters() };
        }
        if let Some(why) = self.model.lock().missing_broker(index) {
            return QueueView { error: Some(why.to_string()), ..unread(config) };
        }
        reading.view.members = queue.members().await.ok();
        let mut stalls = self.stalls.lock();
        let stall = Stall::follow(stalls.get(&index), &mut reading, ledger, Utc::now().timestamp_millis());
        stalls.insert(index, stall);
        reading.view
    }

    /// A queue that cannot be read has its `error` set. `ledger` is any figure that changes when an order is placed.
    pub(super) async fn queues(&self, ledger: Option<i64>) -> Vec<QueueView> {
        let reads = self.queues.iter().enumerate().map(|(index, queue)| self.queue(index, queue.as_ref(), ledger));
        let views = join_all(reads.collect::<Vec<_>>()).await;
        if !views.is_empty() {
            self.checkpoints.keep(CHECKPOINT, &*self.stalls.lock());
        }
        views
    }
}
