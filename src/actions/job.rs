//! What an action is given to plan with, and to apply its plan with.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::{
    attached::AttachedStores,
    audit::{Author, Permit},
    domain::{
        ids::{OpId, SaleId},
        sale::Sale,
        stock::bucket::{Book, Slot},
        text::{language::tr, sentence::Sentence},
    },
    stores::{NativeStores, Stores, System},
};

const LEDGER_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Doing(String),
    /// So many sales of so many are through.
    Through(usize, usize),
}

pub type Progress<'a> = &'a (dyn Fn(Step) + Send + Sync);

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub stores: &'a Stores,
    pub op: &'a OpId,
    pub author: &'a Author,
    /// Not even a write that is rolled back is allowed.
    pub read_only: bool,
    pub ledger_is_down: bool,
}

impl Job<'_> {
    pub fn native(&self) -> Result<&NativeStores> {
        self.stores.native("it")
    }

    pub fn attached(&self) -> Result<&AttachedStores> {
        match &self.stores.system {
            System::Attached(attached) => Ok(attached),
            System::Native(_) => bail!("it was planned for an attached system, and this config has no [attach]"),
        }
    }
}

/// A job whose author is on record as having started it. It takes a `Permit`, so nothing is applied without one.
pub struct Run<'a> {
    job: Job<'a>,
    pub permit: &'a Permit,
    /// Why it cannot wait for a second person, if its author said so.
    pub emergency: Option<&'a str>,
    progress: Progress<'a>,
    so_far: Mutex<SoFar>,
    /// Its sale, if it is one part of a run on many.
    part: Option<&'a SaleId>,
    /// The parts share it, so that a stopped writer is waited for once.
    is_ledger_behind: Arc<AtomicBool>,
}

/// What a run has said of its effects.
#[derive(Default)]
pub struct SoFar {
    pub part: Option<Done>,
    pub covers_earlier_runs: bool,
}

impl<'a> Deref for Run<'a> {
    type Target = Job<'a>;

    fn deref(&self) -> &Job<'a> {
        &self.job
    }
}

impl<'a> Run<'a> {
    pub fn new(job: Job<'a>, permit: &'a Permit, emergency: Option<&'a str>, progress: Progress<'a>) -> Self {
        Self {
            job,
            permit,
            emergency,
            progress,
            so_far: Mutex::default(),
            part: None,
            is_ledger_behind: Arc::default(),
        }
    }

    pub(super) fn for_sale<'b>(&'b self, sale: &'b SaleId) -> Run<'b> {
        Run {
            part: Some(sale),
            is_ledger_behind: self.is_ledger_behind.clone(),
            ..Run::new(self.job, self.permit, self.emergency, &|_| {})
        }
    }

    /// Tells it from every other run, and from the other parts of its own.
    pub fn key(&self) -> String {
        self.part.map_or(self.op.to_string(), |sale| hex::encode(Sha256::digest(format!("{}\0{sale}", self.op))))
    }

    pub fn is_through(&self, sales: usize, of: usize) {
        (self.progress)(Step::Through(sales, of));
    }

    /// Tells whoever is waiting what it is doing.
    pub fn say(&self, step: String) {
        (self.progress)(Step::Doing(step));
    }

    /// What has taken effect by now. If the rest fails, this is the partial outcome.
    pub fn reached(&self, part: impl Into<Done>) {
        self.so_far.lock().part = Some(part.into());
    }

    /// It has found out what any run that was cut off did. Until it has, an error leaves that in doubt.
    pub fn accounts_for_earlier_runs(&self) {
        self.so_far.lock().covers_earlier_runs = true;
    }

    pub(super) fn so_far(self) -> SoFar {
        self.so_far.into_inner()
    }

    /// Waits a moment for the ledger to have all that Redis has journaled so far. Returns whether it does.
    pub async fn persisted(&self, stores: &NativeStores, sale: &Sale) -> bool {
        self.say(tr!("waiting for the ledger"));
        let Ok((slots, _)) = stores.arbiter.read_sale(sale).await else { return false };
        let has_all =
            |(slot, book): (&Slot, &Book)| slot.matching(book).is_none_or(|state| book.seen.persisted() >= state.seq);
        let started = Instant::now();
        loop {
            if stores.ledger.sale(&sale.id).await.is_ok_and(|ledger| slots.iter().zip(&ledger.books).all(has_all)) {
                return true;
            }
            if self.is_ledger_behind.fetch_or(started.elapsed() >= LEDGER_PATIENCE, Ordering::Relaxed) {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(40)).await;
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Done {
    #[serde(serialize_with = "in_english")]
    pub summary: Sentence,
    pub result: Value,
}

fn in_english<S: Serializer>(sentence: &Sentence, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&sentence.english())
}

impl Done {
    /// `result` is for programs, and for the action's own undo.
    pub fn with(summary: Sentence, result: impl Serialize) -> Self {
        Self { summary, result: json!(result) }
    }
}

impl From<Sentence> for Done {
    fn from(summary: Sentence) -> Self {
        Self { summary, result: Value::Null }
    }
}
