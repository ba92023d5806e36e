//! Redis's copy of the end of the audit log, and the spool for machines that cannot write their own.

use std::collections::HashMap;

use anyhow::Result;
use async_trait::async_trait;
use redis::cmd;
use serde::{Deserialize, Serialize};

use super::SaleRedis;
use crate::{
    domain::limits,
    records::audit::{Checkpoint, Record, SharedSpool},
};

/// Each member is a record as compressed JSON, which holds its format version. The score is its number.
const RECORDS: &str = "{deployment}:audit";
const COPIED_TO: &str = "{deployment}:audit-copied";
const SPOOL: &str = "spool";
const RECORDS_PER_PAGE: usize = 200;

/// The last record that was copied, and the ledger's generation at that time.
#[derive(Serialize, Deserialize)]
pub struct CopiedTo {
    pub generation: i64,
    pub last: Checkpoint,
}

impl SaleRedis {
    pub async fn audit_copied_to(&self) -> Result<Option<CopiedTo>> {
        let stored: Option<Vec<u8>> = self.link.query(cmd("GET").arg(self.named(COPIED_TO))).await?;
        Ok(stored.and_then(|stored| serde_json::from_slice(&stored).ok()))
    }

    pub async fn copy_audit_records(&self, records: &[Record], generation: i64) -> Result<()> {
        let Some(last) = records.last() else { return Ok(()) };
        let mut add = cmd("ZADD").arg(self.named(RECORDS)).take();
        for record in records {
            add.arg(record.seq).arg(zstd::encode_all(serde_json::to_vec(record)?.as_slice(), 1)?);
        }
        self.link.query::<()>(&add).await?;
        let copied_to = CopiedTo { generation, last: Checkpoint { seq: last.seq, hash: last.hash.clone() } };
        let mark = cmd("SET").arg(self.named(COPIED_TO)).arg(serde_json::to_string(&copied_to)?).take();
        let trim = cmd("ZREMRANGEBYRANK").arg(self.named(RECORDS)).arg(0).arg(-limits::AUDIT_RECORDS_COPIED - 1).take();
        self.link.batch(vec![mark, trim]).await?.into_iter().try_for_each(|answer| Ok(answer.map(drop)?))
    }

    /// The copies after record `seq`, in order. One that cannot be read is left out.
    pub async fn audit_records_after(&self, mut seq: i64) -> Result<Vec<Record>> {
        let mut records: Vec<Record> = Vec::new();
        loop {
            let mut range = cmd("ZRANGE");
            range.arg(self.named(RECORDS)).arg(seq + 1).arg(&["+inf", "BYSCORE", "LIMIT", "0"]).arg(RECORDS_PER_PAGE);
            let page: Vec<Vec<u8>> = self.link.query(&range).await?;
            let read = |stored: &Vec<u8>| serde_json::from_slice(&zstd::decode_all(stored.as_slice()).ok()?).ok();
            records.extend(page.iter().filter_map(read));
            match records.last().filter(|last| last.seq > seq) {
                Some(last) => seq = last.seq,
                None => break,
            }
        }
        records.dedup();
        Ok(records)
    }

    pub async fn remove_audit_copy(&self) -> Result<()> {
        self.link.query(cmd("UNLINK").arg(self.named(RECORDS)).arg(self.named(COPIED_TO))).await
    }
}

#[async_trait]
impl SharedSpool for SaleRedis {
    async fn put(&self, name: &str, attempt: &[u8]) -> Result<()> {
        self.link.query(cmd("HSET").arg(self.named(SPOOL)).arg(name).arg(attempt)).await
    }

    async fn all(&self) -> Result<HashMap<String, Vec<u8>>> {
        self.link.query(cmd("HGETALL").arg(self.named(SPOOL))).await
    }

    async fn take_out(&self, name: &str) -> Result<()> {
        self.link.query(cmd("HDEL").arg(self.named(SPOOL)).arg(name)).await
    }
}
