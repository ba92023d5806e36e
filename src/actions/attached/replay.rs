//! Runs the team's statement that sends their outbox again.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    actions::{
        action::{Action, Done, Job, Preview},
        replay::Replay,
    },
    config::template::Placeholder,
    domain::{ids::SaleId, text::language::tr},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplayOutbox(pub Replay);

impl ReplayOutbox {
    /// Returns the rows that it changed, or would have.
    async fn run(&self, job: &Job<'_>, commit: bool) -> Result<i64> {
        let foreign = job.foreign()?;
        let statement = foreign
            .config
            .outbox
            .replay
            .as_ref()
            .context(tr!("this config cannot replay: set [attach.outbox] replay"))?;
        let sale = foreign.sale(&self.0.sale).await?;
        if let Some(query) = statement.counting().filter(|_| !commit) {
            return foreign.count(&query, &sale).await.context("[attach.outbox] replay");
        }
        // Any other statement's preview writes, before it rolls back.
        anyhow::ensure!(!job.read_only, tr!("{action} is refused in read-only mode", action = Self::NAME));
        let mut rows = 0;
        for (transaction, changed) in foreign.change(statement, &sale, 0, 0).await.context("[attach.outbox] replay")? {
            transaction.end(commit).await?;
            rows += changed as i64;
        }
        Ok(rows)
    }
}

impl Action for ReplayOutbox {
    const NAME: &str = Replay::NAME;
    const ATTACHED: bool = true;
    type Plan = ();

    fn sale(&self) -> Option<&SaleId> {
        Some(&self.0.sale)
    }

    async fn plan(&self, job: &Job<'_>) -> Result<((), Preview)> {
        let rows = self.run(job, false).await?;
        let by_sale =
            job.foreign()?.config.outbox.replay.iter().any(|statement| statement.template.has(Placeholder::Sale));
        let preview = Preview::new(tr!("Replay the outboxes of {sale}", sale = self.0.sale))
            .count(tr!("rows to send again"), Some(rows), -rows)
            .note_if(!by_sale, tr!("The statement names no sale, so it covers all of them."));
        Ok(((), preview))
    }

    async fn apply(&self, (): (), job: &Job<'_>) -> Result<Done> {
        let rows = self.run(job, true).await?;
        Ok(Done { summary: tr!("Outbox rows marked to be sent again: {rows}.", rows), result: json!({ "rows": rows }) })
    }
}
