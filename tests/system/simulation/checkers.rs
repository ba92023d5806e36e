//! The invariants, judged from the rows and keys themselves and from what was asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::witness::{Bucket, Journaled, Order, Rows};

#[derive(Default)]
pub struct Checkers {
    pub opening_stock: i64,
    /// The most units for one buyer, who otherwise has one order.
    pub limit: Option<i64>,
    /// By operation id, the units that a restock, a withdrawal or an undo of one may move.
    pub asked: HashMap<String, i64>,
    /// Redis has lost data that no repair has made up for yet.
    pub is_lossy: bool,
    pub rows: Rows,
    pub buckets: Vec<Bucket>,
    /// What Redis has journaled, and since its last loss.
    journaled: BTreeMap<String, Journaled>,
    published: HashSet<String>,
    refused_before: usize,
}

pub fn home(buyer: &str, buckets: usize) -> i64 {
    (crc32fast::hash(buyer.as_bytes()) as usize % buckets) as i64
}

impl Rows {
    fn allotted(&self, bucket: i64) -> i64 {
        let credits = self.credits.iter().filter(|credit| credit.bucket == bucket);
        let adds =
            credits.filter(|c| c.kind == "restock" || c.kind == "transfer" || (c.kind == "load" && c.epoch == 1));
        adds.map(|credit| credit.units).sum::<i64>() - self.given_up.get(&bucket).unwrap_or(&0)
    }

    pub fn unsold(&self, bucket: i64) -> i64 {
        let is_here = |order: &&Order| {
            (order.is_live() || order.refund == "written_off") && home(&order.buyer, self.epochs.len()) == bucket
        };
        self.allotted(bucket) - self.orders.values().filter(is_here).map(|order| order.quantity).sum::<i64>()
    }

    fn refused(&self) -> usize {
        self.orders.values().filter(|order| order.status == "refused").count()
    }

    pub fn all_unsold(&self) -> i64 {
        (0..self.epochs.len() as i64).map(|bucket| self.unsold(bucket)).sum()
    }
}

impl Checkers {
    pub fn note_published(&mut self, entries: Vec<Journaled>) {
        self.published.extend(entries.into_iter().map(|entry| entry.id));
    }

    /// After a repair that followed a loss or an edit by hand.
    pub fn start_afresh(&mut self, rows: Rows) {
        (self.refused_before, self.rows, self.is_lossy) = (rows.refused(), rows, false);
        self.journaled.clear();
    }

    /// These hold whatever Redis has lost.
    pub fn ledger_changed(&mut self, rows: Rows) {
        for bucket in 0..rows.epochs.len() as i64 {
            assert!(rows.unsold(bucket) >= 0, "oversold: bucket {bucket} has {} unsold", rows.unsold(bucket));
        }
        let mut keys = HashSet::new();
        let mut held: HashMap<&str, i64> = HashMap::new();
        for order in rows.orders.values().filter(|order| order.is_live()) {
            let key = self.limit.map(|_| &order.key);
            assert!(keys.insert((&order.buyer, key)), "{} has two live orders for one request", order.buyer);
            let units = held.entry(&order.buyer).or_default();
            *units += order.quantity;
            assert!(self.limit.is_none_or(|limit| *units <= limit), "{} is over the limit", order.buyer);
        }
        for (id, before) in &self.rows.orders {
            let now = &rows.orders[id];
            let is_step = matches!(
                (&*before.status, &*now.status),
                ("unpaid", "paid" | "released" | "refunded") | ("paid", "refunded")
            );
            assert!(
                is_step || (&before.status, &before.refund) == (&now.status, &now.refund),
                "an order went from {before:?} to {now:?}"
            );
        }

        let mut by_cause: HashMap<(&str, &str), i64> = HashMap::new();
        for credit in rows.credits.iter().filter(|credit| credit.kind != "load" || credit.epoch == 1) {
            let cause = if credit.kind == "load" { "" } else { &credit.cause };
            *by_cause.entry((&credit.kind, cause)).or_default() += credit.units;
        }
        assert_eq!(by_cause[&("load", "")], self.opening_stock, "the warm-up did not count once");
        let mut due: HashMap<&str, i64> = HashMap::new();
        for order in rows.orders.values().filter(|order| ["released", "refunded"].contains(&&*order.status)) {
            *due.entry(&order.credit).or_default() += if order.refund == "written_off" { 0 } else { order.quantity };
        }
        let releases =
            rows.credits.iter().filter(|credit| credit.kind == "release").map(|credit| (&*credit.id, credit.units));
        assert_eq!(releases.collect::<HashMap<&str, i64>>(), due, "a release did not count once");
        for ((_, op), units) in by_cause.iter().filter(|cause| cause.0.0 == "restock") {
            assert_eq!(*units, self.asked[*op], "the restock {op} did not count once");
        }
        self.rows = rows;
    }

