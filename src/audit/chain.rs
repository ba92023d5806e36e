//! One record of the audit log, and the hash that chains it to the one before.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::domain::Millis;

pub const FORMAT_VERSION: i64 = 1;

/// Plain text throughout, so that a record that was tampered with can still be read and judged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: i64,
    pub version: i64,
    /// The seq of the intent that this outcome answers. An intent or a refusal holds its own.
    pub intent: i64,
    pub at: Millis,
    pub operator: String,
    pub action: String,
    pub sale: String,
    pub op_id: String,
    pub reason: String,
    pub outcome: String,
    pub detail: String,
    pub prev_hash: String,
    pub hash: String,
}

impl Record {
    /// SHA-256 over every other field, each as its length in 8 big-endian bytes and then its text.
    pub fn digest(&self) -> String {
        let numbers = [self.seq, self.version, self.intent, self.at].map(|number| number.to_string());
        let texts = [&self.operator, &self.action, &self.sale, &self.op_id, &self.reason, &self.outcome, &self.detail];
        let mut hasher = Sha256::new();
        for field in numbers.iter().chain(texts).chain([&self.prev_hash]) {
            hasher.update((field.len() as u64).to_be_bytes());
            hasher.update(field);
        }
        hex::encode(hasher.finalize())
    }
}

/// The result of walking the chain.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Verification {
    pub intact: bool,
    /// How many records were sound, and the hash of the last of them.
    pub records: i64,
    pub head: String,
    pub first_bad: Option<i64>,
    pub problem: Option<String>,
}

impl Verification {
    fn fail(&mut self, problem: &str) {
        let seq = self.records + 1;
        (self.first_bad, self.problem) = (Some(seq), Some(format!("record {seq} {problem}")));
    }

    pub fn follow(&mut self, record: &Record) {
        if self.first_bad.is_some() {
        } else if record.seq != self.records + 1 {
            self.fail("is missing");
        } else if record.hash != record.digest() {
            self.fail("was changed after it was written");
        } else if record.prev_hash != self.head {
            self.fail("does not follow the record before it");
        } else {
            (self.records, self.head) = (record.seq, record.hash.clone());
        }
    }

    /// `seq` and `hash` are where the log says that it ends.
    pub fn finish(mut self, seq: i64, hash: &str) -> Self {
        if self.first_bad.is_none() && seq > self.records {
            self.fail("is missing: the end of the log was cut off");
        } else if self.first_bad.is_none() && (seq, hash) != (self.records, &self.head) {
            self.records = seq.min(self.records - 1).max(0);
            self.fail("is not the one that the head of the chain names");
        }
        self.intact = self.first_bad.is_none();
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chain() -> Vec<Record> {
        let mut records: Vec<Record> = Vec::new();
        for seq in 1..=4 {
            let prev_hash = records.last().map(|last| last.hash.clone()).unwrap_or_default();
            let record = Record { seq, operator: "ab".into(), action: "c".into(), prev_hash, ..Record::default() };
            records.push(Record { hash: record.digest(), ..record });
        }
        records
    }

    fn first_bad(tamper: impl Fn(&mut Vec<Record>)) -> Option<i64> {
        let (mut records, mut walk) = (chain(), Verification::default());
        tamper(&mut records);
        records.iter().for_each(|record| walk.follow(record));
        walk.finish(4, &chain()[3].hash).first_bad
    }

    #[test]
    fn each_kind_of_tampering_names_its_record() {
        assert_eq!(first_bad(|_| {}), None);
        assert_eq!(first_bad(|log| (log[1].operator, log[1].action) = ("a".into(), "bc".into())), Some(2));
        assert_eq!(first_bad(|log| drop(log.remove(2))), Some(3));
        assert_eq!(first_bad(|log| drop(log.pop())), Some(4));
        let rehash_last = |log: &mut Vec<Record>| {
            log[3].reason = "other".into();
            log[3].hash = log[3].digest();
        };
        assert_eq!(first_bad(rehash_last), Some(4));
    }
}
