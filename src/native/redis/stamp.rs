//! Redis's copy of the deployment's stamp, and of the ledger's latest changes.

use std::collections::HashMap;

use anyhow::{Context, Result};
use redis::cmd;

use super::{SaleRedis, scripts};
use crate::domain::{
    deployment::{Identity, Mark, Stamp},
    format,
    stock::change::{FORMAT_VERSION, Mirrored},
};

const STAMP: &str = "{deployment}:stamp";
const CHANGES: &str = "{deployment}:changes";
/// The number of published changes kept in Redis. The latest must stay, to show that Redis has lost none.
const PUBLISHED_CHANGES_KEPT: i64 = 1_000;
const TRANSACTIONS_PER_PAGE: usize = 16;

fn read(mut fields: HashMap<String, String>) -> Option<Stamp> {
    if let Some(later) = Stamp::of_later_format(fields.get("v")?.parse().ok()?) {
        return Some(later);
    }
    let deployment = Identity { id: fields.remove("id")?, name: fields.remove("name")? };
    let hash = fields.remove("hash")?;
    let number = |name: &str| fields.get(name)?.parse::<i64>().ok();
    let mark = Mark {
        generation: number("generation")?,
        commits: number("commits")?,
        change: number("change")?,
        logged_at: number("logged_at")?,
        record: number("record")?,
        hash,
    };
    Some(Stamp { v: number("v")?.try_into().ok()?, deployment, mark })
}

impl SaleRedis {
    pub async fn stamp(&self) -> Result<Option<Stamp>> {
        let key = self.named(STAMP);
        let fields: HashMap<String, String> = self.link.query(cmd("HGETALL").arg(&key)).await?;
        (!fields.is_empty()).then(|| read(fields).with_context(|| format!("{key} was edited: delete it"))).transpose()
    }

    /// `changes` are each transaction's last number and `Mirrored`. Returns false if Redis is another deployment's.
    pub async fn put_stamp(
        &self,
        Stamp { deployment, mark, .. }: &Stamp,
        changes: &[(i64, impl AsRef<str>)],
    ) -> Result<bool> {
        let mut call = scripts::STAMP.key(self.named(STAMP));
        call.key(self.named(CHANGES)).arg(&deployment.id).arg(&deployment.name);
        call.arg(&[mark.generation, mark.commits, mark.change, mark.logged_at, mark.record]).arg(&mark.hash);
        for (last, mirrored) in changes {
            call.arg(last).arg(mirrored.as_ref());
        }
        self.link.run(&call).await
    }

    pub async fn remove_stamp(&self) -> Result<()> {
        self.link.query(cmd("UNLINK").arg(self.named(STAMP)).arg(self.named(CHANGES))).await
    }

    /// A page of the transactions that end at change `from` or later, without the first `skipped`. An unreadable one is `None`.
    pub async fn mirrored(&self, from: i64, skipped: usize) -> Result<Vec<Option<Mirrored>>> {
        let mut range = cmd("ZRANGE");
        range
            .arg(self.named(CHANGES))
            .arg(from)
            .arg(&["+inf", "BYSCORE", "LIMIT"])
            .arg(skipped)
            .arg(TRANSACTIONS_PER_PAGE);
        let rows: Vec<Vec<u8>> = self.link.query(&range).await?;
        rows.iter().try_for_each(|row| format::check_json("an order change in Redis", row, FORMAT_VERSION))?;
        Ok(rows.iter().map(|row| serde_json::from_slice(row).ok()).collect())
    }

    pub async fn trim_mirrored(&self, published: i64) -> Result<()> {
        let below = published - PUBLISHED_CHANGES_KEPT;
        self.link.query(cmd("ZREMRANGEBYSCORE").arg(self.named(CHANGES)).arg("-inf").arg(below)).await
    }
}
