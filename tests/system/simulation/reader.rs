//! A shop that follows the feed of changes, saves its place now and then, and is killed.

use std::collections::BTreeMap;

use serde_json::Value;

use super::witness::Rows;

#[derive(Clone)]
struct Place {
    cursor: String,
    seq: i64,
    /// By order, its status and its units.
    orders: BTreeMap<String, (String, i64)>,
}

pub struct Reader {
    now: Place,
    saved: Place,
}

impl Reader {
    pub fn new() -> Self {
        let start = Place { cursor: "0".into(), seq: 0, orders: BTreeMap::new() };
        Self { now: start.clone(), saved: start }
    }

    pub fn cursor(&self) -> String {
        self.now.cursor.clone()
    }

    /// A page that was asked for before the reader was killed goes to nobody.
    pub fn take(&mut self, asked_after: &str, page: &Value, saves: bool) {
        if asked_after != self.now.cursor {
            return;
        }
        for change in page["changes"].as_array().unwrap() {
            self.now.seq += 1;
            assert_eq!(change["seq"], self.now.seq, "the feed skipped or repeated a change");
            let [order, status] = ["order_id", "status"].map(|field| change[field].as_str().unwrap().to_owned());
            let before = self.now.orders.insert(order, (status.clone(), change["quantity"].as_i64().unwrap()));
            assert!(
                status != "refunded" || before.is_some_and(|before| before.0 == "paid"),
                "a refund came before its payment"
            );
        }
        self.now.cursor = page["next"].as_str().unwrap().into();
        if saves {
            self.saved = self.now.clone();
        }
    }

    pub fn restart(&mut self) {
        self.now = self.saved.clone();
    }

    /// A row that a hand deleted ends as released.
    pub fn agrees_with(&self, rows: &Rows) {
        let mut known = self.now.orders.clone();
        known.retain(|order, (status, _)| rows.orders.contains_key(order) || status != "released");
        let booked = rows.orders.iter().map(|(id, order)| (id.clone(), (order.status.clone(), order.quantity)));
        assert_eq!(known, booked.collect(), "the feed's reader does not have the ledger's state");
    }
}
