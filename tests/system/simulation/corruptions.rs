//! Damage to a sale at rest. Each must be found with its kind and its units, and be cured.

use rand::{RngExt, seq::IteratorRandom};
use serde_json::json;

use super::{roles::Job, run::Run, witness::key};
use crate::harness::buyers_of;

/// Returns its name and how many units too many can now be sold, or nothing if the sale has no room for it.
type Corruption = fn(&mut Run, i64) -> Option<(&'static str, i64)>;

const CORRUPTIONS: [Corruption; 7] =
    [Run::edit_stock, Run::wipe, Run::lose_tail, Run::lose_message, Run::delete_row, Run::insert_row, Run::edit_row];

impl Run {
    fn room(&mut self, bucket: i64) -> Option<i64> {
        (1..=self.checkers.rows.unsold(bucket).min(5)).choose(&mut self.random)
    }

    fn stranger(&self, bucket: i64) -> String {
        buyers_of(bucket as u32, self.buckets as u32).nth(10_000 + self.operations.len()).unwrap()
    }

    fn sell(&mut self, bucket: i64) -> Option<i64> {
        let units = self.room(bucket)?;
        self.alone(Job::Deduct(bucket, vec![self.attempt(&self.stranger(bucket), units)], false));
        self.publish();
        Some(units)
    }

    fn live_order(&mut self) -> Option<(String, i64)> {
        let orders = &self.checkers.rows.orders;
        let live = self.answered.iter().filter_map(|id| Some((id, orders.get(id).filter(|order| order.is_live())?)));
        live.choose(&mut self.random).map(|(id, order)| (id.clone(), order.quantity))
    }

    fn edit_stock(&mut self, bucket: i64) -> Option<(&'static str, i64)> {
        let by = self.random.random_range(1..50) * if self.random.random() { 1 } else { -1 };
        self.world.redis.run(&format!("HINCRBY {} stock {by}", key(bucket, "state")));
        Some(("stock edited", by))
    }

    fn wipe(&mut self, bucket: i64) -> Option<(&'static str, i64)> {
        self.room(bucket)?;
        self.witness.wipe(bucket);
        Some(("bucket wiped", -self.checkers.rows.unsold(bucket)))
    }

    fn lose_tail(&mut self, bucket: i64) -> Option<(&'static str, i64)> {
        let backup = self.witness.back_up();
        let units = self.sell(bucket)?;
        self.deliver();
        self.witness.roll_back(&backup);
        Some(("journal's tail lost", units))
    }

    fn lose_message(&mut self, bucket: i64) -> Option<(&'static str, i64)> {
        let units = self.sell(bucket)?;
        self.network.drop_one(&mut self.random).unwrap();
        Some(("message lost", -units))
    }

    fn delete_row(&mut self, _: i64) -> Option<(&'static str, i64)> {
        let (id, units) = self.live_order()?;
        self.witness.sql(&format!("DELETE FROM stockroom_orders WHERE order_id = '{id}'"));
        Some(("order deleted", -units))
    }

    fn insert_row(&mut self, bucket: i64) -> Option<(&'static str, i64)> {
        let units = self.room(bucket)?;
        let buyer = self.stranger(bucket);
        self.witness.sql(&format!(
            "INSERT INTO stockroom_orders (sale_id, buyer, quantity, status) VALUES ('drop', '{buyer}', {units}, 'paid')"
        ));
        Some(("order inserted", units))
    }

    fn edit_row(&mut self, _: i64) -> Option<(&'static str, i64)> {
        let (id, units) = self.live_order().filter(|order| order.1 > 1)?;
        self.witness.sql(&format!("UPDATE stockroom_orders SET quantity = 1 WHERE order_id = '{id}'"));
        Some(("quantity edited", 1 - units))
    }

    pub fn corrupt(&mut self) {
        let bucket = self.any_bucket();
        let which = self.random.random_range(0..CORRUPTIONS.len());
        let Some((name, excess)) = CORRUPTIONS[which](self, bucket) else { return };
        self.count(&format!("corruption: {name}"));
        self.checkers.start_afresh(self.witness.rows());
        self.checkers.is_lossy = true;
        let findings = self.act("reconcile", json!({ "occasion": "manual" }))["result"]["findings"].take();
        let found: Vec<_> = findings.as_array().unwrap().iter().map(|f| json!([f["kind"], f["units"]])).collect();
        let kind = if excess > 0 { "oversell" } else { "undersell" };
        assert_eq!(found, [json!([kind, excess.abs()])], "{name} was not found as it is: {findings}");
        self.act(if findings[0]["action"] == "replay" { "replay" } else { "repair" }, json!({}));
        self.expect_balance();
    }
}
