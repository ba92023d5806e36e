//! What an action hands to a system that carries it out: the stored plan, and a way to report progress and effects.

use std::sync::{Arc, atomic::AtomicBool};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    domain::{ids::OpId, text::sentence::Sentence},
    records::audit::Permit,
};

/// A plan as the audit log stores it. Only the kind of system that made it knows its type.
#[derive(Serialize, Deserialize)]
pub struct SystemPlan(Value);

impl SystemPlan {
    pub fn of(plan: impl Serialize) -> Self {
        Self(json!(plan))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.0).ok().context("it was planned for another kind of system than this config describes")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Doing(String),
    /// The number of sales finished, and the total number.
    Through(usize, usize),
}

pub type Progress<'a> = &'a (dyn Fn(Step) + Send + Sync);

/// One run of a plan. It takes a `Permit`, so nothing is applied without an audit record.
pub struct Work<'a> {
    pub op: &'a OpId,
    pub permit: &'a Permit,
    pub ledger_is_down: bool,
    /// The parts of a run on many sales share this, so that a stopped writer is waited for only once.
    pub is_ledger_behind: Arc<AtomicBool>,
    progress: Progress<'a>,
    so_far: Mutex<SoFar>,
}

/// The effects that a run has reported so far.
#[derive(Default)]
pub struct SoFar {
    pub part: Option<Done>,
    pub covers_earlier_runs: bool,
}

impl<'a> Work<'a> {
    pub fn new(op: &'a OpId, permit: &'a Permit, ledger_is_down: bool, progress: Progress<'a>) -> Self {
        Self { op, permit, ledger_is_down, is_ledger_behind: Arc::default(), progress, so_far: Mutex::default() }
    }

    /// Returns the `Work` for one of many sales, which tracks its own effects.
    pub fn part(&self) -> Self {
        Self { is_ledger_behind: self.is_ledger_behind.clone(), progress: &|_| {}, so_far: Mutex::default(), ..*self }
    }

    pub fn is_through(&self, sales: usize, of: usize) {
        (self.progress)(Step::Through(sales, of));
    }

    /// Reports the current step to the caller's progress display.
    pub fn say(&self, step: String) {
        (self.progress)(Step::Doing(step));
    }

    /// Notes what has taken effect by now. If the rest fails, this is the partial outcome.
    pub fn reached(&self, part: impl Into<Done>) {
        self.so_far.lock().part = Some(part.into());
    }

    /// Notes that this run knows what interrupted runs did. Until then, an error leaves their effects in doubt.
    pub fn accounts_for_earlier_runs(&self) {
        self.so_far.lock().covers_earlier_runs = true;
    }

    pub fn so_far(self) -> SoFar {
        self.so_far.into_inner()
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
