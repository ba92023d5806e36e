//! What an action is: a plan with its preview, and a way to apply that plan that is safe to repeat.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    audit::{Author, Operation},
    domain::{
        BucketNo,
        ids::{OpId, SaleId},
        sale::Sale,
        stock::bucket::{Book, Slot},
        text,
        text::language::tr,
    },
    foreign::Foreign,
    stores::Stores,
};

pub trait Action: Sync + DeserializeOwned {
    const NAME: &str;
    /// Whether it may go ahead while the ledger is down, its audit record spooled.
    const URGENT: bool = false;
    /// Whether it works on a system that someone else wrote.
    const ATTACHED: bool = false;
    /// Stored with the intent, so that a repeat carries out the same plan.
    type Plan: Serialize + DeserializeOwned + Send;

    fn sale(&self) -> Option<&SaleId>;
    fn plan(&self, job: &Job<'_>) -> impl Future<Output = Result<(Self::Plan, Preview)>> + Send;
    fn apply(&self, plan: Self::Plan, job: &Job<'_>) -> impl Future<Output = Result<Done>> + Send;
}

/// The action stopped halfway, and has neither failed nor succeeded.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InDoubt(pub String);

pub struct Job<'a> {
    pub stores: &'a Stores,
    pub op: &'a OpId,
    pub author: &'a Author,
    pub read_only: bool,
    pub ledger_is_down: bool,
    pub progress: &'a (dyn Fn(String) + Send + Sync),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    pub title: String,
    pub changes: Vec<Change>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub what: String,
    pub before: String,
    pub after: String,
}

const BUCKETS_LISTED: usize = 8;

impl Preview {
    /// As the operator saw it.
    pub fn stored(operation: &Operation) -> Self {
        Self::deserialize(&operation.detail["preview"]).unwrap_or_default()
    }

    pub fn new(title: String) -> Self {
        Self { title, ..Self::default() }
    }

    pub fn change(mut self, what: String, before: String, after: String) -> Self {
        self.changes.push(Change { what, before, after });
        self
    }

    pub fn count(self, what: String, before: Option<i64>, by: i64) -> Self {
        self.change(what, text::figure(before), text::figure(before.map(|before| before + by)))
    }

    /// Each bucket's stock and what is added to it.
    pub fn buckets(mut self, changes: impl Iterator<Item = (BucketNo, Option<i64>, i64)>) -> Self {
        let mut changes = changes.fuse();
        for (bucket, before, by) in changes.by_ref().take(BUCKETS_LISTED) {
            self = self.count(tr!("bucket {bucket}", bucket), before, by);
        }
        let n = changes.count();
        self.note_if(n > 0, tr!("More buckets change: {n}.", n))
    }

    pub fn note_if(mut self, applies: bool, note: String) -> Self {
        self.notes.extend(applies.then_some(note));
        self
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Done {
    pub summary: String,
    pub result: Value,
}

impl From<String> for Done {
    fn from(summary: String) -> Self {
        Self { summary, result: Value::Null }
    }
}

pub fn check_bucket(id: &SaleId, buckets: BucketNo, bucket: Option<BucketNo>) -> Result<()> {
    let last = buckets - 1;
    ensure!(bucket <= Some(last), tr!("sale {id} has only the buckets 0 to {last}", id, last));
    Ok(())
}

impl Job<'_> {
    pub fn foreign(&self) -> Result<&Foreign> {
        self.stores.foreign.as_deref().context("the config has no [attach] table")
    }

    /// Waits a moment for the ledger to have all that Redis has journaled so far. Returns whether it does.
    pub async fn persisted(&self, sale: &Sale) -> bool {
        (self.progress)(tr!("waiting for the ledger"));
        let Ok((slots, _)) = self.stores.arbiter.read_sale(sale).await else { return false };
        let has_all =
            |(slot, book): (&Slot, &Book)| slot.matching(book).is_none_or(|state| book.seen.persisted() >= state.seq);
        let started = Instant::now();
        while started.elapsed() < Duration::from_secs(3) {
            if self.stores.ledger.sale(&sale.id).await.is_ok_and(|ledger| slots.iter().zip(&ledger.books).all(has_all))
            {
                return true;
            }
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
        false
    }
}
