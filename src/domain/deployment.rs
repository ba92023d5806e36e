//! Identifies the deployment that owns the stores, and the ledger's commit position. Redis and Kafka keep a copy of
//! both, to detect a store of another deployment, or a ledger that was restored from an older backup.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::domain::{
    Millis,
    ids::OpId,
    text::{
        self,
        sentence::{Sentence, sentence},
    },
};

pub const STAMP_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    /// The display name. Only the id is compared.
    pub name: String,
}

impl Identity {
    pub fn random(name: String) -> Self {
        Self { id: OpId::random().to_string(), name }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.id)
    }
}

/// A commit position of the ledger. Once the ledger has reached it, the ledger must always contain it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// Each recovery increments this, so that commit positions from before the recovery no longer halt the ledger.
    pub generation: i64,
    /// The number of transactions that changed stock or orders.
    pub commits: i64,
    /// The number of the feed's last change. `logged_at` distinguishes it from another change with the same number.
    pub change: i64,
    pub logged_at: Millis,
    /// The audit log's last record.
    pub record: i64,
    pub hash: String,
}

impl Mark {
    /// Merges two marks into the furthest position, in the same way as lua/stamp.lua.
    pub fn joined(&self, other: &Self) -> Self {
        if self.generation != other.generation {
            return if self.generation > other.generation { self } else { other }.clone();
        }
        let books = if other.commits > self.commits { other } else { self };
        let log = if other.record > self.record { other } else { self };
        Self { record: log.record, hash: log.hash.clone(), ..books.clone() }
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.joined(other) == *self
    }

    /// What a ledger at this mark lacks of `wanted`. `found` is its change time and record hash at that position.
    pub fn loss(&self, wanted: &Self, found: (Millis, &str)) -> Option<Loss> {
        let has_other_change = wanted.change > 0 && found.0 != wanted.logged_at;
        let has_other_record = wanted.record > 0 && found.1 != wanted.hash;
        let is_behind = self.generation < wanted.generation || self.commits < wanted.commits;
        (self.generation <= wanted.generation && (is_behind || has_other_change || has_other_record)).then(|| Loss {
            changes: (wanted.change - self.change).max(0),
            records: (wanted.record - self.record).max(has_other_record.into()),
            went_on: has_other_change && (self.change >= wanted.change || self.logged_at > wanted.logged_at),
        })
    }
}

/// What the ledger once had and has lost. The counts are lower bounds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub changes: i64,
    pub records: i64,
    /// The ledger was written to after the loss, so its last position does not show where the loss begins.
    pub went_on: bool,
}

impl Loss {
    pub fn or(self, other: Self) -> Self {
        Self {
            changes: self.changes.max(other.changes),
            records: self.records.max(other.records),
            went_on: self.went_on || other.went_on,
        }
    }
}

/// The deployment's identity and commit position, as stored in Redis and Kafka.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub v: u32,
    pub deployment: Identity,
    pub mark: Mark,
}

impl Stamp {
    /// Stands for a stamp that a later Stockroom wrote, of which only the version can be read.
    pub fn of_later_format(v: u32) -> Option<Self> {
        (v > STAMP_VERSION).then(|| Self { v, deployment: Identity::default(), mark: Mark::default() })
    }
}

/// Why no stock and no order may change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Halt {
    WentBack(Loss),
    Recovering,
    /// A store belongs to another deployment. `owner` is `None` if an older Stockroom wrote the data.
    Foreign {
        store: String,
        owner: Option<Identity>,
        own: Identity,
    },
}

impl Halt {
    pub fn is_foreign(&self) -> bool {
        matches!(self, Self::Foreign { .. })
    }

    pub fn cause(&self) -> Sentence {
        match self {
            Self::WentBack(loss) => sentence!(
                "The ledger went back to an older state, as after a restore from a backup (confirmed). Order changes lost: {changes}. Audit records lost: {records}.",
                changes = text::count(loss.changes),
                records = text::count(loss.records),
            ),
            Self::Recovering => sentence!("A recovery of the ledger is under way, or was cut off."),
            Self::Foreign { store, owner: Some(owner), own } => sentence!(
                "{store} belongs to another deployment, {owner}, and this one is {own}.",
                store,
                owner = owner.to_string(),
                own = own.to_string(),
            ),
            Self::Foreign { store, owner: None, .. } => {
                sentence!(
                    "{store} belongs to another deployment, of an earlier Stockroom: this ledger has none of its sales.",
                    store
                )
            }
        }
    }

    pub fn remedy(&self) -> Sentence {
        match self {
            Self::Foreign { .. } => {
                sentence!(
                    "Stockroom refuses to use it. Check the addresses in this config: each deployment needs its own topic, and its own Redis or [redis] prefix."
                )
            }
            _ => sentence!("Nothing sells until you run recover, which rebuilds what is missing."),
        }
    }

    pub fn sentence(&self) -> Sentence {
        self.cause().then(" ").then(self.remedy())
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sentence().fmt(f)
    }
}

impl std::error::Error for Halt {}

#[cfg(test)]
mod tests {
    use super::*;

    fn mark(generation: i64, commits: i64, record: i64) -> Mark {
        Mark { generation, commits, change: commits * 10, logged_at: commits, record, hash: format!("h{record}") }
    }

    #[test]
    fn marks_join_by_their_furthest_parts_within_the_latest_generation() {
        assert_eq!(mark(0, 5, 1).joined(&mark(0, 3, 2)), mark(0, 5, 2));
        assert_eq!(mark(0, 5, 9).joined(&mark(1, 3, 2)), mark(1, 3, 2));
    }

    #[test]
    fn a_ledger_lacks_a_mark_that_it_is_behind_or_has_written_over() {
        let wanted = mark(0, 5, 2);
        let loss = |changes, records, went_on| Some(Loss { changes, records, went_on });
        assert_eq!(mark(0, 6, 3).loss(&wanted, (5, "h2")), None);
        assert_eq!(mark(0, 3, 1).loss(&wanted, (0, "")), loss(20, 1, false));
        assert_eq!(mark(0, 9, 2).loss(&wanted, (77, "h2")), loss(0, 0, true));
        assert_eq!(mark(0, 5, 4).loss(&wanted, (5, "other")), loss(0, 1, false));
        assert_eq!(mark(1, 3, 1).loss(&wanted, (0, "")), None);
    }
}
