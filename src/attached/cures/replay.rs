//! Sends lost orders' messages again, and runs the team's statement that does so for their outbox.

use std::{collections::HashSet, time::Instant};

use anyhow::{Context, Result, ensure};

use super::MOST_BUYERS;
use crate::{
    attached::{
        AttachedStores,
        figures::{Figures, Listed},
        orders::{
            Exact,
            journal::{Open, Position},
        },
        queues::message::Range,
    },
    config::{statement::Statement, template::Placeholder},
    domain::{
        Units,
        accountability::preview::Preview,
        ids::SaleId,
        snapshot::Backlog,
        text,
        text::sentence::{Sentence, sentence},
    },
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
    /// Why lost orders were not sent.
    #[serde(skip)]
    pub held_back: Option<Sentence>,
}

impl Resent {
    pub fn is_nothing(&self) -> bool {
        self.rows + self.messages == 0 && self.held_back.is_none()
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
        let (buyers, held_back) = self.may_resend(&sale, &lost).await?;
        let gone = lost.unsent().len() as i64;
        let preview = preview
            .count(sentence!("lost orders"), Some(all as i64), -(buyers.len() as i64))
            .note_if(
                !buyers.is_empty(),
                sentence!("The messages of these buyers are sent again: {buyers}.", buyers = text::some_of(&buyers)),
            )
            .note_if(
                !buyers.is_empty(),
                sentence!("Each is held back if it has a row by then, or a message on its way."),
            )
            .note_if(
                gone > 0,
                sentence!(
                    "Lost orders whose messages the queue has deleted: {n}. Run repair to free them.",
                    n = text::count(gone)
                ),
            );
        Ok((buyers, held_back.into_iter().fold(preview, Preview::note)))
    }

    /// The buyers whose messages can be sent with no fear of a second copy or an oversell, and why the others cannot.
    async fn may_resend(&self, sale: &Listed, lost: &Exact) -> Result<(Vec<String>, Option<Sentence>)> {
        let lost_units: Units = lost.resendable().map(|(_, units)| units).sum();
        if lost_units == 0 {
            return Ok((Vec::new(), None));
        }
        let sql = self.in_sql(sale).await?;
        let figures = Figures { redis: None, sql: Some(&sql), queues: &[] };
        // A lost order is older than the grace, and so is its row in the outbox, if it has one.
        let is_clear =
            |outbox: Backlog| outbox.pending == Some(0) || outbox.oldest_ms.is_some_and(|oldest| oldest < self.grace());
        if (self.config.outbox.pending.is_some() && !figures.outbox().is_some_and(is_clear))
            || self.unfollowed_backlog().await? > 0
        {
            let why = sentence!(
                "Lost orders may be waiting in the outbox, or in a queue that has no `order`. Run replay again once that is empty."
            );
            return Ok((Vec::new(), Some(why)));
        }
        // What Redis has sold beyond the ledger's stock has gone to other buyers.
        let sold_again = self.excess_now(sale).await?.map_or(0, |(excess, stock)| (excess - stock.max(0)).max(0));
        let mut room = figures.sample().ledger_left().unwrap_or(Units::MAX).min(lost_units - sold_again);
        let fits = |(_, units): &(&str, Units)| {
            room -= units;
            room >= 0
        };
        let buyers: Vec<String> =
            lost.resendable().take(MOST_BUYERS).take_while(fits).map(|(buyer, _)| buyer.into()).collect();
        let why = match room {
            ..0 => Some(sentence!("The ledger has no stock for some lost orders. Restock first.")),
            _ => (buyers.len() < lost.resendable().count()).then(|| sentence!("Run replay again for the others.")),
        };
        Ok((buyers, why))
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
        if self.resends_messages() {
            let lost = self.lost_orders(&sale).await?;
            let (mut still_lost, held_back) = self.may_resend(&sale, &lost).await?;
            still_lost.retain(|buyer| buyers.binary_search(buyer).is_ok());
            let still_lost: Vec<&str> = still_lost.iter().map(String::as_str).collect();
            let lost = lost.outstanding.unwrap_or_default().lost;
            resent.held_back = held_back;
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
