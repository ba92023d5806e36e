//! Reads the log in its database.

use anyhow::Result;

use super::{
    admission::{self, Rulebook},
    chain::{Checkpoint, Draft, Record},
    entry::Entry,
    operation::{Operation, fold},
};
use crate::{
    clients::sql::{Database, Row, Session, Sql, sql},
    domain::{
        Millis, Units,
        accountability::{
            approval::Thresholds,
            lifecycle::Outcome,
            team::{RECOVER, TEAM_ACTIONS, Team, TeamChange},
            terms::Trigger,
        },
        ids::{OpId, SaleId},
        limits,
    },
};

#[derive(Clone)]
pub struct Audit {
    pub database: Database,
}

macro_rules! columns {
    () => {
        "seq, version, intent, created_at, operator, action, sale_id, op_id, reason, outcome, detail, anchor, \
         signature, prev_hash, hash"
    };
}
pub(super) const SELECT: &str = concat!("SELECT ", columns!(), " FROM stockroom_audit");
pub(super) const INTO: &str = concat!("stockroom_audit (", columns!(), ", units)");
/// The `units` of a record for which they are unknown. It is above every threshold.
pub(super) const ANY_UNITS: Units = limits::UNITS + 1;

pub(super) fn read(row: &mut Row) -> Result<Record> {
    Ok(Record {
        seq: row.at("seq")?.int()?,
        version: row.at("version")?.int()?,
        intent: row.at("intent")?.int()?,
        at: row.at("created_at")?.int()?,
        draft: Draft {
            operator: row.at("operator")?.text()?,
            action: row.at("action")?.text()?,
            sale: row.at("sale_id")?.text()?,
            op_id: row.at("op_id")?.text()?,
            reason: row.at("reason")?.text()?,
            outcome: row.at("outcome")?.text()?,
            detail: row.at("detail")?.text()?,
            anchor: row.at("anchor")?.text()?,
            signature: row.at("signature")?.text()?,
        },
        prev_hash: row.at("prev_hash")?.text()?,
        hash: row.at("hash")?.text()?,
    })
}

pub(super) async fn head(session: &mut Session, lock: &str) -> Result<Checkpoint> {
    let query = sql(format!("SELECT seq, hash FROM stockroom_audit_head WHERE id = 1 {lock}"));
    session.one(query, |row| Ok(Checkpoint { seq: row.at("seq")?.int()?, hash: row.at("hash")?.text()? })).await
}

pub(super) fn with_id(op_id: &str) -> Sql {
    sql(format!("{SELECT} WHERE op_id = ? AND outcome <> 'refused' ORDER BY seq")).bind(op_id)
}

/// Builds the team from the log without checking the records. `verify` checks them.
pub(super) async fn team(session: &mut Session) -> Result<Team> {
    let query =
        sql(format!("{SELECT} WHERE action IN (..) AND (outcome = 'done' OR action = '{RECOVER}') ORDER BY seq"));
    let mut team = Team::default();
    for record in session.all(query.among(TEAM_ACTIONS.into_iter().chain([RECOVER])), read).await? {
        let Ok(Entry { detail, .. }) = Entry::read(&record.draft) else { continue };
        team.in_doubt |= detail.plan()["doubts_team"] == true;
        if let Ok(Some(change)) = TeamChange::stored(&record.draft.action, detail.result()) {
            team = team.after(change).unwrap_or(team);
        }
    }
    Ok(team)
}

/// Asks what `operator` did without approval in the window before `now`, in other operations than `op_id`.
pub struct UnapprovedWork<'a> {
    pub operator: &'a str,
    pub op_id: &'a str,
    pub now: Millis,
    pub thresholds: &'a Thresholds,
    /// Those of the operation that is being judged.
    pub triggers: &'a [Trigger],
}

/// Returns nothing if all the units of the window together cannot take the operation above a threshold.
pub(super) async fn unapproved(
    session: &mut Session,
    work: UnapprovedWork<'_>,
    rulebook: Rulebook,
) -> Result<Vec<Trigger>> {
    let Some(room) = work.thresholds.room_after(work.triggers) else { return Ok(Vec::new()) };
    let since = work.now - work.thresholds.window_ms;
    let moved = sql("SELECT CAST(COALESCE(SUM(units), 0) AS {int}) FROM stockroom_audit WHERE created_at > ?");
    if session.one(moved.bind(since), Row::int).await? <= room {
        return Ok(Vec::new());
    }
    let theirs =
        "SELECT intent FROM stockroom_audit WHERE created_at > ? AND units > 0 AND operator = ? AND op_id <> ?";
    let query = sql(format!("{SELECT} WHERE intent IN ({theirs}) ORDER BY seq"));
    let records = session.all(query.bind(since).bind(work.operator).bind(work.op_id), read).await?;
    Ok(admission::unapproved(fold(&records).iter(), work.operator, since, rulebook))
}

