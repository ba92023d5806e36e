//! The feed of order changes, which is also their outbox to Kafka.

use anyhow::{Context, Result, ensure};

use super::{Ledger, orders};
use crate::{
    clients::sql::{CHUNK, Row, Session, args, sql},
    domain::stock::change::{BrokenFeed, Cursor, Logged, Page},
};

pub(super) const PER_ROW: usize = 1_000;
/// The `created_at` of a row that a recovery put back. Its first time is not known, so it matches any cursor's.
const LOGGED_AGAIN: i64 = 0;

async fn last_change(session: &mut Session, lock: &str) -> Result<i64> {
    session.one(sql(format!("SELECT last_change FROM stockroom_head WHERE id = 1 {lock}")), Row::int).await
}

impl Ledger {
    /// Reads up to `limit` changes after the cursor. Fails with `BrokenFeed` rather than skip any.
    pub async fn changes(&self, mut after: Cursor, limit: i64) -> Result<Page> {
        loop {
            match self.changes_straight(after, limit).await {
                Err(error) if error.is::<BrokenFeed>() => {
                    // If the ledger took writes after a rollback, a reader from before it has missed those changes.
                    let is_of_this_history = matches!(error.downcast_ref(), Some(BrokenFeed::Gap(_)));
                    let skipped =
                        self.skipped_to(after.seq).await?.filter(|(_, loss)| is_of_this_history || !loss.went_on);
                    let Some((end, _)) = skipped else { return Err(error) };
                    let beyond = Cursor { seq: self.end_of_gap(after.seq, end).await?, logged_at: None };
                    after = Some(beyond).filter(|beyond| *beyond != after).ok_or(error)?;
                }
                other => return other,
            }
        }
    }

    /// The number before the first change that the ledger has after `after`, or else `end`.
    async fn end_of_gap(&self, after: i64, end: i64) -> Result<i64> {
        let next = sql(
            "SELECT last_seq, body FROM stockroom_order_changes WHERE last_seq > ? AND last_seq <= ? ORDER BY last_seq LIMIT 1",
        );
        let read = |row: &mut Row| Ok(row.int()? - row.json::<Vec<Logged>>()?.len() as i64);
        Ok(self.database.first(next.bind(after).bind(end), read).await?.unwrap_or(end).max(after))
    }

    /// Visits the changes after `after`, in order.
    pub async fn each_change(&self, after: i64, mut visit: impl FnMut(i64, Logged) + Send) -> Result<()> {
        let query = sql("SELECT last_seq, body FROM stockroom_order_changes WHERE last_seq > ? ORDER BY last_seq");
        let read = |row: &mut Row| {
            let (last, logged) = (row.int()?, row.json::<Vec<Logged>>()?);
            (last + 1 - logged.len() as i64..).zip(logged).for_each(|(seq, change)| visit(seq, change));
            Ok(())
        };
        self.database.session().await?.each(query.bind(after), read).await
    }

    /// Puts lost changes back under their own numbers, for a recovery.
    pub async fn log_again(&self, changes: &[(i64, Logged)]) -> Result<()> {
        for some in changes.chunks(20 * PER_ROW) {
            let runs = some.chunk_by(|a, b| a.0 + 1 == b.0).flat_map(|run| run.chunks(PER_ROW));
            let row = |run: &[(i64, Logged)]| {
                let body = serde_json::to_string(&Vec::from_iter(run.iter().map(|(_, change)| change)))?;
                Ok(args![run[run.len() - 1].0, LOGGED_AGAIN, body])
            };
            let rows = runs.map(row).collect::<Result<_>>()?;
            let mut session = self.database.transaction().await?;
            session.insert("stockroom_order_changes (last_seq, created_at, body)", rows).await?;
            self.commit(session, Vec::new()).await?;
        }
        Ok(())
    }

