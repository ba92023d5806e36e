//! Puts the lost part of the feed back under its own numbers, so that a reader's cursor means what it meant before.

use std::collections::HashMap;

use anyhow::Result;

use crate::{
    domain::stock::{
        change::{Logged, Mirrored},
        entry::Deduction,
        order::OrderStatus,
        told::Numbers,
    },
    native::ledger::{Ledger, Recovery},
};

/// Kafka's partitions give the changes out of order, so they are collected to make long rows. This bounds the memory.
const MOST_COLLECTED: usize = 60_000;

pub struct LostFeed<'a> {
    ledger: &'a Ledger,
    /// Only later changes are put back. None is if the ledger went on, because it then used their numbers again.
    after: i64,
    present: Numbers,
    collected: Vec<(i64, Logged)>,
}

impl<'a> LostFeed<'a> {
    pub async fn of(ledger: &'a Ledger, recovery: &Recovery) -> Result<Self> {
        let after = if recovery.loss.went_on { i64::MAX } else { recovery.from };
        let mut present = Numbers::default();
        ledger.each_change(after, |seq, _| _ = present.insert(seq)).await?;
        Ok(Self { ledger, after, present, collected: Vec::new() })
    }

    pub async fn add(&mut self, changes: &[(i64, Logged)]) -> Result<()> {
        let lacking = changes.iter().filter(|(seq, _)| *seq > self.after && self.present.insert(*seq));
        self.collected.extend(lacking.cloned());
        // The lowest numbers have the fewest gaps left.
        if self.collected.len() >= MOST_COLLECTED { self.write_lowest(MOST_COLLECTED / 2).await } else { Ok(()) }
    }

    /// Its orders are read from their journal entries, which must have been restored.
    pub async fn add_transaction(&mut self, transaction: &Mirrored) -> Result<()> {
        if transaction.numbers().all(|seq| seq <= self.after || self.present.contains(seq)) {
            return Ok(());
        }
        let mut changes = transaction.changes.clone();
        if let Some((ids, at)) = &transaction.booked {
            let mut refused: HashMap<String, Logged> =
                changes.drain(..).map(|change| (change.0.clone(), change)).collect();
            for entry in self.ledger.entries(ids).await? {
                for Deduction(order, buyer, units, _) in entry.change.deductions() {
                    let (sale, buyer) = (entry.sale.to_string(), buyer.to_string());
                    let placed = || {
                        Logged(order.to_string(), sale, buyer, *units, OrderStatus::Unpaid, String::new(), None, *at)
                    };
                    changes.push(refused.remove(order.as_str()).unwrap_or_else(placed));
                }
            }
        }
        // With any change missing, the numbers of the others are not known.
        if changes.len() == transaction.count() {
            self.add(&Vec::from_iter(transaction.numbers().zip(changes))).await?;
        }
        Ok(())
    }

    pub async fn write(&mut self) -> Result<()> {
        self.write_lowest(self.collected.len()).await
    }

    async fn write_lowest(&mut self, count: usize) -> Result<()> {
        self.collected.sort_unstable_by_key(|(seq, _)| *seq);
        let changes = Vec::from_iter(self.collected.drain(..count));
        self.ledger.log_again(&changes).await
    }
}