impl Audit {
    pub async fn head(&self) -> Result<Checkpoint> {
        head(&mut self.database.session().await?, "").await
    }

    pub async fn team(&self) -> Result<Team> {
        team(&mut self.database.session().await?).await
    }

    pub async fn unapproved(&self, work: UnapprovedWork<'_>, rulebook: Rulebook) -> Result<Vec<Trigger>> {
        unapproved(&mut self.database.session().await?, work, rulebook).await
    }

    async fn operations(&self, query: Sql) -> Result<Vec<Operation>> {
        let mut session = self.database.session().await?;
        let operations = fold(&session.all(query, read).await?);
        if operations.iter().all(|operation| operation.outcome != Outcome::AwaitingApproval) {
            return Ok(operations);
        }
        let now = session.now().await?;
        Ok(operations.into_iter().map(|operation| operation.judged_at(now)).collect())
    }

    pub async fn find(&self, op_id: &OpId) -> Result<Option<Operation>> {
        Ok(self.operations(with_id(op_id.as_str())).await?.pop())
    }

    pub async fn operation(&self, seq: i64) -> Result<Option<Operation>> {
        Ok(self.operations(sql(format!("{SELECT} WHERE intent = ? ORDER BY seq")).bind(seq)).await?.pop())
    }

    /// The latest `limit` operations, or all of them, oldest first.
    pub async fn list(&self, limit: Option<u32>) -> Result<Vec<Operation>> {
        let mut first = 0;
        if let Some(limit) = limit {
            let oldest = sql("SELECT seq FROM stockroom_audit WHERE intent = seq ORDER BY seq DESC LIMIT 1 OFFSET ?");
            first = self.database.first(oldest.bind(limit.saturating_sub(1)), Row::int).await?.unwrap_or(0);
        }
        self.operations(sql(format!("{SELECT} WHERE seq >= ? ORDER BY seq")).bind(first)).await
    }

    /// The operations of these actions that were opened after record `seq`, and not refused.
    pub async fn since(&self, seq: i64, actions: &[&str]) -> Result<Vec<Operation>> {
        let query = sql(format!("{SELECT} WHERE intent > ? AND action IN (..) ORDER BY seq"));
        let mut later = self.operations(query.bind(seq).among(actions.iter().copied())).await?;
        later.retain(|later| later.outcome != Outcome::Refused);
        Ok(later)
    }

    /// The last operations of an action that were not refused, oldest first.
    pub async fn latest(&self, action: &str, limit: u32) -> Result<Vec<Operation>> {
        let opened = sql("SELECT seq FROM stockroom_audit WHERE action = ? AND intent = seq ORDER BY seq DESC LIMIT ?");
        let first = self.database.all(opened.bind(action).bind(limit), Row::int).await?.pop();
        self.since(first.unwrap_or(i64::MAX) - 1, &[action]).await
    }

    /// The operations that have a record after `seq`, oldest first.
    pub async fn changed_after(&self, seq: i64) -> Result<Vec<Operation>> {
        let changed = "SELECT intent FROM stockroom_audit WHERE seq > ?";
        self.operations(sql(format!("{SELECT} WHERE intent IN ({changed}) ORDER BY seq")).bind(seq)).await
    }

    /// The last record's number, and the sales named by records after `seq`. `None` means any sale.
    pub async fn sales_named_after(&self, seq: Option<i64>) -> Result<(i64, Option<Vec<SaleId>>)> {
        let head = self.head().await?.seq;
        let sales = match seq.map(|seq| (seq, head - seq)) {
            Some((_, 0)) => Some(Vec::new()),
            Some((seq, 1..=1_000)) => {
                let query = sql("SELECT DISTINCT sale_id FROM stockroom_audit WHERE seq > ?").bind(seq);
                self.database.all(query, |row| Ok(row.text()?.parse().ok())).await?.into_iter().collect()
            }
            _ => None,
        };
        Ok((head, sales))
    }

    /// How many operations of these actions have no outcome, and are too old to be still running.
    pub async fn count_in_doubt(&self, actions: &[&str]) -> Result<i64> {
        let query =
            sql("SELECT COUNT(*) FROM stockroom_audit a WHERE a.action IN (..) AND a.created_at < {now} - 2000 \
             AND a.outcome IN ('intent', 'approved', 'overridden', 'in_doubt') \
             AND NOT EXISTS (SELECT 1 FROM stockroom_audit b WHERE b.intent = a.intent AND b.seq > a.seq)");
        self.database.session().await?.one(query.among(actions.iter().copied()), Row::int).await
    }
}
