//! Events: many sales from a file, acted on together.

mod apply;
mod day;
mod idle;
mod selecting;

use std::fs;

use serde_json::Value;

use crate::harness::{World, buyers::Shop, eventually};

impl World {
    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.folder.join(name), content).unwrap();
    }

    /// Applies sku-1 to sku-N as the event `big`, with 10 units each. The odd ones are `wave1`, and belong to `odd`.
    fn import(&self, sales: usize) -> Value {
        let row = |n: usize| format!("sku-{n},Item {n},10,2,wave{},{},2.50\n", 2 - n % 2, ["even", "odd"][n % 2]);
        self.write(
            "event.csv",
            "sale,name,stock,buckets,tags,owner,price\n".to_owned() + &(1..=sales).map(row).collect::<String>(),
        );
        self.act("event apply big event.csv")
    }

    /// One field of each sale in `status`.
    fn column(&self, arguments: &str, field: &str) -> Value {
        field_of(&self.json(&format!("status {arguments}"))["sales"], field)
    }

    fn all_settled(&self) {
        self.status_when("a quiet event", |status| {
            let sales = status["sales"].as_array().unwrap();
            status["outbox"]["pending"] == 0
                && sales.iter().all(|sale| sale["in_flight"] == 0 && sale["verdict"] == "balanced")
        });
    }
}

fn field_of(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

#[track_caller]
fn buy(shop: &Shop, sale: &str, buyer: &str) -> String {
    eventually("an order", || {
        let answer = shop.post(&format!("/v1/sales/{sale}/orders"), serde_json::json!({ "buyer": buyer }));
        if answer.code == 202 { Ok(answer.id()) } else { Err(format!("{answer:?}")) }
    })
}