    async fn changes_straight(&self, after: Cursor, limit: i64) -> Result<Page> {
        // Also fetch the cursor's own row, to validate it. Change numbers have no gaps, so a range limits the query.
        let query = sql(
            "SELECT last_seq, created_at, CASE WHEN last_seq > ? THEN body ELSE '[]' END FROM stockroom_order_changes \
            WHERE last_seq >= ? AND last_seq < ? ORDER BY last_seq",
        );
        let query = query.bind(after.seq).bind(after.seq).bind(after.seq + limit + PER_ROW as i64);
        let mut session = self.database.session().await?;
        let head = last_change(&mut session, "").await?;
        let rows = session.all(query, |row| Ok((row.int()?, row.int()?, row.bytes()?))).await?;
        drop(session);
        ensure!(after.seq <= head, BrokenFeed::Rewound);
        let mut page = Page { changes: Vec::new(), next: after };
        let own_row = rows.first().map(|row| row.1);
        for (last_seq, logged_at, body) in rows {
            let room = limit as usize - page.changes.len();
            if room == 0 {
                break;
            }
            let logged: Vec<Logged> = serde_json::from_slice(&body).context("the ledger holds an unreadable change")?;
            let first_seq = last_seq + 1 - logged.len() as i64;
            if first_seq > page.next.seq + 1 {
                break;
            }
            for (seq, change) in (first_seq..).zip(logged).filter(|(seq, _)| *seq > after.seq).take(room) {
                page.changes.push(change.numbered(seq));
                page.next = Cursor { seq, logged_at: Some(logged_at).filter(|at| *at != LOGGED_AGAIN) };
            }
        }
        ensure!(
            after.logged_at.is_none() || after.logged_at == own_row || own_row == Some(LOGGED_AGAIN),
            BrokenFeed::Rewound
        );
        ensure!(after.seq == head || !page.changes.is_empty(), BrokenFeed::Gap(after.seq));

        Ok(page)
    }

    pub async fn last_change(&self) -> Result<i64> {
        last_change(&mut self.database.session().await?, "").await
    }

    /// Returns the numbers of the last change published to Kafka and of the last change in the ledger.
    pub async fn published_changes(&self) -> Result<(i64, i64)> {
        let marks = "SELECT seq, last_change FROM stockroom_change_marks, stockroom_head WHERE mark = 'published'";
        self.database.session().await?.one(sql(marks), |row| Ok((row.int()?, row.int()?))).await
    }

    pub async fn mark_changes_published(&self, up_to: i64) -> Result<()> {
        let update = sql("UPDATE stockroom_change_marks SET seq = ? WHERE mark = 'published' AND seq < ?");
        self.database.execute(update.bind(up_to).bind(up_to)).await.map(drop)
    }

    /// Logs one change, with the current status, for each order older than the feed. It resumes if interrupted.
    pub async fn backfill_changes(&self) -> Result<()> {
        loop {
            let mut session = self.database.transaction().await?;
            // Lock the head row first, so that a concurrent change to one of these orders is logged after this one.
            last_change(&mut session, "{lock}").await?;
            let progress = sql("SELECT seq, order_id FROM stockroom_change_marks WHERE mark = 'backfill'");
            let (0, after) = session.one(progress, |row| Ok((row.int()?, row.text()?))).await? else {
                return session.commit().await;
            };
            let page = format!("{} WHERE order_id > ? ORDER BY order_id LIMIT {}", orders::SELECT, 5 * CHUNK);
            let page = session.all(sql(page).bind(after), orders::read).await?;
            let last = page.last().map_or("", |order| order.order_id.as_str());
            let update = sql("UPDATE stockroom_change_marks SET seq = ?, order_id = ? WHERE mark = 'backfill'");
            session.execute(update.bind(page.is_empty()).bind(last)).await?;
            self.commit(session, page.into_iter().map(Logged::of).collect()).await?;
        }
    }

    /// Fails unless `init` has brought the ledger all the way to this build's format.
    pub async fn check_format(&self) -> Result<i64> {
        let format = self.database.check_format().await?;
        let backfill = sql("SELECT seq FROM stockroom_change_marks WHERE mark = 'backfill'");
        let is_filled = self.database.first(backfill, Row::int).await? == Some(1);
        ensure!(is_filled, "the feed of changes lacks the ledger's earlier orders: run `stockroom init`");
        Ok(format)
    }
}
