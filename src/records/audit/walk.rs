//! Walks the log from its first record: the chain, the signatures, the roles and the checkpoints.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow, ensure};
use serde::Serialize;

use super::{
    admission::{self, Claim, Rulebook},
    chain::{Checkpoint, Draft, FORMAT_VERSION, Record},
    entry::{Detail, Entry},
    operation::Operation,
};
use crate::domain::{
    Millis,
    accountability::{
        approval::Totals,
        lifecycle::{Edition, Event},
        team::Team,
        terms::Trigger,
    },
    sorting::MergeSort,
    text::count,
};

/// A search by time allows for the database's clock having been set back by this much.
const CLOCK_SLACK: Millis = 3_600_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Verification {
    pub intact: bool,
    /// How many records were sound, and the hash of the last of them.
    pub records: i64,
    pub head: String,
    pub signed: i64,
    /// The records of operations that went ahead without the approval that they needed.
    pub emergencies: Vec<i64>,

    /// The number of external checkpoints that the log was compared with.
    pub checkpoints: usize,
    /// None for an export and for an attached system, which have no credits to match.
    pub credits: Option<Credits>,
    pub first_bad: Option<i64>,
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Credits {
    pub checked: i64,
    pub unmatched: Vec<String>,
}

impl Verification {
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { seq: self.records, hash: self.head.clone() }
    }

    pub fn summary(&self) -> String {
        if let Some(problem) = &self.problem {
            return format!("The audit log is broken: {problem}.");
        }
        let mut text =
            format!("The audit log is intact: {} records, {} signed.", count(self.records), count(self.signed));
        if self.checkpoints > 0 {
            text += &format!(" Checkpoints matched: {}.", count(self.checkpoints as i64));
        }
        if let Some(credits) = &self.credits {
            text += &format!(" Credits matched to an action, a release or a transfer: {}.", count(credits.checked));
        }
        text
    }
}

pub struct Walk {
    pub result: Verification,
    rulebook: Rulebook,
    /// The highest edition of the rules in any record so far.
    edition: Edition,
    team: Team,
    /// For each operator, the time and operation id of each run that moved units.
    moves: HashMap<String, Vec<(Millis, String)>>,
    /// For each operator, an upper bound on what counts against them.
    totals: HashMap<String, Totals>,
    hashes: Vec<String>,
    /// The operations by operation id.
    pub operations: HashMap<String, Operation>,
}

impl Walk {
    pub fn new(rulebook: Rulebook) -> Self {
        Self {
            result: Verification::default(),
            rulebook,
            edition: Edition::First,
            team: Team::default(),
            moves: HashMap::new(),
            totals: HashMap::new(),
            hashes: Vec::new(),
            operations: HashMap::new(),
        }
    }

    pub fn fail(&mut self, seq: i64, problem: &str) {
        if self.result.first_bad.is_none_or(|first| seq < first) {
            (self.result.first_bad, self.result.problem) = (Some(seq), Some(format!("record {seq} {problem}")));
            self.result.records = self.result.records.min(seq - 1).max(0);
            self.result.head = self.hash_of(self.result.records).unwrap_or_default().into();
        }
    }

    fn hash_of(&self, seq: i64) -> Option<&str> {
        if seq == 0 { Some("") } else { self.hashes.get(usize::try_from(seq).ok()? - 1).map(String::as_str) }
    }

    fn check(&mut self, record: &Record) -> Result<()> {
        let draft = &record.draft;
        ensure!(record.seq == self.result.records + 1, "is missing or out of place");
        ensure!(record.version <= FORMAT_VERSION, "has format {}, which needs a later Stockroom", record.version);
        ensure!(record.hash == record.digest(), "was changed after it was written");
        ensure!(record.prev_hash == self.result.head, "does not follow the record before it");
        let not_allowed =
            |cause: anyhow::Error| anyhow!("is not allowed: {}", format!("{cause:#}").trim_end_matches('.'));
        let entry = Entry::read(draft).map_err(not_allowed)?;
        self.judge(record, &entry).map_err(not_allowed)?;
        let earlier = self.operations.get_mut(&draft.op_id).filter(|_| !entry.event.opens_operation());
        let intent = earlier.as_ref().map_or(record.seq, |earlier| earlier.seq);
        ensure!(record.intent == intent, "is filed under another operation than its own");
        // Most of a long log is previews and reports, which no rule reads.
        let entry = Entry { detail: Detail { preview: None, result: None, summary: None, ..entry.detail }, ..entry };
        match earlier {
            Some(operation) => operation.follow(record, entry),
            None if entry.event == Event::Refused => {}
            None => drop(self.operations.insert(draft.op_id.clone(), Operation::opened_by(record, entry))),
        }
        Ok(())
    }

