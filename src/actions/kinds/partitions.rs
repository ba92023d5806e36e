//! Adds partitions to the topic, so that more writers can share a backlog.

use super::prelude::*;
use crate::domain::limits;

/// Add partitions. This is safe during a sale
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct AddPartitions {
    /// How many partitions to add
    #[arg(value_parser = read_count)]
    pub count: i64,
}

fn read_count(typed: &str) -> Result<i64> {
    text::parse_count(typed, 1, limits::PARTITIONS)
}

fn form(_: &Focus<'_>) -> Result<Form> {
    Ok(Form::new("", [blank(tr!("How many"))], |values| Ok(AddPartitions { count: read_count(values[0])? })))
}

impl Action for AddPartitions {
    const NAME: &str = "queue add-partitions";
    const CHANGES: Changes = Changes::Running;
    const SHORTCUTS: &[Shortcut] =
        &[Shortcut::new("add-partitions", &["A"], phrase!("add partitions"), form).needing(Offer::Journal)];
    type Arguments = Self;
    /// The plan is the final number of partitions, so that a repeat adds none.
    type Plan = usize;

    async fn plan(&self, job: &Job<'_>) -> Result<(usize, Preview)> {
        let stores = job.native()?;
        let present = stores.queue.placements().await?.len() as i64;
        ensure!(
            present + self.count <= limits::PARTITIONS,
            sentence!("the topic may have at most {n} partitions", n = limits::PARTITIONS)
        );
        let preview = Preview::new(sentence!("Add partitions to {topic}", topic = stores.queue.config.topic))
            .count(sentence!("partitions"), Some(present), self.count)
            .note(sentence!("Partitions cannot be removed. Messages that are waiting stay where they are."))
            .assuming(sentence!("partitions"), text::count(present));
        Ok(((present + self.count) as usize, preview))
    }

    async fn apply(&self, partitions: &usize, run: &Run<'_>) -> Result<Done> {
        let stores = run.native()?;
        let n = stores.queue.grow_topic(*partitions).await?;
        Ok(sentence!("The topic has {n} partitions.", n).into())
    }
}
