//! Stores the topic's end offsets and the group's committed offsets, as a keeper last read them.

use anyhow::Result;

use super::Ledger;
use crate::{
    clients::sql::{Row, sql},
    domain::queue::marks::QueueMarks,
};

impl Ledger {
    pub async fn queue_marks(&self) -> Result<QueueMarks> {
        Ok(self.database.first(sql("SELECT marks FROM stockroom_queue_marks"), Row::json).await?.unwrap_or_default())
    }

    pub async fn set_queue_marks(&self, marks: &QueueMarks) -> Result<()> {
        self.database
            .execute(sql("UPDATE stockroom_queue_marks SET marks = ?").bind(serde_json::to_string(marks)?))
            .await
            .map(drop)
    }
}
