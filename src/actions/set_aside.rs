//! Retries or discards messages that the writer could not book.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::action::{Action, Done, Job, Preview};
use crate::domain::{ids::SaleId, text::language::tr};

const MOST_AT_ONCE: u32 = 10_000;

/// Without an id, all that are waiting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    pub id: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Discard {
    pub id: Option<String>,
}

async fn plan(job: &Job<'_>, id: Option<&str>, title: String) -> Result<(Vec<String>, Preview)> {
    let messages = job.stores.ledger.waiting_messages(id, MOST_AT_ONCE).await?;
    ensure!(!messages.is_empty(), tr!("no such message is set aside; `stockroom set-aside list` shows them"));
    let mut preview =
        Preview::new(title).count(tr!("set aside"), Some(messages.len() as i64), -(messages.len() as i64));
    preview.notes.extend(messages.iter().take(3).map(|message| format!("{}: {}", message.id, message.cause)));
    Ok((messages.into_iter().map(|message| message.id).collect(), preview))
}

impl Action for Retry {
    const NAME: &str = "set-aside retry";
    type Plan = Vec<String>;

    fn sale(&self) -> Option<&SaleId> {
        None
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<String>, Preview)> {
        plan(job, self.id.as_deref(), tr!("Book messages that were set aside")).await
    }

    async fn apply(&self, ids: Vec<String>, job: &Job<'_>) -> Result<Done> {
        let mut causes = Vec::new();
        for id in &ids {
            causes.extend(job.stores.ledger.retry_message(id).await?);
        }
        match causes.first() {
            Some(cause) => {
                bail!(tr!("{n} of {all} still cannot be booked: {cause}", n = causes.len(), all = ids.len(), cause))
            }
            None => Ok(tr!("Messages booked: {n}.", n = ids.len()).into()),
        }
    }
}

impl Action for Discard {
    const NAME: &str = "set-aside discard";
    type Plan = Vec<String>;

    fn sale(&self) -> Option<&SaleId> {
        None
    }

    async fn plan(&self, job: &Job<'_>) -> Result<(Vec<String>, Preview)> {
        plan(job, self.id.as_deref(), tr!("Discard messages that were set aside")).await
    }

    async fn apply(&self, ids: Vec<String>, job: &Job<'_>) -> Result<Done> {
        for id in &ids {
            job.stores.ledger.discard_message(id).await?;
        }
        Ok(tr!("Messages discarded: {n}. The ledger keeps their bytes.", n = ids.len()).into())
    }
}
