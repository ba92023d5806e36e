//! The audit log: append-only and hash-chained. An action writes its intent, then its outcome.

mod chain;
mod spool;

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::chain::Record;
pub use self::{chain::Verification, spool::Spool};
use crate::{
    domain::{ids::OpId, text},
    sql::{Database, Row, Session, args, sql},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Done,
    Failed,
    Refused,
    /// An intent that no outcome has answered.
    InDoubt,
}

/// Who asks for what, and why.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heading {
    pub operator: String,
    pub action: String,
    pub sale: Option<String>,
    pub op_id: String,
    pub reason: String,
}

/// An intent or a refusal, with its latest outcome.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Operation {
    pub seq: i64,
    pub at: DateTime<Utc>,
    #[serde(flatten)]
    pub heading: Heading,
    pub outcome: Outcome,
    /// The request and its plan, and once there is an outcome, its summary.
    pub detail: Value,
}

impl Operation {
    /// How far it got, for an action that records that.
    pub fn step(&self) -> &str {
        self.detail["step"].as_str().unwrap_or_default()
    }

    /// Empty while it is in doubt.
    pub fn summary(&self) -> &str {
        self.detail["summary"].as_str().unwrap_or_default()
    }
}

#[derive(Clone)]
pub struct Audit {
    pub database: Database,
}

macro_rules! columns {
    () => {
        "seq, version, intent, created_at, operator, action, sale_id, op_id, reason, outcome, detail, prev_hash, hash"
    };
}
const SELECT: &str = concat!("SELECT ", columns!(), " FROM stockroom_audit");
const INTENT: &str = "intent";

fn read(row: &mut Row) -> Result<Record> {
    let (seq, version, intent, at) = (row.int()?, row.int()?, row.int()?, row.int()?);
    let (operator, action, sale, op_id, reason) = (row.text()?, row.text()?, row.text()?, row.text()?, row.text()?);
    let (outcome, detail, prev_hash, hash) = (row.text()?, row.text()?, row.text()?, row.text()?);
    Ok(Record { seq, version, intent, at, operator, action, sale, op_id, reason, outcome, detail, prev_hash, hash })
}

/// Folds records, in order, into operations.
fn operations(records: Vec<Record>) -> Vec<Operation> {
    let mut operations: Vec<Operation> = Vec::new();
    for record in records {
        let outcome = record.outcome.parse().unwrap_or(Outcome::InDoubt);
        let detail: Value = serde_json::from_str(&record.detail).unwrap_or_default();
        if record.intent == record.seq {
            let Record { seq, at, operator, action, sale, op_id, reason, .. } = record;
            let heading = Heading { operator, action, sale: Some(sale).filter(|sale| !sale.is_empty()), op_id, reason };
            operations.push(Operation { seq, at: text::time(at), heading, outcome, detail });
        } else if let Ok(index) = operations.binary_search_by_key(&record.intent, |operation| operation.seq) {
            let operation = &mut operations[index];
            operation.outcome = outcome;
            if let (Value::Object(all), Value::Object(more)) = (&mut operation.detail, detail) {
                all.extend(more);
            }
        }
    }
    operations
}

async fn find(session: &mut Session, op_id: &str) -> Result<Option<Operation>> {
    let query = sql(format!("{SELECT} WHERE op_id = ? AND outcome <> 'refused' ORDER BY seq")).bind(op_id);
    Ok(operations(session.all(query, read).await?).pop())
}

/// The log, with its head locked.
struct Appender {
    session: Session,
    seq: i64,
    hash: String,
}

impl Appender {
    async fn append(mut self, heading: &Heading, intent: Option<i64>, outcome: &str, detail: &Value) -> Result<i64> {
        let Heading { operator, action, sale, op_id, reason } = heading.clone();
        let seq = self.seq + 1;
        let mut record = Record {
            seq,
            version: chain::FORMAT_VERSION,
            intent: intent.unwrap_or(seq),
            at: self.session.now().await?,
            operator,
            action,
            sale: sale.unwrap_or_default(),
            op_id,
            reason,
            outcome: outcome.into(),
            detail: detail.to_string(),
            prev_hash: self.hash,
            hash: String::new(),
        };
        record.hash = record.digest();
        let mut row = args![seq, record.version, record.intent, record.at, record.operator, record.action, record.sale];
        row.extend(args![record.op_id, record.reason, record.outcome, record.detail, record.prev_hash, &record.hash]);
        self.session.insert(concat!("stockroom_audit (", columns!(), ")"), vec![row]).await?;
        let head = sql("UPDATE stockroom_audit_head SET seq = ?, hash = ? WHERE id = 1");
        self.session.execute(head.bind(seq).bind(record.hash)).await?;
        self.session.commit().await?;
        Ok(seq)
    }
}

const HEAD: &str = "SELECT seq, hash FROM stockroom_audit_head WHERE id = 1";

fn read_head(row: &mut Row) -> Result<(i64, String)> {
    Ok((row.int()?, row.text()?))
}

