//! The way back to rest, and what must hold there.

use serde_json::json;
use stockroom::internals::KeeperJob;

use super::{
    roles::{CHORES, Job},
    run::Run,
};
use crate::harness::buyers_of;

impl Run {
    pub fn publish(&mut self) {
        (0..self.buckets as i64).for_each(|bucket| drop(self.alone(Job::Relay(bucket))));
    }

    pub fn deliver(&mut self) {
        self.publish();
        if !self.network.is_empty() {
            let (indexes, messages) = self.network.take_all();
            self.alone(Job::Write(indexes, messages));
        }
    }

    pub fn drain(&mut self) {
        self.deliver();
        self.witness.let_time_pass();
        CHORES[..4].iter().rev().for_each(|chore| drop(self.alone(Job::Keep(*chore))));
        self.deliver();
    }

    /// What the duty engineer would do after a storm. Then the books must balance.
    pub fn recover(&mut self) {
        self.drain();
        self.act("replay", json!({}));
        self.drain();
        // A rollback may leave no proof. In production the change of primary makes repair take every bucket.
        let suspects = if self.checkers.is_lossy { (0..self.buckets).map(Some).collect() } else { vec![None] };
        suspects.into_iter().for_each(|bucket| drop(self.act("repair", json!({ "bucket": bucket }))));
        self.act("set", json!({ "rules": [{ "key": "max_unpersisted", "value": "9000" }], "alerts": [] }));
        self.act("resume", json!({}));
        self.expect_balance();
    }

    pub fn expect_balance(&mut self) {
        self.drain();
        if self.checkers.is_lossy {
            self.checkers.start_afresh(self.witness.rows());
            self.look();
        }
        self.network.dropped.clear();
        self.reader.restart();
        while self.alone(Job::Read(self.reader.cursor(), 50))["changes"] != json!([]) {}
        self.reader.agrees_with(&self.checkers.rows);
        self.checkers.at_rest();
        assert_eq!(self.act("reconcile", json!({ "occasion": "manual" }))["result"]["verdict"], "balanced");
    }

    /// Buyers come to one bucket only, until the last unit of every bucket has sold.
    pub fn sell_out(&mut self) {
        let mut buyers = buyers_of(0, self.buckets as u32);
        for _ in 0..40 {
            if self.checkers.rows.all_unsold() == 0 {
                break;
            }
            let attempts = buyers.by_ref().take(100).map(|buyer| self.attempt(&buyer, 1)).collect();
            self.alone(Job::Deduct(0, attempts, false));
            self.alone(Job::Keep(KeeperJob::Rebalance));
            self.drain();
        }
        assert_eq!(self.checkers.rows.all_unsold(), 0, "the last unit did not sell");
        self.checkers.at_rest();
        assert_eq!(self.act("sale close", json!({}))["result"]["verdict"], "balanced");
        assert_eq!(self.world.json("audit verify")["intact"], true);
    }
}
