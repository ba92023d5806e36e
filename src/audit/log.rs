//! The log in its database: reading it, and appending under the lock on its head.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    author::Author,
    chain::{Checkpoint, Draft, Event, FORMAT_VERSION, Record},
    operation::{Heading, Operation, Outcome, fold},
    warden::{
        Forbidden, {self},
    },
};
use crate::{
    domain::{
        accountability::team::{TEAM_ACTIONS, Team},
        ids::OpId,
    },
    sql::{Database, Row, Session, Sql, args, sql},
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

pub(super) fn read(row: &mut Row) -> Result<Record> {
    let seq = row.int()?;
    let version = row.int()?;
    let intent = row.int()?;
    let at = row.int()?;
    let operator = row.text()?;
    let action = row.text()?;
    let sale = row.text()?;
    let op_id = row.text()?;
    let reason = row.text()?;
    let outcome = row.text()?;
    let detail = row.text()?;
    let anchor = row.text()?;
    let signature = row.text()?;
    let draft = Draft { operator, action, sale, op_id, reason, outcome, detail, anchor, signature };
    Ok(Record { seq, version, intent, at, draft, prev_hash: row.text()?, hash: row.text()? })
}

async fn insert(session: &mut Session, record: &Record) -> Result<()> {
    let &Record { seq, version, intent, at, .. } = record;
    let draft = &record.draft;
    let mut row = args![seq, version, intent, at, &draft.operator, &draft.action, &draft.sale, &draft.op_id];
    row.extend(args![&draft.reason, &draft.outcome, &draft.detail, &draft.anchor, &draft.signature]);
    row.extend(args![&record.prev_hash, &record.hash]);
    session.insert(concat!("stockroom_audit (", columns!(), ")"), vec![row]).await?;
    let head = sql("UPDATE stockroom_audit_head SET seq = ?, hash = ? WHERE id = 1");
    session.execute(head.bind(seq).bind(&record.hash)).await.map(drop)
}

pub(super) async fn head(session: &mut Session, lock: &str) -> Result<Checkpoint> {
    let query = sql(format!("SELECT seq, hash FROM stockroom_audit_head WHERE id = 1 {lock}"));
    session.one(query, |row| Ok(Checkpoint { seq: row.int()?, hash: row.text()? })).await
}

fn with_id(op_id: &str) -> Sql {
    sql(format!("{SELECT} WHERE op_id = ? AND outcome <> 'refused' ORDER BY seq")).bind(op_id)
}

/// It trusts the records as they stand. `verify` is what checks them.
async fn team(session: &mut Session) -> Result<Team> {
    let changes = sql(format!("{SELECT} WHERE action IN (..) AND outcome = 'done' ORDER BY seq")).among(TEAM_ACTIONS);
    let change = |team: Team, record: &Record| {
        team.after(&record.draft.action, &record.draft.details()["result"]).unwrap_or(team)
    };
    Ok(session.all(changes, read).await?.iter().fold(Team::default(), change))
}

fn forbidden(cause: anyhow::Error) -> Forbidden {
    Forbidden(format!("{cause:#}"))
}

impl Audit {
    pub async fn head(&self) -> Result<Checkpoint> {
        head(&mut self.database.session().await?, "").await
    }

    pub async fn team(&self) -> Result<Team> {
        team(&mut self.database.session().await?).await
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

    /// Operations after `seq` that are or may yet be carried out, in whole or in part, on one sale or on all.
    pub async fn changes_since(&self, seq: i64, sale: Option<&str>) -> Result<Vec<Operation>> {
        let query = sql(format!("{SELECT} WHERE intent > ? AND action <> 'reconcile' ORDER BY seq"));
        let mut later = self.operations(query.bind(seq)).await?;
        later.retain(|later| later.outcome != Outcome::Refused);
        later.retain(|later| sale.zip(later.heading.sale.as_deref()).is_none_or(|(ours, theirs)| ours == theirs));
        Ok(later)
    }

    /// Those whose last record is no outcome, and is too old for them to be still running.
    pub async fn restocks_in_doubt(&self) -> Result<i64> {
        let query =
            sql("SELECT COUNT(*) FROM stockroom_audit a WHERE a.action = 'restock' AND a.created_at < {now} - 2000 \
             AND a.outcome IN ('intent', 'approved', 'overridden', 'in_doubt') \
             AND NOT EXISTS (SELECT 1 FROM stockroom_audit b WHERE b.intent = a.intent AND b.seq > a.seq)");
        self.database.session().await?.one(query, Row::int).await
    }

    /// Signing happens before the lock is taken, so that a slow key holds up nobody else.
    async fn draft(&self, author: &Author, heading: &Heading, event: Event, detail: &Value) -> Result<Draft> {
        let anchor = if author.is_verified() { self.head().await?.to_string() } else { String::new() };
        author.draft(heading, event, detail, anchor).await
    }

    /// Appends a draft unless `stands` holds of its operation. Returns the operation, and whether it appended.
    async fn file_unless(&self, draft: Draft, stands: impl Fn(&Operation) -> bool) -> Result<(Operation, bool)> {
        let mut session = self.database.transaction().await?;
        let head = head(&mut session, "{lock}").await?;
        let team = team(&mut session).await?;
        let earlier = fold(&session.all(with_id(&draft.op_id), read).await?).pop();
        let at = session.now().await?;
        let opens = draft.event().is_some_and(Event::opens_operation);
        if let Some(earlier) = earlier.clone().filter(stands) {
            if opens {
                warden::may_ask(&team, &draft).map_err(forbidden)?;
            }
            return Ok((earlier.judged_at(at), false));
        }
        warden::judge(&team, earlier.as_ref(), &draft, at).map_err(forbidden)?;
        let seq = head.seq + 1;
        let mut earlier = earlier.filter(|_| !opens);
        let intent = earlier.as_ref().map_or(seq, |earlier| earlier.seq);
        let mut record =
            Record { seq, version: FORMAT_VERSION, intent, at, draft, prev_hash: head.hash, hash: String::new() };
        record.hash = record.digest();
        insert(&mut session, &record).await?;
        session.commit().await?;
        earlier.iter_mut().for_each(|operation| operation.follow(&record));
        Ok((earlier.unwrap_or_else(|| Operation::opened_by(&record)), true))
    }

    /// Returns the operation that holds the draft's id. An id gets one intent, and nothing follows `done`.
    pub async fn file(&self, draft: Draft) -> Result<Operation> {
        let event = draft.event();
        let stands = |earlier: &Operation| match event {
            Some(Event::Intent | Event::AwaitingApproval) => true,
            Some(Event::Done | Event::Failed) => earlier.outcome == Outcome::Done,
            _ => false,
        };
        Ok(self.file_unless(draft, stands).await?.0)
    }

    /// For what must be on record whoever did it.
    pub async fn file_even_unverified(&self, draft: Draft) -> Result<Operation> {
        match self.file(draft.clone()).await {
            Err(error) if error.is::<warden::Forbidden>() => self.file(draft.unverified()).await,
            other => other,
        }
    }

    pub async fn append(&self, author: &Author, heading: &Heading, event: Event, detail: &Value) -> Result<Operation> {
        self.file(self.draft(author, heading, event, detail).await?).await
    }

    /// Records that an operation has gone on to the step `to`, if it is still at `from`.
    pub async fn advance(&self, author: &Author, op_id: &OpId, from: &str, to: &str) -> Result<bool> {
        let Some(operation) = self.find(op_id).await? else { return Ok(false) };
        let draft =
            self.draft(author, &operation.heading, Event::InDoubt, &json!({ "step": to, "summary": "" })).await?;
        Ok(self.file_unless(draft, |found| found.step() != from || found.outcome == Outcome::Done).await?.1)
    }
}