    fn unapproved(&self, record: &Record) -> Vec<Trigger> {
        let Draft { operator, op_id, .. } = &record.draft;
        let since = record.at - self.team.approvals.window_ms;
        let moves = self.moves.get(operator).into_iter().flatten().rev();
        let recent = moves.take_while(|(at, _)| *at >= since - CLOCK_SLACK).map(|(_, id)| id);
        let others: HashSet<&String> = recent.filter(|id| *id != op_id).collect();
        admission::unapproved(
            others.into_iter().filter_map(|id| self.operations.get(id)),
            operator,
            since,
            self.rulebook,
        )
    }

    fn judge(&mut self, record: &Record, entry: &Entry) -> Result<()> {
        let draft = &record.draft;
        // A spooled operation was written when the ledger was down, which may have been before the upgrade.
        let is_spooled = entry.event == Event::Spooled
            || self.operations.get(&draft.op_id).is_some_and(|earlier| earlier.detail.spooled_at.is_some());
        let oldest = if self.edition >= Edition::Third && !is_spooled { Edition::Third } else { Edition::First };
        let edition = entry.detail.edition()?.max(oldest);
        let claim = Claim::new(draft, entry, self.operations.get(&draft.op_id), self.rulebook)?;
        claim.authenticate(&self.team)?;
        // Summing the window for every record would take quadratic time, so it is done only where it can matter.
        let adds_up = claim.moves_units() && {
            let totals = self.totals.entry(draft.operator.clone()).or_default();
            let may_cross = totals.add(claim.triggers(), &self.team.approvals);
            may_cross
                && matches!(entry.event, Event::Intent { emergency: false } | Event::Repeated { emergency: false })
        };
        let unapproved = if adds_up { self.unapproved(record) } else { Vec::new() };
        let changed = claim.judge(edition, &self.team, record.at, &unapproved)?;
        if claim.moves_units() {
            self.moves.entry(draft.operator.clone()).or_default().push((record.at, draft.op_id.clone()));
        }
        self.edition = self.edition.max(edition);
        if let Some(team) = changed {
            self.team = team;
        }
        Ok(())
    }

    pub fn follow(&mut self, record: &Record) {
        if self.result.first_bad.is_some() {
            return;
        }
        if let Err(problem) = self.check(record) {
            return self.fail(self.result.records + 1, &problem.to_string());
        }
        if let Ok(anchor) = record.draft.anchor.parse::<Checkpoint>()
            && self.hash_of(anchor.seq) != Some(&anchor.hash)
        {
            let problem = format!("or one before it was rewritten: the signer of record {} saw another", record.seq);
            return self.fail(anchor.seq.clamp(1, record.seq), &problem);
        }
        self.hashes.push(record.hash.clone());
        self.result.signed += i64::from(!record.draft.signature.is_empty());
        (self.result.records, self.result.head) = (record.seq, record.hash.clone());
    }

    fn compare_with(&mut self, checkpoint: &Checkpoint, problem: &str) {
        match self.hash_of(checkpoint.seq) {
            Some(hash) if hash == checkpoint.hash => {}
            Some(_) => self.fail(checkpoint.seq.max(1), problem),
            None => self.fail(self.hashes.len() as i64 + 1, "is missing: the end of the log was cut off"),
        }
    }

    /// `head` is where the log itself says that it ends.
    pub fn finish(&mut self, head: &Checkpoint, checkpoints: &[Checkpoint]) -> Verification {
        self.compare_with(head, "is not the one that the head of the chain names");
        if head.seq < self.hashes.len() as i64 {
            self.fail(head.seq.max(0) + 1, "lies beyond the head of the chain");
        }
        for checkpoint in checkpoints {
            self.compare_with(checkpoint, "or one before it was rewritten: a checkpoint has another hash");
        }
        let urgent = self.operations.values().filter(|operation| operation.emergency.is_some());
        let mut emergencies: Vec<i64> = urgent.map(|operation| operation.seq).collect();
        emergencies.merge_sort();
        let intact = self.result.first_bad.is_none();
        Verification { intact, emergencies, checkpoints: checkpoints.len(), ..self.result.clone() }
    }
}
