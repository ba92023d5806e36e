//! How many requests each layer of the funnel passed and refused.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    pub passed: i64,
    pub refused: i64,
}

impl Layer {
    pub fn count(&mut self, passed: bool) {
        *(if passed { &mut self.passed } else { &mut self.refused }) += 1;
    }

    pub fn total(self) -> i64 {
        self.passed + self.refused
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Funnel {
    pub rate_limit: Layer,
    pub filter: Layer,
    pub redis: Layer,
}

impl Funnel {
    pub fn layers(&self) -> [(&'static str, Layer); 3] {
        [("rate limits", self.rate_limit), ("local filter", self.filter), ("Redis", self.redis)]
    }

    /// Adds `other` this many times: 1 to sum gateways, −1 for a difference.
    pub fn plus(self, times: i64, other: &Self) -> Self {
        let add =
            |a: Layer, b: Layer| Layer { passed: a.passed + times * b.passed, refused: a.refused + times * b.refused };
        Self {
            rate_limit: add(self.rate_limit, other.rate_limit),
            filter: add(self.filter, other.filter),
            redis: add(self.redis, other.redis),
        }
    }
}
