//! The live orders that one buyer holds in a sale. lua/prelude.lua reads and writes the same form.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use crate::domain::Units;

/// An order's id, its units, and its key, which is empty for a buyer's only order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldOrder(pub String, pub Units, pub String);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HeldOrders(pub Vec<HeldOrder>);

impl HeldOrders {
    /// Parses a value from Redis. A single order with no key is a bare id, whose units read as 0. Others are JSON.
    pub fn read(stored: String) -> Self {
        let listed = stored.starts_with("[[").then(|| serde_json::from_slice(stored.as_bytes()).ok()).flatten();
        Self(listed.unwrap_or_else(|| vec![HeldOrder(stored, 0, String::new())]))
    }

    pub fn stored(&self) -> String {
        match &self.0[..] {
            [HeldOrder(order, _, key)] if key.is_empty() => order.clone(),
            several => serde_json::json!(several).to_string(),
        }
    }

    pub fn orders(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|held| held.0.as_str())
    }

    pub fn has(&self, order: &str) -> bool {
        self.orders().any(|held| held == order)
    }

    /// Whether the buyer may add an order. `limit` is the new order's key and the buyer's limit in units.
    pub fn admits(&self, quantity: Units, limit: Option<(&str, Units)>) -> bool {
        let Some((key, most)) = limit else { return self.0.is_empty() };
        self.0.iter().all(|held| !held.2.is_empty() && held.2 != key)
            && self.0.iter().map(|held| held.1).sum::<Units>() + quantity <= most
    }
}

/// A sum of hashes of buyers and their orders. It shows whether two stores hold the same ones, in any order.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct HeldDigest(u64);

impl HeldDigest {
    pub fn add(&mut self, buyer: &str, order: &str) {
        self.0 = self.0.wrapping_add(BuildHasherDefault::<DefaultHasher>::new().hash_one((buyer, order)));
    }
}
