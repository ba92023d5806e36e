//! Runs the team's statement that sends their outbox again.

use anyhow::{Context, Result, ensure};

use super::AttachedStores;
use crate::{
    config::template::{Placeholder, Statement},
    domain::{accountability::preview::Preview, ids::SaleId, text::sentence::sentence},
};

const SETTING: &str = "[attach.outbox] replay";

impl AttachedStores {
    fn replay_statement(&self) -> Result<&Statement> {
        self.config.outbox.replay.as_ref().context(sentence!("this config cannot replay: set [attach.outbox] replay"))
    }

    /// Returns the rows that it changed, or would have. `so_far` is told after each shard that changed some.
    async fn run_replay(&self, id: &SaleId, commit: bool, so_far: impl Fn(i64)) -> Result<i64> {
        let statement = self.replay_statement()?;
        let sale = self.sale(id).await?;
        let mut rows = 0;
        for (transaction, changed) in self.change(statement, &sale, 0, 0).await.context(SETTING)? {
            transaction.end(commit).await?;
            rows += changed as i64;
            if changed > 0 {
                so_far(rows);
            }
        }
        Ok(rows)
    }

    pub async fn preview_replay(&self, id: &SaleId, read_only: bool, preview: Preview) -> Result<Preview> {
        let statement = self.replay_statement()?;
        let rows = match statement.counting() {
            Some(query) => self.count(&query, &self.sale(id).await?).await.context(SETTING)?,
            None => {
                // Any other statement's preview writes, before it rolls back.
                ensure!(!read_only, sentence!("{action} is refused in read-only mode", action = "replay"));
                self.run_replay(id, false, |_| {}).await?
            }
        };
        Ok(preview.count(sentence!("rows to send again"), Some(rows), -rows).note_if(
            !statement.template.has(Placeholder::Sale),
            sentence!("The statement names no sale, so it covers all of them."),
        ))
    }

    pub async fn replay(&self, id: &SaleId, so_far: impl Fn(i64)) -> Result<i64> {
        self.run_replay(id, true, so_far).await
    }
}
