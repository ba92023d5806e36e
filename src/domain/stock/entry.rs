//! A journal entry: one change to one bucket. The same JSON travels through Redis, Kafka and the ledger.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::domain::{
    BucketNo, Millis, Units, format,
    ids::{Buyer, CreditId, EntryId, Epoch, OpId, OrderId, OrderKey, SaleId, Seq},
    limits,
};

/// An entry has version 2 only if one of its orders has a `Limit`.
pub const FORMAT_VERSION: u32 = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub v: u32,
    pub id: EntryId,
    pub sale: SaleId,
    pub bucket: BucketNo,
    pub epoch: Epoch,
    pub seq: Seq,
    /// The time of the entry, by Redis's clock.
    pub at: Millis,
    pub change: Change,
    /// The entry's credits that raised the sale's total. Recovery needs them if the ledger loses them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adds: Vec<Addition>,
}

/// A restock, or a sale's first load: the credit, its units, and the operation that issued it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Addition(pub CreditId, pub Units, pub OpId);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Deduct(Vec<Deduction>),
    Withdraw { op: OpId, units: Units },
    Transfer { op: OpId, units: Units, to: BucketNo },
    Credit(Vec<CreditId>),
}

/// An order id, its buyer and its quantity. A JSON array, to keep entries small.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deduction(
    pub OrderId,
    pub Buyer,
    pub Units,
    #[serde(default, skip_serializing_if = "Option::is_none")] pub Option<Limit>,
);

/// An order's key, and the most units that its buyer may hold. It travels with the order, so that the ledger
/// applies the limit that Redis did. An order without one is its buyer's only live order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Limit(pub OrderKey, pub Units);

impl Deduction {
    /// The order's key. It is empty if the buyer may have only one order.
    pub fn key(&self) -> &str {
        self.3.as_ref().map_or("", |limit| limit.0.as_str())
    }
}

/// A message as Kafka delivered it.
#[derive(Debug, Clone)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    /// The id of the deployment that sent it. An earlier Stockroom gives none.
    pub sender: Option<String>,
    pub payload: Vec<u8>,
}

impl Change {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Deduct(_) => "deduct",
            Self::Withdraw { .. } => "withdraw",
            Self::Transfer { .. } => "transfer",
            Self::Credit(_) => "credit",
        }
    }

    pub fn debit(&self) -> Units {
        match self {
            Self::Deduct(orders) => orders.iter().map(|order| order.2).sum(),
            Self::Withdraw { units, .. } | Self::Transfer { units, .. } => *units,
            Self::Credit(_) => 0,
        }
    }

    pub fn deductions(&self) -> &[Deduction] {
        match self {
            Self::Deduct(orders) => orders,
            _ => &[],
        }
    }
}

impl Entry {
    /// Bounds every field, so that nothing that parses can make the database reject a batch.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let entry = serde_json::from_slice::<Self>(bytes);
        let version =
            entry.as_ref().map_or_else(|_| format::version_in(bytes).unwrap_or(FORMAT_VERSION), |entry| entry.v);
        ensure!(version > 0, "it has format version 0, which no Stockroom writes");
        format::check("it", version, FORMAT_VERSION)?;
        let entry = entry.map_err(|error| anyhow::anyhow!("it is not a journal entry: {error}"))?;
        let position = 1..1 << 53;
        ensure!(position.contains(&entry.epoch.0) && position.contains(&entry.seq.0), "its position is out of range");
        let in_range = match &entry.change {
            Change::Deduct(orders) => {
                (1..=limits::BATCH).contains(&orders.len())
                    && orders.iter().all(|order| (1..=limits::QUANTITY).contains(&order.2))
            }
            Change::Withdraw { units, .. } | Change::Transfer { units, .. } => (1..=limits::UNITS).contains(units),
            Change::Credit(ids) => (1..=limits::BATCH).contains(&ids.len()),
        };
        let adds_in_range = entry.adds.iter().all(|addition| (0..=limits::UNITS).contains(&addition.1));
        ensure!(in_range && adds_in_range, "its units or its number of items are out of range");
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"v":1,"id":"e1","sale":"drop","bucket":3,"epoch":1,"seq":7,"at":1800000000000,"change":{"deduct":[["o1","u1",2]]}}"#;

    #[test]
    fn version_1_reads_and_writes_the_same_bytes() {
        let entry = Entry::parse(STORED.as_bytes()).unwrap();
        assert_eq!(entry.change.debit(), 2);
        assert_eq!(serde_json::to_string(&entry).unwrap(), STORED);
    }

    #[test]
    fn a_bad_message_names_its_fault() {
        for (bad, cause) in [
            ("not json".to_owned(), "not a journal entry"),
            (r#"{"v":3,"shape":"new"}"#.to_owned(), "format version 3"),
            (STORED.replace(",2]", ",-2]"), "out of range"),
            (STORED.replace("\"seq\":7", "\"seq\":0"), "position"),
            (STORED.replace("u1", "u\\u0000"), "NUL"),
        ] {
            let error = Entry::parse(bad.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
