//! Adds partitions to the topic, so that more writers can share a backlog.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::action::{Action, Done, Job, Preview};
use crate::domain::{ids::SaleId, limits, text::language::tr};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AddPartitions {
    pub count: i64,
}

impl Action for AddPartitions {
    const NAME: &str = "queue add-partitions";
    /// The number to end with, so that a repeat adds none.
    type Plan = usize;

    fn sale(&self) -> Option<&SaleId> {
        None
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(usize, Preview)> {
        let present = job.stores.queue.placements().await?.len() as i64;
        ensure!(
            present + self.count <= limits::PARTITIONS,
            tr!("the topic may have at most {n} partitions", n = limits::PARTITIONS)
        );
        let preview = Preview::new(tr!("Add partitions to {topic}", topic = job.stores.queue.config.topic))
            .count(tr!("partitions"), Some(present), self.count)
            .note_if(true, tr!("Partitions cannot be removed. Messages that are waiting stay where they are."));
        Ok(((present + self.count) as usize, preview))
    }

    async fn apply(&self, partitions: usize, job: &Job<'_>) -> Result<Done> {
        Ok(tr!("The topic has {n} partitions.", n = job.stores.queue.grow_topic(partitions).await?).into())
    }
}
