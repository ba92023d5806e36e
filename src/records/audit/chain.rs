//! One record of the audit log, and the hash that chains it to the one before.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::{Digest, Sha256};

use crate::domain::{Millis, accountability::team::LOGIN_PREFIX};

pub const FORMAT_VERSION: i64 = 1;

/// The part of a record that its author writes and signs.
/// Plain text throughout, so that one that was tampered with can still be read and judged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub operator: String,
    pub action: String,
    pub sale: String,
    pub op_id: String,
    pub reason: String,
    pub outcome: String,
    pub detail: String,
    /// The head of the chain that the author saw. It ties the signature to all that came before.
    pub anchor: String,
    pub signature: String,
}

impl Draft {
    fn signed_fields(&self) -> [&String; 8] {
        [&self.operator, &self.action, &self.sale, &self.op_id, &self.reason, &self.outcome, &self.detail, &self.anchor]
    }

    pub fn message(&self) -> Vec<u8> {
        framed(self.signed_fields())
    }

    /// Returns the draft without its signature, under an unverified login name.
    pub fn unverified(self) -> Self {
        let operator = format!("{LOGIN_PREFIX}{}", self.operator.trim_start_matches(LOGIN_PREFIX));
        Self { operator, signature: String::new(), ..self }
    }
}

/// Each field as its length in 8 big-endian bytes and then its text.
fn framed<'a>(fields: impl IntoIterator<Item = &'a String>) -> Vec<u8> {
    fields.into_iter().flat_map(|field| (field.len() as u64).to_be_bytes().into_iter().chain(field.bytes())).collect()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: i64,
    pub version: i64,
    /// The seq of the record that opened its operation, which may be its own.
    pub intent: i64,
    pub at: Millis,
    #[serde(flatten)]
    pub draft: Draft,
    pub prev_hash: String,
    pub hash: String,
}

impl Record {
    /// SHA-256 over every other field.
    pub fn digest(&self) -> String {
        let numbers = [self.seq, self.version, self.intent, self.at].map(|number| number.to_string());
        let fields = numbers.iter().chain(self.draft.signed_fields()).chain([&self.draft.signature, &self.prev_hash]);
        hex::encode(Sha256::digest(framed(fields)))
    }
}

/// A past head of the chain, written `SEQ:HASH`. Kept outside the database, it detects a truncated or rewritten log.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Checkpoint {
    pub seq: i64,
    pub hash: String,
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.hash)
    }
}

impl FromStr for Checkpoint {
    type Err = anyhow::Error;

    fn from_str(typed: &str) -> Result<Self> {
        let read = |(seq, hash): (&str, &str)| Some(Self { seq: seq.parse().ok()?, hash: hash.to_lowercase() });
        typed.trim().split_once(':').and_then(read).context("a checkpoint is written SEQ:HASH")
    }
}

impl Checkpoint {
    /// Parses a checkpoint only if its hash is complete. A cut or mistyped one would make an intact log look broken.
    pub fn whole(text: &str) -> Option<Self> {
        let is_whole =
            |found: &Self| found.hash.len() == 64 && found.hash.bytes().all(|digit| digit.is_ascii_hexdigit());
        text.parse().ok().filter(is_whole)
    }

    /// Finds the last checkpoint in a text. A report puts its own last, so one that was typed into a reason is skipped.
    pub fn last_in(text: &str) -> Option<Self> {
        text.rsplit(|c: char| !c.is_ascii_hexdigit() && c != ':').find_map(Self::whole)
    }
}