    pub fn redis_changed(&mut self, buckets: Vec<Bucket>) {
        for entry in buckets.iter().flat_map(|bucket| &bucket.journal) {
            self.journaled.entry(entry.id.clone()).or_insert_with(|| entry.clone());
        }
        self.buckets = buckets;
    }

    /// These hold after every step, until Redis loses data.
    pub fn across_stores(&self) {
        if self.is_lossy {
            return;
        }
        let held: HashSet<&String> = self.buckets.iter().flat_map(|bucket| &bucket.journal).map(|e| &e.id).collect();
        let mut withdrawn = HashMap::<&str, i64>::new();
        let mut credited = HashSet::new();
        for Journaled { id, position: position @ [bucket, epoch, seq], change } in self.journaled.values() {
            let state = &self.buckets[*bucket as usize].state;
            let is_booked = self.rows.entries.contains(id);
            // The load of an epoch that never opened moved no stock.
            let is_void = *seq == 1 && state["epoch"] > *epoch;
            assert!(
                is_booked || is_void || held.contains(id),
                "entry {position:?} left the journal before the ledger had it"
            );
            let is_passed = state["epoch"] == *epoch && state["published"] >= *seq;
            assert!(!is_passed || is_booked || self.published.contains(id), "entry {position:?} was passed unsent");
            if let Some(op) = change["withdraw"]["op"].as_str() {
                *withdrawn.entry(op).or_default() += change["withdraw"]["units"].as_i64().unwrap();
                assert!(withdrawn[op] <= self.asked[op], "the withdrawal {op} did not count once");
            }
            for credit in change["credit"].as_array().into_iter().flatten() {
                assert!(credited.insert(credit.as_str()), "a credit did not count once: entry {position:?} repeats it");
            }
        }
        for (bucket, Bucket { state, .. }) in (0..).zip(&self.buckets) {
            let is_selling = state["fence"] == 0;
            assert!(!is_selling || state["epoch"] == self.rows.epochs[bucket as usize], "an old epoch is selling");
            assert!(!is_selling || state["stock"] <= self.rows.unsold(bucket), "bucket {bucket} holds too much");
        }
        assert_eq!(self.rows.refused(), self.refused_before, "an accepted order was refused");
    }

    /// Once nothing is on its way.
    pub fn at_rest(&self) {
        for (id, buyer, quantity) in self.journaled.values().flat_map(Journaled::orders) {
            let row = self.rows.orders.get(&id).map(|row| (&row.buyer, row.quantity));
            assert_eq!(row, Some((&buyer, quantity)), "an accepted order was not placed");
        }
        for (bucket, Bucket { state, .. }) in (0..).zip(&self.buckets) {
            assert_eq!(state["stock"], self.rows.unsold(bucket), "bucket {bucket} differs from the ledger's rows");
        }
    }

    /// Without a loss in Redis, the only thing to find is a message that really was dropped.
    pub fn no_false_alarm(&self, findings: &Value, dropped: &[Journaled]) {
        for finding in findings.as_array().into_iter().flatten().filter(|_| !self.is_lossy) {
            let here = || dropped.iter().filter(|entry| finding["bucket"] == entry.position[0]);
            let buyers: BTreeSet<String> = here().flat_map(Journaled::orders).map(|order| order.1).collect();
            let named: BTreeSet<String> = serde_json::from_value(finding["buyers"].clone()).unwrap();
            let is_true = finding["origin"] == "lost_messages" && here().count() > 0 && named.is_subset(&buyers);
            assert!(is_true, "a false alarm: {finding}");
        }
    }
}
