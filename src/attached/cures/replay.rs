//! Sends lost orders' messages again, and runs the team's statement that does so for their outbox.

use std::{collections::HashSet, time::Instant};

use anyhow::{Context, Result, ensure};

use super::{MOST_BUYERS, listed};
use crate::{
    attached::{
        AttachedStores,
        figures::{Figures, Listed},
        orders::journal::{Open, Position},
        queues::message::Range,
    },
    config::{statement::Statement, template::Placeholder},
    domain::{Units, accountability::preview::Preview, ids::SaleId, text, text::sentence::sentence},
};

const SETTING: &str = "[attach.outbox] replay";

/// Their rows are looked for together, just before they are sent.
const AT_ONCE: usize = 100;

/// What a replay has done so far.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct Resent {
    /// Of the outbox.
    pub rows: i64,
    pub messages: i64,
}

impl Resent {
    pub fn is_nothing(&self) -> bool {
        self.rows + self.messages == 0
    }
}

impl AttachedStores {
    fn resends_messages(&self) -> bool {
        self.config.follows_messages() && self.config.ledger.placed.is_some()
    }

    /// Returns the rows that it changed, or would have. `so_far` is told after each shard that changed some.
    async fn replay_outbox(
        &self,
        statement: &Statement,
        sale: &Listed,
        commit: bool,
        so_far: impl Fn(i64),
    ) -> Result<i64> {
        let mut rows = 0;
        for (transaction, changed) in self.change(statement, sale, 0, 0).await.context(SETTING)? {
            transaction.end(commit).await?;
            rows += changed as i64;
            if changed > 0 {
                so_far(rows);
            }
        }
        Ok(rows)
    }

    async fn preview_outbox(
        &self,
        statement: &Statement,
        sale: &Listed,
        read_only: bool,
        preview: Preview,
    ) -> Result<Preview> {
        let rows = match statement.counting(self.dialect()) {
            Some(query) => self.count(&query, sale).await.context(SETTING)?,
            None => {
                // Any other statement's preview writes, before it rolls back.
                ensure!(!read_only, sentence!("{action} is refused in read-only mode", action = "replay"));
                self.replay_outbox(statement, sale, false, |_| {}).await?
            }
        };
        Ok(preview.count(sentence!("rows to send again"), Some(rows), -rows).note_if(
            !statement.has(Placeholder::Sale, self.dialect()),
            sentence!("The statement names no sale, so it covers all of them."),
        ))
    }

    /// The plan is the buyers whose messages are sent again.
    pub async fn plan_replay(
        &self,
        id: &SaleId,
        read_only: bool,
        mut preview: Preview,
    ) -> Result<(Vec<String>, Preview)> {
        ensure!(
            self.resends_messages() || self.config.outbox.replay.is_some(),
            sentence!(
                "this config cannot replay: set [attach.outbox] replay, or [attach.ledger] placed and a queue's order"
            )
        );
        let sale = self.sale(id).await?;
        if let Some(statement) = &self.config.outbox.replay {
            preview = self.preview_outbox(statement, &sale, read_only, preview).await?;
        }
        if !self.resends_messages() {
            return Ok((Vec::new(), preview));
        }
        let lost = self.lost_orders(&sale).await?;
        let all = lost.resendable().count();
        let sql = self.in_sql(&sale).await?;
        let mut room =
            Figures { redis: None, sql: Some(&sql), queues: &[] }.sample().ledger_left().unwrap_or(Units::MAX);
        let mut fits = |units: Units| {
            room -= units;
            room >= 0
        };
        let buyers: Vec<String> = lost
            .resendable()
            .take(MOST_BUYERS)
            .take_while(|(_, units)| fits(*units))
            .map(|(buyer, _)| buyer.into())
            .collect();
        let gone = lost.unsent().len() as i64;
        let preview = preview
            .count(sentence!("lost orders"), Some(all as i64), -(buyers.len() as i64))
            .note_if(
                !buyers.is_empty(),
                sentence!("The messages of these buyers are sent again: {buyers}.", buyers = listed(&buyers)),
            )
            .note_if(
                !buyers.is_empty(),
                sentence!("Each is held back if it has a row by then, or a message on its way."),
            )
            .note_if(room < 0, sentence!("The ledger has no stock for the others. Restock first."))
            .note_if(room >= 0 && all > buyers.len(), sentence!("Run replay again for the others."))
            .note_if(
                gone > 0,
                sentence!(
                    "Lost orders whose messages the queue has deleted: {n}. Run repair to free them.",
                    n = text::count(gone)
                ),
            );
        Ok((buyers, preview))
    }

    async fn resend(&self, position: &Position, open: &Open) -> Result<()> {
        let (_, fields, log) =
            self.logs().find(|(index, ..)| *index == position.queue).context("the queue is not followed")?;
        let range = Range { partition: position.partition.clone(), from: position.offset, to: position.offset.next() };
        let pages = log.fetch(&[range], 1).await?;
        let message = pages
            .iter()
            .flat_map(|page| &page.messages)
            .find(|message| message.order(fields).as_ref() == Some(&open.order));
        let message = message
            .with_context(|| sentence!("the queue no longer holds the message of {buyer}", buyer = open.order.buyer))?;
        log.resend(&position.partition, message).await
    }

    /// Of `buyers`, only those are sent who are still lost. No other replay may run beside it, until `deadline`.
    pub async fn replay(
        &self,
        id: &SaleId,
        buyers: &[String],
        deadline: Instant,
        so_far: impl Fn(&Resent) + Sync,
    ) -> Result<Resent> {
        let sale = self.sale(id).await?;
        let mut resent = Resent::default();
        if !buyers.is_empty() {
            let lost = self.lost_orders(&sale).await?.outstanding.unwrap_or_default().lost;
            let still_lost: Vec<&str> = buyers
                .iter()
                .map(String::as_str)
                .filter(|buyer| lost.get(*buyer).is_some_and(|(_, open)| !open.is_gone))
                .collect();
            for some in still_lost.chunks(AT_ONCE) {
                let placed: HashSet<&str> = self.rows_among(&sale, some).await?;
                for (position, open) in some.iter().filter(|buyer| !placed.contains(*buyer)).map(|buyer| &lost[*buyer])
                {
                    ensure!(Instant::now() < deadline, sentence!("its time ran out"));
                    self.resend(position, open).await?;
                    resent.messages += 1;
                    so_far(&resent);
                }
            }
        }
        if let Some(statement) = &self.config.outbox.replay {
            resent.rows =
                self.replay_outbox(statement, &sale, true, |rows| so_far(&Resent { rows, ..resent.clone() })).await?;
        }
        Ok(resent)
    }
}