impl Audit {
    async fn lock(&self) -> Result<Appender> {
        let mut session = self.database.transaction().await?;
        let (seq, hash) = session.one(sql(format!("{HEAD} {{lock}}")), read_head).await?;
        Ok(Appender { session, seq, hash })
    }

    /// The number of the last record.
    pub async fn head(&self) -> Result<i64> {
        Ok(self.database.session().await?.one(sql(HEAD), read_head).await?.0)
    }

    pub async fn find(&self, op_id: &OpId) -> Result<Option<Operation>> {
        find(&mut self.database.session().await?, op_id.as_str()).await
    }

    /// Records an intent, unless its operation id has one. Returns the operation that holds the id.
    pub async fn intend(&self, heading: &Heading, detail: Value) -> Result<Operation> {
        let mut log = self.lock().await?;
        if let Some(earlier) = find(&mut log.session, &heading.op_id).await? {
            return Ok(earlier);
        }
        let seq = log.append(heading, None, INTENT, &detail).await?;
        Ok(Operation { seq, at: Utc::now(), heading: heading.clone(), outcome: Outcome::InDoubt, detail })
    }

    /// Records an outcome, unless a concurrent run of the same operation has finished it.
    pub async fn conclude(&self, heading: &Heading, intent: i64, outcome: Outcome, detail: &Value) -> Result<()> {
        let mut log = self.lock().await?;
        if find(&mut log.session, &heading.op_id).await?.is_none_or(|earlier| earlier.outcome != Outcome::Done) {
            log.append(heading, Some(intent), outcome.into(), detail).await?;
        }
        Ok(())
    }

    /// Records that an operation has gone on to the step `to`, if it is still at `from`.
    pub async fn advance(&self, op_id: &OpId, from: &str, to: &str) -> Result<bool> {
        let mut log = self.lock().await?;
        let Some(operation) = find(&mut log.session, op_id.as_str()).await?.filter(|found| found.step() == from) else {
            return Ok(false);
        };
        let detail = serde_json::json!({ "step": to, "summary": "" });
        log.append(&operation.heading, Some(operation.seq), Outcome::InDoubt.into(), &detail).await.map(|_| true)
    }

    /// Those whose last record is no outcome, and is too old for them to be still running.
    pub async fn restocks_in_doubt(&self) -> Result<i64> {
        let query = sql(
            "SELECT COUNT(*) FROM stockroom_audit a WHERE a.action = 'restock' AND a.outcome IN ('intent', 'in_doubt') \
                         AND a.created_at < {now} - 2000 \
                         AND NOT EXISTS (SELECT 1 FROM stockroom_audit b WHERE b.intent = a.intent AND b.seq > a.seq)",
        );
        self.database.session().await?.one(query, Row::int).await
    }

    pub async fn refuse(&self, heading: &Heading, detail: &Value) -> Result<()> {
        self.lock().await?.append(heading, None, Outcome::Refused.into(), detail).await.map(drop)
    }

    /// The latest `limit` operations, or all of them, oldest first.
    pub async fn list(&self, limit: Option<u32>) -> Result<Vec<Operation>> {
        let mut session = self.database.session().await?;
        let mut first = 0;
        if let Some(limit) = limit {
            let oldest = sql("SELECT seq FROM stockroom_audit WHERE intent = seq ORDER BY seq DESC LIMIT 1 OFFSET ?");
            first = session.all(oldest.bind(limit.saturating_sub(1)), Row::int).await?.pop().unwrap_or(0);
        }
        Ok(operations(session.all(sql(format!("{SELECT} WHERE seq >= ? ORDER BY seq")).bind(first), read).await?))
    }

    pub async fn operation(&self, seq: i64) -> Result<Option<Operation>> {
        let query = sql(format!("{SELECT} WHERE intent = ? ORDER BY seq")).bind(seq);
        Ok(operations(self.database.all(query, read).await?).pop())
    }

    /// Operations after `seq` that were carried out, in whole or in part, on one sale or on all.
    pub async fn changes_since(&self, seq: i64, sale: Option<&str>) -> Result<Vec<Operation>> {
        let query =
            sql(format!("{SELECT} WHERE intent > ? AND outcome <> 'refused' AND action <> 'reconcile' ORDER BY seq"));
        let mut later = operations(self.database.all(query.bind(seq), read).await?);
        later.retain(|later| sale.zip(later.heading.sale.as_deref()).is_none_or(|(ours, theirs)| ours == theirs));
        Ok(later)
    }

    pub async fn verify(&self) -> Result<Verification> {
        let mut session = self.database.snapshot().await?;
        let (seq, hash) = session.all(sql(HEAD), read_head).await?.pop().unwrap_or_default();
        let mut walk = Verification::default();
        session.each(sql(format!("{SELECT} ORDER BY seq")), |row| read(row).map(|record| walk.follow(&record))).await?;
        Ok(walk.finish(seq, &hash))
    }
}
